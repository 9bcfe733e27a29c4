// Which element of its input each element of a result comes from.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace trivet::graph {

using Index = std::vector<Dim>;

// Ops whose every element is one element of their only input, so that they cost nothing but index arithmetic.
inline bool is_view(Value node) { return node->is<Reshape, Permute, Broadcast, Slice, Window>(); }

// One variable for each axis.
Index any_index(Value value);

// For a view, the index into its input.
Index view_source(Value view, std::span<const Dim> index);

// Whether an axis of the dynamic size `from` may turn out to be 1 while `to` does not.
bool may_stretch(const Dim& from, const Dim& to);

// The index into an operand whose axes of size 1 broadcast.
Index broadcast_source(const Shape& operand, std::span<const Dim> index);

}  // namespace trivet::graph
