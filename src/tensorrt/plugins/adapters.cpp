#include "tensorrt/plugins/adapters.h"

#include <mutex>

#include "base/aligned.h"
#include "base/error.h"
#include "tensorrt/conversions.h"

namespace trivet::tensorrt {
namespace {

class DeviceAllocator final : public nvinfer1::IGpuAllocator {
 public:
  explicit DeviceAllocator(std::shared_ptr<runtime::Device> device) : device_(std::move(device)) {}

  void* allocate(uint64_t size, uint64_t alignment, nvinfer1::AllocatorFlags /*flags*/) override {
    const uint64_t slack = alignment > kAllocationAlignment ? alignment : 0;
    if (size == 0 || size > INT64_MAX || slack > INT32_MAX) return nullptr;
    try {
      Memory memory = device_->allocate(size + slack, MemoryKind::Device);
      std::byte* start = memory.get();
      if (slack > 0) start += slack - reinterpret_cast<uintptr_t>(start) % slack;
      const std::lock_guard turn(mutex_);
      lent_[start] = std::move(memory);
      return start;
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  void free(void* memory) override { deallocate(memory); }

  bool deallocate(void* memory) override {
    const std::lock_guard turn(mutex_);
    return memory == nullptr || lent_.erase(memory) > 0;
  }

 private:
  std::shared_ptr<runtime::Device> device_;
  std::mutex mutex_;
  std::map<void*, Memory> lent_;
};

class Resources final : public nvinfer1::IPluginResourceContext {
 public:
  explicit Resources(std::shared_ptr<runtime::Device> device) : allocator_(std::move(device)) {}
  nvinfer1::IGpuAllocator* getGpuAllocator() const noexcept override { return &allocator_; }
  nvinfer1::IErrorRecorder* getErrorRecorder() const noexcept override { return nullptr; }

 private:
  mutable DeviceAllocator allocator_;
};

}  // namespace

std::vector<nvinfer1::PluginTensorDesc> Connections::at(
    nvinfer1::Dims nvinfer1::DynamicPluginTensorDesc::*range) const {
  std::vector<nvinfer1::PluginTensorDesc> descriptions;
  for (const nvinfer1::DynamicPluginTensorDesc& tensor : all)
    descriptions.emplace_back(tensor.desc).dims = tensor.*range;
  return descriptions;
}

nvinfer1::IPluginResourceContext& Adapter::resources(const std::shared_ptr<runtime::Device>& device) {
  if (!resources_) resources_ = std::make_unique<Resources>(device);
  return *resources_;
}

nvinfer1::TensorFormat plugin_format(TensorFormat format) {
  // TensorRT numbers its two formats for DLA before the last two.
  return static_cast<nvinfer1::TensorFormat>(static_cast<int>(format) + (format >= TensorFormat::HWC16 ? 2 : 0));
}

Connections connections_of(std::span<const runtime::PluginTensor> inputs,
                           std::span<const runtime::PluginTensor> outputs) {
  Connections tensors{.inputs = static_cast<int>(inputs.size())};
  for (const auto& side : {inputs, outputs}) {
    for (const runtime::PluginTensor& tensor : side) {
      const nvinfer1::Dims dims = from_native(tensor.shape);
      tensors.all.push_back({{dims, from_native(tensor.type), plugin_format(tensor.format), 1}, dims, dims, dims});
    }
  }
  return tensors;
}

void check_status(int32_t status, std::string_view call) {
  if (status != 0) fail("the plugin's {} failed with the status {}", call, status);
}

}  // namespace trivet::tensorrt
