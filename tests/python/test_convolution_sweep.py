"""Convolutions and matrix products of odd shapes, against NumPy in double precision."""

import itertools
import math
from dataclasses import dataclass, field, replace

import numpy as np
import pytest

import trivet
from onnx_helpers import normal, parse

# The largest error of any element, over the root mean square of the sums, which is about 1.
TOLERANCES = {"fp32": 5e-5, "tf32": 6e-3, "fp16": 1.5e-2}
INSTRUCTION_SETS = {"baseline": "baseline", "avx2": "AVX2", "avx512": "AVX-512"}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


# From the sum `s` to `y`: the ONNX nodes, the inputs that they read, and what they mean.
EPILOGUES = {
    "none": ("y = Identity(s)", [], lambda s: s),
    "relu": ("y = Relu(s)", [], lambda s: np.maximum(s, 0)),
    "clip": ("y = Clip(s, low, high)", [], lambda s: np.clip(s, -0.5, 0.75)),
    "residual": ("t = Add(s, r) y = Relu(t)", ["r"], lambda s, r: np.maximum(s + r, 0)),
    "inner residual": ("q = Neg(r) t = Add(q, s) y = Relu(t)", ["r"], lambda s, r: np.maximum(s - r, 0)),
    "image scale": ("y = Mul(s, gate)", ["gate"], lambda s, gate: s * gate),
    "image shift": ("y = Add(s, gate)", ["gate"], lambda s, gate: s + gate),
    "swish": ("t = Sigmoid(s) y = Mul(s, t)", [], lambda s: s * sigmoid(s)),
    "leaky": ("y = LeakyRelu<alpha = 0.25>(s)", [], lambda s: np.where(s < 0, s / 4, s)),
}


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
    bias: bool = True
    epilogue: str = "relu"
    shortcut: int = 0  # The channels of a second, 1x1 convolution with stride 2, which is added.
    tactic: str = field(default="", compare=False)  # That a CPU must choose


def pointwise(channels, outputs, **rest):
    return Conv(channels, outputs, taps=(1, 1), pads=(0, 0, 0, 0), **rest)


CONVOLUTIONS = {
    "one channel": Conv(1, 1, epilogue="none", bias=False),
    "stem": Conv(3, 64, (37, 30), (7, 7), (3, 3, 3, 3), (2, 2), tactic="direct"),
    "asymmetric padding": Conv(17, 3, taps=(2, 4), pads=(0, 3, 2, 1), epilogue="clip"),
    "padding wider than the filter": Conv(3, 17, (2, 3), (2, 2), (4, 5, 3, 3), epilogue="leaky"),
    "dilated and strided": Conv(17, 17, (14, 13), (3, 2), (2, 0, 1, 3), (2, 3), (2, 3), epilogue="swish"),
    "patches": Conv(17, 19, (21, 35), (10, 11), (0, 0, 0, 0), (10, 11)),
    "padding of 130": Conv(17, 3, (2, 3), (2, 1), (130, 0, 0, 0), (8, 1)),
    "deep sum": Conv(1000, 17, (3, 4), strides=(2, 1), epilogue="residual"),
    "wide result": pointwise(3, 1000, epilogue="image scale"),
    "deep and wide": pointwise(1000, 1000, image=(5, 3), epilogue="inner residual"),
    "one pixel": Conv(17, 1000, (1, 1), batch=1),
    "one pixel, dynamic": pointwise(64, 24, image=(1, 1), dynamic=True, epilogue="image shift"),
    "many rows": pointwise(64, 96, image=(23, 19), dynamic=True, epilogue="residual"),
    "groups": Conv(24, 51, groups=3, epilogue="residual"),
    "wide groups": Conv(64, 160, groups=2, strides=(2, 2), epilogue="swish"),
    "channel multiplier": Conv(5, 10, groups=5),
    "depthwise": Conv(83, 83, groups=83, epilogue="clip", tactic="depthwise"),
    "depthwise 5x5": Conv(32, 32, (11, 12), (5, 5), (2, 1, 2, 1), (2, 2), groups=32, epilogue="swish", dynamic=True),
    "depthwise and dilated": Conv(
        20, 20, (15, 17), (3, 7), (3, 6, 2, 5), (2, 1), (3, 2), 20, epilogue="inner residual"
    ),
    "narrow groups": Conv(132, 132, (14, 15), groups=33, dynamic=True),
    "one axis": Conv(17, 33, (41,), (5,), (3, 0), (2,), (2,), epilogue="residual"),
    "long filter": Conv(1, 4, (1400,), (1100,), (9, 2), (7,), (1,)),
    "long depthwise filter": Conv(3, 3, (1200,), (1100,), (1, 0), (9,), (1,), groups=3),
    "two terms": pointwise(64, 72, image=(7, 5), shortcut=40, dynamic=True),
    "two odd terms": Conv(17, 19, shortcut=3, epilogue="swish"),
    "large patches": Conv(64, 64, (27, 22), epilogue="residual", dynamic=True, tactic="winograd 4x4"),
    "large ragged patches": Conv(83, 101, (13, 18), pads=(0, 2, 1, 0), epilogue="image scale", tactic="winograd 4x4"),
    "many patches": Conv(48, 48, (58, 61), epilogue="clip", bias=False, tactic="winograd 4x4"),
    "small patches": Conv(256, 250, (6, 6), batch=1, epilogue="residual", tactic="winograd 2x2"),
    "small ragged patches": Conv(257, 256, (7, 7), batch=1, epilogue="leaky", tactic="winograd 2x2"),
}


