"""Quantised residual blocks on the CPU, which may blend their last stages and write over the residual. All is exact."""

import numpy as np
import pytest

import trivet
from onnx_helpers import parse
from test_integer_products import INSTRUCTION_SETS, levels

CHANNELS, SIDE = 80, 30
# Of the product's levels, of the residual's, and of the result's. The later ones give many ties.
SCALES = [(0.0371, 0.0213, 0.0457), (0.011, 0.3, 0.27), (0.1, 0.1, 0.2), (0.3, 0.1, 0.2), (1, 0.5, 1)]


@pytest.fixture(params=INSTRUCTION_SETS, autouse=True)
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("TRIVET_CPU_ISA", request.param)


class Block:
    """y = quantize(dequantize(requantize(image * w)) + dequantize(r)), where r is itself a product."""

    def __init__(self, dtype="uint8", zero=0, image="x", also=""):
        random = np.random.default_rng(zero)
        self.dtype, self.image, self.also = dtype, image, also
        self.x = levels(random, dtype, 1, CHANNELS, SIDE, SIDE)
        self.weights = {name: levels(random, "int8", 4 if name == "u" else CHANNELS, CHANNELS, 1, 1) for name in "vwu"}
        self.weights |= {"step": np.float32(2048), "middle": np.uint8(121), "zero": np.array(zero, dtype)}
        self.weights["bias"] = random.integers(-99, 99, (CHANNELS, 1, 1)).astype(np.float32) * 64

    def model(self, scales=None):
        """Without scales, they are inputs."""
        inputs = f"{self.dtype}[1, {CHANNELS}, {SIDE}, {SIDE}] x" + ("" if scales else ", float a, float b, float c")
        last = "ConvInteger(r, u) out = Add(first, second)" if self.also else "Identity(first) out = Identity(second)"
        nodes = f"""
            before = ConvInteger(x, v) wide = Cast<to = 1>(before) r = QuantizeLinear(wide, step, zero)
            sums = ConvInteger({self.image}, w) floats = Cast<to = 1>(sums) biased = Add(floats, bias)
            own = QuantizeLinear(biased, step, middle) left = DequantizeLinear(own, a, middle)
            right = DequantizeLinear(r, b, zero) both = Add(left, right) y = QuantizeLinear(both, c, zero)
            first = ConvInteger(y, u) second = {last}"""
        constants = self.weights | (named(scales) if scales else {})
        return parse(f"({inputs}) => (int32[n, m, h, k] out) {{ {nodes} }}", opset=19, **constants).SerializeToString()

    def expected(self, scales):
        (a, b, c), w = named(scales).values(), self.weights

        def product(image, name):
            return np.einsum("nchw,oc->nohw", image.astype(np.float32), w[name][:, :, 0, 0], optimize=True)

        def quantize(x, scale, zero):
            limits = np.iinfo(zero.dtype)
            return np.clip(np.rint(x / scale) + zero, limits.min, limits.max)

        r = quantize(product(self.x, "v"), w["step"], w["zero"])
        own = quantize(product(r if self.image == "r" else self.x, "w") + w["bias"], w["step"], w["middle"])
        y = quantize((own - w["middle"]) * a + (r - w["zero"]) * b, c, w["zero"])
        return product(y, "u") + (product(r, "u") if self.also else 0)


def named(scales):
    return {name: np.array(scale, np.float32) for name, scale in zip("abc", scales, strict=True)}


def compile_(model):
    return trivet.compile(model, device="cpu", threads=3)


@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 0), ("uint8", 7), ("int8", 0), ("int8", 5)])
def test_any_scales_even_if_each_run_has_others(dtype, zero):
    block = Block(dtype, zero)
    engine = compile_(block.model())
    for scales in [*SCALES, *(each for each in SCALES for _ in range(3))]:
        np.testing.assert_array_equal(engine.run({"x": block.x} | named(scales))["out"], block.expected(scales))


@pytest.mark.parametrize("changes", [{}, {"image": "r"}, {"also": "r"}], ids=["free", "multiplied", "read later"])
@pytest.mark.parametrize("scales", [SCALES[0], SCALES[2]])
def test_a_residual_is_overwritten_only_if_nothing_needs_it(changes, scales):
    block = Block(**changes)
    engine = compile_(block.model(scales))
    np.testing.assert_array_equal(engine.run({"x": block.x})["out"], block.expected(scales))
    assert round(engine.activation_bytes() / block.x.nbytes) == (3 if block.also else 2)
