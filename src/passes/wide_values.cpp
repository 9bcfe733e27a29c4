#include "passes/wide_values.h"

#include <algorithm>

#include "base/dtype.h"
#include "graph/indexing.h"
#include "passes/biased_product.h"

namespace trivet::passes {
namespace {

using graph::Value;
using loop::Op;

bool is_any_of(Value node, std::initializer_list<Op> functions) {
  return std::ranges::any_of(functions, [&](Op function) { return is_function(node, function); });
}

bool is_sum(Value node) { return node->is<graph::Reduce, graph::Pool, graph::Irregular>(); }

bool swells(Value node) {
  return is_any_of(node, {Op::Pow, Op::Exp, Op::Expm1}) ||
         (is_function(node, Op::Mul) && node->inputs[0] == node->inputs[1]);
}

// Whether the node is large where this input is.
bool passes_on(Value node, Value input) {
  if (is_function(node, Op::Div)) return input == node->inputs[0];
  return is_view(node) || node->is<graph::Concat, graph::Pad, graph::Gather>() ||
         is_any_of(node, {Op::Add, Op::Sub, Op::Mul, Op::Neg, Op::Abs, Op::Min, Op::Max, Op::Select});
}

}  // namespace

Need need_of_inputs(Value node, Need own) {
  if (is_any_of(node, {Op::Sin, Op::Cos, Op::Tan, Op::Floor})) return Need::Position;
  if (is_function(node, Op::Cast) && !is_float(node->type) && node->type != DType::Bool) return Need::Position;
  // The model rounds here itself.
  if (is_function(node, Op::Cast) && size_of(node->type) <= 2) return Need::Nothing;
  if (node->is<graph::Softmax>()) return std::max(own, Need::Unrounded);
  return is_float(node->type) && !is_narrow_operand(node->type) ? own : Need::Nothing;
}

std::vector<bool> swollen_values(const graph::Graph& graph, std::span<const Value> order) {
  std::vector<bool> large(graph.node_count()), shrunk(graph.node_count());
  std::vector<int> readers(graph.node_count());
  for (const Value node : order) {
    for (const Value input : node->inputs) ++readers[input->id];
    const auto inherits = [&](Value input) { return large[input->id] && passes_on(node, input); };
    large[node->id] =
        !node->constant && is_float(node->type) && (swells(node) || std::ranges::any_of(node->inputs, inherits));
  }
  // The exponential of a sigmoid, or the cube of a GELU, may overflow: nothing shrinks it, and the limit is right.
  for (auto node = order.rbegin(); node != order.rend(); ++node) {
    const std::vector<Value>& inputs = (*node)->inputs;
    const bool shrinks = is_sum(*node) || is_any_of(*node, {Op::Sqrt, Op::Log, Op::Pow}) ||
                         (is_function(*node, Op::Div) && large[inputs[0]->id] && !inputs[1]->constant);
    for (const Value input : inputs) {
      const bool is_term_of_dot = (*node)->is<graph::Reduce>() && is_function(input, Op::Mul) &&
                                  readers[input->id] == 1 &&
                                  std::ranges::none_of(input->inputs, &graph::Node::constant);
      const bool reaches = shrinks || (shrunk[(*node)->id] && passes_on(*node, input));
      if (is_term_of_dot || (large[input->id] && reaches)) shrunk[input->id] = true;
    }
  }
  return shrunk;
}

std::vector<bool> values_that_must_not_vanish(const graph::Graph& graph, std::span<const Value> order) {
  std::vector<bool> marks(graph.node_count());
  for (auto node = order.rbegin(); node != order.rend(); ++node) {
    if (is_function(*node, Op::Div)) marks[(*node)->inputs[1]->id] = true;
    if (is_any_of(*node, {Op::Sqrt, Op::Log, Op::Pow}) || (is_view(*node) && marks[(*node)->id])) {
      marks[(*node)->inputs[0]->id] = true;
    }
  }
  return marks;
}

}  // namespace trivet::passes
