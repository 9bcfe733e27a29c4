// The typed layers. An "axes" of type uint32_t has bit i set for dimension i.
#pragma once

#include "NvInferLayerBase.h"
#include "NvInferLayerEnums.h"

namespace nvinfer1 {

// The two-dimensional spelling of setNameNd and getNameNd, from versions up to 8.
#define TRIVET_SETTING_HW(Name)                                          \
  void set##Name(DimsHW const& value) noexcept { set##Name##Nd(value); } \
  DimsHW get##Name() const noexcept {                                    \
    Dims const value = get##Name##Nd();                                  \
    return DimsHW(value.d[0], value.d[1]);                               \
  }

// A setting whose setter says whether it succeeded.
#define TRIVET_CHECKED_SETTING(Type, Name, key)                   \
  bool set##Name(Type value) noexcept { return set(key, value); } \
  Type get##Name() const noexcept { return get<Type>(key); }

namespace detail {

class IWindowLayer : public ILayer {
 public:
  TRIVET_SETTING(Dims, StrideNd, "stride_nd")
  TRIVET_SETTING(Dims, PaddingNd, "padding_nd")  // Sets both sides, and gets the first.
  TRIVET_SETTING(Dims, PrePadding, "pre_padding")
  TRIVET_SETTING(Dims, PostPadding, "post_padding")
  TRIVET_SETTING(PaddingMode, PaddingMode, "padding_mode")
  TRIVET_SETTING_HW(Stride)
  TRIVET_SETTING_HW(Padding)
};

// Inputs 1 and 2 may take the place of an empty kernel and bias.
class IFilterLayer : public IWindowLayer {
 public:
  TRIVET_SETTING(int64_t, NbOutputMaps, "num_output_maps")
  TRIVET_SETTING(int64_t, NbGroups, "num_groups")
  TRIVET_SETTING(Weights, KernelWeights, "kernel")
  TRIVET_SETTING(Weights, BiasWeights, "bias")
  TRIVET_SETTING(Dims, KernelSizeNd, "kernel_size_nd")
  TRIVET_SETTING(Dims, DilationNd, "dilation_nd")
  TRIVET_SETTING_HW(KernelSize)
  TRIVET_SETTING_HW(Dilation)
};

// Input 1 is the scale, and input 2 a zero point.
class IScaledLayer : public ILayer {
 public:
  TRIVET_SETTING(int32_t, Axis, "axis")
  TRIVET_SETTING(DataType, ToType, "to_type")
  TRIVET_CHECKED_SETTING(Dims, BlockShape, "block_shape")
};

}  // namespace detail

// Products and windows.

// The kernel is [outputs, inputs / groups, taps...].
class IConvolutionLayer : public detail::IFilterLayer {};
// The kernel is [inputs, outputs / groups, taps...].
class IDeconvolutionLayer : public detail::IFilterLayer {};

class IPoolingLayer : public detail::IWindowLayer {
 public:
  TRIVET_SETTING(PoolingType, PoolingType, "type")
  TRIVET_SETTING(Dims, WindowSizeNd, "window_size_nd")
  TRIVET_SETTING(float, BlendFactor, "blend_factor")
  TRIVET_SETTING(bool, AverageCountExcludesPadding, "average_count_excludes_padding")
  TRIVET_SETTING_HW(WindowSize)
};

class IFullyConnectedLayer : public ILayer {
 public:
  TRIVET_SETTING(int32_t, NbOutputChannels, "num_output_channels")
  TRIVET_SETTING(Weights, KernelWeights, "kernel")
  TRIVET_SETTING(Weights, BiasWeights, "bias")
};

class IMatrixMultiplyLayer : public ILayer {
 public:
  void setOperation(int32_t index, MatrixOperation op) noexcept { set(index == 0 ? "op0" : "op1", op); }
  MatrixOperation getOperation(int32_t index) const noexcept {
    return get<MatrixOperation>(index == 0 ? "op0" : "op1");
  }
  void setTranspose(int32_t index, bool transpose) noexcept {
    setOperation(index, transpose ? MatrixOperation::kTRANSPOSE : MatrixOperation::kNONE);
  }
  bool getTranspose(int32_t index) const noexcept { return getOperation(index) == MatrixOperation::kTRANSPOSE; }
};

