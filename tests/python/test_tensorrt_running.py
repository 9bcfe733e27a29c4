"""Engines and their contexts: shapes, bindings, memory and profiling."""

import functools
import gc
import json

import numpy as np
import pytest

import trivet as trt
from examples.tensorrt.memory import DeviceArray, synchronize
from onnx_helpers import assert_same, normal, onnxruntime_outputs, parse
from trivet.tensorrt import _versions
from trt_helpers import Allocator, Log, build, new_config, parsed, run

Strategy = trt.ExecutionContextAllocationStrategy
JSON = trt.LayerInformationFormat.JSON
GRAPH = """(float[{}, 24] x) => (float[?, 8] y) {{
    [first] a = MatMul (x, u)
    [soft] b = Softmax (a)
    [second] y = MatMul (b, v)
}}"""
MODEL = parse(GRAPH.format("n"), u=normal(24, 40), v=normal(40, 8))


def expected(x):
    return onnxruntime_outputs(MODEL, {"x": x})["y"]


def assert_right(x, y):
    assert_same({"y": y.numpy()}, {"y": expected(x.numpy())})


def buffers(batch):
    return DeviceArray(normal(batch, 24)), DeviceArray(np.zeros((batch, 8), np.float32))


@pytest.fixture
def log():
    return Log()


@functools.cache
def plan_for(device):
    """With a profile for 1 to 4 rows, and one for 5 to 64."""
    builder, network = parsed(MODEL)
    config = new_config(builder, shapes={"x": [(1, 24), (2, 24), (4, 24)]})
    profile = builder.create_optimization_profile()
    profile.set_shape("x", (5, 24), (8, 24), (64, 24))
    assert config.add_optimization_profile(profile) == 1
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    return builder.build_serialized_network(network, config)


@pytest.fixture
def plan(trt_device):
    return plan_for(trt_device)


@pytest.fixture
def engine(plan, log):
    return trt.Runtime(log).deserialize_cuda_engine(plan)


def test_an_engine_describes_itself(engine, monkeypatch):
    monkeypatch.setattr(_versions, "_is_legacy_program", False)
    assert list(engine) == [engine[0], engine[-1]] == [engine.get_tensor_name(i) for i in range(2)] == ["x", "y"]
    assert (len(engine), engine.num_io_tensors, engine.num_optimization_profiles, engine.refittable) == (2, 2, 2, False)
    assert [engine.get_tensor_mode(name).name for name in ("x", "y", "z")] == ["INPUT", "OUTPUT", "NONE"]
    assert (engine.get_tensor_shape("y"), engine.get_tensor_dtype("y")) == ((-1, 8), trt.float32)
    assert (engine.get_tensor_location("y").name, engine.get_tensor_format("y").name) == ("DEVICE", "LINEAR")
    assert (engine.get_tensor_vectorized_dim("y"), engine.get_tensor_components_per_element("y")) == (-1, 1)
    assert engine.get_tensor_bytes_per_component("y") == 4
    assert engine.get_tensor_profile_shape("x", profile_index=0) == [(1, 24), (2, 24), (4, 24)]
    with pytest.raises(ValueError, match="not known"):
        len(engine.get_tensor_shape("z"))


def test_a_context_says_what_it_lacks(engine, log):
    context = engine.create_execution_context()
    assert context.engine is engine and context.get_tensor_shape("y") == (-1, 8)
    assert context.infer_shapes() == ["x"] and not context.all_binding_shapes_specified and not log.errors
    assert not context.execute_async_v3(0) and "setInputShape" in log.errors
    assert not context.set_input_shape("x", (5, 24)) and "outside the selected profile 0" in log.errors
    assert not context.set_input_shape("y", (2, 8)) and not context.set_tensor_address("z", 256)
    assert context.set_input_shape(name="x", shape=[3, 24])
    assert context.all_binding_shapes_specified and context.infer_shapes() == []
    assert (context.get_tensor_shape("y"), context.get_tensor_strides("y")) == ((3, 8), (8, 1))
    assert context.get_max_output_size("y") == 3 * 8 * 4
    assert not context.execute_async_v3(0) and "setTensorAddress" in log.errors
    x, y = buffers(3)
    assert not context.execute_v2([int(x)]) and '"y" has no address' in log.errors
    assert context.execute_v2(bindings=[int(x), int(y)])
    assert_right(x, y)
    assert context.set_tensor_address(name="y", memory=int(x)) and context.get_tensor_address("y") == int(x)


