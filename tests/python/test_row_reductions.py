"""Norms and softmaxes, which a GPU does in one kernel however they are written."""

import numpy as np
import pytest

from onnx_helpers import assert_same, compile_exact, normal, onnxruntime_outputs, parse, steps_of

FORMS = {
    "layer norm": "y = LayerNormalization (x, scale, shift)",
    "written out": """m = ReduceMean (x, last) d = Sub (x, m) q = Pow (d, two) v = ReduceMean (q, last)
        e = Add (v, tiny) s = Sqrt (e) n = Div (d, s) t = Mul (n, scale) y = Add (t, shift)""",
    "rms of a sum": """a = Add (x, shift) q = Mul (a, a) v = ReduceMean (q, last) e = Add (v, tiny) s = Sqrt (e)
        r = Reciprocal (s) n = Mul (r, a) y = Mul (scale, n)""",
    "softmax": "y = Softmax (x)",
    "log softmax": "y = LogSoftmax (x)",
    "over the largest": "a = Abs (x) m = ReduceMax (a, last) y = Div (x, m)",
}


def model_of(form, shape, length):
    weights = {"scale": normal(length, seed=1), "shift": normal(length, seed=2), "last": [-1]}
    weights |= {"two": np.float32(2), "tiny": np.float32(1e-5)}
    return parse(f"(float[{shape}] x) => (float[{shape}] y) {{ {FORMS[form]} }}", **weights)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("rows", "length"), [(3, 2), (67, 24), (5, 197), (1500, 768), (2, 8191), (1, 8192)])
def test_rows_of_any_length(device, form, rows, length):
    model, inputs = model_of(form, f"{rows}, {length}", length), {"x": normal(rows, length) + 3}
    engine = compile_exact(model, device)
    assert_same(engine.run(inputs), onnxruntime_outputs(model, inputs), rtol=1e-3, atol=1e-4)
    assert device == "cpu" or len(steps_of(engine)) == 1


def test_a_length_that_varies(device):
    model = model_of("softmax", "rows, length", 1)
    engine = compile_exact(model, device, shapes={"x": [(0, 0), (9, 100), (40, 700)]})
    for shape in [(0, 5), (5, 0), (1, 1), (9, 33), (40, 700)]:
        assert_same(engine.run({"x": normal(*shape)}), onnxruntime_outputs(model, {"x": normal(*shape)}))


@pytest.mark.parametrize("form", FORMS)
def test_a_gpu_needs_one_kernel(nvrtc, form):
    engine = compile_exact(model_of(form, "4, 9, 96", 96), None, target="sm_90")
    assert len(steps_of(engine)) == 1


def test_a_norm_of_channels_between_convolutions(device):
    nodes = """x = Conv (image, w) m = ReduceMean (x, channels) d = Sub (x, m) q = Mul (d, d)
        v = ReduceMean (q, channels) s = Sqrt (v) n = Div (d, s) y = Conv (n, w)"""
    graph = f"(float[2, 24, 5, 24] image) => (float[2, 24, 5, 24] y) {{ {nodes} }}"
    model, inputs = parse(graph, w=normal(24, 24, 1, 1), channels=[1]), {"image": normal(2, 24, 5, 24)}
    assert_same(compile_exact(model, device).run(inputs), onnxruntime_outputs(model, inputs), atol=1e-4)


def test_a_long_chain_is_cut_into_several_kernels(device, nvrtc):
    """In one kernel, its code would double with each link."""
    nodes = " ".join(f"m{i} = ReduceMax (x{i}, last) x{i + 1} = Sub (m{i}, x{i})" for i in range(24))
    model, inputs = parse(f"(float[5, 40] x0) => (x24) {{ {nodes} }}", last=[-1]), {"x0": normal(5, 40)}
    assert 4 <= len(steps_of(compile_exact(model, None, target="sm_90"))) <= 12
    assert_same(compile_exact(model, device).run(inputs), onnxruntime_outputs(model, inputs))


@pytest.mark.parametrize(("usual", "steps"), [(64, 4), (2048, 1)])
def test_short_rows_do_not_pay_for_the_longest(nvrtc, usual, steps):
    shapes = {"x": [(9, 1), (9, usual), (9, 8192)]}
    assert (
        len(steps_of(compile_exact(model_of("softmax", "9, length", 1), None, target="sm_90", shapes=shapes))) == steps
    )
