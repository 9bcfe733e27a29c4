// What only C++ can show of the layers: that each add call and accessor reaches the setting that it names. What the
// layers compute is tested from Python.
#include <NvInfer.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

using namespace nvinfer1;

namespace {

#define CHECK(condition) ((condition) ? void() : (std::printf("line %d: %s\n", __LINE__, #condition), std::exit(1)))

template <class A, class B>
bool same(A const& a, B const& b) {
  return a == static_cast<A>(b);
}
bool same(Dims const& a, Dims const& b) { return a.nbDims == b.nbDims && std::equal(a.d, a.d + a.nbDims, b.d); }
bool same(Dims const& a, DimsHW const& b) { return same(a, static_cast<Dims const&>(b)); }
bool same(DimsHW const& a, DimsHW const& b) { return a.h() == b.h() && a.w() == b.w(); }
bool same(Weights const& a, Weights const& b) { return a.values == b.values && a.count == b.count; }
bool same(Permutation const& a, Permutation const& b) { return std::equal(a.order, a.order + 8, b.order); }
bool same(char const* a, char const* b) { return std::string(a) == b; }

// The setting starts as `first`, and then keeps `other`.
#define SETTING(Name, first, other)       \
  CHECK(same(layer->get##Name(), first)); \
  layer->set##Name(other);                \
  CHECK(same(layer->get##Name(), other))

struct Logger : ILogger {
  void log(Severity severity, char const* message) noexcept override {
    if (severity <= Severity::kERROR) errors += message;
  }
  std::string errors;
} logger;

// The layer, which must have this type, and a first output of this shape.
template <class Layer>
Layer* checked(Layer* layer, LayerType type, std::vector<int64_t> const& shape) {
  CHECK(layer != nullptr && layer->getType() == type);
  Dims const dims = layer->getOutput(0)->getDimensions();
  if (dims.nbDims >= 0 && shape == std::vector<int64_t>(dims.d, dims.d + dims.nbDims)) return layer;
  std::printf("%s has another shape. %s\n", layer->getName(), logger.errors.c_str());
  std::exit(1);
}

float const kFloats[120] = {1};
int32_t const kIntegers[2] = {0, 2};

Weights floats(int64_t count) { return Weights{DataType::kFLOAT, count > 0 ? kFloats : nullptr, count}; }

ITensor& input(INetworkDefinition& network, Dims const& shape, DataType type = DataType::kFLOAT) {
  return *network.addInput(std::to_string(network.getNbInputs()).c_str(), type, shape);
}

ITensor& integer(INetworkDefinition& network, int index) {
  return *network.addConstant(Dims{0, {}}, Weights{DataType::kINT32, kIntegers + index, 1})->getOutput(0);
}

template <class Layer>
void check_window(Layer* layer) {
  SETTING(StrideNd, DimsHW(1, 1), DimsHW(2, 3));
  SETTING(Stride, DimsHW(2, 3), DimsHW(3, 2));
  SETTING(PaddingNd, DimsHW(0, 0), DimsHW(1, 2));
  SETTING(Padding, DimsHW(1, 2), DimsHW(2, 1));
  SETTING(PrePadding, DimsHW(2, 1), DimsHW(0, 1));
  SETTING(PostPadding, DimsHW(2, 1), DimsHW(1, 0));
  SETTING(PaddingMode, PaddingMode::kEXPLICIT_ROUND_DOWN, PaddingMode::kSAME_LOWER);
}

template <class Layer>
void check_filter(Layer* layer) {
  check_window(layer);
  SETTING(NbOutputMaps, 2, 4);
  SETTING(NbGroups, 1, 2);
  SETTING(KernelWeights, floats(24), floats(3));
  SETTING(BiasWeights, floats(2), floats(0));
  SETTING(KernelSizeNd, DimsHW(2, 2), DimsHW(1, 3));
  SETTING(KernelSize, DimsHW(1, 3), DimsHW(3, 1));
  SETTING(DilationNd, DimsHW(1, 1), DimsHW(2, 1));
  SETTING(Dilation, DimsHW(2, 1), DimsHW(1, 2));
}

void check_products(INetworkDefinition& n, ITensor& x) {
  check_filter(
      checked(n.addConvolution(x, 2, DimsHW(2, 2), floats(24), floats(2)), LayerType::kCONVOLUTION, {1, 2, 3, 4}));
  check_filter(
      checked(n.addDeconvolution(x, 2, DimsHW(2, 2), floats(24), floats(2)), LayerType::kDECONVOLUTION, {1, 2, 5, 6}));
  {
    auto* layer = checked(n.addPooling(x, PoolingType::kMAX, DimsHW(2, 2)), LayerType::kPOOLING, {1, 3, 3, 4});
    check_window(layer);
    SETTING(PoolingType, PoolingType::kMAX, PoolingType::kAVERAGE);
    SETTING(WindowSizeNd, DimsHW(2, 2), DimsHW(1, 2));
    SETTING(WindowSize, DimsHW(1, 2), DimsHW(2, 1));
    SETTING(BlendFactor, 0, 0.5F);
    SETTING(AverageCountExcludesPadding, true, false);
  }
  {
    auto* layer = checked(n.addFullyConnected(x, 2, floats(120), floats(2)), LayerType::kFULLY_CONNECTED, {1, 2, 1, 1});
    SETTING(NbOutputChannels, 2, 1);
    SETTING(KernelWeights, floats(120), floats(60));
    SETTING(BiasWeights, floats(2), floats(1));
  }
  {
    auto* layer = checked(n.addMatrixMultiply(x, false, x, true), LayerType::kMATRIX_MULTIPLY, {1, 3, 4, 4});
    layer->setOperation(0, MatrixOperation::kTRANSPOSE);
    layer->setTranspose(1, false);
    CHECK(layer->getTranspose(0) && layer->getOperation(1) == MatrixOperation::kNONE);
    checked(layer, LayerType::kMATRIX_MULTIPLY, {1, 3, 5, 5});
  }
  ITensor* const inputs[] = {&x};
  {
    auto* layer = checked(n.addEinsum(inputs, 1, "abcd->c"), LayerType::kEINSUM, {4});
    SETTING(Equation, "abcd->c", "abcd->d");
  }
}

void check_functions(INetworkDefinition& n, ITensor& x) {
  {
    auto* layer = checked(n.addActivation(x, ActivationType::kHARD_SIGMOID), LayerType::kACTIVATION, {1, 3, 4, 5});
    SETTING(ActivationType, ActivationType::kHARD_SIGMOID, ActivationType::kCLIP);
    SETTING(Alpha, 0.2F, -1);
    SETTING(Beta, 0.5F, 6);
  }
  {
    auto* layer = checked(n.addCast(x, DataType::kINT32), LayerType::kCAST, {1, 3, 4, 5});
    SETTING(ToType, DataType::kINT32, DataType::kHALF);
    CHECK(layer->getOutput(0)->getType() == DataType::kHALF);
  }
  {
    auto* layer = checked(n.addUnary(x, UnaryOperation::kEXP), LayerType::kUNARY, {1, 3, 4, 5});
    SETTING(Operation, UnaryOperation::kEXP, UnaryOperation::kISNAN);
  }
  {
    auto* layer = checked(n.addElementWise(x, x, ElementWiseOperation::kSUM), LayerType::kELEMENTWISE, {1, 3, 4, 5});
    SETTING(Operation, ElementWiseOperation::kSUM, ElementWiseOperation::kLESS);
    checked(n.addSelect(*layer->getOutput(0), x, x), LayerType::kSELECT, {1, 3, 4, 5});
  }
  {
    auto* layer =
        checked(n.addScale(x, ScaleMode::kCHANNEL, floats(3), floats(0), floats(0)), LayerType::kSCALE, {1, 3, 4, 5});
    SETTING(Mode, ScaleMode::kCHANNEL, ScaleMode::kUNIFORM);
    SETTING(Shift, floats(3), floats(1));
    SETTING(Scale, floats(0), floats(2));
    SETTING(Power, floats(0), floats(4));
    SETTING(ChannelAxis, 1, 2);
  }
  checked(n.addScaleNd(x, ScaleMode::kCHANNEL, floats(5), floats(5), floats(5), 3), LayerType::kSCALE, {1, 3, 4, 5});
  checked(n.addParametricReLU(x, x), LayerType::kPARAMETRIC_RELU, {1, 3, 4, 5});
  checked(n.addIdentity(x), LayerType::kIDENTITY, {1, 3, 4, 5});
  checked(n.addShape(x), LayerType::kSHAPE, {4});
  {
    auto* layer = n.addAssertion(input(n, Dims{0, {}}, DataType::kBOOL), "no");
    SETTING(Message, "no", "never");
  }
  {
    auto* layer = checked(n.addConstant(DimsHW(2, 3), floats(6)), LayerType::kCONSTANT, {2, 3});
    SETTING(Dimensions, DimsHW(2, 3), DimsHW(1, 2));
    SETTING(Weights, floats(6), floats(2));
  }
  {
    auto* layer = checked(n.addFill(DimsHW(2, 3), FillOperation::kRANDOM_NORMAL), LayerType::kFILL, {2, 3});
    SETTING(Dimensions, DimsHW(2, 3), DimsHW(1, 2));
    SETTING(Operation, FillOperation::kRANDOM_NORMAL, FillOperation::kLINSPACE);
    SETTING(ToType, DataType::kFLOAT, DataType::kINT64);
    SETTING(Alpha, 0, 0.1);
    SETTING(Beta, 1, 0.3);
    CHECK(!layer->isAlphaBetaInt64());
    layer->setAlphaInt64(INT64_MAX);
    layer->setBetaInt64(-1);
    CHECK(layer->isAlphaBetaInt64() && layer->getAlphaInt64() == INT64_MAX && layer->getBetaInt64() == -1);
  }
  CHECK(n.addFill(Dims{1, {2}}, FillOperation::kLINSPACE, DataType::kINT32)->getOutputType(0) == DataType::kINT32);
}

void check_statistics(INetworkDefinition& n, ITensor& x) {
  {
    auto* layer = checked(n.addReduce(x, ReduceOperation::kAVG, 2, false), LayerType::kREDUCE, {1, 4, 5});
    SETTING(Operation, ReduceOperation::kAVG, ReduceOperation::kMIN);
    SETTING(ReduceAxes, 2, 12);
    SETTING(KeepDimensions, false, true);
  }
  {
    auto* layer = checked(n.addCumulative(x, integer(n, 1), CumulativeOperation::kSUM, true, false),
                          LayerType::kCUMULATIVE, {1, 3, 4, 5});
    SETTING(Operation, CumulativeOperation::kSUM, CumulativeOperation::kSUM);
    SETTING(Exclusive, true, false);
    SETTING(Reverse, false, true);
  }
  {
    auto* layer = checked(n.addSoftMax(x), LayerType::kSOFTMAX, {1, 3, 4, 5});
    SETTING(Axes, 2, 8);
  }
  {
    auto* layer = checked(n.addLRN(x, 3, 1, 2, 4), LayerType::kLRN, {1, 3, 4, 5});
    SETTING(WindowSize, 3, 5);
    SETTING(Alpha, 1, 0.5F);
    SETTING(Beta, 2, 0.25F);
    SETTING(K, 4, 8);
  }
  {
    auto* layer = checked(n.addNormalization(x, x, x, 12), LayerType::kNORMALIZATION, {1, 3, 4, 5});
    SETTING(Epsilon, 1e-5F, 0.5F);
    SETTING(Axes, 12, 8);
    SETTING(NbGroups, 1, 3);
    SETTING(ComputePrecision, DataType::kFLOAT, DataType::kHALF);
    CHECK(!layer->isV2() && n.addNormalizationV2(x, x, x, 12)->isV2());
  }
  checked(n.addRaggedSoftMax(x, input(n, Dims4(1, 3, 4, 1), DataType::kINT32)), LayerType::kRAGGED_SOFTMAX,
          {1, 3, 4, 5});
}

void check_movement(INetworkDefinition& n, ITensor& x) {
  ITensor* const parts[] = {&x, &x};
  Permutation const unmoved{{0, 1, 2, 3, 4, 5, 6, 7}}, swapped{{1, 0}}, turned{{3, 0, 1, 2}};
  Dims const none{0, {}}, zeros = Dims4(), ones = Dims4(1, 1, 1, 1), sizes = Dims4(1, 2, 3, 4);
  {
    auto* layer = checked(n.addConcatenation(parts, 2), LayerType::kCONCATENATION, {1, 6, 4, 5});
    SETTING(Axis, 1, 3);
  }
  {
    auto* layer = checked(n.addShuffle(x), LayerType::kSHUFFLE, {1, 3, 4, 5});
    SETTING(FirstTranspose, unmoved, turned);
    SETTING(SecondTranspose, unmoved, swapped);
    CHECK(layer->getReshapeDimensions().nbDims == -1);
    layer->setReshapeDimensions(Dims2(0, -1));
    checked(layer, LayerType::kSHUFFLE, {12, 5});
    SETTING(ZeroIsPlaceholder, true, false);
  }
  {
    auto* layer = checked(n.addSlice(x, zeros, sizes, ones), LayerType::kSLICE, {1, 2, 3, 4});
    SETTING(Start, zeros, DimsHW(1, 2));
    SETTING(Size, sizes, DimsHW(7, 8));
    SETTING(Stride, ones, DimsHW(2, 2));
    SETTING(Axes, none, DimsHW(3, 1));
    SETTING(Mode, SliceMode::kDEFAULT, SampleMode::kWRAP);
    checked(layer, LayerType::kSLICE, {1, 8, 4, 7});
  }
  {
    auto* layer = checked(n.addPadding(x, DimsHW(0, 1), DimsHW(2, 3)), LayerType::kPADDING, {1, 3, 6, 9});
    SETTING(PrePaddingNd, DimsHW(0, 1), DimsHW(1, 1));
    SETTING(PrePadding, DimsHW(1, 1), DimsHW(2, 2));
    SETTING(PostPaddingNd, DimsHW(2, 3), DimsHW(3, 3));
    SETTING(PostPadding, DimsHW(3, 3), DimsHW(4, 4));
  }
  {
    auto* layer = n.addResize(x);
    float const given[] = {1, 1, 2, 0.5F};
    float got[4] = {};
    layer->setScales(given, 4);
    CHECK(layer->getScales(0, nullptr) == 4 && layer->getScales(3, got) == -1 && layer->getScales(4, got) == 4);
    CHECK(std::equal(given, given + 4, got));
    checked(layer, LayerType::kRESIZE, {1, 3, 8, 2})->setOutputDimensions(sizes);
    CHECK(same(checked(layer, LayerType::kRESIZE, {1, 2, 3, 4})->getOutputDimensions(), sizes));
    SETTING(ResizeMode, ResizeMode::kNEAREST, InterpolationMode::kCUBIC);
    SETTING(CoordinateTransformation, ResizeCoordinateTransformation::kASYMMETRIC,
            ResizeCoordinateTransformation::kALIGN_CORNERS);
    SETTING(AlignCorners, true, false);
    SETTING(SelectorForSinglePixel, ResizeSelector::kFORMULA, ResizeSelector::kUPPER);
    SETTING(NearestRounding, ResizeRoundMode::kFLOOR, ResizeRoundMode::kCEIL);
    SETTING(CubicCoeff, -0.75F, -0.5F);
    SETTING(ExcludeOutside, false, true);
  }
  {
    auto* layer = checked(n.addGridSample(x, input(n, Dims4(1, 6, 7, 2))), LayerType::kGRID_SAMPLE, {1, 3, 6, 7});
    SETTING(InterpolationMode, InterpolationMode::kLINEAR, InterpolationMode::kNEAREST);
    SETTING(AlignCorners, false, true);
    SETTING(SampleMode, SampleMode::kFILL, SampleMode::kCLAMP);
  }
  {
    auto* layer = checked(n.addReverseSequence(x, input(n, Dims{1, {3}}, DataType::kINT32)),
                          LayerType::kREVERSE_SEQUENCE, {1, 3, 4, 5});
    SETTING(BatchAxis, 1, 2);
    SETTING(SequenceAxis, 0, 3);
  }
  checked(n.addSqueeze(x, integer(n, 0)), LayerType::kSQUEEZE, {3, 4, 5});
  checked(n.addUnsqueeze(x, integer(n, 1)), LayerType::kUNSQUEEZE, {1, 3, 1, 4, 5});
}

void check_indexing(INetworkDefinition& n, ITensor& x) {
  ITensor& indices = input(n, Dims4(1, 3, 4, 5), DataType::kINT32);
  {
    auto* layer = checked(n.addGather(x, integer(n, 0), 2), LayerType::kGATHER, {1, 3, 5});
    SETTING(GatherAxis, 2, 1);
    SETTING(NbElementWiseDims, 0, 1);
    SETTING(Mode, GatherMode::kDEFAULT, GatherMode::kND);
  }
  checked(n.addGatherV2(x, indices, GatherMode::kELEMENT), LayerType::kGATHER, {1, 3, 4, 5});
  {
    auto* layer = checked(n.addScatter(x, indices, x, ScatterMode::kELEMENT), LayerType::kSCATTER, {1, 3, 4, 5});
    SETTING(Axis, 0, 1);
    SETTING(Mode, ScatterMode::kELEMENT, ScatterMode::kND);
  }
  {
    auto* layer =
        checked(n.addOneHot(indices, input(n, Dims{1, {2}}), integer(n, 1), -1), LayerType::kONE_HOT, {1, 3, 4, 5, 2});
    SETTING(Axis, -1, 0);
  }
  {
    auto* layer = checked(n.addTopK(x, TopKOperation::kMIN, 2, 8), LayerType::kTOPK, {1, 3, 4, 2});
    SETTING(Operation, TopKOperation::kMIN, TopKOperation::kMAX);
    SETTING(K, 2, 1);
    SETTING(ReduceAxes, 8, 2);
    SETTING(IndicesType, DataType::kINT32, DataType::kINT64);
  }
  {
    auto* layer = checked(n.addNonZero(x), LayerType::kNON_ZERO, {4, -1});
    SETTING(IndicesType, DataType::kINT32, DataType::kINT64);
  }
  {
    auto* layer =
        checked(n.addNMS(input(n, Dims3(1, 9, 4)), input(n, Dims3(1, 9, 2)), integer(n, 1)), LayerType::kNMS, {-1, 3});
    SETTING(BoundingBoxFormat, BoundingBoxFormat::kCORNER_PAIRS, BoundingBoxFormat::kCENTER_SIZES);
    SETTING(TopKBoxLimit, 5000, 4);
    SETTING(IndicesType, DataType::kINT32, DataType::kINT64);
  }
}

void check_quantization(INetworkDefinition& n, ITensor& x) {
  ITensor& scale = *n.addConstant(Dims{0, {}}, floats(1))->getOutput(0);
  Dims const none{0, {}}, blocks = Dims4(1, 1, 2, -1);
  {
    auto* layer = checked(n.addQuantize(x, scale), LayerType::kQUANTIZE, {1, 3, 4, 5});
    SETTING(Axis, -1, 1);
    SETTING(ToType, DataType::kINT8, DataType::kFP8);
    CHECK(checked(n.addDequantize(*layer->getOutput(0), scale), LayerType::kDEQUANTIZE, {1, 3, 4, 5})->getToType() ==
          DataType::kFLOAT);
    SETTING(BlockShape, none, blocks);
  }
  {
    auto* layer = checked(n.addDynamicQuantize(x, 2, 2, DataType::kFP4, DataType::kFP8), LayerType::kDYNAMIC_QUANTIZE,
                          {1, 3, 4, 5});
    SETTING(Axis, 2, 3);
    SETTING(BlockSize, 2, 5);
    SETTING(BlockShape, none, blocks);
    SETTING(ToType, DataType::kFP4, DataType::kFP8);
    SETTING(ScaleType, DataType::kFP8, DataType::kE8M0);
  }
  auto* blocked = n.addDynamicQuantizeV2(x, blocks, DataType::kFP8, DataType::kFLOAT);
  CHECK(same(blocked->getOutput(1)->getDimensions(), Dims{4, {1, 3, 2, 1}}));
}

void check_transformers(INetworkDefinition& n, ITensor& x) {
  ITensor& table = input(n, Dims3(1, 4, 2));
  {
    auto* layer = checked(n.addAttention(x, x, x, AttentionNormalizationOp::kSOFTMAX, true),
                          LayerType::kATTENTION_OUTPUT, {1, 3, 4, 5});
    SETTING(NormalizationOperation, AttentionNormalizationOp::kSOFTMAX, AttentionNormalizationOp::kNONE);
    SETTING(Causal, true, false);
    SETTING(Decomposable, false, true);
    SETTING(NormalizationQuantizeToType, DataType::kFLOAT, DataType::kFP8);
    CHECK(layer->getMask() == nullptr && layer->setMask(x) && layer->getMask() == &x);
    CHECK(layer->setNormalizationQuantizeScale(table) && layer->getNormalizationQuantizeScale() == &table);
    CHECK(static_cast<IAttentionOutputLayer*>(n.getLayer(n.getNbLayers() - 1))->getAttention() == layer);
  }
  {
    auto* layer = checked(n.addRotaryEmbedding(x, table, table, true, 4), LayerType::kROTARY_EMBEDDING, {1, 3, 4, 5});
    SETTING(Interleaved, true, false);
    SETTING(RotaryEmbeddingDim, 4, 2);
  }
  {
    auto* layer = checked(n.addKVCacheUpdate(x, x, input(n, Dims{1, {1}}, DataType::kINT32), KVCacheMode::kLINEAR),
                          LayerType::kKVCACHE_UPDATE, {1, 3, 4, 5});
    SETTING(CacheMode, KVCacheMode::kLINEAR, KVCacheMode::kLINEAR);
  }
}

}  // namespace

int main() {
  std::unique_ptr<IBuilder> const builder(createInferBuilder(logger));
  std::unique_ptr<INetworkDefinition> const network(builder->createNetworkV2(1));
  ITensor& x = input(*network, Dims4(1, 3, 4, 5));
  for (auto check : {check_products, check_functions, check_statistics, check_movement, check_indexing,
                     check_quantization, check_transformers}) {
    check(*network, x);
  }
  CHECK(logger.errors.empty());
  CHECK(network->addMoE(x, x, x) == nullptr && logger.errors.find("MoE") != std::string::npos);
  CHECK(network->addDistCollective(x) == nullptr && logger.errors.find("DistCollective") != std::string::npos);
}