def test_an_input_that_is_handed_straight_back_gains_a_prefix(trt_device):
    builder, network = parsed(parse("(float[n] x) => (float[n] x, float[n] y) { y = Neg (x) }"))
    engine = build(builder, network, shapes={"x": [(1,), (2,), (4,)]})
    assert list(engine) == ["__x", "x", "y"] and engine.create_execution_context().infer_shapes() == ["__x"]
    assert engine.get_tensor_profile_shape("__x", 0)[2] == (4,)
    x = normal(3)
    assert_same(run(engine, {"__x": x}), {"x": x, "y": -x})


def test_the_prefix_takes_no_other_inputs_name(trt_device):
    builder, network = parsed(parse("(float[1] __x, float[1] x) => (float[1] x, float[1] y) { y = Sub (x, __x) }"))
    engine = build(builder, network)
    assert list(engine) == ["__x", "____x", "x", "y"]
    assert_same(
        run(engine, {"__x": np.float32([1]), "____x": np.float32([5])}), {"x": np.float32([5]), "y": np.float32([4])}
    )
    assert not engine.create_execution_context().set_tensor_address("z", 0)
    assert 'The inputs are: "__x", "____x".' in builder.logger.errors


def test_an_output_has_no_limits_and_data_has_no_values(engine):
    assert engine.get_tensor_profile_shape("y", 0) == [trt.Dims(None)] * 3
    with pytest.raises(RuntimeError, match='"x" is not'):
        engine.get_tensor_profile_values(0, "x")


@pytest.mark.parametrize("call", ["execute", "execute_async", "set_binding_shape"])
def test_an_old_call_warns_once_of_int64(trt_device, monkeypatch, call):
    monkeypatch.setattr(_versions, "_is_legacy_program", False)
    builder, network = parsed(parse("(int64[2] ids) => (float[2] y) { y = Cast <to = 1> (ids) }"))
    context = build(builder, network).create_execution_context()
    ids, y = DeviceArray(np.int64([1, 2])), DeviceArray(np.zeros(2, np.float32))
    assert context.execute_v2([ids, y]) and not builder.logger.warnings
    for _ in range(2):
        assert getattr(context, call)(*((0, (2,)) if call == "set_binding_shape" else (1, [ids, y])))
    synchronize()
    assert builder.logger.warnings.count('"ids" is int64') == 1


@pytest.mark.parametrize("call", ["get_binding_index", "get_binding_shape"])
def test_so_does_an_old_call_of_the_engine(trt_device, monkeypatch, call):
    monkeypatch.setattr(_versions, "_is_legacy_program", False)
    builder, network = parsed(parse("(int64[2] ids) => (float[2] y) { y = Cast <to = 1> (ids) }"))
    engine = build(builder, network)
    assert (list(engine), engine["y"], engine[0]) == (["ids", "y"], 1, "ids")
    assert engine.get_tensor_mode("ids") == trt.TensorIOMode.INPUT and not builder.logger.warnings
    getattr(engine, call)("ids")
    assert builder.logger.warnings.count('"ids" is int64') == 1


def test_unset_weights_give_way_to_the_parsers_even_after_a_query(trt_device):
    def model(b):
        return parse("(float[1] x) => (float[1] y) { y = Add (x, b) }", b=np.float32([b]))

    builder, network = parsed(model(1))
    engine = build(builder, network, trt.BuilderFlag.REFIT)
    refitter = trt.Refitter(engine, builder.logger)
    assert trt.OnnxParserRefitter(refitter, builder.logger).refit_from_bytes(model(2).SerializeToString())
    assert refitter.set_named_weights("b", np.float32([9])) and refitter.get_missing_weights() == []
    assert refitter.unset_named_weights("b") and refitter.refit_cuda_engine()
    assert run(engine, {"x": np.float32([0])})["y"].tolist() == [2]