class IEinsumLayer : public ILayer {
 public:
  TRIVET_CHECKED_SETTING(char const*, Equation, "equation")
};

// Functions of elements.

class IActivationLayer : public ILayer {
 public:
  TRIVET_SETTING(ActivationType, ActivationType, "type")
  TRIVET_SETTING(float, Alpha, "alpha")
  TRIVET_SETTING(float, Beta, "beta")
};

class IParametricReLULayer : public ILayer {};
class ISelectLayer : public ILayer {};
class IIdentityLayer : public ILayer {};

class ICastLayer : public ILayer {
 public:
  TRIVET_SETTING(DataType, ToType, "to_type")
};

class IUnaryLayer : public ILayer {
 public:
  TRIVET_SETTING(UnaryOperation, Operation, "op")
};

class IElementWiseLayer : public ILayer {
 public:
  TRIVET_SETTING(ElementWiseOperation, Operation, "op")
};

class IScaleLayer : public ILayer {
 public:
  TRIVET_SETTING(ScaleMode, Mode, "mode")
  TRIVET_SETTING(Weights, Shift, "shift")
  TRIVET_SETTING(Weights, Scale, "scale")
  TRIVET_SETTING(Weights, Power, "power")
  TRIVET_SETTING(int32_t, ChannelAxis, "channel_axis")
};

class IAssertionLayer : public ILayer {
 public:
  void setMessage(char const* message) noexcept { set("message", message); }
  char const* getMessage() const noexcept { return get<char const*>("message"); }
};

// Sources.

class IConstantLayer : public ILayer {
 public:
  TRIVET_SETTING(Dims, Dimensions, "shape")
  TRIVET_SETTING(Weights, Weights, "weights")
};

class IShapeLayer : public ILayer {};

// Inputs 0 to 2 may take the place of the dimensions, alpha and beta.
class IFillLayer : public ILayer {
 public:
  TRIVET_SETTING(Dims, Dimensions, "shape")
  TRIVET_SETTING(FillOperation, Operation, "operation")
  TRIVET_SETTING(DataType, ToType, "to_type")
  TRIVET_SETTING(double, Alpha, "alpha")
  TRIVET_SETTING(double, Beta, "beta")
  TRIVET_SETTING(int64_t, AlphaInt64, "alpha")
  TRIVET_SETTING(int64_t, BetaInt64, "beta")
  bool isAlphaBetaInt64() const noexcept { return state().get("alpha").kind == detail::Value::Kind::kINTEGER; }
};

// Reductions and normalisations.

class IReduceLayer : public ILayer {
 public:
  TRIVET_SETTING(ReduceOperation, Operation, "op")
  TRIVET_SETTING(uint32_t, ReduceAxes, "axes")
  TRIVET_SETTING(bool, KeepDimensions, "keep_dims")
};

class ICumulativeLayer : public ILayer {
 public:
  TRIVET_CHECKED_SETTING(CumulativeOperation, Operation, "op")
  TRIVET_SETTING(bool, Exclusive, "exclusive")
  TRIVET_SETTING(bool, Reverse, "reverse")
};

class ISoftMaxLayer : public ILayer {
 public:
  TRIVET_SETTING(uint32_t, Axes, "axes")
};

class IRaggedSoftMaxLayer : public ILayer {};

class ILRNLayer : public ILayer {
 public:
  TRIVET_SETTING(int64_t, WindowSize, "window_size")
  TRIVET_SETTING(float, Alpha, "alpha")
  TRIVET_SETTING(float, Beta, "beta")
  TRIVET_SETTING(float, K, "k")
};

class INormalizationLayer : public ILayer {
 public:
  TRIVET_SETTING(float, Epsilon, "epsilon")
  TRIVET_SETTING(uint32_t, Axes, "axes")
  TRIVET_SETTING(int64_t, NbGroups, "num_groups")
  TRIVET_SETTING(DataType, ComputePrecision, "compute_precision")
  bool isV2() const noexcept { return get<bool>("is_v2"); }
};

// Moving elements about.

class IConcatenationLayer : public ILayer {
 public:
  TRIVET_SETTING(int32_t, Axis, "axis")
};

