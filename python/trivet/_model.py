"""Loading and running engines."""

import re
import threading
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from trivet import _arguments as arguments
from trivet import _frameworks as frameworks
from trivet import _native
from trivet._arguments import FilePath, Shape, Values
from trivet._refitter import ModelRefitter, WeightInfo, WeightSource, describe_weights

DeviceKind = Literal["cpu", "cuda"]
# Given an output's shape and its size in bytes, returns the address of device memory for it.
Allocator: TypeAlias = Callable[[tuple[int, ...], int], int]
_BYTE = np.dtype(np.uint8)
_NUMPY_TYPES = {"bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64"}


class TensorInfo(NamedTuple):
    """An input or an output. In its shape, -1 is a size that is chosen at run time."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class Step(NamedTuple):
    """One kernel: the model's nodes that it computes, and how."""

    name: str
    tactic: str
    precision: str


class Model:
    """An engine on its device, from `compile` or `load`. Threads may share one: their calls take turns."""

    def __init__(self, engine: _native.Engine, device: _native.Device) -> None:
        self._engine = engine
        self._device = device
        self._inputs = {arguments.decode_name(info.name): info for info in engine.inputs}
        self._outputs = {arguments.decode_name(info.name): info for info in engine.outputs}
        self._shape_tensors = [name for name, info in self._inputs.items() if info.is_shape_tensor]
        self._lock = threading.Lock()
        self._last_stream: tuple[int, Any] | None = None

    def __repr__(self) -> str:
        return f"<trivet.Model {list(self._inputs)} -> {list(self._outputs)} on {self.device_description}>"

    @property
    def inputs(self) -> list[TensorInfo]:
        return _describe(self._inputs)

    @property
    def outputs(self) -> list[TensorInfo]:
        return _describe(self._outputs)

    @property
    def shape_tensors(self) -> list[str]:
        """The inputs whose values decide sizes."""
        return list(self._shape_tensors)

    @property
    def data_dependent_outputs(self) -> list[str]:
        """The outputs whose shapes are known only after a run."""
        return [name for name, info in self._outputs.items() if info.depends_on_data]

    @property
    def profiles(self) -> list[dict[str, tuple[Shape, Shape, Shape]]]:
        """By input name, (min, opt, max) of each dynamic shape, and the `Values` of shape tensors that have a range."""
        return [
            {arguments.decode_name(name): (tuple(a), tuple(b), tuple(c)) for name, a, b, c in shapes}
            | {arguments.decode_name(name): Values(tuple(a), tuple(b), tuple(c)) for name, a, b, c in values}
            for shapes, values in self._engine.profiles
        ]

    @property
    def device(self) -> DeviceKind:
        return _kind(self._device)

    @property
    def device_description(self) -> str:
        return self._device.description

    @property
    def steps(self) -> list[Step]:
        with self._lock:
            return [Step(*step) for step in self._engine.steps]

    @property
    def has_weights(self) -> bool:
        """False for a stripped engine until it is refitted."""
        with self._lock:
            return self._engine.has_weights

    @property
    def has_placeholder_scales(self) -> bool:
        """True if it was built for INT8 or FP8 with no ranges: it may be timed, but its results mean nothing."""
        with self._lock:
            return self._engine.has_placeholder_scales

    def run(self, inputs: Mapping[str, Any], *, profile: int | None = None) -> dict[str, Any]:
        """Runs the model on NumPy, PyTorch or CuPy arrays, and returns new ones of that kind by output name.

        Those on the GPU are read where they are, and the run is only queued, on their framework's current stream.
        The inputs must fit one of the engine's profiles; if `profile` is given, the one of that number.
        """
        if self._are_plain(inputs):
            return self._run_arrays(inputs, profile)
        arguments.check_names(inputs, self._inputs, "inputs", need_all=True)
        framework = frameworks.choose(inputs, self._gpu)
        if framework is None:
            return self._run_from_host(inputs, profile)
        if framework.gpu == self._gpu:
            return self._run_in_place(framework, inputs, profile)
        return {name: framework.take(array) for name, array in self._run_from_host(inputs, profile).items()}

    def _are_plain(self, inputs: Mapping[str, Any]) -> bool:
        """Whether they are NumPy arrays that need no conversion. The full checks take longer than a small model."""
        if type(inputs) is not dict or len(inputs) != len(self._inputs):
            return False
        for name, _, dtype in self._host_inputs:
            array = inputs.get(name)
            if type(array) is not np.ndarray or array.dtype is not dtype:
                return False
            if not (flags := array.flags).c_contiguous or not flags.aligned:
                return False
        return True

    def _run_from_host(self, inputs: Mapping[str, Any], profile: int | None) -> dict[str, Any]:
        arrays = {name: frameworks.host_input(name, inputs[name], info.dtype) for name, info in self._inputs.items()}
        return self._run_arrays(arrays, profile)

    def _run_arrays(self, arrays: Mapping[str, Any], profile: int | None) -> dict[str, Any]:
        tensors = [(info, arrays[name].shape, arrays[name].ravel().view(_BYTE)) for name, info, _ in self._host_inputs]
        with self._lock:
            _select_profile(self._run_context, profile)
            results = self._run_context.run(tensors)
        pairs = zip(self._host_outputs, results, strict=True)
        return {name: np.ndarray(shape, dtype, data) for (name, dtype), (data, shape) in pairs}

    def enqueue(
        self,
        addresses: Mapping[str, int | Allocator],
        shapes: Mapping[str, Shape] | None = None,
        stream: int = 0,
        *,
        values: Mapping[str, ArrayLike] | None = None,
        profile: int | None = None,
    ) -> None:
        """Queues one run on a CUDA stream, and waits only where a size depends on data. On the CPU it runs at once.

        `addresses` holds dense, row-major device memory for every input and output, such as a torch tensor's
        `data_ptr()`. Nothing can check its size. An input with a -1 in its shape needs an entry in `shapes` the first
        time, and keeps it until it is given another. Queued runs share their activations, so the caller must order
        those on different streams.

        For an output, a function may stand in for the address: it is called with the shape and the size in bytes, and
        returns one. `data_dependent_outputs` need this. `values` gives `shape_tensors` as arrays in host memory, in
        place of addresses, from which they would have to be fetched.
        """
        values = {} if values is None else values
        arguments.check_names(values, self._shape_tensors, "values", need_all=False)
        tensors = [*(name for name in self._inputs if name not in values), *self._outputs]
        arguments.check_names(addresses, tensors, "addresses", need_all=True)
        with self._lock:
            self._enqueue(self._enqueue_context, addresses, {} if shapes is None else shapes, stream, values, profile)

    def activation_bytes(
        self, shapes: Mapping[str, Shape] | None = None, *, values: Mapping[str, ArrayLike] | None = None
    ) -> int:
        """The device memory that activations take at these input shapes and shape tensors; by default, at the optimum.

        It leaves out what depends on data, and all of a model that branches or loops.
        """
        values = {} if values is None else values
        arguments.check_names(values, self._shape_tensors, "values", need_all=False)
        with self._lock:
            context = self._engine.create_context()
            for name, ranges in self.profiles[0].items():
                info = self._inputs[name]
                if not isinstance(ranges, Values):
                    context.set_input_shape(info, ranges[1])
                elif info.is_shape_tensor:
                    context.set_input_values(info, np.array(ranges.opt, info.dtype).view(np.uint8))
            self._set_shapes(context, {} if shapes is None else shapes)
            self._set_values(context, values)
            return context.activation_bytes()

    def save(self, path: FilePath, *, strip_weights: bool = False) -> None:
        """Writes the engine, with or without its weights. A failure leaves an existing file as it was."""
        with self._lock:
            self._engine.save(arguments.encode_path(path), bool(strip_weights))

    @property
    def weights(self) -> list[WeightInfo]:
        """Those that a refit can replace."""
        with self._lock:
            return describe_weights(self._engine)

    def refitter(self) -> ModelRefitter:
        """For weights that come from several places or from the device, and to ask which are missing."""
        return ModelRefitter(self._engine, self._lock)

    def refit(self, weights: WeightSource) -> None:
        """Short for a `ModelRefitter`'s `set` and `commit`."""
        refitter = self.refitter()
        refitter.set(weights)
        refitter.commit()

    def _info(self) -> _native.EngineInfo:
        with self._lock:
            return _native.EngineInfo.of_engine(self._engine)

    @cached_property
    def _host_inputs(self) -> list[tuple[str, _native.TensorInfo, np.dtype[Any] | None]]:
        """Each one's type, if NumPy knows it without the help of another package."""
        return [
            (name, info, np.dtype(info.dtype) if info.dtype in _NUMPY_TYPES else None)
            for name, info in self._inputs.items()
        ]

    @cached_property
    def _host_outputs(self) -> list[tuple[str, np.dtype[Any]]]:
        return [(name, np.dtype(info.dtype)) for name, info in self._outputs.items()]

    @cached_property
    def _run_context(self) -> _native.Context:
        return self._engine.create_context()

    @cached_property
    def _enqueue_context(self) -> _native.Context:
        """Apart from `run`'s, whose activations would overwrite those of a run that is still queued."""
        return self._engine.create_context()

    @cached_property
    def _in_place_context(self) -> _native.Context:
        """Apart from `enqueue`'s, whose caller orders its runs and may rely on the last shapes."""
        return self._engine.create_context()

    @cached_property
    def _gpu(self) -> int | None:
        """Its index; None for the CPU, and for a GPU that is only a target."""
        found = re.match(r"GPU (\d+):", self._device.description)
        return int(found[1]) if found and self._device.is_gpu else None

    def _run_in_place(
        self, framework: frameworks.Framework, inputs: Mapping[str, Any], profile: int | None
    ) -> dict[str, Any]:
        outputs = dict.fromkeys(self._outputs)

        def allocate(name: str, shape: tuple[int, ...], _size: int) -> int:
            outputs[name] = framework.empty(shape, self._outputs[name].dtype)
            return framework.address(outputs[name])

        with framework.current():
            values = {
                name: frameworks.host_input(name, inputs[name], self._inputs[name].dtype)
                for name in self._shape_tensors
            }
            tensors = {
                name: framework.dense_input(name, inputs[name], info.dtype)
                for name, info in self._inputs.items()
                if name not in values
            }
            addresses: dict[str, int | Allocator] = {name: partial(allocate, name) for name in outputs}
            addresses |= {name: framework.address(tensor) for name, tensor in tensors.items()}
            shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
            handle, stream = framework.stream()
            with self._lock:
                # Runs share their activations, so one must not overtake another that is on a different stream.
                if self._last_stream and self._last_stream[0] != handle and not framework.is_capturing():
                    self._last_stream[1].synchronize()
                self._last_stream = handle, stream
                self._enqueue(self._in_place_context, addresses, shapes, handle, values, profile)
        return outputs

    def _enqueue(
        self,
        context: _native.Context,
        addresses: Mapping[str, int | Allocator],
        shapes: Mapping[str, Shape],
        stream: int,
        values: Mapping[str, ArrayLike],
        profile: int | None,
    ) -> None:
        _select_profile(context, profile)
        self._set_shapes(context, shapes)
        allocators = _Allocators(context)
        try:
            for name, given in addresses.items():
                info = self._outputs[name] if name in self._outputs else self._inputs[name]
                if callable(given):
                    allocators.add(name, info, given)
                else:
                    context.set_address(info, _parse_address(name, given))
            self._set_values(context, values)
            context.enqueue(arguments.whole_number(stream, "stream", bits=64))
        finally:
            allocators.finish()

    def _set_shapes(self, context: _native.Context, shapes: Mapping[str, Shape]) -> None:
        arguments.check_names(shapes, self._inputs, "shapes", need_all=False)
        for name, shape in shapes.items():
            context.set_input_shape(self._inputs[name], arguments.parse_shape(name, shape))

    def _set_values(self, context: _native.Context, values: Mapping[str, ArrayLike]) -> None:
        for name, value in values.items():
            info = self._inputs[name]
            array = arguments.dense_array(name, value, info.dtype)
            context.set_input_shape(info, array.shape)
            context.set_input_values(info, array.reshape(-1).view(np.uint8))


