"""Convolutions and matrix products of 8-bit integers, against NumPy. Every answer must be exact."""

import math
import zlib
from dataclasses import dataclass, replace

import numpy as np
import pytest

import trivet
from onnx_helpers import normal, parse
from test_convolution_sweep import convolve

INSTRUCTION_SETS = {
    "baseline": "baseline",
    "avx2": "AVX2",
    "avxvnni": "AVX-VNNI",
    "avx512": "AVX-512",
    "avx512vnni": "AVX-512 VNNI",
    "amx": "AMX",
}
TYPE_NAMES = {"float32": "float"}


@dataclass
class Target:
    device: str
    threads: int | None = None

    def skip_on_gpu(self, condition=True):
        if condition and self.device == "cuda":
            pytest.skip("each kernel costs a GPU a compilation")

    def compile(self, nodes, inputs, result, weights, batches=None):
        """With `batches`, the first axis of every input is dynamic."""

        def declare(name, array):
            shape = ["n" if batches else array.shape[0], *array.shape[1:]]
            return f"{TYPE_NAMES.get(array.dtype.name, array.dtype.name)}[{', '.join(map(str, shape))}] {name}"

        signature = f"({', '.join(declare(*pair) for pair in inputs.items())}) => ({declare('y', result)})"
        model = parse(f"{signature} {{ {nodes} }}", opset=19, **weights).SerializeToString()
        shapes = {name: [(n, *x.shape[1:]) for n in batches] for name, x in inputs.items()} if batches else None
        return trivet.compile(model, device=self.device, threads=self.threads, precision="fp32", shapes=shapes)

    def check(self, nodes, inputs, expected, weights, *, dynamic=False, kernel=True):
        batch = len(expected)
        engine = self.compile(nodes, inputs, expected, weights, (1, batch, batch + 2) if dynamic else None)
        for size in (batch, 1) if dynamic else (batch,):
            got = engine.run({name: x[:size] if dynamic else x for name, x in inputs.items()})["y"]
            np.testing.assert_array_equal(got, expected[:size], strict=True)
        tuned = [step.tactic for step in engine.steps if step.tactic != "loop"]
        if self.device == "cpu":
            assert tuned
            assert all(tactic.endswith("int8") for tactic in tuned)
        elif kernel:
            assert tuned
        return engine


@pytest.fixture(params=INSTRUCTION_SETS)
def target(request, device, monkeypatch):
    """Each instruction set of a CPU, and a GPU once."""
    if device == "cuda":
        if request.param != "baseline":
            pytest.skip("a GPU has one instruction set")
        return Target(device)
    monkeypatch.setenv("TRIVET_CPU_ISA", request.param)
    cpu, x = Target(device, threads=3), normal(1)
    if INSTRUCTION_SETS[request.param] not in cpu.compile("y = Relu(x)", {"x": x}, x, {}).device_description:
        pytest.skip(f"this processor has no {INSTRUCTION_SETS[request.param]}")
    return cpu


def levels(random, dtype, *shape):
    """Half are at the ends of the range, where a pair of products overflows 16 bits."""
    limits = np.iinfo(dtype)
    anywhere = random.integers(limits.min, limits.max + 1, shape)
    return np.where(random.random(shape) < 0.5, anywhere, random.choice([limits.min, limits.max], shape)).astype(dtype)


