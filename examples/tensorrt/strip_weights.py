"""Builds an engine with and without its weights, refits the stripped one from the ONNX file, and runs both.

python -m examples.tensorrt.strip_weights model.onnx inputs.npy
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import trivet as trt
from examples.tensorrt.memory import DeviceArray, create_stream, synchronize

LOGGER = trt.Logger(trt.Logger.WARNING)


def build_plans(model: Path, shape: tuple[int, ...]) -> tuple[trt.IHostMemory, trt.IHostMemory]:
    flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    with (
        trt.Builder(LOGGER) as builder,
        builder.create_network(flags) as network,
        trt.OnnxParser(network, LOGGER) as parser,
        builder.create_builder_config() as config,
    ):
        if not parser.parse(model.read_bytes()):
            sys.exit("\n".join(str(parser.get_error(i)) for i in range(parser.num_errors)))

        # With one cache for both, the second build times nothing and chooses the same kernels.
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, ignore_mismatch=False)
        profile = builder.create_optimization_profile()
        profile.set_shape(network.get_input(0).name, min=shape, opt=shape, max=shape)
        config.add_optimization_profile(profile)

        config.set_flag(trt.BuilderFlag.STRIP_PLAN)
        stripped = builder.build_serialized_network(network, config)
        config.flags &= ~(1 << int(trt.BuilderFlag.STRIP_PLAN))
        whole = builder.build_serialized_network(network, config)
    if stripped is None or whole is None:
        sys.exit("The build failed.")
    return stripped, whole


def refit(engine: trt.ICudaEngine, model: Path) -> None:
    refitter = trt.Refitter(engine, LOGGER)
    parser = trt.OnnxParserRefitter(refitter, LOGGER)
    if not parser.refit_from_file(str(model)) or not refitter.refit_cuda_engine():
        sys.exit("The refit failed.")


def infer(engine: trt.ICudaEngine, inputs: NDArray[Any]) -> NDArray[Any]:
    input_name, output_name = (engine.get_tensor_name(i) for i in range(engine.num_io_tensors))
    with engine.create_execution_context() as context:
        context.set_input_shape(input_name, inputs.shape)
        dtype = trt.nptype(engine.get_tensor_dtype(output_name))
        source, result = DeviceArray(inputs), DeviceArray(np.empty(context.get_tensor_shape(output_name), dtype))
        context.set_tensor_address(input_name, int(source))
        context.set_tensor_address(output_name, int(result))
        stream = create_stream()
        if not context.execute_async_v3(stream_handle=stream):
            sys.exit("The run failed.")
        synchronize(stream)
    return result.numpy()


def main(model: Path, inputs: NDArray[Any]) -> None:
    stripped, whole = build_plans(model, inputs.shape)
    with trt.Runtime(LOGGER) as runtime:
        for name, plan in ("whole", whole), ("stripped", stripped):
            engine = runtime.deserialize_cuda_engine(plan)
            if plan is stripped:
                refit(engine, model)
            print(f"{name}: {plan.nbytes} bytes, classes {infer(engine, inputs).argmax(1).tolist()}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), np.load(sys.argv[2]))
