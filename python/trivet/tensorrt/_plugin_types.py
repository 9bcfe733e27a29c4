"""What plugins are given and give back: fields, descriptions of tensors, and expressions for their sizes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from trivet.tensorrt._enums import DataType, DimensionOperation, PluginFieldType, TensorFormat
from trivet.tensorrt._types import Dims, _View

# fmt: off
__all__ = [
    "DimsExprs", "DynamicPluginTensorDesc", "IDimensionExpr", "IExprBuilder", "PluginField", "PluginFieldCollection",
    "PluginFieldCollection_", "PluginTensorDesc",
]
# fmt: on

_NUMBER_TYPES: dict[PluginFieldType, Any] = {
    PluginFieldType.FLOAT16: np.float16,
    PluginFieldType.FLOAT32: np.float32,
    PluginFieldType.FLOAT64: np.float64,
    PluginFieldType.INT8: np.int8,
    PluginFieldType.INT16: np.int16,
    PluginFieldType.INT32: np.int32,
    PluginFieldType.INT64: np.int64,
    PluginFieldType.BF16: ml_dtypes.bfloat16,
    PluginFieldType.FP8: ml_dtypes.float8_e4m3fn,
}
_OTHER_WIDTHS = {PluginFieldType.INT4: 0.5, PluginFieldType.FP4: 0.5, PluginFieldType.DIMS: 8 + 8 * Dims.MAX_DIMS}


def _width(type: PluginFieldType) -> float:
    return np.dtype(_NUMBER_TYPES[type]).itemsize if type in _NUMBER_TYPES else _OTHER_WIDTHS.get(type, 1)


def bytes_at(address: int, size: int) -> bytes:
    return bytes(_View(address, size)) if address and size > 0 else b""


class PluginField:
    """Has its own copy of the data. Numbers are converted to the type, and bytes are taken as they are."""

    def __init__(self, name: str = "", data: Any = None, type: PluginFieldType = PluginFieldType.UNKNOWN) -> None:
        self.name = name
        self.type = PluginFieldType(type)
        self.data = data

    @property
    def data(self) -> NDArray[Any]:
        dtype = _NUMBER_TYPES.get(self.type, np.int8 if self.type == PluginFieldType.CHAR else np.uint8)
        return np.frombuffer(self._bytes[: math.ceil(self.size * _width(self.type))], dtype)

    @data.setter
    def data(self, data: Any) -> None:
        if data is None or isinstance(data, str):
            data = (data or "").encode()
        elif not isinstance(data, bytes | bytearray | memoryview):
            array = np.asarray(data)
            data = "\0".join(array.flat).encode() if array.dtype.kind == "U" else array.tobytes()
            if self.type in _NUMBER_TYPES:
                data = array.astype(_NUMBER_TYPES[self.type]).tobytes()
        # The zero ends a text for C++.
        self._bytes = np.frombuffer(bytearray(data) + b"\0", np.uint8)
        self.size = int((self._bytes.size - 1) / _width(self.type))


class PluginFieldCollection(list[PluginField]):
    @classmethod
    def _copy_of(cls, fields: Iterable[tuple[str, int, int, int]]) -> "PluginFieldCollection":
        copies = cls()
        for name, address, number, length in fields:
            type = PluginFieldType(number)
            copies.append(PluginField(name, bytes_at(address, math.ceil(length * _width(type))), type))
        return copies


PluginFieldCollection_ = PluginFieldCollection


def plain_fields(fields: Iterable[PluginField]) -> list[tuple[str, int, int, int]]:
    """As the native module takes them. The caller keeps the fields alive."""
    return [(each.name, each._bytes.ctypes.data if each.size else 0, int(each.type), each.size) for each in fields]


@dataclass
class PluginTensorDesc:
    dims: Dims = field(default_factory=Dims)
    type: DataType = DataType.FLOAT
    format: TensorFormat = TensorFormat.LINEAR
    scale: float = 1.0


@dataclass
class DynamicPluginTensorDesc:
    desc: PluginTensorDesc = field(default_factory=PluginTensorDesc)
    min: Dims = field(default_factory=Dims)
    max: Dims = field(default_factory=Dims)
    opt: Dims = field(default_factory=Dims)


class IDimensionExpr:
    def __init__(self, builder: "IExprBuilder", handle: Any) -> None:
        self._builder = builder
        self._unchecked = handle

    @property
    def _handle(self) -> Any:
        return self._builder._handle and self._unchecked

    def is_constant(self) -> bool:
        return bool(self._handle.isConstant())

    def get_constant_value(self) -> int:
        return int(self._handle.getConstantValue())

    def is_size_tensor(self) -> bool:
        return bool(self._handle.isSizeTensor())


class IExprBuilder:
    def __init__(self, handle: Any) -> None:
        self._unchecked = handle

    @property
    def _handle(self) -> Any:
        if self._unchecked is None:
            raise ValueError("an IExprBuilder and its expressions last only for the call that they were given to")
        return self._unchecked

    def constant(self, value: int) -> IDimensionExpr:
        return IDimensionExpr(self, self._handle.constant(int(value)))

    def operation(self, op: DimensionOperation, first: IDimensionExpr, second: IDimensionExpr) -> IDimensionExpr:
        return IDimensionExpr(self, self._handle.operation(op, first._handle, second._handle))

    def declare_size_tensor(self, output_index: int, opt: IDimensionExpr, upper: IDimensionExpr) -> IDimensionExpr:
        return IDimensionExpr(self, self._handle.declareSizeTensor(output_index, opt._handle, upper._handle))


class DimsExprs:
    """`DimsExprs(rank)` has sizes that are still to be set, and `DimsExprs(sizes)` is a copy."""

    def __init__(self, sizes: int | Iterable[IDimensionExpr] = 0) -> None:
        self._sizes: list[Any] = [None] * sizes if isinstance(sizes, int) else list(sizes)

    def __len__(self) -> int:
        return len(self._sizes)

    def __iter__(self) -> Iterator[IDimensionExpr]:
        return iter(self._sizes)

    def __getitem__(self, index: int) -> IDimensionExpr:
        return self._sizes[index]  # type: ignore[no-any-return]

    def __setitem__(self, index: int, size: IDimensionExpr) -> None:
        self._sizes[index] = size


def descriptions(tensors: Sequence[Any]) -> list[Any]:
    """From the native module's tuples, of either kind."""

    def fixed(dims: Any, type: int, format: int, scale: float) -> PluginTensorDesc:
        return PluginTensorDesc(Dims(dims), DataType(type), TensorFormat(format), scale)

    return [
        fixed(*each) if isinstance(each[1], int) else DynamicPluginTensorDesc(fixed(*each[0]), *map(Dims, each[1:]))
        for each in tensors
    ]
