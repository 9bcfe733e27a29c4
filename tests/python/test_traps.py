"""Small graphs on which a plausible shortcut gives a wrong answer, against ONNX Runtime with its own rewrites off.

Each trap yields the graph on which the shortcut fails, and then its neighbours, on some of which it is valid.
"""

import itertools
import zlib

import numpy as np
import onnx
import pytest

import trivet
from node_cases import ints
from onnx_helpers import assert_same, onnxruntime_outputs, parse

TRAPS = []
LOWEST, LARGEST = -(2**63), 2**63 - 1
GRAPHS_ON_A_GPU = 2


def trap(graphs):
    TRAPS.append(graphs)
    return graphs


def eighths(*shape, seed=0):
    """Never zero, and exact in every float type."""
    random = np.random.default_rng([seed, *shape])
    return np.asarray(random.integers(1, 30, shape) * random.choice([-0.125, 0.125], shape), np.float32)


def graph(inputs, outputs, nodes, opset=19, **weights):
    """`nodes` are separated by semicolons. The outputs' types are left to inference."""
    model = parse(f"({inputs}) => ({outputs}) {{ {nodes.replace(';', ' ')} }}", opset, **weights)
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)


@trap
def transpose_before_a_product():
    """A Transpose is taken for a product's "transposed" flag, whatever it really moves."""
    for order in [[0, 1], [1, 0]]:
        product = f"t = Transpose <perm = {order}> (x); m = MatMul (t, w); y = Add (m, b)"
        yield graph("float[4,4] x", "y", product, w=eighths(4, 4), b=eighths(4))
        yield graph("float[4,4] x", "y", f"t = Transpose <perm = {order}> (w); y = MatMul (x, t)", w=eighths(4, 4))
        flagged = f"t = Transpose <perm = {order}> (x); y = Gemm <transA = 1, transB = 1> (t, t)"
        yield graph("float[4,4] x", "y", flagged)
    for order in itertools.permutations(range(3)):
        yield graph("float[3,3,3] x", "y", f"t = Transpose <perm = {list(order)}> (x); y = MatMul (t, x)")


@trap
def pad_before_a_window():
    """A Pad becomes the next node's own padding, which holds another value or is not counted."""
    readers = [
        "MaxPool <kernel_shape = [3,3]> (p)",
        "AveragePool <kernel_shape = [3,3], pads = [1,0,0,1]> (p)",
        "MaxPool <kernel_shape = [2,2], strides = [2,2], ceil_mode = 1> (p)",
        "Conv <pads = [1,0,0,1]> (p, w)",
        'Conv <auto_pad = "SAME_UPPER", strides = [2,2]> (p, w)',
    ]
    pads = ["Pad (low, rim)", "Pad (low, rim, fill)", 'Pad <mode = "reflect"> (low, rim)', "Pad (low, crop)"]
    weights = {"rim": ints(0, 0, 1, 1, 0, 0, 1, 1), "crop": ints(0, 0, -1, 2, 0, 0, 1, -1), "fill": np.float32(2)}
    for pad, reader in itertools.product(pads, readers):
        nodes = f"size = Abs (x); low = Neg (size); p = {pad}; y = {reader}"
        yield graph("float[1,2,5,5] x", "y", nodes, w=eighths(3, 2, 3, 3), **weights)


@trap
def operand_widens_a_product():
    """Whatever is added to a product, or multiplies it, is taken for one value for each column or channel."""
    for op, shape in itertools.product(["Add", "Mul"], [(1, 4), (3, 1), (2, 1, 1), (3, 3, 4)]):
        nodes = f"m = MatMul (x, w); y = {op} (m, b)"
        yield graph("float[3,5] x", "y", nodes, w=eighths(5, 1), b=eighths(*shape))
    for op, shape in itertools.product(["Add", "Mul"], [(3,), (3, 1), (3, 1, 1), (3, 1, 1, 1), (2, 1, 3, 1, 1)]):
        nodes = f"c = Conv (x, w); y = {op} (b, c)"
        yield graph("float[1,2,3,3] x", "y", nodes, w=eighths(3, 2, 1, 1), b=eighths(*shape))
    yield graph("float[n,5] x, float[m,4] b", "y", "p = MatMul (x, w); y = Add (p, b)", w=eighths(5, 4))


