"""max_error: the guard finds the layers to blame, raises only those, and keeps its promise on unseen inputs."""

import logging
import re
import shlex

import numpy as np
import pytest

import trivet
from onnx_helpers import normal, onnxruntime_outputs, parse, relative_error

WIDTH = 32


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "trivet")
    return caplog


def rotation(seed, width=WIDTH):
    return np.linalg.qr(normal(width, width, seed=seed))[0].astype(np.float32)


def chain(weights, tail="y = Identity (last)", outputs="float[n, m] y", **constants):
    """Products named fc0, fc1 and so on. Between them is a mild bend that commutes with scaling."""
    lines, x = [], "x"
    for i in range(len(weights)):
        lines.append(f"[fc{i}] p{i} = MatMul ({x}, w{i})")
        x = "last" if i == len(weights) - 1 else f"a{i}"
        lines.append(f"{x} = LeakyRelu <alpha = 0.9> (p{i})")
    named = {f"w{i}": np.float32(weight) for i, weight in enumerate(weights)}
    return parse(f"(float[n, {WIDTH}] x) => ({outputs}) {{ {' '.join(lines)} {tail} }}", **named, **constants)


def rotations(layers=14):
    return [rotation(seed) for seed in range(layers)]


def overflowing(*places, layers=14):
    """The tensor after each of these layers is far beyond 65504, though no weight is. The next layer shrinks it."""
    weights = rotations(layers)
    for place in places:
        weights[place - 1] = weights[place - 1] * 500
        weights[place] = weights[place] * 500
        weights[place + 1] = weights[place + 1] / 500
        weights[place + 2] = weights[place + 2] / 500
    return weights


def with_outliers(*places, layers=14):
    """Each of these layers ignores one channel of its input, which is so large that INT8 rounds the others to 0."""
    weights = rotations(layers)
    for place in places:
        weights[place - 1][:, 0] *= 1000
        weights[place][0] = 0
    return weights


def batches(count=4, seed=100):
    return [{"x": normal(64, WIDTH, seed=seed + i)} for i in range(count)]


def build(model, device, precision, **options):
    options.setdefault("calibration", batches())
    if precision == "fp16" and device == "cpu":  # It rounds as FP16 would only where layers are named.
        precision, options = "fp32", {"layer_precisions": {"*": "fp16"}} | options
    return trivet.compile(model.SerializeToString(), device=device, precision=precision, **options)


def unseen_error(compiled, model, output="y"):
    inputs = {"x": normal(256, WIDTH, seed=999)}
    return relative_error(compiled.run(inputs)[output], onnxruntime_outputs(model, inputs)[output])


def raised(log):
    return dict(re.findall(r'raised "(.*)" from \w+ to (\w+)', log.text))


def trials(log):
    return int(re.search(r"in (\d+) trial builds", log.text)[1])


def test_it_repairs_an_overflow_in_fp16(device, log):
    model = chain(overflowing(6))
    assert not np.isfinite(unseen_error(build(model, device, "fp16"), model))
    assert unseen_error(build(model, device, "fp16", max_error=0.01), model) < 0.01
    assert "fc7" in raised(log)
    assert raised(log).keys() <= {"fc6", "fc7"}
    assert "as asked, the error is infinite" in log.text
    assert re.search(r"takes [\d.e-]+ ms in place of [\d.e-]+ ms", log.text)
    assert "the error left is" in log.text


def test_one_overflow_does_not_hide_another(device, log):
    model = chain(overflowing(2, 9))
    assert unseen_error(build(model, device, "fp16", max_error=0.01), model) < 0.01
    assert {"fc3", "fc10"} <= raised(log).keys() <= {"fc2", "fc3", "fc9", "fc10"}


def test_it_finds_an_overflow_that_one_sample_in_many_has(device, log):
    weights = rotations()
    weights[4], weights[5] = weights[4] * 100, weights[5] / 100
    model, samples = chain(weights), batches(40)
    samples[33]["x"] *= 1000
    compiled = build(model, device, "fp16", calibration=iter(samples), max_error=0.01)
    assert relative_error(compiled.run(samples[33])["y"], onnxruntime_outputs(model, samples[33])["y"]) < 0.01
    assert raised(log).keys() <= {"fc4", "fc5"}