def test_bindings_repeat_for_each_profile(engine):
    names = ["x", "y", "x [profile 1]", "y [profile 1]"]
    assert [engine.get_binding_name(i) for i in range(4)] == names == list(engine)
    assert (len(engine), engine["y"]) == (4, 1)
    assert (engine.num_bindings, engine.get_binding_index("y [profile 1]"), engine.get_binding_index("z")) == (4, 3, -1)
    assert [engine.binding_is_input(i) for i in range(4)] == [True, False, True, False]
    assert engine.get_profile_shape(1, 2) == engine.get_tensor_profile_shape("x", 1) == [(5, 24), (8, 24), (64, 24)]
    for binding in 3, "y":
        assert (engine.get_binding_shape(binding), engine.get_binding_dtype(binding)) == ((-1, 8), trt.float32)
        assert not engine.binding_is_input(binding)
    assert (engine.get_binding_vectorized_dim(0), engine.get_binding_components_per_element(0)) == (-1, 1)
    assert (engine.get_location(2), engine.get_binding_format(2)) == (
        trt.TensorLocation.DEVICE,
        trt.TensorFormat.LINEAR,
    )
    assert engine.get_binding_bytes_per_component(2) == 4 and "linear FP32" in engine.get_binding_format_desc(2)
    assert engine.is_execution_binding(2) and not engine.is_shape_binding(2)

    old, new = engine.create_execution_context(), engine.create_execution_context()
    old.active_optimization_profile = 1
    assert new.set_optimization_profile_async(profile_index=1, stream_handle=0)
    with pytest.raises(RuntimeError, match="profile 2"):
        new.set_optimization_profile_async(2, 0)
    assert new.active_optimization_profile == 1
    assert old.set_binding_shape(2, (9, 24)) and old.get_binding_shape(3) == (9, 8)
    assert old.get_strides(3) == (8, 1)
    assert new.set_input_shape("x", (9, 24))
    for execute, unused in [
        (old.execute, [None, 0]),
        (old.execute_async, [0, 0]),
        (old.execute_v2, [0, 0]),
        (lambda bindings: old.execute_async_v2(bindings, 0), [0, 0]),
        (new.execute_v2, []),
    ]:
        x, y = buffers(9)
        assert execute(bindings=[*unused, int(x), int(y)])
        assert_right(x, y)


def test_an_implicit_batch_is_given_to_each_run(trt_device, log):
    builder = trt.Builder(log)
    builder.max_batch_size = 4
    network = builder.create_network()
    assert trt.OnnxParser(network, log).parse(
        parse(GRAPH.format(32), u=normal(24, 40), v=normal(40, 8)).SerializeToString()
    )
    engine = build(builder, network)
    assert (engine.has_implicit_batch_dimension, engine.max_batch_size) == (True, 4)
    assert [engine.get_binding_shape(i) for i in range(2)] == [(24,), (8,)]
    context = engine.create_execution_context()
    for batch in 1, 4, 3:
        x, y = buffers(batch)
        assert context.execute(batch, [int(x), int(y)]) and context.get_binding_shape(1) == (8,)
        assert_right(x, y)
    assert not context.execute(5, [int(x), int(y)]) and "from 1 to 4" in log.errors


def test_a_shape_tensor_is_on_the_host_and_data_may_decide_a_shape(trt_device):
    graph = """(float[12] x, int64[2] size) => (float[?, ?] y, int64[2, ?] found, int64[1, ?] flat) {
        y = Reshape (x, size)
        found = NonZero (y)
        flat = NonZero (x)
    }"""
    builder, network = parsed(parse(graph))
    config, profile = new_config(builder), builder.create_optimization_profile()
    profile.set_shape_input("size", [1, 1], [3, 4], [12, 12])
    config.add_optimization_profile(profile)
    engine = build(builder, network, config=config)
    assert engine.is_shape_inference_io("size") and engine.get_tensor_location("size") == trt.TensorLocation.HOST
    assert engine.get_tensor_profile_values(0, "size") == profile.get_shape_input("size") == [[1, 1], [3, 4], [12, 12]]

    context = engine.create_execution_context()
    assert context.infer_shapes() == ["size"] and not context.all_shape_inputs_specified
    values, size = np.maximum(normal(12), 0), np.array([3, 4])
    x, y, allocator = DeviceArray(values), DeviceArray(values * 0), Allocator()
    flat = DeviceArray(np.zeros(12, np.int64))
    for name, address in ("x", int(x)), ("size", size.ctypes.data), ("y", int(y)), ("flat", int(flat)):
        assert context.set_tensor_address(name, address)
    assert context.get_tensor_shape("found") == (2, -1)
    assert not context.execute_async_v3(0) and "setOutputAllocator" in builder.logger.errors
    assert context.set_output_allocator("found", allocator) and context.get_output_allocator("found") is allocator
    for size[:] in [3, 4], [6, 2]:
        assert context.execute_async_v3(0) and context.get_tensor_shape("y") == tuple(size)
        synchronize()
        np.testing.assert_array_equal(allocator.numpy(np.int64), np.nonzero(values.reshape(size)))

    # With no allocator, the caller makes room for the most.
    assert (context.get_max_output_size("flat"), context.get_max_output_size("found")) == (12 * 8, -1)
    (want,) = np.nonzero(values)
    assert context.get_tensor_shape("flat") == (1, want.size)
    np.testing.assert_array_equal(flat.numpy()[: want.size], want)

    context = engine.create_execution_context()
    assert context.set_shape_input(1, [2, 6]) and context.get_shape(1) == [2, 6]
    assert context.get_binding_shape(2) == (2, 6)
    assert engine.is_shape_binding(1) and engine.get_profile_shape_input(0, 1)[1] == [3, 4]
    assert context.set_tensor_address("size", size.ctypes.data) and context.get_tensor_shape("y") == (6, 2)


