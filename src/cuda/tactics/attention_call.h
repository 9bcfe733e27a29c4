// Puts an attention's operands in memory as kernels/attention.cuh reads them, and gives it its arguments.
#pragma once

#include "cuda/tactics/attention_config.h"
#include "lower/backend.h"

namespace trivet::cuda {

// In TF32 the values are a transposed copy, with their keys in the kernel's order.
lower::StoredAttention store_operands(const lower::Attention& attention, const lower::View& result,
                                      lower::StepBuilder& builder);

// The same work as a plain loop over the same buffers: the kernel's oracle.
plan::LoopCall attention_loop(const lower::StoredAttention& stored);

// Those of ScoreSource::parameters.
void add_score_arguments(plan::CudaCall& call, const lower::StoredAttention& stored);

// All but the kernel.
plan::CudaCall attention_call(const lower::StoredAttention& stored, const AttentionProblem& problem,
                              const AttentionConfig& config);

}  // namespace trivet::cuda
