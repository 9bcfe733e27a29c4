"""FP16 and BF16, and what stays in FP32 so that they are safe. A CPU rounds the layers that are named."""

import logging

import ml_dtypes
import numpy as np
import pytest

import trivet
from onnx_helpers import normal, onnxruntime_outputs, parse, precisions_of, relative_error, steps_of

LOWEST = np.finfo(np.float32).min
EYE = np.eye(16, dtype=np.float32)


def narrow(model, device, precision="fp16", layers=None, **options):
    if device == "cpu":
        precision, layers = "fp32", {"*": precision} | (layers or {})
    return trivet.compile(
        model.SerializeToString(), device=device, precision=precision, layer_precisions=layers, **options
    )


def error_of(engine, model, inputs):
    got, want = engine.run(inputs)["y"], onnxruntime_outputs(model, inputs)["y"]
    assert np.isfinite(got).all()
    return relative_error(got.astype(np.float64), want.astype(np.float64))


def rows(body, output="float[8, 16] y", more_inputs="", **weights):
    return parse(f"(float[8, 16] x{more_inputs}) => ({output}) {{ {body} }}", **weights)


def chain(first=1.0, second=1.0):
    body = "[first] a = MatMul (x, w)  [relu] b = Relu (a)  [second] y = MatMul (b, v)"
    return rows(body, w=normal(16, 16) * np.float32(first), v=normal(16, 16, seed=1) * np.float32(second))


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_operands_are_rounded_and_sums_are_not(device, precision, dtype):
    x, w = normal(8, 16), normal(16, 16)
    engine = narrow(rows("[product] y = MatMul (x, w)", w=w), device, precision)
    assert precisions_of(engine)["product"] == np.dtype(dtype).name
    want = x.astype(dtype).astype(np.float32) @ w.astype(dtype).astype(np.float32)
    assert relative_error(engine.run({"x": x})["y"], want) < 1e-5 < 1e-4 < relative_error(x @ w, want)


@pytest.mark.parametrize("raised", ["fp32", "tf32", "bf16"])
@pytest.mark.parametrize("level", [0, 3])
def test_a_raised_product_gets_what_would_have_overflowed(device, raised, level):
    model, inputs = chain(first=1000), {"x": normal(8, 16) * 1000}
    assert not np.isfinite(narrow(model, device, optimization_level=level).run(inputs)["y"]).all()
    engine = narrow(model, device, layers={"second": raised}, optimization_level=level)
    assert precisions_of(engine)["first"] == "float16"
    assert error_of(engine, model, inputs) < 1e-2


def test_a_value_stays_unrounded_though_a_narrow_product_reads_it_too(device):
    body = "a = MatMul (x, w)  [wide] y = MatMul (a, e)  z = MatMul (a, w)"
    w, x = normal(16, 16).astype(np.float16).astype(np.float32), normal(8, 16).astype(np.float16).astype(np.float32)
    engine = narrow(rows(body, "float[8, 16] y, float[8, 16] z", w=w, e=EYE), device, layers={"wide": "fp32"})
    assert relative_error(engine.run({"x": x})["y"], x @ w) < 1e-5


SWELLING = {
    "a square": "b = Mul (a, a)  y = ReduceMean (b, last)",
    "a power": "b = Pow (a, two)  y = ReduceSum (b, last)",
    "a square that is read twice": "b = Mul (a, a)  c = ReduceMax (b, last)  d = ReduceMean (b, last)  y = Add (c, d)",
    "an exponential": "b = Div (a, thirty)  c = Exp (b)  d = ReduceSum (c, last)  y = Log (d)",
    "a dot product": "c = MatMul (x, v)  b = Mul (a, c)  y = ReduceSum (b, last)",
    "a length": "c = MatMul (x, v)  b = Mul (a, a)  d = Mul (c, c)  e = Add (b, d)  y = Sqrt (e)",
    "a norm": "y = LayerNormalization (a, ones)",
    "a sum": "b = Mul (a, thirty)  c = Abs (b)  y = ReduceSum (c, last)",
}


@pytest.mark.parametrize("body", SWELLING.values(), ids=SWELLING)
def test_what_swells_on_its_way_to_a_sum_is_wide(device, body):
    constants = {"last": [-1], "two": np.float32(2), "thirty": np.float32(30), "ones": np.ones(16, np.float32)}
    model = rows(f"[product] a = MatMul (x, w)  {body}", "float[8, ?] y", w=EYE * 300, v=EYE * 500, **constants)
    engine = narrow(model, device)
    assert precisions_of(engine)["product"] == "float16"
    assert error_of(engine, model, {"x": normal(8, 16)}) < 5e-3


