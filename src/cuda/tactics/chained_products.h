#pragma once

#include "cuda/tactics/convolution_operands.h"
#include "cuda/tactics/tactic.h"

namespace trivet::cuda {

// The first product with the second as its tail; see kernels/convolution.cuh. There are none unless the second is a 1x1
// convolution of just the first's whole result, of 8 or 16 bits, to at most 128 channels, and all its other operands
// are constants for each channel. `backwards` is the first's.
std::vector<Tactic> chained_tactics(const ConvolutionOperands& first, const ConvolutionOperands& second,
                                    const plan::Target& target, bool backwards);

}  // namespace trivet::cuda