// Input 1 may take the place of the dimensions.
class IShuffleLayer : public ILayer {
 public:
  TRIVET_SETTING(Permutation, FirstTranspose, "first_transpose")
  TRIVET_SETTING(Dims, ReshapeDimensions, "reshape_dims")
  TRIVET_SETTING(Permutation, SecondTranspose, "second_transpose")
  TRIVET_SETTING(bool, ZeroIsPlaceholder, "zero_is_placeholder")
};

class ISqueezeLayer : public ILayer {};
class IUnsqueezeLayer : public ILayer {};

// Inputs 1 to 5 are the start, the size, the stride, the value for kFILL, and the axes.
class ISliceLayer : public ILayer {
 public:
  TRIVET_SETTING(Dims, Start, "start")
  TRIVET_SETTING(Dims, Size, "shape")
  TRIVET_SETTING(Dims, Stride, "stride")
  TRIVET_SETTING(Dims, Axes, "axes")
  TRIVET_SETTING(SampleMode, Mode, "mode")
};

class IPaddingLayer : public ILayer {
 public:
  TRIVET_SETTING(Dims, PrePaddingNd, "pre_padding_nd")
  TRIVET_SETTING(Dims, PostPaddingNd, "post_padding_nd")
  TRIVET_SETTING_HW(PrePadding)
  TRIVET_SETTING_HW(PostPadding)
};

// The dimensions or the scales, whichever were set last, give the output's shape; or else input 1 does.
class IResizeLayer : public ILayer {
 public:
  TRIVET_SETTING(Dims, OutputDimensions, "shape")
  TRIVET_SETTING(InterpolationMode, ResizeMode, "resize_mode")
  TRIVET_SETTING(ResizeCoordinateTransformation, CoordinateTransformation, "coordinate_transformation")
  TRIVET_SETTING(ResizeSelector, SelectorForSinglePixel, "selector_for_single_pixel")
  TRIVET_SETTING(ResizeRoundMode, NearestRounding, "nearest_rounding")
  TRIVET_SETTING(float, CubicCoeff, "cubic_coeff")
  TRIVET_SETTING(bool, ExcludeOutside, "exclude_outside")
  TRIVET_SETTING(bool, AlignCorners, "align_corners")

  void setScales(float const* scales, int32_t nbScales) noexcept { set("scales", detail::Value(scales, nbScales)); }
  // Returns how many there are, or -1 if there are none or they do not fit. With no room at all, it only counts.
  int32_t getScales(int32_t size, float* scales) const noexcept {
    detail::Value const value = state().get("scales");
    bool const counts = size == 0 && scales == nullptr;
    if (value.count <= 0 || (!counts && (scales == nullptr || size < value.count))) return -1;
    for (int32_t i = 0; !counts && i < value.count; ++i) scales[i] = static_cast<float const*>(value.values)[i];
    return static_cast<int32_t>(value.count);
  }
};

class IGridSampleLayer : public ILayer {
 public:
  TRIVET_SETTING(InterpolationMode, InterpolationMode, "interpolation_mode")
  TRIVET_SETTING(bool, AlignCorners, "align_corners")
  TRIVET_CHECKED_SETTING(SampleMode, SampleMode, "sample_mode")
};

class IReverseSequenceLayer : public ILayer {
 public:
  TRIVET_SETTING(int32_t, BatchAxis, "batch_axis")
  TRIVET_SETTING(int32_t, SequenceAxis, "sequence_axis")
};

// Taking and giving indices.

class IGatherLayer : public ILayer {
 public:
  TRIVET_SETTING(int32_t, GatherAxis, "axis")
  TRIVET_SETTING(int32_t, NbElementWiseDims, "num_elementwise_dims")
  TRIVET_SETTING(GatherMode, Mode, "mode")
};

class IScatterLayer : public ILayer {
 public:
  TRIVET_SETTING(int32_t, Axis, "axis")
  TRIVET_SETTING(ScatterMode, Mode, "mode")
};

class IOneHotLayer : public ILayer {
 public:
  TRIVET_SETTING(int32_t, Axis, "axis")
};

