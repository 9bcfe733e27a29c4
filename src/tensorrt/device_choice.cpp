#include "tensorrt/device_choice.h"

#include <cstdlib>

#include "api/runtime/internals.h"
#include "base/aligned.h"
#include "cuda/runtime/cuda_device.h"

namespace trivet::tensorrt {
namespace {

Allocator native_allocator(nvinfer1::IGpuAllocator* allocator) {
  if (allocator == nullptr) return {};
  return [allocator](size_t bytes) {
    auto* const memory = static_cast<std::byte*>(allocator->allocate(bytes, kAllocationAlignment, 0));
    if (memory == nullptr) return Memory();
    return Memory(memory, [allocator](std::byte* owned) { allocator->deallocateAsync(owned, nullptr); });
  };
}

}  // namespace

DeviceChoice::DeviceChoice() {
  const char* const chosen = std::getenv("TRIVET_DEVICE");
  name_ = chosen != nullptr ? chosen : "";
  if (is_cpu()) return;
  if (!name_.empty() && name_ != "cuda") fail(R"(TRIVET_DEVICE is "{}", but must be "cpu" or "cuda")", name_);
  constexpr std::string_view kRemedy = "To use the CPU, with host pointers as bindings, set TRIVET_DEVICE=cpu";
  try {
    if (!cuda::gpu_present()) fail("this process has no NVIDIA GPU");
  } catch (const Error& error) {
    fail("{}. {}", error.what(), kRemedy);
  }
  name_ = "current";
}

void DeviceChoice::set_threads(int threads) {
  if (threads < 1) fail("the number of threads is {}, but must be positive", threads);
  threads_ = ThreadPool(threads).threads();
}

int DeviceChoice::threads() const { return ThreadPool(threads_).threads(); }

Device DeviceChoice::open(const Logger& logger) const {
  return checked(Device::open(
      {.name = name_, .cpu_threads = threads_, .logger = logger, .allocator = native_allocator(allocator_)}));
}

runtime::Device& processor_of(const Device& device) { return *Internals::state(device).device; }

}  // namespace trivet::tensorrt