@trap
def scale_folded_into_a_shared_weight():
    """Folding changes a weight, or a result, that something else reads too."""
    weights = {name: eighths(2, seed=seed) for seed, name in enumerate(["scale", "bias", "mean", "b"])}
    weights |= {"variance": np.float32([0.5, 3]), "w": eighths(2, 2, 2, 2), "factor": eighths(2, 1, 1)}
    folded = "c = Conv (x, w, b); y = BatchNormalization <epsilon = 0.5> (c, scale, bias, mean, variance)"
    others = [
        "z = Conv (other, w)",
        "d = Conv (other, w, b); z = BatchNormalization (d, bias, scale, b, variance)",
        "d = Conv (x, w, b); z = Mul (d, factor)",
        "z = ConvTranspose (other, w, b)",
        "z = Identity (w)",
        "z = Neg (b)",
        "z = Add (y, c)",
    ]
    for other in others:
        yield graph("float[1,2,4,4] x, float[1,2,4,4] other", "y, z", f"{folded}; {other}", **weights)


@trap
def scale_widens_a_norm():
    """The Mul after a norm is taken for the norm's own scale."""
    rms = "s = Pow (x, two); m = ReduceMean (s, last); e = Add (m, two); r = Sqrt (e); u = Div (x, r)"
    for norm in [rms, "u = LayerNormalization (x, gain, gain)", "u = Softmax (x)"]:
        for columns, scale in [(1, (5,)), (3, (3, 1)), (3, (2, 1, 3)), (3, (3,))]:
            weights = {"two": np.float32(2), "last": ints(-1), "gain": eighths(columns), "scale": eighths(*scale)}
            yield graph(f"float[3,{columns}] x", "y", f"{norm}; y = Mul (u, scale)", **weights)


@trap
def residual_is_a_view():
    """A fused residual is read as dense, though it is a part or a rearrangement of some buffer."""
    block = "c = Conv <pads = [1,1,1,1]> (part, w); r = Relu (c); sum = Add (r, residual)"
    for residual in ["Identity (part)", "Identity (rest)", "Transpose <perm = [0,1,3,2]> (part)"]:
        for axis, shape in [(1, "2,6,4,4"), (0, "4,3,4,4"), (2, "2,3,8,4"), (3, "2,3,4,8")]:
            split = f"rest, part = Split <axis = {axis}, num_outputs = 2> (x); residual = {residual}"
            nodes = f"{split}; {block}; y = Concat <axis = {axis}> (rest, part, sum)"
            yield graph(f"float[{shape}] x", "y", nodes, w=eighths(3, 3, 3, 3))


@trap
def cast_that_loses_something():
    """The middle of a chain of casts is dropped, though it rounds or wraps."""
    types = onnx.TensorProto
    chains = [
        (1 / 4, [types.INT32, types.BOOL]),
        (1, [types.INT64, types.FLOAT]),
        (1, [types.BOOL, types.FLOAT]),
        (1001.7, [types.FLOAT16, types.FLOAT]),
        (1001.7, [types.BFLOAT16, types.FLOAT]),
        (1e-9, [types.FLOAT16, types.BOOL]),
        (512, [types.INT32, types.UINT8, types.BOOL]),
        (100, [types.INT32, types.INT8, types.INT64]),
        (8, [types.INT8, types.UINT8, types.INT32]),
        (1001.7, [types.DOUBLE, types.FLOAT]),
    ]
    for factor, chain in chains:
        casts = "; ".join(f"t{i + 1} = Cast <to = {to}> (t{i})" for i, to in enumerate(chain))
        yield graph("float[40] x", f"t{len(chain)}", f"t0 = Mul (x, factor); {casts}", factor=np.float32(factor))


@trap
def twins_that_differ_in_a_detail():
    """Two nodes of one operator on one tensor are merged, though a constant or an attribute differs."""
    twins = [
        ("CumSum (x, zero)", "CumSum (x, one)"),
        ("CumSum (x, one)", "CumSum <reverse = 1> (x, one)"),
        ("CumSum (x, one)", "CumSum <exclusive = 1> (x, one)"),
        ("Softmax <axis = 0> (x)", "Softmax <axis = 1> (x)"),
        ("ArgMax <axis = 0> (x)", "ArgMin <axis = 0> (x)"),
        ("Gather (x, one)", "Gather <axis = 1> (x, one)"),
        ("Trilu (x, one)", "Trilu <upper = 0> (x, one)"),
        ("LeakyRelu <alpha = 0.5> (x)", "LeakyRelu <alpha = 0.25> (x)"),
        ("Div (x, plus_zero)", "Div (x, minus_zero)"),
        ("Add (x, row)", "Add (x, column)"),
        ("Sub (x, row)", "Sub (row, x)"),
    ]
    weights = {"zero": np.int64(0), "one": np.int64(1), "plus_zero": np.float32(0), "minus_zero": np.float32(-0.0)}
    weights |= {"row": eighths(4).reshape(1, 4), "column": eighths(4).reshape(4, 1)}
    for first, second in twins:
        yield graph("float[4,4] x", "y, z", f"y = {first}; z = {second}", **weights)


