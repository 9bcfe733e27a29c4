"""What a program implements, to lend memory, to be told of progress and times, or to carry an engine's bytes."""

from trivet.tensorrt._enums import SeekPosition
from trivet.tensorrt._objects import Implemented
from trivet.tensorrt._types import AnyBuffer, Dims

# fmt: off
__all__ = [
    "IGpuAllocator", "IGpuAsyncAllocator", "IOutputAllocator", "IProfiler", "IProgressMonitor", "IStreamReader",
    "IStreamReaderV2", "IStreamWriter", "Profiler",
]
# fmt: on


class IGpuAllocator(Implemented):
    """Gives all device memory. A subclass defines one way to allocate, and one to free."""

    _ADAPTER = "GpuAllocator"

    def allocate(self, size: int, alignment: int, flags: int) -> int | None:
        raise self._undefined("allocate")

    def allocate_async(self, size: int, alignment: int, flags: int, stream: int) -> int | None:
        return self.allocate(size, alignment, flags)

    def free(self, memory: int) -> None:
        raise self._undefined("deallocate")

    def deallocate(self, memory: int) -> bool:
        self.free(memory)
        return True

    def deallocate_async(self, memory: int, stream: int) -> bool:
        return self.deallocate(memory)


class IGpuAsyncAllocator(IGpuAllocator):
    pass


class IOutputAllocator(Implemented):
    """Is asked for an output's memory in each run, as soon as its size is known."""

    _ADAPTER = "OutputAllocator"

    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int | None:
        raise self._undefined("reallocate_output")

    def reallocate_output_async(
        self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> int | None:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass

    def _trivet_notify_shape(self, name: str, shape: tuple[int, ...]) -> None:
        self.notify_shape(name, Dims(shape))


class IProfiler(Implemented):
    _ADAPTER = "Profiler"

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        raise self._undefined("report_layer_time")


class Profiler(IProfiler):
    """Prints each time."""

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


class IProgressMonitor(Implemented):
    _ADAPTER = "ProgressMonitor"

    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        pass

    def step_complete(self, phase_name: str, step: int) -> bool | None:
        """False cancels the build."""
        return True

    def phase_finish(self, phase_name: str) -> None:
        pass

    def _trivet_step_complete(self, name: str, step: int) -> bool:
        goes_on = self.step_complete(name, step)
        return goes_on is None or bool(goes_on)


class IStreamReader(Implemented):
    _ADAPTER = "StreamReader"

    def read(self, size: int) -> AnyBuffer:
        """At most `size` bytes, and none at the end."""
        raise self._undefined("read")

    def _trivet_read(self, size: int, stream: int) -> AnyBuffer:
        return self.read(size)


class IStreamReaderV2(Implemented):
    _ADAPTER = "StreamReader"

    def read(self, size: int, stream: int) -> AnyBuffer:
        """At most `size` bytes, and none at the end."""
        raise self._undefined("read")

    def seek(self, offset: int, where: SeekPosition) -> bool:
        raise self._undefined("seek")

    def _trivet_read(self, size: int, stream: int) -> AnyBuffer:
        return self.read(size, stream)

    def _trivet_seek(self, offset: int, where: int) -> bool:
        return self.seek(offset, SeekPosition(where)) is not False


class IStreamWriter(Implemented):
    _ADAPTER = "StreamWriter"

    def write(self, data: bytes) -> int:
        """Returns how many bytes it took."""
        raise self._undefined("write")
