"""3-D convolutions, which a GPU does as 2-D ones."""

import numpy as np
import pytest

import trivet
from onnx_helpers import normal, onnxruntime_outputs, parse, relative_error, steps_of

WEIGHTS = {
    "w": normal(16, 16, 3, 3, 3) / 20,
    "b": normal(16),
    "temporal": normal(16, 16, 3, 1, 1) / 7,
    "spatial": normal(16, 16, 1, 3, 3) / 12,
    "grouped": normal(12, 4, 2, 3, 1) / 5,
    "up": normal(16, 5, 4, 4, 4) / 10,
}
SAME = "pads = [1, 1, 1, 1, 1, 1]"
NETWORKS = {
    "residual block": f"""s = Conv <{SAME}> (x, w, b) t = Relu (s) u = Conv <pads = [0, 1, 1, 0, 1, 1]> (t, spatial)
        v = Conv <pads = [1, 0, 0, 1, 0, 0]> (u, temporal, b) z = Add (v, t) y = Relu (z)""",
    "groups": """y = Conv <group = 4, strides = [2, 1, 2], dilations = [2, 1, 1], pads = [2, 0, 0, 1, 1, 0]>
        (x, grouped)""",
    "norm and transposed": f"""s = Conv <{SAME}, strides = [2, 2, 2]> (x, w) t = InstanceNormalization (s, b, b)
        y = ConvTranspose <{SAME}, strides = [2, 2, 2]> (t, up)""",
}


def model_of(name, weights=WEIGHTS):
    return parse(f"(float[n, 16, d, h, w_] x) => (y) {{ {NETWORKS[name]} }}", **weights)


@pytest.mark.parametrize("precision", ["fp16", "tf32"])
@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.usefixtures("gpu")
def test_they_are_right_at_any_size_and_after_a_refit(name, precision, device):
    shapes = {"x": ((1, 16, 3, 4, 4), (2, 16, 6, 9, 10), (3, 16, 12, 20, 20))} if precision == "fp16" else None
    engine = trivet.compile(model_of(name).SerializeToString(), device=device, precision=precision, shapes=shapes)
    for weights in (WEIGHTS, {key: np.flip(array).copy() for key, array in WEIGHTS.items()}):
        engine.refit({weight.name: weights[weight.name] for weight in engine.weights})
        for shape in [(1, 16, 3, 4, 4), (2, 16, 6, 9, 10), (3, 16, 11, 20, 7)]:
            inputs = {"x": normal(*shape)}
            wanted = onnxruntime_outputs(model_of(name, weights), inputs)["y"]
            assert relative_error(engine.run(inputs)["y"], wanted) < 3e-3


@pytest.mark.usefixtures("nvrtc")
def test_a_block_takes_one_copy_and_a_kernel_for_each_convolution():
    shapes = {"x": ((1, 16, 3, 4, 4), (2, 16, 6, 9, 10), (3, 16, 12, 20, 20))}
    model = model_of("residual block").SerializeToString()
    steps = steps_of(trivet.compile(model, target="sm_90", precision="fp16", shapes=shapes))
    # The first and the last convert the input and the output.
    assert [step["tactic"] == "loop" for step in steps[1:-1]] == [True, False, False, False]


@pytest.mark.parametrize(("order", "copies"), [([0, 2, 3, 1], 0), ([0, 3, 2, 1], 1)])
def test_a_channels_last_output_is_written_in_place(order, copies, device):
    nodes = f"s = Conv (x, w) y = Transpose <perm = {order}> (s) z = Conv (s, w) u = ReduceMax (z)"
    model = parse(f"(float[2, 16, 5, 6] x) => (y, u) {{ {nodes} }}", w=normal(16, 16, 2, 2))
    engine, inputs = trivet.compile(model.SerializeToString(), device=device), {"x": normal(2, 16, 5, 6)}
    assert sum("node_of_y" in step["nodes"] for step in steps_of(engine)) == copies
    outputs = engine.run(inputs)
    for name, wanted in onnxruntime_outputs(model, inputs).items():
        assert relative_error(outputs[name], wanted) < 3e-3


def test_an_output_whose_shape_depends_on_the_image_waits_for_it(device):
    nodes = """c = Conv (x, w) t = Transpose <perm = [0, 2, 3, 1]> (c) m = ReduceMax <keepdims = 0> (c)
        g = Greater (m, zero) s = Where (g, tall, wide) y = Reshape (t, s)"""
    shapes = {"zero": np.float32(0), "tall": [24, 16], "wide": [12, 32]}
    model, inputs = (
        parse(f"(float[1, 8, 6, 4] x) => (y) {{ {nodes} }}", w=normal(16, 8, 1, 1), **shapes),
        {"x": normal(1, 8, 6, 4)},
    )
    found = trivet.compile(model.SerializeToString(), device=device).run(inputs)["y"]
    assert relative_error(found, onnxruntime_outputs(model, inputs)["y"]) < 3e-3
