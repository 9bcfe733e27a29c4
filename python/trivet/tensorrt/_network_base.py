"""All of INetworkDefinition but the calls that add typed layers."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, cast

from trivet.tensorrt._control_flow import IIfConditional, ILoop
from trivet.tensorrt._enums import DataType, NetworkDefinitionCreationFlag
from trivet.tensorrt._layer import ILayer, ITensor, tagged
from trivet.tensorrt._logger import Reporting
from trivet.tensorrt._objects import Property, ReadOnly
from trivet.tensorrt._plugin_interfaces import IPluginV2, IPluginV3
from trivet.tensorrt._plugins import IPluginV2Layer, IPluginV3Layer, add_plugin
from trivet.tensorrt._types import AnyDims, AnyWeights, Dims, Weights
from trivet.tensorrt._versions import LACKS_INT64

_Layer = TypeVar("_Layer", bound=ILayer)
_of = ITensor._handle_of


def narrow_for_old_version(port: ITensor) -> None:
    """Up to version 8 an input or an output was never INT64, and programs count on that."""
    if LACKS_INT64 and port.dtype == DataType.INT64:
        port.dtype = DataType.INT32


class NetworkBase(Reporting):
    name = Property("Name", str)
    flags = ReadOnly("getFlags", int)
    num_inputs = ReadOnly("getNbInputs", int)
    num_outputs = ReadOnly("getNbOutputs", int)
    num_layers = ReadOnly("getNbLayers", int)
    has_implicit_batch_dimension = ReadOnly("hasImplicitBatchDimension", bool)
    has_explicit_precision = ReadOnly("hasExplicitPrecision", bool)

    def _add(self, typed: type[_Layer], kind: str, inputs: Iterable[ITensor | None], /, **settings: Any) -> _Layer:
        """Each setting must have its own type already, such as Dims or Weights. One that is None is left out."""
        handles = [None if tensor is None else _of(tensor) for tensor in inputs]
        named = [(name, tagged(value, self)) for name, value in settings.items() if value is not None]
        return typed._wrap(self._handle.addLayer(kind, handles, named), self)

    @property
    def builder(self) -> Any:
        return self._kept["parents"][0]

    def get_flag(self, flag: NetworkDefinitionCreationFlag) -> bool:
        return bool(self.flags >> int(flag) & 1)

    def add_input(self, name: str, dtype: DataType, shape: AnyDims) -> ITensor:
        return ITensor._wrap(self._handle.addInput(name, dtype, Dims(shape)), self)

    def mark_output(self, tensor: ITensor) -> None:
        self._handle.markOutput(_of(tensor))
        narrow_for_old_version(tensor)

    def unmark_output(self, tensor: ITensor) -> None:
        self._handle.unmarkOutput(_of(tensor))

    def mark_output_for_shapes(self, tensor: ITensor) -> bool:
        is_marked = bool(self._handle.markOutputForShapes(_of(tensor)))
        narrow_for_old_version(tensor)
        return is_marked

    def unmark_output_for_shapes(self, tensor: ITensor) -> bool:
        return bool(self._handle.unmarkOutputForShapes(_of(tensor)))

    def remove_tensor(self, tensor: ITensor) -> None:
        self._handle.removeTensor(_of(tensor))

    def add_loop(self) -> ILoop:
        return ILoop._wrap(self._handle.addLoop(), self)

    def add_if_conditional(self) -> IIfConditional:
        return IIfConditional._wrap(self._handle.addIfConditional(), self)

    def add_plugin_v2(self, inputs: Iterable[ITensor], plugin: IPluginV2) -> IPluginV2Layer:
        return cast(IPluginV2Layer, add_plugin(self, inputs, [], plugin, IPluginV2))

    def add_plugin_v3(
        self, inputs: Iterable[ITensor], shape_inputs: Iterable[ITensor], plugin: IPluginV3
    ) -> IPluginV3Layer:
        return cast(IPluginV3Layer, add_plugin(self, inputs, shape_inputs, plugin, IPluginV3))

    def get_input(self, index: int) -> ITensor:
        return ITensor._wrap(self._handle.getInput(index), self)

    def get_output(self, index: int) -> ITensor:
        return ITensor._wrap(self._handle.getOutput(index), self)

    def get_layer(self, index: int) -> ILayer:
        return ILayer._wrap(self._handle.getLayer(index), self)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return self.num_layers

    def __getitem__(self, index: int) -> ILayer:
        return self.get_layer(range(len(self))[index])

    def __iter__(self) -> Iterator[ILayer]:
        """Layers that are added meanwhile come too."""
        index = 0
        while index < len(self):
            yield self.get_layer(index)
            index += 1

    def set_weights_name(self, weights: AnyWeights, name: str) -> bool:
        return bool(self._handle.setWeightsName(tagged(Weights._of(weights), self)[1], name))

    def mark_weights_refittable(self, name: str) -> bool:
        return bool(self._handle.markWeightsRefittable(name))

    def unmark_weights_refittable(self, name: str) -> bool:
        return bool(self._handle.unmarkWeightsRefittable(name))

    def are_weights_marked_refittable(self, name: str) -> bool:
        return bool(self._handle.areWeightsMarkedRefittable(name))

    def mark_debug(self, tensor: ITensor) -> bool:
        return bool(self._handle.markDebug(_of(tensor)))

    def unmark_debug(self, tensor: ITensor) -> bool:
        return True

    def is_debug_tensor(self, tensor: ITensor) -> bool:
        return False
