// Attention, in the one form that tuned kernels see.
#pragma once

#include <vector>

#include "graph/graph.h"
#include "lower/view.h"

namespace trivet::lower {

// result[b, h, q, :] = sum over k of softmax over k of score(queries[b, h, q, :] . keys[b, g, k, :], operands...)
//                      times values[b, g, k, :], where g = h / (H / G)
struct Attention {
  graph::Value anchor = nullptr;  // The graph::Attention
  // Of one type: FP32, FP16 or BF16. H, G, D and E are constant, and G divides H.
  graph::Value queries = nullptr;  // [B, H, Q, D]
  graph::Value keys = nullptr;     // [B, G, K, D]
  graph::Value values = nullptr;   // [B, G, K, E]
  DType type = DType::Float32;     // Of the result, [B, H, Q, E]: FP32, FP16 or BF16

  // Scales, masks and biases, in the form of a Product's epilogue. Its operand 0 and its result are FP32.
  loop::Program score;
  std::vector<graph::Value> operands;  // Of rank 4; their axes of size 1 broadcast to [B, H, Q, K].

  // A row of scores has no softmax if all are minus infinity, or if any is NaN or infinity. It gives NaN, or else
  // zeros.
  bool zeros_for_nan = false;
  bool only_if_masked = false;  // The zeros are just for the first kind of row, whose weights add up to 0 and not NaN.
};

Attention as_attention(graph::Value node);

// An Attention as one kernel finds it in memory.
struct StoredAttention {
  View queries, keys, values, result;
  loop::Program score;
  std::vector<View> operands;  // [B, H, Q, K], with stride 0 where they broadcast
  bool zeros_for_nan = false, only_if_masked = false;
};

}  // namespace trivet::lower
