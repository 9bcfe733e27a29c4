"""Kernels that do a loop along with the products beside it: a prologue, squeeze-and-excite's gate, or a mean."""

import numpy as np
import pytest

import trivet
from onnx_helpers import filter_of, normal, onnxruntime_outputs, parse, relative_error
from timing_caches import offered, with_winner

TOLERANCES = {"fp16": 2e-3, "bf16": 2e-2}
CHOICES = "apart|prologue|gate|averaging"  # What a timing cache can hold for a pair of steps


def model_of(body, channels, size, also="", **weights):
    """`body` makes y of the image i, which a convolution has left channels-last."""
    graph = f"""(float[n, 16, {size[0]}, {size[1]}] x) => (y {", z" if also else ""}) {{
        i = Conv <pads = [1, 1, 1, 1]> (x, first) {body} {also} }}"""
    return parse(graph, first=filter_of(channels, 16, 3, 3), **weights), (16, *size)


def normed(depth=200, channels=136, size=(13, 11), also=""):
    body = """s = Slice (i, start, end, axis) b = BatchNormalization (s, scale, shift, mean, variance) r = Relu (b)
        c = Conv (r, w, bias) y = Relu (c)"""
    norm = {name: normal(depth, seed=seed) for seed, name in enumerate(("scale", "shift", "mean"))}
    norm |= {"variance": 1 + normal(depth) ** 2, "start": [8], "end": [8 + depth], "axis": [1]}
    return model_of(body, depth + 24, size, also, w=filter_of(channels, depth, 1, 1), bias=normal(channels), **norm)


def excited(channels=168, units=10, size=(7, 7)):
    body = """m = GlobalAveragePool (i) a = Conv (m, squeeze, p) t = Sigmoid (a) u = Mul (a, t)
        e = Conv (u, excite, q) g = Sigmoid (e) r = Mul (i, g) c = Conv (r, w) y = Add (c, i)"""
    gate = {"squeeze": 4 * filter_of(units, channels, 1, 1), "excite": filter_of(channels, units, 1, 1)}
    biases = {"p": normal(units), "q": normal(channels)}
    return model_of(body, channels, size, w=filter_of(channels, channels, 1, 1), **gate, **biases)


def pooled(depth=296, size=(7, 7), also=""):
    body = "c = Conv (i, w, bias) a = Add (c, i) r = Relu (a) y = GlobalAveragePool (r)"
    return model_of(body, depth, size, also, w=filter_of(depth, depth, 1, 1), bias=normal(depth))


def transition():
    body = """r = Relu (i) c = Conv (r, w) p = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (c)
        g = Conv <pads = [1, 1, 1, 1]> (p, grow) j = Concat <axis = 1> (p, g) a = Relu (j) y = Conv (a, last)"""
    weights = {"w": filter_of(16, 8, 1, 1), "grow": filter_of(8, 16, 3, 3)}
    return model_of(body, 8, (6, 9), last=filter_of(8, 24, 1, 1), **weights)


# How the tactics' names start, the model, and the precision.
JOINED = {
    "a norm of a slice": ("prologue", normed(), "fp16"),
    "a deep norm": ("prologue", normed(1096, 24, (3, 3)), "bf16"),
    "a Concat after a transition": ("prologue", transition(), "fp16"),
    "a gate's product": ("prologue", excited(), "fp16"),
    "a gate's product for tiny images": ("prologue", excited(40, 4, (1, 3)), "bf16"),
    "a gate": ("gate", excited(), "fp16"),
    "a wide gate": ("gate", excited(1160, 70, (2, 2)), "fp16"),
    "a gate of a large image": ("gate", excited(24, 4, (37, 35)), "bf16"),
    "a mean": ("averaging", pooled(), "fp16"),
    "a mean of 64 pixels": ("averaging", pooled(40, (8, 8)), "bf16"),
}
QUICK = {"a norm of a slice", "a gate's product", "a gate", "a mean"}


