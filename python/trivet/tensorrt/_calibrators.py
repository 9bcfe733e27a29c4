"""What a program implements to give an INT8 build its samples. Version 5's forms are known by their parameters."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, SupportsInt

from trivet.tensorrt._enums import CalibrationAlgoType
from trivet.tensorrt._objects import Implemented
from trivet.tensorrt._types import AnyBuffer

# fmt: off
__all__ = [
    "IInt8Calibrator", "IInt8EntropyCalibrator", "IInt8EntropyCalibrator2", "IInt8LegacyCalibrator",
    "IInt8MinMaxCalibrator",
]
# fmt: on


def _takes(method: Callable[..., object], count: int) -> bool:
    try:
        inspect.signature(method).bind(*[None] * count)
    except TypeError:
        return False
    return True


class IInt8Calibrator(Implemented):
    _ADAPTER = "Calibrator"

    def get_algorithm(self) -> CalibrationAlgoType:
        raise self._undefined("get_algorithm")

    def get_batch_size(self) -> int:
        """Only a network with an implicit batch uses it."""
        return 1

    def get_batch(self, names: list[str]) -> Sequence[SupportsInt] | None:
        """A device address for each name, or None at the end. Version 5's form is `get_batch(bindings, names)`."""
        raise self._undefined("get_batch")

    def read_calibration_cache(self) -> AnyBuffer | None:
        """With a cache, no batch is asked for. Version 5's form is `read_calibration_cache(length)`."""
        return None

    def write_calibration_cache(self, cache: memoryview) -> None:
        """Version 5's form is `write_calibration_cache(ptr, size)`, with a capsule."""

    def _trivet_get_batch(self, names: list[str]) -> list[SupportsInt] | None:
        get_batch: Any = self.get_batch
        names_bindings = next(iter(inspect.signature(get_batch).parameters), None) == "bindings"
        if _takes(get_batch, 2) and (names_bindings or not _takes(get_batch, 1)):
            batch = get_batch([0] * len(names), names)
        else:
            batch = get_batch(names)
        if batch is None or batch is False or all(address is None for address in batch):
            return None
        if len(batch) < len(names):
            raise ValueError(f"get_batch gave {len(batch)} addresses for the inputs {names}")
        self._trivet_batch = list(batch)  # They may be objects that own their memory.
        return self._trivet_batch

    def _trivet_read_cache(self) -> AnyBuffer:
        read: Any = self.read_calibration_cache
        cache = read() if _takes(read, 0) else read(0)
        return b"" if cache is None else cache.encode() if isinstance(cache, str) else cache

    def _trivet_write_cache(self, cache: bytes, capsule: object) -> None:
        write: Any = self.write_calibration_cache
        if _takes(write, 1):
            write(memoryview(cache))
        else:
            write(capsule, len(cache))


class IInt8EntropyCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> CalibrationAlgoType:
        return CalibrationAlgoType.ENTROPY_CALIBRATION


class IInt8EntropyCalibrator2(IInt8Calibrator):
    def get_algorithm(self) -> CalibrationAlgoType:
        return CalibrationAlgoType.ENTROPY_CALIBRATION_2


class IInt8MinMaxCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> CalibrationAlgoType:
        return CalibrationAlgoType.MINMAX_CALIBRATION


class IInt8LegacyCalibrator(IInt8Calibrator):
    """Each range is the quantile of its tensor's magnitudes."""

    quantile: float

    def get_algorithm(self) -> CalibrationAlgoType:
        return CalibrationAlgoType.LEGACY_CALIBRATION

    def get_quantile(self) -> float:
        return self.quantile
