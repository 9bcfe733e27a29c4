// A network, and the calls that add layers to it.
#pragma once

#include "NvInferLayers.h"
#include "NvInferNetworkBase.h"
#include "NvInferPluginLayers.h"

namespace nvinfer1 {

class INetworkDefinition : public detail::INetworkBase {
 public:
  // The network takes a clone of the plugin.
  IPluginV2Layer* addPluginV2(ITensor* const* inputs, int32_t nbInputs, IPluginV2& plugin) noexcept;
  IPluginV3Layer* addPluginV3(ITensor* const* inputs, int32_t nbInputs, ITensor* const* shapeInputs,
                              int32_t nbShapeInputs, IPluginV3& plugin) noexcept;

  // Products and windows.

  IConvolutionLayer* addConvolutionNd(ITensor& input, int64_t nbOutputMaps, Dims const& kernelSize, Weights kernel,
                                      Weights bias) noexcept {
    return addFilter<IConvolutionLayer>("Convolution", input, nbOutputMaps, kernelSize, kernel, bias);
  }
  IDeconvolutionLayer* addDeconvolutionNd(ITensor& input, int64_t nbOutputMaps, Dims const& kernelSize, Weights kernel,
                                          Weights bias) noexcept {
    return addFilter<IDeconvolutionLayer>("Deconvolution", input, nbOutputMaps, kernelSize, kernel, bias);
  }
  IPoolingLayer* addPoolingNd(ITensor& input, PoolingType type, Dims const& windowSize) noexcept {
    return add<IPoolingLayer>("Pooling", {&input}, {{"type", type}, {"window_size_nd", windowSize}});
  }
  IMatrixMultiplyLayer* addMatrixMultiply(ITensor& input0, MatrixOperation op0, ITensor& input1,
                                          MatrixOperation op1) noexcept {
    return add<IMatrixMultiplyLayer>("Matrix Multiply", {&input0, &input1}, {{"op0", op0}, {"op1", op1}});
  }
  IEinsumLayer* addEinsum(ITensor* const* inputs, int32_t nbInputs, char const* equation) noexcept {
    return add<IEinsumLayer>("Einsum", inputs, nbInputs, {{"equation", equation}});
  }

  // Functions of elements.

  IActivationLayer* addActivation(ITensor& input, ActivationType type) noexcept {
    return add<IActivationLayer>("Activation", {&input}, {{"type", type}});
  }
  IParametricReLULayer* addParametricReLU(ITensor& input, ITensor& slopes) noexcept {
    return add<IParametricReLULayer>("Parametric ReLU", {&input, &slopes});
  }
  ISelectLayer* addSelect(ITensor& condition, ITensor& thenInput, ITensor& elseInput) noexcept {
    return add<ISelectLayer>("Select", {&condition, &thenInput, &elseInput});
  }
  IIdentityLayer* addIdentity(ITensor& input) noexcept { return add<IIdentityLayer>("Identity", {&input}); }
  ICastLayer* addCast(ITensor& input, DataType toType) noexcept {
    return add<ICastLayer>("Cast", {&input}, {{"to_type", toType}});
  }
  IUnaryLayer* addUnary(ITensor& input, UnaryOperation op) noexcept {
    return add<IUnaryLayer>("Unary", {&input}, {{"op", op}});
  }
  IElementWiseLayer* addElementWise(ITensor& input1, ITensor& input2, ElementWiseOperation op) noexcept {
    return add<IElementWiseLayer>("ElementWise", {&input1, &input2}, {{"op", op}});
  }
  IScaleLayer* addScale(ITensor& input, ScaleMode mode, Weights shift, Weights scale, Weights power) noexcept {
    return add<IScaleLayer>("Scale", {&input}, {{"mode", mode}, {"shift", shift}, {"scale", scale}, {"power", power}});
  }
  IScaleLayer* addScaleNd(ITensor& input, ScaleMode mode, Weights shift, Weights scale, Weights power,
                          int32_t channelAxis) noexcept {
    return add<IScaleLayer>(
        "Scale", {&input},
        {{"mode", mode}, {"shift", shift}, {"scale", scale}, {"power", power}, {"channel_axis", channelAxis}});
  }
  IAssertionLayer* addAssertion(ITensor& condition, char const* message) noexcept {
    return add<IAssertionLayer>("Assertion", {&condition}, {{"message", message}});
  }