@dataclass(frozen=True)
class Conv:
    channels: int
    outputs: int
    image: tuple = (9, 7)
    taps: tuple = (3, 3)
    pads: tuple = (1, 1, 1, 1)
    strides: tuple = (1, 1)
    dilations: tuple = (1, 1)
    groups: int = 1
    batch: int = 2
    dynamic: bool = False
    types: tuple = ("uint8", "int8")
    zero_points: str = ""  # Of "x", of "w", or of both
    constant: bool = True

    def random(self):
        return np.random.default_rng(zlib.crc32(repr(self).encode()))

    def operands(self, random):
        return (
            levels(random, self.types[0], self.batch, self.channels, *self.image),
            levels(random, self.types[1], self.outputs, self.channels // self.groups, *self.taps),
        )

    def attributes(self):
        lists = ", ".join(f"{name} = {list(getattr(self, name))}" for name in ("pads", "strides", "dilations"))
        return f"<{lists}, group = {self.groups}>"

    def sums(self, x, w):
        return convolve(x, w.astype(np.float64), self.pads, self.strides, self.dilations, self.groups)


def pointwise(channels, outputs, **rest):
    return Conv(channels, outputs, taps=(1, 1), pads=(0, 0, 0, 0), **rest)


SIGNED = ("int8", "int8")
CONVOLUTIONS = {
    "one channel": Conv(1, 1),
    "stem": Conv(3, 64, (37, 30), (7, 7), (3, 3, 3, 3), (2, 2), types=SIGNED),
    "stem with a zero point": Conv(3, 24, (20, 21), strides=(2, 2), zero_points="x"),
    "pointwise": pointwise(64, 256, image=(14, 15), dynamic=True),
    "pointwise and odd": pointwise(37, 67, types=SIGNED),
    "pointwise with a stride": pointwise(32, 48, strides=(2, 2)),
    "deep": Conv(200, 80, (7, 7), types=SIGNED),
    "many patches": Conv(36, 70, (23, 30), pads=(0, 2, 1, 0), dynamic=True),
    "dilated": Conv(20, 33, (12, 13), pads=(2, 3, 1, 0), dilations=(2, 3), dynamic=True),
    "mostly padding": Conv(16, 16, (1, 2), (5, 5), (4, 4, 4, 4), types=SIGNED),
    "both zero points": Conv(18, 20, types=("uint8", "uint8"), zero_points="xw"),
    "one axis": Conv(24, 40, (50,), (5,), (2, 2), (2,), (1,)),
    "filter as an input": Conv(7, 19, constant=False, types=SIGNED),
    "narrow groups": Conv(24, 36, groups=6, types=SIGNED),
    "wide groups": pointwise(64, 140, groups=2),
    "depthwise": Conv(83, 83, (13, 11), groups=83, dynamic=True),
    "depthwise and signed": Conv(96, 96, taps=(5, 5), strides=(2, 2), groups=96, types=SIGNED, zero_points="xw"),
}


def random_convolution(seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    groups, channels, outputs = pick(
        (1, pick(1, 2, 3, 4, 15, 16, 33, 64, 130), pick(1, 7, 8, 16, 31, 48, 65, 150)),
        (1, pick(1, 2, 3, 4, 15, 16, 33, 64, 130), pick(1, 7, 8, 16, 31, 48, 65, 150)),
        (pick(2, 3, 5), pick(1, 3, 4, 17), pick(2, 5, 16, 70)),
        (pick(2, 9, 16, 40, 77), 1, 1),
    )
    taps, dilations = (pick(1, 1, 2, 3), pick(1, 1, 3, 5)), (pick(1, 1, 2), pick(1, 1, 3))
    constant = pick(True, True, True, False)
    return Conv(
        groups * channels,
        groups * outputs,
        tuple((size - 1) * step + pick(1, 2, 7, 12) for size, step in zip(taps, dilations, strict=True)),
        taps,
        pick((0, 0, 0, 0), tuple(pick(0, 1, 3) for _ in range(4))),
        (pick(1, 1, 2), pick(1, 1, 2, 3)),
        dilations,
        groups,
        batch=pick(1, 3),
        dynamic=constant and pick(False, True),
        types=(pick("uint8", "int8"), pick("int8", "int8", "uint8")),
        zero_points=pick("", "", "x", "w", "xw"),
        constant=constant,
    )


def check_conv_integer(target, case):
    random = case.random()
    x, w = case.operands(random)
    a = levels(random, x.dtype) * x.dtype.type("x" in case.zero_points)
    b = levels(random, w.dtype, case.outputs) * w.dtype.type("w" in case.zero_points)
    sums = case.sums(x.astype(int) - a, w.astype(int) - b.reshape(-1, *[1] * (w.ndim - 1)))
    inputs, weights = ({"x": x}, {"w": w}) if case.constant else ({"x": x, "w": w}, {})
    nodes = f"y = ConvInteger{case.attributes()}(x, w, a, b)"
    weights |= {"a": a, "b": b}
    target.check(
        nodes, inputs, sums.astype(np.int32), weights, dynamic=case.dynamic, kernel=case.groups == 1 or case.constant
    )


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(target, name, monkeypatch):
    target.skip_on_gpu(name not in ("stem", "pointwise and odd", "deep", "dilated", "both zero points", "depthwise"))
    if name == "deep":
        monkeypatch.setenv("TRIVET_CHECK_TACTICS", "all")
    check_conv_integer(target, CONVOLUTIONS[name])


def test_random_convolutions(target):
    for seed in range(100 if target.device == "cpu" else 1):
        case = random_convolution(seed)
        try:
            check_conv_integer(target, case)
        except (AssertionError, trivet.Error) as error:
            pytest.fail(f"{case}: {error}")


@pytest.mark.parametrize(
    ("left", "right", "types"),
    [
        ((1, 2048), (2048, 1000), ("uint8", "int8")),
        ((7, 1), (1, 1), SIGNED),
        ((131, 17), (17, 3), ("uint8", "uint8")),
        ((2, 3, 50, 65), (65, 130), ("int8", "uint8")),
    ],
)
def test_matmul_with_zero_points(target, left, right, types):
    target.skip_on_gpu(len(left) == 2)
    random = np.random.default_rng(1)
    x, w = levels(random, types[0], *left), levels(random, types[1], *right)
    weights = {"w": w, "a": levels(random, types[0]), "b": levels(random, types[1], right[1])}
    expected = (x.astype(float) - weights["a"]) @ (w.astype(float) - weights["b"])
    target.check("y = MatMulInteger(x, w, a, b)", {"x": x}, expected.astype(np.int32), weights, dynamic=True)


@pytest.mark.parametrize(("dtype", "level", "depth"), [("uint8", 255, 70_000), ("int8", -128, 4096)])
def test_the_largest_products_neither_saturate_nor_stop_wrapping(target, dtype, level, depth):
    target.skip_on_gpu(dtype == "int8")
    x, w = np.full((7, depth), level, dtype), np.tile(np.int8([-128, 127, -128]), (depth, 6))
    expected = (x.astype(np.int64) @ w).astype(np.int32)
    target.check("y = MatMulInteger(x, w)", {"x": x}, expected, {"w": w})


@pytest.mark.parametrize("channels", [1824, 1828])
def test_the_largest_sums_of_a_3x3_filter(target, channels):
    """On either side of where four times the sum leaves 32 bits."""
    target.skip_on_gpu()
    case = Conv(channels, 16, (6, 6), batch=1)
    x, w = np.full((1, channels, 6, 6), 255, np.uint8), np.full((16, channels, 3, 3), -128, np.int8)
    target.check(f"y = ConvInteger{case.attributes()}(x, w)", {"x": x}, case.sums(x, w).astype(np.int32), {"w": w})


def quantize(x, scale, zero_point):
    limits = np.iinfo(zero_point.dtype)
    return np.clip(np.rint(x / scale) + zero_point, limits.min, limits.max).astype(zero_point.dtype)


def dequantize(x, scale, zero_point):
    return (x.astype(np.float32) - zero_point) * scale


# From the convolution `c` and the residual `r` to `t`, which is quantised: the nodes, and what they mean.
EPILOGUES = {
    "plain": ("t = Identity(c)", lambda c, r, z: c),
    "clip": ("t = Clip(c, low, high)", lambda c, r, z: np.clip(c, -3, 6)),
    "residual": ("s = Add(c, r) t = Relu(s)", lambda c, r, z: np.maximum(c + r, 0)),
    "two stages": (
        "q = QuantizeLinear(c, ys, z) d = DequantizeLinear(q, ys, z) t = Add(d, r)",
        lambda c, r, z: dequantize(quantize(c, 0.125, z), 0.125, z) + r,
    ),
    "leaky": ("t = LeakyRelu<alpha = 0.25>(c)", lambda c, r, z: np.where(c < 0, c / 4, c)),
}


def quantized_layer(case, epilogue, zero_point):
    """The scales are powers of two, so that no order of the arithmetic rounds, and ties are common."""
    random = case.random()
    x, w = case.operands(random)
    z = x.dtype.type(zero_point)
    x, w = x // 16 + z, w // 16
    exponent = -round(math.log2(w[0].size) / 2) - 1
    ws = np.ldexp(np.float32(1), exponent + random.integers(-1, 2, case.outputs))
    bias = random.integers(-200, 200, case.outputs).astype(np.int32)
    c = (case.sums(x.astype(int) - z, w) + bias[:, None, None]) * ws[:, None, None] / 2
    residual = levels(random, x.dtype, *c.shape)
    text, meaning = EPILOGUES[epilogue]
    nodes = f"""xf = DequantizeLinear(x, xs, z) wf = DequantizeLinear<axis = 0>(w, ws)
        bf = DequantizeLinear<axis = 0>(bias, bs) c = Conv{case.attributes()}(xf, wf, bf)
        r = DequantizeLinear(residual, rs, z) {text} y = QuantizeLinear(t, ys, z)"""
    numbers = {"xs": 0.5, "rs": 0.0625, "ys": 0.125, "low": -3, "high": 6}
    weights = {name: np.float32(number) for name, number in numbers.items()}
    weights |= {"w": w, "ws": ws, "bias": bias, "bs": ws / 2, "z": z}
    expected = quantize(meaning(c, dequantize(residual, 0.0625, z), z), 0.125, z)
    return nodes, {"x": x, "residual": residual}, expected, weights


@pytest.mark.parametrize("epilogue", EPILOGUES)
@pytest.mark.parametrize(("dtype", "zero_point"), [("uint8", 0), ("uint8", 100), ("int8", -7)])
def test_requantization(target, epilogue, dtype, zero_point):
    target.skip_on_gpu((epilogue, zero_point) not in [("residual", 0), ("two stages", -7)])
    cases = [pointwise(32, 147), Conv(5, 7), Conv(43, 43, groups=43)]
    for case in cases if target.device == "cpu" else cases[:1]:
        target.check(*quantized_layer(replace(case, types=(dtype, "int8")), epilogue, zero_point))


@pytest.mark.parametrize("name", ["stem", "deep", "many patches", "wide groups", "depthwise"])
def test_cpu_results_do_not_depend_on_the_threads(name):
    for threads in (1, 16, 61):
        check_conv_integer(Target("cpu", threads), CONVOLUTIONS[name])


@pytest.mark.parametrize(
    "nodes",
    [
        "q = QLinearMatMul(x, s, a, w, s, b, s, a) y = Cast<to = 1>(q)",
        "y = com.microsoft.MatMulIntegerToFloat(x, w, s, s, a, b)",
        "f = Cast<to = 1>(x) y = com.microsoft.DynamicQuantizeMatMul(f, w, s, b)",
        "f = Flatten<axis = 2>(x) y = com.microsoft.QGemm<transB = 1>(f, s, a, w, s, b)",
        "v = Unsqueeze(w, last) q = QLinearConv(x, s, a, v, s, b, s, a) y = Cast<to = 1>(q)",
    ],
)
def test_each_operator_reaches_the_cpu_kernel(nodes):
    """Other tests check what these operators compute."""
    weights = {"w": levels(np.random.default_rng(0), "int8", 8, 8), "last": np.array([2])}
    weights |= {"s": np.float32(0.5), "a": np.uint8(3), "b": np.int8(0)}
    model = parse(f"(uint8[2, 8, 8] x) => (float[] y) {{ {nodes} }}", **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    assert "direct int8" in [step.tactic for step in trivet.compile(model.SerializeToString(), device="cpu").steps]


def max_pool(x, taps, pads, strides, dilations):
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:2], pads[2:], strict=True)], constant_values=np.iinfo(x.dtype).min)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(taps, dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    return windows[(..., *(slice(None, None, step) for step in (*strides, *dilations)))].max((-2, -1))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    "case",
    [Conv(64, 0, (30, 31), strides=(2, 2)), Conv(83, 0, taps=(2, 3), pads=(1, 2, 0, 1), dilations=(3, 2)), Conv(5, 0)],
)
def test_max_pool(device, dtype, case):
    x = levels(case.random(), dtype, 3, case.channels, *case.image) // 2 - np.dtype(dtype).type(40)
    nodes = "y = MaxPool" + case.attributes().replace("group = 1", f"kernel_shape = {list(case.taps)}") + "(x)"
    expected = max_pool(x, case.taps, case.pads, case.strides, case.dilations)
    engine = Target(device).compile(nodes, {"x": x}, expected, {}, (1, 2, 3))
    np.testing.assert_array_equal(engine.run({"x": x})["y"], expected, strict=True)
    assert ("max pool int8" in [step.tactic for step in engine.steps]) == (device == "cpu" and case.channels >= 16)


