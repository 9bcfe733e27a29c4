"""What Python adds to TensorRT's objects: exceptions in callbacks, the GIL, lifetimes, and a hidden old name."""

import gc
import os
import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

import trivet as trt
from examples.tensorrt.memory import DeviceArray
from onnx_helpers import normal, parse
from trivet.tensorrt import _versions
from trt_helpers import Log, build, new_config, parsed, run

pytestmark = pytest.mark.usefixtures("trt_device")

W = normal(32, 16)
MODEL = parse("(float[n, 32] x) => (float[n, 16] y) { [product] a = MatMul (x, w)\n y = Relu (a) }", w=W)
LIMITS = [(1, 32), (4, 32), (8, 32)]
X = normal(4, 32)
Flag = trt.BuilderFlag


def assert_right(y):
    np.testing.assert_allclose(y, np.maximum(X @ W, 0), atol=1e-4)


def new_engine(*flags):
    return build(*parsed(MODEL), *flags, shapes={"x": LIMITS})


def new_job(*flags):
    builder, network = parsed(MODEL)
    return builder, network, new_config(builder, *flags, shapes={"x": LIMITS})


@pytest.fixture(autouse=True)
def no_old_call_yet(monkeypatch):
    monkeypatch.setattr(_versions, "_is_legacy_program", False)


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


@pytest.mark.parametrize(("version", "dtype"), [("8.6.1", "int32"), ("9.3", "int64")])
def test_up_to_version_8_no_port_is_int64(version, dtype):
    program = """if True:
        import sys, numpy as np, trivet as trt
        from trt_helpers import build_and_run, new_network
        builder, network = new_network(1)
        assert trt.OnnxParser(network, builder.logger).parse(sys.stdin.buffer.read())
        network.mark_output(network.add_shape(network.get_input(0)).get_output(0))
        ids = np.array([2, 0, 1], trt.nptype(network.get_input(0).dtype))
        print(ids.dtype, *((y.dtype.name, y.tolist()) for y in build_and_run(builder, network, {"ids": ids}).values()))
    """
    model = parse("(int64[3] ids) => (int64[3] y) { y = Gather (table, ids) }", table=np.int64([5, -6, 7]))
    environment = os.environ | {"TRIVET_TENSORRT_VERSION": version, "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", program], input=model.SerializeToString(), env=environment)
    assert output.decode() == f"{dtype} ('{dtype}', [7, 5, -6]) ('{dtype}', [3])\n"


def test_a_tensor_is_one_object_while_it_is_held():
    _, network = parsed(MODEL)
    x = network.get_input(0)
    assert x is network.get_input(0) and any(layer.num_inputs and layer.get_input(0) is x for layer in network)
    gone = weakref.ref(network)
    del x, network
    assert gone() is None


def test_what_an_earlier_failure_gave_is_refused_by_its_type():
    builder, network, config = new_job()
    for call, expected in [
        (lambda: trt.Refitter(None, builder.logger), "ICudaEngine"),
        (lambda: trt.OnnxParserRefitter(None, builder.logger), "Refitter"),
        (lambda: builder.build_serialized_network(network, None), "IBuilderConfig"),
        (lambda: builder.build_serialized_network(config, network), "INetworkDefinition"),
    ]:
        with pytest.raises(TypeError, match=f"instance of {expected}"):
            call()


def test_hints_of_versions_8_and_10_are_taken():
    builder, network, config = new_job(Flag.ENABLE_TACTIC_HEURISTIC)
    config.set_preview_feature(trt.PreviewFeature.FASTER_DYNAMIC_SHAPES_0805, True)
    assert config.get_preview_feature(trt.PreviewFeature.FASTER_DYNAMIC_SHAPES_0805)
    assert not config.get_preview_feature(trt.PreviewFeature.DISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805)
    config.runtime_platform = trt.RuntimePlatform.SAME_AS_BUILD
    with pytest.raises(ValueError, match="Linux"):
        config.runtime_platform = trt.RuntimePlatform.WINDOWS_AMD64
    runtime = trt.Runtime(builder.logger)
    runtime.temporary_directory = "."
    runtime.tempfile_control_flags &= ~(1 << int(trt.TempfileControlFlag.ALLOW_TEMPORARY_FILES))
    assert runtime.tempfile_control_flags == 1
    engine = runtime.deserialize_cuda_engine(builder.build_serialized_network(network, config))
    context = engine.create_execution_context(runtime_config=engine.create_runtime_config())
    assert_right(run(engine, {"x": X}, context)["y"])
