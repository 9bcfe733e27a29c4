"""The ranges that calibration finds, its cache, and what a build does without it."""

import logging
import struct

import numpy as np
import pytest

import trivet
from onnx_helpers import normal, onnxruntime_outputs, parse, relative_error

WEIGHTS = {"w1": normal(16, 3, 3, 3) / 5, "w2": normal(16, 16, 3, 3) / 12, "w3": normal(16, 10)}
CNN = """(float[n, 3, 8, 8] x) => (float[n, 10] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w1)  b = Relu (a)
    c = Conv <pads = [1, 1, 1, 1]> (b, w2)  d = Relu (c)
    e = GlobalAveragePool (d)  f = Flatten (e)  y = MatMul (f, w3) }"""
IMAGES = normal(24, 3, 8, 8)
UNSEEN = {"x": normal(5, 3, 8, 8, seed=1)}


def cnn(**weights):
    return parse(CNN, **WEIGHTS | weights)


def product(name="x"):
    model = parse("(float[n, 16] x) => (float[n, 16] y) { y = MatMul (x, w) }", w=normal(16, 16))
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    return model


def build(model, device="cpu", precision="int8", **options):
    return trivet.compile(model.SerializeToString(), device=device, precision=precision, **options)


class Calibrator:
    def __init__(self, batches=(), cache=None):
        self.batches, self.cache, self.asked = iter(batches), cache, []

    def get_batch(self, names):
        self.asked.append(names)
        return next(self.batches, None)

    def read_calibration_cache(self):
        return self.cache

    def write_calibration_cache(self, cache):
        self.cache = bytes(cache)


def ranges_in(cache):
    entries = (line.rpartition(": ") for line in cache.decode().splitlines()[1:])
    return {name: 127 * struct.unpack(">f", bytes.fromhex(bits))[0] for name, _, bits in entries}


def calibrated_ranges(model, batches, **options):
    calibrator = Calibrator(batches)
    build(model, calibration=calibrator, **options)
    return ranges_in(calibrator.cache)


def range_of(values, method, **options):
    batches = [np.float32(values).reshape(-1, 16)]
    return calibrated_ranges(product(), batches, calibration_method=method, **options)["x"]


def warnings(caplog):
    return [record.message for record in caplog.records if record.levelno == logging.WARNING]


@pytest.mark.parametrize("method", ["entropy", "minmax", "percentile"])
def test_a_calibrated_engine_is_near_the_model(device, method, caplog):
    engine = build(cnn(), device, calibration=({"x": image[None]} for image in IMAGES), calibration_method=method)
    assert 1e-4 < relative_error(engine.run(UNSEEN)["y"], onnxruntime_outputs(cnn(), UNSEEN)["y"]) < 0.03
    assert not engine.has_placeholder_scales
    assert warnings(caplog) == []


def test_min_max_finds_each_tensors_largest_magnitude(device):
    shown = cnn()
    shown.graph.output.extend(type(shown.graph.output[0])(name=name) for name in "bf")
    tensors = onnxruntime_outputs(shown, {"x": IMAGES}) | {"x": IMAGES}
    found = calibrated_ranges(cnn(), [IMAGES], device=device, calibration_method="minmax")
    assert found == pytest.approx({name: abs(values).max() for name, values in tensors.items()}, rel=5e-3)


@pytest.mark.parametrize("percentile", [50, 99, 99.9, 100])
def test_a_percentile_is_that_of_the_magnitudes_that_are_not_zero(percentile):
    values = normal(32_016)
    found = range_of(np.append(values, np.zeros(16_000)), "percentile", calibration_percentile=percentile)
    assert found == pytest.approx(np.percentile(abs(values), percentile, method="inverted_cdf"), abs=1e-3)


BELL = normal(64_000)


