"""Each of TensorRT's layers against NumPy. A test builds one network, since on a GPU builds are slow."""

import math

import ml_dtypes
import numpy as np
import pytest

import trivet as trt
from trivet import ElementWiseOperation as Binary
from trivet import MatrixOperation, PaddingMode, PoolingType, SampleMode
from trt_helpers import build, new_config, run
from trt_layer_helpers import (
    Sheet,
    convolve,
    deconvolve,
    floats,
    interpolated,
    ints,
    softmax,
    standardized,
    suppressed,
    windows,
)

erf = np.vectorize(math.erf)


@pytest.fixture
def sheet(trt_device):
    return Sheet()


def steps_of(engine, folder):
    (folder / "engine").write_bytes(engine.serialize())
    return trt.inspect(folder / "engine")["steps"]


def test_convolutions(sheet):
    x, image = sheet.random_input(2, 4, 7, 8)
    w, b = sheet.normal(6, 4, 3, 3), sheet.normal(6)
    for settings, reference in [
        ({}, {}),
        (
            {"stride_nd": (2, 1), "padding_nd": (1, 2), "dilation_nd": (1, 2)},
            {"stride": (2, 1), "before": (1, 2), "after": (1, 2), "dilation": (1, 2)},
        ),
        ({"pre_padding": (2, 0), "post_padding": (0, 1)}, {"before": (2, 0), "after": (0, 1)}),
        ({"stride_nd": (2, 2), "padding_mode": PaddingMode.EXPLICIT_ROUND_UP}, {"stride": (2, 2), "after": (0, 1)}),
        (
            {"stride_nd": (2, 2), "padding_nd": (5, 5), "padding_mode": PaddingMode.SAME_UPPER},
            {"stride": (2, 2), "before": (1, 0), "after": (1, 1)},
        ),
        (
            {"stride_nd": (2, 2), "padding_mode": PaddingMode.SAME_LOWER},
            {"stride": (2, 2), "before": (1, 1), "after": (1, 0)},
        ),
    ]:
        layer = sheet.add("convolution_nd", image, 6, (3, 3), w, b, **settings)
        sheet.expect(layer, convolve(x, w, **reference) + b[:, None, None])
    half = sheet.normal(6, 2, 1, 2)
    sheet.expect(sheet.add("convolution_nd", image, 6, (1, 2), half, num_groups=2), convolve(x, half, groups=2))
    given = sheet.add("convolution_nd", image, 6, (3, 3), trt.Weights(), inputs={1: sheet.input(w), 2: sheet.input(b)})
    sheet.expect(given, convolve(x, w) + b[:, None, None])

    v, volume = sheet.random_input(1, 2, 3, 4, 5)
    cube, flat = sheet.normal(3, 2, 2, 2, 2), sheet.normal(2, 3, 2, 2)
    sheet.expect(
        sheet.add("convolution_nd", volume, 3, (2, 2, 2), cube), convolve(v, cube, (1, 1, 1), (0, 0, 0), (0, 0, 0))
    )
    sheet.expect(sheet.add("convolution_nd", volume, 2, (2, 2), flat), convolve(v[0], flat)[None])
    sheet.check()


def test_deconvolutions(sheet):
    x, image = sheet.random_input(2, 4, 3, 4)
    w, b = sheet.normal(4, 3, 3, 3), sheet.normal(3)
    for settings, before, after in [
        ({}, (0, 0), (0, 0)),
        ({"pre_padding": (1, 0), "post_padding": (0, -1)}, (1, 0), (0, -1)),
        ({"padding_mode": PaddingMode.SAME_UPPER}, (0, 0), (1, 0)),
        ({"padding_mode": PaddingMode.SAME_LOWER}, (1, 0), (0, 0)),
    ]:
        layer = sheet.add("deconvolution_nd", image, 3, (3, 3), w, b, stride_nd=(2, 4), **settings)
        sheet.expect(layer, deconvolve(x, w, (2, 4), before, after) + b[:, None, None])
    layer = sheet.add("deconvolution_nd", image, 6, (3, 3), w, num_groups=2, dilation_nd=(2, 1), padding_nd=(1, 1))
    sheet.expect(layer, deconvolve(x, w, (1, 1), (1, 1), (1, 1), (2, 1), groups=2))
    sheet.check()


def test_pools(sheet):
    x, image = sheet.random_input(2, 3, 6, 7)

    def pool(kind, **settings):
        return sheet.add("pooling_nd", image, kind, (3, 3), stride_nd=(2, 2), **settings)

    def taps(before, after, of=x):
        return windows(of, (3, 3), (2, 2), before, after, fill=np.nan)

    sheet.expect(
        sheet.add("pooling_nd", image, PoolingType.MAX, (2, 3)), windows(x, (2, 3), (1, 1), (0, 0), (0, 0)).max(0)
    )
    padded, up = taps((1, 1), (1, 1)), PaddingMode.EXPLICIT_ROUND_UP
    sheet.expect(pool(PoolingType.AVERAGE, padding_nd=(1, 1)), np.nanmean(padded, 0))
    sheet.expect(pool(PoolingType.MAX, padding_mode=up), np.nanmax(taps((0, 0), (1, 0)), 0))
    sheet.expect(pool(PoolingType.MAX, padding_mode=PaddingMode.SAME_LOWER), np.nanmax(taps((1, 1), (0, 1)), 0))
    blend = pool(PoolingType.MAX_AVERAGE_BLEND, padding_nd=(1, 1), blend_factor=0.25)
    sheet.expect(blend, 0.75 * np.nanmax(padded, 0) + 0.25 * np.nanmean(padded, 0))
    # The padding counts, but not what rounding up adds to it.
    counted = pool(PoolingType.AVERAGE, padding_nd=(1, 1), padding_mode=up, average_count_excludes_padding=False)
    sheet.expect(counted, np.nanmean(taps((0, 0), (1, 0), np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])), 0))
    caffe = pool(PoolingType.MAX, pre_padding=(2, 2), padding_mode=PaddingMode.CAFFE_ROUND_UP)
    sheet.expect(caffe, np.nanmax(taps((2, 2), (2, 2)), 0))
    assert pool(PoolingType.MAX, padding_nd=(2, 2), padding_mode=up).get_output(0).shape == (2, 3, 5, 5)
    sheet.check()


