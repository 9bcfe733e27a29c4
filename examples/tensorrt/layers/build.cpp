// Writes LeNet or a small YOLO-like detector with the layer API, and saves its engine.
//
//   build lenet WEIGHTS.wts ENGINE
//   build detector WEIGHTS.wts ENGINE libbox_decoder.so
//
// A .wts file has the number of weights, and then for each its name, its length and its floats' bits in hexadecimal.
#include <NvInfer.h>
#include <NvInferPlugin.h>

#include <fstream>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "logger.h"

using namespace nvinfer1;

namespace {

class Writer {
 public:
  Writer(INetworkDefinition& network, char const* path) : network_(network) {
    std::ifstream file(path);
    size_t count = 0;
    file >> count;
    for (size_t i = 0; file && i < count; ++i) {
      std::string name;
      size_t length = 0;
      file >> name >> std::dec >> length >> std::hex;
      for (uint32_t bits = 0; length > 0 && file >> bits; --length) weights_[name].push_back(bits);
    }
    require(!file.fail(), "read the weights");
  }

  void lenet() {
    ITensor* x = network_.addInput("image", DataType::kFLOAT, Dims4(-1, 1, 32, 32));
    x = pool(relu(convolve(x, "conv1", 6, 5)), PoolingType::kAVERAGE);
    x = pool(relu(convolve(x, "conv2", 16, 5)), PoolingType::kAVERAGE);
    IShuffleLayer* flat = network_.addShuffle(*x);
    flat->setReshapeDimensions(Dims2(0, 400));
    x = relu(dense(flat->getOutput(0), "fc1", 400, 120));
    x = relu(dense(x, "fc2", 120, 84));
    ISoftMaxLayer* softmax = network_.addSoftMax(*dense(x, "fc3", 84, 10));
    softmax->setAxes(1 << 1);
    mark(softmax->getOutput(0), "probabilities");
  }

  void detector() {
    ITensor* x = network_.addInput("image", DataType::kFLOAT, Dims4(-1, 3, 64, 64));
    x = block(block(x, "stem", 16, 2), "down", 32, 2);
    ITensor* fine = pool(combine(x, block(x, "residual", 32, 1), ElementWiseOperation::kSUM), PoolingType::kMAX);
    ITensor* coarse = block(fine, "deep", 32, 2);

    IResizeLayer* up = network_.addResize(*coarse);
    float const scales[] = {1, 1, 2, 2};
    up->setScales(scales, 4);
    up->setResizeMode(InterpolationMode::kNEAREST);
    ILayer* small = head(join(up->getOutput(0), fine), "small", 8, {10, 14, 22, 18});
    ILayer* large = head(coarse, "large", 16, {24, 36, 44, 30});

    float const least_score = 0.4F, most_overlap = 0.45F;
    int32_t const most_boxes = 20, no_background = -1, no = 0, centres = 1;
    ILayer* best =
        plugin("EfficientNMS_TRT",
               {join(small->getOutput(0), large->getOutput(0)), join(small->getOutput(1), large->getOutput(1))},
               {{"score_threshold", &least_score, PluginFieldType::kFLOAT32, 1},
                {"iou_threshold", &most_overlap, PluginFieldType::kFLOAT32, 1},
                {"max_output_boxes", &most_boxes, PluginFieldType::kINT32, 1},
                {"background_class", &no_background, PluginFieldType::kINT32, 1},
                {"score_activation", &no, PluginFieldType::kINT32, 1},
                {"box_coding", &centres, PluginFieldType::kINT32, 1}});
    int index = 0;
    for (char const* name : {"count", "boxes", "scores", "classes"}) mark(best->getOutput(index++), name);
  }

 private:
  static constexpr int32_t kClasses = 3;

  Weights weights(std::string const& name) {
    std::vector<uint32_t> const& values = weights_[name];
    require(!values.empty(), ("find the weight " + name).c_str());
    return {DataType::kFLOAT, values.data(), static_cast<int64_t>(values.size())};
  }

  ITensor* convolve(ITensor* x, std::string const& name, int channels, int side, int stride = 1, int padding = 0) {
    IConvolutionLayer* layer =
        network_.addConvolutionNd(*x, channels, DimsHW(side, side), weights(name + ".weight"), weights(name + ".bias"));
    require(layer, "add a convolution")->setName(name.c_str());
    layer->setStrideNd(DimsHW(stride, stride));
    layer->setPaddingNd(DimsHW(padding, padding));
    return layer->getOutput(0);
  }