@pytest.mark.parametrize("call", ["set_input_shape", "set_tensor_address"])
def test_the_last_runs_size_is_not_shown_for_the_next(trt_device, call):
    engine = build(*parsed(parse("(float[4] x) => (int64[1, ?] y) { y = NonZero (x) }")))
    context = engine.create_execution_context()
    for values in [1, 0, 0, 0], [1, 1, 1, 0]:
        assert run(engine, {"x": np.float32(values)}, context)["y"].tolist() == [np.flatnonzero(values).tolist()]
    assert context.get_tensor_shape("y") == (1, 3)
    assert getattr(context, call)("x", (4,) if call == "set_input_shape" else context.get_tensor_address("x"))
    assert context.get_tensor_shape("y") == (1, -1)


@pytest.mark.parametrize("dtype", ["int16", "uint64"])
def test_a_port_whose_type_cannot_be_told_gets_no_context(trt_device, dtype):
    builder, network = parsed(parse(f"({dtype}[4] x) => ({dtype}[4] y) {{ y = Add (x, x) }}"))
    assert build(builder, network).create_execution_context() is None
    assert f'"x": TensorRT\'s interface has no DataType for {dtype}' in builder.logger.errors


@pytest.mark.parametrize(
    ("name", "lanes", "axis", "strides", "arrange"),
    [
        ("chw4", 4, 1, (30, 15, 5, 1), lambda x: x.reshape(2, 2, 4, 3, 5).transpose(0, 1, 3, 4, 2)),
        ("hwc8", 8, 1, (15, 1, 5, 1), lambda x: x.transpose(0, 2, 3, 1)),
        ("hwc", 1, -1, (90, 1, 30, 6), lambda x: x[:, :6].transpose(0, 2, 3, 1)),
    ],
)
def test_shapes_are_logical_in_any_format(trt_device, log, tmp_path, name, lanes, axis, strides, arrange):
    model = parse("(float[n, 6, h, 5] x) => (float[n, 6, h, 5] y) { y = Neg (x) }").SerializeToString()
    limits = [(1, 6, 1, 5), (2, 6, 3, 5), (4, 6, 9, 5)]
    options = {"shapes": {"x": limits}, "input_formats": {"x": f"fp32:{name}"}}
    trt.compile(model, device=trt_device, **options).save(tmp_path / "engine")
    engine = trt.Runtime(log).deserialize_cuda_engine((tmp_path / "engine").read_bytes())
    assert (engine.get_tensor_shape("x"), engine.get_tensor_profile_shape("x", 0)) == ((-1, 6, -1, 5), limits)
    assert [engine.get_tensor_format(port).name for port in "xy"] == [name.upper(), "LINEAR"]
    assert (engine.get_tensor_components_per_element("x"), engine.get_tensor_vectorized_dim("x")) == (lanes, axis)

    context, padded = engine.create_execution_context(), normal(2, 8, 3, 5)
    assert not context.set_input_shape("x", (2, 7, 3, 5)) and context.set_input_shape("x", (2, 6, 3, 5))
    assert context.get_tensor_strides("x") == strides
    x, y = DeviceArray(arrange(padded)), DeviceArray(np.zeros((2, 6, 3, 5), np.float32))
    assert context.execute_v2([int(x), int(y)])
    np.testing.assert_array_equal(y.numpy(), -padded[:, :6])


def with_a_runtime_config(engine):
    config = engine.create_runtime_config()
    config.set_execution_context_allocation_strategy(Strategy.USER_MANAGED)
    return engine.create_execution_context(config)


