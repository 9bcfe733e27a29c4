#pragma once

#include <memory>

#include "cpu/runtime/problem.h"
#include "cpu/runtime/step.h"

namespace trivet::cpu {

// For Kernel::IntegerMaxPool.
std::unique_ptr<Step> max_pool_step(Problem problem, Processor& processor);

}  // namespace trivet::cpu
