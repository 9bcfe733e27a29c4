// Writes the CUDA that makes one kernel of kernels/attention.cuh.
#pragma once

#include <string>

#include "cuda/tactics/attention_config.h"

namespace trivet::cuda {

// After the tensor maps and the sizes, each of the score's operands has two parameters: its address, and its strides
// for the batch, the head and the query. One that differs from key to key has aligned rows.
std::string attention_source(const AttentionProblem& problem, const AttentionConfig& config,
                             const lower::StoredAttention& stored);

}  // namespace trivet::cuda
