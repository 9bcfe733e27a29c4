"""Runs an engine. Addresses, streams and events are ints."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, SupportsInt

import numpy as np

from trivet.tensorrt._callbacks import IOutputAllocator, IProfiler
from trivet.tensorrt._enums import ProfilingVerbosity
from trivet.tensorrt._logger import Reporting
from trivet.tensorrt._objects import Lent, Property, ReadOnly
from trivet.tensorrt._types import AnyDims, Dims, volume
from trivet.tensorrt._versions import note_legacy_call

if TYPE_CHECKING:
    from trivet.tensorrt._engine import ICudaEngine

__all__ = ["IExecutionContext"]

_Bindings = Iterable[SupportsInt | None]


class IExecutionContext(Reporting):
    """For one thread at a time."""

    name = Property("Name", str)
    all_binding_shapes_specified = ReadOnly("allInputDimensionsSpecified", bool)
    all_shape_inputs_specified = ReadOnly("allInputShapesSpecified", bool)
    profiler = Lent("setProfiler", IProfiler)
    enqueue_emits_profile = Property("EnqueueEmitsProfile", bool)
    debug_sync = Property("DebugSync", bool)
    nvtx_verbosity = Property("NvtxVerbosity", ProfilingVerbosity)
    persistent_cache_limit = Property("PersistentCacheLimit", int)
    device_memory = property(fset=lambda self, memory: self._handle.setDeviceMemory(memory))

    @property
    def engine(self) -> "ICudaEngine":
        engine: ICudaEngine = self._kept["parents"][0]
        return engine

    @property
    def active_optimization_profile(self) -> int:
        return int(self._handle.getOptimizationProfile())

    @active_optimization_profile.setter
    def active_optimization_profile(self, profile_index: int) -> None:
        note_legacy_call()
        self.set_optimization_profile_async(profile_index, 0)

    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        if not self._handle.setOptimizationProfileAsync(profile_index, stream_handle):
            raise RuntimeError(f"profile {profile_index} could not be chosen: the logger was told why")
        return True

    def set_input_shape(self, name: str, shape: AnyDims) -> bool:
        return bool(self._handle.setInputShape(name, Dims(shape)._known))

    def get_tensor_shape(self, name: str) -> Dims:
        return Dims(self._handle.getTensorShape(name))

    def get_tensor_strides(self, name: str) -> Dims:
        return Dims(self._handle.getTensorStrides(name))

    def get_max_output_size(self, name: str) -> int:
        return int(self._handle.getMaxOutputSize(name))

    def infer_shapes(self) -> list[str]:
        """The inputs that still lack a shape or values."""
        names = self._handle.inferShapes()
        if names is None:
            raise RuntimeError("the inputs' shapes do not fit together: the logger was told why")
        return list(names)

    def set_tensor_address(self, name: str, memory: SupportsInt | None) -> bool:
        return bool(self._handle.setTensorAddress(name, memory))

    def get_tensor_address(self, name: str) -> int:
        return int(self._handle.getTensorAddress(name))

    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator | None) -> bool:
        is_set = self._handle.setOutputAllocator(name, IOutputAllocator._adapt(output_allocator))
        return self._keep_if(is_set, ("allocator", name), output_allocator)

    def get_output_allocator(self, name: str) -> IOutputAllocator | None:
        return self._kept.get(("allocator", name))

    def set_device_memory(self, memory: SupportsInt, size: int) -> None:
        self._handle.setDeviceMemoryV2(memory, size)

    def update_device_memory_size_for_shapes(self) -> int:
        return int(self._handle.updateDeviceMemorySizeForShapes())

    def set_input_consumed_event(self, event: SupportsInt | None) -> bool:
        return bool(self._handle.setInputConsumedEvent(event))

    def get_input_consumed_event(self) -> int:
        return int(self._handle.getInputConsumedEvent())

    def set_aux_streams(self, aux_streams: Iterable[SupportsInt]) -> None:
        """A hint: engines use one stream."""

    def execute_async_v3(self, stream_handle: SupportsInt) -> bool:
        return bool(self._handle.enqueueV3(stream_handle))

    def execute_v2(self, bindings: _Bindings) -> bool:
        return bool(self._handle.executeV2(bindings))

    def report_to_profiler(self) -> bool:
        return bool(self._handle.reportToProfiler())

    # Versions 5 to 8

    def set_binding_shape(self, binding: int | str, shape: AnyDims) -> bool:
        return bool(self._handle.setBindingDimensions(self.engine._index_of(binding), Dims(shape)))

    def get_binding_shape(self, binding: int | str) -> Dims:
        return Dims(self._handle.getBindingDimensions(self.engine._index_of(binding)))

    def get_strides(self, binding: int | str) -> Dims:
        return Dims(self._handle.getStrides(self.engine._index_of(binding)))

    def set_shape_input(self, binding: int | str, shape: Iterable[int]) -> bool:
        values = np.fromiter(shape, np.int32)
        if values.size != (count := volume(self.get_binding_shape(binding))):
            raise ValueError(f"binding {binding} takes {count} values, not {values.size}")
        return bool(self._handle.setInputShapeBinding(self.engine._index_of(binding), values.ctypes.data))

    def get_shape(self, binding: int | str) -> list[int]:
        values = np.zeros(max(volume(self.get_binding_shape(binding)), 0), np.int32)
        if not self._handle.getShapeBinding(self.engine._index_of(binding), values.ctypes.data):
            raise RuntimeError(f"binding {binding} has no values: the logger was told why")
        return [int(value) for value in values]

    def execute(self, batch_size: int = 1, bindings: _Bindings = ()) -> bool:
        note_legacy_call()
        return bool(self._handle.execute(batch_size, bindings))

    def execute_async(
        self,
        batch_size: int = 1,
        bindings: _Bindings = (),
        stream_handle: SupportsInt = 0,
        input_consumed: SupportsInt | None = None,
    ) -> bool:
        note_legacy_call()
        return bool(self._handle.enqueue(batch_size, bindings, stream_handle or 0, input_consumed or 0))

    def execute_async_v2(
        self, bindings: _Bindings, stream_handle: SupportsInt, input_consumed: SupportsInt | None = None
    ) -> bool:
        note_legacy_call()
        return bool(self._handle.enqueueV2(bindings, stream_handle or 0, input_consumed or 0))
