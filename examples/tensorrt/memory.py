"""Device memory and streams for the examples: CUDA's, or the host's under TRIVET_DEVICE=cpu."""

import os
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _on_cpu() -> bool:
    return os.environ.get("TRIVET_DEVICE") == "cpu"


def _runtime() -> Any:
    from cuda.bindings import runtime

    return runtime


def _cuda(function: str, *arguments: object) -> Any:
    status, *results = getattr(_runtime(), function)(*arguments)
    if int(status) != 0:
        raise RuntimeError(f"{function} failed: {status}")
    return results[0] if results else None


def create_stream() -> int:
    return 0 if _on_cpu() else int(_cuda("cudaStreamCreate"))


def synchronize(stream: int = 0) -> None:
    if not _on_cpu():
        _cuda("cudaStreamSynchronize", stream)


class DeviceArray:
    """A copy of an array on the device. `int()` gives its address."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._host = np.array(array, order="C")
        self._address: int = self._host.ctypes.data
        if not _on_cpu():
            self._address = int(_cuda("cudaMalloc", max(array.nbytes, 1)))
            weakref.finalize(self, _runtime().cudaFree, self._address)
            self._copy(self._address, self._host.ctypes.data)
            synchronize()  # From pageable memory, cudaMemcpy may return before the device has the bytes.

    def __int__(self) -> int:
        return self._address

    def numpy(self) -> NDArray[Any]:
        if self._address != self._host.ctypes.data:
            self._copy(self._host.ctypes.data, self._address)
        return self._host.copy()

    def _copy(self, target: int, source: int) -> None:
        _cuda("cudaMemcpy", target, source, self._host.nbytes, _runtime().cudaMemcpyKind.cudaMemcpyDefault)
