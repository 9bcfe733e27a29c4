"""The depthwise kernels that use the tensor cores: where they are offered, and that they are right."""

import re

import numpy as np
import pytest

import trivet
from onnx_helpers import normal, onnxruntime_outputs, parse, relative_error
from timing_caches import with_tactics

TOLERANCES = {"fp16": 2e-3, "bf16": 2e-2}
ACTIVATIONS = {
    "relu6": "{0}_out = Clip ({0}, zero, six)",
    "bounded": "{0}_out = Clip ({0}, minus_four, six)",
    "relu": "{0}_out = Relu ({0})",
    "silu": "{0}_gate = Sigmoid ({0}) {0}_out = Mul ({0}, {0}_gate)",
    "none": "{0}_out = Identity ({0})",
    "per pixel": "{0}_out = Mul ({0}, each_pixel)",
}


def block(inputs=24, channels=144, taps=3, stride=1, size=(19, 45), activation="relu6", **changes):
    """A product, a depthwise convolution and another product. `size` may be the least, usual and largest sizes."""
    first_taps, first_stride = changes.get("first", (1, 1))
    outputs = changes.get("outputs", 16)
    dilations = [changes.get("dilation", 1)] * 2
    pads = changes.get("pads", [taps // 2] * 4)
    graph = f"""(float[n, {inputs}, h, w] x) => (y {", z" if "also" in changes else ""}) {{
        {changes.get("start", "i = Identity (x)")}
        a = Conv <strides = {[first_stride] * 2}, pads = {[first_taps // 2] * 4}> (i, expand, a_bias)
        {ACTIVATIONS[activation].format("a")}
        b = Conv <group = {channels}, strides = {[stride] * 2}, pads = {pads}, dilations = {dilations}>
            (a_out, taps, b_bias)
        {ACTIVATIONS[activation].format("b")} c = Conv (b_out, project) {changes.get("end", "y = Identity (c)")}
        {changes.get("also", "")} }}"""
    weights = {
        "expand": normal(channels, inputs, first_taps, first_taps) * np.float32(3 / first_taps / inputs**0.5),
        "taps": normal(channels, 1, taps, taps) / np.float32(taps),
        "project": normal(outputs, channels, 1, 1) / np.float32(channels**0.5),
        "mix": normal(inputs, inputs, 1, 1) / np.float32(inputs**0.5),
        "last": normal(8, outputs, 1, 1) / np.float32(outputs**0.5),
        "a_bias": normal(channels) + 1,
        "b_bias": normal(channels),
        "each_pixel": normal(19, 45),
        **{name: np.array(value, np.float32) for name, value in {"zero": 0, "six": 6, "minus_four": -4}.items()},
    }
    return parse(graph, **weights), [(inputs, *each) for each in (size if isinstance(size, list) else [size] * 3)]


EXPANDED = {
    "a stride, on images of any size": (block(16, 96, 3, 2, [(1, 1), (30, 64), (33, 131)], "bounded"), "fp16"),
    "5x5, on images of any size": (block(40, 72, 5, 1, [(1, 1), (9, 32), (12, 61)], "silu"), "bf16"),
    "small images and a deep product": (block(192, 136, 5, 1, (7, 7), "silu"), "fp16"),
    "5x5 with a stride and uneven padding": (block(35, 48, 5, 2, (14, 14), "none", pads=[1, 1, 2, 2]), "fp16"),
    "an image as wide as a strip": (block(8, 16, 3, 1, (5, 16), "relu"), "bf16"),
}
# The projection's result is not the model's, which would be FP32.
INNER = {"end": "y = Conv (c, last)"}
RESIDUAL = {"start": "i = Conv (x, mix)", "end": "s = Add (c, i) y = Conv (s, last)", "outputs": 24}
PROJECTED = {
    "a residual block, on images of any size": (block(size=[(1, 1), (19, 45), (21, 70)], **RESIDUAL), "fp16"),
    "a stride, and many outputs": (block(32, 96, 3, 2, (28, 27), outputs=61, **INNER), "bf16"),
    "a stem and its projection": (block(3, 32, 3, 1, (37, 90), "silu", first=(3, 2), **INNER), "fp16"),
}
TOEPLITZ = {
    "7x7, on images of any size": (block(8, 40, 7, 1, [(1, 1), (14, 14), (30, 57)], "none"), "fp16"),
    "uneven padding": (block(8, 96, 5, 1, (9, 16), "relu6", pads=[6, 0, 0, 3]), "bf16"),
}
APART = {
    "the expanded image is read again": block(also="z = ReduceMax (a_out)"),
    "a dilation": block(dilation=2),
    "a stride of 3": block(stride=3),
    "more padding than taps": block(pads=[1, 2, 1, 1]),
    "odd channels": block(channels=100),
    "a product beyond the registers": block(inputs=320),
    "a first convolution with a window": block(first=(3, 1)),
    "an epilogue that reads a value for each pixel": block(activation="per pixel"),
}


def build(case, precision, batch, **options):
    model, shapes = case
    profile = {"x": [(batch, *shape) for shape in shapes]}
    return trivet.compile(model.SerializeToString(), precision=precision, shapes=profile, **options)


def check_answers(engine, case, precision):
    model, shapes = case
    for shape in dict.fromkeys(shapes):
        inputs = {"x": normal(11, *shape)}
        assert relative_error(engine.run(inputs)["y"], onnxruntime_outputs(model, inputs)["y"]) < TOLERANCES[precision]


@pytest.mark.parametrize("name", [*EXPANDED, *PROJECTED, *TOEPLITZ])
@pytest.mark.usefixtures("gpu")
def test_each_kernel_gives_the_models_answers(name, caplog):
    case, precision = (EXPANDED | PROJECTED | TOEPLITZ)[name]
    wanted = f"expanded_depthwise{'_projected' if name in PROJECTED else ''}_rows4"
    replaced = "apart|expanded"
    if name in TOEPLITZ:
        wanted, replaced = "depthwise_toeplitz_warps8_rows4", "depthwise"

    def forced(old):
        return wanted if re.match(replaced, old) else "apart" if old.startswith("expanded") else old

    cache = trivet.TimingCache()
    build(case, precision, 11, device="cuda", timing_cache=cache)
    engine = build(case, precision, 11, device="cuda", timing_cache=with_tactics(cache, forced))
    assert wanted in [step.tactic for step in engine.steps]
    assert "did not match" not in caplog.text
    check_answers(engine, case, precision)


def is_expanded(case):
    return any("expanded" in step.tactic for step in build(case, "fp16", 512, target="sm_90").steps)


@pytest.mark.usefixtures("nvrtc")
def test_estimates_join_a_large_block():
    assert is_expanded(block(size=(56, 56)))


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("name", APART)
def test_near_misses_stay_apart(name):
    assert not is_expanded(APART[name])
