"""The defaults of TensorRT's layers, their accessors, and what they say to arguments that do not fit."""

import numpy as np
import pytest

import trivet as trt
from trt_helpers import new_config
from trt_layer_helpers import Sheet, floats, ints

W, B = np.arange(24, dtype=np.float32), floats(1, 2)
SUM, DOWN, UP = trt.ElementWiseOperation.SUM, trt.PaddingMode.EXPLICIT_ROUND_DOWN, trt.PaddingMode.SAME_UPPER
NONE, TRANSPOSE, _ = trt.MatrixOperation
X, INDEX, FLAG = "the image", "the index", "the flag"  # These stand for tensors.

# For each setting, its first value and another.
WINDOW = {
    "stride_nd": ((1, 1), (2, 3)),
    "padding_nd": ((0, 0), (1, 2)),
    "pre_padding": ((0, 0), (2, 1)),
    "post_padding": ((0, 0), (3, 1)),
    "padding_mode": (DOWN, UP),
    "stride": ((1, 1), (3, 2)),
    "padding": ((0, 0), (4, 4)),
}
FILTER = WINDOW | {
    "num_output_maps": (2, 4),
    "num_groups": (1, 2),
    "kernel_size_nd": ((2, 2), (1, 1)),
    "kernel_size": ((2, 2), (3, 1)),
    "dilation_nd": ((1, 1), (2, 2)),
    "dilation": ((1, 1), (3, 3)),
    "kernel": (W, -W),
    "bias": ([], B),
}
SCALED = {"axis": (-1, 1), "block_shape": ((), (1, 2))}
INDICES = {"indices_type": (trt.int32, trt.int64)}
# fmt: off
SETTINGS = [
    ("CONVOLUTION", "convolution_nd", {"input": X, "num_output_maps": 2, "kernel_shape": (2, 2), "kernel": W}, FILTER),
    ("DECONVOLUTION", "deconvolution_nd", {"input": X, "num_output_maps": 2, "kernel_shape": (2, 2), "kernel": W},
     FILTER),
    ("POOLING", "pooling_nd", {"input": X, "type": trt.PoolingType.MAX, "window_size": (2, 2)}, WINDOW | {
        "type": (trt.PoolingType.MAX, trt.PoolingType.AVERAGE), "window_size_nd": ((2, 2), (1, 3)),
        "window_size": ((2, 2), (3, 1)), "blend_factor": (0, 0.5), "average_count_excludes_padding": (True, False)}),
    ("FULLY_CONNECTED", "fully_connected", {"input": X, "num_outputs": 2, "kernel": W, "bias": B}, {
        "num_output_channels": (2, 3), "kernel": (W, B), "bias": (B, W)}),
    ("MATRIX_MULTIPLY", "matrix_multiply", {"input0": X, "op0": NONE, "input1": X, "op1": TRANSPOSE}, {
        "op0": (NONE, TRANSPOSE), "op1": (TRANSPOSE, NONE)}),
    ("EINSUM", "einsum", {"inputs": [X], "equation": "abcd->a"}, {"equation": ("abcd->a", "abcd->b")}),
    ("ACTIVATION", "activation", {"input": X, "type": trt.ActivationType.SOFTPLUS}, {
        "type": (trt.ActivationType.SOFTPLUS, trt.ActivationType.CLIP), "alpha": (1, -2), "beta": (1, 0.5)}),
    ("CAST", "cast", {"input": X, "to_type": trt.int32}, {"to_type": (trt.int32, trt.float16)}),
    ("UNARY", "unary", {"input": X, "op": trt.UnaryOperation.EXP}, {"op": tuple(trt.UnaryOperation)[:2]}),
    ("ELEMENTWISE", "elementwise", {"input1": X, "input2": X, "op": SUM}, {"op": tuple(trt.ElementWiseOperation)[:2]}),
    ("SCALE", "scale", {"input": X, "mode": trt.ScaleMode.UNIFORM, "scale": B}, {
        "mode": tuple(trt.ScaleMode)[:2], "shift": ([], B), "scale": (B, W), "power": ([], B), "channel_axis": (1, 2)}),
    ("ASSERTION", "assertion", {"condition": FLAG, "message": "no"}, {"message": ("no", "né")}),
    ("CONSTANT", "constant", {"shape": (2,), "weights": B}, {"shape": ((2,), (4, 6)), "weights": (B, W)}),
    ("FILL", "fill", {"shape": (2,), "op": trt.FillOperation.LINSPACE}, {
        "shape": ((2,), (3, 4)), "operation": tuple(trt.FillOperation)[:2], "alpha": (0, 0.1), "beta": (1, 2**60 + 1),
        "to_type": (trt.float32, trt.int32)}),
    ("REDUCE", "reduce", {"input": X, "op": trt.ReduceOperation.SUM, "axes": 1, "keep_dims": True}, {
        "op": tuple(trt.ReduceOperation)[:2], "axes": (1, 6), "keep_dims": (True, False)}),
    ("CUMULATIVE", "cumulative",
     {"input": X, "axis": INDEX, "op": trt.CumulativeOperation.SUM, "exclusive": True, "reverse": False},
     {"op": (trt.CumulativeOperation.SUM,) * 2, "exclusive": (True, False), "reverse": (False, True)}),
    ("SOFTMAX", "softmax", {"input": X}, {"axes": (2, 8)}),
    ("LRN", "lrn", {"input": X, "window": 3, "alpha": 1, "beta": 2, "k": 4}, {
        "window_size": (3, 5), "alpha": (1, 0.5), "beta": (2, 0.25), "k": (4, 8)}),
    ("NORMALIZATION", "normalization", {"input": X, "scale": X, "bias": X, "axesMask": 8}, {
        "epsilon": (np.float32(1e-5), 0.5), "axes": (8, 12), "num_groups": (1, 3),
        "compute_precision": (trt.float32, trt.float16)}),
    ("CONCATENATION", "concatenation", {"inputs": [X, X]}, {"axis": (1, 3)}),
    ("SHUFFLE", "shuffle", {"input": X}, {
        "first_transpose": (tuple(range(8)), tuple(range(7, -1, -1))), "reshape_dims": (trt.Dims(None), (0, -1)),
        "second_transpose": (tuple(range(8)), tuple(range(7, -1, -1))), "zero_is_placeholder": (True, False)}),
    ("SLICE", "slice", {"input": X, "start": (0,), "shape": (1,), "stride": (2,)}, {
        "start": ((0,), (1, 2)), "shape": ((1,), (3, 4)), "stride": ((2,), (5, 6)), "axes": ((), (0, 1)),
        "mode": tuple(trt.SampleMode)[:2]}),
    ("PADDING", "padding_nd", {"input": X, "pre_padding": (0, 1), "post_padding": (2, 3)}, {
        "pre_padding_nd": ((0, 1), (4, 5)), "post_padding_nd": ((2, 3), (6, 7)), "pre_padding": ((0, 1), (1, 1)),
        "post_padding": ((2, 3), (2, 2))}),
    ("RESIZE", "resize", {"input": X}, {
        "shape": (trt.Dims(None), (1, 2)), "scales": ([], [1, 0.5]), "resize_mode": tuple(trt.InterpolationMode)[:2],
        "coordinate_transformation": tuple(trt.ResizeCoordinateTransformation)[1:], "align_corners": (False, True),
        "nearest_rounding": tuple(trt.ResizeRoundMode)[2:], "selector_for_single_pixel": tuple(trt.ResizeSelector),
        "cubic_coeff": (-0.75, -0.5), "exclude_outside": (False, True)}),
    ("GRID_SAMPLE", "grid_sample", {"input": X, "grid": X}, {
        "interpolation_mode": tuple(trt.InterpolationMode)[1:], "align_corners": (False, True),
        "sample_mode": tuple(trt.SampleMode)[3:]}),
    ("REVERSE_SEQUENCE", "reverse_sequence", {"input": X, "sequence_lens": INDEX}, {
        "batch_axis": (1, 2), "sequence_axis": (0, 3)}),
    ("GATHER", "gather_v2", {"input": X, "indices": INDEX, "mode": trt.GatherMode.DEFAULT}, {
        "axis": (0, 2), "num_elementwise_dims": (0, 1), "mode": tuple(trt.GatherMode)[:2]}),
    ("SCATTER", "scatter", {"data": X, "indices": INDEX, "updates": X, "mode": trt.ScatterMode.ELEMENT}, {
        "axis": (0, 1), "mode": tuple(trt.ScatterMode)}),
    ("ONE_HOT", "one_hot", {"indices": INDEX, "values": X, "depth": INDEX, "axis": -1}, {"axis": (-1, 0)}),
    ("TOPK", "topk", {"input": X, "op": trt.TopKOperation.MAX, "k": 2, "axes": 4}, INDICES | {
        "op": tuple(trt.TopKOperation), "k": (2, 1), "axes": (4, 8)}),
    ("NON_ZERO", "non_zero", {"input": X}, INDICES),
    ("NMS", "nms", {"boxes": X, "scores": X, "max_output_boxes_per_class": INDEX}, INDICES | {
        "bounding_box_format": tuple(trt.BoundingBoxFormat), "topk_box_limit": (5000, 7)}),
    ("QUANTIZE", "quantize", {"input": X, "scale": X}, SCALED | {"to_type": (trt.int8, trt.fp8)}),
    ("DEQUANTIZE", "dequantize", {"input": X, "scale": X}, SCALED | {"to_type": (trt.float32, trt.float16)}),
    ("DYNAMIC_QUANTIZE", "dynamic_quantize",
     {"input": X, "axis": -1, "block_size": 16, "output_type": trt.fp4, "scale_type": trt.fp8},
     SCALED | {"block_size": (16, 32), "to_type": (trt.fp4, trt.fp8), "scale_type": (trt.fp8, trt.e8m0)}),
    ("ATTENTION_OUTPUT", "attention",
     {"query": X, "key": X, "value": X, "norm_op": trt.AttentionNormalizationOp.NONE, "causal": False},
     {"norm_op": tuple(trt.AttentionNormalizationOp), "causal": (False, True), "decomposable": (False, True)}),
    ("ROTARY_EMBEDDING", "rotary_embedding",
     {"input": X, "cos_cache": X, "sin_cache": X, "interleaved": True, "rotary_embedding_dim": 0},
     {"interleaved": (True, False), "rotary_embedding_dim": (0, 2)}),
    ("KVCACHE_UPDATE", "kv_cache_update",
     {"cache": X, "update": X, "write_indices": INDEX, "cache_mode": trt.KVCacheMode.LINEAR},
     {"cache_mode": (trt.KVCacheMode.LINEAR,) * 2}),
    ("IDENTITY", "identity", {"input": X}, {}),
    ("SHAPE", "shape", {"input": X}, {}),
    ("SELECT", "select", {"condition": FLAG, "then_input": X, "else_input": X}, {}),
    ("PARAMETRIC_RELU", "parametric_relu", {"input": X, "slopes": X}, {}),
    ("RAGGED_SOFTMAX", "ragged_softmax", {"input": X, "bounds": INDEX}, {}),
    ("SQUEEZE", "squeeze", {"input": X, "axes": INDEX}, {}),
    ("UNSQUEEZE", "unsqueeze", {"input": X, "axes": INDEX}, {}),
]