def test_matrix_products(sheet):
    (a, left), (b, right), (v, vector) = (sheet.random_input(*shape) for shape in [(2, 3, 4), (1, 4, 3), (2, 4)])
    plain, transposed, as_vector = MatrixOperation
    sheet.expect(sheet.add("matrix_multiply", left, plain, right, plain), a @ b)
    sheet.expect(sheet.add("matrix_multiply", left, transposed, right, transposed), (b @ a).swapaxes(1, 2))
    sheet.expect(sheet.add("matrix_multiply", left, plain, vector, as_vector), np.einsum("bij,bj->bi", a, v))
    sheet.expect(sheet.add("matrix_multiply", vector, as_vector, right, plain), v @ b[0])
    sheet.expect(sheet.add("matrix_multiply", vector, as_vector, vector, as_vector), (v * v).sum(1))
    sheet.expect(sheet.add("einsum", [left, vector], "bij,bj->i"), np.einsum("bij,bj->i", a, v))
    sheet.check()


def test_activations(sheet):
    x, tensor = sheet.random_input(3, 8)
    a, b = 0.3, 0.8
    references = {
        "RELU": np.maximum(x, 0),
        "SIGMOID": 1 / (1 + np.exp(-x)),
        "TANH": np.tanh(x),
        "LEAKY_RELU": np.where(x < 0, a * x, x),
        "ELU": np.where(x < 0, a * np.expm1(x), x),
        "SELU": b * np.where(x < 0, a * np.expm1(x), x),
        "SOFTSIGN": x / (1 + abs(x)),
        "SOFTPLUS": a * np.log1p(np.exp(b * x)),
        "CLIP": x.clip(a, b),
        "HARD_SIGMOID": (a * x + b).clip(0, 1),
        "SCALED_TANH": a * np.tanh(b * x),
        "THRESHOLDED_RELU": np.where(x > a, x, 0),
        "GELU_ERF": x * (1 + erf(x / 2**0.5)) / 2,
        "GELU_TANH": x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    }
    for kind in trt.ActivationType:
        sheet.expect(sheet.add("activation", tensor, kind, alpha=a, beta=b), references[kind.name])
    sheet.expect(sheet.add("activation", tensor, trt.ActivationType.SOFTPLUS), np.log1p(np.exp(x)))
    slopes = sheet.normal(3, 1)
    sheet.expect(sheet.add("parametric_relu", tensor, sheet.constant(slopes)), np.where(x < 0, slopes * x, x))
    sheet.check()


def test_unary_operations(sheet):
    x = floats(-2.5, -1.5, -0.7, 0, 0.5, 0.9, 1.5, 3, np.inf, np.nan)
    tensor = sheet.input(x)
    others = {"RECIP": np.reciprocal, "NEG": np.negative, "ERF": erf}
    for op in trt.UnaryOperation:
        name = op.name.lower()
        if name == "not":
            sheet.expect(sheet.add("unary", sheet.input(x > 0), op), ~(x > 0))
            continue
        function = others.get(op.name) or getattr(np, "arc" + name[1:] if name[:2] in ("as", "ac", "at") else name)
        with np.errstate(all="ignore"):
            sheet.expect(sheet.add("unary", tensor, op), function(x))
    sheet.check()


def test_elementwise_operations(sheet):
    reals = {
        "SUM": np.add,
        "PROD": np.multiply,
        "MAX": np.maximum,
        "MIN": np.minimum,
        "SUB": np.subtract,
        "DIV": np.divide,
        "POW": np.power,
        "FLOOR_DIV": np.floor_divide,
        "EQUAL": np.equal,
        "GREATER": np.greater,
        "LESS": np.less,
    }
    integers = {"DIV": lambda a, b: np.trunc(a / b).astype(np.int32), "FLOOR_DIV": np.floor_divide}
    truths = {"AND": np.logical_and, "OR": np.logical_or, "XOR": np.logical_xor}
    for a, b, references in [
        (floats([0.5], [2], [7]), floats([-3, 2, 1.5]), reals),
        (ints([-7], [-6], [0], [7]), ints([-2, 2, 3]), integers),
        (np.array([[True], [False]]), np.array([[True, False]]), truths),
    ]:
        left, right = sheet.input(a), sheet.input(b)
        for name, function in references.items():
            sheet.expect(sheet.add("elementwise", left, right, Binary[name]), function(a, b))
    long = ints(2**40, 5, dtype=np.int64)
    sheet.expect(sheet.add("elementwise", sheet.input(long), sheet.constant(ints(3)), Binary.SUM), long + 3)
    x = floats([1.7, -2.7])
    tensor = sheet.input(x)
    sheet.expect(sheet.add("select", left, tensor, sheet.constant(floats([9]))), np.where(a, x, 9))
    sheet.expect(sheet.add("cast", tensor, trt.int32), ints([1, -2]))
    sheet.expect(sheet.add("identity", tensor), x)
    converted = sheet.add("identity", tensor)
    converted.set_output_type(0, trt.int64)
    sheet.expect(converted, x.astype(np.int64))
    sheet.check()


