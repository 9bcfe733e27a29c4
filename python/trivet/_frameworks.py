"""The tensors of PyTorch and CuPy, neither of which is imported unless the caller has done so."""

import contextlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from trivet import _arguments as arguments
from trivet._arguments import Error

_DLPACK_GPU = (2, 13)  # kDLCUDA, kDLCUDAManaged


class Framework(ABC):
    """Makes and reads tensors on one GPU, or on the host if `gpu` is None."""

    module: ClassVar[str]
    tensor_class: ClassVar[str]

    def __init__(self, gpu: int | None) -> None:
        self.gpu = gpu
        self._module: Any = sys.modules[self.module]

    @classmethod
    def owns(cls, value: object) -> bool:
        return isinstance(value, getattr(sys.modules.get(cls.module), cls.tensor_class, ()))

    def dense_input(self, name: str, value: Any, dtype: str) -> Any:
        """It is copied only if it is strided, or must come from the host. Types are never converted."""
        try:
            if not self.owns(value):
                is_shared = _gpu_of(name, value) is not None
                value = self._module.from_dlpack(value) if is_shared else self.take(host_input(name, value, dtype))
            _check_type(name, value, dtype)
            return self._dense(value)
        except (TypeError, ValueError, RuntimeError, BufferError) as error:
            raise Error(f"input {name!r} cannot be read as a dense tensor: {error}") from error

    @abstractmethod
    def current(self) -> contextlib.AbstractContextManager[Any]:
        """Makes the GPU the current one."""

    @abstractmethod
    def stream(self) -> tuple[int, Any]:
        """The current stream's handle, and the object that keeps it alive."""

    @abstractmethod
    def is_capturing(self) -> bool: ...

    @abstractmethod
    def take(self, array: NDArray[Any]) -> Any: ...

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: str) -> Any: ...

    @abstractmethod
    def address(self, tensor: Any) -> int: ...

    @abstractmethod
    def _dense(self, tensor: Any) -> Any: ...


class _Torch(Framework):
    module, tensor_class = "torch", "Tensor"

    def current(self) -> Any:
        return contextlib.nullcontext() if self.gpu is None else self._module.cuda.device(self.gpu)

    def stream(self) -> tuple[int, Any]:
        if self.gpu is None:
            return 0, None
        stream = self._module.cuda.current_stream(self.gpu)
        return stream.cuda_stream, stream

    def is_capturing(self) -> bool:
        return bool(self._module.cuda.is_current_stream_capturing())

    def take(self, array: NDArray[Any]) -> Any:
        dtype = self._dtype(array.dtype.name)
        # As integers, since PyTorch does not know NumPy's bfloat16 and the like.
        bits = np.require(array.view(f"i{array.itemsize}"), requirements="W")
        return self._module.from_numpy(bits).view(dtype).to(self._place)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self._module.empty(shape, dtype=self._dtype(dtype), device=self._place)

    def address(self, tensor: Any) -> int:
        return int(tensor.data_ptr())

    def _dense(self, tensor: Any) -> Any:
        # DLPack gives plain memory: it refuses sparse, quantised and fake tensors, whose pointers mean something else.
        if type(tensor) is not self._module.Tensor or tensor.layout != self._module.strided:
            tensor = self._module.from_dlpack(tensor.detach())
        return tensor.detach().to(self._place).resolve_neg().contiguous()

    @property
    def _place(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"

    def _dtype(self, name: str) -> Any:
        # Its types of less than a byte are mere placeholders.
        if not hasattr(self._module, name) or name.endswith(("int4", "int2")):
            raise Error(f"PyTorch has no tensors of {name}; give the model NumPy arrays")
        return getattr(self._module, name)


class _CuPy(Framework):
    module, tensor_class = "cupy", "ndarray"

    def current(self) -> Any:
        return self._module.cuda.Device(self.gpu)

    def stream(self) -> tuple[int, Any]:
        stream = self._module.cuda.get_current_stream()
        return stream.ptr, stream

    def is_capturing(self) -> bool:
        handle, stream = self.stream()
        return handle != 0 and bool(stream.is_capturing())

    def take(self, array: NDArray[Any]) -> Any:
        return self._module.asarray(array)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        try:
            return self._module.empty(shape, np.dtype(dtype))
        except (TypeError, ValueError) as error:
            raise Error(f"CuPy has no arrays of {dtype}; give the model NumPy arrays") from error

    def address(self, tensor: Any) -> int:
        return int(tensor.data.ptr)

    def _dense(self, tensor: Any) -> Any:
        return tensor if tensor.flags.c_contiguous else tensor.copy(order="C")


def is_module(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


def choose(inputs: Mapping[str, Any], gpu: int | None) -> Framework | None:
    """Whose tensors a model on this GPU, or on the CPU, returns for these inputs. None stands for NumPy."""
    on_gpu = {}
    for name, value in inputs.items():
        index = _gpu_of(name, value)
        if index is not None and index != gpu:
            place = "the CPU" if gpu is None else f"GPU {gpu}"
            raise Error(f"input {name!r} is on GPU {index}, but the model is on {place}; move it there")
        if index is not None:
            on_gpu[name] = value
    if not on_gpu:
        return _Torch(None) if any(map(_Torch.owns, inputs.values())) else None
    kinds = [kind for value in on_gpu.values() for kind in (_Torch, _CuPy) if kind.owns(value)]
    kinds += [kind for kind in (_Torch, _CuPy) if sys.modules.get(kind.module)]
    if not kinds:
        raise Error(f"input {next(iter(on_gpu))!r} is on the GPU: import torch or cupy, which will hold the outputs")
    return kinds[0](gpu)


def to_numpy(value: Any) -> NDArray[Any]:
    """It shares the memory of what is on the host, and copies from the GPU."""
    if _Torch.owns(value):
        tensor = value.detach().cpu().resolve_neg()
        if tensor.is_complex():
            return np.asarray(tensor.resolve_conj())
        bits = getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}")
        return np.asarray(tensor.view(bits)).view(_type_name(tensor))
    if _CuPy.owns(value):
        return np.asarray(value.get())
    return (
        np.from_dlpack(value) if hasattr(value, "__dlpack__") and not hasattr(value, "__array__") else np.asarray(value)
    )


def host_input(name: str, value: Any, dtype: str) -> NDArray[Any]:
    if _Torch.owns(value):
        _check_type(name, value, dtype)
    try:
        array = to_numpy(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise Error(f"input {name!r} is not an array in host memory: {error}") from error
    return arguments.dense_array(name, array, dtype)


def _type_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _check_type(name: str, tensor: Any, dtype: str) -> None:
    if _type_name(tensor) != dtype:
        remedy = f".to(torch.{dtype})" if _Torch.owns(tensor) else f".astype({dtype!r})"
        raise Error(f"input {name!r} is {_type_name(tensor)}, but the model takes {dtype}; use {remedy}")


def _gpu_of(name: str, value: Any) -> int | None:
    if _Torch.owns(value):
        if value.device.type not in ("cpu", "cuda"):
            raise Error(f"input {name!r} is on the device {value.device}, but must be on the CPU or a CUDA GPU")
        return int(value.device.index) if value.is_cuda else None
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return None
    kind, index = value.__dlpack_device__()
    return int(index) if kind in _DLPACK_GPU else None
