"""What a builder and its config make of each setting."""

import io
import json

import numpy as np
import pytest

import trivet as trt
from examples.tensorrt.memory import DeviceArray
from onnx_helpers import assert_same, normal, onnxruntime_outputs, parse, relative_error
from trt_helpers import Log, build, new_config, new_network, parsed, run

pytestmark = pytest.mark.usefixtures("cpu_unless_chosen")

Flag = trt.BuilderFlag
WEIGHTS = {"w": normal(32, 16, 3, 3) / 12, "b": normal(32)}
SHAPES = {"x": ((1, 16, 8, 8), (2, 16, 8, 8), (4, 16, 8, 8))}


def model(batch="n", **weights):
    graph = f"(float[{batch}, 16, 8, 8] x) => (float[?, 32, 6, 6] y) {{ [conv] a = Conv (x, w, b) y = Relu (a) }}"
    return parse(graph, **WEIGHTS | weights)


def assert_runs_like(engine, network, batch=2):
    inputs = {"x": normal(batch, 16, 8, 8)}
    assert_same(run(engine, inputs), onnxruntime_outputs(network, inputs))


@pytest.mark.parametrize("make", [trt.Builder, trt.Runtime])
@pytest.mark.parametrize("choice", ["", "gpu"])
def test_with_no_gpu_creation_names_the_variable(make, choice, driver, monkeypatch):
    driver.set(init_result=100)
    monkeypatch.setenv("TRIVET_DEVICE", choice)
    log = Log()
    with pytest.raises(RuntimeError):
        make(log)
    assert "TRIVET_DEVICE" in log.errors


def test_a_config_starts_as_tensorrts_does_and_keeps_its_settings(trt_device):
    builder = trt.Builder(Log())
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
    assert config.set_tactic_sources(5) and config.get_tactic_sources() == 5
    config.set_preview_feature(trt.PreviewFeature.ALIASED_PLUGIN_IO_10_03, True)
    assert config.get_preview_feature(trt.PreviewFeature.ALIASED_PLUGIN_IO_10_03)
    with pytest.raises(AttributeError, match="algorithm_selector"):
        config.algorithm_selector = object()


@pytest.mark.parametrize(
    ("flags", "settings", "says"),
    [
        ([], {"default_device_type": trt.DeviceType.DLA}, "kGPU_FALLBACK"),
        ([], {"engine_capability": trt.EngineCapability.DLA_STANDALONE}, "no DLA"),
        ([Flag.DISTRIBUTIVE_INDEPENDENCE], {}, "kDISTRIBUTIVE_INDEPENDENCE"),
        ([Flag.REFIT, Flag.REFIT_INDIVIDUAL], {}, "kREFIT_INDIVIDUAL"),
        ([Flag.INT8], {}, "INT8 needs a calibrator"),
        ([], {"flags": 1 << 30}, "unknown"),
    ],
)
def test_what_cannot_be_honoured_is_refused(flags, settings, says):
    builder, network = parsed(model(1))
    config = new_config(builder, *flags)
    for name, value in settings.items():
        setattr(config, name, value)
    assert builder.build_serialized_network(network, config) is None
    assert says in builder.logger.errors


def test_the_dla_falls_back_with_one_warning():
    builder, network = parsed(model(2))
    config = new_config(builder, Flag.GPU_FALLBACK)
    config.default_device_type, config.DLA_core = trt.DeviceType.DLA, 0
    assert config.get_flag(Flag.GPU_FALLBACK) and builder.is_network_supported(network, config)
    builder.logger.messages.clear()
    assert_runs_like(build(builder, network, config=config), model(2))
    assert builder.logger.warnings.count("DLA") == 1


def test_a_layer_may_ask_for_the_dla_and_a_reset_forgets_all():
    builder, network = parsed(model(2))
    config, layer, flag = new_config(builder), network[0], trt.QuantizationFlag.CALIBRATE_BEFORE_FUSION
    config.set_device_type(layer, trt.DeviceType.DLA)
    assert config.is_device_type_set(layer) and config.get_device_type(layer) == trt.DeviceType.DLA
    assert not config.can_run_on_DLA(layer) and not builder.is_network_supported(network, config)
    config.reset_device_type(layer)
    assert not config.is_device_type_set(layer) and builder.is_network_supported(network, config)

    config.set_quantization_flag(flag)
    assert config.get_quantization_flag(flag)
    config.clear_quantization_flag(flag)
    assert not config.get_quantization_flag(flag)

    config.int8_calibrator, builder.max_batch_size, builder.fp16_mode = trt.IInt8MinMaxCalibrator(), 8, True
    config.reset()
    builder.reset()
    assert config.get_flag(Flag.TF32) and config.int8_calibrator is None
    assert (builder.max_batch_size, builder.fp16_mode) == (1, False)


