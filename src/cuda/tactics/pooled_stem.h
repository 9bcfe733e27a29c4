// A max pool that kernels/pooled_stem.cuh may do along with the convolution before it.
#pragma once

#include "cuda/tactics/convolution_operands.h"
#include "cuda/tactics/tactic.h"

namespace trivet::cuda {

struct StoredPool {
  lower::View image, result;  // [N, H, W, C]
  std::array<graph::WindowAxis, 2> window;
};

// Whether it is a max pool of 2x2 or 3x3 with stride 2, of what follows from a convolution of few channels.
bool may_follow_stem(graph::Value pool);

StoredPool store_pool(graph::Value pool, const lower::View& result, lower::StepBuilder& builder);

// The pool alone, and its microseconds.
plan::LoopCall pool_loop(const StoredPool& pool);
std::function<double(std::span<const int64_t>)> pool_estimate(const StoredPool& pool, const plan::Target& target);

// None unless the pool reads the product's whole result, that has at most 16 bits and whole pieces of 8 channels, the
// product's image was rearranged into cells, and a warp's registers hold its part of the filter.
std::vector<Tactic> pooled_stem_tactics(const ConvolutionOperands& product, const StoredPool& pool,
                                        const plan::Target& target);

}  // namespace trivet::cuda