class _Allocators:
    """A caller's allocators for one run. No exception may unwind through the library, so it is kept until the end."""

    def __init__(self, context: _native.Context) -> None:
        self._context = context
        self._outputs: list[_native.TensorInfo] = []
        self._failure: BaseException | None = None

    def add(self, name: str, output: _native.TensorInfo, allocator: Allocator) -> None:
        def allocate(shape: list[int], size: int) -> int:
            try:
                return _parse_address(name, allocator(tuple(shape), size))
            except BaseException as failure:
                self._failure = failure
                return 0

        self._context.set_output_allocator(output, allocate)
        self._outputs.append(output)

    def finish(self) -> None:
        # The collector cannot see into a context, so it must not keep them.
        for output in self._outputs:
            self._context.set_address(output, 0)
        if self._failure is not None:
            raise self._failure from None


def load(
    path: FilePath,
    device: str | int | None = None,
    *,
    threads: int | None = None,
    target: str | None = None,
    safe: bool = False,
) -> Model:
    """Loads a saved engine; by default, on the kind of device that it was built for.

    A portable one loads on any device, and takes the CPU if the machine has no GPU.
    With a `target` such as "sm_90" it needs no GPU, and can be refitted and saved but not run.
    An engine that was compiled with `safe` loads only with it, and no other does.
    """
    file = arguments.encode_path(path)
    opened = _native.open_device_for(file, *arguments.parse_device(device, threads, target))
    return Model(_native.load(file, opened, bool(safe)), opened)


def default_device() -> DeviceKind:
    """What `compile` builds for when it is not told. A GPU that cannot be used is an error."""
    return _kind(arguments.open_device(None, threads=1))


def _parse_address(name: str, address: object) -> int:
    return arguments.whole_number(address, f"the address of {name!r}", bits=64)


def _select_profile(context: _native.Context, profile: int | None) -> None:
    context.select_profile(None if profile is None else arguments.whole_number(profile, "profile", bits=31))


def _kind(device: _native.Device) -> DeviceKind:
    return "cuda" if device.is_gpu else "cpu"


def _describe(tensors: Mapping[str, _native.TensorInfo]) -> list[TensorInfo]:
    return [TensorInfo(name, np.dtype(info.dtype), tuple(info.shape)) for name, info in tensors.items()]