def build(case, precision="fp16", batches=(1, 3, 150), **options):
    model, shape = case
    shapes = {"x": [(batch, *shape) for batch in batches]}
    return trivet.compile(model.SerializeToString(), device="cuda", precision=precision, shapes=shapes, **options)


@pytest.mark.parametrize("name", JOINED)
@pytest.mark.usefixtures("gpu")
def test_each_joint_kernel_gives_its_steps_answers(name, caplog, full):
    if name not in QUICK and not full:
        pytest.skip("runs with --full")
    caplog.set_level(1, "trivet")
    kind, case, precision = JOINED[name]
    model, shape = case
    cache = trivet.TimingCache()
    build(case, precision, timing_cache=cache)
    apart = build(case, precision, timing_cache=with_winner(cache, "apart", CHOICES))
    runs = [{"x": normal(batch, *shape) + normal(batch, 16, 1, 1)} for batch in (1, 3, 150)]
    wanted = [apart.run(inputs)["y"] for inputs in runs]
    assert relative_error(wanted[1], onnxruntime_outputs(model, runs[1])["y"]) < TOLERANCES[precision]
    assert offered(caplog, kind)
    for tactic in offered(caplog, kind):
        joined = build(case, precision, timing_cache=with_winner(cache, tactic, CHOICES))
        assert tactic in [step.tactic for step in joined.steps]
        for inputs, want in zip(runs, wanted, strict=True):
            found = joined.run(inputs)["y"]
            assert relative_error(found, want) < TOLERANCES[precision] / 4, tactic
            np.testing.assert_array_equal(joined.run(inputs)["y"], found, tactic)
    assert "did not match" not in caplog.text


def estimated_tactics(case):
    model, shape = case
    engine = trivet.compile(model.SerializeToString(), target="sm_90", precision="fp16", shapes={"x": (8, *shape)})
    return [step.tactic.split("_")[0] for step in engine.steps]


@pytest.mark.usefixtures("nvrtc")
def test_estimates_make_two_kernels_of_squeeze_and_excite_and_its_reader():
    assert estimated_tactics(excited())[2:7] == ["gate", "in", "in", "prologue", "in"]


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize(("make", "kind"), [(normed, "prologue"), (pooled, "averaging")])
def test_an_image_is_stored_only_if_it_is_read_again(make, kind):
    assert kind in estimated_tactics(make())
    assert kind not in estimated_tactics(make(also="z = ReduceMax (r)"))


@pytest.mark.usefixtures("nvrtc")
def test_an_average_pool_leaves_a_concat_narrow():
    assert estimated_tactics(transition()).count("prologue") == 1


def test_an_average_fits_where_its_sum_does_not(device):
    body = "r = MaxPool <kernel_shape = [1, 2]> (c) y = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (r)"
    model = parse(f"(float[2, 8, 4, 5] x) => (y) {{ c = Conv (x, w) {body} }}", w=np.ones((8, 8, 1, 1), np.float32))
    engine = trivet.compile(model.SerializeToString(), device=device, layer_precisions={"*": "fp16"})
    np.testing.assert_array_equal(engine.run({"x": np.full((2, 8, 4, 5), 4096, np.float32)})["y"], 32768)


@pytest.mark.usefixtures("nvrtc")
def test_a_mean_that_is_scaled_by_its_own_image_has_it_stored():
    graph = """(float16[64, 256, 7, 7] x) => (y) {
        h = Conv (x, w) c = Cast <to = 1> (h) m = GlobalAveragePool (c) s = Slice (c, zeros, ones) y = Div (m, s) }"""
    model = parse(graph, w=filter_of(256, 256, 1, 1).astype(np.float16), zeros=[0] * 4, ones=[1] * 4)
    engine = trivet.compile(model.SerializeToString(), target="sm_90", precision="fp32")
    assert not any(step.tactic.startswith("averaging") for step in engine.steps)