  ITensor* dense(ITensor* x, std::string const& name, int inputs, int outputs) {
    ITensor* matrix = network_.addConstant(Dims2(outputs, inputs), weights(name + ".weight"))->getOutput(0);
    ITensor* bias = network_.addConstant(Dims2(1, outputs), weights(name + ".bias"))->getOutput(0);
    x = network_.addMatrixMultiply(*x, MatrixOperation::kNONE, *matrix, MatrixOperation::kTRANSPOSE)->getOutput(0);
    return combine(x, bias, ElementWiseOperation::kSUM);
  }

  ITensor* relu(ITensor* x) { return network_.addActivation(*x, ActivationType::kRELU)->getOutput(0); }

  ITensor* pool(ITensor* x, PoolingType type) {
    IPoolingLayer* layer = network_.addPoolingNd(*x, type, DimsHW(2, 2));
    layer->setStrideNd(DimsHW(2, 2));
    return layer->getOutput(0);
  }

  ITensor* combine(ITensor* a, ITensor* b, ElementWiseOperation operation) {
    return network_.addElementWise(*a, *b, operation)->getOutput(0);
  }

  ITensor* join(ITensor* a, ITensor* b) {
    ITensor* parts[] = {a, b};
    IConcatenationLayer* layer = network_.addConcatenation(parts, 2);
    layer->setAxis(1);
    return layer->getOutput(0);
  }

  // A convolution, a batch normalisation as a scale and a shift, and SiLU.
  ITensor* block(ITensor* x, std::string const& name, int channels, int stride) {
    x = convolve(x, name, channels, 3, stride, 1);
    Weights const no_power{DataType::kFLOAT, nullptr, 0};
    x = network_.addScale(*x, ScaleMode::kCHANNEL, weights(name + ".shift"), weights(name + ".scale"), no_power)
            ->getOutput(0);
    return combine(x, network_.addActivation(*x, ActivationType::kSIGMOID)->getOutput(0), ElementWiseOperation::kPROD);
  }

  ILayer* head(ITensor* x, std::string const& name, int32_t stride, std::vector<float> const& anchor_sizes) {
    int32_t const classes = kClasses, numbers = static_cast<int32_t>(anchor_sizes.size());
    return plugin("BoxDecoder", {convolve(x, name, numbers / 2 * (5 + classes), 1)},
                  {{"classes", &classes, PluginFieldType::kINT32, 1},
                   {"stride", &stride, PluginFieldType::kINT32, 1},
                   {"anchors", anchor_sizes.data(), PluginFieldType::kFLOAT32, numbers}});
  }

  ILayer* plugin(char const* name, std::vector<ITensor*> const& inputs, std::vector<PluginField> const& fields) {
    IPluginCreator* creator = require(getPluginRegistry()->getPluginCreator(name, "1"), "find a plugin's creator");
    PluginFieldCollection const collection{static_cast<int32_t>(fields.size()), fields.data()};
    IPluginV2* made = require(creator->createPlugin(name, &collection), "create a plugin");
    ILayer* layer = network_.addPluginV2(inputs.data(), static_cast<int32_t>(inputs.size()), *made);
    made->destroy();
    return require(layer, "add a plugin");
  }

  void mark(ITensor* output, char const* name) {
    output->setName(name);
    network_.markOutput(*output);
  }

  INetworkDefinition& network_;
  std::map<std::string, std::vector<uint32_t>> weights_;
};

}  // namespace

int main(int argc, char** argv) {
  std::string const model = argc > 1 ? argv[1] : "";
  if (model == "lenet" ? argc != 4 : model != "detector" || argc != 5) {
    std::fprintf(stderr, "Usage: build lenet|detector WEIGHTS ENGINE [PLUGINS]\n");
    return 2;
  }
  Logger logger;
  initLibNvInferPlugins(&logger, "");
  if (argc == 5) require(getPluginRegistry()->loadLibrary(argv[4]), "load the plugins");

  std::unique_ptr<IBuilder> builder(require(createInferBuilder(logger), "create a builder"));
  std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(0));
  Writer writer(*network, argv[2]);
  model == "lenet" ? writer.lenet() : writer.detector();

  std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());
  config->clearFlag(BuilderFlag::kTF32);
  IOptimizationProfile* profile = builder->createOptimizationProfile();
  Dims shape = network->getInput(0)->getDimensions();
  for (OptProfileSelector selector : {OptProfileSelector::kMIN, OptProfileSelector::kOPT, OptProfileSelector::kMAX}) {
    shape.d[0] = selector == OptProfileSelector::kMAX ? 8 : 1;
    profile->setDimensions("image", selector, shape);
  }
  config->addOptimizationProfile(profile);

  std::unique_ptr<IHostMemory> plan(require(builder->buildSerializedNetwork(*network, *config), "build the engine"));
  std::ofstream file(argv[3], std::ios::binary);
  file.write(static_cast<char const*>(plan->data()), static_cast<std::streamsize>(plan->size()));
  require(file.flush().good(), "save the engine");
}
