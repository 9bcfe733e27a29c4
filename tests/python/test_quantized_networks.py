"""Quantised models reach the 8-bit kernels, and mean what ONNX says.

Scales are powers of two, so every float in a model is exact, and unoptimised ONNX Runtime has the one right answer.
"""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import trivet
from onnx_helpers import assert_same, compile_exact, onnxruntime_outputs

E4M3 = ml_dtypes.float8_e4m3fn
ZERO_POINTS = [np.int8(0), np.int8(-128), np.int8(7), np.uint8(0), np.uint8(128), np.uint8(101)]


class Writer:
    def __init__(self, seed=0, **inputs):
        self.random = np.random.default_rng(seed)
        self.inputs = {
            name: (self.random.integers(-64, 64, shape) / 16).astype(np.float32) for name, shape in inputs.items()
        }
        self.nodes, self.weights = [], {}

    def constant(self, value, name=None):
        name = name or f"c{len(self.weights)}"
        self.weights[name] = np.asarray(value)
        return name

    def op(self, kind, *inputs, **attributes):
        name = f"{kind}{len(self.nodes)}"
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def grid(self, zero_point, scale=1 / 16):
        return self.constant(np.float32(scale)), self.constant(zero_point)

    def round_trip(self, x, grid, **attributes):
        return self.op("DequantizeLinear", self.op("QuantizeLinear", x, *grid, **attributes), *grid, **attributes)

    def filter(self, shape, axis=0, zero_point=None):
        zero_point = np.int8(0) if zero_point is None else zero_point
        levels = (self.random.integers(-6, 7, shape) + np.clip(float(zero_point), -100, 200)).astype(zero_point.dtype)
        scales = (2.0 ** self.random.integers(-7, -4, shape[axis])).astype(np.float32)
        return self.op("DequantizeLinear", levels, scales, np.full(shape[axis], zero_point), axis=axis)

    def conv(self, x, inputs, outputs, size=3, zero_point=None, **attributes):
        weights = self.filter((outputs, inputs, size, size), 0, zero_point)
        bias = (self.random.integers(-32, 32, outputs) / 64).astype(np.float32)
        return self.op("Conv", x, weights, bias, pads=[size // 2] * 4, **attributes)

    def model(self, *outputs):
        inputs = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape) for name, x in self.inputs.items()
        ]
        weights = [numpy_helper.from_array(value, name) for name, value in self.weights.items()]
        graph = helper.make_graph(
            self.nodes, "g", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], weights
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def check(writer, device, *outputs):
    """Returns the engine once its answer is exactly right."""
    model = writer.model(*outputs)
    engine = compile_exact(model, device)
    assert_same(engine.run(writer.inputs), onnxruntime_outputs(model, writer.inputs), rtol=0, atol=0)
    return engine


def narrow_products(engine):
    def is_tuned_product(step):
        if step.tactic == "in_previous_step":
            return step.name.startswith("Conv")
        return step.tactic.startswith(("wgmma", "mma", "few_rows", "direct", "pooled_stem"))

    return [step for step in engine.steps if is_tuned_product(step) and "8" in step.precision]


def residual_network(writer, zero_point):
    def quantized(x):
        return writer.round_trip(x, writer.grid(zero_point))

    grid = writer.grid(zero_point)
    x = writer.round_trip(writer.op("Relu", writer.conv(quantized("x"), 3, 32, 7, strides=[2, 2])), grid)
    x = writer.round_trip(writer.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), grid)
    y = quantized(writer.op("Relu", writer.conv(x, 32, 40)))
    x = quantized(writer.op("Relu", writer.op("Add", writer.conv(y, 40, 32, 1), x)))
    y = quantized(writer.op("Add", quantized(writer.conv(x, 32, 32)), x))
    y = writer.op("Flatten", quantized(writer.op("GlobalAveragePool", y)))
    return writer.op("Gemm", y, writer.filter((10, 32)), transB=1)


@pytest.mark.parametrize("zero_point", ZERO_POINTS, ids=repr)
def test_a_residual_network(device, zero_point):
    writer = Writer(x=(2, 3, 16, 16))
    engine = check(writer, device, residual_network(writer, zero_point))
    assert len(narrow_products(engine)) == 5
    if zero_point not in (7, 101):  # Those take a step to pad with.
        assert len(engine.steps) <= 9


