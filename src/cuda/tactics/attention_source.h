// Writes the CUDA that makes one kernel of kernels/attention.cuh.
#pragma once

#include <string>

#include "cuda/tactics/attention_config.h"

namespace trivet::cuda {

// A Score, and the parts of an entry point that feed it. Each operand has two parameters: its address, and its strides
// for the batch, the head and the query. One that differs from key to key has aligned rows.
struct ScoreSource {
  std::string definition;
  std::string parameters;  // Each after a comma
  std::string arguments;   // Of the Score's members
};
ScoreSource score_source(const lower::StoredAttention& stored);

// The score's parameters follow the tensor maps and the sizes.
std::string attention_source(const AttentionProblem& problem, const AttentionConfig& config,
                             const lower::StoredAttention& stored);

}  // namespace trivet::cuda
