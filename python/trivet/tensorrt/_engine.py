"""A built network, and what describes and saves it."""

import operator
from collections.abc import Iterator
from typing import Any, overload

from trivet.tensorrt import _enums
from trivet.tensorrt._context import IExecutionContext
from trivet.tensorrt._enums import DataType, OptProfileSelector, TensorFormat, TensorIOMode, TensorLocation
from trivet.tensorrt._enums import ExecutionContextAllocationStrategy as Strategy
from trivet.tensorrt._logger import Reporting
from trivet.tensorrt._objects import Owned, Property, ReadOnly
from trivet.tensorrt._types import Dims, IHostMemory, integers_at, volume
from trivet.tensorrt._versions import is_legacy_program, note_legacy_call, require_legacy_program

__all__ = ["EngineInspector", "ICudaEngine", "IRuntimeConfig", "ISerializationConfig"]


class ISerializationConfig(Owned):
    flags = Property("Flags", int)

    def set_flag(self, flag: _enums.SerializationFlag) -> bool:
        return bool(self._handle.setFlag(flag))

    def clear_flag(self, flag: _enums.SerializationFlag) -> bool:
        return bool(self._handle.clearFlag(flag))

    def get_flag(self, flag: _enums.SerializationFlag) -> bool:
        return bool(self._handle.getFlag(flag))


class IRuntimeConfig(Owned):
    def set_execution_context_allocation_strategy(self, strategy: Strategy = Strategy.STATIC) -> None:
        self._handle.setExecutionContextAllocationStrategy(strategy)

    def get_execution_context_allocation_strategy(self) -> Strategy:
        return Strategy(self._handle.getExecutionContextAllocationStrategy())


class EngineInspector(Reporting):
    """An engine's layers are its kernels."""

    @property
    def execution_context(self) -> IExecutionContext | None:
        return self._kept.get("context")

    @execution_context.setter
    def execution_context(self, context: IExecutionContext | None) -> None:
        self._keep_if(self._handle.setExecutionContext(context and context._handle), "context", context)

    def get_layer_information(self, layer_index: int, format: _enums.LayerInformationFormat) -> str:
        return _text(self._handle.getLayerInformation(layer_index, format))

    def get_engine_information(self, format: _enums.LayerInformationFormat) -> str:
        return _text(self._handle.getEngineInformation(format))


def _text(text: Any) -> str:
    """Or None, after a failure."""
    return text  # type: ignore[no-any-return]


