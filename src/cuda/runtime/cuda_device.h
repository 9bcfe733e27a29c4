#pragma once

#include <memory>
#include <optional>

#include "runtime/device.h"

namespace trivet::cuda {

// False if this process has no NVIDIA GPU to use. Throws, naming the fix, if it has one but the driver is broken.
bool gpu_present();

// With no index, the GPU of the thread's current context, or else GPU 0. `host_threads` is as for ThreadPool.
std::shared_ptr<runtime::Device> open_device(std::optional<int> index, int host_threads, Allocator allocator = {});

}  // namespace trivet::cuda
