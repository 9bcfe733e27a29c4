// A build sees each of the layer API's loops and conditionals as one node with bodies. The layers on their boundaries
// are expanded only to tell shapes.
#pragma once

#include <string_view>

#include "network/node_context.h"

namespace trivet::layers {

// Its inputs are the trip count, each recurrence's first value, each iterator's tensor and each output's length. The
// bodies "body" and "condition" take the recurrences and then the iterators' slices. The first gives the next values
// and then those to concatenate; "output_sources" says which of these each output is.
inline constexpr std::string_view kLoopKind = "tensorrt.Loop";
graph::Value expand_loop(network::NodeContext& node);

// Its input is the condition, and its bodies are "if_true" and "if_false".
inline constexpr std::string_view kConditionalKind = "tensorrt.Conditional";
graph::Value expand_conditional(network::NodeContext& node);

}  // namespace trivet::layers
