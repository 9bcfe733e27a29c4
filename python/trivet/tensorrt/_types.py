"""Shapes, element types, weights and host memory."""

import builtins
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, overload

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from trivet._native import tensorrt as native
from trivet.tensorrt._enums import DataType
from trivet.tensorrt._objects import Owned, ReadOnly

# fmt: off
__all__ = [
    "Dims", "Dims2", "Dims3", "Dims4", "DimsCHW", "DimsHW", "DimsNCHW", "IHostMemory", "Permutation", "Weights",
    "bfloat16", "bool", "e8m0", "float16", "float32", "fp4", "fp8", "int4", "int8", "int32", "int64", "nptype", "uint8",
    "volume",
]
# fmt: on

float32, float16, int8, int32, bool, uint8, fp8, bfloat16, int64, int4, fp4, e8m0 = DataType

_NUMPY_TYPES: dict[DataType, Any] = {
    float32: np.float32,
    float16: np.float16,
    int8: np.int8,
    int32: np.int32,
    bool: np.bool_,
    uint8: np.uint8,
    int64: np.int64,
}
_ARRAY_TYPES = _NUMPY_TYPES | {bfloat16: ml_dtypes.bfloat16, fp8: ml_dtypes.float8_e4m3fn}
_TYPE_OF_ARRAY = {np.dtype(scalar): dtype for dtype, scalar in _ARRAY_TYPES.items()}

if TYPE_CHECKING:
    from typing_extensions import Buffer

    class _Bytes:
        def __init__(self, address: int, size: int) -> None: ...
        def __buffer__(self, flags: int, /) -> memoryview: ...

else:
    Buffer = Any
    _Bytes = native.Bytes

AnyBuffer: TypeAlias = Buffer
AnyDims: TypeAlias = Iterable[int]
AnyWeights: TypeAlias = "Weights | NDArray[Any] | None"


def nptype(trt_type: DataType) -> type[Any]:
    if trt_type not in _NUMPY_TYPES:
        raise TypeError(f"NumPy has no type for {trt_type}")
    return _NUMPY_TYPES[trt_type]  # type: ignore[no-any-return]


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)


def integers_at(address: int, count: int) -> list[int]:
    """Reads an array of int64 that the library gave, which is null after a failure."""
    return list(memoryview(_Bytes(address, count * 8)).cast("q")) if address and count > 0 else []


def _axis(index: int) -> Any:
    return property(lambda dims: dims[index], lambda dims, size: dims.__setitem__(index, size))


class Dims(Sequence[int]):
    """A shape. A call that fails gives `Dims(None)`, whose length raises ValueError."""

    MAX_DIMS: ClassVar[int] = 8
    _RANK: ClassVar[int | None] = None

    def __init__(self, shape: AnyDims | int | None = (), *more: int) -> None:
        self._known: list[int] | None = None
        if shape is None:
            return
        sizes: Any = (shape, *more) if more else shape
        self._known = list(map(operator.index, sizes)) or [0] * (self._RANK or 0)
        rank = len(self._known)
        if rank > self.MAX_DIMS:
            raise ValueError(f"{self} has {rank} dimensions, but the most is {self.MAX_DIMS}")
        if self._RANK and rank != self._RANK:
            raise ValueError(f"{type(self).__name__} has {self._RANK} dimensions, but {self} has {rank}")

    @property
    def _sizes(self) -> list[int]:
        if self._known is None:
            raise ValueError("this shape is not known: the logger was told why")
        return self._known

    def __len__(self) -> int:
        return len(self._sizes)

    def __iter__(self) -> Iterator[int]:
        return iter(self._sizes)

    @overload
    def __getitem__(self, index: int) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[int, ...]: ...
    def __getitem__(self, index: int | slice) -> int | tuple[int, ...]:
        return tuple(self._sizes)[index]

    def __setitem__(self, index: int | slice, value: Any) -> None:
        sizes = list(self._sizes)
        sizes[index] = value
        if len(sizes) != len(self):
            raise IndexError("assigning to a slice cannot change the number of dimensions")
        self._known = [operator.index(size) for size in sizes]

    def __eq__(self, other: object) -> builtins.bool:
        if isinstance(other, Dims):
            return self._known == other._known
        return self._known == list(other) if isinstance(other, list | tuple) else NotImplemented

    def __repr__(self) -> str:
        return "(unknown)" if self._known is None else repr(tuple(self._known))


class Dims2(Dims):
    _RANK = 2


class Dims3(Dims):
    _RANK = 3


class Dims4(Dims):
    _RANK = 4


class DimsHW(Dims2):
    h, w = _axis(0), _axis(1)

    def __init__(self, h: AnyDims | int = (), w: int | None = None) -> None:
        super().__init__(h, *([] if w is None else [w]))


class DimsCHW(Dims3):
    c, h, w = _axis(0), _axis(1), _axis(2)


class DimsNCHW(Dims4):
    n, c, h, w = _axis(0), _axis(1), _axis(2), _axis(3)


class Permutation(Dims):
    """An order of axes. Those that it leaves out stay where they are."""


class Weights:
    """Refers to memory, and never copies it: `Weights()`, `Weights(array)` or `Weights(type, ptr, count)`."""

    def __init__(self, type: Any = float32, ptr: int = 0, count: int = 0, *, a: NDArray[Any] | None = None) -> None:
        self._owner: object = None
        if a is not None or not isinstance(type, DataType):
            self._owner = array = np.asarray(type if a is None else a)
            if array.dtype not in _TYPE_OF_ARRAY:
                raise TypeError(f"weights cannot be {array.dtype}: convert them, as with astype(np.float32)")
            if not array.flags.c_contiguous:
                raise ValueError("weights must be contiguous: use np.ascontiguousarray")
            type, ptr, count = _TYPE_OF_ARRAY[array.dtype], array.ctypes.data if array.size else 0, array.size
        # As the native module takes and gives them.
        self._fields = int(type), int(ptr), operator.index(count)

    @staticmethod
    def _of(weights: AnyWeights) -> "Weights":
        """Converts an argument. The caller keeps the result alive, and passes on its `_fields`."""
        return weights if isinstance(weights, Weights) else Weights() if weights is None else Weights(weights)

    @staticmethod
    def _from_fields(fields: tuple[int, int, int], owner: object) -> "Weights":
        weights = Weights(DataType(fields[0]), *fields[1:])
        weights._owner = owner
        return weights

    @property
    def dtype(self) -> DataType:
        return DataType(self._fields[0])

    @property
    def size(self) -> int:
        return self._fields[2]

    @property
    def nbytes(self) -> int:
        return int(math.ceil(self.size * self.dtype.itemsize))  # noqa: RUF046

    def __len__(self) -> int:
        return self.size

    def numpy(self) -> NDArray[Any]:
        """A flat view. For a type that has no arrays, it is of the packed bytes."""
        if self.size > 0 and not self._fields[1]:
            raise ValueError("these weights have a type and a size, but no values")
        view = _View(self._fields[1], max(self.nbytes, 0))
        view.owner = self
        return np.frombuffer(memoryview(view) if self.size > 0 else b"", _ARRAY_TYPES.get(self.dtype, np.uint8))


class _View(_Bytes):
    owner: object


class IHostMemory(_Bytes, Owned):
    """Bytes that the library made, such as a serialized engine. It works wherever a buffer does."""

    dtype = ReadOnly("type", DataType)
    nbytes = ReadOnly("size", int)

    def _own(self, handle: Any, *parents: object) -> None:
        _Bytes.__init__(self, handle.data(), handle.size())
        super()._own(handle, *parents)

    def __len__(self) -> int:
        return self.nbytes