def test_a_sigmoid_before_a_sum_does_not_widen_what_is_stored(device):
    body = "a = MatMul (x, w)  s = Sigmoid (a)  b = Mul (a, s)  m = ReduceMean (b, last)  y = Mul (b, m)"
    engine = narrow(rows(body, w=normal(16, 16), last=[-1]), device)
    assert steps_of(engine)[-1]["precision"] == "float16"


MASKS = {
    "Where": "m = Where (keep, s, mask)",
    "Add": "b = Where (keep, zero, mask)  m = Add (s, b)",
    "Mul": "k = Cast <to = 1> (keep)  d = Sub (one, k)  b = Mul (d, mask)  m = Add (s, b)",
}


@pytest.mark.parametrize("mask", [LOWEST, -1e9])
@pytest.mark.parametrize("body", MASKS.values(), ids=MASKS)
def test_a_fully_masked_row_is_as_in_fp32(device, body, mask, caplog):
    body = f"t = Transpose (x)  s = MatMul (x, t)  {body}  p = Softmax (m)  [values] y = MatMul (p, x)"
    constants = {"mask": np.float32(mask), "zero": np.float32(0), "one": np.float32(1)}
    model = rows(body, more_inputs=", bool[8, 8] keep", **constants)
    keep = np.tril(np.ones((8, 8), bool), -1)
    with caplog.at_level(logging.WARNING, "trivet"):
        engine = narrow(model, device)
    assert "FP16 cannot hold a constant of" in caplog.text
    assert precisions_of(engine)["values"] == "float16"
    assert error_of(engine, model, {"x": normal(8, 16) / 2, "keep": keep}) < 5e-3


def test_scores_may_pass_the_range_before_they_are_scaled(device):
    body = "t = Transpose (x)  s = MatMul (x, t)  m = Div (s, d)  p = Softmax (m)  y = MatMul (p, x)"
    model = rows(body, d=np.float32(50000))
    assert error_of(narrow(model, device), model, {"x": normal(8, 16) * 100}) < 5e-3


UNFIT = {
    "a filter": ("[it] a = MatMul (x, huge)  r = Relu (a)  y = MatMul (r, w)", 1e6),
    "a filter that would vanish": ("[it] a = MatMul (x, huge)  r = Relu (a)  y = MatMul (r, w)", 1e-9),
    "a folded scale": ("[it] a = MatMul (x, w)  b = Mul (a, c)  r = Relu (b)  y = MatMul (r, w)", 1e6),
    "a factor": ("a = MatMul (x, w)  r = Relu (a)  [it] b = Mul (r, c)  y = MatMul (b, w)", 1e6),
    "a divisor": ("a = MatMul (x, w)  r = Relu (a)  [it] b = Div (r, c)  y = MatMul (b, w)", 1e-9),
    "a fill": ("a = MatMul (x, w)  l = Less (a, x)  [it] b = Where (l, a, c)  y = MatMul (b, w)", -1e9),
    "a lower bound": ("a = MatMul (x, w)  [it] b = Max (a, c)  y = MatMul (b, w)", 1e6),
    "a table": ("i = ArgMax <axis = 1, keepdims = 0> (x)  [it] b = Gather (huge, i)  y = MatMul (b, w)", 1e6),
    "a border": ("a = MatMul (x, w)  [it] b = Pad (a, pads, c)  y = MatMul (b, w)", 1e9),
    "an epsilon": ("a = MatMul (x, w)  r = Relu (a)  [it] b = Add (r, c)  l = Log (b)  y = Div (l, b)", 1e-12),
}


@pytest.mark.parametrize(("body", "number"), UNFIT.values(), ids=UNFIT)
def test_a_constant_that_does_not_fit_is_handled_and_reported(device, body, number, caplog):
    w, number = np.round(normal(16, 16) * 4), np.float32(number)
    model = rows(body, w=w, huge=w * number, c=number, pads=[1, 0, -1, 0])
    with caplog.at_level(logging.WARNING, "trivet"):
        engine = narrow(model, device)
    assert 'FP16 cannot hold a constant of "it' in caplog.text
    assert error_of(engine, model, {"x": np.round(normal(8, 16) * 4)}) < 5e-3


def test_constants_that_fit_change_nothing(device, caplog):
    body = """[first] a = MatMul (x, largest)  b = Clip (a, lowest, highest)  c = Mul (b, small)  r = Relu (c)
              [second] y = MatMul (r, w)"""
    model = rows(body, largest=EYE * 65504, lowest=LOWEST, highest=-LOWEST, small=np.float32(1e-4), w=normal(16, 16))
    with caplog.at_level(logging.WARNING, "trivet"):
        engine = narrow(model, device)
    assert not caplog.text
    assert precisions_of(engine)["first"] == precisions_of(engine)["second"] == "float16"
    assert error_of(engine, model, {"x": normal(8, 16) / 8}) < 5e-3


