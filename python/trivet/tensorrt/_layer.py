"""Tensors, and what every layer has. Both belong to their network, and keep it alive."""

import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, overload
from weakref import WeakValueDictionary

from trivet.tensorrt._enums import DataType, LayerType, TensorLocation
from trivet.tensorrt._objects import Owned, Property, ReadOnly, Sealed, Wrapper
from trivet.tensorrt._types import Dims, Permutation, Weights

__all__ = ["ILayer", "ITensor"]

T = TypeVar("T")
_Part = TypeVar("_Part", bound="Part")

# nvinfer1::detail::Value::Kind
_NONE, _INTEGER, _REAL, _TEXT, _INTEGERS, _REALS, _PERMUTATION, _WEIGHTS = range(8)


def tagged(value: Any, network: Owned) -> tuple[int, Any]:
    """A setting as the native module takes it. Its Python type says what it is; any other sequence is of floats."""
    if value is None:
        return _NONE, 0
    if isinstance(value, Weights):
        network._keep(id(value), value)
        return _WEIGHTS, value._fields
    if isinstance(value, Dims):
        return _PERMUTATION if isinstance(value, Permutation) else _INTEGERS, tuple(value)
    if isinstance(value, str):
        return _TEXT, value.encode(errors="surrogateescape")
    if isinstance(value, Sequence):
        return _REALS, [float(each) for each in value]
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return _REAL, float(value)
    return _INTEGER, operator.index(value)


class Part(Wrapper, Sealed):
    """A fetch may give a new object, which equals the others that stand for the same thing."""

    _network: Any = None

    @classmethod
    def _wrap(cls: type[_Part], handle: Any, network: Owned) -> _Part:
        """A failure gives None, which the annotations leave out so that callers stay short."""
        if handle is None:
            return None  # type: ignore[return-value]
        self = cls.__new__(cls)
        self._handle, self._network = handle, network
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Part) and self._handle is other._handle

    def __hash__(self) -> int:
        return id(self._handle)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._handle.getName()!r}>"


class ITensor(Part):
    name = Property("Name", str)
    shape = Property("Dimensions", Dims)
    dtype = Property("Type", DataType)
    allowed_formats = Property("AllowedFormats", int)
    location = Property("Location", TensorLocation)
    broadcast_across_batch = Property("BroadcastAcrossBatch", bool)
    is_network_input = ReadOnly("isNetworkInput", bool)
    is_network_output = ReadOnly("isNetworkOutput", bool)
    is_shape_tensor = ReadOnly("isShapeTensor", bool)
    is_execution_tensor = ReadOnly("isExecutionTensor", bool)

    @classmethod
    def _wrap(cls, handle: Any, network: Owned) -> "ITensor":
        """The same object for as long as the program holds it, since programs compare tensors by `is` and `id`."""
        tensor = _held_tensors.get(id(handle)) or super()._wrap(handle, network)
        return tensor and _held_tensors.setdefault(id(handle), tensor)

    @property
    def dynamic_range(self) -> tuple[float, float] | None:
        tensor = self._handle
        return (tensor.getDynamicRangeMin(), tensor.getDynamicRangeMax()) if tensor.dynamicRangeIsSet() else None

    @dynamic_range.setter
    def dynamic_range(self, limits: Sequence[float]) -> None:
        if not self.set_dynamic_range(*limits):
            raise ValueError(f"{self.name} cannot have the range {limits}: the logger was told why")

    def set_dynamic_range(self, min: float, max: float) -> bool:
        return bool(self._handle.setDynamicRange(float(min), float(max)))

    def get_dynamic_range(self) -> float:
        return float(self._handle.getDynamicRangeMax())

    def reset_dynamic_range(self) -> None:
        self._handle.resetDynamicRange()

    def set_dimension_name(self, index: int, name: str | None) -> None:
        self._handle.setDimensionName(index, name)

    def get_dimension_name(self, index: int) -> str | None:
        return self._handle.getDimensionName(index)  # type: ignore[no-any-return]


_held_tensors: WeakValueDictionary[int, ITensor] = WeakValueDictionary()  # By their handles' identities


class ILayer(Part):
    """The typed classes add only settings, so assigning one to `__class__` downcasts."""

    type: Any = ReadOnly("getType", LayerType)
    name = Property("Name", str)
    metadata = Property("Metadata", str)
    num_inputs = ReadOnly("getNbInputs", int)
    num_outputs = ReadOnly("getNbOutputs", int)
    precision = Property("Precision", DataType)
    precision_is_set = ReadOnly("precisionIsSet", bool)

    def get_input(self, index: int) -> ITensor:
        return ITensor._wrap(self._handle.getInput(index), self._network)

    def get_output(self, index: int) -> ITensor:
        return ITensor._wrap(self._handle.getOutput(index), self._network)

    def set_input(self, index: int, tensor: ITensor) -> None:
        self._handle.setInput(index, ITensor._handle_of(tensor))

    def reset_precision(self) -> None:
        self._handle.resetPrecision()

    def set_output_type(self, index: int, dtype: DataType) -> None:
        self._handle.setOutputType(index, dtype)

    def get_output_type(self, index: int) -> DataType:
        return DataType(self._handle.getOutputType(index))

    def output_type_is_set(self, index: int) -> bool:
        return bool(self._handle.outputTypeIsSet(index))

    def reset_output_type(self, index: int) -> None:
        self._handle.resetOutputType(index)


class Setting(Generic[T]):
    """A typed layer's property: `stride_nd = Setting(Dims)`. `key` is the library's name for it, if that differs.

    One that is not set reads as `unset`, or else as unknown Dims or None.
    """

    def __init__(self, convert: Callable[[Any], T], key: str = "", unset: Any = None) -> None:
        self._convert: Any = convert
        self._key = key
        self._unset = unset

    def __set_name__(self, owner: type, name: str) -> None:
        self._key = self._key or name

    @overload
    def __get__(self, layer: None, owner: type) -> "Setting[T]": ...
    @overload
    def __get__(self, layer: ILayer, owner: type) -> T: ...
    def __get__(self, layer: ILayer | None, owner: type) -> Any:
        if layer is None:
            return self
        value = layer._handle.get(self._key)
        return self._read(self._unset if value is None else value, layer)

    def _read(self, value: Any, layer: ILayer) -> Any:
        return None if value is None and self._convert is not Dims else self._convert(value)

    def __set__(self, layer: ILayer, value: Any) -> None:
        layer._handle.set(self._key, tagged(self._convert(value), layer._network))


class WeightsSetting(Setting[Any]):
    """Takes Weights or an array, and reads as a flat array; or as Weights, for a type of under a byte."""

    def __init__(self) -> None:
        super().__init__(Weights._of)

    def _read(self, value: Any, layer: ILayer) -> Any:
        weights = Weights() if value is None else Weights._from_fields(value, layer._network)
        return weights if weights.dtype.itemsize < 1 else weights.numpy()
