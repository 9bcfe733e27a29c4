#pragma once

#include <memory>

#include "runtime/device.h"

namespace trivet::cpu {

// `threads` is as for ThreadPool.
std::shared_ptr<runtime::Device> open_device(int threads, Allocator allocator = {});

}  // namespace trivet::cpu