def test_it_repairs_outliers_in_int8(device, log):
    model = chain(with_outliers(3, 10))
    assert unseen_error(build(model, device, "int8"), model) > 0.5
    compiled = build(model, device, "int8", max_error=0.08)
    assert unseen_error(compiled, model) < 0.08
    assert raised(log) == dict.fromkeys(["fc3", "fc10"], "fp32" if device == "cpu" else "tf32")
    assert sum("int8" in step.precision for step in compiled.steps) >= 12


def test_it_finds_a_layer_whose_input_looks_harmless(device, log):
    weights = rotations()
    weights[7][:, 0] = 0
    weights[8][0] = 1000  # It meets only zeros, but leaves the other weights no levels.
    model = chain(weights)
    assert unseen_error(build(model, device, "int8", max_error=0.08), model) < 0.08
    assert raised(log).keys() == {"fc8"}


def test_a_layer_rises_no_higher_than_it_must(device, log):
    weights = with_outliers(3, 10)
    weights[9], weights[10] = weights[9] * 50, weights[10] / 50
    weights[8], weights[11] = weights[8] * 10, weights[11] / 10
    model = chain(weights)
    assert unseen_error(build(model, device, ["int8", "fp16"], max_error=0.08), model) < 0.08
    assert raised(log) == ({"fc3": "fp32", "fc10": "fp32"} if device == "cpu" else {"fc3": "fp16", "fc10": "tf32"})


def test_hundreds_of_layers_take_few_trials(log):
    weights = [weight * 1.05 for weight in overflowing(70, 180, layers=240)]
    model = chain(weights)
    assert unseen_error(build(model, "cpu", "fp16", max_error=0.02), model) < 0.02
    assert len(raised(log)) <= 4
    assert trials(log) <= 24


def test_error_that_is_spread_over_all_layers_is_met_with_some(log):
    model = chain(rotations(24))
    plain = unseen_error(build(model, "cpu", "int8", calibration_method="minmax"), model)
    limit = 0.8 * plain
    assert unseen_error(build(model, "cpu", "int8", calibration_method="minmax", max_error=limit), model) < limit
    assert 4 <= len(raised(log)) <= 14


def test_of_two_that_are_as_much_to_blame_it_raises_the_cheaper(log):
    model = parse(
        f"""(float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{
            wide = Tile (x, repeats) shifted = Sin (wide) [dear] a = MatMul (shifted, large)
            bent = Cos (x) [cheap] b = MatMul (bent, small) y = Add (a, b) }}""",
        repeats=np.int64([1, 16]),
        large=normal(16 * WIDTH, WIDTH) / 4,
        small=normal(WIDTH, WIDTH),
    )
    options = {"calibration_method": "minmax"}
    errors = [
        unseen_error(build(model, "cpu", "int8", layer_precisions={name: "fp32"}, **options), model)
        for name in ("dear", "cheap")
    ]
    limit = 1.17 * max(errors)
    assert limit < 1.1 * np.hypot(*errors)
    build(model, "cpu", "int8", max_error=limit, **options)
    assert raised(log).keys() == {"cheap"}


def test_an_error_that_is_met_already_changes_nothing(device, log):
    build(chain(rotations(3)), device, "int8", max_error=0.2)
    assert "raised" not in log.text
    assert "the error left is" in log.text


def test_the_printed_flag_repeats_the_result(log, tmp_path):
    model, inputs = chain(with_outliers(5)), batches(1, seed=7)[0]
    guarded = build(model, "cpu", "int8", max_error=0.08, calibration_cache=tmp_path / "ranges")
    (flag,) = shlex.split(re.search(r"without it, give (.*)", log.text)[1])
    pins = dict(entry.split(":") for entry in flag.removeprefix("--layerPrecisions=").split(","))
    pinned = build(model, "cpu", "int8", calibration=None, calibration_cache=tmp_path / "ranges", layer_precisions=pins)
    assert pins == {"fc5": "fp32"}
    np.testing.assert_array_equal(pinned.run(inputs)["y"], guarded.run(inputs)["y"])


