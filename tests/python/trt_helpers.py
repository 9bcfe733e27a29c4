"""Builds and runs networks through TensorRT's interface, on either device. Tests take the `trt_device` fixture."""

import numpy as np

import trivet as trt
from examples.tensorrt.memory import DeviceArray, synchronize
from trivet.tensorrt._types import _ARRAY_TYPES


class Log(trt.ILogger):
    """Keeps what it is told."""

    def __init__(self):
        self.messages = []

    def log(self, severity, msg):
        self.messages.append((severity, msg))

    @property
    def errors(self):
        return "\n".join(message for severity, message in self.messages if severity <= trt.ILogger.ERROR)

    @property
    def warnings(self):
        return "\n".join(message for severity, message in self.messages if severity == trt.ILogger.WARNING)


def new_network(flags=0):
    """A builder, whose `logger` is a Log, and an empty network."""
    builder = trt.Builder(Log())
    return builder, builder.create_network(flags)


def parsed(model, flags=0):
    """The same, with an ONNX model in the network."""
    builder, network = new_network(flags)
    parser = trt.OnnxParser(network, builder.logger)
    assert parser.parse(model.SerializeToString()), parser.get_error(0)
    return builder, network


def new_config(builder, *flags, shapes=None):
    """In exact FP32 unless `flags` say otherwise. `shapes` gives (min, opt, max) by input name."""
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    for flag in flags:
        config.set_flag(flag)
    if shapes:
        profile = builder.create_optimization_profile()
        for name, limits in shapes.items():
            profile.set_shape(name, *limits)
        config.add_optimization_profile(profile)
    return config


def build(builder, network, *flags, shapes=None, config=None):
    """An engine that has been serialized and loaded again."""
    plan = builder.build_serialized_network(network, config or new_config(builder, *flags, shapes=shapes))
    assert plan is not None, builder.logger.errors
    engine = trt.Runtime(builder.logger).deserialize_cuda_engine(plan)
    assert engine is not None, builder.logger.errors
    return engine


class Allocator(trt.IOutputAllocator):
    def reallocate_output(self, tensor_name, memory, size, alignment):
        self.memory = DeviceArray(np.zeros(size, np.uint8))
        return int(self.memory)

    def notify_shape(self, tensor_name, shape):
        self.shape = tuple(shape)

    def numpy(self, dtype):
        return self.memory.numpy()[: trt.volume(self.shape) * np.dtype(dtype).itemsize].view(dtype).reshape(self.shape)


def run(engine, inputs, context=None):
    """From a dict of arrays to a dict of arrays."""
    context = context or engine.create_execution_context()
    memory = {}
    for name, value in inputs.items():
        value = np.asarray(value, order="C")
        on_host = engine.get_tensor_location(name) == trt.TensorLocation.HOST
        memory[name] = value if on_host else DeviceArray(value)
        assert context.set_input_shape(name, value.shape)
        assert context.set_tensor_address(name, value.ctypes.data if on_host else int(memory[name]))
    names = map(engine.get_tensor_name, range(engine.num_io_tensors))
    dtypes = {name: _ARRAY_TYPES[engine.get_tensor_dtype(name)] for name in names if name not in inputs}
    for name, dtype in dtypes.items():
        shape = context.get_tensor_shape(name)
        if -1 in shape:
            memory[name] = Allocator()
            assert context.set_output_allocator(name, memory[name])
        else:
            memory[name] = DeviceArray(np.zeros(shape, dtype))
            assert context.set_tensor_address(name, int(memory[name]))
    assert context.execute_async_v3(0)
    synchronize()
    return {
        name: memory[name].numpy(dtype) if isinstance(memory[name], Allocator) else memory[name].numpy()
        for name, dtype in dtypes.items()
    }


def build_and_run(builder, network, inputs, *flags, shapes=None):
    return run(build(builder, network, *flags, shapes=shapes), inputs)