@pytest.mark.parametrize(
    "new_context", [with_a_runtime_config, trt.ICudaEngine.create_execution_context_without_device_memory]
)
def test_activations_go_to_the_callers_memory(engine, log, new_context):
    most = engine.device_memory_size_v2
    assert most == engine.get_device_memory_size_for_profile(1) > engine.get_device_memory_size_for_profile(0) > 0
    context = new_context(engine)
    x, y = buffers(20)
    assert context.set_optimization_profile_async(1, 0) and context.set_input_shape("x", (20, 24))
    assert not context.execute_v2([int(x), int(y)]) and "setDeviceMemoryV2" in log.errors

    needed = context.update_device_memory_size_for_shapes()
    assert 0 < needed < most
    memory = DeviceArray(np.full(most, 0xEE, np.uint8))
    context.set_device_memory(int(memory), needed)
    assert context.execute_v2([int(x), int(y)])
    assert_right(x, y)
    assert (memory.numpy()[:needed] != 0xEE).any() and (memory.numpy()[needed:] == 0xEE).all()
    x, y = buffers(64)
    assert context.set_input_shape("x", (64, 24)) and not context.execute_v2([int(x), int(y)])
    context.device_memory = int(memory)
    assert context.execute_v2([int(x), int(y)])
    assert_right(x, y)


class GpuAllocator(trt.IGpuAllocator):
    def __init__(self):
        super().__init__()
        self.live, self.sizes, self.gives = {}, [], True

    def allocate(self, size, alignment, flags):
        memory = DeviceArray(np.zeros(size + alignment, np.uint8))
        address = -(-int(memory) // alignment) * alignment
        if not self.gives:
            return None
        self.live[address] = memory
        self.sizes.append(size)
        return address

    def deallocate(self, memory):
        return self.live.pop(memory) is not None


@pytest.mark.parametrize("strategy", [Strategy.STATIC, Strategy.ON_PROFILE_CHANGE])
def test_all_device_memory_comes_from_the_allocator_and_runs_need_none(plan, log, strategy):
    runtime = trt.Runtime(log)
    allocator = runtime.gpu_allocator = GpuAllocator()
    engine = runtime.deserialize_cuda_engine(plan)
    runtime.gpu_allocator = None  # The engine keeps it.
    context = engine.create_execution_context(strategy)
    assert allocator.sizes[-1] == engine.get_device_memory_size_for_profile(int(strategy == Strategy.STATIC))
    assert context.set_optimization_profile_async(1, 0) and allocator.sizes[-1] == engine.device_memory_size_v2
    allocator.gives = False
    for batch in 5, 64, 33:
        x = normal(batch, 24)
        assert_same(run(engine, {"x": x}, context), {"y": expected(x)})
    assert engine.create_execution_context() is None and "allocator did not give" in log.errors
    del runtime, engine, context
    gc.collect()
    assert not allocator.live


class Profiler(trt.IProfiler):
    def __init__(self):
        super().__init__()
        self.times = []

    def report_layer_time(self, layer_name, ms):
        self.times.append((layer_name, ms))


def test_the_profiler_and_the_inspector_name_the_same_layers(engine):
    inspector = engine.create_engine_inspector()
    assert isinstance(inspector, trt.EngineInspector)
    whole = json.loads(inspector.get_engine_information(JSON))
    layers = [json.loads(inspector.get_layer_information(i, JSON)) for i in range(engine.num_layers)]
    assert whole == {"Layers": layers, "Bindings": ["x", "y"]}
    assert len({layer["Name"] for layer in layers}) == len(layers) and "first" in layers[0]["Name"]
    assert [tensor["Name"] for tensor in layers[0]["Inputs"] + layers[-1]["Outputs"]] == ["x", "y"]
    assert layers[-1]["Name"] in inspector.get_layer_information(len(layers) - 1, trt.LayerInformationFormat.ONELINE)

    context = engine.create_execution_context()
    inspector.execution_context = context
    assert inspector.execution_context is context
    profiler = context.profiler = Profiler()
    x = normal(4, 24)
    for _ in range(3):
        assert_same(run(engine, {"x": x}, context), {"y": expected(x)})
    assert [name for name, _ in profiler.times] == [layer["Name"] for layer in layers] * 3
    assert all(0 < milliseconds < 60_000 for _, milliseconds in profiler.times)
    context.enqueue_emits_profile = False
    run(engine, {"x": x}, context)
    assert len(profiler.times) == 3 * len(layers)
    assert context.report_to_profiler() and len(profiler.times) == 4 * len(layers)
