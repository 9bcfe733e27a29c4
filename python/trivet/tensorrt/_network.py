"""A network, and the calls that add layers to it."""

from collections.abc import Iterable
from operator import index
from typing import Any, TypeVar

from trivet.tensorrt import _enums as enums
from trivet.tensorrt import _layers as layers
from trivet.tensorrt._enums import DataType
from trivet.tensorrt._layer import ILayer, ITensor
from trivet.tensorrt._network_base import NetworkBase
from trivet.tensorrt._types import AnyDims, AnyWeights, Dims, DimsHW, Weights
from trivet.tensorrt._versions import note_legacy_call

__all__ = ["INetworkDefinition"]

_Layer = TypeVar("_Layer", bound=ILayer)


def _weights(**named: AnyWeights) -> dict[str, Weights]:
    return {name: Weights._of(weights) for name, weights in named.items()}


class INetworkDefinition(NetworkBase):
    # Products and windows.

    def _add_filter(
        self, typed: type[_Layer], kind: str, input: ITensor, maps: int, size: AnyDims, **weights: AnyWeights
    ) -> _Layer:
        return self._add(
            typed, kind, [input], num_output_maps=index(maps), kernel_size_nd=Dims(size), **_weights(**weights)
        )

    def add_convolution_nd(
        self, input: ITensor, num_output_maps: int, kernel_shape: AnyDims, kernel: AnyWeights, bias: AnyWeights = None
    ) -> layers.IConvolutionLayer:
        return self._add_filter(
            layers.IConvolutionLayer, "Convolution", input, num_output_maps, kernel_shape, kernel=kernel, bias=bias
        )

    def add_deconvolution_nd(
        self, input: ITensor, num_output_maps: int, kernel_shape: AnyDims, kernel: AnyWeights, bias: AnyWeights = None
    ) -> layers.IDeconvolutionLayer:
        return self._add_filter(
            layers.IDeconvolutionLayer, "Deconvolution", input, num_output_maps, kernel_shape, kernel=kernel, bias=bias
        )

    def add_pooling_nd(self, input: ITensor, type: enums.PoolingType, window_size: AnyDims) -> layers.IPoolingLayer:
        return self._add(
            layers.IPoolingLayer, "Pooling", [input], type=enums.PoolingType(type), window_size_nd=Dims(window_size)
        )

    def add_matrix_multiply(
        self, input0: ITensor, op0: enums.MatrixOperation | bool, input1: ITensor, op1: enums.MatrixOperation | bool
    ) -> layers.IMatrixMultiplyLayer:
        """Version 5 says by a bool whether to transpose."""
        op0, op1 = enums.MatrixOperation(op0), enums.MatrixOperation(op1)
        return self._add(layers.IMatrixMultiplyLayer, "Matrix Multiply", [input0, input1], op0=op0, op1=op1)

    def add_einsum(self, inputs: Iterable[ITensor], equation: str) -> layers.IEinsumLayer:
        return self._add(layers.IEinsumLayer, "Einsum", inputs, equation=equation)

    # Functions of elements.

    def add_activation(self, input: ITensor, type: enums.ActivationType) -> layers.IActivationLayer:
        return self._add(layers.IActivationLayer, "Activation", [input], type=enums.ActivationType(type))

    def add_parametric_relu(self, input: ITensor, slopes: ITensor) -> layers.IParametricReLULayer:
        return self._add(layers.IParametricReLULayer, "Parametric ReLU", [input, slopes])

    def add_select(self, condition: ITensor, then_input: ITensor, else_input: ITensor) -> layers.ISelectLayer:
        return self._add(layers.ISelectLayer, "Select", [condition, then_input, else_input])

    def add_identity(self, input: ITensor) -> layers.IIdentityLayer:
        return self._add(layers.IIdentityLayer, "Identity", [input])

    def add_cast(self, input: ITensor, to_type: DataType) -> layers.ICastLayer:
        return self._add(layers.ICastLayer, "Cast", [input], to_type=DataType(to_type))

    def add_unary(self, input: ITensor, op: enums.UnaryOperation) -> layers.IUnaryLayer:
        return self._add(layers.IUnaryLayer, "Unary", [input], op=enums.UnaryOperation(op))

    def add_elementwise(
        self, input1: ITensor, input2: ITensor, op: enums.ElementWiseOperation
    ) -> layers.IElementWiseLayer:
        return self._add(layers.IElementWiseLayer, "ElementWise", [input1, input2], op=enums.ElementWiseOperation(op))

    def add_scale(
        self,
        input: ITensor,
        mode: enums.ScaleMode,
        shift: AnyWeights = None,
        scale: AnyWeights = None,
        power: AnyWeights = None,
    ) -> layers.IScaleLayer:
        return self.add_scale_nd(input, mode, shift, scale, power)

    def add_scale_nd(
        self,
        input: ITensor,
        mode: enums.ScaleMode,
        shift: AnyWeights = None,
        scale: AnyWeights = None,
        power: AnyWeights = None,
        channel_axis: int | None = None,
    ) -> layers.IScaleLayer:
        weights = _weights(shift=shift, scale=scale, power=power)
        return self._add(
            layers.IScaleLayer, "Scale", [input], mode=enums.ScaleMode(mode), channel_axis=channel_axis, **weights
        )

    def add_assertion(self, condition: ITensor, message: str) -> layers.IAssertionLayer:
        return self._add(layers.IAssertionLayer, "Assertion", [condition], message=message)

    # Sources.

    def add_constant(self, shape: AnyDims, weights: AnyWeights) -> layers.IConstantLayer:
        return self._add(layers.IConstantLayer, "Constant", [], shape=Dims(shape), weights=Weights._of(weights))

    def add_shape(self, input: ITensor) -> layers.IShapeLayer:
        return self._add(layers.IShapeLayer, "Shape", [input])

    def add_fill(
        self, shape: AnyDims, op: enums.FillOperation, output_type: DataType | None = None
    ) -> layers.IFillLayer:
        return self._add(
            layers.IFillLayer, "Fill", [], shape=Dims(shape), operation=enums.FillOperation(op), to_type=output_type
        )

    # Reductions and normalisations.

    def add_reduce(self, input: ITensor, op: enums.ReduceOperation, axes: int, keep_dims: bool) -> layers.IReduceLayer:
        op = enums.ReduceOperation(op)
        return self._add(layers.IReduceLayer, "Reduce", [input], op=op, axes=index(axes), keep_dims=bool(keep_dims))

    def add_cumulative(
        self, input: ITensor, axis: ITensor, op: enums.CumulativeOperation, exclusive: bool, reverse: bool
    ) -> layers.ICumulativeLayer:
        flags = {"exclusive": bool(exclusive), "reverse": bool(reverse)}
        return self._add(layers.ICumulativeLayer, "Cumulative", [input, axis], op=op, **flags)

    def add_softmax(self, input: ITensor) -> layers.ISoftMaxLayer:
        return self._add(layers.ISoftMaxLayer, "Softmax", [input])

    def add_ragged_softmax(self, input: ITensor, bounds: ITensor) -> layers.IRaggedSoftMaxLayer:
        return self._add(layers.IRaggedSoftMaxLayer, "Ragged Softmax", [input, bounds])

    def add_lrn(self, input: ITensor, window: int, alpha: float, beta: float, k: float) -> layers.ILRNLayer:
        return self._add(layers.ILRNLayer, "LRN", [input], window_size=index(window), alpha=alpha, beta=beta, k=k)

    def add_normalization(
        self, input: ITensor, scale: ITensor, bias: ITensor, axesMask: int
    ) -> layers.INormalizationLayer:
        return self._add(layers.INormalizationLayer, "Normalization", [input, scale, bias], axes=index(axesMask))

    def add_normalization_v2(
        self, input: ITensor, scale: ITensor, bias: ITensor, axesMask: int
    ) -> layers.INormalizationLayer:
        inputs = [input, scale, bias]
        return self._add(layers.INormalizationLayer, "Normalization", inputs, axes=index(axesMask), is_v2=True)

    # Moving elements about.

    def add_concatenation(self, inputs: Iterable[ITensor]) -> layers.IConcatenationLayer:
        return self._add(layers.IConcatenationLayer, "Concatenation", inputs)

    def add_shuffle(self, input: ITensor) -> layers.IShuffleLayer:
        return self._add(layers.IShuffleLayer, "Shuffle", [input])

    def add_squeeze(self, input: ITensor, axes: ITensor) -> layers.ISqueezeLayer:
        return self._add(layers.ISqueezeLayer, "Squeeze", [input, axes])

    def add_unsqueeze(self, input: ITensor, axes: ITensor) -> layers.IUnsqueezeLayer:
        return self._add(layers.IUnsqueezeLayer, "Unsqueeze", [input, axes])

    def add_slice(self, input: ITensor, start: AnyDims, shape: AnyDims, stride: AnyDims) -> layers.ISliceLayer:
        return self._add(
            layers.ISliceLayer, "Slice", [input], start=Dims(start), shape=Dims(shape), stride=Dims(stride)
        )

    def add_padding_nd(self, input: ITensor, pre_padding: AnyDims, post_padding: AnyDims) -> layers.IPaddingLayer:
        before, after = Dims(pre_padding), Dims(post_padding)
        return self._add(layers.IPaddingLayer, "Padding", [input], pre_padding_nd=before, post_padding_nd=after)

    def add_resize(self, input: ITensor) -> layers.IResizeLayer:
        return self._add(layers.IResizeLayer, "Resize", [input])

    def add_grid_sample(self, input: ITensor, grid: ITensor) -> layers.IGridSampleLayer:
        return self._add(layers.IGridSampleLayer, "Grid Sample", [input, grid])

    def add_reverse_sequence(self, input: ITensor, sequence_lens: ITensor) -> layers.IReverseSequenceLayer:
        return self._add(layers.IReverseSequenceLayer, "Reverse Sequence", [input, sequence_lens])

    # Taking and giving indices.

    def add_gather(self, input: ITensor, indices: ITensor, axis: int) -> layers.IGatherLayer:
        return self._add(layers.IGatherLayer, "Gather", [input, indices], axis=index(axis))

    def add_gather_v2(self, input: ITensor, indices: ITensor, mode: enums.GatherMode) -> layers.IGatherLayer:
        return self._add(layers.IGatherLayer, "Gather", [input, indices], mode=enums.GatherMode(mode))

    def add_scatter(
        self, data: ITensor, indices: ITensor, updates: ITensor, mode: enums.ScatterMode
    ) -> layers.IScatterLayer:
        return self._add(layers.IScatterLayer, "Scatter", [data, indices, updates], mode=enums.ScatterMode(mode))

    def add_one_hot(self, indices: ITensor, values: ITensor, depth: ITensor, axis: int) -> layers.IOneHotLayer:
        return self._add(layers.IOneHotLayer, "OneHot", [indices, values, depth], axis=index(axis))

    def add_topk(
        self, input: ITensor, op: enums.TopKOperation, k: int, axes: int, indices_type: DataType = DataType.INT32
    ) -> layers.ITopKLayer:
        op, k, axes = enums.TopKOperation(op), index(k), index(axes)
        return self._add(layers.ITopKLayer, "TopK", [input], op=op, k=k, axes=axes, indices_type=indices_type)

    def add_non_zero(self, input: ITensor, indices_type: DataType = DataType.INT32) -> layers.INonZeroLayer:
        return self._add(layers.INonZeroLayer, "NonZero", [input], indices_type=indices_type)

    def add_nms(
        self,
        boxes: ITensor,
        scores: ITensor,
        max_output_boxes_per_class: ITensor,
        indices_type: DataType = DataType.INT32,
    ) -> layers.INMSLayer:
        inputs = [boxes, scores, max_output_boxes_per_class]
        return self._add(layers.INMSLayer, "NMS", inputs, indices_type=indices_type)

    # Quantisation.

    def add_quantize(
        self, input: ITensor, scale: ITensor, output_type: DataType = DataType.INT8
    ) -> layers.IQuantizeLayer:
        return self._add(layers.IQuantizeLayer, "Quantize", [input, scale], to_type=output_type)

    def add_dequantize(
        self, input: ITensor, scale: ITensor, output_type: DataType = DataType.FLOAT
    ) -> layers.IDequantizeLayer:
        return self._add(layers.IDequantizeLayer, "Dequantize", [input, scale], to_type=output_type)

    def add_dynamic_quantize(
        self, input: ITensor, axis: int, block_size: int, output_type: DataType, scale_type: DataType
    ) -> layers.IDynamicQuantizeLayer:
        settings = {"axis": axis, "block_size": block_size, "to_type": output_type, "scale_type": scale_type}
        return self._add(layers.IDynamicQuantizeLayer, "Dynamic Quantize", [input], **settings)

    def add_dynamic_quantize_v2(
        self, input: ITensor, block_shape: AnyDims, output_type: DataType, scale_type: DataType
    ) -> layers.IDynamicQuantizeLayer:
        settings = {"block_shape": Dims(block_shape), "to_type": output_type, "scale_type": scale_type}
        return self._add(layers.IDynamicQuantizeLayer, "Dynamic Quantize", [input], **settings)

    # Transformers.

    def add_attention(
        self, query: ITensor, key: ITensor, value: ITensor, norm_op: enums.AttentionNormalizationOp, causal: bool
    ) -> layers.IAttention:
        return self._add(layers.IAttention, "Attention", [query, key, value], norm_op=norm_op, causal=bool(causal))

    def add_rotary_embedding(
        self, input: ITensor, cos_cache: ITensor, sin_cache: ITensor, interleaved: bool, rotary_embedding_dim: int
    ) -> layers.IRotaryEmbeddingLayer:
        settings = {"interleaved": bool(interleaved), "rotary_embedding_dim": rotary_embedding_dim}
        return self._add(layers.IRotaryEmbeddingLayer, "Rotary Embedding", [input, cos_cache, sin_cache], **settings)

    def add_kv_cache_update(
        self, cache: ITensor, update: ITensor, write_indices: ITensor, cache_mode: enums.KVCacheMode
    ) -> layers.IKVCacheUpdateLayer:
        inputs = [cache, update, write_indices]
        return self._add(layers.IKVCacheUpdateLayer, "KV Cache Update", inputs, cache_mode=cache_mode)

    # These two are refused.

    def add_moe(self, *arguments: Any, **keywords: Any) -> layers.IMoELayer:
        return self._add(layers.IMoELayer, "MoE", [])

    def add_dist_collective(self, *arguments: Any, **keywords: Any) -> layers.IDistCollectiveLayer:
        return self._add(layers.IDistCollectiveLayer, "DistCollective", [])

    # Of versions up to 8.

    def add_convolution(
        self, input: ITensor, num_output_maps: int, kernel_shape: AnyDims, kernel: AnyWeights, bias: AnyWeights = None
    ) -> layers.IConvolutionLayer:
        note_legacy_call()
        return self.add_convolution_nd(input, num_output_maps, DimsHW(kernel_shape), kernel, bias)

    def add_deconvolution(
        self, input: ITensor, num_output_maps: int, kernel_shape: AnyDims, kernel: AnyWeights, bias: AnyWeights = None
    ) -> layers.IDeconvolutionLayer:
        note_legacy_call()
        return self.add_deconvolution_nd(input, num_output_maps, DimsHW(kernel_shape), kernel, bias)

    def add_pooling(self, input: ITensor, type: enums.PoolingType, window_size: AnyDims) -> layers.IPoolingLayer:
        note_legacy_call()
        return self.add_pooling_nd(input, type, DimsHW(window_size))

    def add_padding(self, input: ITensor, pre_padding: AnyDims, post_padding: AnyDims) -> layers.IPaddingLayer:
        note_legacy_call()
        return self.add_padding_nd(input, DimsHW(pre_padding), DimsHW(post_padding))

    def add_fully_connected(
        self, input: ITensor, num_outputs: int, kernel: AnyWeights, bias: AnyWeights = None
    ) -> layers.IFullyConnectedLayer:
        note_legacy_call()
        settings = {"num_output_channels": index(num_outputs), **_weights(kernel=kernel, bias=bias)}
        return self._add(layers.IFullyConnectedLayer, "Fully Connected", [input], **settings)
