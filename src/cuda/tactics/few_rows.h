// The ways to run kernels/few_rows.cuh, on operands that were stored for kernels/convolution.cuh.
#pragma once

#include <vector>

#include "cuda/tactics/convolution_operands.h"
#include "cuda/tactics/tactic.h"

namespace trivet::cuda {

// None unless the product is one of plain matrices of 8 or 16 bits, and may have few rows.
std::vector<Tactic> few_rows_tactics(const ConvolutionOperands& operands, const plan::Target& target);

}  // namespace trivet::cuda
