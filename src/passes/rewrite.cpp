#include "passes/rewrite.h"

#include <algorithm>

#include "base/error.h"
#include "base/interrupt.h"
#include "graph/build.h"

namespace trivet::passes {

using graph::Value;

namespace {

// A scope that is not live has no replacements.
void replace_roots(graph::Scope& scope, const std::vector<Value>& replacements) {
  const auto replace = [&](Value& root) {
    if (const Value replacement = replacements[root->id]) root = replacement;
  };
  for (auto& event : scope.events) {
    if (auto* node = std::get_if<Value>(&event)) replace(*node);
  }
  for (graph::Check& check : scope.checks) replace(check.holds);
}

}  // namespace

void rewrite(graph::Graph& graph, const Rule& rule) {
  rewrite_knowing_originals(graph, [&](Value, Value node, const Uses& uses) { return rule(node, uses); });
}

void rewrite_knowing_originals(graph::Graph& graph, const std::function<Value(Value, Value, const Uses&)>& rule) {
  const std::vector<Value> nodes = graph.live_nodes();
  std::vector<int> old_uses(graph.node_count());
  for (const graph::Output& output : graph.outputs) ++old_uses[output.value->id];
  for (const Value node : nodes) {
    // A use from inside a loop or a branch is never the sole one: the value must not move there.
    for (const Value input : node->inputs) old_uses[input->id] += input->scope == node->scope ? 1 : 2;
  }

  std::vector<Value> replacements(graph.node_count());
  Uses uses;
  for (const Value node : nodes) {
    stop_if_interrupted();
    graph.current_origins = node->origins;
    const graph::InScope own(graph, node->scope);
    std::vector<Value> inputs;
    for (const Value input : node->inputs) inputs.push_back(replacements[input->id]);
    Value result = inputs == node->inputs ? node : rebuild(node, std::move(inputs));
    if (const Value replacement = rule(node, result, uses)) result = replacement;
    if (result->shape != node->shape) {
      fail("{} of shape {} became {}", to_string(node->op), to_string(node->shape), to_string(result->shape));
    }
    replacements[node->id] = result;
    uses.add(result, old_uses[node->id]);
  }
  graph.current_origins.clear();
  for (graph::Output& output : graph.outputs) output.value = cast(replacements[output.value->id], output.value->type);
  for (graph::Output& tensor : graph.tensors) {
    if (const Value replacement = replacements[tensor.value->id]) tensor.value = replacement;
  }
  for (graph::Scope& scope : graph.scopes) replace_roots(scope, replacements);
}

AlsoFrom::AlsoFrom(Value node) : origins_(node->graph->current_origins), saved_(origins_) {
  // Names are for people, and a long chain of folds must not make the lists quadratic.
  constexpr size_t kMostOrigins = 16;
  origins_ = node->origins;
  for (const std::string& origin : saved_) {
    const bool listed = std::find(origins_.begin(), origins_.end(), origin) != origins_.end();
    if (!listed && origins_.size() < kMostOrigins) origins_.push_back(origin);
  }
}

}  // namespace trivet::passes
