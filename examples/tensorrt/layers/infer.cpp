// Loads an engine that build.cpp saved, runs it on a file of raw FP32 images, and prints each output on a line.
//
//   infer ENGINE IMAGES [libbox_decoder.so]
//
// Built by nvcc, it also captures the run in a CUDA graph of its own. Built by g++, it needs TRIVET_DEVICE=cpu.
#include <NvInferPlugin.h>

#include <fstream>
#include <iterator>
#include <memory>
#include <vector>

#include "logger.h"

using namespace nvinfer1;

namespace {

using Bytes = std::vector<char>;

Bytes read_file(char const* path) {
  std::ifstream file(path, std::ios::binary);
  require(file.good(), "open a file");
  return Bytes(std::istreambuf_iterator<char>(file), {});
}

// Every tensor here has elements of four bytes.
size_t bytes_of(Dims const& shape) {
  size_t bytes = 4;
  for (int axis = 0; axis < shape.nbDims; ++axis) bytes *= shape.d[axis];
  return bytes;
}

#ifdef __NVCC__
void check(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

void run(IExecutionContext& context, std::vector<Bytes>& tensors) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));
  std::vector<void*> memory(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    check(cudaMalloc(&memory[i], tensors[i].size()));
    check(cudaMemsetAsync(memory[i], 0, tensors[i].size(), stream));
    context.setTensorAddress(context.getEngine().getIOTensorName(static_cast<int32_t>(i)), memory[i]);
  }
  // These two, on blank images, warm the context up.
  for (int turn = 0; turn < 2; ++turn) require(context.enqueueV3(stream), "run the engine");

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  require(context.enqueueV3(stream), "capture the engine");
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&executable, graph, 0));

  check(cudaMemcpyAsync(memory[0], tensors[0].data(), tensors[0].size(), cudaMemcpyHostToDevice, stream));
  check(cudaGraphLaunch(executable, stream));
  check(cudaStreamSynchronize(stream));
  for (size_t i = 0; i < tensors.size(); ++i) {
    check(cudaMemcpy(tensors[i].data(), memory[i], tensors[i].size(), cudaMemcpyDeviceToHost));
    check(cudaFree(memory[i]));
  }
  check(cudaGraphExecDestroy(executable));
  check(cudaGraphDestroy(graph));
  check(cudaStreamDestroy(stream));
}
#else
void run(IExecutionContext& context, std::vector<Bytes>& tensors) {
  std::vector<void*> bindings;
  for (Bytes& tensor : tensors) bindings.push_back(tensor.data());
  require(context.executeV2(bindings.data()), "run the engine");
}
#endif

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3 && argc != 4) {
    std::fprintf(stderr, "Usage: infer ENGINE IMAGES [PLUGINS]\n");
    return 2;
  }
  Logger logger;
  initLibNvInferPlugins(&logger, "");
  std::unique_ptr<IRuntime> runtime(require(createInferRuntime(logger), "create a runtime"));
  if (argc == 4) require(runtime->getPluginRegistry().loadLibrary(argv[3]), "load the plugins");
  Bytes const plan = read_file(argv[1]);
  std::unique_ptr<ICudaEngine> engine(require(runtime->deserializeCudaEngine(plan.data(), plan.size()), "load it"));
  std::unique_ptr<IExecutionContext> context(require(engine->createExecutionContext(), "create a context"));

  std::vector<Bytes> tensors{read_file(argv[2])};
  Dims shape = engine->getTensorShape("image");
  shape.d[0] = 1;
  shape.d[0] = static_cast<int64_t>(tensors[0].size() / bytes_of(shape));
  require(context->setInputShape("image", shape), "take that many images");
  for (int32_t i = 1; i < engine->getNbIOTensors(); ++i) {
    tensors.emplace_back(bytes_of(context->getTensorShape(engine->getIOTensorName(i))));
  }
  run(*context, tensors);

  for (int32_t i = 1; i < engine->getNbIOTensors(); ++i) {
    char const* name = engine->getIOTensorName(i);
    bool const is_float = engine->getTensorDataType(name) == DataType::kFLOAT;
    std::printf("%s", name);
    for (char const* element = tensors[i].data(); element < tensors[i].data() + tensors[i].size(); element += 4) {
      if (is_float) {
        std::printf(" %.7g", *reinterpret_cast<float const*>(element));
      } else {
        std::printf(" %d", *reinterpret_cast<int32_t const*>(element));
      }
    }
    std::printf("\n");
  }
}
