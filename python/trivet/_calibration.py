"""Turns what `compile` is given as `calibration` into a source of batches."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trivet import _arguments as arguments
from trivet import _frameworks as frameworks
from trivet import _native
from trivet._arguments import Error, FilePath

# Arrays by input name, or in the inputs' order, or the array of a model's only input.
Batch: TypeAlias = Mapping[str, ArrayLike] | Sequence[ArrayLike] | ArrayLike
_NativeTensor: TypeAlias = tuple[bytes, str, Sequence[int], NDArray[np.uint8]]


class Calibrator(Protocol):
    """Like TensorRT's, but with arrays in host memory for device pointers.

    It may also have `read_calibration_cache()`, which returns a cache's bytes or None, and
    `write_calibration_cache(cache)`, which is given them.
    """

    def get_batch(self, names: list[str], /) -> Batch | None:
        """An array for each of these inputs, or None after the last batch."""


Samples: TypeAlias = FilePath | Iterable[Batch] | Mapping[str, ArrayLike] | Calibrator


def set_samples(options: _native.BuildOptions, network: _native.Network, samples: Any) -> None:
    names = [arguments.decode_name(info.name) for info in network.inputs]
    if isinstance(samples, str | bytes | os.PathLike):
        options.set_calibration_data(arguments.encode_path(os.fsdecode(samples)))
        return
    if hasattr(samples, "get_batch"):
        _connect_cache(options, samples)
        samples = _ask_calibrator(samples, names)
    elif isinstance(samples, Mapping) or hasattr(samples, "__array__") or hasattr(samples, "__dlpack__"):
        samples = [samples]
    elif not isinstance(samples, Iterable) and not hasattr(samples, "__getitem__"):
        raise Error(f"calibration must be a path, an iterable of batches or a calibrator, not {type(samples).__name__}")
    batches = _native_batches(samples, names)
    options.set_calibration_batches(lambda: next(batches, None))


def _connect_cache(options: _native.BuildOptions, calibrator: Any) -> None:
    cache = calibrator.read_calibration_cache() if hasattr(calibrator, "read_calibration_cache") else None
    try:
        text = b"" if cache is None else cache.encode() if isinstance(cache, str) else bytes(memoryview(cache))
    except TypeError:
        raise Error(f"read_calibration_cache must return bytes or None, not {type(cache).__name__}") from None
    options.set_calibration_cache(text, getattr(calibrator, "write_calibration_cache", None))


def _ask_calibrator(calibrator: Calibrator, names: list[str]) -> Iterator[Batch]:
    while (batch := calibrator.get_batch(list(names))) is not None:
        if isinstance(batch, list | tuple) and not batch:
            return
        if isinstance(batch, list | tuple) and any(isinstance(each, int) for each in batch):
            raise Error("get_batch must return arrays in host memory, not device pointers")
        yield batch


def _native_batches(batches: Iterable[Batch], names: list[str]) -> Iterator[tuple[str, list[_NativeTensor]]]:
    for number, batch in enumerate(batches):
        source = f"calibration batch {number}"
        if not isinstance(batch, Mapping):
            values: Sequence[Any] = batch if isinstance(batch, list | tuple) else [batch]
            if len(values) != len(names):
                raise Error(f"{source}: it has {len(values)} arrays, but the model takes {names}. Give a dict by name.")
            batch = dict(zip(names, values, strict=True))
        # What else it holds, such as labels, may be of any type: only the names serve, in messages.
        yield source, [_tensor(source, name, value if name in names else 0) for name, value in batch.items()]


def _tensor(source: str, name: str, value: Any) -> _NativeTensor:
    try:
        array = frameworks.to_numpy(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{source}: input {name!r} is not an array in host memory: {error}") from error
    if not _native.has_type(array.dtype.name):
        raise Error(f"{source}: input {name!r} is of the type {array.dtype.name}, which no model takes")
    array = np.require(array, array.dtype.name, ["C_CONTIGUOUS", "ALIGNED"])
    return arguments.encode_name(name), array.dtype.name, array.shape, array.reshape(-1).view(np.uint8)
