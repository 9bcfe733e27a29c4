#pragma once

#include <functional>
#include <optional>

#include "graph/graph.h"

namespace trivet::graph {

// An element of an Int64 or Bool value, as an expression of its index, if a few ops make it from sizes, counts and
// constants that no refit can change. Each size passes through `spell` first. It leaves the graph as it is.
std::optional<Dim> element_formula(Value value, const std::vector<Dim>& index,
                                   const std::function<Dim(const Dim&)>& spell);

}  // namespace trivet::graph
