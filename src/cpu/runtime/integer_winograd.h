#pragma once

#include <memory>

#include "cpu/runtime/problem.h"
#include "cpu/runtime/step.h"

namespace trivet::cpu {

// Whether this other way to do a Kernel::IntegerDirect gives the same sums.
bool has_exact_winograd(const Problem& problem);

// The side of the output tile with which it is also fastest, or 0.
int integer_winograd_side(const Problem& problem, const IntegerInstructionSet& kernels);

std::unique_ptr<Step> integer_winograd_step(Problem problem, int side, const loop::Program& epilogue,
                                            const IntegerInstructionSet& kernels, Processor& processor);

}  // namespace trivet::cpu