@pytest.mark.parametrize("zero_point", ZERO_POINTS, ids=repr)
def test_weights_with_zero_points(device, zero_point):
    writer = Writer(x=(1, 20, 5, 6), rows=(2, 7, 33))
    image = writer.conv(writer.round_trip("x", writer.grid(np.uint8(90))), 20, 9, zero_point=zero_point)
    rows = writer.op(
        "MatMul", writer.round_trip("rows", writer.grid(np.int8(-3))), writer.filter((33, 12), 1, zero_point)
    )
    assert len(narrow_products(check(writer, device, image, rows))) >= 2


def test_float_weights_that_the_model_quantises(device):
    writer = Writer(x=(5, 48))
    weights = (writer.random.integers(-300, 300, (24, 48)) / 512).astype(np.float32)
    grid = writer.constant(np.full(24, 1 / 256, np.float32)), writer.constant(np.zeros(24, np.int8))
    transposed = writer.op("Transpose", writer.round_trip(weights, grid, axis=0))
    y = writer.op("MatMul", writer.round_trip("x", writer.grid(np.int8(0))), transposed)
    assert len(narrow_products(check(writer, device, y))) == 1


@pytest.mark.parametrize("zero_point", [np.int8(-128), np.uint8(77)], ids=repr)
def test_movement_stays_in_eight_bits(device, zero_point):
    writer = Writer(x=(1, 16, 6, 6), y=(1, 16, 6, 6))
    grid = writer.grid(zero_point)
    joined = writer.op("Concat", writer.round_trip("x", grid), writer.round_trip("y", grid), axis=1)
    padded = writer.op("Pad", joined, np.array([0, 0, 1, 2, 0, 0, 2, 1]))
    pooled = writer.op("MaxPool", writer.op("Transpose", padded, perm=[0, 1, 3, 2]), kernel_shape=[2, 2])
    assert len(narrow_products(check(writer, device, writer.conv(pooled, 32, 8)))) == 1


def test_summed_convolutions_keep_their_own_scales(device):
    writer = Writer(x=(1, 16, 4, 4), y=(1, 32, 4, 4))
    first = writer.conv(writer.round_trip("x", writer.grid(np.int8(0))), 16, 8)
    second = writer.conv(writer.round_trip("y", writer.grid(np.uint8(9), 1 / 4)), 32, 8, 1)
    assert len(narrow_products(check(writer, device, writer.op("Add", first, second)))) == 2


@pytest.mark.parametrize("zero_point", [np.int8(0), np.uint8(101)], ids=repr)
def test_a_norm_or_a_factor_after_a_product_leaves_it_in_eight_bits(device, zero_point):
    """Training with quantisation leaves batch norms as they are."""
    writer = Writer(x=(2, 16, 4, 4))
    grid = writer.grid(zero_point)
    factors, shifts = np.float32(np.resize([0.5, -1, 2, 0], 8)), np.float32(np.arange(8) / 8)
    y = writer.conv(writer.round_trip("x", grid), 16, 8)
    y = writer.op("BatchNormalization", y, factors, shifts, shifts[::-1].copy(), np.full(8, 4, np.float32), epsilon=0.0)
    y = writer.op("Flatten", writer.round_trip(writer.op("Relu", y), grid))
    y = writer.round_trip(writer.op("Gemm", y, writer.filter((24, 128)), transB=1, alpha=0.5), grid)
    y = writer.op("Mul", writer.op("MatMul", writer.op("Unsqueeze", y, [0]), writer.filter((24, 8), 1)), factors)
    assert len(narrow_products(check(writer, device, y))) == 3


def weight_scale_along_the_sum_and_a_factor(writer):
    return writer.op("Mul", weight_scale_along_the_sum(writer), np.float32(np.arange(8).reshape(8, 1, 1)))


def scale_for_each_input_channel(writer):
    scales = writer.constant(2.0 ** -np.arange(16, dtype=np.float32).clip(2, 5))
    return writer.conv(writer.round_trip("x", (scales, writer.constant(np.zeros(16, np.int8)))), 16, 8)


def weight_scale_along_the_sum(writer):
    return writer.op("Conv", writer.round_trip("x", writer.grid(np.int8(0))), writer.filter((8, 16, 1, 1), axis=1))


def pool_under_a_negative_scale(writer):
    x = writer.round_trip("x", writer.grid(np.int8(0), -1 / 16))
    return writer.op("MaxPool", x, kernel_shape=[2, 2])


def padding_that_is_not_zero(writer):
    x = writer.round_trip("x", writer.grid(np.int8(0)))
    return writer.conv(writer.op("Pad", x, np.array([0, 0, 1, 1, 0, 0, 1, 1]), np.float32(1 / 64)), 16, 8)