  // Sources.

  IConstantLayer* addConstant(Dims const& dimensions, Weights weights) noexcept {
    return add<IConstantLayer>("Constant", {}, {{"shape", dimensions}, {"weights", weights}});
  }
  IShapeLayer* addShape(ITensor& input) noexcept { return add<IShapeLayer>("Shape", {&input}); }
  IFillLayer* addFill(Dims const& dimensions, FillOperation op) noexcept {
    return add<IFillLayer>("Fill", {}, {{"shape", dimensions}, {"operation", op}});
  }
  IFillLayer* addFill(Dims const& dimensions, FillOperation op, DataType outputType) noexcept {
    return add<IFillLayer>("Fill", {}, {{"shape", dimensions}, {"operation", op}, {"to_type", outputType}});
  }

  // Reductions and normalisations.

  IReduceLayer* addReduce(ITensor& input, ReduceOperation op, uint32_t axes, bool keepDimensions) noexcept {
    return add<IReduceLayer>("Reduce", {&input}, {{"op", op}, {"axes", axes}, {"keep_dims", keepDimensions}});
  }
  ICumulativeLayer* addCumulative(ITensor& input, ITensor& axis, CumulativeOperation op, bool exclusive,
                                  bool reverse) noexcept {
    return add<ICumulativeLayer>("Cumulative", {&input, &axis},
                                 {{"op", op}, {"exclusive", exclusive}, {"reverse", reverse}});
  }
  ISoftMaxLayer* addSoftMax(ITensor& input) noexcept { return add<ISoftMaxLayer>("Softmax", {&input}); }
  IRaggedSoftMaxLayer* addRaggedSoftMax(ITensor& input, ITensor& bounds) noexcept {
    return add<IRaggedSoftMaxLayer>("Ragged Softmax", {&input, &bounds});
  }
  ILRNLayer* addLRN(ITensor& input, int64_t window, float alpha, float beta, float k) noexcept {
    return add<ILRNLayer>("LRN", {&input}, {{"window_size", window}, {"alpha", alpha}, {"beta", beta}, {"k", k}});
  }
  INormalizationLayer* addNormalization(ITensor& input, ITensor& scale, ITensor& bias, uint32_t axes) noexcept {
    return add<INormalizationLayer>("Normalization", {&input, &scale, &bias}, {{"axes", axes}});
  }
  INormalizationLayer* addNormalizationV2(ITensor& input, ITensor& scale, ITensor& bias, uint32_t axes) noexcept {
    return add<INormalizationLayer>("Normalization", {&input, &scale, &bias}, {{"axes", axes}, {"is_v2", true}});
  }

  // Moving elements about.