def test_bf16_holds_what_fp16_cannot(device):
    engine = narrow(chain(first=1e6), device, "bf16")
    assert precisions_of(engine)["first"] == precisions_of(engine)["second"] == "bfloat16"
    assert error_of(engine, chain(first=1e6), {"x": normal(8, 16)}) < 2e-2


@pytest.mark.parametrize(
    ("body", "output"),
    [("i = Cast <to = 7> (t)  y = Cast <to = 1> (i)", 0), ("y = Sin (t)", 1e-3)],
    ids=["index", "angle"],
)
def test_positions_are_not_stored_in_16_bits(device, body, output):
    model = rows(
        f"a = MatMul (x, w)  b = Add (a, c)  t = Transpose (b)  {body}", "float[16, 8] y", w=EYE, c=np.float32(5001)
    )
    assert error_of(narrow(model, device), model, {"x": np.round(normal(8, 16) * 4)}) <= output


def test_a_shallow_product_that_makes_angles_stays_wide(device):
    model = parse("(float[8, 1] x) => (float[8, 16] y) { a = MatMul (x, w)  y = Cos (a) }", w=normal(1, 16) / 8)
    engine = narrow(model, device)
    assert error_of(engine, model, {"x": np.arange(4001, 4009, dtype=np.float32)[:, None]}) < 1e-3


def test_sampling_coordinates_are_not_stored_in_16_bits(device):
    graph = """(float[1, 1, 2, 4096] image, float[8, 16] x) => (float[1, 1, 8, 8] y) {
        a = MatMul (x, w)
        b = Add (a, third)
        t = Transpose (b)
        grid = Reshape (t, shape)
        y = GridSample (image, grid)
    }"""
    model = parse(graph, w=EYE / 32, third=np.float32(1 / 3), shape=[1, 8, 8, 2])
    inputs = {"image": normal(1, 1, 2, 4096), "x": np.round(normal(8, 16) * 4)}
    assert error_of(narrow(model, device), model, inputs) < 2e-3


@pytest.mark.parametrize(("inner", "dtype"), [("fp16", "float16"), ("fp32", "float32")])
def test_products_inside_a_loop_are_narrow(device, inner, dtype):
    body = """[loop] y = Loop (turns, , x) <body = f (int64 i, bool go, float[8, 16] h) => (bool on, float[8, 16] t) {
        on = Identity (go)
        [inner] a = MatMul (h, w)
        t = Tanh (a)
    }>"""
    model = rows(body, turns=np.int64(3), w=normal(16, 16) / 4)
    engine = narrow(model, device, layers={"loop": "fp16", "inner": inner})
    assert precisions_of(engine)["inner"] == dtype
    assert error_of(engine, model, {"x": normal(8, 16)}) < 5e-3


def test_an_fp16_fallback_leaves_an_int8_chain_as_it_is(nvrtc, caplog):
    graph = """(float[1, 32, 8, 8] x) => (float[1, 32, 8, 8] y) {
        a = Conv (x, w)
        r = Relu (a)
        b = Conv (r, w)
        s = Add (b, r)
        y = Conv (s, w)
    }"""
    model = parse(graph, w=normal(32, 32, 1, 1) / 1000).SerializeToString()
    options = {"target": "sm_90", "tensor_ranges": {"x": 4, "r": 1e-3, "s": 1e-3}}
    with caplog.at_level(logging.WARNING, "trivet"):
        alone, with_fp16 = (trivet.compile(model, precision=each, **options) for each in ("int8", "best"))
    assert steps_of(alone) == steps_of(with_fp16)
    assert not caplog.text


def test_a_cast_that_is_no_longer_needed_keeps_the_arithmetic_before_it(device):
    body = "[join] c = Concat <axis = 1> (a, b)  s = Mul (c, c)  y = Cast <to = 1> (s)  mean = ReduceMean (s)"
    model = parse(f"(float16[2, 3] a, float16[2, 5] b) => (y, mean) {{ {body} }}")
    engine = trivet.compile(model.SerializeToString(), device=device, layer_precisions={"join": "fp16"})
    assert error_of(engine, model, {"a": normal(2, 3).astype(np.float16), "b": normal(2, 5).astype(np.float16)}) < 1e-3


def test_naming_a_product_leaves_other_readers_of_its_operand_exact(device):
    body = "r = Relu (x)  [product] p = MatMul (r, w)  y = Add (r, b)"
    model = rows(body, "p, y", w=normal(16, 16), b=normal(16))
    engine = trivet.compile(model.SerializeToString(), device=device, layer_precisions={"product": "fp16"})
    assert error_of(engine, model, {"x": normal(8, 16)}) == 0
