#include "plugins/source.h"

#include "base/error.h"
#include "graph/build.h"
#include "network/expansion.h"

namespace trivet::plugins {

Value expand_source(network::NodeContext& node) {
  set_results(node, node.record().plugin->expand(node));
  return nullptr;
}

void set_results(network::NodeContext& node, const std::vector<Value>& results) {
  for (const auto& [name, value] : node.record().attributes) node.ignore_attr(name);
  if (node.output_count() > std::ssize(results)) {
    fail("it has {} outputs, but its plugin has {}", node.output_count(), results.size());
  }
  for (int i = 0; i < node.output_count(); ++i) {
    if (!node.has_output(i)) continue;
    const network::Tensor& tensor = node.expansion().network().tensors[node.record().outputs[i]];
    node.set_output(i, cast(results[i], tensor.type.value_or(results[i]->type)));
  }
}

}  // namespace trivet::plugins
