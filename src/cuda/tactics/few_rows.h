// The ways to run kernels/few_rows.cuh, on operands that were stored for kernels/convolution.cuh.
#pragma once

#include <string>
#include <vector>

#include "cuda/tactics/convolution_operands.h"

namespace trivet::cuda {

struct FewRowsTactic {
  std::string source;
  lower::Candidate candidate;  // Its call has no kernel yet.
};

// None unless the product is one of plain matrices of 8 or 16 bits, and may have few rows.
std::vector<FewRowsTactic> few_rows_tactics(const ConvolutionOperands& operands, const plan::Target& target);

}  // namespace trivet::cuda