  IConcatenationLayer* addConcatenation(ITensor* const* inputs, int32_t nbInputs) noexcept {
    return add<IConcatenationLayer>("Concatenation", inputs, nbInputs);
  }
  IShuffleLayer* addShuffle(ITensor& input) noexcept { return add<IShuffleLayer>("Shuffle", {&input}); }
  ISqueezeLayer* addSqueeze(ITensor& input, ITensor& axes) noexcept {
    return add<ISqueezeLayer>("Squeeze", {&input, &axes});
  }
  IUnsqueezeLayer* addUnsqueeze(ITensor& input, ITensor& axes) noexcept {
    return add<IUnsqueezeLayer>("Unsqueeze", {&input, &axes});
  }
  ISliceLayer* addSlice(ITensor& input, Dims const& start, Dims const& size, Dims const& stride) noexcept {
    return add<ISliceLayer>("Slice", {&input}, {{"start", start}, {"shape", size}, {"stride", stride}});
  }
  IPaddingLayer* addPaddingNd(ITensor& input, Dims const& prePadding, Dims const& postPadding) noexcept {
    return add<IPaddingLayer>("Padding", {&input}, {{"pre_padding_nd", prePadding}, {"post_padding_nd", postPadding}});
  }
  IResizeLayer* addResize(ITensor& input) noexcept { return add<IResizeLayer>("Resize", {&input}); }
  IGridSampleLayer* addGridSample(ITensor& input, ITensor& grid) noexcept {
    return add<IGridSampleLayer>("Grid Sample", {&input, &grid});
  }
  IReverseSequenceLayer* addReverseSequence(ITensor& input, ITensor& sequenceLens) noexcept {
    return add<IReverseSequenceLayer>("Reverse Sequence", {&input, &sequenceLens});
  }

  // Taking and giving indices.

  IGatherLayer* addGather(ITensor& data, ITensor& indices, int32_t axis) noexcept {
    return add<IGatherLayer>("Gather", {&data, &indices}, {{"axis", axis}});
  }
  IGatherLayer* addGatherV2(ITensor& data, ITensor& indices, GatherMode mode) noexcept {
    return add<IGatherLayer>("Gather", {&data, &indices}, {{"mode", mode}});
  }
  IScatterLayer* addScatter(ITensor& data, ITensor& indices, ITensor& updates, ScatterMode mode) noexcept {
    return add<IScatterLayer>("Scatter", {&data, &indices, &updates}, {{"mode", mode}});
  }
  IOneHotLayer* addOneHot(ITensor& indices, ITensor& values, ITensor& depth, int32_t axis) noexcept {
    return add<IOneHotLayer>("OneHot", {&indices, &values, &depth}, {{"axis", axis}});
  }
  ITopKLayer* addTopK(ITensor& input, TopKOperation op, int32_t k, uint32_t axes,
                      DataType indicesType = DataType::kINT32) noexcept {
    return add<ITopKLayer>("TopK", {&input}, {{"op", op}, {"k", k}, {"axes", axes}, {"indices_type", indicesType}});
  }
  INonZeroLayer* addNonZero(ITensor& input, DataType indicesType = DataType::kINT32) noexcept {
    return add<INonZeroLayer>("NonZero", {&input}, {{"indices_type", indicesType}});
  }
  INMSLayer* addNMS(ITensor& boxes, ITensor& scores, ITensor& maxOutputBoxesPerClass,
                    DataType indicesType = DataType::kINT32) noexcept {
    return add<INMSLayer>("NMS", {&boxes, &scores, &maxOutputBoxesPerClass}, {{"indices_type", indicesType}});
  }

  // Quantisation.

  IQuantizeLayer* addQuantize(ITensor& input, ITensor& scale, DataType outputType = DataType::kINT8) noexcept {
    return add<IQuantizeLayer>("Quantize", {&input, &scale}, {{"to_type", outputType}});
  }
  IDequantizeLayer* addDequantize(ITensor& input, ITensor& scale, DataType outputType = DataType::kFLOAT) noexcept {
    return add<IDequantizeLayer>("Dequantize", {&input, &scale}, {{"to_type", outputType}});
  }
  IDynamicQuantizeLayer* addDynamicQuantize(ITensor& input, int32_t axis, int32_t blockSize, DataType outputType,
                                            DataType scaleType) noexcept {
    return add<IDynamicQuantizeLayer>(
        "Dynamic Quantize", {&input},
        {{"axis", axis}, {"block_size", blockSize}, {"to_type", outputType}, {"scale_type", scaleType}});
  }
  IDynamicQuantizeLayer* addDynamicQuantizeV2(ITensor& input, Dims const& blockShape, DataType outputType,
                                              DataType scaleType) noexcept {
    return add<IDynamicQuantizeLayer>(
        "Dynamic Quantize", {&input},
        {{"block_shape", blockShape}, {"to_type", outputType}, {"scale_type", scaleType}});
  }

