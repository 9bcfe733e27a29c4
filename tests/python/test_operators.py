"""One node at a time, against ONNX Runtime. Each row says why it is there."""

import numpy as np
import pytest
from onnx import numpy_helper

from node_cases import Fed, case, ints, x
from onnx_helpers import assert_same, compile_exact, normal, onnxruntime_outputs, parse

LOWEST, LARGEST = -(2**63), 2**63 - 1


def positive(*shape):
    return np.abs(normal(*shape, seed=2)) + np.float32(0.1)


def statistics(*shape, dtype=np.float32):
    values = [normal(*shape), normal(*shape, seed=3), normal(*shape, seed=4), positive(*shape)]
    return [value.astype(dtype) for value in values]


w, f16, f32 = normal, np.float16, np.float32
SPECIAL = Fed(f32([-np.inf, -200, -1, -0.0, 0, 1e-20, 3, 200, np.inf]))
CEIL = {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}

ELEMENTWISE = [
    case("the default bounds are finite", "Clip", SPECIAL, opset=7),
    *(case("extremes", op, SPECIAL) for op in ["Abs", "Neg", "Relu", "Sigmoid", "Tanh", "Erf", "Exp", "Sqrt", "Log"]),
    case("extremes", "Reciprocal", SPECIAL),
    *(case("both sides broadcast", op, x(2, 1, 5), x(3, 1)) for op in ["Add", "Sub", "Mul", "Div", "Less", "Greater"]),
    *(case("three inputs", op, x(2, 3), w(3), x(4, 1, 1)) for op in ["Sum", "Min", "Max"]),
    case("one input", "Sum", x(3), opset=7),
    case("scalars", "Add", x(), w()),
    case("no elements", "Mul", x(0, 3), w(3)),
    case("integers truncate", "Div", x(12, dtype=np.int32), np.int32(-7)),
    case("bytes wrap", "Mul", x(12, dtype=np.uint8), np.uint8(77)),
    case("beyond float's precision", "Add", Fed(ints(2**60 + 1, -5)), ints(2)),
    case("integers", "Equal", Fed(ints(1, 2, 3)), ints(2)),
    case("all three broadcast", "Where", Fed(np.array([[True], [False]])), x(3), w()),
    *(case(f"exponent {e}", "Pow", x(7), f32(e)) for e in [0, 1, 2, 3, 4, -1, 0.5]),
    case("the exponent raises the rank", "Pow", x(3), f32([[2]])),
    case("fed exponents", "Pow", Fed(positive(2, 3)), x(3)),
    case("integer exponents", "Pow", x(3), ints(1, 2, 5)),
    case("integer base", "Pow", Fed(ints(-3, 0, 7)), ints(5)),
    case("bounds as attributes", "Clip", x(9), opset=7, min=-0.5, max=0.25),
    case("no lower bound", "Clip", x(9), None, f32(0.25)),
    case("crossed bounds", "Clip", x(9), f32(1), f32(-1)),
    case("fed bound", "Clip", x(9, dtype=np.int8), Fed(np.array(-3, np.int8))),
    case("default slope", "LeakyRelu", x(9)),
    case("slope above one", "LeakyRelu", x(9, dtype=f16), alpha=2.5),
    case("slope for each channel", "PRelu", x(2, 3, 4, 3), w(3, 1, 1)),
    case("as MobileNetV3 has it", "HardSigmoid", Fed(4 * w(20)), alpha=1 / 6),
    case("exact", "Gelu", Fed(3 * w(20)), opset=20),
    case("approximate", "Gelu", Fed(3 * w(20)), opset=20, approximate="tanh"),
    case("both knees", "HardSwish", Fed(4 * w(20))),
    case("half precision", "Sigmoid", Fed(f16([-20, -1, 0, 5]))),
    case("of a weight", "Sigmoid", w(4).astype(f16)),
    *(case(f"to {to}", "Cast", Fed(f32([0, 0.5, 1.5, 100.7])), to=to) for to in [2, 3, 6, 7, 9, 10]),
    case("from bool", "Cast", Fed(np.array([True, False])), to=1),
    case("to an integer", "CastLike", x(4), ints(0)),
    case("unused mask", "Dropout", x(4), opset=9, ratio=0.5),
    case("not training", "Dropout", x(4), f32(0.5), np.False_),
    case("of a weight", "Identity", w(2, 2)),
]

