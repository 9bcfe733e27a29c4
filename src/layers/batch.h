// Under an implicit batch, a program's shapes, axes and masks leave the batch out. In the graph every tensor has it as
// axis 0, of size 1 if the tensor is the same for all members; only Weights do not. An expander that is written with
// these functions serves both modes. One that calls none of them is refused, unless its kind `ignores_batch`.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "network/node_context.h"

namespace trivet::layers {

// The attribute that each layer of such a network has.
inline constexpr const char* kImplicitBatch = "implicit_batch";

// 1 or 0: how many axes the program does not see.
inline int batch_axes(network::NodeContext& node) { return node.flag(kImplicitBatch) ? 1 : 0; }

// The graph's axis for one that the program gave, in a tensor of `rank` axes of the graph's. A negative one counts from
// the end. Fails if it is out of range.
int graph_axis(network::NodeContext& node, int64_t axis, int rank);
// Likewise for each bit of a mask, in rising order.
std::vector<int> graph_axes(network::NodeContext& node, int64_t mask, int rank);
// A list with an entry for each of the program's axes, and `entry` before them for an implicit batch.
std::vector<Dim> with_batch(network::NodeContext& node, const Dim& entry, std::vector<Dim> list);
// With an implicit batch of 1 broadcast to that of the others.
std::vector<graph::Value> with_one_batch(network::NodeContext& node, std::vector<graph::Value> values);

}  // namespace trivet::layers