def test_scales_and_normalizations(sheet):
    x, image = sheet.random_input(2, 6, 2, 3)
    uniform, channel, elementwise = trt.ScaleMode
    s, t, each = sheet.normal(6, 1, 1), sheet.normal(6, 1, 1), sheet.normal(6, 2, 3)
    sheet.expect(sheet.add("scale", image, uniform, floats(1), floats(3), floats(2)), (3 * x + 1) ** 2)
    sheet.expect(sheet.add("scale", image, channel, t, s, np.ones(6, np.float32)), x * s + t)
    sheet.expect(sheet.add("scale", image, elementwise, each), x + each)
    sheet.expect(sheet.add("scale_nd", image, channel, None, floats(1, 2, 3), None, 3), x * [1, 2, 3])

    sheet.expect(sheet.add("softmax", image), softmax(x, 1))
    sheet.expect(sheet.add("softmax", image, axes=1 << 3), softmax(x, 3))
    squares = np.pad(x * x, [(0, 0), (1, 1), (0, 0), (0, 0)])
    sums = squares[:, :-2] + squares[:, 1:-1] + squares[:, 2:]
    sheet.expect(sheet.add("lrn", image, 3, 0.6, 0.75, 2), x / (2 + 0.2 * sums) ** 0.75)
    rows, bounds = sheet.normal(1, 3, 4), ints([[4], [2], [0]])
    ragged = [softmax(rows[0, 0], 0), [*softmax(rows[0, 1, :2], 0), 0, 0], [0] * 4]
    sheet.expect(sheet.add("ragged_softmax", sheet.input(rows), sheet.input(bounds)), [ragged])

    def normalization(kind, scale, bias, axes, **settings):
        return sheet.add(kind, image, sheet.constant(scale[None]), sheet.constant(bias[None]), axes, **settings)

    layer_norm = normalization("normalization", each, each, 0b1110, epsilon=0.5)
    sheet.expect(layer_norm, standardized(x, (1, 2, 3), 0.5) * each + each)
    sheet.expect(normalization("normalization", s, t, 0b1100), standardized(x, (2, 3)) * s + t)
    groups = standardized(x.reshape(2, 3, -1), 2).reshape(x.shape)
    by_group = normalization("normalization", s[:3], t[:3], 0b1100, num_groups=3)
    sheet.expect(by_group, groups * s[:3].repeat(2, 0) + t[:3].repeat(2, 0))
    sheet.expect(normalization("normalization_v2", s, t, 0b1100, num_groups=3), groups * s + t)
    sheet.expect(normalization("normalization_v2", s, t, 0b1110, num_groups=3), groups * s + t)
    by_line = standardized(x.reshape(2, 3, 2, 2, 3), (2, 4)).reshape(x.shape)
    sheet.expect(normalization("normalization_v2", s, t, 0b1000, num_groups=3), by_line * s + t)
    sheet.check()


def test_reductions(sheet):
    x, tensor = sheet.random_input(2, 3, 4)
    for op, function in zip(trt.ReduceOperation, [np.sum, np.prod, np.max, np.min, np.mean], strict=False):
        keeps = int(op) % 2 == 0
        sheet.expect(sheet.add("reduce", tensor, op, 0b101, keeps), function(x, (0, 2), keepdims=keeps))
    last, total = sheet.constant(np.int32(-1)), trt.CumulativeOperation.SUM
    sheet.expect(sheet.add("cumulative", tensor, last, total, False, False), x.cumsum(2))
    sheet.expect(sheet.add("cumulative", tensor, last, total, True, True), x.sum(2, keepdims=True) - x.cumsum(2))
    falling, rising = np.argsort(-x, 2)[..., :3], np.argsort(x, 1)[:, :2]
    largest = sheet.add("topk", tensor, trt.TopKOperation.MAX, 3, 1 << 2)
    sheet.expect(largest, np.take_along_axis(x, falling, 2), falling.astype(np.int32))
    smallest = sheet.add(
        "topk", tensor, trt.TopKOperation.MIN, 1, 1 << 1, trt.int64, inputs={1: sheet.constant(np.int32(2))}
    )
    sheet.expect(smallest, np.take_along_axis(x, rising, 1), rising)
    sheet.check()


