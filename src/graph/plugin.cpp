#include "graph/plugin.h"

namespace trivet::graph {

std::vector<Value> call_plugin(Graph& graph, std::vector<Value> inputs, PluginUse use) {
  std::vector<Value> results(use.outputs.size());
  const Plugin op{static_cast<int>(graph.node_count()), std::make_shared<const PluginUse>(std::move(use))};
  const Value plugin = graph.add(op, std::move(inputs), DType::Bool, {});
  for (int i = 0; i < std::ssize(results); ++i) results[i] = plugin_result(plugin, i);
  return results;
}

Value plugin_result(Value plugin, int index) {
  const PluginUse::Output& output = std::get<Plugin>(plugin->op).use->outputs[index];
  const InScope own(*plugin->graph, plugin->scope);
  return plugin->graph->add(Result{index}, {plugin}, output.type, output.shape);
}

}  // namespace trivet::graph