def test_a_refit_reaches_the_filter(target):
    target.skip_on_gpu()
    case = CONVOLUTIONS["stem"]
    (x, w), (_, other) = (case.operands(np.random.default_rng(seed)) for seed in range(2))
    nodes = f"y = ConvInteger{case.attributes()}(x, w, a)"
    engine = target.check(nodes, {"x": x}, case.sums(x - 5.0, w).astype(np.int32), {"w": w, "a": np.int8(5)})
    engine.refit({"w": other, "a": np.int8(5)})
    np.testing.assert_array_equal(engine.run({"x": x})["y"], case.sums(x - 5.0, other))


@pytest.mark.parametrize("case", [Conv(16, 24, (20, 20)), pointwise(5, 70), Conv(19, 19, groups=19)])
def test_a_float_product_reads_and_writes_levels(device, case):
    Target(device).skip_on_gpu(case.channels != 16)
    random = case.random()
    x, w = (np.float32(operand // 32) for operand in case.operands(random))
    sums, z = case.sums(x, w), np.int8(3)
    residual = levels(random, "int8", *sums.shape)
    nodes = f"""c = Conv{case.attributes()}(x, w) r = DequantizeLinear(residual, one, z) t = Add(c, r)
        y = QuantizeLinear(t, scale, z)"""
    # A third of a whole number is never near a tie.
    expected = quantize(sums + residual - 3, 3, z)
    inputs, weights = {"x": x, "residual": residual}, {"w": w, "z": z, "one": np.float32(1), "scale": np.float32(3)}
    engine = Target(device).compile(nodes, inputs, expected, weights)
    np.testing.assert_array_equal(engine.run(inputs)["y"], expected, strict=True)
    assert device != "cpu" or any(step.tactic != "loop" for step in engine.steps)