def test_movement(sheet):
    x, tensor = sheet.random_input(2, 3, 4, 5)
    sheet.expect(sheet.add("concatenation", [tensor, tensor]), np.concatenate([x, x], 1))
    sheet.expect(sheet.add("concatenation", [tensor, sheet.constant(-x)], axis=3), np.concatenate([x, -x], 3))
    shuffle = sheet.add(
        "shuffle", tensor, first_transpose=(1, 0, 3, 2), reshape_dims=(0, -1, 2), second_transpose=(2, 0, 1)
    )
    sheet.expect(shuffle, x.transpose(1, 0, 3, 2).reshape(3, -1, 2).transpose(2, 0, 1))
    sheet.expect(sheet.add("shuffle", tensor, second_transpose=trt.Permutation([0, 2, 1, 3])), x.swapaxes(1, 2))
    empty = sheet.add("slice", tensor, (0, 0, 0, 0), (2, 0, 4, 5), (1, 1, 1, 1))
    assert sheet.add("shuffle", empty, reshape_dims=(0, 7), zero_is_placeholder=False).get_output(0).shape == (0, 7)
    wider = sheet.add("unsqueeze", tensor, sheet.constant(ints(0, -1)))
    sheet.expect(sheet.add("squeeze", wider, sheet.constant(ints(0))), x[..., None])
    padded = np.pad(x[..., 1:], [(0, 0), (0, 0), (1, 0), (0, 2)])
    sheet.expect(sheet.add("padding_nd", tensor, (1, -1), (0, 2)), padded)

    sheet.expect(sheet.add("slice", tensor, (1, 2, 0, 1), (1, 3, 2, 2), (1, -1, 3, 2)), x[1:, ::-1, ::3, 1::2])
    sheet.expect(sheet.add("slice", tensor, (2,), (3,), (0,), axes=(-2,)), x[:, :, [2, 2, 2]])
    for mode, name in [
        (SampleMode.WRAP, "wrap"),
        (SampleMode.CLAMP, "edge"),
        (SampleMode.REFLECT, "reflect"),
        (SampleMode.FILL, "constant"),
    ]:
        wanted = np.pad(x, [(0, 0), (0, 0), (1, 1), (9, 9)], name)[..., ::2]
        sheet.expect(sheet.add("slice", tensor, (0, 0, -1, -9), (2, 3, 6, 12), (1, 1, 1, 2), mode=mode), wanted)
    given = dict(enumerate(map(sheet.constant, [ints(-1), ints(4), ints(1), np.float32(7), ints(0)]), 1))
    filled = sheet.add("slice", tensor, (), (), (), mode=SampleMode.FILL, inputs=given)
    sheet.expect(filled, np.pad(x, [(1, 1), (0, 0), (0, 0), (0, 0)], constant_values=7))

    lengths, wanted = ints(3, 0, 2, 1), x.copy()
    for member, length in enumerate(lengths):
        wanted[:, :length, member] = x[:, :length, member][:, ::-1]
    sheet.expect(sheet.add("reverse_sequence", tensor, sheet.input(lengths), batch_axis=2, sequence_axis=1), wanted)
    sheet.check()


def test_resizing_and_sampling(sheet):
    x, image = sheet.random_input(1, 2, 4, 6)
    corners, _, centres = trt.ResizeCoordinateTransformation
    linear, cubic = trt.InterpolationMode.LINEAR, trt.InterpolationMode.CUBIC
    sheet.expect(sheet.add("resize", image, scales=[1, 1, 2, 3]), x.repeat(2, 2).repeat(3, 3))
    for rounding, picked in zip(
        trt.ResizeRoundMode, [[0, 2, 3, 5], [0, 1, 3, 4], [0, 1, 3, 4], [0, 2, 3, 5]], strict=True
    ):
        sheet.expect(sheet.add("resize", image, shape=(1, 2, 4, 4), nearest_rounding=rounding), x[..., picked])
    i = np.arange(9)
    for settings, wanted in [
        ({"resize_mode": linear}, interpolated(x, 3, i * 6 / 9)),
        ({"resize_mode": linear, "coordinate_transformation": corners}, interpolated(x, 3, i * 5 / 8)),
        ({"resize_mode": linear, "coordinate_transformation": centres}, interpolated(x, 3, (i + 0.5) * 6 / 9 - 0.5)),
        ({"resize_mode": cubic}, interpolated(x, 3, i * 6 / 9, -0.75)),
        (
            {"resize_mode": cubic, "cubic_coeff": -0.5, "exclude_outside": True},
            interpolated(x, 3, i * 6 / 9, -0.5, True),
        ),
    ]:
        sheet.expect(sheet.add("resize", image, scales=[1, 1, 1, 1.6], **settings), wanted)
    for selector, wanted in zip(trt.ResizeSelector, [x[:, :, 1:3].mean(2, keepdims=True), x[:, :, :1]], strict=True):
        settings = {"resize_mode": linear, "coordinate_transformation": centres, "selector_for_single_pixel": selector}
        sheet.expect(sheet.add("resize", image, shape=(1, 2, 1, 6), **settings), wanted)

    grid = sheet.input(floats([[[0, 0], [-1, -1], [1.4, -1]]]))
    first, middle = x[..., 0, 0], x[..., 1:3, 2:4].mean((2, 3))
    sheet.expect(sheet.add("grid_sample", image, grid), np.stack([middle, first / 4, 0 * first], 2)[:, :, None])
    for mode, column in (SampleMode.CLAMP, 5), (SampleMode.REFLECT, 4):
        layer = sheet.add("grid_sample", image, grid, align_corners=True, sample_mode=mode)
        sheet.expect(layer, np.stack([middle, first, x[..., 0, column]], 2)[:, :, None])
    sheet.check()