@pytest.mark.parametrize(
    ("values", "least", "most"),
    [
        pytest.param(np.append(BELL[16:], [-60] * 16), 3, 12, id="outliers are clipped"),
        pytest.param(np.maximum(BELL, 0), 3, 5, id="after a ReLU"),
        pytest.param(np.where(BELL > 1, BELL, 1e-6), 3, 5, id="a spike next to zero"),
        pytest.param(np.where(abs(BELL) > 1, BELL, 0.3), 3, 5, id="a plain background"),
        pytest.param(np.clip(4 * BELL, 0, 6), 5.99, 6.01, id="after a ReLU6"),
        pytest.param(np.linspace(-1, 1, 64_000), 0.99, 1.01, id="uniform"),
        pytest.param(np.arange(64_000) % 256, 254.9, 255.1, id="whole numbers"),
        pytest.param(np.arange(16), 14.9, 15.1, id="very few"),
        pytest.param(np.zeros(16), 0, 0, id="all zero"),
        pytest.param(BELL * 1e30, 3e30, 5e30, id="huge"),
        pytest.param(BELL * 1e-25, 3e-25, 5e-25, id="tiny"),
    ],
)
def test_entropy_keeps_the_bulk(values, least, most):
    assert least <= range_of(values, "entropy") <= most


@pytest.mark.parametrize("method", ["entropy", "percentile"])
def test_ranges_do_not_depend_on_the_order_of_the_samples(method):
    rows = normal(600, 16) * np.geomspace(1e-9, 50, 600, dtype=np.float32)[:, None]
    growing = calibrated_ranges(product(), rows, calibration_method=method)
    assert growing["x"] == calibrated_ranges(product(), [rows[::-1]], calibration_method=method)["x"]


def test_fp8_takes_the_largest_magnitude_unless_told_otherwise():
    values = np.append(BELL[16:], [60] * 16)
    assert range_of(values, None, precision="fp8") == pytest.approx(60)
    assert range_of(values, None) == range_of(values, "entropy", precision="fp8") < 12


def test_uint8_images_calibrate(device):
    graph = """(uint8[n, 8, 8, 3] x) => (float[n, 16, 6, 6] y) {
        a = Cast <to = 1> (x)  b = Transpose <perm = [0, 3, 1, 2]> (a)  y = Conv (b, w1) }"""
    model, pixels = (
        parse(graph, w1=WEIGHTS["w1"]),
        np.random.default_rng(0).integers(256, size=(9, 8, 8, 3), dtype="u1"),
    )
    y = build(model, device, calibration=pixels).run({"x": pixels})["y"]
    assert 1e-4 < relative_error(y, onnxruntime_outputs(model, {"x": pixels})["y"]) < 0.02


def test_token_ids_of_varying_lengths_calibrate(device):
    graph = """(int64[batch, sequence] ids, bool[batch, sequence] mask) => (float[batch, sequence, 16] y) {
        a = Gather (table, ids)  b = Unsqueeze (mask, last)  c = Where (b, a, zero)  y = MatMul (c, w) }"""
    model = parse(graph, table=normal(50, 16), w=normal(16, 16), last=[-1], zero=np.float32(0))
    random = np.random.default_rng(0)
    shapes = [(1, 7), (3, 20), (11, 2)]
    batches = [{"ids": random.integers(50, size=s), "mask": random.random(s) < 0.8, "label": "?"} for s in shapes]
    inputs = {name: batches[1][name] for name in ("ids", "mask")}
    y = build(model, device, calibration=batches).run(inputs)["y"]
    assert 1e-4 < relative_error(y, onnxruntime_outputs(model, inputs)["y"]) < 0.02
    with pytest.raises(trivet.Error, match=r"calibration batch 1: .*an index in .ids."):
        build(model, device, calibration=[inputs, inputs | {"ids": inputs["ids"] + 50}])


def test_a_gpu_that_is_only_a_target_calibrates_on_the_cpu(nvrtc):
    assert calibrated_ranges(cnn(), [IMAGES], device=None, target="sm_90") == calibrated_ranges(cnn(), [IMAGES])


