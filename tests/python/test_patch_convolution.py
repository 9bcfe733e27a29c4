"""Hopper's convolution from a patch in shared memory, alone and with 1x1 convolutions chained to it."""

import re

import pytest

import trivet
from onnx_helpers import filter_of, normal, onnxruntime_outputs, parse, relative_error

TOLERANCES = {"tf32": 2e-3, "fp16": 2e-3, "bf16": 2e-2, "int8": 5e-2, "fp8": 1e-1}
SAME = "pads = [1, 1, 1, 1]"


def layer(inputs, outputs, taps=(3, 3), window=SAME, groups=1, then="y = Relu (c)"):
    graph = f"""(float[n, {inputs}, h, w] x) => (y) {{
        s = Conv (x, skip) r = Relu (s) gate = GlobalAveragePool (r)
        c = Conv <{window}, group = {groups}> (x, f, b) {then} }}"""
    weights = {"f": filter_of(outputs, inputs // groups, *taps), "b": normal(outputs)}
    return parse(graph, skip=filter_of(outputs, inputs, 1, 1), **weights), inputs


def block(inner=64, wide=256, last=64, side=0, add="t", window=SAME, also=""):
    """A 3x3, a 1x1 with a shortcut, and a 1x1. With a `side` the shortcut is a projection of that many channels."""
    shortcut = "p = Conv (t, project) u = Add (c, p)" if side else f"u = Add (c, {add})" if add else "u = Identity (c)"
    graph = f"""(float[n, 16, h, w] x) => ({"y, " if last else ""}z{also}) {{
        s = Conv (x, skip) t = Relu (s) k = Conv (t, enter) j = Relu (k)
        a = Conv <{window}> (j, middle, b) i = Relu (a) c = Conv (i, expand, bias) {shortcut} r = Relu (u)
        d = Conv (r, reduce) y = Relu (d) z = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r) }}"""
    weights = {
        "skip": filter_of(side or wide, 16, 1, 1),
        "enter": filter_of(inner, side or wide, 1, 1),
        "middle": filter_of(inner, inner, 3, 3),
        "b": normal(inner),
        "expand": filter_of(wide, inner, 1, 1),
        "bias": normal(wide),
        "project": filter_of(wide, side or 1, 1, 1),
        "reduce": filter_of(last or 1, wide, 1, 1),
    }
    return parse(graph, **weights), 16


# With the number of steps that the kernel does.
CASES = {
    "a residual": (layer(64, 64, then="u = Add (c, r) y = Relu (u)"), "fp16", 1),
    "rows of 64 bytes, and ragged results": (layer(32, 27, then="y = Mul (c, gate)"), "fp16", 1),
    "rows of 32 bytes": (layer(24, 32), "int8", 1),
    "several boxes": (layer(72, 96, window="pads = [0, 3, 2, 0]"), "bf16", 1),
    "dilated and oblong": (layer(16, 128, (2, 5), "pads = [2, 1, 0, 4], dilations = [3, 2]"), "tf32", 1),
    "groups": (layer(160, 160, groups=20, then="y = Add (c, r)"), "fp16", 1),
    "an image of cells": (layer(3, 32), "fp16", 1),
    "FP8": (layer(128, 32), "fp8", 1),
    "a block and the next": (block(), "fp16", 3),
    "a projection": (block(side=64), "fp16", 3),
    "a wide last link": (block(last=128), "bf16", 3),
    "a block in INT8": (block(), "int8", 3),
    "a narrow block in INT8": (block(32, 96, 20, side=32), "int8", 3),
    "a ragged link": (block(32, 75, 0, add=""), "fp16", 2),
    "the image is the residual": (block(64, 64, 0, add="j"), "fp16", 2),
}
FLAT = {
    name: CASES[name] for name in ("a residual", "rows of 64 bytes, and ragged results", "rows of 32 bytes", "groups")
} | {
    "uneven padding": (layer(72, 32, window="pads = [1, 0, 2, 1]"), "bf16", 1),
    "dilated": (layer(32, 32, window="pads = [2, 3, 2, 1], dilations = [2, 2]"), "fp16", 1),
}
NEAR_MISSES = {
    "a stride": (layer(32, 32, window=f"strides = [1, 2], {SAME}"), 0),
    "the first result is read again": (block(32, 32, 32, also=", i"), 1),
    "the first result is the residual": (block(32, 32, 0, add="i"), 1),
    "a first result of odd width": (block(24, 32, 0), 1),
}
# The largest gives each warpgroup several patches.
SIZES = [(1, 4, 5), (3, 21, 35), (20, 62, 79)]
NARROW_SIZES = [(1, 4, 5), (150, 18, 9), (299, 17, 11), (300, 18, 12)]


def build(case, precision, sizes, **options):
    model, channels = case
    shapes = [(n, channels, h, w) for n, h, w in sizes]
    if precision in ("int8", "fp8"):
        options |= {"calibration": [{"x": normal(4, *shapes[-1][1:])}], "calibration_method": "minmax"}
    return trivet.compile(model.SerializeToString(), precision=precision, shapes={"x": shapes}, **options)


def by_estimates(case, precision):
    return build(case, precision, [SIZES[0], SIZES[-1], SIZES[-1]], target="sm_90")


def steps_from_patches(engine):
    found = re.search(r"wgmma_patch\w+( in_previous_step)*", " ".join(step.tactic for step in engine.steps))
    return len(found[0].split()) if found else 0


def check(engine, case, precision, sizes):
    model, channels = case
    for n, h, w in sizes:
        inputs = {"x": normal(n, channels, h, w)}
        found = engine.run(inputs)
        for name, expected in onnxruntime_outputs(model, inputs).items():
            assert relative_error(found[name], expected) < TOLERANCES[precision], (name, n, h, w)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("name", CASES)
def test_it_is_right_at_every_size(name, tmp_path):
    case, precision, steps = CASES[name]
    engine = by_estimates(case, precision)
    assert steps_from_patches(engine) == steps
    engine.save(tmp_path / "engine")
    check(trivet.load(tmp_path / "engine"), case, precision, SIZES)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("name", FLAT)
def test_small_images_come_in_flat_patches(name, tmp_path):
    case, precision, _ = FLAT[name]
    engine = build(case, precision, [NARROW_SIZES[0], NARROW_SIZES[-1], NARROW_SIZES[-1]], target="sm_90")
    assert any(step.tactic.startswith("wgmma_patch_64x") for step in engine.steps)
    engine.save(tmp_path / "engine")
    check(trivet.load(tmp_path / "engine"), case, precision, NARROW_SIZES)


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("name", ["groups", "a projection"])
def test_estimates_choose_it_and_it_compiles_without_a_warning(name, caplog):
    caplog.set_level(1, "trivet")
    case, precision, steps = CASES[name]
    assert steps_from_patches(build(case, precision, [(128, 56, 56)] * 3, target="sm_90")) == steps
    assert "ptxas" not in caplog.text


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    case, steps = NEAR_MISSES[name]
    assert steps_from_patches(build(case, "fp16", [(128, 56, 56)] * 3, target="sm_90")) == steps


@pytest.mark.usefixtures("nvrtc")
def test_images_beyond_its_indices_are_left_to_the_plain_kernel():
    sizes = [(1, 64, 64), (1, 1024, 1024), (1, 8192, 8192)]
    assert steps_from_patches(build(layer(32, 32), "fp16", sizes, target="sm_90")) == 0