MISFITS = [
    ("convolution_nd", (X, 2, (3, 3), W), {}, "its kernel has 24 weights, but must have 54"),
    ("convolution_nd", (X, 2, (2, 2), W, W), {}, "its bias has 24 weights, but must have 2"),
    ("convolution_nd", (X, 2, (2, 2), None), {}, "it has no kernel"),
    ("convolution_nd", (X, 2, (2, 2), W), {"num_groups": 2}, "3 input channels do not divide"),
    ("convolution_nd", (X, 2, (2, 2), W), {"num_groups": 0}, "num_groups is 0"),
    ("convolution_nd", (X, 2, (2, 2), W), {"stride_nd": (1,)}, "stride_nd [1] must have 2 entries"),
    ("deconvolution_nd", (X, 2, (2, 2), W), {"padding_nd": (9, 9)}, "the padding leaves nothing"),
    ("pooling_nd", (X, trt.PoolingType.MAX, (2, 2)), {"stride_nd": (0, 1)}, "each of stride_nd"),
    ("pooling_nd", (X, trt.PoolingType.MAX, (9, 9)), {}, "the window spans 9"),
    ("pooling_nd", (X, trt.PoolingType.MAX, (1, 1, 1, 1)), {}, "must have a dimension of channels"),
    ("matrix_multiply", (X, NONE, X, NONE), {}, "cannot be multiplied"),
    ("matrix_multiply", (X, NONE, np.ones((5, 2), np.float32), NONE), {}, "as many dimensions before"),
    ("elementwise", (X, B, SUM), {}, "must have as many dimensions"),
    ("elementwise", (B, ints(1), SUM), {}, "Add a cast layer"),
    ("elementwise", (X, X, trt.ElementWiseOperation.AND), {}, "must be bool"),
    ("unary", (INDEX, trt.UnaryOperation.EXP), {}, "only floats"),
    ("scale", (X, trt.ScaleMode.CHANNEL, B), {}, "its shift has 2 weights, but must have 3"),
    ("softmax", (X,), {"axes": 3}, "just one bit"),
    ("reduce", (X, trt.ReduceOperation.SUM, 16, True), {}, "bit 4"),
    ("normalization", (X, X, X, 0), {}, "axes is 0"),
    ("concatenation", ([X, X],), {"axis": 4}, "axis 4 is out of range"),
    ("shuffle", (X,), {"first_transpose": (0, 0, 1, 2)}, "each of 4 dimensions once"),
    ("shuffle", (X,), {"reshape_dims": (-1, -1)}, "more than one -1"),
    ("shuffle", (X,), {"reshape_dims": (7, 7)}, "cannot be reshaped"),
    ("slice", (X, (0, 0, 0, 1), (2, 3, 4, 5), (1, 1, 1, 1)), {}, "do not fit in dimension 3"),
    ("slice", (X, (0, 0, 0, 0), (-1, 3, 4, 5), (1, 1, 1, 1)), {}, "an entry of shape is -1"),
    ("slice", (X, (0,), (1,), (1,)), {}, "start has 1 entries"),
    ("padding_nd", (X, (-9, 0), (0, 0)), {}, "is negative"),
    ("resize", (X,), {}, "set its shape, its scales"),
    ("resize", (X,), {"scales": [2, 2]}, "scales has 2 entries"),
    ("resize", (X,), {"shape": (-1, 3, 8, 8)}, "negative size"),
    ("squeeze", (X, ints(1)), {}, "must have size 1"),
    ("unsqueeze", (X, ints(1, 1)), {}, "twice"),
    ("gather", (X, X, 0), {}, "must hold integers"),
    ("gather", (X, ints(0, 1), 0), {"num_elementwise_dims": 1}, "at least num_elementwise_dims"),
    ("gather_v2", (X, INDEX, trt.GatherMode.ND), {}, "fixed size from 1 to 4"),
    ("topk", (X, trt.TopKOperation.MAX, 9, 1), {}, "k is 9"),
    ("nms", (X, X, INDEX), {}, "must have 3 axes"),
    ("fill", ((2, 2), trt.FillOperation.LINSPACE), {}, "a step for each"),
    ("quantize", (X, B), {"axis": 1}, "one for each slice along axis 1"),
    ("quantize", (X, floats(1), trt.float32), {}, "to_type is float32"),
    ("dynamic_quantize", (X, 3, 16, trt.fp4, trt.fp8), {}, "blocks of 16"),
    ("attention", (X, B, X, trt.AttentionNormalizationOp.SOFTMAX, False), {}, "must have 4 axes"),
]
# fmt: on


