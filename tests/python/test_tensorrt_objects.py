"""TensorRT's builder, engine, context and refitter, from Python."""

import gc
import io
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

import trivet as trt
from examples.tensorrt.memory import DeviceArray, synchronize
from onnx_helpers import normal, parse, relative_error
from trivet.tensorrt import _versions
from trt_helpers import Log, build, new_config, parsed, run

pytestmark = pytest.mark.usefixtures("trt_device")

W = normal(32, 16)
MODEL = parse("(float[n, 32] x) => (float[n, 16] y) { [product] a = MatMul (x, w)\n y = Relu (a) }", w=W)
LIMITS = [(1, 32), (4, 32), (8, 32)]
X = normal(4, 32)
Flag = trt.BuilderFlag


def assert_right(y, x=X, w=W):
    np.testing.assert_allclose(y, np.maximum(x @ w, 0), atol=1e-4)


def new_engine(*flags):
    return build(*parsed(MODEL), *flags, shapes={"x": LIMITS})


def new_job(*flags):
    builder, network = parsed(MODEL)
    return builder, network, new_config(builder, *flags, shapes={"x": LIMITS})


@pytest.fixture(autouse=True)
def no_old_call_yet(monkeypatch):
    monkeypatch.setattr(_versions, "_is_legacy_program", False)


def test_a_config_starts_as_tensorrts_does_and_keeps_its_settings(trt_device):
    builder, network = parsed(MODEL)
    config = builder.create_builder_config()
    assert (config.flags, config.DLA_core, config.builder_optimization_level) == (1 << int(Flag.TF32), -1, 3)
    assert builder.num_DLA_cores == 0 and builder.platform_has_fast_int8
    assert builder.platform_has_fast_fp16 == builder.platform_has_tf32 == (trt_device == "cuda")
    settings = {"profile_stream": 1 << 40, "avg_timing_iterations": 8, "max_aux_streams": 2, "DLA_core": 0}
    for name, value in (settings | {"default_device_type": trt.DeviceType.DLA}).items():
        setattr(config, name, value)
        assert getattr(config, name) == value
    config.set_memory_pool_limit(pool=trt.MemoryPoolType.WORKSPACE, pool_size=1 << 33)
    assert config.get_memory_pool_limit(trt.MemoryPoolType.WORKSPACE) == 1 << 33
    with pytest.raises(AttributeError, match="algorithm_selector"):
        config.algorithm_selector = object()

    profile = builder.create_optimization_profile()
    with pytest.raises(RuntimeError, match="in order"):
        profile.set_shape("x", (2, 32), (1, 32), (8, 32))
    profile.set_shape(input="x", min=LIMITS[0], opt=LIMITS[1], max=LIMITS[2])
    assert profile and profile.get_shape("x") == LIMITS and config.add_optimization_profile(profile) == 0
    assert builder.build_serialized_network(network, config) is None and "no DLA" in builder.logger.errors
    config.set_flag(Flag.GPU_FALLBACK)
    assert config.get_flag(Flag.GPU_FALLBACK) and builder.is_network_supported(network, config)


def test_an_engine_describes_itself():
    builder, network, config = new_job()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    engine = builder.build_engine_with_config(network, config)
    assert list(engine) == [engine[0], engine[-1]] == [engine.get_tensor_name(i) for i in range(2)] == ["x", "y"]
    assert (len(engine), engine.num_io_tensors, engine.num_optimization_profiles, engine.refittable) == (2, 2, 1, False)
    assert [engine.get_tensor_mode(name).name for name in ("x", "y", "z")] == ["INPUT", "OUTPUT", "NONE"]
    facts = ["shape", "dtype", "location", "format", "vectorized_dim", "components_per_element", "bytes_per_component"]
    answers = [(-1, 16), trt.float32, trt.TensorLocation.DEVICE, trt.TensorFormat.LINEAR, -1, 1, 4]
    assert [getattr(engine, f"get_tensor_{fact}")("y") for fact in facts] == answers
    assert engine.get_tensor_profile_shape("x", profile_index=0) == LIMITS
    inspector, as_json = engine.create_engine_inspector(), trt.LayerInformationFormat.JSON
    layers = json.loads(inspector.get_engine_information(as_json))["Layers"]
    assert len(layers) == engine.num_layers and "product" in layers[0]["Name"]
    assert json.loads(inspector.get_layer_information(0, as_json)) == layers[0]
    with pytest.raises(ValueError, match="not known"):
        len(engine.get_tensor_shape("z"))


