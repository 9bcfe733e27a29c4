#pragma once

#include "graph/graph.h"

namespace trivet::graph {

// True only if inputs that are joined along their first axis give the outputs that they would give apart, joined in the
// same way. That is claimed for inputs that are not empty and have equal numbers of rows. It knows no branch, loop or
// plugin, and none of the ops that passes make.
bool has_independent_rows(const Graph& graph);

}  // namespace trivet::graph
