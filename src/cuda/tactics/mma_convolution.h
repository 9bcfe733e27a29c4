// The ways to run kernels/mma_convolution.cuh.
#pragma once

#include <vector>

#include "cuda/tactics/convolution_operands.h"
#include "cuda/tactics/generation.h"
#include "cuda/tactics/tactic.h"

namespace trivet::cuda {

// `backwards` is as in the kernel's geometry.
std::vector<Tactic> mma_tactics(const ConvolutionOperands& operands, const plan::Target& target, Generation generation,
                                bool backwards);

}  // namespace trivet::cuda
