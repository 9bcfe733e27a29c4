// Finds the values that 16 bits would spoil because of what is done with them, whatever the weights are.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace trivet::passes {

// What a value's readers need of it. Each includes those before it.
enum class Need : uint8_t {
  Nothing,
  Range,      // Anything but FP16
  Unrounded,  // FP32
  Position,   // It becomes an index, a coordinate or an angle.
};

// What a node that is not a product needs of its float inputs.
Need need_of_inputs(graph::Value node, Need own);

// By node id: squares, powers and exponentials, and what follows them up to the sum, root, logarithm or quotient that
// makes them small again.
std::vector<bool> swollen_values(const graph::Graph& graph, std::span<const graph::Value> order);

// By node id: divisors, and the arguments of roots, powers and logarithms.
std::vector<bool> values_that_must_not_vanish(const graph::Graph& graph, std::span<const graph::Value> order);

}  // namespace trivet::passes