// Input 1 may take the place of k. The outputs are the values and their indices.
class ITopKLayer : public ILayer {
 public:
  TRIVET_SETTING(TopKOperation, Operation, "op")
  TRIVET_SETTING(int32_t, K, "k")
  TRIVET_SETTING(uint32_t, ReduceAxes, "axes")
  TRIVET_CHECKED_SETTING(DataType, IndicesType, "indices_type")
};

class INonZeroLayer : public ILayer {
 public:
  TRIVET_CHECKED_SETTING(DataType, IndicesType, "indices_type")
};

// Inputs 3 and 4 are the thresholds for overlap and for scores. The outputs are rows (batch, class, box), and how many.
class INMSLayer : public ILayer {
 public:
  TRIVET_SETTING(BoundingBoxFormat, BoundingBoxFormat, "bounding_box_format")
  TRIVET_SETTING(int32_t, TopKBoxLimit, "topk_box_limit")
  TRIVET_CHECKED_SETTING(DataType, IndicesType, "indices_type")
};

// Quantisation.

class IQuantizeLayer : public detail::IScaledLayer {};
class IDequantizeLayer : public detail::IScaledLayer {};

// The outputs are the levels and a scale for each block. Input 1 is a scale for those scales.
class IDynamicQuantizeLayer : public ILayer {
 public:
  TRIVET_SETTING(int32_t, Axis, "axis")
  TRIVET_SETTING(int32_t, BlockSize, "block_size")
  TRIVET_SETTING(Dims, BlockShape, "block_shape")
  TRIVET_SETTING(DataType, ToType, "to_type")
  TRIVET_SETTING(DataType, ScaleType, "scale_type")
};

// Transformers. Their tensors are [batch, heads, tokens, features].

// Input 3 is the tokens' positions.
class IRotaryEmbeddingLayer : public ILayer {
 public:
  TRIVET_SETTING(bool, Interleaved, "interleaved")
  TRIVET_CHECKED_SETTING(int32_t, RotaryEmbeddingDim, "rotary_embedding_dim")
};

class IKVCacheUpdateLayer : public ILayer {
 public:
  TRIVET_CHECKED_SETTING(KVCacheMode, CacheMode, "cache_mode")
};

class IAttention;

class IAttentionBoundaryLayer : public ILayer {
 public:
  IAttention* getAttention() const noexcept;
};

class IAttentionInputLayer : public IAttentionBoundaryLayer {};
class IAttentionOutputLayer : public IAttentionBoundaryLayer {};

// It is one layer of its network, of the type kATTENTION_OUTPUT. It does not scale the scores.
class IAttention : public IAttentionOutputLayer {
 public:
  TRIVET_CHECKED_SETTING(AttentionNormalizationOp, NormalizationOperation, "norm_op")
  TRIVET_CHECKED_SETTING(bool, Causal, "causal")
  TRIVET_CHECKED_SETTING(bool, Decomposable, "decomposable")
  TRIVET_CHECKED_SETTING(DataType, NormalizationQuantizeToType, "normalization_quantize_to_type")

  bool setMask(ITensor& mask) noexcept { return setInput(3, mask); }
  ITensor* getMask() const noexcept { return getNbInputs() > 3 ? getInput(3) : nullptr; }
  bool setNormalizationQuantizeScale(ITensor& scale) noexcept { return setInput(4, scale); }
  ITensor* getNormalizationQuantizeScale() const noexcept { return getNbInputs() > 4 ? getInput(4) : nullptr; }

  bool setInput(int32_t index, ITensor& tensor) noexcept {
    return ILayer::setInput(index, tensor), getInput(index) == &tensor;
  }
  bool setName(char const* name) noexcept { return ILayer::setName(name), name != nullptr; }
  bool setMetadata(char const* metadata) noexcept { return ILayer::setMetadata(metadata), metadata != nullptr; }
};

inline IAttention* IAttentionBoundaryLayer::getAttention() const noexcept {
  return static_cast<IAttention*>(const_cast<IAttentionBoundaryLayer*>(this));
}

// These are refused.
class IMoELayer : public ILayer {};
class IDistCollectiveLayer : public ILayer {};

#undef TRIVET_SETTING_HW
#undef TRIVET_CHECKED_SETTING

}  // namespace nvinfer1