def parts_with_other_scales(writer):
    parts = [writer.round_trip("x", writer.grid(np.int8(0), scale)) for scale in (1 / 16, 1 / 4)]
    return writer.conv(writer.op("Concat", *parts, axis=1), 32, 8)


def round_trip_to_another_zero_point(writer):
    scale, zero_point = writer.grid(np.int8(0))
    return writer.round_trip(writer.round_trip("x", (scale, zero_point)), (scale, writer.constant(np.int8(100))))


def sixteen_bits(writer):
    return writer.conv(writer.round_trip("x", writer.grid(np.int16(300))), 16, 8)


@pytest.mark.parametrize(
    "make",
    [
        scale_for_each_input_channel,
        weight_scale_along_the_sum,
        weight_scale_along_the_sum_and_a_factor,
        pool_under_a_negative_scale,
        padding_that_is_not_zero,
        parts_with_other_scales,
        round_trip_to_another_zero_point,
        sixteen_bits,
    ],
)
def test_near_misses_are_left_in_floats(device, make):
    writer = Writer(x=(1, 16, 5, 5))
    assert not narrow_products(check(writer, device, make(writer)))


def test_a_sum_too_long_for_int32_is_left_in_floats(device):
    depth = 1 << 17
    writer = Writer(x=(1, depth))
    writer.inputs["x"][:] = 192
    weights = writer.op("DequantizeLinear", np.full((depth, 2), -128, np.int8), np.float32(1))
    y = writer.op("MatMul", writer.round_trip("x", writer.grid(np.uint8(0), 1)), weights)
    assert not narrow_products(check(writer, device, y))


def test_ties_fall_as_the_division_says(device):
    """Half of these sums lie between two levels, and neither scale has an exact reciprocal."""
    writer = Writer(x=(1, 16, 8, 8))
    grid = writer.grid(np.int8(0), 0.1)
    y = writer.round_trip(writer.op("Add", writer.round_trip("x", grid), np.float32(0.3)), writer.grid(np.int8(3), 0.2))
    x = writer.inputs["x"]
    separately = np.round(x / np.float32(0.1)) * np.float32(0.1) + np.float32(0.3)
    fused = (np.round(x / np.float32(0.1)).astype(np.float64) * np.float32(0.1) + np.float32(0.3)).astype(np.float32)
    got = compile_exact(writer.model(y), device).run(writer.inputs)[y]
    wanted = [np.round(sums / np.float32(0.2)) * np.float32(0.2) for sums in (separately, fused)]
    assert any(np.array_equal(got, each) for each in wanted)


def test_fp8(device):
    writer = Writer(x=(2, 32, 6, 6))
    zero = np.zeros((), E4M3)
    x = writer.round_trip("x", writer.grid(zero, 1 / 2))
    y = writer.round_trip(writer.op("Relu", writer.conv(x, 32, 32, 1, zero)), writer.grid(zero))
    y = writer.op("Add", writer.conv(y, 32, 32, 3, zero), x)
    model = writer.model(y)
    engine = compile_exact(model, device)
    (wanted,) = ReferenceEvaluator(model).run(None, writer.inputs)
    # The tensor cores keep about 14 bits of an FP8 sum.
    np.testing.assert_allclose(engine.run(writer.inputs)[y], wanted, atol=2e-3 * np.abs(wanted).max())
    assert len(narrow_products(engine)) == (2 if device == "cuda" else 0)


def test_a_refit_may_change_scales_but_not_a_zero_point_that_was_dropped(device):
    writer = Writer(x=(1, 16, 5, 5))
    grid = writer.constant(np.float32(1 / 16), "scale"), writer.constant(np.int8(0), "zero")
    other = writer.constant(np.float32(1 / 8), "other_scale"), writer.constant(np.int8(5), "other_zero")
    y = writer.round_trip(writer.conv(writer.round_trip("x", grid), 16, 8), other)
    engine = check(writer, device, y)

    changes = {"scale": np.float32(1 / 4), "other_scale": np.float32(1 / 2), "other_zero": np.int8(-9)}
    writer.weights.update({name: np.asarray(value) for name, value in changes.items()})
    engine.refit(writer.model(y).SerializeToString())
    assert_same(engine.run(writer.inputs), onnxruntime_outputs(writer.model(y), writer.inputs), rtol=0, atol=0)
    with pytest.raises(trivet.Error, match='"zero"'):
        engine.refit({"zero": np.asarray(np.int8(1))})
