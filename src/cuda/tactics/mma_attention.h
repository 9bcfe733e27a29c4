// The ways to run kernels/mma_attention.cuh, on operands that were stored as for kernels/attention.cuh.
#pragma once

#include <vector>

#include "cuda/tactics/attention_config.h"
#include "cuda/tactics/generation.h"
#include "cuda/tactics/tactic.h"

namespace trivet::cuda {

// Not if a head is too deep for shared memory.
bool has_mma_tactic(const AttentionProblem& problem, const plan::Target& target);

std::vector<Tactic> mma_tactics(const lower::StoredAttention& stored, const AttentionProblem& problem,
                                const plan::Target& target, Generation generation);

}  // namespace trivet::cuda
