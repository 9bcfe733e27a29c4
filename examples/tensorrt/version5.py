"""A classifier in FP32, FP16 and INT8, as programs were written for version 5. Its batch is implicit.

python -m examples.tensorrt.version5 model.onnx inputs.npy calibration.cache
"""

import ctypes
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import trivet as trt
from examples.tensorrt.memory import DeviceArray, create_stream, synchronize

LOGGER = trt.Logger()


class Calibrator(trt.IInt8EntropyCalibrator):
    def __init__(self, images: NDArray[Any], cache: Path) -> None:
        trt.IInt8EntropyCalibrator.__init__(self)
        self.images = images
        self.cache = cache

    def get_batch_size(self) -> int:
        return 5

    def get_batch(self, bindings: list[int], names: list[str]) -> list[int] | None:  # type: ignore[override]
        size = self.get_batch_size()
        if len(self.images) < size:
            return None
        self.batch, self.images = DeviceArray(self.images[:size]), self.images[size:]
        bindings[0] = int(self.batch)
        return bindings

    def read_calibration_cache(self, length: int) -> bytes | None:  # type: ignore[override]
        return self.cache.read_bytes() if self.cache.exists() else None

    def write_calibration_cache(self, ptr: object, size: int) -> None:  # type: ignore[override]
        open_capsule = ctypes.pythonapi.PyCapsule_GetPointer
        open_capsule.argtypes, open_capsule.restype = [ctypes.py_object, ctypes.c_char_p], ctypes.c_char_p
        self.cache.write_bytes(open_capsule(ptr, None))


def build_engine(model: Path, precision: str, images: NDArray[Any], cache: Path) -> trt.ICudaEngine:
    with (
        trt.Builder(LOGGER) as builder,
        builder.create_network() as network,
        trt.OnnxParser(network, LOGGER) as parser,
    ):
        builder.max_batch_size = len(images)
        builder.max_workspace_size = 1 << 30
        builder.fp16_mode = precision == "fp16"
        if precision == "int8":
            builder.int8_mode = True
            builder.int8_calibrator = Calibrator(images, cache)
        parser.parse(model.read_bytes())
        return builder.build_cuda_engine(network)


def infer(engine: trt.ICudaEngine, images: NDArray[Any]) -> NDArray[Any]:
    buffers = []
    for binding in engine:
        size = trt.volume(engine.get_binding_shape(binding)) * engine.max_batch_size
        host = np.zeros(size, trt.nptype(engine.get_binding_dtype(binding)))
        if engine.binding_is_input(binding):
            host[: images.size] = images.ravel()
        buffers.append(DeviceArray(host))

    stream = create_stream()
    with engine.create_execution_context() as context:
        context.execute_async(batch_size=len(images), bindings=[int(each) for each in buffers], stream_handle=stream)
        synchronize(stream)
    return buffers[-1].numpy().reshape(engine.max_batch_size, -1)[: len(images)]


def main(model: Path, images: NDArray[Any], cache: Path) -> None:
    for precision in "fp32", "fp16", "int8":
        with build_engine(model, precision, images, cache) as engine:
            print(f"{precision}: classes {infer(engine, images).argmax(1).tolist()}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), np.load(sys.argv[2]), Path(sys.argv[3]))