def test_a_dynamic_input_needs_a_valid_profile():
    builder, network = parsed(model())
    config = new_config(builder)
    assert not builder.is_network_supported(network, config)
    assert builder.build_serialized_network(network, config) is None
    assert "needs an optimization profile" in builder.logger.errors
    profile, (least, usual, most) = builder.create_optimization_profile(), SHAPES["x"]
    with pytest.raises(RuntimeError, match="in order"):
        profile.set_shape("x", usual, least, most)
    profile.set_shape(input="x", min=least, opt=usual, max=most)
    assert profile and profile.get_shape("x") == [least, usual, most] and config.add_optimization_profile(profile) == 0
    assert builder.is_network_supported(network, config)


def precisions(engine):
    layers = json.loads(engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON))
    return [layer["Precision"] for layer in layers["Layers"] if layer["LayerType"] == "Product"]


def detailed_config(builder, *flags, **options):
    config = new_config(builder, *flags, **options)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    return config


def test_flags_choose_the_precision_and_builds_fill_the_timing_cache(on_fake_gpu):
    builder, network = parsed(model(2))
    config = detailed_config(builder, Flag.FP16, Flag.TF32, Flag.ERROR_ON_TIMING_CACHE_MISS)
    assert builder.platform_has_fast_fp16 and builder.platform_has_tf32
    cache = config.create_timing_cache(b"")
    assert config.set_timing_cache(cache, False)
    assert builder.build_serialized_network(network, config) is None
    config.clear_flag(Flag.ERROR_ON_TIMING_CACHE_MISS)
    assert precisions(build(builder, network, config=config)) == ["float16"]

    other = config.create_timing_cache(b"")
    assert other.combine(config.create_timing_cache(cache.serialize()), False) and cache.reset()
    assert config.set_timing_cache(other, False)
    config.set_flag(Flag.ERROR_ON_TIMING_CACHE_MISS)
    assert builder.build_serialized_network(network, config) is not None

    on_fake_gpu.set(architecture=80)
    assert not config.set_timing_cache(other, False) and not cache.combine(other, False)
    assert "the timing cache is for Fake H100 (sm_90)" in builder.logger.errors
    assert config.set_timing_cache(other, True)


def test_a_timing_cache_is_filled_saved_and_merged(trt_device):
    builder, network = parsed(model(2))
    config = new_config(builder, Flag.FP16)
    cache, other = config.create_timing_cache(b""), config.create_timing_cache(bytearray())
    empty = bytes(cache.serialize())
    assert config.set_timing_cache(cache, ignore_mismatch=False) and config.get_timing_cache() is cache
    build(builder, network, config=config)
    filled = bytes(cache.serialize())
    assert len(filled) > len(empty) or trt_device == "cpu"
    assert other.combine(config.create_timing_cache(cache.serialize()), ignore_mismatch=False)
    assert bytes(other.serialize()) == filled
    assert other.reset() and bytes(other.serialize()) == empty