class ICudaEngine(Reporting):
    """Its tensors are its inputs and then its outputs. Iteration and indexing give their names."""

    name = ReadOnly("getName", str)
    num_io_tensors = ReadOnly("getNbIOTensors", int)
    num_layers = ReadOnly("getNbLayers", int)
    num_optimization_profiles = ReadOnly("getNbOptimizationProfiles", int)
    num_aux_streams = ReadOnly("getNbAuxStreams", int)
    refittable = ReadOnly("isRefittable", bool)
    device_memory_size = ReadOnly("getDeviceMemorySizeV2", int)
    device_memory_size_v2 = ReadOnly("getDeviceMemorySizeV2", int)
    streamable_weights_size = ReadOnly("getStreamableWeightsSize", int)
    profiling_verbosity = ReadOnly("getProfilingVerbosity", _enums.ProfilingVerbosity)
    hardware_compatibility_level = ReadOnly("getHardwareCompatibilityLevel", _enums.HardwareCompatibilityLevel)
    engine_capability = ReadOnly("getEngineCapability", _enums.EngineCapability)
    tactic_sources = ReadOnly("getTacticSources", int)
    has_implicit_batch_dimension = ReadOnly("hasImplicitBatchDimension", bool)

    def __len__(self) -> int:
        return self.num_bindings if is_legacy_program() else self.num_io_tensors

    def __iter__(self) -> Iterator[str]:
        return map(self._name_at, range(len(self)))

    @overload
    def __getitem__(self, key: int) -> str: ...
    @overload
    def __getitem__(self, key: str) -> int: ...
    def __getitem__(self, key: int | str) -> str | int:
        if isinstance(key, str):
            # The library takes its own lookup for a sign of an old program.
            names = [] if is_legacy_program() else list(self)
            return names.index(key) if key in names else int(self._handle.getBindingIndex(key))
        return self._name_at(range(len(self))[key])

    def _name_at(self, index: int) -> str:
        return _text(self._handle.getBindingName(index)) if is_legacy_program() else self.get_tensor_name(index)

    def get_tensor_name(self, index: int) -> str:
        return _text(self._handle.getIOTensorName(index))

    def get_tensor_mode(self, name: str) -> TensorIOMode:
        return TensorIOMode(self._handle.getTensorIOMode(name))

    def get_tensor_shape(self, name: str) -> Dims:
        return Dims(self._handle.getTensorShape(name))

    def get_tensor_dtype(self, name: str) -> DataType:
        return DataType(self._handle.getTensorDataType(name))

    def get_tensor_location(self, name: str) -> TensorLocation:
        return TensorLocation(self._handle.getTensorLocation(name))

    def is_shape_inference_io(self, name: str) -> bool:
        return bool(self._handle.isShapeInferenceIO(name))

    def get_tensor_format(self, name: str, profile_index: int = 0) -> TensorFormat:
        return TensorFormat(self._handle.getTensorFormat(name, profile_index))

    def get_tensor_format_desc(self, name: str, profile_index: int = 0) -> str:
        return _text(self._handle.getTensorFormatDesc(name, profile_index))

    def get_tensor_vectorized_dim(self, name: str, profile_index: int = 0) -> int:
        return int(self._handle.getTensorVectorizedDim(name, profile_index))

    def get_tensor_components_per_element(self, name: str, profile_index: int = 0) -> int:
        return int(self._handle.getTensorComponentsPerElement(name, profile_index))

    def get_tensor_bytes_per_component(self, name: str, profile_index: int = 0) -> int:
        return int(self._handle.getTensorBytesPerComponent(name, profile_index))

    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims]:
        return [Dims(self._handle.getProfileShape(name, profile_index, limit)) for limit in OptProfileSelector]

    def get_tensor_profile_values(self, profile_index: int, name: str) -> list[list[int]]:
        if not self.is_shape_inference_io(name):
            raise RuntimeError(f'"{name}" is not an input whose values decide shapes')
        addresses = [self._handle.getProfileTensorValuesV2(name, profile_index, limit) for limit in OptProfileSelector]
        return [integers_at(address, volume(self.get_tensor_shape(name))) for address in addresses if address]

    def get_device_memory_size_for_profile(self, profile_index: int) -> int:
        return int(self._handle.getDeviceMemorySizeForProfileV2(profile_index))

    get_device_memory_size_for_profile_v2 = get_device_memory_size_for_profile

    def create_execution_context(
        self, strategy: Strategy | IRuntimeConfig | None = None, *, runtime_config: IRuntimeConfig | None = None
    ) -> IExecutionContext:
        choice = runtime_config or (Strategy.STATIC if strategy is None else strategy)
        if isinstance(choice, IRuntimeConfig):
            choice = choice.get_execution_context_allocation_strategy()
        return IExecutionContext._adopt(self._handle.createExecutionContext(choice), self)

    def create_execution_context_without_device_memory(self) -> IExecutionContext:
        return self.create_execution_context(Strategy.USER_MANAGED)

    def create_runtime_config(self) -> IRuntimeConfig:
        return IRuntimeConfig._adopt(self._handle.createRuntimeConfig(), self)

    def create_engine_inspector(self) -> EngineInspector:
        return EngineInspector._adopt(self._handle.createEngineInspector(), self)

    def serialize(self) -> IHostMemory:
        return IHostMemory._adopt(self._handle.serialize())

    def create_serialization_config(self) -> ISerializationConfig:
        return ISerializationConfig._adopt(self._handle.createSerializationConfig(), self)

    def serialize_with_config(self, config: ISerializationConfig) -> IHostMemory:
        return IHostMemory._adopt(self._handle.serializeWithConfig(config._handle))

    # Versions 5 to 8. The bindings are the tensors, once for each profile. Each is given by index or by name.

    max_batch_size = ReadOnly("getMaxBatchSize", int)
    max_workspace_size = ReadOnly("getWorkspaceSize", int)

    @property
    def num_bindings(self) -> int:
        require_legacy_program("num_bindings")
        return int(self._handle.getNbBindings())

    def _name_of(self, binding: int | str) -> str:
        index = self._index_of(binding)  # For a name too, since the lookup warns of Int64.
        return binding if isinstance(binding, str) else self._name_at(index)

    def _index_of(self, binding: int | str) -> int:
        note_legacy_call()
        return self[binding] if isinstance(binding, str) else operator.index(binding)

    def get_binding_index(self, name: str) -> int:
        return self._index_of(name)

    def get_binding_name(self, index: int) -> str:
        return self._name_of(index)

    def get_profile_shape(self, profile_index: int | str, binding: int | str) -> list[Dims]:
        if isinstance(profile_index, str):  # As some clients call it on their path for version 10
            return self.get_tensor_profile_shape(profile_index, int(binding))
        index = self._index_of(binding)
        return [Dims(self._handle.getProfileDimensions(index, profile_index, limit)) for limit in OptProfileSelector]

    def get_profile_shape_input(self, profile_index: int, binding: int | str) -> list[list[int]]:
        return self.get_tensor_profile_values(profile_index, self._name_of(binding))

    def is_execution_binding(self, binding: int | str) -> bool:
        return self.get_tensor_mode(self._name_of(binding)) != TensorIOMode.NONE and not self.is_shape_binding(binding)

    def is_shape_binding(self, binding: int | str) -> bool:
        return self.is_shape_inference_io(self._name_of(binding))

    def binding_is_input(self, index: int | str = -1, *, name: str | None = None) -> bool:
        return self.get_tensor_mode(self._name_of(name or index)) == TensorIOMode.INPUT

    def get_binding_shape(self, index: int | str = -1, *, name: str | None = None) -> Dims:
        return self.get_tensor_shape(self._name_of(name or index))

    def get_binding_dtype(self, index: int | str = -1, *, name: str | None = None) -> DataType:
        return self.get_tensor_dtype(self._name_of(name or index))

    def get_location(self, index: int | str = -1, *, name: str | None = None) -> TensorLocation:
        return self.get_tensor_location(self._name_of(name or index))

    def get_binding_format(self, index: int) -> TensorFormat:
        return self.get_tensor_format(self._name_of(index))

    def get_binding_format_desc(self, index: int) -> str:
        return self.get_tensor_format_desc(self._name_of(index))

    def get_binding_vectorized_dim(self, index: int) -> int:
        return self.get_tensor_vectorized_dim(self._name_of(index))

    def get_binding_components_per_element(self, index: int) -> int:
        return self.get_tensor_components_per_element(self._name_of(index))

    def get_binding_bytes_per_component(self, index: int) -> int:
        return self.get_tensor_bytes_per_component(self._name_of(index))