PRODUCTS = [
    case("bias, uneven pads", "Conv", x(2, 3, 7, 6), w(5, 3, 3, 2), w(5), pads=[0, 1, 2, 0], strides=[2, 1]),
    case("groups, dilation", "Conv", x(1, 4, 9, 9), w(6, 2, 3, 3), group=2, dilations=[2, 3]),
    case("depthwise, two for each", "Conv", x(1, 3, 5, 5), w(6, 1, 3, 3), w(6), group=3, pads=[1] * 4),
    *(
        case(mode, "Conv", x(1, 2, 6, 7), w(3, 2, 3, 4), auto_pad=mode, strides=[2, 2])
        for mode in ["SAME_UPPER", "SAME_LOWER", "VALID"]
    ),
    case("one axis", "Conv", x(2, 3, 10), w(4, 3, 3), w(4), pads=[2, 1], strides=[3]),
    case("three axes", "Conv", x(1, 2, 4, 5, 3), w(3, 2, 2, 3, 1), w(3), pads=[1, 0, 0, 0, 1, 1]),
    case("fed filter and bias", "Conv", x(1, 2, 4, 4), x(3, 2, 3, 3), x(3)),
    case("half precision", "Conv", x(1, 8, 4, 4, dtype=f16), (w(8, 8, 1, 1) / 4).astype(f16), w(8).astype(f16)),
    case("as a linear layer", "Gemm", x(2, 5), w(3, 5), w(3), transB=1),
    case("every attribute", "Gemm", x(5, 2), x(3, 5), w(2, 1), transA=1, transB=1, alpha=0.5, beta=-2.0),
    case("no C", "Gemm", x(2, 5), w(5, 3), beta=3.0),
    case("batches broadcast", "MatMul", x(2, 1, 3, 4), x(5, 4, 2)),
    case("batch by a weight", "MatMul", x(2, 3, 4), w(4, 6)),
    case("vector on the left", "MatMul", x(4), w(2, 4, 3)),
    case("vector on the right", "MatMul", x(2, 1, 4), w(4)),
    case("two vectors", "MatMul", x(4), w(4)),
    case("integers", "MatMul", x(2, 3, dtype=np.int32), x(3, 4, dtype=np.int32)),
]

