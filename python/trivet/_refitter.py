"""New weights for an engine."""

import json
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trivet import _arguments as arguments
from trivet import _frameworks as frameworks
from trivet import _native
from trivet._arguments import Error, FilePath

WeightSource: TypeAlias = Mapping[str, ArrayLike] | FilePath | bytes | bytearray | memoryview
# An annotation: by each further name of a tied weight, the name that the engine knows it by.
TIED_WEIGHTS = "tied_weights"


class WeightInfo(NamedTuple):
    """A constant of the model. The engine keeps the few numbers of a Constant node, so no refit needs those."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_kept: bool


def describe_weights(engine: _native.Engine) -> list[WeightInfo]:
    return [
        WeightInfo(arguments.decode_name(name), np.dtype(dtype), tuple(shape), is_kept)
        for name, dtype, shape, is_kept in engine.weights
    ]


class ModelRefitter:
    """Collects weights, and commits them together. A call that fails changes neither it nor the model."""

    def __init__(self, engine: _native.Engine, lock: threading.Lock) -> None:
        self._engine = engine
        self._refitter = _native.Refitter.create(engine)
        self._lock = lock

    def set(self, weights: WeightSource) -> None:
        """Takes a dict of arrays or tensors, or the path or the bytes of an ONNX, .safetensors or .npz file.

        The values are copied.
        """
        if isinstance(weights, Mapping):
            arrays = {arguments.encode_name(name): array for name, array in self._untied(weights).items()}
            views = [(name, array.dtype.name, array.shape, array.ctypes.data) for name, array in arrays.items()]
            with self._lock:
                self._refitter.set(views)
        elif isinstance(weights, bytes | bytearray | memoryview):
            with self._lock:
                self._refitter.set_from_bytes(np.frombuffer(bytes(weights), np.uint8))
        else:
            with self._lock:
                self._refitter.set_from_file(arguments.encode_path(weights))

    def set_addresses(self, addresses: Mapping[str, int], stream: int = 0) -> None:
        """Copies weights from device memory, such as a torch tensor's `data_ptr()`, after the work on the stream.

        Each must be dense and row-major, with the type and shape that `Model.weights` lists. Nothing can check that.
        """
        arguments.check_mapping(addresses, "addresses")
        with self._lock:
            infos = {info.name: info for info in describe_weights(self._engine)}
            views = []
            for name, address in addresses.items():
                if name not in infos:
                    raise Error(f"addresses: the engine has no weight {name!r} that a refit can replace")
                number = arguments.whole_number(address, f"the address of {name!r}", bits=64)
                views.append((arguments.encode_name(name), infos[name].dtype.name, infos[name].shape, number))
            self._refitter.set_from_device(views, arguments.whole_number(stream, "stream", bits=64))

    @property
    def missing(self) -> list[str]:
        """What `commit` still needs: the weights that were folded with those that are set; if stripped, all."""
        with self._lock:
            return [arguments.decode_name(name) for name in self._refitter.missing()]

    def commit(self) -> None:
        """Gives the model the weights, and starts afresh. It waits for runs that `enqueue` has queued."""
        with self._lock:
            self._refitter.commit()

    def _untied(self, weights: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        with self._lock:
            ties = json.loads(self._engine.annotation(TIED_WEIGHTS) or "{}")
        arrays = {name: _dense_weight(name, value) for name, value in weights.items()}
        for name in [name for name in arrays if name in ties]:
            array = arrays.pop(name)
            first = arrays.setdefault(ties[name], array)
            if not np.array_equal(first.reshape(-1).view(np.uint8), array.reshape(-1).view(np.uint8)):
                raise Error(
                    f"weight {name!r} differs from {ties[name]!r}, but they were tied in the module that was compiled. "
                    "Give them one value, or compile a module in which they are apart."
                )
        return arrays


def _dense_weight(name: str, value: ArrayLike) -> NDArray[Any]:
    try:
        array = frameworks.to_numpy(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"weight {name!r} is not an array in host memory: {error}") from error
    if array.dtype.kind in "cmMOSTU" or array.dtype.name.startswith("void"):
        raise Error(f"weight {name!r} is {array.dtype.name}, and that type is not supported")
    return np.require(array, array.dtype.name, ["C_CONTIGUOUS"])