def test_indexing(sheet):
    x, tensor = sheet.random_input(2, 3, 4)
    picks = ints([3, 0, -1], [1, 1, 2])
    indices, element, by_coordinates = sheet.input(picks), trt.GatherMode.ELEMENT, trt.GatherMode.ND
    sheet.expect(sheet.add("gather", tensor, indices, 2), x[..., picks])
    sheet.expect(sheet.add("gather", tensor, sheet.constant(np.int64(1)), 1), x[:, 1])
    sheet.expect(sheet.add("gather", tensor, sheet.input(ints(1, 2, -3)), 0), [x[1], 0 * x[0], 0 * x[0]])
    sheet.expect(sheet.add("gather", tensor, indices, 2, num_elementwise_dims=1), [x[i][:, picks[i]] for i in (0, 1)])
    along = sheet.input(picks[..., None])
    sheet.expect(sheet.add("gather_v2", tensor, along, element, axis=2), np.take_along_axis(x, picks[..., None], 2))
    pairs = sheet.input(ints([1, 2], [0, 1]))
    sheet.expect(sheet.add("gather_v2", tensor, pairs, by_coordinates), x[[1, 0], [2, 1]])
    sheet.expect(
        sheet.add("gather_v2", tensor, sheet.input(ints([0, 3], [1, -1])), by_coordinates), [0 * x[0, 0], x[1, 2]]
    )
    sheet.expect(
        sheet.add("gather_v2", tensor, pairs, by_coordinates, num_elementwise_dims=1), x[[0, 1], [1, 0], [2, 1]]
    )

    (few, elements), (rows, slices) = sheet.random_input(2, 3, 1), sheet.random_input(2, 4)
    by_element, by_row = x.copy(), x.copy()
    np.put_along_axis(by_element, picks[..., None], few, 2)
    by_row[[1, 0], [2, 1]] = rows
    sheet.expect(sheet.add("scatter", tensor, along, elements, trt.ScatterMode.ELEMENT, axis=2), by_element)
    sheet.expect(sheet.add("scatter", tensor, pairs, slices, trt.ScatterMode.ND), by_row)
    one_hot = sheet.add("one_hot", indices, sheet.constant(floats(2, 5)), sheet.constant(np.int32(4)), 1)
    sheet.expect(one_hot, 2 + 3 * np.eye(4)[picks].swapaxes(1, 2))
    sheet.check()


def test_sizes_that_depend_on_data(sheet):
    x = floats([0, 1, 0], [2, 0, 3])
    sheet.expect(sheet.add("non_zero", sheet.input(x)), np.array(x.nonzero(), np.int32))
    centres, sizes, scores = (sheet.random.random((2, 20, 3, n), np.float32) for n in (2, 2, 1))
    corners, scores = np.concatenate([centres - sizes / 2, centres + sizes / 2], 3), scores[..., 0] - 0.2
    given, most = sheet.input(scores), sheet.constant(np.int32(4))
    rows = suppressed(corners[:, :, [0, 0, 0]], scores, 4, 0, 0, 5000)
    sheet.expect(sheet.add("nms", sheet.input(corners[:, :, 0]), given, most), rows, np.int32(len(rows)))
    thresholds = {3: sheet.constant(np.float32(0.2)), 4: sheet.input(np.array(0.3, np.float32))}
    settings = {"bounding_box_format": trt.BoundingBoxFormat.CENTER_SIZES, "topk_box_limit": 11}
    layer = sheet.add(
        "nms", sheet.input(np.concatenate([centres, sizes], 3)), given, most, inputs=thresholds, **settings
    )
    rows = suppressed(corners, scores, 4, 0.2, 0.3, 11)
    sheet.expect(layer, rows, np.int32(len(rows)))
    sheet.check()


def test_fills(sheet):
    linear, uniform, normal = trt.FillOperation
    sheet.expect(sheet.add("fill", (4,), linear), floats(0, 1, 2, 3))
    sheet.expect(
        sheet.add("fill", (2,), linear, trt.int64, alpha=2**60 + 1, beta=-2), ints(2**60 + 1, 2**60 - 1, dtype=np.int64)
    )
    sheet.expect(sheet.add("fill", (2,), linear, trt.int32, alpha=2.0**24 + 1), ints(2**24 + 1, 2**24 + 2))
    given = {0: sheet.constant(ints(2, 3)), 1: sheet.input(np.array(5, np.int32)), 2: sheet.input(ints(10, 1))}
    sheet.expect(sheet.add("fill", (), linear, inputs=given), ints([5, 6, 7], [15, 16, 17]))
    drawn = [sheet.add("fill", (100, 100), op, alpha=2, beta=5).get_output(0) for op in (uniform, normal)]
    for tensor in drawn:
        sheet.network.mark_output(tensor)
    results = sheet.check()
    even, bell = (results[tensor.name] for tensor in drawn)
    assert np.allclose([even.min(), even.mean(), even.max()], [2, 3.5, 5], atol=0.05)
    assert np.allclose([bell.mean(), bell.std()], [2, 5], atol=0.25)


