"""Makes networks and configs, and builds engines from them."""

from typing import Any

from trivet._native import tensorrt as native
from trivet.tensorrt._calibrators import IInt8Calibrator
from trivet.tensorrt._callbacks import IGpuAllocator, IStreamWriter
from trivet.tensorrt._config import IBuilderConfig, IOptimizationProfile
from trivet.tensorrt._engine import ICudaEngine
from trivet.tensorrt._enums import BuilderFlag
from trivet.tensorrt._logger import ILogger, Reporting
from trivet.tensorrt._network import INetworkDefinition
from trivet.tensorrt._objects import LegacyProperty, Lent, Property, ReadOnly
from trivet.tensorrt._plugins import IPluginRegistry, get_plugin_registry
from trivet.tensorrt._types import IHostMemory
from trivet.tensorrt._versions import NAMES_OLD_VERSION, note_legacy_call

__all__ = ["Builder"]


def _setting(name: str) -> Any:
    """A setting of the builder's own config, which only `build_cuda_engine` uses."""

    def write(builder: "Builder", value: object) -> None:
        note_legacy_call()
        setattr(builder._config, name, value)

    return property(lambda builder: getattr(builder._config, name), write)


def _mode(flag: BuilderFlag) -> Any:
    """A flag of that config."""

    def write(builder: "Builder", on: bool) -> None:
        note_legacy_call()
        (builder._config.set_flag if on else builder._config.clear_flag)(flag)

    return property(lambda builder: builder._config.get_flag(flag), write)


def _handles(network: INetworkDefinition, config: IBuilderConfig) -> tuple[Any, Any]:
    return INetworkDefinition._handle_of(network), IBuilderConfig._handle_of(config)


class Builder(Reporting):
    """Calls that make something give None if they fail, and tell the logger why."""

    platform_has_fast_fp16 = ReadOnly("platformHasFastFp16", bool)
    platform_has_fast_int8 = ReadOnly("platformHasFastInt8", bool)
    platform_has_tf32 = ReadOnly("platformHasTf32", bool)
    num_DLA_cores = ReadOnly("getNbDLACores", int)
    max_DLA_batch_size = ReadOnly("getMaxDLABatchSize", int)
    max_threads = Property("MaxThreads", int)
    gpu_allocator = Lent("setGpuAllocator", IGpuAllocator)

    def __init__(self, logger: ILogger) -> None:
        self._create(native.createInferBuilder(ILogger._adapt(logger)), logger)
        self._config = IBuilderConfig._adopt(self._handle.ownConfig())

    def get_plugin_registry(self) -> IPluginRegistry:
        return get_plugin_registry()

    @property
    def logger(self) -> ILogger:
        return self._parent(ILogger)

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        is_implicit = NAMES_OLD_VERSION and int(flags) == 0
        handle = self._handle.createNetwork() if is_implicit else self._handle.createNetworkV2(int(flags))
        return INetworkDefinition._adopt(handle, self)

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig._adopt(self._handle.createBuilderConfig(), self)

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile(self._handle.createOptimizationProfile(), self)

    def is_network_supported(self, network: INetworkDefinition, config: IBuilderConfig) -> bool:
        return bool(self._handle.isNetworkSupported(*_handles(network, config)))

    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig) -> IHostMemory:
        return IHostMemory._adopt(self._handle.buildSerializedNetwork(*_handles(network, config)))

    def build_serialized_network_to_stream(
        self, network: INetworkDefinition, config: IBuilderConfig, writer: IStreamWriter
    ) -> bool:
        adapter = IStreamWriter._adapt(writer)
        return bool(self._handle.buildSerializedNetworkToStream(*_handles(network, config), adapter))

    def build_engine_with_config(self, network: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine:
        return ICudaEngine._adopt(self._handle.buildEngineWithConfig(*_handles(network, config)), self)

    def reset(self) -> None:
        self._handle.reset()
        self._config.reset()

    # Versions 5 to 8

    max_batch_size = LegacyProperty("MaxBatchSize", int)
    max_workspace_size: int = _setting("max_workspace_size")
    int8_calibrator: IInt8Calibrator | None = _setting("int8_calibrator")
    min_find_iterations: int = _setting("min_timing_iterations")
    average_find_iterations: int = _setting("avg_timing_iterations")
    fp16_mode: bool = _mode(BuilderFlag.FP16)
    int8_mode: bool = _mode(BuilderFlag.INT8)
    strict_type_constraints: bool = _mode(BuilderFlag.STRICT_TYPES)
    refittable: bool = _mode(BuilderFlag.REFIT)
    debug_sync: bool = _mode(BuilderFlag.DEBUG)

    def build_engine(self, network: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine:
        note_legacy_call()
        return self.build_engine_with_config(network, config)

    def build_cuda_engine(self, network: INetworkDefinition) -> ICudaEngine:
        note_legacy_call()
        return ICudaEngine._adopt(self._handle.buildCudaEngine(INetworkDefinition._handle_of(network)), self)
