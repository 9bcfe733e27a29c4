"""Compiles ONNX models into tuned engines, and runs them on a GPU or a CPU.

model = trivet.compile("resnet50.onnx", precision="fp16")
logits = model.run({"image": pixels})["logits"]

Messages go to the logger named "trivet". All the names of `trivet.tensorrt` are here too, so that
`import trivet as trt` works. `__version__` is therefore TensorRT's, and `trivet_version` is Trivet's own.
"""

import importlib
from typing import TYPE_CHECKING, Any

from trivet._arguments import Error, Values
from trivet._calibration import Calibrator
from trivet._compile import compile
from trivet._inspect import inspect
from trivet._model import Model, Step, TensorInfo, default_device, load
from trivet._native import version as trivet_version
from trivet._plugin_library import load_plugin_library
from trivet._pool import Future, Pool, PoolStatistics, QueueFull
from trivet._refitter import ModelRefitter, WeightInfo
from trivet._timing_cache import TimingCache

if TYPE_CHECKING:
    from trivet.tensorrt import *
    from trivet.tensorrt import __version__ as __version__

__all__ = [
    "Calibrator",
    "Error",
    "Future",
    "Model",
    "ModelRefitter",
    "Pool",
    "PoolStatistics",
    "QueueFull",
    "Step",
    "TensorInfo",
    "TimingCache",
    "Values",
    "WeightInfo",
    "compile",
    "default_device",
    "inspect",
    "load",
    "load_plugin_library",
    "trivet_version",
]


def __getattr__(name: str) -> Any:
    """Loads on first use `backend`, which needs the `onnx` package, and TensorRT's names, which take time."""
    if name in ("backend", "tensorrt"):
        return importlib.import_module(f"trivet.{name}")
    if not name.startswith("_") or name == "__version__":
        tensorrt = importlib.import_module("trivet.tensorrt")
        if hasattr(tensorrt, name):
            return globals().setdefault(name, getattr(tensorrt, name))
    raise AttributeError(f"module 'trivet' has no attribute {name!r}")


def __dir__() -> list[str]:
    names = dir(importlib.import_module("trivet.tensorrt"))
    return sorted({*globals(), "__version__", *(name for name in names if not name.startswith("_"))})
