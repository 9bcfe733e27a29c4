"""The typed layers. An `axes` that is an int has bit i set for dimension i."""

import numbers
import operator
from typing import Any

from trivet.tensorrt import _enums as enums
from trivet.tensorrt._enums import DataType
from trivet.tensorrt._layer import ILayer, ITensor, Setting, WeightsSetting
from trivet.tensorrt._types import Dims, DimsHW, Permutation

# fmt: off
__all__ = [
    "IActivationLayer", "IAssertionLayer", "IAttention", "IAttentionBoundaryLayer", "IAttentionInputLayer",
    "IAttentionOutputLayer", "ICastLayer", "IConcatenationLayer", "IConstantLayer", "IConvolutionLayer",
    "ICumulativeLayer", "IDeconvolutionLayer", "IDequantizeLayer", "IDistCollectiveLayer", "IDynamicQuantizeLayer",
    "IEinsumLayer", "IElementWiseLayer", "IFillLayer", "IFullyConnectedLayer", "IGatherLayer", "IGridSampleLayer",
    "IIdentityLayer", "IKVCacheUpdateLayer", "ILRNLayer", "IMatrixMultiplyLayer", "IMoELayer", "INMSLayer",
    "INonZeroLayer", "INormalizationLayer", "IOneHotLayer", "IPaddingLayer", "IParametricReLULayer", "IPoolingLayer",
    "IQuantizeLayer", "IRaggedSoftMaxLayer", "IReduceLayer", "IResizeLayer", "IReverseSequenceLayer",
    "IRotaryEmbeddingLayer", "IScaleLayer", "IScatterLayer", "ISelectLayer", "IShapeLayer", "IShuffleLayer",
    "ISliceLayer", "ISoftMaxLayer", "ISqueezeLayer", "ITopKLayer", "IUnaryLayer", "IUnsqueezeLayer",
]
# fmt: on

_int = operator.index


def _number(value: Any) -> float:
    """An integer stays one, so that it keeps all its digits."""
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _floats(values: Any) -> list[float]:
    return [float(value) for value in values]


class _WindowLayer(ILayer):
    stride_nd = Setting(Dims)
    padding_nd = Setting(Dims)
    pre_padding = Setting(Dims)
    post_padding = Setting(Dims)
    padding_mode = Setting(enums.PaddingMode)
    stride = Setting(DimsHW, "stride_nd")
    padding = Setting(DimsHW, "padding_nd")


class _FilterLayer(_WindowLayer):
    num_output_maps = Setting(_int)
    num_groups = Setting(_int)
    kernel = WeightsSetting()
    bias = WeightsSetting()
    kernel_size_nd = Setting(Dims)
    dilation_nd = Setting(Dims)
    kernel_size = Setting(DimsHW, "kernel_size_nd")
    dilation = Setting(DimsHW, "dilation_nd")


class IConvolutionLayer(_FilterLayer):
    """The kernel is [outputs, inputs / groups, taps...]. Inputs 1 and 2 may replace an empty kernel and bias."""


class IDeconvolutionLayer(_FilterLayer):
    """The kernel is [inputs, outputs / groups, taps...]. Inputs 1 and 2 may replace an empty kernel and bias."""


class IPoolingLayer(_WindowLayer):
    type = Setting(enums.PoolingType)
    window_size_nd = Setting(Dims)
    blend_factor = Setting(float)
    average_count_excludes_padding = Setting(bool)
    window_size = Setting(DimsHW, "window_size_nd")


class IFullyConnectedLayer(ILayer):
    num_output_channels = Setting(_int)
    kernel = WeightsSetting()
    bias = WeightsSetting()


class IMatrixMultiplyLayer(ILayer):
    op0 = Setting(enums.MatrixOperation)
    op1 = Setting(enums.MatrixOperation)


class IEinsumLayer(ILayer):
    equation = Setting(str)


class IActivationLayer(ILayer):
    type = Setting(enums.ActivationType)
    alpha = Setting(float)
    beta = Setting(float)


class IParametricReLULayer(ILayer):
    pass


class ISelectLayer(ILayer):
    pass


class IIdentityLayer(ILayer):
    pass


class ICastLayer(ILayer):
    to_type = Setting(DataType)


class IUnaryLayer(ILayer):
    op = Setting(enums.UnaryOperation)


class IElementWiseLayer(ILayer):
    op = Setting(enums.ElementWiseOperation)


class IScaleLayer(ILayer):
    mode = Setting(enums.ScaleMode)
    shift = WeightsSetting()
    scale = WeightsSetting()
    power = WeightsSetting()
    channel_axis = Setting(_int)


class IAssertionLayer(ILayer):
    message = Setting(str)


class IConstantLayer(ILayer):
    shape = Setting(Dims)
    weights = WeightsSetting()


class IShapeLayer(ILayer):
    pass


class IFillLayer(ILayer):
    """Inputs 0 to 2 may take the place of the shape, alpha and beta."""

    shape = Setting(Dims)
    operation = Setting(enums.FillOperation)
    to_type = Setting(DataType, unset=DataType.FLOAT)
    alpha = Setting(_number)
    beta = Setting(_number)

    def is_alpha_beta_int64(self) -> bool:
        return isinstance(self.alpha, int)


class IReduceLayer(ILayer):
    op = Setting(enums.ReduceOperation)
    axes = Setting(_int)
    keep_dims = Setting(bool)


class ICumulativeLayer(ILayer):
    op = Setting(enums.CumulativeOperation)
    exclusive = Setting(bool)
    reverse = Setting(bool)


