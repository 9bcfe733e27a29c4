"""Checks what callers pass, and turns it into what the native module takes."""

import operator
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes  # noqa: F401 (it teaches NumPy names such as bfloat16)
import numpy as np
from numpy.typing import ArrayLike, NDArray

from trivet import _native

FilePath: TypeAlias = str | os.PathLike[str]
Shape: TypeAlias = Sequence[int]


class Error(Exception):
    """Any failure in Trivet. The message says what went wrong, and where."""

    __module__ = "trivet"


class Values(NamedTuple):
    """In a profile, the range of a shape tensor's elements, where other inputs have the range of their shape."""

    min: Sequence[int]
    opt: Sequence[int]
    max: Sequence[int]


Profile: TypeAlias = Mapping[str, Shape | Sequence[Shape] | Values]
NativeRanges: TypeAlias = list[tuple[bytes, list[int], list[int], list[int]]]


def decode_name(name: bytes) -> str:
    """A tensor's name. Bytes that are not UTF-8 survive the round trip, as they do in file names."""
    return name.decode(errors="surrogateescape")


def encode_name(name: str) -> bytes:
    try:
        return name.encode(errors="surrogateescape")
    except (AttributeError, UnicodeError):
        raise Error(f"{name!r} is not the name of a tensor") from None


def encode_path(path: FilePath) -> bytes:
    try:
        encoded = os.fsencode(path)
    except (TypeError, UnicodeError):
        raise Error(f"expected the path of a file, but got {type(path).__name__}") from None
    if not encoded or b"\0" in encoded:
        raise Error(f"{encoded[:40]!r} is not the path of a file")
    return encoded


def whole_number(value: Any, what: str, bits: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise Error(f"{what} must be a whole number, not {value!r}") from None
    if not 0 <= number < 2**bits:
        raise Error(f"{what} must be from 0 to {2**bits - 1}, not {number}")
    return number


def parse_device(device: str | int | None, threads: int | None, target: str | None) -> tuple[bytes, int, bytes]:
    if target == "":
        raise Error('target must be "cpu" or an architecture such as "sm_90"')
    name = "auto" if device is None else str(device)
    count = 0 if threads is None else whole_number(threads, "threads", bits=31)
    return name.encode(errors="replace"), count, b"" if target is None else str(target).encode(errors="replace")


def open_device(device: str | int | None, threads: int | None, target: str | None = None) -> _native.Device:
    return _native.Device.open(*parse_device(device, threads, target))


def parse_shape(name: str, shape: Any) -> list[int]:
    if not np.iterable(shape):
        raise Error(f"the shape of {name!r} must be a sequence of sizes, not {shape!r}")
    return [whole_number(size, f"each size of {name!r}", bits=63) for size in shape]


def parse_range(name: str, shapes: Any) -> tuple[list[int], list[int], list[int]]:
    """Reads (min, opt, max), or one shape that stands for all three."""
    if not (isinstance(shapes, Sequence | np.ndarray) and np.iterable(shapes) and any(map(np.iterable, shapes))):
        shapes = [shapes] * 3
    if len(shapes) != 3:
        raise Error(f"the shapes of {name!r} must be (min, opt, max) or a single shape, not {shapes!r}")
    return parse_shape(name, shapes[0]), parse_shape(name, shapes[1]), parse_shape(name, shapes[2])


def parse_values(name: str, values: Any) -> list[int]:
    try:
        numbers = [operator.index(value) for value in np.ravel(values)]
    except (TypeError, ValueError):
        raise Error(f"the values of {name!r} must be whole numbers, not {values!r}") from None
    if not all(-(2**63) <= number < 2**63 for number in numbers):
        raise Error(f"the values of {name!r} must fit in 64 bits, not {values!r}")
    return numbers


def parse_profile(profile: Profile, what: str) -> tuple[NativeRanges, NativeRanges]:
    """The ranges of shapes, and those of values."""
    check_mapping(profile, what)
    shapes: NativeRanges = []
    values: NativeRanges = []
    for name, given in profile.items():
        if isinstance(given, Values):
            least, optimum, most = (parse_values(name, each) for each in given)
            values.append((encode_name(name), least, optimum, most))
        else:
            shapes.append((encode_name(name), *parse_range(name, given)))
    return shapes, values


def parse_profiles(
    shapes: Profile | None, profiles: Sequence[Profile] | None
) -> list[tuple[NativeRanges, NativeRanges]]:
    if profiles is None:
        return [parse_profile({} if shapes is None else shapes, "shapes")]
    if shapes is not None:
        raise Error("give either shapes or profiles: shapes is short for one profile")
    if not isinstance(profiles, Sequence):
        raise Error(f"profiles must be a list of dicts, not {type(profiles).__name__}")
    return [parse_profile(profile, "each profile") for profile in profiles]


def check_mapping(given: object, what: str) -> None:
    if not isinstance(given, Mapping):
        raise Error(f"{what} must be a dict by tensor name, not {type(given).__name__}")


def check_names(given: Mapping[str, object], known: Collection[str], what: str, *, need_all: bool) -> None:
    check_mapping(given, what)
    for name in given:
        if name not in known:
            raise Error(f"{what}: the model has no {name!r}; it takes {list(known)}")
    for name in known if need_all else ():
        if name not in given:
            raise Error(f"{what}: {name!r} is missing; the model takes {list(known)}")


def dense_array(name: str, value: ArrayLike, dtype: str) -> NDArray[Any]:
    """`value` as a row-major array. Types are never converted: that would hide a mistake in the caller's pipeline."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"input {name!r} is not an array in host memory: {error}") from error
    if array.dtype.name != dtype:
        raise Error(f"input {name!r} is {array.dtype.name}, but the model takes {dtype}; use .astype({dtype!r})")
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])
