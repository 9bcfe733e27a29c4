// The host's side of kernels/stem_cells.cuh.
#pragma once

#include <optional>

#include "cuda/tactics/loop_function.h"
#include "cuda/tactics/pooled_stem.h"

namespace trivet::cuda {

struct StemCells {
  std::string type;       // Of the kernel's Cells
  std::string constants;  // That it needs in the Config
  LoopFunction function;  // What defines and fills one
  int shared_bytes = 0;   // For each warpgroup
};

StemCells copied_cells(const ConvolutionOperands& product, const StoredPool& pool);

// Nothing unless the loop stores exactly the product's cells. It is one of stem_conversion.h.
std::optional<StemCells> computed_cells(const ConvolutionOperands& product, const plan::LoopCall& conversion);

}  // namespace trivet::cuda
