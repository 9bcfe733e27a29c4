#pragma once

#include "cuda/tactics/pooled_stem.h"

namespace trivet::cuda {

// Configs of kernels/pooled_patches.cuh, for a product and a pool that kernels/pooled_stem.cuh can do. There are none
// for results in FP8, or an image that may be one pixel wide.
std::vector<Tactic> pooled_patch_tactics(const ConvolutionOperands& product, const StoredPool& pool,
                                         const plan::Target& target);

// The same, along with the loop that makes the product's cells from the model's input; see stem_cells.h.
std::vector<Tactic> converting_stem_tactics(const plan::LoopCall& conversion, const ConvolutionOperands& product,
                                            const StoredPool& pool, const plan::Target& target);

}  // namespace trivet::cuda