def test_a_plan_is_a_buffer_and_loads_from_any_buffer_or_reader():
    class Reader(trt.IStreamReader):
        def __init__(self, data):
            self.read = io.BytesIO(data).read

    class ReaderV2(trt.IStreamReaderV2):
        def __init__(self, data):
            self.file = io.BytesIO(data)

        def read(self, size, stream):
            return self.file.read(min(size, 1000))

    class Writer(trt.IStreamWriter, io.BytesIO):
        write = io.BytesIO.write

    builder, network, config = new_job()
    with builder.build_engine_with_config(network, config).serialize() as plan:
        view = memoryview(plan)
    assert len(view) == plan.nbytes > W.nbytes and plan.dtype.itemsize == 1
    del plan
    writer = Writer()
    assert builder.build_serialized_network_to_stream(network, config, writer)
    runtime = trt.Runtime(Log())
    for source in view, np.frombuffer(view, np.uint8), Reader(view), ReaderV2(view), writer.getvalue():
        assert_right(run(runtime.deserialize_cuda_engine(source), {"x": X})["y"])
    assert runtime.deserialize_cuda_engine(b"ftrt" * 100) is None and runtime.logger.errors


def test_a_timing_cache_is_filled_saved_and_merged(trt_device):
    builder, network, config = new_job()
    cache, other = config.create_timing_cache(b""), config.create_timing_cache(bytearray())
    empty = bytes(cache.serialize())
    assert config.set_timing_cache(cache, ignore_mismatch=False) and config.get_timing_cache() is cache
    build(builder, network, config=config)
    filled = bytes(cache.serialize())
    assert len(filled) > len(empty) or trt_device == "cpu"
    assert other.combine(config.create_timing_cache(cache.serialize()), ignore_mismatch=False)
    assert bytes(other.serialize()) == filled
    assert other.reset() and bytes(other.serialize()) == empty


def test_a_context_follows_its_profile_and_shapes():
    builder, network, config = new_job()
    profile = builder.create_optimization_profile()
    profile.set_shape("x", (9, 32), (9, 32), (12, 32))
    config.add_optimization_profile(profile)
    engine = build(builder, network, config=config)
    context = engine.create_execution_context()
    assert context.engine is engine and context.infer_shapes() == ["x"] and not context.all_binding_shapes_specified
    assert not context.set_input_shape("x", (10, 32)) and not context.execute_async_v3(0)
    assert context.set_optimization_profile_async(profile_index=1, stream_handle=0)
    assert context.active_optimization_profile == 1 and context.set_input_shape(name="x", shape=[10, 32])
    assert context.all_binding_shapes_specified and context.infer_shapes() == []
    assert context.get_tensor_shape("y") == (10, 16) and context.get_max_output_size("y") >= 640

    x, y = DeviceArray(normal(10, 32)), DeviceArray(np.zeros((10, 16), np.float32))
    assert not context.execute_v2([int(x)]) and "no address" in builder.logger.errors
    assert context.execute_v2(bindings=[int(x), int(y)])
    assert_right(y.numpy(), normal(10, 32))
    assert context.set_tensor_address(name="y", memory=int(x)) and context.get_tensor_address("y") == int(x)


