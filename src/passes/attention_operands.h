// Strips what exporters put round attention's queries, keys and values, so that a kernel reads them where they lie.
#pragma once

#include <vector>

#include "graph/graph.h"
#include "passes/rewrite.h"

namespace trivet::passes {

inline Shape leading_axes(const Shape& shape, int dropped = 1) { return {shape.begin(), shape.end() - dropped}; }

// A Reshape that leaves the last axis alone.
bool keeps_rows(graph::Value node);

// Whether it is a cast between floats that loses nothing which storing the value as `type` would keep.
bool is_harmless_cast(graph::Value node, DType type);

// The transposition goes beneath a reshape of the other axes, where it may cancel one.
graph::Value swap_last_axes(graph::Value x);

// The value is `bare` times each of the factors, which are FP32 and have one element.
struct Unscaled {
  graph::Value bare;
  std::vector<graph::Value> factors;
  std::vector<graph::Value> removed;  // The nodes that applied them
};

// Takes off the scales that would cost a pass through memory, if `takes_scales`, and moves a cast to where the
// product before it can do it.
Unscaled unscaled(graph::Value x, bool takes_scales, const Uses& uses);

// How many heads in a row of [B, H, K, D] are copies of one.
int64_t repeats_of_heads(graph::Value x);
// With one of each, where that is `repeats`.
graph::Value without_repeated_heads(graph::Value x, int64_t repeats);

}  // namespace trivet::passes
