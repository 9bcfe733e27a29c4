// Reads a digit, as a program for TensorRT 10 would. IMAGE holds 28 x 28 floats from 0 to 1, white on black.
//
//   version10 IMAGE ENGINE mnist.onnx    builds the engine, saves it and runs it
//   version10 IMAGE ENGINE               loads it and runs it
#include <NvInfer.h>
#include <NvOnnxParser.h>

#include <memory>

#include "common.h"

using namespace nvinfer1;

static Logger logger;

template <class Object>
static std::unique_ptr<Object> own(Object* object, const char* what) {
  require(object, what);
  return std::unique_ptr<Object>(object);
}

static void build(const char* model, const char* path) {
  const auto builder = own(createInferBuilder(logger), "create a builder");
  const auto network = own(builder->createNetworkV2(0), "create a network");
  const auto parser = own(nvonnxparser::createParser(*network, logger), "create a parser");
  require(parser->parseFromFile(model, static_cast<int>(ILogger::Severity::kWARNING)), "parse the model");
  const auto config = own(builder->createBuilderConfig(), "create a config");
  config->setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, 16 << 20);
  write_file(path, *own(builder->buildSerializedNetwork(*network, *config), "build the engine"));
}

static void classify(const char* path, const std::vector<float>& pixels) {
  const std::vector<char> plan = read_file<char>(path);
  const auto runtime = own(createInferRuntime(logger), "create a runtime");
  const auto engine = own(runtime->deserializeCudaEngine(plan.data(), plan.size()), "load the engine");
  const auto context = own(engine->createExecutionContext(), "create a context");

  require(engine->getNbIOTensors() == 2, "find one input and one output");
  const char* input = engine->getIOTensorName(0);
  const char* output = engine->getIOTensorName(1);
  require(volume(engine->getTensorShape(input)) == pixels.size(), "fit the image to the model");
  Buffer image(pixels);
  Buffer scores(std::vector<float>(volume(context->getTensorShape(output))));
  context->setTensorAddress(input, image.data());
  context->setTensorAddress(output, scores.data());
  require(context->enqueueV3(nullptr), "run the engine");
  print_digit(scores.values());
}

int main(int argc, char** argv) {
  require(argc == 3 || argc == 4, "understand the arguments: IMAGE ENGINE [MODEL]");
  if (argc == 4) build(argv[3], argv[2]);
  classify(argv[2], read_file<float>(argv[1]));
}
