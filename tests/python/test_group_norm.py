"""Norms over an image's groups of channels leave it channels-last, and near misses keep their answers."""

import numpy as np
import pytest

import trivet
from onnx_helpers import assert_close, compile_exact, normal, onnxruntime_outputs, parse, relative_error, steps_of
from trt_helpers import build, new_network

WEIGHTS = {"w": normal(24, 24, 1, 1) / 5, "far": np.full(24, 300, np.float32), "gain": normal(24), "shift": normal(24)}
WEIGHTS |= {"four": normal(4), "five": normal(5), "two": normal(2), "each": normal(1, 1, 6 * 10 * 7)}
SHAPES = {"grouped": [0, 4, -1], "uneven": [0, 5, -1], "mixed": [-1, 2, 420], "turned": [0, 24, 7, 10], "last": [2]}
EXPORTED = "g = Reshape (c, grouped) n = InstanceNormalization (g, four, four) s = Shape (c) u = Reshape (n, s)"


def model_of(norm, sizes="2, 24, 10, 7"):
    graph = f"(float[{sizes}] x) => (y) {{ c = Conv (x, w, far) {norm} y = Conv (u, w) }}"
    return parse(graph, opset=21, **WEIGHTS, **SHAPES)


# Their groups, scales and biases.
NORMS = {
    EXPORTED: (4, "four", "four"),
    "u = GroupNormalization <num_groups = 4> (c, gain, shift)": (4, "gain", "shift"),
    "u = InstanceNormalization (c, gain, shift)": (24, "gain", "shift"),
}


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("sizes", ["2, 24, 10, 7", "n, 24, h, w"])
def test_a_norm_of_an_image_far_from_zero(device, norm, sizes):
    groups, *names = NORMS[norm]
    gain, shift = (np.repeat(WEIGHTS[name], 24 // len(WEIGHTS[name]))[:, None] for name in names)
    x, w = normal(2, 24, 10, 7), np.float64(WEIGHTS["w"][..., 0, 0])
    grouped = (w @ x.reshape(2, 24, -1)).reshape(2, groups, -1)
    standard = (grouped - grouped.mean(2, keepdims=True)) / np.sqrt(grouped.var(2, keepdims=True) + 1e-5)
    expected = (w @ (standard.reshape(2, 24, -1) * gain + shift)).reshape(x.shape)
    assert relative_error(compile_exact(model_of(norm, sizes), device).run({"x": x})["y"], expected) < 1e-4


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("norm", NORMS)
def test_no_copy_of_the_image_is_stored(norm):
    engine = trivet.compile(
        model_of(norm, "1, 24, 64, 64").SerializeToString(),
        target="sm_90",
        precision="fp16",
        output_formats={"y": "fp16"},
    )
    assert len(steps_of(engine)) <= 9
    assert trivet.inspect(engine)["memory"]["activations"][0] < 2.2 * 24 * 64 * 64 * 2


@pytest.mark.usefixtures("on_fake_gpu")
@pytest.mark.parametrize("groups", [1, 4])
def test_nor_by_tensorrt_s_layer(groups):
    builder, network = new_network()

    def convolved(image):
        return network.add_convolution_nd(image, 24, (1, 1), WEIGHTS["w"]).get_output(0)

    image = convolved(network.add_input("x", trivet.float32, (1, 24, 64, 64)))
    gain = network.add_constant((1, 24, 1, 1), WEIGHTS["gain"]).get_output(0)
    norm = network.add_normalization_v2(image, gain, gain, 0b1100)
    norm.num_groups = groups
    network.mark_output(convolved(norm.get_output(0)))
    network.get_output(0).dtype = trivet.float16
    assert build(builder, network, trivet.BuilderFlag.FP16).device_memory_size_v2 < 2.2 * 24 * 64 * 64 * 2


@pytest.mark.parametrize(
    "norm",
    [
        "g = Reshape (c, uneven) n = InstanceNormalization (g, five, five) s = Shape (c) u = Reshape (n, s)",
        "g = Reshape (c, mixed) n = InstanceNormalization (g, two, two) s = Shape (c) u = Reshape (n, s)",
        "g = Reshape (c, grouped) n = InstanceNormalization (g, four, four) u = Reshape (n, turned)",
        "g = Reshape (c, grouped) n = Mul (g, each) s = Shape (c) u = Reshape (n, s)",
        "g = Reshape (c, grouped) m = ReduceMax (g, last) n = Sub (g, m) s = Shape (c) u = Reshape (n, s)",
        "g = Reshape (c, grouped) n = Softmax <axis = 1> (g) s = Shape (c) u = Reshape (n, s)",
    ],
)
def test_near_misses(device, norm):
    model = model_of(norm)
    assert_close(compile_exact(model, device), model, {"x": normal(2, 24, 10, 7)})


@pytest.mark.parametrize("image", [(40, 33), (5, 14, 19)])
def test_a_global_pool_of_a_large_image(device, image):
    graph = f"(float{[2, 8, *image]} x) => (y) {{ c = Conv (x, w) y = GlobalAveragePool (c) }}"
    model, inputs = parse(graph, w=normal(8, 8, *[1] * len(image))), {"x": normal(2, 8, *image) + 1}
    found = trivet.compile(model.SerializeToString(), device=device, precision="fp16").run(inputs)["y"]
    assert relative_error(found, onnxruntime_outputs(model, inputs)["y"]) < 2e-3
