"""Kernels that do two steps at once: where they are offered, and that they give the two steps' answers."""

import pytest

import trivet
from command_helpers import reported_steps
from onnx_helpers import filter_of, normal, onnxruntime_outputs, parse, relative_error
from timing_caches import offered, with_winner

TOLERANCES = {"fp16": 2e-3, "bf16": 2e-2, "int8": 5e-2, "fp8": 1e-1}
CHOICES = ".*(apart|chained|pooled_stem)"  # What a timing cache can hold for a pair of steps


def stem(taps=7, stride=2, channels=64, pool="kernel_shape = [3, 3], pads = [1, 1, 1, 1]", also="", size=(45, 62)):
    negations = " ".join(f"g{k + 1} = Neg (g{k})" for k in range(24))  # So that the input is converted apart
    graph = f"""(float[n, 3, {size[0]}, {size[1]}] x) => (y {", z" if also else ""}) {{
        g0 = Identity (x) {negations}
        c = Conv <strides = [{stride}, {stride}], pads = {[taps // 2] * 4}> (g24, w, b) r = LeakyRelu <alpha = 0.5> (c)
        p = MaxPool <strides = [2, 2], {pool}> (r) y = Conv <pads = [1, 1, 1, 1]> (p, last) {also} }}"""
    weights = {"w": filter_of(channels, 3, taps, taps), "b": normal(channels), "last": filter_of(8, channels, 3, 3)}
    return parse(graph, **weights), (3, *size)


def chain(wide=256, narrow=64, second="d = Conv (r, reduce, b) e = Relu (d)", size=(23, 19)):
    graph = f"""(float[n, 16, {size[0]}, {size[1]}] x) => (y) {{
        s = Conv (x, skip) t = Relu (s) a = Conv <pads = [1, 1, 1, 1]> (t, inner) i = Relu (a)
        c = Conv (i, expand, bias) u = Add (c, t) r = Relu (u) {second}
        f = Conv <pads = [1, 1, 1, 1]> (e, last) y = Add (f, r) }}"""
    weights = {
        "skip": filter_of(wide, 16, 1, 1),
        "inner": filter_of(128, wide, 3, 3),
        "expand": filter_of(wide, 128, 1, 1),
        "bias": normal(wide),
        "reduce": filter_of(narrow, wide, 1, 1),
        "b": normal(narrow),
        "each_pixel": normal(*size),
        "last": filter_of(wide, narrow, 3, 3),
    }
    return parse(graph, **weights), (16, *size)


JOINED = {
    "resnet's stem": (stem(), "fp16"),
    "in INT8": (stem(), "int8"),
    "in FP8": (stem(channels=32), "fp8"),
    "a pool that overhangs": (stem(3, 2, 24, "kernel_shape = [3, 3], ceil_mode = 1", size=(40, 63)), "bf16"),
    "a pool of 2x2": (stem(3, 1, 40, "kernel_shape = [2, 2], pads = [1, 0, 0, 1]"), "fp16"),
    "a block and the next": (chain(), "fp16"),
    "a ragged tail": (chain(128, 72), "bf16"),
    "a wide tail": (chain(384, 128), "fp16"),
    "a block in INT8": (chain(), "int8"),
    "a block in FP8": (chain(128, 128), "fp8"),
}
APART = {
    "the image is read again": stem(also="z = ReduceMean (r)"),
    "a dilated pool": stem(pool="kernel_shape = [3, 3], dilations = [2, 2]"),
    "an oblong pool": stem(pool="kernel_shape = [3, 2]"),
    "odd channels": stem(channels=20),
    "a filter beyond the registers": stem(taps=11),
    "a ragged first product": chain(wide=200),
    "a tail that is too wide": chain(narrow=136),
    "a tail that reads a value for each pixel": chain(second="d = Conv (r, reduce) e = Mul (d, each_pixel)"),
}


def build(case, precision, batches=(5, 5, 5), **options):
    model, shape = case
    if precision in ("int8", "fp8"):
        options |= {"calibration": [{"x": normal(5, *shape)}], "calibration_method": "minmax"}
    shapes = {"x": [(batch, *shape) for batch in batches]}
    return trivet.compile(model.SerializeToString(), device="cuda", precision=precision, shapes=shapes, **options)


@pytest.mark.parametrize("name", JOINED)
@pytest.mark.usefixtures("gpu")
def test_a_joint_kernel_gives_both_steps_answers(name, caplog):
    caplog.set_level(1, "trivet")
    case, precision = JOINED[name]
    model, shape = case
    cache = trivet.TimingCache()
    build(case, precision, (50, 90, 90), timing_cache=cache)
    joined = build(case, precision, (50, 90, 90), timing_cache=with_winner(cache, offered(caplog)[0], CHOICES))
    apart = build(case, precision, (50, 90, 90), timing_cache=with_winner(cache, "apart", CHOICES))
    assert "did not match" not in caplog.text
    assert [step.tactic for step in joined.steps].count("in_previous_step") == 1
    assert "in_previous_step" not in [step.tactic for step in apart.steps]
    for batch in (50, 90, 90):
        inputs = {"x": normal(batch, *shape)}
        found = joined.run(inputs)["y"]
        assert relative_error(found, apart.run(inputs)["y"]) < TOLERANCES[precision] / 4
        assert relative_error(found, onnxruntime_outputs(model, inputs)["y"]) < TOLERANCES[precision]


@pytest.mark.usefixtures("nvrtc", "driver")
def test_the_timing_cache_keeps_the_choice(caplog):
    caplog.set_level(1, "trivet")
    case, precision = JOINED["resnet's stem"]
    cache = trivet.TimingCache()
    build(case, precision, timing_cache=cache)
    tactic = offered(caplog)[0]
    assert "NVRTC" not in caplog.text
    engine = build(case, precision, timing_cache=with_winner(cache, tactic, CHOICES), error_on_timing_cache_miss=True)
    tactics = [step.tactic for step in engine.steps]
    assert tactics[tactics.index(tactic) + 1] == "in_previous_step"
    assert engine.run({"x": normal(5, *case[1])})["y"].shape[0] == 5


@pytest.mark.usefixtures("nvrtc", "driver")
def test_the_report_gives_both_steps_work_to_the_first(caplog, command, tmp_path):
    caplog.set_level(1, "trivet")
    case, cache = stem(), trivet.TimingCache()
    build(case, "fp16", timing_cache=cache)

    def steps_with(tactic):
        build(case, "fp16", timing_cache=with_winner(cache, tactic, CHOICES)).save(tmp_path / "engine")
        return reported_steps(command, "engine")

    joined, apart = steps_with(offered(caplog)[0]), steps_with("apart")
    second = [step["tactic"] for step in joined].index("in_previous_step")
    pair = apart[second - 1 : second + 1]
    assert joined[second]["operations"] == joined[second]["bytes"] == 0
    assert joined[second - 1]["operations"] == sum(step["operations"] for step in pair)
    assert 0 < joined[second - 1]["bytes"] < sum(step["bytes"] for step in pair)


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("name", APART)
def test_near_misses_stay_apart(name):
    model, shape = APART[name]
    engine = trivet.compile(model.SerializeToString(), target="sm_90", precision="fp16", shapes={"x": (512, *shape)})
    assert "in_previous_step" not in [step.tactic for step in engine.steps]


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("case", [stem(), chain()])
def test_estimates_join_large_steps(case):
    model, shape = case
    engine = trivet.compile(model.SerializeToString(), target="sm_90", precision="fp16", shapes={"x": (512, *shape)})
    assert [step.tactic for step in engine.steps].count("in_previous_step") == 1
