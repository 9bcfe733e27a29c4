// Decides what the quantize pass does: which products get 8-bit operands, and which values are kept in 8 bits.
#pragma once

#include "base/flat_map.h"
#include "passes/precision.h"

namespace trivet::passes {

// How a value is quantised: its type's largest level stands for `range`.
struct Grid {
  DType type;  // UInt8 for one that is never negative
  float range;
};

struct QuantizationPlan {
  FlatMap<graph::Value, std::vector<Grid>> products;  // A grid for each image
  // All that read one of these see it quantised, so that no float copy is stored.
  FlatMap<graph::Value, Grid> kept;
  std::vector<graph::Value> without_range;  // Products that lack only that
};

QuantizationPlan plan_quantization(const graph::Graph& graph, const Precisions& precisions);

// What is left of `x`, in FP32, after it has been quantised.
graph::Value rounded_to(graph::Value x, const Grid& grid);

}  // namespace trivet::passes
