"""Large loops that pad, join or transpose, which the CPU cuts into boxes and keeps out of its interpreter."""

import gc

import numpy as np
import pytest

import trivet
from onnx_helpers import normal, parse

CONSTANTS = {
    "pads": np.array([0, 2, -3, 0, 1, 4]),
    "fill": np.float32(7),
    "one": np.array([1]),
    "two": np.array([2]),
    "end": np.array([999]),
}
CASES = {
    "padded": (
        "r = Relu(x) y = Pad(r, pads, fill)",
        lambda x: np.pad(np.maximum(x, 0)[:, :, 3:], [(0, 0), (2, 1), (0, 4)], constant_values=7),
    ),
    "joined": ("n = Neg(x) y = Concat<axis = 1>(x, n, x)", lambda x: np.concatenate([x, -x, x], 1)),
    "strided, joined and transposed": (
        "s = Slice(x, one, end, two, two) a = Abs(x) j = Concat<axis = 2>(s, a) y = Transpose<perm = [1, 2, 0]>(j)",
        lambda x: np.concatenate([x[:, :, 1::2], np.abs(x)], 2).transpose(1, 2, 0),
    ),
}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", CASES)
def test_they_are_exact_at_each_shape(name, threads, monkeypatch, capfd):
    monkeypatch.setenv("TRIVET_CPU_STEP_TIMES", "1")
    nodes, expected = CASES[name]
    model = parse(f"(float[3, h, w] x) => (float[a, b, c] y) {{ {nodes} }}", **CONSTANTS).SerializeToString()
    engine = trivet.compile(model, device="cpu", threads=threads, shapes={"x": [(3, 9, 9), (3, 99, 99), (3, 300, 300)]})
    for shape in [(3, 150, 221), (3, 41, 40)]:
        x = normal(*shape)
        np.testing.assert_array_equal(engine.run({"x": x})["y"], expected(x), strict=True)
    del engine
    gc.collect()
    times = capfd.readouterr().err
    assert " loop: " in times
    assert "interpreted" not in times
