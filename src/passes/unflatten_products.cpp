#include <algorithm>
#include <unordered_set>

#include "graph/build.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace trivet::passes {
namespace {

using graph::Value;

// The same value with `rows` in place of its first axis, if it is a product of flattened rows that nothing else reads,
// perhaps followed by a few functions with constants for each column.
Value with_rows(Value value, const Shape& rows, const Uses& uses, std::unordered_set<Value>& flattenings,
                int depth = 0) {
  constexpr int kMostSteps = 4;
  if (!uses.is_sole(value) || value->constant || value->rank() != 2 || depth > kMostSteps) return nullptr;
  const int rank = static_cast<int>(rows.size()) + 1;
  std::vector<Value> inputs = value->inputs;
  if (value->is<graph::MatMul>()) {
    if (!inputs[0]->is<graph::Reshape>() || !inputs[1]->constant) return nullptr;
    Shape wanted = rows;
    wanted.push_back(inputs[0]->shape[1]);
    flattenings.insert(inputs[0]);
    const InPlaceOf flattening(inputs[0]);
    // The rows may have these sizes only in the product's own branch.
    const graph::InScope own(*value->graph, value->scope);
    inputs[0] = reshape(inputs[0]->inputs[0], wanted);
  } else {
    const auto is_for_columns = [](Value input) { return input->constant && input->shape[0] == 1; };
    if (!value->is<graph::Map>() || !std::ranges::all_of(std::span(inputs).subspan(1), is_for_columns)) return nullptr;
    if (inputs[0]->shape != value->shape) return nullptr;
    inputs[0] = with_rows(inputs[0], rows, uses, flattenings, depth + 1);
    if (inputs[0] == nullptr) return nullptr;
  }
  const InPlaceOf original(value);
  for (Value& input : inputs) input = raise_rank(input, rank);
  return rebuild(value, std::move(inputs));
}

}  // namespace

void unflatten_products(graph::Graph& graph) {
  std::unordered_set<Value> flattenings;
  rewrite(graph, [&](Value node, const Uses& uses) -> Value {
    constexpr int kMostRank = 4;  // Of a tuned product
    if (!node->is<graph::Reshape>() || node->rank() < 3 || node->rank() > kMostRank) return nullptr;
    const Value flat = node->inputs[0];
    if (flat->rank() != 2 || flat->shape[1] != node->shape.back()) return nullptr;
    if (flat->shape[1] == 0) return nullptr;  // With no columns, the rows need not be as many.
    return with_rows(flat, Shape(node->shape.begin(), node->shape.end() - 1), uses, flattenings);
  });
  // A range that is given for such a tensor must still reach its product.
  for (graph::Output& tensor : graph.tensors) {
    if (flattenings.contains(tensor.value)) tensor.value = tensor.value->inputs[0];
  }
}

}  // namespace trivet::passes
