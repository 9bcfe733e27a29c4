#pragma once

#include <memory>

#include "cpu/runtime/problem.h"
#include "cpu/runtime/step.h"

namespace trivet::cpu {

// Whether this other way to do a Kernel::IntegerDirect is exact and faster.
bool suits_integer_winograd(const Problem& problem, const IntegerInstructionSet& kernels);

std::unique_ptr<Step> integer_winograd_step(Problem problem, const loop::Program& epilogue,
                                            const IntegerInstructionSet& kernels, Processor& processor);

}  // namespace trivet::cpu
