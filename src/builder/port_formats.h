// The types and layouts in which the caller holds inputs and outputs, as graph ops between them and the model.
#pragma once

#include <vector>

#include "graph/graph.h"
#include "network/network.h"
#include "trivet/builder.h"

namespace trivet::builder {

// Gives a graph that was just expanded its ports, and puts the profiles in their shapes. Returns what the
// engine must keep of the ports that are not linear.
Annotations apply_formats(const network::Network& network, const BuildOptions& options, graph::Graph& graph,
                          std::vector<Profile>& profiles);

// A float as Int8 in steps of its range / 127, and back, in the forms that the passes of passes/precision.h know.
graph::Value to_steps(graph::Value x, float range);
graph::Value from_steps(graph::Value levels, float range, DType type);
float step_of(float range);

}  // namespace trivet::builder
