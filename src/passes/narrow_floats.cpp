#include "base/dtype.h"
#include "graph/build.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace trivet::passes {

using graph::Value;

void narrow_floats(graph::Graph& graph, const Precisions& precisions, const Logger& /*logger*/) {
  if (precisions.products != Precision::FP16 && precisions.fallback != Precision::FP16) return;
  // Only products are touched: every other node takes its type from its inputs when it is rebuilt.
  rewrite(graph, [](Value node, const Uses&) -> Value {
    if (!node->is<graph::Conv, graph::MatMul>() || node->constant || is_narrow_operand(node->inputs[0]->type) ||
        (node->type != DType::Float32 && node->type != DType::Float16))
      return nullptr;
    std::vector<Value> inputs;
    for (const Value input : node->inputs) inputs.push_back(cast(input, DType::Float16));
    return rebuild(node, std::move(inputs));
  });
}

}  // namespace trivet::passes
