"""The kernel for two linear layers in a row: where it is offered, and that it is right."""

import numpy as np
import pytest

import trivet
from onnx_helpers import normal, onnxruntime_outputs, parse, relative_error
from timing_caches import with_winner

TOLERANCES = {"fp16": 2e-3, "bf16": 2e-2}


def layers(inputs=96, hidden=384, outputs=96, activation="g = Mul (b, gate)", end="e = Add (d, skip)", also=""):
    graph = f"""(float[n, 16] x) => (y {", z" if also else ""}) {{
        skip = MatMul (x, to_outputs) t = MatMul (x, to_inputs) u = Softsign (t) mean = ReduceMean <axes = [1]> (u)
        i = Sub (u, mean) a = MatMul (i, first) b = Add (a, first_bias) gate = Sigmoid (b) {activation}
        c = MatMul (g, second) d = Add (c, second_bias) {end} f = MatMul (e, last) y = Add (f, x) {also} }}"""
    sizes = {"to_outputs": (16, outputs), "to_inputs": (16, inputs), "last": (outputs, 16)}
    sizes |= {"first": (inputs, hidden), "second": (hidden, outputs)}
    weights = {name: normal(*shape) / np.float32(shape[0] ** 0.5) for name, shape in sizes.items()}
    return parse(graph, opset=17, first_bias=normal(hidden), second_bias=normal(outputs), **weights)


JOINED = {
    "a residual": (layers(), "fp16", 3),
    "wide": (layers(192, 320, 192), "bf16", 2),
    "ragged, with one chunk": (layers(40, 64, 21, "g = Relu (b)", "e = Tanh (d)"), "fp16", 1),
}
APART = {
    "the hidden values are read again": layers(also="z = ReduceMax (g)"),
    "ragged hidden channels": layers(hidden=360),
    "too many inputs": layers(inputs=288),
    "too many outputs": layers(outputs=288),
    "a value for each row": layers(end="e = Mul (d, mean)"),
}


def build(model, precision, rows, **options):
    shapes = {"x": [(count, 16) for count in rows]}
    return trivet.compile(model.SerializeToString(), precision=precision, shapes=shapes, **options)


def is_joined(engine):
    return any(step.tactic.startswith("feed_forward") for step in engine.steps)


@pytest.mark.parametrize("name", JOINED)
@pytest.mark.usefixtures("gpu")
def test_the_kernel_gives_both_layers_answers(name, caplog):
    model, precision, groups = JOINED[name]
    cache, rows = trivet.TimingCache(), (20000, 30000, 30000)
    build(model, precision, rows, device="cuda", timing_cache=cache)
    forced = with_winner(cache, f"feed_forward_groups{groups}", "apart|feed")
    engine = build(model, precision, rows, device="cuda", timing_cache=forced)
    assert is_joined(engine)
    assert "did not match" not in caplog.text
    for count in (20001, 30000):
        inputs = {"x": normal(count, 16)}
        assert relative_error(engine.run(inputs)["y"], onnxruntime_outputs(model, inputs)["y"]) < TOLERANCES[precision]


@pytest.mark.usefixtures("nvrtc")
def test_estimates_join_large_layers():
    assert is_joined(build(layers(), "fp16", [200000] * 3, target="sm_90"))


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("name", APART)
def test_near_misses_stay_apart(name):
    assert not is_joined(build(APART[name], "fp16", [200000] * 3, target="sm_90"))
