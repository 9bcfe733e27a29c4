// Times an engine through TensorRT's interface, as the command does with --noDataTransfers, and prints the medians of
// the GPU's time and of the host's, in microseconds. bench/enqueue.py builds and runs it.
//
//   enqueue ENGINE fixed|moving
#include <NvInfer.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <random>
#include <string>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "Failed to %s (%s)\n", what, cudaGetErrorString(cudaGetLastError()));
  std::exit(1);
}

struct Logger : nvinfer1::ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) std::fprintf(stderr, "%s\n", message);
  }
};

// Of floats, with two places on the device to move between.
struct Tensor {
  Tensor(const nvinfer1::ICudaEngine& engine, int index) : name(engine.getIOTensorName(index)) {
    const nvinfer1::Dims shape = engine.getTensorShape(name);
    for (int axis = 0; axis < shape.nbDims; ++axis) bytes *= shape.d[axis];
    std::mt19937 random;
    std::uniform_real_distribution<float> uniform(-1, 1);
    std::vector<float> values(bytes / sizeof(float));
    std::generate(values.begin(), values.end(), [&] { return uniform(random); });
    for (void*& place : places) {
      require(cudaMalloc(&place, bytes) == cudaSuccess, "allocate");
      require(cudaMemcpy(place, values.data(), bytes, cudaMemcpyHostToDevice) == cudaSuccess, "copy");
    }
  }

  const char* name;
  size_t bytes = sizeof(float);
  void* places[2] = {};
};

struct Query {
  Query() {
    for (cudaEvent_t* event : {&started, &finished}) cudaEventCreate(event);
  }
  cudaEvent_t started{}, finished{};
};

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values.at(values.size() / 2);
}

}  // namespace

int main(int argc, char** argv) {
  require(argc == 3, "understand the arguments: ENGINE fixed|moving");
  const bool moves = std::string(argv[2]) == "moving";
  std::ifstream file(argv[1], std::ios::binary | std::ios::ate);
  require(file.good(), "open the engine");
  std::vector<char> plan(file.tellg());
  file.seekg(0).read(plan.data(), static_cast<std::streamsize>(plan.size()));

  Logger logger;
  const std::unique_ptr<nvinfer1::IRuntime> runtime(nvinfer1::createInferRuntime(logger));
  require(runtime != nullptr, "create a runtime");
  const std::unique_ptr<nvinfer1::ICudaEngine> engine(runtime->deserializeCudaEngine(plan.data(), plan.size()));
  require(engine && engine->getNbIOTensors() == 2, "load an engine of one input and one output");
  const std::unique_ptr<nvinfer1::IExecutionContext> context(engine->createExecutionContext());
  require(context != nullptr, "create a context");
  const Tensor input(*engine, 0), output(*engine, 1);
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);

  Query queries[2];
  std::vector<double> gpu_times, host_times;
  const auto warm = Clock::now() + std::chrono::milliseconds(200), end = warm + std::chrono::seconds(1);
  for (size_t turn = 0; Clock::now() < end; ++turn) {
    const Query &next = queries[turn % 2], &last = queries[(turn + 1) % 2];
    const size_t place = moves ? turn % 2 : 0;
    cudaEventRecord(next.started, stream);
    const auto start = Clock::now();
    context->setTensorAddress(input.name, input.places[place]);
    context->setTensorAddress(output.name, output.places[place]);
    const bool queued = context->enqueueV3(stream);
    const std::chrono::duration<double, std::micro> host_time = Clock::now() - start;
    require(queued, "enqueue");
    cudaEventRecord(next.finished, stream);
    if (turn == 0) continue;

    float milliseconds = 0;
    require(cudaEventSynchronize(last.finished) == cudaSuccess, "finish a run");
    cudaEventElapsedTime(&milliseconds, last.started, last.finished);
    if (start < warm) continue;
    gpu_times.push_back(1000.0 * milliseconds);
    host_times.push_back(host_time.count());
  }
  std::printf("%f %f\n", median(gpu_times), median(host_times));
}
