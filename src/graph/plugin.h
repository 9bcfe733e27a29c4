// A user's own code as a node. Passes keep the types of its inputs and results, and it reads and writes dense tensors.
#pragma once

#include <functional>
#include <vector>

#include "graph/graph.h"
#include "plan/plan.h"

namespace trivet::graph {

struct ConfiguredPlugin {
  plan::PluginCall call;  // Lowering adds the buffers.
  int64_t workspace_bytes = 0;
};

struct PluginUse {
  struct Output {
    DType type;
    Shape shape;
  };
  std::vector<Output> outputs;
  // Only lowering calls it, so a graph that is made just to learn its shapes leaves the plugin as it was.
  std::function<ConfiguredPlugin(const Graph&)> configure;
};

// Returns a value for each output.
std::vector<Value> call_plugin(Graph& graph, std::vector<Value> inputs, PluginUse use);

Value plugin_result(Value plugin, int index);
inline bool is_plugin_result(Value value) { return value->is<Result>() && value->inputs[0]->is<Plugin>(); }

}  // namespace trivet::graph