def test_a_portable_engine_remembers_how_it_was_built(on_fake_gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("TRIVET_CACHE_DIR", str(tmp_path))
    builder, network = parsed(model(2))
    network.name = "réseau"
    config = new_config(builder, Flag.REFIT)
    config.hardware_compatibility_level = trt.HardwareCompatibilityLevel.AMPERE_PLUS
    plan = builder.build_serialized_network(network, config)
    monkeypatch.setenv("TRIVET_DEVICE", "cpu")
    engine = trt.Runtime(builder.logger).deserialize_cuda_engine(plan)
    assert (engine.name, engine.refittable) == ("réseau", True)
    assert engine.hardware_compatibility_level == trt.HardwareCompatibilityLevel.AMPERE_PLUS
    assert_runs_like(engine, model(2))


@pytest.mark.parametrize(
    ("base", "title"),
    [(trt.IInt8MinMaxCalibrator, "MinMax"), (trt.IInt8EntropyCalibrator2, "Entropy"), (trt.IInt8LegacyCalibrator, "")],
)
def test_a_calibrator_gives_batches_or_a_cache(trt_device, base, title):
    class Calibrator(base):
        quantile = 1.0

        def __init__(self, batches, cache=None):
            self.batches, self.cache = list(batches), cache

        def get_batch(self, names, unused=None):
            assert names == ["x"]
            return [DeviceArray(self.batches.pop())] if self.batches else None

        def read_calibration_cache(self):
            return self.cache

        def write_calibration_cache(self, cache):
            self.cache = cache.tobytes()

    builder, network = parsed(model())
    config = detailed_config(builder, Flag.INT8, shapes=SHAPES)
    profile = builder.create_optimization_profile()
    profile.set_shape("x", *[(3, 16, 8, 8)] * 3)
    assert config.set_calibration_profile(profile) and config.get_calibration_profile() is profile
    batches = normal(8, 3, 16, 8, 8)
    batches[0, 2, 0, 0, 0] = 5  # Only batches of the calibration profile's size have this image.
    first = config.int8_calibrator = Calibrator(batches)
    engine = build(builder, network, config=config)
    assert title in first.cache.decode().splitlines()[0] and precisions(engine) in (["int8"], ["uint8"])
    scales = dict(line.split(": ") for line in first.cache.decode().splitlines()[1:])
    largest = np.frombuffer(bytes.fromhex(scales["x"]), ">f4")[0] * 127
    assert title == "Entropy" or largest == pytest.approx(5, rel=1e-6 if title else 1e-2)
    inputs = {"x": normal(2, 16, 8, 8)}
    result = run(engine, inputs)["y"]
    assert 1e-4 < relative_error(result, onnxruntime_outputs(model(), inputs)["y"]) < 0.03

    second = config.int8_calibrator = Calibrator(batches[:1], first.cache)
    np.testing.assert_allclose(run(build(builder, network, config=config), inputs)["y"], result, atol=1e-5)
    assert len(second.batches) == 1


@pytest.mark.parametrize(
    ("declared", "port", "given", "end"),
    [
        ("int64", trt.int32, np.int32, None),
        ("int32", trt.int64, np.int64, []),
        ("double", trt.float32, np.float32, [None]),
        ("float16", trt.float32, np.float32, False),
        ("float", trt.float16, np.float32, None),
    ],
)
def test_a_calibrator_gives_the_type_that_the_program_set(trt_device, capfd, declared, port, given, end):
    class Calibrator(trt.IInt8MinMaxCalibrator):
        def get_batch(self, names):
            return [batches.pop()] if batches else end

        def write_calibration_cache(self, cache):
            scales.update(line.split(": ") for line in bytes(cache).decode().splitlines()[1:])

    graph = f"({declared}[2, 32] x) => (float[2, 8] y) {{ a = Cast <to = 1> (x) b = Abs (a) y = MatMul (b, w) }}"
    builder, network = parsed(parse(graph, w=normal(32, 8)))
    network.get_input(0).dtype = port
    batches, scales = [DeviceArray(-np.arange(64, dtype=given))], {}
    config = new_config(builder, Flag.INT8)
    config.int8_calibrator = Calibrator()
    build(builder, network, config=config)
    assert np.frombuffer(bytes.fromhex(scales["b"]), ">f4")[0] * 127 == pytest.approx(63)
    assert not capfd.readouterr().err


def test_a_calibrator_gives_an_int8_input_its_range(trt_device):
    class Calibrator(trt.IInt8MinMaxCalibrator):
        def get_batch(self, names):
            return [batches.pop()] if batches else None

    builder, network = new_network()
    layer = network.add_identity(network.add_input("x", trt.int8, (4,)))
    layer.set_output_type(0, trt.float32)
    layer.get_output(0).name = "y"
    network.mark_output(layer.get_output(0))
    batches = [DeviceArray(np.float32([0, 1, -12.7, 3]))]
    config = new_config(builder, Flag.INT8)
    config.int8_calibrator = Calibrator()
    y = run(build(builder, network, config=config), {"x": np.int8([-100, -10, 50, 127])})["y"]
    np.testing.assert_allclose(y, [-10, -1, 5, 12.7], rtol=1e-5)


class Monitor(trt.IProgressMonitor):
    def __init__(self, steps_allowed):
        super().__init__()
        self.open, self.seen, self.steps_allowed = {}, [], steps_allowed

    def phase_start(self, phase_name, parent_phase, num_steps):
        self.seen.append(phase_name if parent_phase == next(reversed(self.open), None) else "an orphan")
        self.open[phase_name] = num_steps

    def step_complete(self, phase_name, step):
        self.steps_allowed -= 1
        return self.steps_allowed >= 0 and step < self.open[phase_name]

    def phase_finish(self, phase_name):
        if phase_name == next(reversed(self.open)):
            del self.open[phase_name]


@pytest.mark.parametrize("steps_allowed", [0, 1, 1000])
def test_a_monitor_sees_each_phase_end_and_may_cancel(trt_device, steps_allowed):
    builder, network = parsed(model(2))
    config = new_config(builder)
    monitor = config.progress_monitor = Monitor(steps_allowed)
    plan = builder.build_serialized_network(network, config)
    assert not monitor.open and "an orphan" not in monitor.seen and len(monitor.seen) > 1
    assert (plan is None) == ("cancelled" in builder.logger.errors) == (steps_allowed < 1000)


def test_a_cancelled_build_leaks_nothing(on_fake_gpu):
    builder, network = parsed(model(2))
    config = new_config(builder, Flag.FP16)
    for steps_allowed in range(100):
        monitor = config.progress_monitor = Monitor(steps_allowed)
        plan = builder.build_serialized_network(network, config)
        assert not monitor.open and on_fake_gpu.live_objects() == 0
        if plan is not None:
            break
    assert plan is not None and "Timing tactics" in monitor.seen


def test_a_stripped_engine_runs_only_after_a_refit(trt_device):
    builder, network = parsed(model(2))
    engine = build(builder, network, Flag.STRIP_PLAN)
    context = engine.create_execution_context()
    x, y = DeviceArray(normal(2, 16, 8, 8)), DeviceArray(np.zeros((2, 32, 6, 6), np.float32))
    assert not context.execute_v2([int(x), int(y)]) and "IRefitter" in builder.logger.errors

    refitter = trt.Refitter(engine, builder.logger)
    assert refitter.get_all_weights() == refitter.get_missing_weights() == ["b", "w"]
    assert engine.refittable and refitter.get_missing() == refitter.get_all()
    prototype = refitter.get_weights_prototype("w")
    assert (prototype.dtype, prototype.size) == (trt.float32, WEIGHTS["w"].size)
    for name, wrong in [("v", normal(32)), ("b", normal(31)), ("b", np.zeros(32, np.int32))]:
        assert not refitter.set_named_weights(name, wrong)
    bias = normal(32, seed=1)
    assert refitter.set_named_weights("b", bias) and not refitter.refit_cuda_engine()
    assert refitter.get_missing() == (["conv"], [trt.WeightsRole.KERNEL])
    assert refitter.set_weights("conv", trt.WeightsRole.KERNEL, WEIGHTS["w"].copy())
    np.full_like(WEIGHTS["w"], 7)  # It would take the copy's memory, had the refitter not kept that.
    assert refitter.get_missing_weights() == [] and refitter.refit_cuda_engine()
    assert context.execute_v2([int(x), int(y)])
    assert_same({"y": y.numpy()}, onnxruntime_outputs(model(2, b=bias), {"x": x.numpy()}))

    # Weights are read by each refit, wherever they are.
    bias += 1
    kernel = DeviceArray(-WEIGHTS["w"])
    weights = trt.Weights(trt.float32, int(kernel), WEIGHTS["w"].size)
    assert refitter.set_named_weights("w", weights, trt.TensorLocation.DEVICE) and refitter.refit_cuda_engine_async(
        stream_handle=0
    )
    assert_runs_like(engine, model(2, w=-WEIGHTS["w"], b=bias))
    assert refitter.get_weights_location("w") == trt.TensorLocation.DEVICE
    np.testing.assert_array_equal(refitter.get_named_weights("b").numpy(), bias)
    assert refitter.unset_named_weights("b") and refitter.refit_cuda_engine()
    assert_runs_like(engine, model(2, w=-WEIGHTS["w"], b=bias))


def test_the_last_to_give_a_weight_wins_whether_by_name_or_by_a_model(trt_device):
    builder, network = parsed(model(2))
    engine = build(builder, network, Flag.REFIT)
    refitter = trt.Refitter(engine, builder.logger)
    parser = trt.OnnxParserRefitter(refitter, builder.logger)
    first, second, third = (normal(32, seed=seed) for seed in (1, 2, 3))
    assert refitter.set_named_weights("b", first) and not parser.refit_from_bytes(b"not a model")
    assert refitter.refit_cuda_engine()
    assert_runs_like(engine, model(2, b=first))

    later = model(2, w=-WEIGHTS["w"], b=second)
    assert parser.refit_from_bytes(later.SerializeToString()) and refitter.refit_cuda_engine()
    assert_runs_like(engine, later)

    assert parser.refit_from_bytes(model(2).SerializeToString()) and refitter.set_named_weights("b", third)
    assert refitter.refit_cuda_engine()
    assert_runs_like(engine, model(2, b=third))


def test_roles_reach_the_weights_that_were_folded_into_a_layers(trt_device):
    def normalised(seed):
        values = {name: abs(normal(32, seed=seed + i)) + 1 for i, name in enumerate(["b", "g", "s", "m", "v"])}
        values["w"] = WEIGHTS["w"] * seed
        nodes = "[conv] a = Conv (x, w, b) y = BatchNormalization (a, g, s, m, v)"
        return parse(f"(float[2, 16, 8, 8] x) => (float[2, 32, 6, 6] y) {{ {nodes} }}", **values), values

    builder, network = parsed(normalised(1)[0])
    engine = build(builder, network, Flag.REFIT)
    refitter = trt.Refitter(engine, builder.logger)
    other, values = normalised(2)
    assert refitter.set_weights("conv", trt.WeightsRole.KERNEL, values["w"])
    assert refitter.get_missing() == (["g", "v"], [trt.WeightsRole.CONSTANT] * 2)
    for layer, role in zip(*refitter.get_all(), strict=True):
        assert refitter.set_weights(layer, role, values[{"KERNEL": "w", "BIAS": "b"}.get(role.name, layer)])
    assert refitter.refit_cuda_engine()
    assert_runs_like(engine, other)


def test_the_flags_say_what_may_be_refitted():
    builder, network = parsed(model(2))
    fixed = build(builder, network)
    assert not fixed.refittable
    with pytest.raises(RuntimeError, match=r"could not be made.*without BuilderFlag"):
        trt.Refitter(fixed, builder.logger)
    assert network.mark_weights_refittable("b")
    assert trt.Refitter(build(builder, network, Flag.REFIT_INDIVIDUAL), builder.logger).get_all_weights() == ["b"]
    engine = build(builder, network, Flag.REFIT)
    config = engine.create_serialization_config()
    config.set_flag(trt.SerializationFlag.EXCLUDE_WEIGHTS)
    assert engine.serialize_with_config(config).nbytes < engine.serialize().nbytes - WEIGHTS["w"].nbytes
    assert config.clear_flag(trt.SerializationFlag.EXCLUDE_WEIGHTS)
    assert not config.get_flag(trt.SerializationFlag.EXCLUDE_WEIGHTS)
    assert bytes(engine.serialize_with_config(config)) == bytes(engine.serialize())


def test_engines_pass_to_and_from_the_native_interface(trt_device, tmp_path):
    builder, network = parsed(model())
    (tmp_path / "a").write_bytes(builder.build_serialized_network(network, new_config(builder, shapes=SHAPES)))
    inputs = {"x": normal(3, 16, 8, 8)}
    assert_same(trt.load(tmp_path / "a").run(inputs), onnxruntime_outputs(model(), inputs))

    trt.compile(model().SerializeToString(), device=trt_device, precision="fp32").save(tmp_path / "b")
    runtime = trt.Runtime(builder.logger)
    engine = runtime.deserialize_cuda_engine((tmp_path / "b").read_bytes())
    assert engine.refittable and not engine.has_implicit_batch_dimension
    assert_runs_like(engine, model(), batch=5)
    assert runtime.deserialize_cuda_engine(b"ftrt" + bytes(100)) is None and builder.logger.errors


def test_a_plan_is_a_buffer_and_loads_from_any_buffer_or_reader(trt_device):
    class Reading:
        def __init__(self, data):
            self.file = io.BytesIO(bytes(data) + b"more")

        def read(self, size, *stream):
            return self.file.read(min(size, 1000))

    class Writer(trt.IStreamWriter, io.BytesIO):
        write = io.BytesIO.write

    builder, network = parsed(model(2))
    with builder.build_engine_with_config(network, new_config(builder)).serialize() as plan:
        view = memoryview(plan)
    assert len(view) == plan.nbytes > WEIGHTS["w"].nbytes and plan.dtype.itemsize == 1
    del plan
    writer = Writer()
    assert builder.build_serialized_network_to_stream(network, new_config(builder), writer)
    readers = [type("Reader", (Reading, base), {})(view) for base in (trt.IStreamReader, trt.IStreamReaderV2)]
    for source in view, np.frombuffer(view, np.uint8), writer.getvalue(), *readers:
        assert_runs_like(trt.Runtime(builder.logger).deserialize_cuda_engine(source), model(2))
    assert [reader.file.read() for reader in readers] == [b"more"] * 2
