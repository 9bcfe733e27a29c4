#pragma once

#include <memory>

#include "cpu/runtime/problem.h"
#include "cpu/runtime/step.h"

namespace trivet::cpu {

// For Kernel::Direct and Kernel::Depthwise.
std::unique_ptr<Step> direct_step(Problem problem, const loop::Program& epilogue, Processor& processor);
// For run_lines() alone, whose lines must have at least kShallowRows pixels.
std::unique_ptr<LineStep> direct_lines(Problem problem, const loop::Program& epilogue, Processor& processor);

}  // namespace trivet::cpu
