// The ways to run kernels/depthwise.cuh.
#pragma once

#include <vector>

#include "cuda/tactics/convolution_operands.h"
#include "cuda/tactics/tactic.h"

namespace trivet::cuda {

// `backwards` is as in the kernel's geometry.
std::vector<Tactic> depthwise_tactics(const ConvolutionOperands& operands, const plan::Target& target, bool backwards);

}  // namespace trivet::cuda