REDUCTIONS = [
    case("a sum that does not fit the type", "ReduceMean", Fed(np.int32([[2**30 + 4] * 3, [-(2**31)] * 3])), ints(1)),
    case("ceil_mode with VALID", "MaxPool", x(1, 2, 6, 7), auto_pad="VALID", **CEIL),
    case("a window larger than the image", "AveragePool", x(1, 2, 2, 4), **CEIL),
    case("padding never wins", "MaxPool", Fed(-positive(1, 2, 5, 5)), kernel_shape=[3, 3], pads=[1] * 4),
    case("ceil mode", "MaxPool", x(1, 2, 6, 7), **CEIL),
    case(
        "no window starts in the padding",
        "MaxPool",
        x(1, 1, 5),
        kernel_shape=[2],
        strides=[2],
        pads=[1, 1],
        ceil_mode=1,
    ),
    case("dilation", "MaxPool", x(1, 2, 7, 7), kernel_shape=[2, 3], dilations=[3, 2]),
    case("SAME_LOWER", "MaxPool", x(1, 2, 5, 6), kernel_shape=[2, 3], strides=[1, 2], auto_pad="SAME_LOWER"),
    case("bytes", "MaxPool", x(1, 2, 4, 4, dtype=np.int8), kernel_shape=[2, 2], pads=[1] * 4),
    case("full windows", "AveragePool", x(2, 3, 6, 7), kernel_shape=[2, 2], strides=[2, 2]),
    *(
        row
        for counted in [0, 1]
        for row in [
            case(
                f"pads, counted {counted}",
                "AveragePool",
                x(1, 2, 5, 5),
                kernel_shape=[3, 2],
                pads=[1, 0, 2, 1],
                count_include_pad=counted,
            ),
            case(
                f"ceil mode, counted {counted}",
                "AveragePool",
                x(1, 2, 6, 7),
                opset=19,
                pads=[1] * 4,
                count_include_pad=counted,
                **CEIL,
            ),
            case(
                f"SAME_UPPER, counted {counted}",
                "AveragePool",
                x(1, 2, 5),
                kernel_shape=[4],
                auto_pad="SAME_UPPER",
                count_include_pad=counted,
            ),
        ]
    ),
    case("dilation", "AveragePool", x(1, 1, 7, 4, 3), opset=19, kernel_shape=[2, 2, 2], dilations=[3, 1, 2]),
    case("a sum beyond half precision", "GlobalAveragePool", Fed(np.full((1, 2, 20, 20), 500, f16))),
    case("one axis", "GlobalMaxPool", x(2, 3, 5)),
    case("axes as an attribute", "ReduceMean", x(2, 3, 4, 5), opset=17, axes=[2, 3], keepdims=0),
    case("axes as an input", "ReduceMean", x(2, 3, 4, 5), ints(-1, -2)),
    case("integers truncate", "ReduceMean", x(3, 7, dtype=np.int32), ints(1)),
    case("every axis", "ReduceSum", x(2, 3), opset=13, keepdims=0),
    case("no axis", "ReduceSum", x(2, 3), ints(), noop_with_empty_axes=1),
    case("no elements", "ReduceSum", x(2, 0), ints(1)),
    case("axes apart", "ReduceMax", x(3, 4, 5), opset=13, axes=[0, 2]),
    case("integers", "ReduceMin", x(3, 4, dtype=np.int64), ints(0), keepdims=0),
    *(
        row
        for op in ["Softmax", "LogSoftmax"]
        for row in [
            case("every later axis before opset 13", op, x(2, 3, 4), opset=12),
            case("one axis since", op, x(2, 3, 4), opset=13, axis=1),
            case("exp would overflow", op, Fed(1000 + w(2, 33))),
        ]
    ),
    case("images", "BatchNormalization", x(2, 3, 4, 3), *statistics(3), epsilon=0.25),
    case("rows", "BatchNormalization", x(2, 3), *statistics(3), opset=9, momentum=0.5),
    case("for each position", "BatchNormalization", x(2, 3, 4), *statistics(3, 4), opset=7, spatial=0),
    case("half precision", "BatchNormalization", x(1, 3, 2, 2, dtype=f16), *statistics(3, dtype=f16)),
    case("channels last, far from zero", "LayerNormalization", Fed(w(2, 3, 3, 17) + 10), w(17), positive(17)),
    case("two axes and no bias", "LayerNormalization", x(2, 3, 5), w(3, 5), axis=1, epsilon=0.5),
    case("across channels", "LRN", x(2, 7, 3, 2), size=5, alpha=0.5, beta=0.6, bias=2.0),
]

