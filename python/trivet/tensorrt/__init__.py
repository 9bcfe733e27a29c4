"""TensorRT's Python interface. `import trivet as trt` gives the same names."""

# Each module's __all__ says what it offers.
from trivet.tensorrt._builder import *
from trivet.tensorrt._calibrators import *
from trivet.tensorrt._callbacks import *
from trivet.tensorrt._config import *
from trivet.tensorrt._context import *
from trivet.tensorrt._control_flow import *
from trivet.tensorrt._engine import *
from trivet.tensorrt._enums import *
from trivet.tensorrt._layer import *
from trivet.tensorrt._layers import *
from trivet.tensorrt._logger import *
from trivet.tensorrt._network import *
from trivet.tensorrt._parser import *
from trivet.tensorrt._plugin_interfaces import *
from trivet.tensorrt._plugin_types import *
from trivet.tensorrt._plugins import *
from trivet.tensorrt._refitter import *
from trivet.tensorrt._runtime import *
from trivet.tensorrt._types import *
from trivet.tensorrt._versions import __version__ as __version__