@trap
def neutral_operand_changes_the_shape():
    """Arithmetic that changes no value is removed, though it raises the rank or stretches an axis."""
    neutral = [("Mul", 1), ("Add", 0), ("Div", 1), ("Sub", 0), ("Pow", 1), ("Max", -np.inf)]
    for (op, value), shape in itertools.product(neutral, [(1, 1, 1), (2, 4)]):
        nodes = f"m = {op} (x, k); y = Concat <axis = 1> (m, m)"
        yield graph("float[2,1] x", "y", nodes, k=np.full(shape, value, np.float32))


@trap
def removals_that_overlap():
    """Each node looks removable, and removing one leaves another's rule with a stale input or a false premise."""
    chains = [
        "c = Cast <to = 1> (x); r = Div (one, d); m = Mul (c, r); y = Add (m, zero)",
        "i = Identity (x); m = Mul (i, one); n = Mul (one, m); y = Div (n, one)",
        "n = Neg (x); s = Sub (zero, n); r = Reciprocal (d); y = Div (s, r)",
        "t = Transpose (x); c = Cast <to = 1> (t); u = Transpose (c); y = Dropout (u)",
        "infinite = Div (x, zero); y = Mul (infinite, zero)",
        "root = Sqrt (x); y = Sub (root, root)",
        "square = Mul (x, x); y = Sqrt (square)",
    ]
    for nodes in chains:
        yield graph("float[2,3] x, float[3] d", "y", nodes, one=np.float32(1), zero=np.float32(0))


@trap
def chain_of_reshapes():
    """Reshapes are merged, and a 0 or a -1 is then resolved against the wrong tensor or by the wrong rule."""
    chains = [
        ("0,4,3", (6, -1), 1, (0, 0, 5)),
        ("0,4,3", (6, -1), 0, (0, 0, 5)),
        ("3,0", (-1, 2), 1, (7, 0)),
        ("2,3,4", (6, 4), 0, (0, 2, -1)),
        ("2,3,4", (0, -1), 0, (-1, 0)),
        ("n,3,4", (-1, 2), 0, (0, 1, -1)),
    ]
    for shape, first, allowzero, second in chains:
        nodes = f"r = Reshape (x, first); y = Reshape <allowzero = {allowzero}> (r, second)"
        yield graph(f"float[{shape}] x", "y", nodes, first=ints(*first), second=ints(*second))


@trap
def factor_that_reverses_the_order():
    """A scale is moved across a maximum, or cancelled with its inverse, though it is negative or they differ."""
    middles = ["MaxPool <kernel_shape = [2,2]> (real)", "Relu (real)", "ReduceMax (real)"]
    for middle, (inner, outer) in itertools.product(middles, [(-0.25, -0.25), (0.25, 0.25), (0.25, 0.125)]):
        nodes = f"real = DequantizeLinear (x, inner, zero); m = {middle}; y = QuantizeLinear (m, outer, zero)"
        yield graph("int8[1,2,4,4] x", "y", nodes, inner=np.float32(inner), outer=np.float32(outer), zero=np.int8(3))
    for middle in middles:
        nodes = f"real = Conv (x, w); m = {middle}; y = Mul (m, factor)"
        yield graph("float[1,2,4,4] x", "y", nodes, w=eighths(2, 2, 1, 1), factor=np.float32([[[-2]], [[3]]]))


@trap
def selection_after_a_broadcast():
    """A Slice or the like is moved above an Add, and applied to the operand that is only stretched there."""
    selections = ["Slice (sum, one, three, axis)", "Gather (sum, three)", "Pad (sum, rim)", "ReduceSum (sum, axis)"]
    for selection, shape in itertools.product(selections, ["1,4", "4", "4,1", "m,4"]):
        weights = {"one": ints(1), "three": ints(3), "axis": ints(0), "rim": ints(1, 0, 0, 2)}
        yield graph(f"float[4,4] a, float[{shape}] b", "y", f"sum = Add (a, b); y = {selection}", **weights)


