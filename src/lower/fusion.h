// Decides which values go to memory. Every other one is computed inside the kernel that reads it.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace trivet::lower {

struct FusionRules {
  // Values that are in memory already.
  std::function<bool(graph::Value)> is_available;
  // For a value that no loop computes, such as the result of a tuned kernel, the values that it is made from.
  std::function<std::optional<std::vector<graph::Value>>(graph::Value)> kernel_inputs;
  // If not, only what came from one node of the model shares a kernel.
  bool across_nodes = true;
  // The innermost axis of the kernel that would store a value, if it can reduce such a row once for all its elements.
  std::function<std::optional<int>(graph::Value)> row_axis;
};

// Whether the value is an 8-bit one, cast, shifted and scaled by constants. That is done again at each read: it costs
// less than a float's trip to memory.
bool is_widened_level(graph::Value value);

// The values that must be stored on the way to `results`, each after those it depends on. It lists the results too,
// but none that is available. A value is computed in place only if that costs each element once, or if it
// is a statistic of its kernel's row.
std::vector<graph::Value> values_to_store(std::span<const graph::Value> results, const FusionRules& rules);

}  // namespace trivet::lower