def random_convolution(seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def each_axis(*choices):
        return tuple(pick(*choices) for _ in range(2))

    groups = pick(1, 1, 1, 1, 2, 19)
    widths = (1, 3, 17, 32, 70, 130) if groups < 19 else (1, 1, 1, 2)
    taps, dilations, pads = each_axis(1, 1, 2, 3, 3, 5), each_axis(1, 1, 2), each_axis(0, 1, 2) + each_axis(0, 1, 3)
    least = [max((taps[i] - 1) * dilations[i] + 1 - pads[i] - pads[i + 2], 1) for i in range(2)]
    return Conv(
        groups * pick(*widths),
        groups * pick(*widths),
        tuple(size + pick(0, 1, 6, 17) for size in least),
        taps,
        pads,
        each_axis(1, 1, 2, 3),
        dilations,
        groups,
        batch=pick(1, 3),
        dynamic=pick(False, True),
        bias=pick(False, True),
        epilogue=pick(*EPILOGUES),
        shortcut=pick(0, 0, 0, 5) if groups == 1 else 0,
    )


def convolve(x, w, pads, strides, dilations, groups):
    axes = x.ndim - 2
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *zip(pads[:axes], pads[axes:], strict=True)])
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, range(2, x.ndim))
    windows = windows[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
    summed = ([1, *range(2 + axes, 2 + 2 * axes)], range(1, 2 + axes))
    parts = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    return np.moveaxis(np.concatenate([np.tensordot(a, b, summed) for a, b in parts], -1), -1, 1)


def filter_of(*shape):
    return normal(*shape, seed=1) / np.float32(math.sqrt(math.prod(shape[1:])))


def convolution_model(case, batch, poison=None):
    """The model, its inputs at this batch size, and its output."""
    ones = [1] * len(case.image)
    inputs = {"x": normal(batch, case.channels, *case.image)}
    if poison:
        inputs["x"][poison] = np.nan
    weights = {"w": filter_of(case.outputs, case.channels // case.groups, *case.taps)}
    sums = convolve(inputs["x"], weights["w"], case.pads, case.strides, case.dilations, case.groups)
    if case.bias:
        weights["b"] = normal(case.outputs)
        sums += weights["b"].reshape(-1, *ones)
    nodes = f"""c = Conv<pads = {list(case.pads)}, strides = {list(case.strides)}, dilations = {list(case.dilations)},
                         group = {case.groups}>(x, {", ".join(weights)})"""
    if case.shortcut:
        inputs["x2"] = normal(batch, case.shortcut, *(2 * size for size in sums.shape[2:]), seed=2)
        weights["w2"] = filter_of(case.outputs, case.shortcut, 1, 1)
        sums += convolve(inputs["x2"], weights["w2"], (0, 0, 0, 0), (2, 2), (1, 1), 1)
    nodes += " d = Conv<strides = [2, 2]>(x2, w2) s = Add(c, d)" if case.shortcut else " s = Identity(c)"

    text, names, meaning = EPILOGUES[case.epilogue]
    operands = {"r": normal(*sums.shape, seed=3), "gate": np.tanh(normal(batch, case.outputs, *ones, seed=4))}
    inputs |= {name: operands[name] for name in names}
    if case.epilogue == "clip":
        weights |= {"low": np.float32(-0.5), "high": np.float32(0.75)}

    def declare(name, array):
        return f"float[{', '.join(map(str, ['n' if case.dynamic else batch, *array.shape[1:]]))}] {name}"

    signature = f"({', '.join(itertools.starmap(declare, inputs.items()))}) => ({declare('y', sums)})"
    return parse(f"{signature} {{ {nodes} {text} }}", **weights), inputs, meaning(sums, *map(operands.get, names))


@dataclass
class Target:
    device: str
    precision: str
    threads: int | None = None

    def compile(self, model, shapes=None):
        options = {"device": self.device, "precision": self.precision, "threads": self.threads}
        return trivet.compile(model.SerializeToString(), shapes=shapes, **options)

    def check(self, engine, inputs, expected):
        got = engine.run(inputs)["y"]
        assert got.shape == expected.shape
        np.testing.assert_allclose(got, expected, rtol=0, atol=TOLERANCES[self.precision])

    def check_convolution(self, case):
        model, inputs, expected = convolution_model(case, case.batch)
        ranges = {name: [(n, *x.shape[1:]) for n in (1, case.batch, 5)] for name, x in inputs.items()}
        engine = self.compile(model, ranges if case.dynamic else None)
        self.check(engine, inputs, expected)
        for batch in (5, 1) if case.dynamic else ():
            self.check(engine, *convolution_model(case, batch)[1:])
        return engine


@pytest.fixture(params=range(3), ids=["baseline or fp32", "avx2 or tf32", "avx512 or fp16"])
def target(request, device, monkeypatch):
    """Each instruction set of a CPU, and each precision of a GPU."""
    if device == "cuda":
        monkeypatch.setenv("TRIVET_CHECK_TACTICS", "all")
        return Target(device, list(TOLERANCES)[request.param])
    cap, name = list(INSTRUCTION_SETS.items())[request.param]
    monkeypatch.setenv("TRIVET_CPU_ISA", cap)
    cpu = Target(device, "fp32", threads=3)
    if name not in cpu.compile(parse("(float[1] x) => (float[1] y) { y = Relu(x) }")).device_description:
        pytest.skip(f"this processor has no {name}")
    return cpu


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(target, name):
    case = CONVOLUTIONS[name]
    engine = target.check_convolution(case)
    if target.device == "cpu" and case.tactic:
        assert case.tactic in [step.tactic for step in engine.steps]


def test_random_convolutions(target):
    for seed in range(150 if target.device == "cpu" else 6):
        case = random_convolution(seed)
        try:
            target.check_convolution(case)
        except (AssertionError, trivet.Error) as error:
            pytest.fail(f"{case}: {error}")


@pytest.mark.parametrize("epilogue", ["relu", "clip", "leaky"])
def test_nan_passes_through_the_activation(target, epilogue):
    model, inputs, expected = convolution_model(Conv(16, 24, strides=(2, 1), epilogue=epilogue), 2, (1, 5, 3, 3))
    assert 0 < np.isnan(expected).sum() < expected.size / 4
    target.check(target.compile(model), inputs, expected)


@pytest.mark.parametrize(
    ("left", "right", "constant"),
    [
        ((1, 2048), (2048, 1000), True),
        ((7, 1), (1, 1), True),
        ((131, 17), (17, 3), True),
        ((2, 3, 50, 65), (65, 130), True),
        ((33, 600), (600, 47), False),
        ((3, 5, 9), (3, 9, 20), False),
        ((2, 3, 70, 33), (2, 3, 33, 45), False),
        ((3, 1, 300, 80), (1, 2, 80, 200), True),
    ],
)
def test_matmul(target, left, right, constant):
    a, b = normal(*left), normal(*right, seed=1) / np.float32(math.sqrt(left[-1]))
    expected = a.astype(np.float64) @ b
    inputs, weights = ({"a": a}, {"b": b}) if constant else ({"a": a, "b": b}, {})
    declared = ", ".join(f"float{list(x.shape)} {name}" for name, x in inputs.items())
    model = parse(f"({declared}) => (float{list(expected.shape)} y) {{ y = MatMul(a, b) }}", **weights)
    target.check(target.compile(model), inputs, expected)


def test_a_batch_of_products_whose_every_size_varies(target):
    nodes = "p = MatMul(a, b) q = Add(p, r) y = Mul(q, gate)"
    ports = "float[n, m, k] a, float[n, k, c] b, float[n, m, c] r, float[n, m, 1] gate"

    def shapes(n, m, k, c):
        return {"a": (n, m, k), "b": (n, k, c), "r": (n, m, c), "gate": (n, m, 1)}

    sizes = [(1, 1, 1, 1), (2, 65, 40, 70), (5, 300, 200, 260)]
    ranges = {name: [shapes(*each)[name] for each in sizes] for name in shapes(*sizes[0])}
    engine = target.compile(parse(f"({ports}) => (float[n, m, c] y) {{ {nodes} }}"), ranges)
    for size in [*sizes, (3, 17, 129, 33)]:
        a, b, r, gate = (normal(*shape, seed=i) for i, shape in enumerate(shapes(*size).values()))
        inputs = {"a": a, "b": b / np.float32(math.sqrt(size[2])), "r": r, "gate": np.tanh(gate)}
        target.check(engine, inputs, (a.astype(np.float64) @ inputs["b"] + r) * inputs["gate"])


@pytest.mark.parametrize("taps", [1, 3])
def test_an_image_whose_batch_turns_out_to_be_broadcast(target, taps):
    nodes = "a = Conv(x, v) size = Shape(like) b = Expand(a, size) c = Conv(b, w) y = Neg(c)"
    weights = {"v": filter_of(16, 16, 1, 1), "w": filter_of(16, 16, taps, taps)}
    engine = target.compile(parse(f"(float[n, 16, 5, 5] x, float[m, 16, 5, 5] like) => (y) {{ {nodes} }}", **weights))
    for x in normal(1, 16, 5, 5), normal(3, 16, 5, 5):
        expected = x
        for filters in weights.values():
            expected = convolve(expected, filters, (0, 0, 0, 0), (1, 1), (1, 1), 1)
        target.check(
            engine, {"x": x, "like": normal(3, 16, 5, 5)}, -np.broadcast_to(expected, (3, *expected.shape[1:]))
        )


def test_a_product_with_several_tiles_for_each_block(target):
    """Only then do warpgroups take turns, and rings of stages wrap round between tiles."""
    target.check_convolution(pointwise(200, 760, image=(107, 71), epilogue="inner residual"))


@pytest.mark.parametrize(
    ("function", "meaning"), [("Erf", math.erf), ("Sigmoid", lambda x: 0.5 + math.tanh(x / 2) / 2)]
)
def test_functions_after_a_product_keep_their_digits(device, function, meaning):
    x = np.float32(np.float16(np.geomspace(1e-4, 200, 1024))).reshape(-1, 1) * np.float32([1, -1, 2**-20, 2**20] * 8)
    x[0], x[1] = 0, np.nan
    model = parse(
        f"(float[1024, 32] x) => (float[1024, 32] y) {{ s = MatMul(x, w) y = {function}(s) }}",
        w=np.eye(32, dtype=np.float32),
    )
    got, expected = Target(device, "tf32").compile(model).run({"x": x})["y"], np.vectorize(meaning, [float])(x)
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-6)
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-15)


@pytest.mark.parametrize(
    "nodes", ["y = Gelu(s)", "d = Div(s, root) e = Erf(d) r = Add(e, one) h = Mul(s, half) y = Mul(h, r)"]
)
def test_gelu_after_a_product(device, nodes):
    x = np.float32(np.float16(np.geomspace(1e-4, 200, 1024))).reshape(-1, 1) * np.float32([1, -1, 2**-20, 2**20] * 8)
    x[0], x[1] = 0, np.nan
    constants = "".join(
        f"{name} = Constant<value_float = {value}>() "
        for name, value in [("root", 2**0.5), ("one", 1.0), ("half", 0.5)]
    )
    graph = f"(float[1024, 32] x) => (float[1024, 32] y) {{ s = MatMul(x, w) {constants} {nodes} }}"
    got = Target(device, "tf32").compile(parse(graph, opset=20, w=np.eye(32, dtype=np.float32))).run({"x": x})["y"]
    expected = x * np.vectorize(math.erfc)(-np.float64(x) / math.sqrt(2)) / 2
    assert np.isnan(got[1]).all()
    assert (np.abs(got - expected)[2:] <= 1e-6 * np.abs(x[2:])).all()


def test_gemm_with_any_number_of_rows(target):
    b, c = filter_of(77, 300), normal(77)
    nodes = "y = Gemm<transA = 1, transB = 1, alpha = 0.5, beta = 2.0>(a, b, c)"
    model = parse(f"(float[300, m] a) => (float[m, 77] y) {{ {nodes} }}", b=b, c=c)
    engine = target.compile(model, {"a": [(300, 1), (300, 8), (300, 200)]})
    for rows in (*range(1, 15), 97, 200):
        a = normal(300, rows)
        target.check(engine, {"a": a}, 0.5 * a.T.astype(np.float64) @ b.T + 2 * c)


@pytest.mark.parametrize("name", ["stem", "deep and wide", "wide groups", "depthwise", "many patches", "small patches"])
def test_cpu_results_do_not_depend_on_the_threads(name):
    model, inputs, _ = convolution_model(replace(CONVOLUTIONS[name], dynamic=False), CONVOLUTIONS[name].batch)
    alone, *others = (Target("cpu", "fp32", threads).compile(model).run(inputs)["y"] for threads in (1, 2, 16, 61))
    for other in others:
        np.testing.assert_array_equal(other, alone)


@pytest.mark.parametrize(("channels", "groups"), [(5, 1), (64, 1), (19, 19)])
def test_cpu_convolves_fp16_tensors(channels, groups):
    x, r = (normal(1, channels, 20, 20, seed=seed).astype(np.float16) for seed in range(2))
    w = filter_of(channels, channels // groups, 3, 3).astype(np.float16)
    tensor = f"float16{list(x.shape)}"
    nodes = f"s = Conv<pads = [1, 1, 1, 1], group = {groups}>(x, w) t = Add(s, r) y = Relu(t)"
    engine = Target("cpu", "fp32").compile(parse(f"({tensor} x, {tensor} r) => ({tensor} y) {{ {nodes} }}", w=w))
    expected = np.maximum(convolve(x, w, (1, 1, 1, 1), (1, 1), (1, 1), groups) + r, 0)
    np.testing.assert_allclose(engine.run({"x": x, "r": r})["y"], expected, rtol=2e-3, atol=4e-3)


def test_cpu_clamps_to_a_nan_limit():
    nodes = "s = Conv(x, w) y = Max(s, low)"
    model = parse(f"(float[1, 4, 2, 2] x, float low) => (float[1, 8, 2, 2] y) {{ {nodes} }}", w=filter_of(8, 4, 1, 1))
    engine = Target("cpu", "fp32").compile(model)
    for low in (np.nan, 100):
        np.testing.assert_array_equal(engine.run({"x": normal(1, 4, 2, 2), "low": np.float32(low)})["y"], low)


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("TRIVET_CPU_ISA", "mmx")
    with pytest.raises(trivet.Error, match='TRIVET_CPU_ISA is "mmx"'):
        Target("cpu", "fp32").compile(parse("(float[1] x) => (float[1] y) { y = Relu(x) }"))


def test_an_image_that_turns_out_empty_is_all_padding(target):
    nodes = "cropped = Pad(x, pads) y = Conv<pads = [0, 2, 0, 2]>(cropped, w, b)"
    weights = {"pads": np.array([0, 0, 3, 0, 0, 0, 0, -1]), "w": filter_of(16, 18, 1, 3), "b": normal(16)}
    engine = target.compile(parse(f"(float[1, 18, h, w] x) => (float[1, 16, r, c] y) {{ {nodes} }}", **weights))
    for x in normal(1, 18, 2, 6), normal(1, 18, 2, 1):
        cropped = np.pad(x[..., :-1], [(0, 0), (0, 0), (3, 0), (0, 0)])
        expected = convolve(cropped, weights["w"], (0, 2, 0, 2), (1, 1), (1, 1), 1) + weights["b"].reshape(-1, 1, 1)
        target.check(engine, {"x": x}, expected)