@trap
def transpose_after_control_flow():
    """A Transpose becomes a change of layout, of which the nodes on its two sides know nothing."""
    sources = [
        """If (flag) <then_branch = yes () => (negated) { negated = Neg (x) },
                      else_branch = no () => (mixed) { mixed = Conv (x, w) }>""",
        """Loop (two, "", x) <body = turn (int64 i, bool go, float[n,3,4,3] v) => (bool on, float[n,3,4,3] next) {
            on = Identity (go) next = Conv (v, w) }>""",
    ]
    readers = [
        'Resize <mode = "nearest", coordinate_transformation_mode = "asymmetric"> (planes, "", scales)',
        "MaxPool <kernel_shape = [2,2]> (planes)",
        "Flatten (planes)",
    ]
    for source, reader in itertools.product(sources, readers):
        nodes = f"s = {source}; planes = Transpose <perm = [0,3,1,2]> (s); y = {reader}"
        weights = {"w": eighths(3, 3, 1, 1), "scales": np.float32([1, 1, 3, 2]), "two": np.int64(2)}
        yield graph("bool flag, float[n,3,4,3] x", "y", nodes, **weights)


@trap
def fused_value_is_an_output():
    """A value is fused away or overwritten in place, though the model returns it."""
    nodes = "c = Conv (x, w); r = Relu (c); d = Conv (r, w); s = Add (d, r); m = MatMul (s, v); y = Softmax (m)"
    for outputs in ["c, r", "r, y", "d, s", "c, s", "m, y", "c, r, d, s, m, y"]:
        yield graph("float[1,3,4,4] x", outputs, nodes, w=eighths(3, 3, 1, 1) / 4, v=eighths(4, 2) / 16)


@trap
def output_that_nothing_computes():
    """An output that is an input, a weight, a view or another output's twin is never written."""
    yield graph("float[2,3] x", "float[2,3] x, y, z", "y = Identity (x); z = Neg (x)")
    yield graph("float[n,3] x", "y, z", "y = Relu (x); z = Relu (x)")
    yield graph("float[n,3] x", "y, z, flat", "y = Neg (x); z = Identity (y); flat = Flatten <axis = 0> (y)")
    yield graph("float[n,3] x", "float[4] w, y", "y = Shape (x)", w=eighths(4))
    yield graph("float[n,3] x, float[2] unused", "y, z", "y = Transpose (x); z = Identity (w)", w=eighths(4))


@trap
def outputs_of_different_shapes():
    """One kernel writes several outputs, and indexes one with another's coordinates."""
    views = ["Squeeze (s, last)", "Transpose <perm = [0,2,1,3]> (s)", "Expand (s, wide)", "ReduceSum (s, last)"]
    for view in views:
        nodes = f"r = Reshape (x, shape); s = Exp (r); y = {view}; z = Greater (r, limit)"
        weights = {"shape": ints(1, 2, 6, 1), "last": ints(-1), "wide": ints(2, 1, 1, 3), "limit": np.float32(1)}
        yield graph("float[1,4,3,1] x", "y, z", nodes, **weights)


@trap
def divisor_of_an_average():
    """The count of a window's elements takes the wrong side's padding, or the overhang of ceil_mode."""
    for counted, ceil, pads in itertools.product([1, 0], [0, 1], [[0, 0, 2, 1], [2, 1, 0, 0], [1, 0, 0, 1]]):
        window = f"kernel_shape = [3,2], strides = [{1 + ceil},{1 + ceil}], pads = {pads}, ceil_mode = {ceil}"
        yield graph("float[1,2,5,6] x", "y", f"y = AveragePool <{window}, count_include_pad = {counted}> (x)")


@trap
def resize_by_a_scale_that_does_not_divide():
    """The scale that was given is replaced by the ratio of the lengths, which were rounded."""
    transforms = ["half_pixel", "asymmetric", "pytorch_half_pixel", "half_pixel_symmetric"]
    for mode, transform, scale in itertools.product(["linear", "nearest", "cubic"], transforms, [1.5, 0.75]):
        nodes = f'y = Resize <mode = "{mode}", coordinate_transformation_mode = "{transform}"> (x, "", scales)'
        yield graph("float[1,1,2,7] x", "y", nodes, scales=np.float32([1, 1, 1, scale]))


@trap
def slice_backwards():
    """A negative step gets a positive one's clamping, or becomes a forward slice that starts elsewhere."""
    bounds = [(-1, 2, -2), (-1, LOWEST, -2), (LARGEST, 0, -3), (5, -9, -1), (5, -8, -1), (2, 5, -1), (6, LOWEST, -9)]
    for length, (start, end, step) in itertools.product(["8", "n"], bounds):
        weights = {"start": ints(start), "end": ints(end), "axis": ints(1), "step": ints(step)}
        yield graph(f"float[2,{length}] x", "y", "y = Slice (x, start, end, axis, step)", **weights)


