// Reads a digit, as a program for TensorRT 7 would. IMAGE holds 28 x 28 floats from 0 to 1, white on black.
//
//   version7 IMAGE ENGINE mnist.onnx    builds the engine, runs it and saves it
//   version7 IMAGE ENGINE               loads it and runs it
#include <NvInfer.h>
#include <NvOnnxParser.h>

#include "common.h"

using namespace nvinfer1;

static Logger logger;

static ICudaEngine* build(const char* model) {
  IBuilder* builder = createInferBuilder(logger);
  require(builder, "create a builder");
  const auto flags = 1U << static_cast<uint32_t>(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH);
  INetworkDefinition* network = builder->createNetworkV2(flags);
  nvonnxparser::IParser* parser = nvonnxparser::createParser(*network, logger);
  require(parser->parseFromFile(model, static_cast<int>(ILogger::Severity::kWARNING)), "parse the model");

  IBuilderConfig* config = builder->createBuilderConfig();
  builder->setMaxBatchSize(1);
  config->setMaxWorkspaceSize(16 << 20);
  if (builder->platformHasFastFp16()) config->setFlag(BuilderFlag::kFP16);
  ICudaEngine* engine = builder->buildEngineWithConfig(*network, *config);
  require(engine, "build the engine");

  builder->destroy();
  network->destroy();
  parser->destroy();
  config->destroy();
  return engine;
}

static ICudaEngine* load(const char* path) {
  const std::vector<char> plan = read_file<char>(path);
  IRuntime* runtime = createInferRuntime(logger);
  require(runtime, "create a runtime");
  ICudaEngine* engine = runtime->deserializeCudaEngine(plan.data(), plan.size(), nullptr);
  require(engine, "load the engine");
  runtime->destroy();
  return engine;
}

static void classify(ICudaEngine& engine, const std::vector<float>& pixels) {
  require(engine.getNbBindings() == 2 && engine.bindingIsInput(0), "find one input and one output");
  require(volume(engine.getBindingDimensions(0)) == pixels.size(), "fit the image to the model");
  Buffer image(pixels);
  Buffer scores(std::vector<float>(volume(engine.getBindingDimensions(1))));
  void* bindings[] = {image.data(), scores.data()};

  IExecutionContext* context = engine.createExecutionContext();
  require(context && context->executeV2(bindings), "run the engine");
  context->destroy();
  print_digit(scores.values());
}

int main(int argc, char** argv) {
  require(argc == 3 || argc == 4, "understand the arguments: IMAGE ENGINE [MODEL]");
  ICudaEngine* engine = argc == 4 ? build(argv[3]) : load(argv[2]);
  classify(*engine, read_file<float>(argv[1]));
  if (argc == 4) {
    IHostMemory* plan = engine->serialize();
    require(plan, "serialize the engine");
    write_file(argv[2], *plan);
    plan->destroy();
  }
  engine->destroy();
}