@pytest.mark.parametrize(("operator", "made"), [("Sqrt", "NaN"), ("Reciprocal", "infinity")])
def test_a_network_that_makes_nan_is_an_error(device, operator, made):
    model = parse(f"(float[n, 16] x) => (float[n, 16] y) {{ a = {operator} (x) y = MatMul (a, w) }}", w=normal(16, 16))
    rows = np.ones((3, 16), np.float32)
    rows[1, :2] = -1, 0
    with pytest.raises(trivet.Error, match=f'calibration batch 1: the network makes {made} .* "a"'):
        build(model, device, calibration=list(rows))


def test_an_output_may_be_infinite():
    model = parse("(float[n, 16] x) => (float[n, 16] y) { a = MatMul (x, w) y = Exp (a) }", w=normal(16, 16) * 100)
    assert np.isfinite(calibrated_ranges(model, [normal(4, 16)])["y"])


@pytest.mark.parametrize("name", ["x", "input:0", "вход 图: 3c010a14 ", "two\nlines"])
def test_a_build_from_the_cache_gives_the_same_engine(name, tmp_path):
    cache, rows = tmp_path / "量 化.cache", normal(200, 16)
    for engine, samples in [("first", rows), ("without", None), ("with other", rows * 9)]:
        build(product(name), calibration=samples, calibration_cache=cache).save(tmp_path / engine)
        assert (tmp_path / engine).read_bytes() == (tmp_path / "first").read_bytes()
    assert cache.read_bytes().startswith(b"TRT-101600-EntropyCalibration2\n")


def test_a_calibrator_with_a_cache_is_asked_for_no_batch():
    first = Calibrator([[IMAGES[:4]], [IMAGES[4:]], []])
    expected = build(cnn(), calibration=first).run(UNSEEN)["y"]
    second = Calibrator(cache=memoryview(first.cache))
    np.testing.assert_array_equal(build(cnn(), calibration=second).run(UNSEEN)["y"], expected)
    assert (first.asked, second.asked) == ([["x"]] * 3, [])


def test_tensorrts_cache_means_127_times_the_scale(caplog):
    cache = "\ufeffTRT-8XXX-MinMaxCalibration\r\n\r\n(Unnamed Layer* 0) [Constant]_output: 0\r\nx: 3c800000 \r\n\0"
    x = {"x": normal(4, 16)}
    from_cache = build(product(), calibration=Calibrator(cache=cache.encode())).run(x)["y"]
    np.testing.assert_array_equal(from_cache, build(product(), tensor_ranges={"x": 127 / 64}).run(x)["y"])
    assert warnings(caplog) == []


HEADER = b"TRT-8601-EntropyCalibration2\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x08\x09\x12 a model", "line 1: this is not a calibration cache"),
        (HEADER, "no scales"),
        (HEADER + b"x: 3c010a14\n\nb 3c010a14", "line 4 is damaged"),
        (HEADER + b"x: 3c01", 'line 2 is damaged: the scale of "x"'),
        (HEADER + b"x: 3c010a1g", 'line 2 is damaged: the scale of "x"'),
        (HEADER + b"x: 7fc00000", '"x" is nan'),
        (HEADER + b"x: bf800000", '"x" is -1'),
        (HEADER + b"image: 3c010a14", "for another model"),
    ],
)
def test_a_bad_cache_is_an_error_and_is_left_alone(content, message, tmp_path):
    (tmp_path / "bad.cache").write_bytes(content)
    with pytest.raises(trivet.Error, match=r"bad\.cache: .*" + message):
        build(cnn(), calibration=IMAGES, calibration_cache=tmp_path / "bad.cache")
    assert (tmp_path / "bad.cache").read_bytes() == content


def test_a_cache_that_lacks_tensors_is_reported(caplog):
    build(cnn(), calibration=Calibrator(cache=HEADER + b"x: 3c010a14"))
    assert 'lacks 2 of the 3 tensors to quantise, such as "b"' in warnings(caplog)[0]


def test_a_missing_cache_needs_samples_and_a_folder(tmp_path):
    with pytest.raises(trivet.Error, match=r"none\.cache: .*no calibration data"):
        build(cnn(), calibration_cache=tmp_path / "none.cache")
    with pytest.raises(trivet.Error, match="folder does not exist"):
        build(cnn(), calibration=IMAGES, calibration_cache=tmp_path / "no" / "cache")


