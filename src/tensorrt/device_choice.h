#pragma once

#include "tensorrt/reporter.h"
#include "trivet/device.h"
#include "trivet/tensorrt/NvInferCallbacks.h"

namespace trivet::runtime {
class Device;
}

namespace trivet::tensorrt {

// Where a builder or a runtime works. Programs hand over device pointers, so it is the CPU only if TRIVET_DEVICE says
// so.
class DeviceChoice {
 public:
  // Throws if there is no such device. It starts no CUDA context, since the caller may yet choose another GPU.
  DeviceChoice();

  bool is_cpu() const { return name_ == "cpu"; }
  void set_allocator(nvinfer1::IGpuAllocator* allocator) { allocator_ = allocator; }
  void set_threads(int threads);
  int threads() const;

  // For each build and each load, since the thread's current context may have changed.
  Device open(const Logger& logger) const;

 private:
  std::string name_;
  nvinfer1::IGpuAllocator* allocator_ = nullptr;
  int threads_ = 0;
};

runtime::Device& processor_of(const Device& device);

}  // namespace trivet::tensorrt
