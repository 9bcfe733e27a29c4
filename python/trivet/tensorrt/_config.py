"""How to build: flags, the shapes to accept, and the timings to share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from trivet.tensorrt import _enums
from trivet.tensorrt._calibrators import IInt8Calibrator
from trivet.tensorrt._callbacks import IProgressMonitor
from trivet.tensorrt._enums import BuilderFlag, DeviceType, MemoryPoolType, OptProfileSelector, QuantizationFlag
from trivet.tensorrt._layer import ILayer
from trivet.tensorrt._objects import LegacyProperty, Lent, Owned, Property, ReadOnly, Sealed, Wrapper
from trivet.tensorrt._types import AnyBuffer, AnyDims, Dims, IHostMemory, integers_at

__all__ = ["IBuilderConfig", "IOptimizationProfile", "ITimingCache"]

# Python handles a signal only while it runs code of its own. So every build has a monitor, and Ctrl-C cancels it.
INTERRUPTIBLE = IProgressMonitor()


class IOptimizationProfile(Wrapper):
    extra_memory_target = Property("ExtraMemoryTarget", float)

    def __init__(self, handle: Any, builder: Owned) -> None:
        self._handle = handle
        self._builder = builder

    def set_shape(self, input: str, min: AnyDims, opt: AnyDims, max: AnyDims) -> None:
        for selector, shape in _in_order(input, Dims(min), Dims(opt), Dims(max)):
            if not self._handle.setDimensions(input, selector, shape):
                raise RuntimeError(f'{shape} is not a shape that "{input}" can have: the logger was told why')

    def get_shape(self, input: str) -> list[Dims]:
        shapes = [self._handle.getDimensions(input, selector) for selector in OptProfileSelector]
        return [] if None in shapes else [Dims(shape) for shape in shapes]

    def set_shape_input(self, input: str, min: Iterable[int], opt: Iterable[int], max: Iterable[int]) -> None:
        for selector, values in _in_order(input, list(min), list(opt), list(max)):
            array = np.array(values, np.int64)
            self._handle.setShapeValuesV2(input, selector, array.ctypes.data, array.size)

    def get_shape_input(self, input: str) -> list[list[int]]:
        count = self._handle.getNbShapeValues(input)
        if count < 0:
            return []
        return [integers_at(self._handle.getShapeValuesV2(input, selector), count) for selector in OptProfileSelector]

    def __bool__(self) -> bool:
        return bool(self._handle.isValid())


def _in_order(name: str, *limits: Sequence[int]) -> Iterable[tuple[OptProfileSelector, Sequence[int]]]:
    if len(set(map(len, limits))) > 1 or any(list(sizes) != sorted(sizes) for sizes in zip(*limits, strict=True)):
        raise RuntimeError(f'the min, opt and max of "{name}" must be of one length and in order, but are {limits}')
    return zip(OptProfileSelector, limits, strict=True)


class ITimingCache(Owned):
    def serialize(self) -> IHostMemory:
        return IHostMemory._adopt(self._handle.serialize())

    def combine(self, input_cache: "ITimingCache", ignore_mismatch: bool) -> bool:
        return bool(self._handle.combine(input_cache._handle, bool(ignore_mismatch)))

    def reset(self) -> bool:
        return bool(self._handle.reset())


class _Monitor(Lent[IProgressMonitor]):
    def __set__(self, instance: Owned, value: IProgressMonitor | None) -> None:
        super().__set__(instance, value)
        if value is None:
            instance._handle.setProgressMonitor(IProgressMonitor._adapt(INTERRUPTIBLE))


class IBuilderConfig(Owned, Sealed):
    flags = Property("Flags", int)
    int8_calibrator = Lent("setInt8Calibrator", IInt8Calibrator)
    progress_monitor = _Monitor("setProgressMonitor", IProgressMonitor)
    num_optimization_profiles = ReadOnly("getNbOptimizationProfiles", int)
    builder_optimization_level = Property("BuilderOptimizationLevel", int)
    profiling_verbosity = Property("ProfilingVerbosity", _enums.ProfilingVerbosity)
    hardware_compatibility_level = Property("HardwareCompatibilityLevel", _enums.HardwareCompatibilityLevel)
    engine_capability = Property("EngineCapability", _enums.EngineCapability)
    default_device_type = Property("DefaultDeviceType", DeviceType)
    DLA_core = Property("DLACore", int)
    profile_stream = Property("ProfileStream", int)
    avg_timing_iterations = Property("AvgTimingIterations", int)
    max_aux_streams = Property("MaxAuxStreams", int)
    max_num_tactics = Property("MaxNbTactics", int)
    tiling_optimization_level = Property("TilingOptimizationLevel", _enums.TilingOptimizationLevel)
    l2_limit_for_tiling = Property("L2LimitForTiling", int)
    quantization_flags = Property("QuantizationFlags", int)
    max_workspace_size = LegacyProperty("MaxWorkspaceSize", int)
    min_timing_iterations = LegacyProperty("MinTimingIterations", int)

    @property
    def runtime_platform(self) -> _enums.RuntimePlatform:
        return _enums.RuntimePlatform.SAME_AS_BUILD

    @runtime_platform.setter
    def runtime_platform(self, platform: _enums.RuntimePlatform) -> None:
        if _enums.RuntimePlatform(platform) != self.runtime_platform:
            raise ValueError(f"engines run only on Linux, so the platform must be SAME_AS_BUILD, and not {platform}")

    @property
    def plugins_to_serialize(self) -> list[str]:
        return []

    @plugins_to_serialize.setter
    def plugins_to_serialize(self, paths: list[str]) -> None:
        self._handle.setPluginsToSerialize(len(paths))

    def _own(self, handle: Any, *parents: object) -> None:
        super()._own(handle, *parents)
        self.progress_monitor = None

    def reset(self) -> None:
        self._handle.reset()
        self.progress_monitor = self.int8_calibrator = None
        self._keep("timing cache", None)
        self._keep("calibration profile", None)

    def set_flag(self, flag: BuilderFlag) -> None:
        self._handle.setFlag(BuilderFlag(flag))

    def clear_flag(self, flag: BuilderFlag) -> None:
        self._handle.clearFlag(BuilderFlag(flag))

    def get_flag(self, flag: BuilderFlag) -> bool:
        return bool(self._handle.getFlag(BuilderFlag(flag)))

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        return int(self._handle.addOptimizationProfile(profile._handle))

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        return self._keep_if(self._handle.setCalibrationProfile(profile._handle), "calibration profile", profile)

    def get_calibration_profile(self) -> IOptimizationProfile | None:
        return self._kept.get("calibration profile")

    def create_timing_cache(self, serialized_timing_cache: AnyBuffer) -> ITimingCache:
        return ITimingCache._adopt(self._handle.createTimingCache(serialized_timing_cache), *self._kept["parents"])

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool) -> bool:
        return self._keep_if(self._handle.setTimingCache(cache._handle, bool(ignore_mismatch)), "timing cache", cache)

    def get_timing_cache(self) -> ITimingCache | None:
        return self._kept.get("timing cache")

    def set_memory_pool_limit(self, pool: MemoryPoolType, pool_size: int) -> None:
        self._handle.setMemoryPoolLimit(pool, int(pool_size))

    def get_memory_pool_limit(self, pool: MemoryPoolType) -> int:
        return int(self._handle.getMemoryPoolLimit(pool))

    def set_tactic_sources(self, tactic_sources: int) -> bool:
        return bool(self._handle.setTacticSources(int(tactic_sources)))

    def get_tactic_sources(self) -> int:
        return int(self._handle.getTacticSources())

    def set_preview_feature(self, feature: _enums.PreviewFeature, enable: bool) -> None:
        self._handle.setPreviewFeature(feature, bool(enable))

    def get_preview_feature(self, feature: _enums.PreviewFeature) -> bool:
        return bool(self._handle.getPreviewFeature(feature))

    def set_quantization_flag(self, flag: QuantizationFlag) -> None:
        self._handle.setQuantizationFlag(flag)

    def clear_quantization_flag(self, flag: QuantizationFlag) -> None:
        self._handle.clearQuantizationFlag(flag)

    def get_quantization_flag(self, flag: QuantizationFlag) -> bool:
        return bool(self._handle.getQuantizationFlag(flag))

    def set_device_type(self, layer: ILayer, device_type: DeviceType) -> None:
        self._handle.setDeviceType(layer._handle, device_type)

    def get_device_type(self, layer: ILayer) -> DeviceType:
        return DeviceType(self._handle.getDeviceType(layer._handle))

    def is_device_type_set(self, layer: ILayer) -> bool:
        return bool(self._handle.isDeviceTypeSet(layer._handle))

    def reset_device_type(self, layer: ILayer) -> None:
        self._handle.resetDeviceType(layer._handle)

    def can_run_on_DLA(self, layer: ILayer) -> bool:
        return bool(self._handle.canRunOnDLA(layer._handle))