@trap
def meaning_of_an_old_opset():
    """An operator gets today's meaning or defaults, though the model's opset had others."""
    for op, opset, axis in itertools.product(["Softmax", "LogSoftmax", "Hardmax"], [11, 13], ["<axis = 1>", ""]):
        yield graph("float[2,3,4] x", "y", f"y = {op} {axis} (x)", opset)
    for opset in [10, 11]:
        nodes = f'y = Resize <mode = "linear"> (x, {"" if opset == 10 else "none,"} scales)'
        yield graph("float[1,1,3,4] x", "y", nodes, opset, scales=np.float32([1, 1, 2, 2]), none=np.float32([]))
    yield graph("float[2,3] x", "y", "y = Clip <max = 1.0> (x)", 10)


@trap
def split_that_does_not_divide():
    """The remainder is spread over the parts or added to the last, though only the last may be smaller."""
    for length, parts in [(10, 4), (7, 3), (7, 2), (13, 5), (8, 4)]:
        outputs = ", ".join(f"y{part}" for part in range(parts))
        yield graph(f"float[n,{length}] x", outputs, f"{outputs} = Split <axis = -1, num_outputs = {parts}> (x)")


@trap
def formula_that_overflows():
    """The textbook formula overflows or cancels where the answer is finite."""
    formulas = ["ReduceLogSumExp (far, last)", "LogSoftmax (far)", "Softmax (far)", "Softplus (far)", "Mish (far)"]
    formulas += ["Sigmoid (far)", "Tanh (far)", "Elu (far)", "Selu (far)", "LayerNormalization (far, gain)"]
    for formula in formulas:
        weights = {"offsets": np.float32([[150], [-150], [0]]), "last": ints(1), "gain": eighths(4)}
        yield graph("float[3,4] x", "y", f"far = Add (x, offsets); y = {formula}", **weights)


def feeds(model):
    """Inputs for three runs, in which the symbolic sizes and the flags vary."""
    for turn, sizes in enumerate([{"n": 4, "m": 4}, {"n": 1, "m": 4}, {"n": 7, "m": 1}]):
        inputs = {}
        for port in model.graph.input:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
            shape = [sizes.get(axis.dim_param, axis.dim_value) for axis in port.type.tensor_type.shape.dim]
            values = eighths(*shape, seed=zlib.crc32(port.name.encode()) + turn)
            inputs[port.name] = {"f": values, "i": values * 32, "b": np.full(shape, turn != 1)}[dtype.kind].astype(
                dtype
            )
        yield inputs


def check(model, device, level):
    # The default precision, TF32, is what reaches a GPU's tuned kernels and their epilogues.
    engine = trivet.compile(model.SerializeToString(), device=device, optimization_level=level, threads=1)
    has_product = any(op in onnx.printer.to_text(model.graph) for op in ["Conv", "MatMul", "Gemm"])
    share = 3e-3 if device == "cuda" else 1e-5
    for inputs in feeds(model):
        expected = onnxruntime_outputs(model, inputs)
        atol = share * max(np.abs(want).max(initial=1) for want in expected.values()) if has_product else 1e-5
        assert_same(engine.run(inputs), expected, atol=atol)


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("graphs", TRAPS, ids=lambda graphs: graphs.__name__)
def test_trap(device, full, graphs, level):
    for model in itertools.islice(graphs(), None if device == "cpu" or full else GRAPHS_ON_A_GPU):
        try:
            check(model, device, level)
        except (AssertionError, trivet.Error) as error:
            pytest.fail(f"{error}\n{onnx.printer.to_text(model.graph)}", pytrace=False)


def test_a_product_of_no_columns_may_be_reshaped_to_any_rows(device):
    model = parse(
        """(float[2, 3, 4] x) => (float[5, 7, 0] y) {
            rows = Flatten <axis = 2> (x)
            product = MatMul (rows, w)
            y = Reshape <allowzero = 1> (product, shape)
        }""",
        w=np.zeros((4, 0), np.float32),
        shape=np.array([5, 7, 0]),
    )
    inputs = {"x": np.ones((2, 3, 4), np.float32)}
    assert_same(
        trivet.compile(model.SerializeToString(), device=device).run(inputs), onnxruntime_outputs(model, inputs)
    )
