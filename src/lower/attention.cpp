#include "lower/attention.h"

namespace trivet::lower {

Attention as_attention(graph::Value node) {
  const auto& op = std::get<graph::Attention>(node->op);
  return {.anchor = node,
          .queries = node->inputs[0],
          .keys = node->inputs[1],
          .values = node->inputs[2],
          .type = node->type,
          .score = op.score,
          .operands = {node->inputs.begin() + 3, node->inputs.end()},
          .zeros_for_nan = op.zeros_for_nan,
          .only_if_masked = op.only_if_masked};
}

}  // namespace trivet::lower