def test_quantization(sheet):
    x = floats([0.25, 0.75, -1.25, 100], [3, -0.3, -200, 9])
    tensor = sheet.input(x)
    for scale, spread, settings in [
        (np.float32(0.5), 0.5, {}),
        (floats(0.5, 2), floats([0.5], [2]), {"axis": 0}),
        (floats([1, 2], [4, 0.25]), floats([1, 1, 2, 2], [4, 4, 0.25, 0.25]), {}),
        (floats([1, 2]), floats(1, 1, 1, 2), {"block_shape": (-1, 3)}),
    ]:
        scales, zeros = sheet.constant(scale), {2: sheet.constant(0 * scale)}
        levels = sheet.add("quantize", tensor, scales, inputs=zeros, **settings)
        sheet.expect(sheet.add("dequantize", levels, scales, **settings), np.round(x / spread).clip(-128, 127) * spread)
    two = sheet.constant(np.float32(0.25))
    eights = sheet.add("dequantize", sheet.add("quantize", tensor, two, trt.fp8), two)
    sheet.expect(eights, (x * 4).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn).astype(np.float32) / 4)
    packed = np.array([0x71, 0x8F], np.uint8)
    nibbles = sheet.add("constant", (4,), trt.Weights(trt.int4, packed.ctypes.data, 4))
    sheet.expect(sheet.add("dequantize", nibbles, two), floats(1, 7, -1, -8) / 4)

    v = sheet.normal(2, 4, 16)
    v[0, 0] = 0
    rows, most = sheet.input(v.reshape(2, 64)), abs(v).max(2, keepdims=True)
    fours = sheet.add("dynamic_quantize", rows, 1, 16, trt.fp4, trt.fp8, inputs={1: two})
    steps = (most / 6 * 4).astype(ml_dtypes.float8_e4m3fn).astype(np.float32) / 4
    wanted = (v / np.maximum(steps, 1e-9)).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).astype(np.float32) * steps
    sheet.expect(
        sheet.add("dequantize", fours, sheet.add("dequantize", fours.get_output(1), two)), wanted.reshape(2, 64)
    )
    powers = sheet.add("dynamic_quantize_v2", rows, (1, 32), trt.fp8, trt.e8m0)
    steps = 2 ** np.ceil(np.log2(abs(v).reshape(2, 2, 32).max(2) / 448)).repeat(32, 1)
    wanted = (v.reshape(2, 64) / steps).astype(ml_dtypes.float8_e4m3fn).astype(np.float32) * steps
    sheet.expect(sheet.add("dequantize", powers, powers.get_output(1)), wanted)
    sheet.check()


def test_transformers(sheet):
    (q, query), (k, key), (v, value) = (
        sheet.random_input(2, heads, tokens, 8) for heads, tokens in [(4, 3), (2, 5), (2, 5)]
    )
    scores, repeated = q @ k.repeat(2, 1).swapaxes(2, 3), v.repeat(2, 1)
    plain, normalized = trt.AttentionNormalizationOp
    bias = sheet.normal(1, 1, 3, 5)

    def attention(op=normalized, causal=False, **settings):
        return sheet.add("attention", query, key, value, op, causal, **settings)

    sheet.expect(attention(), softmax(scores, 3) @ repeated)
    sheet.expect(attention(plain), scores @ repeated)
    sheet.expect(attention(causal=True), softmax(np.where(np.tri(3, 5), scores, -np.inf), 3) @ repeated)
    sheet.expect(attention(mask=sheet.input(bias)), softmax(scores + bias, 3) @ repeated)
    allowed = bias > bias.min(3, keepdims=True)
    sheet.expect(attention(mask=sheet.input(allowed)), softmax(np.where(allowed, scores, -np.inf), 3) @ repeated)
    coarse = attention(
        normalization_quantize_scale=sheet.constant(np.float32(0.25)), normalization_quantize_to_type=trt.int8
    )
    sheet.expect(coarse, np.round(softmax(scores, 3) * 4) / 4 @ repeated)

    angles, positions = sheet.normal(6, 4), ints([0, 1, 2], [5, 3, 3], dtype=np.int64)
    turned = (q[..., :4] + 1j * q[..., 4:]) * np.exp(1j * angles[positions][:, None])
    tables = [sheet.constant(function(angles)) for function in (np.cos, np.sin)]
    by_position = sheet.add("rotary_embedding", query, *tables, False, 0, inputs={3: sheet.input(positions)})
    sheet.expect(by_position, np.concatenate([turned.real, turned.imag], 3))
    own = sheet.normal(2, 3, 2)
    turned = ((q[..., 0:4:2] + 1j * q[..., 1:4:2]) * np.exp(1j * own[:, None])).astype(np.complex64)
    neighbours = sheet.add("rotary_embedding", query, sheet.input(np.cos(own)), sheet.input(np.sin(own)), True, 4)
    sheet.expect(neighbours, np.concatenate([np.ascontiguousarray(turned).view(np.float32), q[..., 4:]], 3))

    (new, update), wanted = sheet.random_input(2, 2, 2, 8), k.copy()
    wanted[0, :, 3:], wanted[1, :, 1:3] = new
    sheet.expect(sheet.add("kv_cache_update", key, update, sheet.input(ints(3, 1)), trt.KVCacheMode.LINEAR), wanted)
    sheet.check()


