#include "passes/tensor_names.h"

#include <unordered_set>

#include "base/text.h"
#include "graph/indexing.h"

namespace trivet::passes {

using graph::Value;

TensorNames::TensorNames(const graph::Graph& graph) {
  for (const Value input : graph.inputs) names_[input].push_back(std::get<graph::Input>(input->op).name);
  for (const graph::Output& tensor : graph.tensors) names_[tensor.value].push_back(tensor.name);

  std::unordered_set<Value> listed;
  FlatMap<std::string, int> inner_counts;
  for (const Value node : graph.live_nodes()) {
    if (!can_quantize(node, Precision::INT8, {.int8 = true, .grouped_int8 = true})) continue;
    for (size_t i = 0; i < node->inputs.size(); i += 2) {
      const Value source = named_source(node->inputs[i]);
      if (!listed.insert(source).second) continue;
      std::vector<std::string>& names = names_[source];
      if (names.empty()) {
        const std::string maker = source->origins.empty() ? "graph" : source->origins.front();
        names.push_back(formatted("{} (inner {})", maker, inner_counts[maker]++));
      }
      operands_.push_back({names.front(), source});
    }
  }
}

Value TensorNames::named_source(Value value) const {
  while (!names_.contains(value) && is_view(value)) value = value->inputs[0];
  return value;
}

std::optional<float> TensorNames::range_of(Value value, const std::map<std::string, float>& ranges) const {
  for (;; value = value->inputs[0]) {
    if (const auto names = names_.find(value); names != names_.end()) {
      for (const std::string& name : names->second) {
        if (const auto range = ranges.find(name); range != ranges.end()) return range->second;
      }
    }
    if (!is_view(value)) return std::nullopt;
  }
}

std::vector<graph::Output> calibration_points(const graph::Graph& graph) { return TensorNames(graph).operands(); }

}  // namespace trivet::passes
