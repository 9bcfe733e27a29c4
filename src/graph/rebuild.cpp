// Runs an op's inference again: on new inputs for a pass, and on the same ones for the verifier.
#include "base/error.h"
#include "base/overloaded.h"
#include "graph/build.h"

namespace trivet::graph {
namespace {

// For ops that depend on their inputs' exact types, which a pass may have changed.
Value rebuild_with_same_types(Value node, std::vector<Value> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const InScope own(*node->graph, inputs[i]->scope);
    inputs[i] = cast(inputs[i], node->inputs.at(i)->type);
  }
  return node->graph->add(node->op, std::move(inputs), node->type, node->shape);
}

Value rebuild_map(Value node, loop::Op function, std::vector<Value> inputs) {
  if (function == loop::Op::Cast) return cast(inputs.front(), node->type);
  if (function == loop::Op::Saturate) return saturate(inputs.front(), node->type);
  if (function == loop::Op::Reinterpret) return rebuild_with_same_types(node, std::move(inputs));
  return map(function, std::move(inputs));
}

}  // namespace

Value rebuild(Value node, std::vector<Value> inputs) {
  if (inputs.empty()) return node;
  const Value x = inputs.front();
  const auto rebuild_pad = [&](const Pad& op) {
    std::vector<Dim> after;
    for (size_t axis = 0; axis < op.before.size(); ++axis) {
      after.push_back(node->shape.at(axis) - x->shape.at(axis) - op.before[axis]);
    }
    return pad(x, op.before, after, inputs.at(1));
  };
  return std::visit(Overloaded{
                        [&](const Map& op) { return rebuild_map(node, op.function, inputs); },
                        [&](const Reshape&) { return reshape(x, node->shape); },
                        [&](const Permute& op) { return permute(x, op.order); },
                        [&](const Broadcast&) { return broadcast(x, node->shape); },
                        [&](const Slice& op) { return slice(x, op.starts, op.steps, node->shape); },
                        rebuild_pad,
                        [&](const Window& op) { return window(x, op.axes); },
                        [&](const Concat& op) { return concat(inputs, op.axis); },
                        [&](const Gather& op) {
                          return gather(x, op.axes, {inputs.begin() + 1, inputs.end()});
                        },
                        [&](const Reduce& op) { return reduce(op.function, x, op.axes); },
                        [&](const MatMul&) { return matmul(x, inputs.at(1)); },
                        [&](const Conv& op) { return conv_sum(inputs, op); },
                        [&](const Pool& op) { return pool(op.function, x, op.axes); },
                        [&](const Softmax& op) { return softmax(x, op.axis); },
                        [&](const auto&) { return rebuild_with_same_types(node, inputs); },
                    },
                    node->op);
}

void verify(const Graph& graph) {
  for (const Value node : graph.live_nodes()) {
    const InScope own(*node->graph, node->scope);
    // Equal nodes are one node, so inference that agrees finds this very one and adds nothing.
    const Value inferred = rebuild(node, node->inputs);
    if (inferred->type != node->type || inferred->shape != node->shape) {
      fail("%{} = {} is {}{}, but its inputs make it {}{}", node->id, to_string(node->op), name_of(node->type),
           to_string(node->shape), name_of(inferred->type), to_string(inferred->shape));
    }
  }
}

}  // namespace trivet::graph
