// Chooses how tensors lie in memory. Any choice gives the same results: kernels follow a View's strides.
#pragma once

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/graph.h"
#include "lower/view.h"

namespace trivet::lower {

struct Layout {
  std::vector<int> order;  // The axes, outermost first
  int row_alignment = 1;   // In bytes; the innermost axis is padded to it.

  static Layout row_major(int rank, int row_alignment = 1);
  static Layout channels_last(int rank, int row_alignment);

  // The sizes in memory order, with the padding.
  Shape padded_shape(const Shape& shape, DType type) const;
  View view(plan::BufferId buffer, DType type, const Shape& shape) const;
};

// The images that convolutions and pools read and write, those whose last axis was moved to be their
// channels, and the tensors element-wise between them.
std::unordered_set<graph::Value> channels_last_values(const graph::Graph& graph);

// For the results of attention, in the order that their heads are joined in, and for its masks.
std::unordered_map<graph::Value, Layout> attention_layouts(const graph::Graph& graph, int row_alignment);

// By value: the graph's outputs that a few reshapes and transposes make of it, in their order.
std::unordered_map<graph::Value, std::vector<graph::Value>> viewing_outputs(const graph::Graph& graph);

}  // namespace trivet::lower
