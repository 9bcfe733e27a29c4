#pragma once

#include <memory>

#include "cpu/runtime/problem.h"
#include "cpu/runtime/step.h"

namespace trivet::cpu {

// For Kernel::IntegerDirect and Kernel::IntegerDepthwise.
std::unique_ptr<Step> integer_step(Problem problem, const loop::Program& epilogue, const IntegerInstructionSet& kernels,
                                   Processor& processor);

}  // namespace trivet::cpu
