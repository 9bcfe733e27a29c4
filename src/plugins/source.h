// Nodes of a network that are plugins.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "network/node_context.h"

namespace trivet::plugins {

using graph::Value;

// A user's plugin, as a node holds it.
class Source {
 public:
  virtual ~Source() = default;
  virtual std::vector<Value> expand(network::NodeContext& node) const = 0;

  std::vector<std::string> unset_fields;  // Those of its creator's that an ONNX node gave no value
};

// The Expander of a node that has a Source.
Value expand_source(network::NodeContext& node);

// Hands a plugin's results to its node, in the types that the model declares. Its attributes count as read: exporters
// leave some that no plugin takes.
void set_results(network::NodeContext& node, const std::vector<Value>& results);

// Gives an ONNX node of an unknown operator its expander, if a plugin of that name is registered or built in. Throws if
// that refuses the node's attributes. tensorrt/plugins implements it.
void find_for(network::Node& node, const std::string& name);

}  // namespace trivet::plugins
