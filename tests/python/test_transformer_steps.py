"""What lies between a transformer's products takes few steps, and near misses keep their answers."""

import re

import numpy as np
import pytest

import trivet
from onnx_helpers import (
    assert_close,
    compile_exact,
    normal,
    onnxruntime_outputs,
    parse,
    precisions_of,
    relative_error,
    steps_of,
)

X = {"x": normal(2, 6, 32)}
WEIGHTS = {"w": normal(32, 32, seed=1) / 6, "b": normal(32), "gain": normal(32, seed=2), "each_row": normal(12, 1)}
WEIGHTS |= {"narrow": normal(16, 4)}
SHAPES = {"flat": [12, 32], "back": [2, 6, 32], "other": [6, 2, 32], "split": [2, 12, 16]}


def model_of(nodes, outputs="y"):
    return parse(f"(float[2, 6, 32] x) => ({outputs}) {{ {nodes} }}", **WEIGHTS, **SHAPES)


@pytest.mark.parametrize(
    ("nodes", "outputs", "steps"),
    [
        ("g = Gemm (f, w, b) r = Reshape (g, back) t = Tanh (r) y = Add (t, x)", "y", 1),
        ("g = Gemm (f, w, b) r = Reshape (g, other) y = Tanh (r)", "y", 1),
        ("g = Gemm (f, w, b) r = Reshape (g, split) y = Tanh (r)", "y", 2),
        ("g = Gemm (f, w, each_row) r = Reshape (g, back) y = Tanh (r)", "y", 2),
        ("g = Gemm (f, w, b) r = Reshape (g, back) y = Tanh (r)", "y, g", 2),
    ],
)
def test_an_epilogue_reaches_past_the_reshapes_round_a_gemm(nodes, outputs, steps):
    model = model_of(f"f = Reshape (x, flat) {nodes}", outputs)
    engine = compile_exact(model, "cpu")
    assert_close(engine, model, X)
    assert len(steps_of(engine)) == steps


@pytest.mark.parametrize("name", ["x", "f"])
def test_a_range_may_be_given_on_either_side_of_the_flattening(name):
    model = model_of("f = Reshape (x, flat) g = Gemm (f, w, b) r = Reshape (g, back) y = Tanh (r)")
    engine = trivet.compile(model.SerializeToString(), device="cpu", precision="int8", tensor_ranges={name: 4.0})
    assert precisions_of(engine)["node_of_g"] == "int8"
    assert relative_error(engine.run(X)["y"], onnxruntime_outputs(model, X)["y"]) < 0.05


@pytest.mark.parametrize(
    ("target", "taken"),
    [
        ("t = Constant <value_ints = [5, -1, 32]> ()", False),
        ("n = NonZero (s) h = Shape (n) t = Concat <axis = 0> (h, depth)", True),
    ],
)
def test_a_branch_keeps_the_sizes_of_its_own_reshape(target, taken):
    graph = f"""(float[a, b, 32] x, bool taken, float[k] s) => (y) {{
        f = Reshape (x, flat)
        y = If (taken) <
            then_branch = first () => (float[?, ?, ?] u) {{ g = Gemm (f, w) {target} u = Reshape (g, t) }},
            else_branch = second () => (float[?, ?, ?] v) {{ v = Neg (x) }}>
    }}"""
    model = parse(graph, w=WEIGHTS["w"], flat=[-1, 32], depth=[32])
    assert_close(compile_exact(model, "cpu"), model, X | {"taken": np.array(taken), "s": np.ones(12, np.float32)})


def test_a_product_reads_a_reshaped_output_and_does_not_compute_it_again(device, nvrtc):
    model = model_of("f = Reshape (x, flat) g = MatMul (f, w) r = Reshape (g, split) y = MatMul (r, narrow)", "y, r")
    assert_close(compile_exact(model, device), model, X)
    steps = steps_of(compile_exact(model, None, target="sm_90"))
    assert ["node_of_g" in step["nodes"] for step in steps] == [True, False]


BLOCK = "n = LayerNormalization (x, gain) p = MatMul (n, w) s = Add (p, n) "


@pytest.mark.parametrize(
    ("precision", "tail", "outputs", "stored"),
    [
        ("fp16", "y = LayerNormalization (s, gain)", "y", "float16"),
        ("fp16", "m = LayerNormalization (s, gain) y = Sin (m)", "y", "float32"),  # An angle needs its digits.
        ("bf16", "y = LayerNormalization (s, gain)", "y", "float32"),
        ("fp8", "y = LayerNormalization (s, gain)", "y", "float32"),
    ],
)
def test_one_kernel_makes_a_norm_for_a_product_and_a_residual(nvrtc, why_no_gpu, precision, tail, outputs, stored):
    model = model_of(BLOCK + tail, outputs)
    options = {"calibration": [X]} if precision == "fp8" else {}
    options |= {"target": "sm_90"} if why_no_gpu else {"device": "cuda"}
    engine = trivet.compile(model.SerializeToString(), precision=precision, **options)
    norm, product, reader = steps_of(engine)
    assert norm["tactic"] == "loop" != product["tactic"]
    assert reader["precision"] == stored
    if not why_no_gpu:
        limit = {"fp16": 2e-3, "bf16": 2e-2, "fp8": 0.1}[precision]
        assert relative_error(engine.run(X)["y"], onnxruntime_outputs(model, X)["y"]) < limit