class ISoftMaxLayer(ILayer):
    axes = Setting(_int)


class IRaggedSoftMaxLayer(ILayer):
    pass


class ILRNLayer(ILayer):
    window_size = Setting(_int)
    alpha = Setting(float)
    beta = Setting(float)
    k = Setting(float)


class INormalizationLayer(ILayer):
    epsilon = Setting(float)
    axes = Setting(_int)
    num_groups = Setting(_int)
    compute_precision = Setting(DataType)
    is_v2 = Setting(bool)


class IConcatenationLayer(ILayer):
    axis = Setting(_int)


class IShuffleLayer(ILayer):
    """Input 1 may take the place of reshape_dims."""

    first_transpose = Setting(Permutation)
    reshape_dims = Setting(Dims)
    second_transpose = Setting(Permutation)
    zero_is_placeholder = Setting(bool)


class ISqueezeLayer(ILayer):
    pass


class IUnsqueezeLayer(ILayer):
    pass


class ISliceLayer(ILayer):
    """Inputs 1 to 5 are the start, the shape, the stride, the value for FILL, and the axes."""

    start = Setting(Dims)
    shape = Setting(Dims)
    stride = Setting(Dims)
    axes = Setting(Dims)
    mode = Setting(enums.SampleMode)


class IPaddingLayer(ILayer):
    pre_padding_nd = Setting(Dims)
    post_padding_nd = Setting(Dims)
    pre_padding = Setting(DimsHW, "pre_padding_nd")
    post_padding = Setting(DimsHW, "post_padding_nd")


class IResizeLayer(ILayer):
    """The shape or the scales, whichever were set last, give the output's shape; or else input 1 does."""

    shape = Setting(Dims)
    scales = Setting(_floats, unset=())
    resize_mode = Setting(enums.InterpolationMode)
    coordinate_transformation = Setting(enums.ResizeCoordinateTransformation)
    selector_for_single_pixel = Setting(enums.ResizeSelector)
    nearest_rounding = Setting(enums.ResizeRoundMode)
    cubic_coeff = Setting(float)
    exclude_outside = Setting(bool)
    align_corners = Setting(bool)


class IGridSampleLayer(ILayer):
    interpolation_mode = Setting(enums.InterpolationMode)
    align_corners = Setting(bool)
    sample_mode = Setting(enums.SampleMode)


class IReverseSequenceLayer(ILayer):
    batch_axis = Setting(_int)
    sequence_axis = Setting(_int)


class IGatherLayer(ILayer):
    axis = Setting(_int)
    num_elementwise_dims = Setting(_int)
    mode = Setting(enums.GatherMode)


class IScatterLayer(ILayer):
    axis = Setting(_int)
    mode = Setting(enums.ScatterMode)


class IOneHotLayer(ILayer):
    axis = Setting(_int)


class ITopKLayer(ILayer):
    """Input 1 may take the place of k. The outputs are the values and their indices."""

    op = Setting(enums.TopKOperation)
    k = Setting(_int)
    axes = Setting(_int)
    indices_type = Setting(DataType)


class INonZeroLayer(ILayer):
    indices_type = Setting(DataType)


class INMSLayer(ILayer):
    """Inputs 3 and 4 are the thresholds for overlap and scores. Gives rows (batch, class, box), and how many."""

    bounding_box_format = Setting(enums.BoundingBoxFormat)
    topk_box_limit = Setting(_int)
    indices_type = Setting(DataType)


class _ScaledLayer(ILayer):
    axis = Setting(_int)
    to_type = Setting(DataType)
    block_shape = Setting(Dims)


class IQuantizeLayer(_ScaledLayer):
    """Input 2 is a zero point."""


class IDequantizeLayer(_ScaledLayer):
    """Input 2 is a zero point."""


class IDynamicQuantizeLayer(_ScaledLayer):
    """The outputs are the levels and a scale for each block. Input 1 is a scale for those scales."""

    block_size = Setting(_int)
    scale_type = Setting(DataType)
    output_type = Setting(DataType, "to_type")


class IRotaryEmbeddingLayer(ILayer):
    """Input 3 is the tokens' positions."""

    interleaved = Setting(bool)
    rotary_embedding_dim = Setting(_int)


class IKVCacheUpdateLayer(ILayer):
    cache_mode = Setting(enums.KVCacheMode)


class IAttentionBoundaryLayer(ILayer):
    @property
    def attention(self) -> "IAttention":
        return IAttention._wrap(self._handle, self._network)


class IAttentionInputLayer(IAttentionBoundaryLayer):
    pass


class IAttentionOutputLayer(IAttentionBoundaryLayer):
    pass


class IAttention(IAttentionOutputLayer):
    """It is one layer of its network, and does not scale the scores."""

    norm_op = Setting(enums.AttentionNormalizationOp)
    causal = Setting(bool)
    decomposable = Setting(bool)
    normalization_quantize_to_type = Setting(DataType)

    @property
    def mask(self) -> ITensor | None:
        return self.get_input(3)

    @mask.setter
    def mask(self, tensor: ITensor) -> None:
        self.set_input(3, tensor)

    @property
    def normalization_quantize_scale(self) -> ITensor | None:
        return self.get_input(4)

    @normalization_quantize_scale.setter
    def normalization_quantize_scale(self, tensor: ITensor) -> None:
        self.set_input(4, tensor)


class IMoELayer(ILayer):
    """Refused."""


class IDistCollectiveLayer(ILayer):
    """Refused."""
