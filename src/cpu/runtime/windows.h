#pragma once

#include <memory>

#include "cpu/runtime/problem.h"
#include "cpu/runtime/step.h"

namespace trivet::cpu {

// Whether it is a pool of floats, or a depthwise convolution with a common window.
bool suits_window_step(const Problem& problem);

std::unique_ptr<LineStep> window_step(Problem problem, const loop::Program& epilogue, Processor& processor);

}  // namespace trivet::cpu
