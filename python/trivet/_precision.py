"""Reads the arguments of `compile` that choose precisions, types and formats. The builder judges them."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from trivet import _arguments as arguments
from trivet import _native
from trivet._arguments import Error
from trivet._native import Precision

# A type, "type:format" as on the command line, or (type, format). A type of None is the model's.
IoFormat: TypeAlias = DTypeLike | tuple[DTypeLike | None, str]

_Parsed = TypeVar("_Parsed")
_SHORT_TYPES = {"fp64": "float64", "fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp8": "float8_e4m3fn"}


def parse_choice(choices: Mapping[str, _Parsed], given: object, what: str) -> _Parsed:
    try:
        return choices[str(given).upper()]
    except KeyError:
        names = ", ".join(f'"{name.lower()}"' for name in choices)
        raise Error(f"{what} must be one of {names}, not {given!r}") from None


def parse_precisions(given: str | Iterable[str]) -> tuple[Precision, Precision]:
    """What products use, and their fallback."""
    choices = {name: {each} for name, each in Precision.__members__.items()} | {
        "BEST": {Precision.INT8, Precision.FP16}
    }
    names = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    allowed = {each for name in names for each in parse_choice(choices, name, "precision")}
    if not allowed:
        raise Error("precision must name at least one")
    if {Precision.INT8, Precision.FP8} <= allowed:
        raise Error('precision cannot have both "int8" (or "best") and "fp8"')
    wide = Precision.FP32 if Precision.FP32 in allowed and Precision.TF32 not in allowed else Precision.TF32
    half = next((each for each in (Precision.FP16, Precision.BF16) if each in allowed), wide)
    narrow = next((each for each in (Precision.INT8, Precision.FP8) if each in allowed), None)
    return (half, wide) if narrow is None else (narrow, half)


def parse_real(given: Any, what: str) -> float:
    try:
        if not isinstance(given, str | bytes):
            return float(given)
    except OverflowError:
        return math.inf
    except (TypeError, ValueError):
        pass
    raise Error(f"{what} must be a number, not {given!r}")


def by_name(
    given: Mapping[str, Any] | None, what: str, parse: Callable[[Any, str], _Parsed]
) -> list[tuple[bytes, _Parsed]]:
    if given is None:
        return []
    if not isinstance(given, Mapping):
        raise Error(f"{what} must be a dict by name, not {type(given).__name__}")
    return [(arguments.encode_name(name), parse(value, f"{what}[{name!r}]")) for name, value in given.items()]


def parse_layer_precision(given: object, what: str) -> Precision:
    return parse_choice(Precision.__members__, given, what)


def parse_types(given: Any, what: str) -> list[str]:
    return [_parse_type(each, what) for each in (given if isinstance(given, list | tuple) else [given])]


def parse_io_format(given: Any, what: str) -> tuple[str | None, _native.TensorFormat]:
    if isinstance(given, str) and ":" in given:
        given = given.split(":", 1)
    parts = given if isinstance(given, list | tuple) else (given, "chw")
    if len(parts) != 2:
        raise Error(f"{what} must be a type, or (type, format), not {given!r}")
    formats = {"CHW": _native.TensorFormat.LINEAR, **_native.TensorFormat.__members__}
    dtype = None if parts[0] is None else _parse_type(parts[0], what)
    return dtype, parse_choice(formats, parts[1], f"the format in {what}")


def _parse_type(given: Any, what: str) -> str:
    try:
        name = np.dtype(_SHORT_TYPES.get(given.lower(), given) if isinstance(given, str) else given).name
    except (TypeError, ValueError, SyntaxError):
        name = ""
    if given is None or not _native.has_type(name):
        raise Error(f'{what} must have a type such as "fp16" or "int8", not {given!r}')
    return name