@pytest.fixture
def sheet(cpu_unless_chosen):
    return Sheet()


def with_tensors(sheet, arguments, arrays_too=False):
    values = {X: np.zeros((2, 3, 4, 5), np.float32), INDEX: np.array(0, np.int32), FLAG: np.array(True)}

    def convert(each):
        if isinstance(each, list):
            return [convert(element) for element in each]
        if arrays_too and isinstance(each, np.ndarray):
            return sheet.constant(each)
        return sheet.input(values[each]) if isinstance(each, str) and each in values else each

    return convert(list(arguments))


def same(a, b):
    return np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b


@pytest.mark.parametrize(("kind", "call", "keywords", "settings"), SETTINGS, ids=[row[1] for row in SETTINGS])
def test_settings_start_at_their_defaults_and_keep_changes(sheet, kind, call, keywords, settings):
    arguments = dict(zip(keywords, with_tensors(sheet, keywords.values()), strict=True))
    layer = getattr(sheet.network, f"add_{call}")(**arguments)
    plain = sheet.network.get_layer(0)
    assert plain.type == trt.LayerType[kind]
    plain.__class__ = type(layer)
    assert [name for name, (first, _) in settings.items() if not same(getattr(layer, name), first)] == []
    for name, (_, other) in settings.items():
        setattr(layer, name, other)
        assert same(getattr(plain, name), other), name
    assert not sheet.builder.logger.errors