def test_a_portable_engine_repeats_the_result(device, tmp_path):
    model = chain(with_outliers(5))
    build(model, device, "int8", max_error=0.08, portable=True).save(tmp_path / "m.engine")
    assert unseen_error(trivet.load(tmp_path / "m.engine", device="cpu"), model) < 0.08


def test_it_judges_an_engine_through_its_own_input_and_output_types(log):
    model, inputs = chain(with_outliers(5)), batches(1, seed=7)[0]
    formats = {"input_formats": {"x": "fp16"}, "output_formats": {"y": "fp16"}}
    got = build(model, "cpu", "int8", max_error=0.08, **formats).run({"x": np.float16(inputs["x"])})["y"]
    assert relative_error(got, onnxruntime_outputs(model, inputs)["y"]) < 0.08
    with pytest.raises(trivet.Error, match="the rest comes from the types of inputs"):
        build(model, "cpu", "int8", max_error=1e-5, **formats)


def test_a_stripped_engine_is_guarded_too():
    model = chain(with_outliers(5))
    compiled = build(model, "cpu", "int8", max_error=0.08, strip_weights=True)
    with pytest.raises(trivet.Error, match="refit"):
        compiled.run(batches(1)[0])
    compiled.refit(model.SerializeToString())
    assert unseen_error(compiled, model) < 0.08


def test_it_chooses_the_method_only_if_the_user_did_not(log):
    model, samples = chain(rotations(3)), batches(8)
    samples[0]["x"][0, 0] = 60  # Too rare for the other methods to keep, and too large to lose
    build(model, "cpu", "int8", max_error=0.2, calibration=samples, calibration_method="entropy")
    assert "--calibMethod" not in log.text
    assert raised(log)
    log.clear()
    build(model, "cpu", "int8", max_error=0.2, calibration=samples)
    errors = {method: float(error) for error, method in re.findall(r"([\d.]+) with (\w+)", log.text)}
    assert errors.keys() == {"entropy", "minmax", "percentile"}
    assert errors[re.search(r"--calibMethod=(\w+)", log.text)[1]] < errors["entropy"]


def test_constraints_decide_whether_a_pinned_layer_may_rise(log):
    model = chain(with_outliers(5))
    options = {"max_error": 0.08, "layer_precisions": {"fc5": "int8"}}
    with pytest.raises(
        trivet.Error, match=r'cannot be met: the least that can be reached is [\d.]+, in the output "y"'
    ):
        build(model, "cpu", "int8", precision_constraints="obey", **options)
    for constraints in "prefer", "none":
        assert unseen_error(build(model, "cpu", "int8", precision_constraints=constraints, **options), model) < 0.08


def test_a_tiny_error_ends_in_exact_fp32(device, log):
    model = chain(rotations(3))
    assert unseen_error(build(model, device, "fp16", max_error=1e-5), model) < 1e-5
    assert raised(log) == {"fc0": "fp32", "fc1": "fp32", "fc2": "fp32"}


def test_a_model_that_is_itself_in_fp16_is_held_against_fp32(log):
    weights = {f"w{i}": np.float16(rotation(i) * scale) for i, scale in enumerate([1, 500, 500, 1 / 500, 1 / 500])}
    products = " ".join(f"p{i + 1} = MatMul (p{i}, w{i})" for i in range(5))
    model = parse(f"(float16[n, {WIDTH}] p0) => (float16[n, {WIDTH}] p5) {{ {products} }}", **weights)
    x = np.float16(normal(64, WIDTH))
    got = build(model, "cpu", "fp32", calibration=[x], max_error=0.01).run({"p0": x})["p5"]
    assert relative_error(got, np.linalg.multi_dot([np.float32(each) for each in (x, *weights.values())])) < 0.01
    assert raised(log).keys() <= {"node_of_p3", "node_of_p4"}