def test_a_quantised_copy_is_made_beside_the_norm(device):
    model = model_of(BLOCK + "y = Identity (s)")
    engine = trivet.compile(model.SerializeToString(), device=device, precision="int8", calibration=[X])
    assert len(steps_of(engine)) == (2 if device == "cuda" else 5)
    assert relative_error(engine.run(X)["y"], onnxruntime_outputs(model, X)["y"]) < 0.05


@pytest.mark.parametrize("second", ["fp16", "fp32"])
def test_a_cache_in_fp16_is_extended_by_one_copy(nvrtc, second):
    nodes = "present = Concat <axis = 1> (past, new) t = Transpose <perm = [0, 2, 1]> (present) y = MatMul (q, t)"
    model = parse(f"(float[2, 40, 32] past, float[2, 8, 32] new, float[2, 1, 32] q) => (y, present) {{ {nodes} }}")
    formats = {"input_formats": {"past": "fp16", "new": second}, "output_formats": {"present": "fp16"}}
    engine = trivet.compile(model.SerializeToString(), target="sm_90", precision="fp16", **formats)
    copies = [step for step in steps_of(engine) if "node_of_y" not in step["nodes"]]
    assert len(copies) == (1 if second == "fp16" else 2)


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8", "fp8"])
@pytest.mark.parametrize(("depth", "channels"), [(48, 5), (6160, 45)])
def test_few_rows(nvrtc, why_no_gpu, monkeypatch, precision, depth, channels):
    monkeypatch.setenv("TRIVET_CHECK_TACTICS", "all")
    nodes = "a = Relu (x) p = MatMul (a, w) q = Add (p, b) s = Add (q, r) y = Mul (s, half)"
    weights = {"w": normal(depth, channels) / depth**0.5, "b": normal(channels), "half": normal(1)}
    model = parse(f"(float[n, {depth}] x, float[n, {channels}] r) => (y) {{ {nodes} }}", **weights)
    runs = [{"x": normal(rows, depth), "r": normal(rows, channels, seed=1)} for rows in (1, 3, 8, 13)]
    options = {"target": "sm_90"} if why_no_gpu else {"device": "cuda"}
    options |= {"calibration": runs, "calibration_method": "minmax"} if "8" in precision else {}
    shapes = {name: [runs[i][name].shape for i in (0, 1, 3)] for name in runs[0]}
    engine = trivet.compile(model.SerializeToString(), precision=precision, shapes=shapes, **options)
    assert not why_no_gpu or any("few_rows" in str(step) for step in steps_of(engine))
    for inputs in [] if why_no_gpu else runs:
        limit = {"fp16": 2e-3, "bf16": 2e-2}.get(precision, 0.1)
        assert relative_error(engine.run(inputs)["y"], onnxruntime_outputs(model, inputs)["y"]) < limit


@pytest.mark.parametrize("tokens", [None, 2_000_000])
def test_attention_is_never_timed_at_a_size_that_takes_long(nvrtc, driver, caplog, tokens):
    caplog.set_level("DEBUG", "trivet")
    nodes = "t = Transpose (k) p = MatMul (q, t) w = Softmax (p) y = MatMul (w, k)"
    model = parse(f"(float[n, 8] q, float[m, 8] k) => (y) {{ {nodes} }}")
    shapes = tokens and {name: [(1, 8), (tokens, 8), (tokens, 8)] for name in "qk"}
    engine = trivet.compile(model.SerializeToString(), device="cuda", precision="fp16", shapes=shapes)
    assert any(step.tactic.startswith("attention") for step in engine.steps)
    timed = [int(size) for size in re.findall(r"Timed .*? keys=(\d+)", caplog.text)]
    assert timed and max(timed) < 200_000


@pytest.mark.parametrize(
    ("precision", "tail", "stored"),
    [
        (["fp8", "fp16"], "u = Identity (s)", "float16"),
        (["fp8", "fp16"], "u = Mul (s, huge)", "float32"),
        (["fp8"], "u = Identity (s)", "float32"),
    ],
)
def test_a_residual_beside_an_8_bit_product_has_the_other_layers_type(nvrtc, precision, tail, stored):
    nodes = f"""n = LayerNormalization (x, gain) p = MatMul (n, w) s = Add (p, n) {tail}
        [reader] y = ReduceMax (u) t = Transpose <perm = [0, 2, 1]> (x) z = MatMul (x, t)"""
    model = parse(f"(float[2, 6, 32] x) => (y, z) {{ {nodes} }}", **WEIGHTS, huge=np.float32(1e30))
    engine = trivet.compile(model.SerializeToString(), target="sm_90", precision=precision, calibration=[X])
    assert precisions_of(engine)["reader"] == stored
