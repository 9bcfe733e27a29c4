#include "graph/readers.h"

namespace trivet::graph {

Readers::Readers(const Graph& graph) : order_(graph.live_nodes()) {
  for (size_t position = 0; position < order_.size(); ++position) {
    for (const Value input : order_[position]->inputs) positions_[input].push_back(position);
  }
  for (const Output& output : graph.outputs) kept_.insert(output.value);
  for (const Scope& scope : graph.scopes) {
    for (const Check& check : scope.checks) kept_.insert(check.holds);
  }
}

Value Readers::only_reader(Value value) {
  const std::vector<size_t>& positions = positions_[value];
  return is_kept(value) || positions.size() != 1 ? nullptr : order_[positions.front()];
}

Value Readers::Walk::after(Value last) {
  const std::vector<size_t>& positions = readers_.positions_[last];
  waiting_.insert(positions.begin(), positions.end());
  const Value next = readers_.order_[*waiting_.begin()];
  waiting_.erase(waiting_.begin());
  return next;
}

}  // namespace trivet::graph