def test_it_reaches_into_loops_and_quotes_odd_names(log):
    model = parse(
        f"""(float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{
            first = MatMul (x, w)
            y = Loop (turns, , first) <body = turn (int64 i, bool go, float[n, m] a) => (bool on, float[n, m] e) {{
                on = Identity (go) b = MatMul (a, up) c = MatMul (b, up) d = MatMul (c, down) e = MatMul (d, down)
            }}> }}""",
        w=rotation(0),
        up=rotation(1) * 500,
        down=rotation(2) / 500,
        turns=np.int64(2),
    )
    model.graph.node[1].attribute[0].g.node[3].name = "it's down"
    assert unseen_error(build(model, "cpu", "fp16", max_error=0.01), model) < 0.01
    assert "it's down:fp32" in shlex.split(re.search(r"without it, give (.*)", log.text)[1])[0]


def test_every_output_counts_however_small(log):
    tail = "tiny = Mul (last, factor) y = Identity (a1)"
    model = chain(with_outliers(5), tail, "float[n, m] y, float[n, m] tiny", factor=np.float32(1e-9))
    assert unseen_error(build(model, "cpu", "int8", max_error=0.08), model, "tiny") < 0.08
    assert 'in the output "tiny"' in log.text


@pytest.mark.parametrize(
    ("tail", "output"),
    [
        ("y = ArgMax <axis = 1> (last)", "int64[n, 1] y"),
        ("y = Greater (last, zero)", "bool[n, m] y"),
    ],
)
def test_classes_and_flags_are_right_or_wrong(tail, output):
    model = chain(with_outliers(5), tail, output, zero=np.float32(0))
    inputs = {"x": normal(1024, WIDTH, seed=999)}
    got = build(model, "cpu", "int8", max_error=0.1).run(inputs)["y"]
    assert np.mean(got != onnxruntime_outputs(model, inputs)["y"]) < 0.1


@pytest.mark.parametrize(("rows", "warns"), [(30, True), (600, False)])
def test_a_few_right_classes_do_not_show_that_all_are_right(log, rows, warns):
    model = chain([np.eye(WIDTH)], "y = ArgMax <axis = 1> (last)", "int64[n, 1] y")
    samples = np.eye(WIDTH, dtype=np.float32)[np.arange(rows) % WIDTH]
    build(model, "cpu", "int8", max_error=0.01, calibration=samples)
    assert f"is 0 on the samples, and likely under {3 / rows:.3g} on others" in log.text
    assert any(each.levelno == logging.WARNING and "too few" in each.message for each in log.records) == warns


def test_an_output_of_another_shape_is_wholly_wrong(log):
    tail = "large = Greater (last, one) y = NonZero (large)"
    model = chain(rotations(2), tail, "int64[2, k] y", one=np.float32(1))
    sample = batches(1)[0]
    got = build(model, "cpu", "int8", max_error=0.01).run(sample)["y"]
    np.testing.assert_array_equal(got, onnxruntime_outputs(model, sample)["y"])
    assert len(raised(log)) == 2


def test_zeros_and_infinities_that_fp32_has_too_are_no_error(log):
    tail = "zeros = Sub (last, last) y = Log (zeros)"
    build(chain(rotations(2), tail, "float[n, m] y, float[n, m] zeros"), "cpu", "int8", max_error=0.01)
    assert "the error left is 0 " in log.text


def test_it_says_when_it_keeps_only_some_samples(log):
    phases = set()
    samples = ({"x": normal(1, WIDTH, seed=seed)} for seed in range(1030))
    options = {"calibration": samples, "progress": lambda phase, done, total: phases.add(phase)}
    build(chain(rotations(1)), "cpu", "fp16", max_error=0.01, **options)
    assert "the first 1024 of the 1030 batches" in log.text
    assert "Guarding accuracy" in phases


@pytest.mark.parametrize("limit", [0, -1, float("nan"), float("inf")])
def test_the_error_must_be_positive(limit):
    with pytest.raises(trivet.Error, match="must be a positive number"):
        build(chain(rotations(1)), "cpu", "int8", max_error=limit)


def test_it_needs_samples_and_a_device_to_run_them_on():
    model = chain(rotations(1))
    with pytest.raises(trivet.Error, match="needs sample inputs"):
        build(model, "cpu", "fp16", calibration=None, max_error=0.01)
    with pytest.raises(trivet.Error, match=r"only a target.*--layerPrecisions"):
        build(model, None, "fp16", target="sm_90", max_error=0.01)
