"""Loads engines."""

from trivet._native import tensorrt as native
from trivet.tensorrt._callbacks import IGpuAllocator, IStreamReader, IStreamReaderV2
from trivet.tensorrt._engine import ICudaEngine
from trivet.tensorrt._enums import TempfileControlFlag
from trivet.tensorrt._logger import ILogger, Reporting
from trivet.tensorrt._objects import Lent, Property, ReadOnly
from trivet.tensorrt._plugins import IPluginRegistry, get_plugin_registry
from trivet.tensorrt._types import AnyBuffer

__all__ = ["Runtime"]


class Runtime(Reporting):
    DLA_core = Property("DLACore", int)
    num_DLA_cores = ReadOnly("getNbDLACores", int)
    max_threads = Property("MaxThreads", int)
    engine_host_code_allowed = Property("EngineHostCodeAllowed", bool)
    gpu_allocator = Lent("setGpuAllocator", IGpuAllocator)
    # Hints: loading an engine writes no temporary file.
    temporary_directory: str | None = None
    tempfile_control_flags: int = sum(1 << flag for flag in TempfileControlFlag)

    def __init__(self, logger: ILogger) -> None:
        self._create(native.createInferRuntime(ILogger._adapt(logger)), logger)

    def get_plugin_registry(self) -> IPluginRegistry:
        return get_plugin_registry()

    @property
    def logger(self) -> ILogger:
        return self._parent(ILogger)

    def deserialize_cuda_engine(
        self, serialized_engine: AnyBuffer | IStreamReader | IStreamReaderV2, plugin_factory: None = None
    ) -> ICudaEngine:
        """Gives None, and tells the logger why, for anything but a sound engine of Trivet's."""
        if plugin_factory is not None:
            raise TypeError("plugin factories are not supported: register the plugins' creators instead")
        if isinstance(serialized_engine, IStreamReader | IStreamReaderV2):
            return ICudaEngine._adopt(self._handle.readCudaEngine(serialized_engine._adapt(serialized_engine)), self)
        return ICudaEngine._adopt(self._handle.deserializeCudaEngine(serialized_engine), self)
