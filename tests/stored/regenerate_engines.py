"""Writes the engines that every later Trivet must load, with their models, inputs and expected outputs.

    python tests/stored/regenerate_engines.py

They go in the folder of the current format version. Once that version is released, its folder never changes. It needs
NVRTC, but no GPU. The expected outputs are ONNX Runtime's.
"""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import trivet


@dataclass
class Case:
    graph: str
    weights: dict
    runs: list  # Of dicts of inputs
    options: dict = field(default_factory=dict)

    def model(self):
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> model {self.graph}')
        for name, value in self.weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return model.SerializeToString()


def uniform(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def functions():
    """Every scalar function and reduction, in a plain engine."""
    of_reals = ["Neg", "Abs", "Exp", "Tanh", "Erf", "Floor", "Round", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan"]
    of_reals += ["Elu", "Softplus"]
    reals = {op: f"{op} (x)" for op in of_reals} | {op: f"{op} (positive)" for op in ("Sqrt", "Log")}
    reals |= {op: f"{op} (positive, w)" for op in ("Sub", "Mul", "Div", "Min", "Max", "Pow")}
    reals |= {"Mod": "Mod <fmod = 1> (positive, w)", "Where": "Where (less, x, w)", "Pad": "Pad (x, pads)"}
    reals |= {op: f"{op} (x, axes)" for op in ("ReduceSum", "ReduceProd", "ReduceMin", "ReduceMax")}
    bits = {op: f"{op} (n, k)" for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor")}
    bits |= {way: f'BitShift <direction = "{way}"> (n, k)' for way in ("LEFT", "RIGHT")}
    bits |= {"Cast": "Cast <to = 12> (equal)"}
    nodes = "\n".join(f"{name}_ = {call}" for name, call in (reals | bits).items())
    graph = f"""(float[4] x, uint32[4] n) => (float[?] reals, uint32[?] bits) {{
        positive = Add (x, two)
        less = Less (x, w)
        equal = Equal (n, k)
        {nodes}
        reals = Concat <axis = 0> ({", ".join(f"{name}_" for name in reals)})
        bits = Concat <axis = 0> ({", ".join(f"{name}_" for name in bits)})
    }}"""
    weights = {"w": uniform(4, seed=1), "two": np.float32(2), "k": np.uint32([1, 2, 3, 4]), "pads": [1, 2], "axes": [0]}
    return Case(graph, weights, [{"x": uniform(4), "n": np.uint32([77, 2, 1000, 12345])}])


def products():
    """Every tuned kernel, with recipes, variants and two profiles, in a stripped engine."""
    graph = """(float[n, 64, 4, 4] x) => (float[n, 2] y) {
        wide = Mul (by_output, by_input)
        a = Conv <pads = [1, 1, 1, 1]> (x, wide)
        shift = Identity (mean)
        b = BatchNormalization (a, scale, shift, mean, variance)
        c = Conv <group = 64, pads = [1, 1, 1, 1], strides = [2, 2]> (b, depthwise)
        positive = Relu (c)
        d = Conv <pads = [1, 1, 1, 1]> (positive, wide)
        e = Add (c, d)
        f = Flatten (e)
        half = Constant <value = float {0.5}> ()
        g = Mul (dense, half)
        y = MatMul (f, g)
    }"""
    weights = {"by_output": uniform(64, 1, 3, 3), "by_input": uniform(1, 64, 1, 1), "dense": uniform(256, 2)}
    weights["depthwise"] = uniform(64, 1, 3, 3, seed=1)
    weights |= {name: uniform(64, seed=i) + 2 for i, name in enumerate(["scale", "mean", "variance", "unused"])}
    profiles = [{"x": [(n, 64, 4, 4) for n in batches]} for batches in ((1, 16, 16), (17, 64, 4096))]
    options = {"strip_weights": True, "profiles": profiles, "precision": "tf32"}
    return Case(graph, weights, [{"x": uniform(1, 64, 4, 4)}], options)


def quantized():
    """Every 8-bit kernel. The scales are powers of two, so that every order of summing gives the same."""
    graph = """(float[1, 16, 4, 4] x) => (uint8[1, 16, 2, 2] y) {
        levels = QuantizeLinear (x, scale, zero)
        a = QLinearConv (levels, scale, zero, dense, small, none, scale, zero)
        b = QLinearConv <group = 16, pads = [1, 1, 1, 1]> (a, scale, zero, depthwise, small, none, scale, zero)
        y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
    }"""
    weights = {"dense": np.int8(uniform(16, 16, 1, 1) * 60), "depthwise": np.int8(uniform(16, 1, 3, 3) * 60)}
    weights |= {"scale": np.float32(0.25), "small": np.float32(2**-7), "zero": np.uint8(120), "none": np.int8(0)}
    return Case(graph, weights, [{"x": uniform(1, 16, 4, 4) * 32}])


def control():
    """Every command and irregular kernel, in a portable engine. The last two nodes are for their attributes alone."""
    graph = """(float[n] x, int64[1] size, int64[2] at, float[1, 3, 4] boxes)
        => (float[?] branch, float[?, 1] turns, int64[?] order, float[?] put, int64[?, 3] kept, float[1] noise) {
        picked = Gather (x, at)
        total = ReduceSum (picked)
        positive = Greater (total, zero)
        branch = If (positive) <
            then_branch = a () => (float[?] filled) { filled = Expand (total, size) },
            else_branch = b () => (float[?] sums) { sums = CumSum (x, axis) }>
        count = Squeeze (size)
        last, turns = Loop (count, , total) <body = c (int64 i, bool go, float[1] old)
            => (bool on, float[1] new, float[1] seen) { on = Identity (go) new = Mul (old, w) seen = Identity (new) }>
        best, order = TopK (x, two)
        put = ScatterElements (x, at, best)
        scores = ConstantOfShape <value = float[1] {0.5}> (three)
        kept = NonMaxSuppression (boxes, scores, two, zero)
        noise = RandomUniform <shape = [1], low = 3.0, high = 3.0> ()
        unread = RNN <activations = ["Elu"], activation_alpha = [0.5], direction = "forward"> (x, w, w)
        nothing = Optional <type = float[2]> ()
    }"""
    weights = {"w": np.float32([1.5]), "zero": np.float32([0]), "axis": 0, "two": [2], "three": [1, 1, 3]}
    boxes = np.float32([[[0, 0, 2, 2], [1, 1, 3, 3], [5, 5, 6, 6]]])
    runs = [
        {"x": np.float32(x), "size": np.array([size]), "at": np.array([2, 0]), "boxes": boxes}
        for x, size in (([1, 5, 2], 2), ([-4, 3, 1, 7, 0], 3))
    ]
    shapes = {"x": [(3,), (4,), (9,)], "size": trivet.Values((1,), (2,), (5,))}
    return Case(graph, weights, runs, {"portable": True, "shapes": shapes})


def attention():
    """The CPU's kernel for it, with shared keys, a mask and a guard."""
    graph = """(float[1, 2, n, 4] q, float[1, 1, 4, 3] k, float[1, 1, 3, 2] v, bool[n, 3] mask)
        => (float[1, 2, n, 2] y) {
        product = MatMul (q, k)
        scores = Where (mask, product, never)
        weights = Softmax (scores)
        blind = IsNaN (weights)
        safe = Where (blind, zero, weights)
        y = MatMul (safe, v)
    }"""
    run = {"q": uniform(1, 2, 2, 4), "k": uniform(1, 1, 4, 3), "v": uniform(1, 1, 3, 2)}
    run["mask"] = np.array([[1, 0, 1], [0, 0, 0]], bool)
    return Case(graph, {"never": np.float32(-np.inf), "zero": np.float32(0)}, [run])


def pools():
    """The CPU's pools of floats and, if this processor has it, its product of BF16. All the values fit that type."""
    graph = """(float[1, 4, 5, 5] x) => (float[1, 6, 2, 2] y) {
        largest = MaxPool <kernel_shape = [2, 2]> (x)
        mean = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (largest)
        [product] y = Conv (mean, w)
    }"""
    options = {"layer_precisions": {"product": "bf16"}}
    return Case(graph, {"w": np.round(uniform(6, 4, 1, 1) * 2)}, [{"x": np.round(uniform(1, 4, 5, 5) * 3)}], options)


def batches():
    """The CPU's kernel for a batch of products."""
    graph = "(float[2, n, 8] a, float[2, 8, 9] b) => (float[2, n, 9] y) { y = MatMul (a, b) }"
    return Case(graph, {}, [{"a": uniform(2, 10, 8), "b": uniform(2, 8, 9)}])


def write_case(name, case, scratch):
    model = case.model()
    files = {f"{name}.onnx": model}
    for device, target in ("cpu", "cpu"), ("cuda", "sm_90"):
        trivet.compile(model, target=target, **{"precision": "fp32"} | case.options).save(scratch)
        files[f"{name}.{device}.engine"] = scratch.read_bytes()
    folder = Path(__file__).parent / "engines" / str(int.from_bytes(scratch.read_bytes()[8:12], "little"))
    folder.mkdir(parents=True, exist_ok=True)
    for file, content in files.items():
        (folder / file).write_bytes(content)
        print(f"{folder / file}: {len(content)} bytes")

    session = onnxruntime.InferenceSession(without_unread_nodes(model), providers=["CPUExecutionProvider"])
    for number, inputs in enumerate(case.runs):
        outputs = zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True)
        np.savez(folder / f"{name}.{number}.npz", **inputs, **dict(outputs))


def without_unread_nodes(serialized):
    model = onnx.load_from_string(serialized)
    nodes = [node for node in model.graph.node if node.output[0] not in ("unread", "nothing")]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model.SerializeToString()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for make in functions, products, quantized, control, attention, pools, batches:
            write_case(make.__name__, make(), Path(temporary) / "engine")