def test_shapes_that_are_computed(sheet):
    x, image = sheet.random_input(2, 3, 5, 7, dynamic=(0, 2, 3))
    shape = sheet.add("shape", image)
    sheet.expect(shape, np.array(x.shape, np.int64))

    def computed(op, *numbers, of=shape):
        return sheet.add("elementwise", of, sheet.constant(ints(*numbers)), op)

    batch = sheet.add("gather", shape, sheet.constant(ints(0)), 0)
    target = sheet.add("concatenation", [sheet.constant(ints(-1, 3)), batch.get_output(0)])
    flat = sheet.add("shuffle", image, inputs={1: target})
    assert flat.get_output(0).shape == (-1, 3, -1)
    sheet.expect(flat, x.reshape(-1, 3, 2))
    narrow = sheet.add("cast", shape, trt.int32)
    halves = sheet.add(
        "slice",
        image,
        (0, 0, 1, 1),
        (0, 0, 0, 0),
        (1, 1, 2, 2),
        inputs={2: computed(Binary.FLOOR_DIV, 1, 1, 2, 2, of=narrow)},
    )
    sheet.expect(halves, x[:, :, 1::2, 1::2])
    border = sheet.add(
        "slice",
        image,
        (0, 0, -1, 0),
        (),
        (1, 1, 1, 1),
        mode=SampleMode.FILL,
        inputs={2: computed(Binary.SUM, 0, 0, 2, 0)},
    )
    sheet.expect(border, np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)]))
    # Programs broadcast with a stride of min(size - 1, 1).
    row = sheet.add("reduce", image, trt.ReduceOperation.MAX, 0b1, True)
    strides = computed(Binary.MIN, 1, of=computed(Binary.SUB, 1, of=sheet.add("shape", row)))
    sheet.expect(
        sheet.add("slice", row, (0, 0, 0, 0), (), (), inputs={2: shape, 3: strides}), np.broadcast_to(x.max(0), x.shape)
    )
    sheet.expect(sheet.add("resize", image, inputs={1: computed(Binary.PROD, 1, 1, 2, 1)}), x.repeat(2, 2))
    sheet.expect(sheet.add("resize", image, scales=[1, 1, 1, 2]), x.repeat(2, 3))
    sheet.expect(sheet.add("fill", (), trt.FillOperation.LINSPACE, inputs={0: batch}), floats(0, 1))
    w = sheet.normal(2, 3, 3, 3)
    same = sheet.add("convolution_nd", image, 2, (3, 3), w, stride_nd=(2, 2), padding_mode=PaddingMode.SAME_UPPER)
    sheet.expect(same, convolve(x, w, (2, 2), (1, 1), (1, 1)))
    sheet.check()


def test_sizes_that_are_inputs(sheet):
    x, tensor = sheet.random_input(4, 6)
    sizes, k = sheet.input(ints(2, 3)), sheet.input(np.array(2, np.int32))
    sheet.expect(sheet.add("slice", tensor, (), (), (1, 1), inputs={1: sizes, 2: sizes}), x[2:, 3:])
    sheet.expect(sheet.add("resize", tensor, inputs={1: sizes}), x[::2, ::2])
    sheet.expect(sheet.add("topk", tensor, trt.TopKOperation.MIN, 1, 1, inputs={1: k}), np.sort(x, 0)[:2])
    sheet.expect(sheet.add("shuffle", tensor, inputs={1: sheet.input(ints(0, -1, 2))}), x.reshape(4, 3, 2))
    sheet.expect(
        sheet.add("fill", (), trt.FillOperation.LINSPACE, inputs={0: sizes, 2: sheet.constant(floats(3, 1))}),
        floats([0, 1, 2], [3, 4, 5]),
    )
    limits = {
        "input 1": ([1, 1], [2, 2], [2, 3]),
        "input 2": ([1], [2], [4]),
        "input 3": ([0, -1, 1], [0, -1, 2], [0, -1, 2]),
    }
    config = new_config(sheet.builder)
    profile = sheet.builder.create_optimization_profile()
    for name, values in limits.items():
        profile.set_shape_input(name, *values)
    config.add_optimization_profile(profile)
    sheet.check(config)


def test_an_assertion_refuses_shapes(sheet):
    x, tensor = sheet.random_input(3, dynamic=(0,))
    short = sheet.add("elementwise", sheet.add("shape", tensor), sheet.constant(ints(4)), Binary.LESS)
    sheet.add("assertion", short, "too long for {us}")
    sheet.expect(sheet.add("identity", tensor), x)
    sheet.check()
    context = sheet.engine.create_execution_context()
    context.set_input_shape(tensor.name, (4,))
    with pytest.raises(RuntimeError):
        context.infer_shapes()
    assert "too long for {us}" in sheet.builder.logger.errors