def test_settings_that_stand_for_others(sheet):
    _, image = sheet.random_input(1, 3, 4, 5)
    pool = sheet.add("pooling_nd", image, trt.PoolingType.MAX, (2, 2), padding_nd=(1, 1), pre_padding=(0, 1))
    assert (pool.padding_nd, pool.post_padding, pool.get_output(0).shape) == ((0, 1), (1, 1), (1, 3, 4, 6))
    resize = sheet.add("resize", image, shape=(1, 3, 2, 2), scales=[1, 1, 2, 2], align_corners=True)
    assert resize.get_output(0).shape == (1, 3, 8, 10)
    assert resize.coordinate_transformation == trt.ResizeCoordinateTransformation.ALIGN_CORNERS
    resize.shape, resize.coordinate_transformation = (1, 3, 2, 2), trt.ResizeCoordinateTransformation.HALF_PIXEL
    assert (resize.get_output(0).shape, resize.scales, resize.align_corners) == ((1, 3, 2, 2), [], False)
    assert resize.name == "(Unnamed Layer* 1) [Resize]"


@pytest.mark.parametrize(("call", "arguments", "settings", "message"), MISFITS, ids=[row[3] for row in MISFITS])
def test_a_misfit_is_named_and_explained(sheet, call, arguments, settings, message):
    takes_weights = call in ("convolution_nd", "deconvolution_nd", "scale")
    layer = sheet.add(call, *with_tensors(sheet, arguments, not takes_weights), name="culprit", **settings)
    sheet.network.mark_output(layer.get_output(0))
    assert sheet.builder.build_serialized_network(sheet.network, new_config(sheet.builder)) is None
    assert '"culprit"' in sheet.builder.logger.errors
    assert message in sheet.builder.logger.errors


def test_two_layers_are_refused_by_name(sheet):
    (image,) = with_tensors(sheet, [X])
    assert sheet.network.add_moe(image, image, image) is None
    assert sheet.network.add_dist_collective(image) is None
    assert "MoE" in sheet.builder.logger.errors
    assert "DistCollective" in sheet.builder.logger.errors
