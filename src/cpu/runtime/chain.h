// Runs a depthwise convolution or a pool together with the products before and after it, a few lines at a time, so that
// the images between them never leave the cache. The results are the same bits as when each runs alone.
#pragma once

#include <memory>
#include <span>

#include "cpu/runtime/problem.h"
#include "cpu/runtime/step.h"

namespace trivet::cpu {

struct ChainMember {
  Problem problem;
  const loop::Program* epilogue;
};

// Whether `second` can take the lines of `first` as they are made, and gains by that. Nothing else may read them.
bool should_chain(const Problem& first, const Problem& second, int threads);

std::unique_ptr<Step> chain_step(std::span<const ChainMember> members, Processor& processor);

}  // namespace trivet::cpu