def test_an_implicit_batch(trt_device):
    sheet = Sheet(batch=3)
    x, image = sheet.random_input(3, 4, 5, 6)
    w, b, dense, c = sheet.normal(2, 4, 3, 3), sheet.normal(2), sheet.normal(2, 120), sheet.normal(1, 5, 6)
    constant, spread = sheet.constant(c), np.broadcast_to(c, (3, 1, 5, 6))
    sheet.expect(
        sheet.add("convolution", image, 2, (3, 3), w, stride=(2, 2), padding=(1, 1)),
        convolve(x, w, (2, 2), (1, 1), (1, 1)),
    )
    sheet.expect(
        sheet.add("deconvolution", image, 2, (3, 3), w), deconvolve(x, w.reshape(4, 2, 3, 3), (1, 1), (0, 0), (0, 0))
    )
    sheet.expect(sheet.add("pooling", image, PoolingType.MAX, (5, 6)), x.max((2, 3), keepdims=True))
    sheet.expect(sheet.add("padding", image, (1, 0), (0, 1)), np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 1)]))
    sheet.expect(sheet.add("fully_connected", image, 2, dense, b), (x.reshape(3, -1) @ dense.T + b)[..., None, None])
    sheet.expect(sheet.add("matrix_multiply", image, False, constant, True), x @ c[0].T)
    sheet.expect(sheet.add("elementwise", image, constant, Binary.SUM), x + c)
    sheet.expect(
        sheet.add("scale", image, trt.ScaleMode.CHANNEL, floats(1, 2, 3, 4)), x + floats(1, 2, 3, 4)[:, None, None]
    )
    sheet.expect(sheet.add("softmax", image), softmax(x, 1))
    sheet.expect(sheet.add("softmax", image, axes=1 << 1), softmax(x, 2))
    sheet.expect(sheet.add("concatenation", [constant, image]), np.concatenate([spread, x], 1))
    sheet.expect(sheet.add("reduce", image, trt.ReduceOperation.SUM, 0b101, False), x.sum((1, 3)))
    sheet.expect(
        sheet.add("topk", image, trt.TopKOperation.MAX, 1, 1 << 0),
        x.max(1, keepdims=True),
        x.argmax(1)[:, None].astype(np.int32),
    )
    shuffle = sheet.add("shuffle", image, first_transpose=(2, 0, 1), reshape_dims=(0, -1), second_transpose=(1, 0))
    sheet.expect(shuffle, x.reshape(3, 20, 6))
    sheet.expect(sheet.add("slice", image, (1, 0, 0), (2, 5, 3), (1, 1, 2)), x[:, 1:3, :, ::2])
    sheet.expect(sheet.add("resize", image, scales=[1, 2, 1]), x.repeat(2, 2))
    sheet.expect(sheet.add("resize", image, shape=(4, 5, 12)), x.repeat(2, 3))
    sheet.expect(sheet.add("unsqueeze", image, sheet.constant(ints(0))), x[:, None])
    picks = ints([0, 4], [1, 1], [3, 2])
    sheet.expect(sheet.add("gather", image, sheet.constant(picks[0]), 1), x[:, :, picks[0]])
    sheet.expect(sheet.add("gather", image, sheet.input(picks), 1), [x[i][:, picks[i]] for i in range(3)])
    scales = floats(0.5, 1, 2, 4)
    given = sheet.constant(scales)
    rounded = sheet.add("dequantize", sheet.add("quantize", image, given, axis=0), given, axis=0)
    sheet.expect(rounded, np.round(x / scales[:, None, None]) * scales[:, None, None])
    sheet.expect(sheet.add("normalization", image, constant, constant, 0b110), standardized(x, (2, 3)) * c + c)
    sheet.check()


def test_weights_are_refitted_by_role(sheet):
    x, image = sheet.random_input(1, 2, 4, 4)
    ones = np.ones(3, np.float32)
    convolution = sheet.add("convolution_nd", image, 3, (2, 2), sheet.normal(24), ones, name="conv")
    scale = sheet.add("scale", convolution, trt.ScaleMode.CHANNEL, ones, ones, ones, name="norm")
    total = sheet.add("elementwise", scale, sheet.add("constant", (1, 3, 1, 1), ones, name="offset"), Binary.SUM)
    sheet.network.mark_output(total.get_output(0))
    engine = build(sheet.builder, sheet.network, trt.BuilderFlag.REFIT)
    refitter = trt.Refitter(engine, sheet.builder.logger)
    w, (b, s, t, c) = sheet.normal(3, 2, 2, 2), sheet.normal(4, 3, 1, 1)
    for layer, role, weights in [
        ("conv", "KERNEL", w),
        ("conv", "BIAS", b),
        ("norm", "SCALE", s),
        ("norm", "SHIFT", t),
        ("offset", "CONSTANT", c),
    ]:
        assert refitter.set_weights(layer, trt.WeightsRole[role], weights), sheet.builder.logger.errors
    assert refitter.refit_cuda_engine(), sheet.builder.logger.errors
    (y,) = run(engine, sheet.inputs).values()
    np.testing.assert_allclose(y, (convolve(x, w) + b) * s + t + c, atol=1e-4)


def test_quantized_layers_reach_the_8_bit_kernels(sheet, tmp_path):
    x, image = sheet.random_input(1, 32, 8, 8)
    w, scales = sheet.normal(32, 32, 3, 3), np.full(32, 1 / 32, np.float32)

    def rounded(tensor, scale, **settings):
        return sheet.add("dequantize", sheet.add("quantize", tensor, scale, **settings), scale, **settings)

    kernel = rounded(sheet.constant(w), sheet.constant(scales), axis=0)
    layer = sheet.add("convolution_nd", rounded(image, sheet.constant(scales[0])), 32, (3, 3), None, inputs={1: kernel})
    sheet.expect(layer, convolve(*(np.round(each * 32).clip(-128, 127) / 32 for each in (x, w))))
    sheet.check()
    assert [step["precision"].lower() for step in steps_of(sheet.engine, tmp_path)].count("int8") == 1


def test_batch_normalization_folds_into_its_convolution(sheet, tmp_path):
    _, image = sheet.random_input(1, 32, 8, 8)
    convolution = sheet.add("convolution_nd", image, 32, (3, 3), sheet.normal(32, 32, 3, 3))
    sheet.network.mark_output(convolution.get_output(0))
    alone = steps_of(build(sheet.builder, sheet.network, trt.BuilderFlag.FP16), tmp_path)
    scale = sheet.add("scale", convolution, trt.ScaleMode.CHANNEL, *sheet.normal(2, 32), np.ones(32, np.float32))
    sheet.network.unmark_output(convolution.get_output(0))
    sheet.network.mark_output(scale.get_output(0))
    assert len(steps_of(build(sheet.builder, sheet.network, trt.BuilderFlag.FP16), tmp_path)) == len(alone)