  // Transformers.

  IAttention* addAttention(ITensor& query, ITensor& key, ITensor& value, AttentionNormalizationOp normOp,
                           bool causal) noexcept {
    return add<IAttention>("Attention", {&query, &key, &value}, {{"norm_op", normOp}, {"causal", causal}});
  }
  IRotaryEmbeddingLayer* addRotaryEmbedding(ITensor& input, ITensor& cosCache, ITensor& sinCache, bool interleaved,
                                            int32_t rotaryEmbeddingDim) noexcept {
    return add<IRotaryEmbeddingLayer>("Rotary Embedding", {&input, &cosCache, &sinCache},
                                      {{"interleaved", interleaved}, {"rotary_embedding_dim", rotaryEmbeddingDim}});
  }
  IKVCacheUpdateLayer* addKVCacheUpdate(ITensor& cache, ITensor& update, ITensor& writeIndices,
                                        KVCacheMode cacheMode) noexcept {
    return add<IKVCacheUpdateLayer>("KV Cache Update", {&cache, &update, &writeIndices}, {{"cache_mode", cacheMode}});
  }

  // These two are refused, whatever their arguments.

  template <class... Arguments>
  IMoELayer* addMoE(Arguments&&... /*arguments*/) noexcept {
    return add<IMoELayer>("MoE", {});
  }
  template <class... Arguments>
  IDistCollectiveLayer* addDistCollective(Arguments&&... /*arguments*/) noexcept {
    return add<IDistCollectiveLayer>("DistCollective", {});
  }

  // Of versions up to 8.

  IConvolutionLayer* addConvolution(ITensor& input, int32_t nbOutputMaps, DimsHW kernelSize, Weights kernel,
                                    Weights bias) noexcept {
    return addConvolutionNd(input, nbOutputMaps, kernelSize, kernel, bias);
  }
  IDeconvolutionLayer* addDeconvolution(ITensor& input, int32_t nbOutputMaps, DimsHW kernelSize, Weights kernel,
                                        Weights bias) noexcept {
    return addDeconvolutionNd(input, nbOutputMaps, kernelSize, kernel, bias);
  }
  IPoolingLayer* addPooling(ITensor& input, PoolingType type, DimsHW windowSize) noexcept {
    return addPoolingNd(input, type, windowSize);
  }
  IPaddingLayer* addPadding(ITensor& input, DimsHW prePadding, DimsHW postPadding) noexcept {
    return addPaddingNd(input, prePadding, postPadding);
  }
  IFullyConnectedLayer* addFullyConnected(ITensor& input, int32_t nbOutputs, Weights kernel, Weights bias) noexcept {
    return add<IFullyConnectedLayer>("Fully Connected", {&input},
                                     {{"num_output_channels", nbOutputs}, {"kernel", kernel}, {"bias", bias}});
  }
  IMatrixMultiplyLayer* addMatrixMultiply(ITensor& input0, bool transpose0, ITensor& input1, bool transpose1) noexcept {
    return addMatrixMultiply(input0, transpose0 ? MatrixOperation::kTRANSPOSE : MatrixOperation::kNONE, input1,
                             transpose1 ? MatrixOperation::kTRANSPOSE : MatrixOperation::kNONE);
  }

 private:
  template <class Layer>
  Layer* addFilter(char const* kind, ITensor& input, int64_t nbOutputMaps, Dims const& kernelSize, Weights kernel,
                   Weights bias) noexcept {
    return add<Layer>(
        kind, {&input},
        {{"num_output_maps", nbOutputMaps}, {"kernel_size_nd", kernelSize}, {"kernel", kernel}, {"bias", bias}});
  }
};

}  // namespace nvinfer1