@pytest.mark.parametrize("name", ["x", "alias"])
def test_a_given_range_wins_under_any_name(name):
    graph = "(float[n, 16] x) => (float[n, 16] y) { alias = Identity (x) y = MatMul (alias, w) }"
    model, x = parse(graph, w=np.eye(16, dtype=np.float32)), normal(50, 16)
    y = build(model, calibration=x, tensor_ranges={name: 0.5}).run({"x": x})["y"]
    np.testing.assert_allclose(y, x.clip(-0.5, 0.5), atol=0.005)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tensor_ranges": {"nobody": 1}}, '"nobody", but the model has no such tensor'),
        ({"tensor_ranges": {"b": -1}}, 'range of "b" is -1'),
        ({"tensor_ranges": {"b": float("nan")}}, 'range of "b" is nan'),
        ({"tensor_ranges": {"b": "1"}}, "must be a number"),
        ({"calibration_percentile": 101}, "percentile is 101"),
        ({"calibration_method": "best"}, '"entropy", "minmax", "percentile"'),
        ({"calibration": 3}, "calibration must be a path"),
        ({"calibration": Calibrator([[0x7F0000000000]])}, "not device pointers"),
        ({"precision": "int4"}, 'one of "fp32"'),
        ({"precision": []}, "at least one"),
        ({"precision": ["best", "fp8"]}, "cannot have both"),
        ({"strongly_typed": True}, "strongly typed"),
        ({"precision": "fp32", "strongly_typed": True, "layer_precisions": {"*": "fp16"}}, "strongly typed"),
        ({"layer_precisions": {"*": "best"}}, r"layer_precisions\['\*'\] must be one of"),
        ({"layer_output_types": {"*": "text"}}, "must have a type"),
        ({"input_formats": {"x": "fp16:whc"}}, "the format in input_formats"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(trivet.Error, match=message):
        build(cnn(), **options)


@pytest.mark.parametrize("failure", [ValueError("mine"), KeyboardInterrupt()])
@pytest.mark.parametrize("place", ["batches", "cache", "progress"])
def test_the_callers_exceptions_reach_it(failure, place):
    def explode(*arguments):
        raise failure

    calibrator = Calibrator(image if place != "batches" or i < 2 else explode() for i, image in enumerate(IMAGES))
    if place == "cache":
        calibrator.write_calibration_cache = explode
    with pytest.raises(type(failure)) as raised:
        build(cnn(), calibration=calibrator, progress=explode if place == "progress" else None)
    assert raised.value is failure


def test_without_data_the_engine_is_marked(device, tmp_path, caplog):
    engine = build(cnn(), device)
    engine.save(tmp_path / "engine")
    assert engine.has_placeholder_scales and trivet.load(tmp_path / "engine").has_placeholder_scales
    assert ["results mean nothing" in message for message in warnings(caplog)] == [True, True]
    assert trivet.inspect(tmp_path / "engine")["has_placeholder_scales"]


def test_a_portable_engine_keeps_its_scales_and_its_mark(nvrtc, tmp_path, monkeypatch):
    monkeypatch.setenv("TRIVET_CACHE_DIR", str(tmp_path))
    x = {"x": normal(4, 16)}
    for samples in None, [x]:
        build(product(), None, target="sm_90", portable=True, calibration=samples).save(tmp_path / "engine")
        loaded = trivet.load(tmp_path / "engine", "cpu")
        assert loaded.has_placeholder_scales == (samples is None)
        np.testing.assert_array_equal(loaded.run(x)["y"], build(product(), calibration=samples).run(x)["y"])


def test_a_port_that_is_int8_in_the_model_needs_no_range(caplog):
    model = parse("(int8[4] x) => (float[4] y) { y = Cast <to = 1> (x) }")
    assert not build(model, precision="fp32", input_formats={"*": "int8"}).has_placeholder_scales
    assert warnings(caplog) == []
    assert build(model, precision="fp32", output_formats={"*": "int8"}).has_placeholder_scales


@pytest.mark.parametrize(
    "graph",
    [
        "(float16[n, 16] x) => (float16[n, 16] y) { h = Cast <to = 10> (w) y = MatMul (x, h) }",
        "(float[n, 16] x) => (float[n, 16] y, float[n, 16] x, float[16, 16] w) { y = MatMul (x, w) }",
        """(float[n, 16] x) => (float[m, 16] y) {
            s = ReduceMax <keepdims = 0> (x, one)  two = Constant <value_float = 2.0> ()  c = Less (s, two)
            a = Compress <axis = 0> (x, c)  y = MatMul (a, w) }""",
        """(float[n, 16] x) => (float[n, 16] y) {
            s = ReduceMax <keepdims = 0> (x)  two = Constant <value_float = 2.0> ()  c = Less (s, two)
            a = If (c) <then_branch = t () => (float[n, 16] p) { p = MatMul (x, w) },
                        else_branch = e () => (float[n, 16] q) { q = Neg (x) }>
            y = MatMul (a, w) }""",
    ],
    ids=["halves", "outputs that are not computed", "a size from data", "a branch"],
)
def test_odd_networks_calibrate(device, graph):
    model = parse(graph, w=normal(16, 16), one=[1])
    rows = normal(40, 16).astype("f2" if "float16" in graph else "f4")
    y = build(model, device, calibration=[rows, *rows], calibration_method="minmax").run({"x": rows})["y"]
    assert 1e-3 < relative_error(y.astype("f4"), onnxruntime_outputs(model, {"x": rows})["y"].astype("f4")) < 0.05


def test_a_refit_rescales_the_weights_and_warns_of_the_activations(device, tmp_path, caplog):
    options = {"calibration_cache": tmp_path / "cache", "timing_cache": tmp_path / "timings"}
    engine = build(cnn(), device, calibration=IMAGES, **options)
    weights = {"w2": normal(16, 16, 3, 3, seed=2) / 20, "w3": WEIGHTS["w3"] * 100}
    engine.refit(weights)
    assert ["keeps the calibrated scales" in message for message in warnings(caplog)] == [True]
    y = engine.run(UNSEEN)["y"]
    np.testing.assert_array_equal(y, build(cnn(**weights), device, **options).run(UNSEEN)["y"])
    assert relative_error(y, onnxruntime_outputs(cnn(**weights), UNSEEN)["y"]) < 0.05


def test_a_quantised_model_is_not_calibrated(device, caplog):
    graph = """(float[n, 16] x) => (float[n, 16] y) {
        q = QuantizeLinear (x, scale, zero)  d = DequantizeLinear (q, scale, zero)  y = MatMul (d, w) }"""
    model, x = parse(graph, scale=np.float32(0.03), zero=np.int8(0), w=normal(16, 16)), {"x": normal(4, 16)}
    calibrator = Calibrator([x])
    with caplog.at_level(logging.INFO, "trivet"):
        engine = build(model, device, ["int8", "fp32"], calibration=calibrator)
    assert relative_error(engine.run(x)["y"], onnxruntime_outputs(model, x)["y"]) < 1e-5
    assert "quantised already" in caplog.text
    assert (calibrator.asked, engine.has_placeholder_scales, warnings(caplog)) == ([], False, [])


@pytest.mark.parametrize("precision", ["fp8", "bf16", ["fp8", "fp16"]])
def test_a_cpu_warns_once_of_a_precision_that_it_lacks(precision, caplog, monkeypatch):
    monkeypatch.setenv("TRIVET_CPU_ISA", "avx512")
    engine = build(cnn(), precision=precision)
    assert relative_error(engine.run(UNSEEN)["y"], onnxruntime_outputs(cnn(), UNSEEN)["y"]) < 1e-5
    assert ["computes in FP32" in message for message in warnings(caplog)] == [True]
    assert not engine.has_placeholder_scales


def test_samples_that_nothing_uses_draw_a_warning(caplog):
    build(cnn(), precision="fp32", calibration=IMAGES)
    assert "Nothing is calibrated" in warnings(caplog)[0]