MOVEMENT = [
    case("a quotient that only FP32 makes whole", "Range", Fed(np.array(0, f32)), f32(0.3), f32(0.1)),
    case("0 copies, -1 infers", "Reshape", x(2, 3, 4), ints(0, -1, 2)),
    case("to a scalar", "Reshape", x(1, 1), ints()),
    case("allowzero", "Reshape", x(0, 3), ints(3, 0), allowzero=1),
    *(case(f"axis {axis}", "Flatten", x(2, 3, 4), axis=axis) for axis in [0, -1, 3]),
    case("every 1", "Squeeze", x(1, 3, 1)),
    case("axes as an attribute", "Squeeze", x(1, 3, 1), opset=11, axes=[-1]),
    case("unsorted axes", "Unsqueeze", x(2, 3), ints(-1, 0, 2)),
    case("axes as an attribute", "Unsqueeze", x(3), opset=7, axes=[1, 2]),
    case("reverses by default", "Transpose", x(2, 3, 4)),
    case("channel shuffle", "Transpose", x(1, 2, 3, 2, 2), perm=[0, 2, 1, 3, 4]),
    case("an empty part and a weight", "Concat", x(2, 3), x(2, 0), w(2, 1), axis=-1),
    case("equal parts", "Split", x(6, 2), opset=13, outputs=range(3)),
    case("a shorter last part", "Split", x(2, 10), outputs=range(4), axis=1, num_outputs=4),
    case("sizes as an attribute", "Split", x(2, 5), opset=11, outputs=range(2), axis=-1, split=[1, 4]),
    case("an empty part", "Split", x(5), ints(0, 5), outputs=range(2)),
    case("attributes", "Slice", x(4, 5), opset=9, starts=[1, -3], ends=[100, -1]),
    case("to the end", "Slice", x(4, 7), ints(1), ints(LARGEST), ints(-1), ints(2)),
    case("backwards", "Slice", x(4, 7), ints(LARGEST, -2), ints(LOWEST, 0), None, ints(-1, -3)),
    case("one huge step", "Slice", x(5), ints(1), ints(5), None, ints(2**62)),
    case("nothing", "Slice", x(5), ints(4), ints(2)),
    case("attributes", "Pad", x(2, 3), opset=10, pads=[0, 1, 2, 0], value=1.5),
    case("crops", "Pad", x(4, 3), ints(-1, 2, 1, -1)),
    case("axes, fed fill", "Pad", x(2, 3), ints(1, 2), x(), ints(-1)),
    case("integers", "Pad", Fed(ints(1, 2)), ints(1, 1), np.int64(2**60 + 1)),
    case("both sides stretch", "Expand", x(3, 1), ints(2, 1, 4)),
    case("a shorter shape", "Expand", x(2, 3, 1), ints(2)),
    case("a part", "Shape", x(2, 3, 4), start=-2, end=9),
    case("of a scalar", "Shape", x()),
    case("one index", "Gather", x(3, 4), np.int64(-1), axis=1),
    case("runs and repeats", "Gather", x(6, 2), np.int32([[0, 2, 4], [4, 3, -6]])),
    case("no index", "Gather", x(3, 2), ints()),
    case("zeros by default", "ConstantOfShape", ints(2, 3)),
    case("integers", "ConstantOfShape", ints(2), value=numpy_helper.from_array(np.int32([7]))),
    case("a tensor", "Constant", value=numpy_helper.from_array(w(2, 2))),
    case("a list", "Constant", value_ints=[1, -2]),
    case("a number", "Constant", value_float=0.0),
]


@pytest.mark.parametrize("node", ELEMENTWISE + PRODUCTS + REDUCTIONS + MOVEMENT)
def test_matches_onnxruntime(device, node):
    assert_same(node.run(device), onnxruntime_outputs(node.model(), node.inputs()))


@pytest.mark.parametrize("opset", [11, 17])
def test_split_obeys_num_outputs_at_an_older_opset(device, opset):
    graph = "(float[7] x) => (a, b, c) { a, b, c = Split <num_outputs = 3> (x) }"
    outputs = compile_exact(parse(graph, opset=opset), device).run({"x": np.arange(7, dtype=np.float32)})
    assert [outputs[name].tolist() for name in "abc"] == [[0, 1, 2], [3, 4, 5], [6]]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_the_extremes_of_no_integers_are_their_type_s(device, dtype):
    nodes = "low = ReduceMax(x, axes) high = ReduceMin(x, axes)"
    model = parse(f"({dtype}[2, 0] x) => ({dtype}[2, 1] low, {dtype}[2, 1] high) {{ {nodes} }}", axes=np.array([1]))
    outputs = compile_exact(model, device).run({"x": np.zeros((2, 0), dtype)})
    assert outputs["low"].tolist() == [[np.iinfo(dtype).min]] * 2
    assert outputs["high"].tolist() == [[np.iinfo(dtype).max]] * 2
