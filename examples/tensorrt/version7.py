"""A classifier with a dynamic batch, as programs were written for version 7.

python -m examples.tensorrt.version7 model.onnx inputs.npy
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import trivet as trt
from examples.tensorrt.memory import DeviceArray, create_stream, synchronize

LOGGER = trt.Logger(trt.Logger.WARNING)
EXPLICIT_BATCH = 1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH)


def build_plan(model: Path, max_batch: int) -> bytes:
    builder = trt.Builder(LOGGER)
    network = builder.create_network(EXPLICIT_BATCH)
    parser = trt.OnnxParser(network, LOGGER)
    if not parser.parse(model.read_bytes()):
        sys.exit(str(parser.get_error(0)))

    image = network.get_input(0)
    sizes = image.shape[1:]
    profile = builder.create_optimization_profile()
    profile.set_shape(image.name, (1, *sizes), ((max_batch + 1) // 2, *sizes), (max_batch, *sizes))
    config = builder.create_builder_config()
    config.max_workspace_size = 1 << 30
    config.add_optimization_profile(profile)
    return bytes(builder.build_engine(network, config).serialize())


def infer(context: trt.IExecutionContext, images: NDArray[Any], stream: int) -> NDArray[Any]:
    engine = context.engine
    context.set_binding_shape(0, images.shape)
    assert context.all_binding_shapes_specified
    buffers = [
        DeviceArray(
            images
            if engine.binding_is_input(i)
            else np.empty(context.get_binding_shape(i), trt.nptype(engine.get_binding_dtype(i)))
        )
        for i in range(engine.num_bindings)
    ]
    context.execute_async_v2(bindings=[int(each) for each in buffers], stream_handle=stream)
    synchronize(stream)
    return buffers[-1].numpy()


def main(model: Path, images: NDArray[Any]) -> None:
    engine = trt.Runtime(LOGGER).deserialize_cuda_engine(build_plan(model, len(images)))
    context = engine.create_execution_context()
    context.active_optimization_profile = 0
    stream = create_stream()
    for batch in 1, len(images):
        print(f"batch {batch}: classes {infer(context, images[:batch], stream).argmax(1).tolist()}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), np.load(sys.argv[2]))