def test_shape_tensors_are_on_the_host_and_data_decides_a_size():
    model = parse("(float[12] x, int64[2] to) => (int64[2, k] y) { a = Reshape (x, to)\n y = NonZero (a) }")
    builder, network = parsed(model)
    config, profile = new_config(builder), builder.create_optimization_profile()
    limits = [[2, 2], [3, 4], [6, 6]]
    profile.set_shape_input("to", *limits)
    config.add_optimization_profile(profile)
    engine = build(builder, network, config=config)
    assert profile.get_shape_input("to") == engine.get_tensor_profile_values(0, "to") == limits
    assert engine.is_shape_inference_io("to") and engine.get_tensor_location("to") == trt.TensorLocation.HOST
    x = np.maximum(normal(12), 0)
    np.testing.assert_array_equal(run(engine, {"x": x, "to": np.array([2, 6])})["y"], np.nonzero(x.reshape(2, 6)))


def test_a_program_may_own_the_memory_and_hear_the_times():
    class Allocator(trt.IGpuAllocator):
        def allocate(self, size, alignment, flags):
            memory = DeviceArray(np.zeros(size + 512, np.uint8))
            address = -(-int(memory) // 512) * 512
            held[address] = memory
            return address

        def deallocate(self, memory):
            return held.pop(memory) is not None

    class Profiler(trt.IProfiler):
        def report_layer_time(self, layer_name, ms):
            times.append(ms)

    held, times, runtime = {}, [], trt.Runtime(Log())
    runtime.gpu_allocator = Allocator()
    model = parse("(float[4, 32] x) => (float[4, 16] y) { a = MatMul (x, w)\n y = Softmax (a) }", w=W)
    engine = runtime.deserialize_cuda_engine(build(*parsed(model)).serialize())
    runtime.gpu_allocator = None
    context = engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
    memory = DeviceArray(np.zeros(engine.device_memory_size_v2 + 512, np.uint8))
    context.set_device_memory(-(-int(memory) // 512) * 512, engine.device_memory_size_v2)
    context.profiler = Profiler()
    np.testing.assert_array_equal(run(engine, {"x": X}, context)["y"].argmax(1), (X @ W).argmax(1))
    assert len(times) == engine.num_layers and min(times) >= 0
    before = len(held)
    ordinary = engine.create_execution_context()
    assert len(held) > before
    del engine, context, ordinary
    assert not held


def test_a_refitter_keeps_the_arrays_that_it_is_given():
    engine = new_engine(Flag.REFIT, Flag.STRIP_PLAN)
    refitter = trt.Refitter(engine, Log())
    assert engine.refittable and refitter.get_all_weights() == refitter.get_missing_weights() == ["w"]
    assert refitter.get_missing() == refitter.get_all() and not refitter.refit_cuda_engine()
    prototype = refitter.get_weights_prototype("w")
    assert (prototype.dtype, prototype.size) == (trt.float32, W.size)
    assert not refitter.set_named_weights("w", W[1:]) and refitter.set_named_weights("w", 2 * W)
    np.full_like(W, 7)
    assert refitter.get_missing_weights() == [] and refitter.refit_cuda_engine()
    assert_right(run(engine, {"x": X})["y"], w=2 * W)

    (layer,), (role,) = refitter.get_all()
    assert refitter.set_weights(layer, role, -W) and refitter.refit_cuda_engine_async(stream_handle=0)
    assert_right(run(engine, {"x": X})["y"], w=-W)
    memory = DeviceArray(W)
    assert refitter.set_named_weights("w", trt.Weights(trt.float32, int(memory), W.size), trt.TensorLocation.DEVICE)
    assert refitter.refit_cuda_engine()
    assert_right(run(engine, {"x": X})["y"])
    with pytest.raises(RuntimeError, match=r"could not be made.*without BuilderFlag"):
        trt.Refitter(new_engine(), Log())


@pytest.mark.parametrize(
    ("base", "title"), [(trt.IInt8MinMaxCalibrator, b"MinMax"), (trt.IInt8EntropyCalibrator2, b"Entropy")]
)
def test_a_calibrator_gives_batches_and_then_its_cache(base, title):
    class Calibrator(base):
        def __init__(self, batches, cache=None):
            self.batches, self.cache = iter(batches), cache

        def get_batch(self, names, unused=None):
            assert names == ["x"]
            return [DeviceArray(batch) for batch in itertools.islice(self.batches, 1)]

        def read_calibration_cache(self):
            return self.cache

        def write_calibration_cache(self, cache):
            self.cache = cache.tobytes()

    builder, network, config = new_job(Flag.INT8)
    profile = builder.create_optimization_profile()
    profile.set_shape("x", *[(8, 32)] * 3)
    assert config.set_calibration_profile(profile) and config.get_calibration_profile() is profile
    batches = normal(64, 8, 32)
    batches[0, 7, 0] = 5  # Only batches of the calibration profile's size have this row.
    config.int8_calibrator = Calibrator(batches)
    first = run(build(builder, network, config=config), {"x": X})["y"]
    cache = config.int8_calibrator.cache
    assert title in cache and relative_error(first, np.maximum(X @ W, 0)) < 0.05
    assert title != b"MinMax" or b"x: %08x" % (np.float32(5) / 127).view(np.uint32) in cache
    config.int8_calibrator = Calibrator([], cache)
    np.testing.assert_allclose(run(build(builder, network, config=config), {"x": X})["y"], first, atol=1e-4)


def test_a_callback_that_raises_is_printed_and_fails_the_call(capfd):
    builder, network, config = new_job(Flag.INT8)
    config.int8_calibrator = trt.IInt8MinMaxCalibrator()
    assert builder.build_serialized_network(network, config) is None
    assert "must define get_batch" in capfd.readouterr().err
    with pytest.raises(TypeError, match="IInt8Calibrator"):
        config.int8_calibrator = Log()


def test_errors_go_to_a_recorder_in_place_of_the_logger():
    class Recorder(trt.IErrorRecorder):
        def report_error(self, val, desc):
            errors.append(val)

    errors, engine = [], new_engine()
    engine.error_recorder = Recorder()
    context = engine.create_execution_context()
    engine.error_recorder = None
    assert not context.set_tensor_address("z\udcff", 0) and errors == [trt.ErrorCodeTRT.INVALID_ARGUMENT]


def test_a_monitor_follows_a_build_and_may_cancel_it():
    class Monitor(trt.IProgressMonitor):
        def phase_start(self, phase_name, parent_phase, num_steps):
            assert parent_phase == (self.open[-1] if self.open else None)
            self.open.append(phase_name)

        def step_complete(self, phase_name, step):
            return self.goes_on

        def phase_finish(self, phase_name):
            self.finished.append(self.open.pop() == phase_name)

    builder, network, config = new_job()
    config.progress_monitor = monitor = Monitor()
    for monitor.goes_on in True, False:
        monitor.open, monitor.finished = [], []
        assert (builder.build_serialized_network(network, config) is not None) == monitor.goes_on
        assert monitor.open == [] and set(monitor.finished) == {True}


def test_other_threads_run_during_a_build_and_ctrl_c_stops_it():
    class Endless(trt.IInt8MinMaxCalibrator):
        def get_batch(self, names):
            calibrating.set()
            return [memory]

        def write_calibration_cache(self, cache):
            written.append(cache)

    def interrupt():
        calibrating.wait()
        os.kill(os.getpid(), signal.SIGINT)

    memory, calibrating, written = DeviceArray(X), threading.Event(), []
    builder, network, config = new_job(Flag.INT8)
    config.int8_calibrator = Endless()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        builder.build_serialized_network(network, config)
    signal.signal(signal.SIGINT, before)
    config.clear_flag(Flag.INT8)
    assert not written and builder.build_serialized_network(network, config)


def test_children_keep_their_parents_and_cycles_are_collected(capsys):
    plan = new_engine().serialize()
    context = trt.Runtime(trt.Logger()).deserialize_cuda_engine(plan).create_execution_context()
    gc.collect()
    assert not context.set_input_shape("z", ()) and "[E]" in capsys.readouterr().out
    assert_right(run(context.engine, {"x": X}, context)["y"])
    context.profiler = profiler = trt.Profiler()
    profiler.context = context
    engine = weakref.ref(context.engine)
    del context, profiler
    gc.collect()
    assert engine() is None


def test_the_interpreter_exits_quietly_with_everything_alive_and_daemon_threads_at_work():
    program = """if True:
        import sys, threading, time, trivet as trt
        logger = trt.Logger()
        builder = logger.builder = trt.Builder(logger)
        builder.error_recorder = trt.IErrorRecorder()
        network, config = builder.create_network(), builder.create_builder_config()
        network.mark_output(network.add_identity(network.add_input("x", trt.float32, (2,))).get_output(0))
        engine = logger.engine = builder.build_engine_with_config(network, config)
        sys.context, sys.view = engine.create_execution_context(), memoryview(engine.serialize())

        def repeat(call, *arguments):
            while call(*arguments):
                pass

        threading.Thread(target=repeat, args=(builder.build_serialized_network, network, config), daemon=True).start()
        threading.Thread(target=repeat, args=(engine.serialize,), daemon=True).start()
        time.sleep(0.05)
        del builder, engine, config
    """
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_num_bindings_shows_only_to_old_programs():
    engine = new_engine()
    assert hasattr(engine, "get_binding_shape") and hasattr(trt.Builder(Log()), "max_workspace_size")
    assert engine.get_profile_shape("x", 0) == LIMITS
    with pytest.raises(AttributeError, match="TRIVET_TENSORRT_VERSION"):
        _ = engine.num_bindings
    assert engine.binding_is_input(0) and engine.num_bindings == 2

    program = """if True:
        import sys, trivet as trt
        engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(sys.stdin.buffer.read())
        print(trt.__version__, engine.num_bindings)
    """
    environment = os.environ | {"TRIVET_TENSORRT_VERSION": "8.6.1"}
    output = subprocess.check_output([sys.executable, "-c", program], input=bytes(engine.serialize()), env=environment)
    assert output == b"8.6.1 2\n"


def test_bindings_repeat_for_each_profile():
    builder, network, config = new_job()
    profile = builder.create_optimization_profile()
    profile.set_shape("x", *[(9, 32)] * 3)
    config.add_optimization_profile(profile)
    engine = builder.build_engine(network, config)
    assert list(engine) == ["x", "y", "x [profile 1]", "y [profile 1]"] and len(engine) == engine.num_bindings
    assert [engine.get_binding_index(name) for name in ("y [profile 1]", "z")] == [3, -1] and engine["y"] == 1
    assert engine.get_binding_name(2) == "x [profile 1]" and engine.get_profile_shape(1, 2) == [(9, 32)] * 3
    for binding in 3, "y":
        assert (engine.get_binding_shape(binding), engine.get_binding_dtype(binding)) == ((-1, 16), trt.float32)
        assert not engine.binding_is_input(binding)
    assert (engine.get_binding_vectorized_dim(0), engine.get_binding_components_per_element(0)) == (-1, 1)

    context = engine.create_execution_context()
    context.active_optimization_profile = 1
    assert context.set_binding_shape(2, (9, 32)) and context.get_binding_shape(3) == (9, 16)
    for call in context.execute, lambda bindings: context.execute_async_v2(bindings, 0):
        x, y = DeviceArray(normal(9, 32)), DeviceArray(np.zeros((9, 16), np.float32))
        assert call(bindings=[None, 0, int(x), int(y)])
        synchronize()
        assert_right(y.numpy(), normal(9, 32))
