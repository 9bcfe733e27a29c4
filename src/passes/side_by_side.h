// Makes one product of several that read one value. Their weights are only put side by side, so each can still be
// refitted alone.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace trivet::passes {

struct SideBySide {
  graph::Value source;              // What they all read
  std::vector<graph::Value> parts;  // Their results
  int axis;
  // Computes the parts, joined along that axis, from what the source has become.
  std::function<graph::Value(graph::Value source)> merge;
};

// Whether a GPU's kernels could read the parts after this one where they lie.
bool keeps_parts_aligned(graph::Value part, int axis);

// Replaces each part by a slice of its group's merged value.
void replace_by_slices(graph::Graph& graph, std::span<const SideBySide> groups);

}  // namespace trivet::passes
