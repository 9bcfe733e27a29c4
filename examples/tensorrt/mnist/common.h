// What both programs need besides TensorRT's interface: a logger, files and device memory.
#pragma once

#include <NvInfer.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#ifdef HAVE_CUDA
#include <cuda_runtime_api.h>
#endif

class Logger : public nvinfer1::ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) std::cerr << message << '\n';
  }
};

inline void require(bool holds, const std::string& what) {
  if (holds) return;
  std::cerr << "Failed to " << what << '\n';
  std::exit(1);
}

template <class Element>
std::vector<Element> read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  require(file.good(), "open " + path);
  std::vector<Element> elements(static_cast<size_t>(file.tellg()) / sizeof(Element));
  file.seekg(0).read(reinterpret_cast<char*>(elements.data()), elements.size() * sizeof(Element));
  require(file.good(), "read " + path);
  return elements;
}

inline void write_file(const std::string& path, const nvinfer1::IHostMemory& bytes) {
  std::ofstream file(path, std::ios::binary);
  require(file.write(static_cast<const char*>(bytes.data()), bytes.size()).flush().good(), "write " + path);
}

inline size_t volume(const nvinfer1::Dims& dims) {
  size_t count = 1;
  for (int axis = 0; axis < dims.nbDims; ++axis) count *= dims.d[axis];
  return count;
}

inline void print_digit(const std::vector<float>& scores) {
  std::cout << "digit " << std::max_element(scores.begin(), scores.end()) - scores.begin() << '\n';
}

// Floats on the GPU or, under TRIVET_DEVICE=cpu, on the host. Copies wait for the default stream.
class Buffer {
 public:
  explicit Buffer(std::vector<float> values) : host_(std::move(values)) {
    const char* device = std::getenv("TRIVET_DEVICE");
    if (device && std::strcmp(device, "cpu") == 0) return;
#ifdef HAVE_CUDA
    require(cudaMalloc(&device_, bytes()) == cudaSuccess, "allocate on the GPU");
    require(cudaMemcpy(device_, host_.data(), bytes(), cudaMemcpyHostToDevice) == cudaSuccess, "copy to the GPU");
#else
    require(false, "use the GPU: this program was built without CUDA");
#endif
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
#ifdef HAVE_CUDA
    if (device_) cudaFree(device_);
#endif
  }

  void* data() { return device_ ? device_ : host_.data(); }

  const std::vector<float>& values() {
#ifdef HAVE_CUDA
    require(!device_ || cudaMemcpy(host_.data(), device_, bytes(), cudaMemcpyDeviceToHost) == cudaSuccess,
            "copy from the GPU");
#endif
    return host_;
  }

 private:
  size_t bytes() const { return host_.size() * sizeof(float); }

  std::vector<float> host_;
  void* device_ = nullptr;
};
