#include <algorithm>

#include "graph/build.h"
#include "passes/biased_product.h"
#include "passes/passes.h"

namespace trivet::passes {
namespace {

using graph::Value;

const graph::Conv* as_plain_conv(const std::optional<BiasedProduct>& match) {
  const auto* conv = match ? match->product->as<graph::Conv>() : nullptr;
  return conv != nullptr && conv->groups == 1 && conv->windows.size() == 1 ? conv : nullptr;
}

bool is_pointwise(const graph::Conv& conv) {
  return std::all_of(conv.windows[0].begin(), conv.windows[0].end(), [](const auto& axis) { return axis.size == 1; });
}

// Both must be ungrouped, of the sum's own shape, and read by nothing else. One must be pointwise: such a convolution
// is bound by memory, so sparing its result the trip is what pays.
Value merge(Value node, const Uses& uses, const Precisions& precisions) {
  if (!is_function(node, loop::Op::Add)) return nullptr;
  const std::optional<BiasedProduct> a = match_biased_product(node->inputs[0], uses);
  const std::optional<BiasedProduct> b = match_biased_product(node->inputs[1], uses);
  const graph::Conv* first = as_plain_conv(a);
  const graph::Conv* second = as_plain_conv(b);
  if (!a || !b || first == nullptr || second == nullptr) return nullptr;
  if (a->product->shape != b->product->shape || (!is_pointwise(*first) && !is_pointwise(*second))) return nullptr;
  if (!may_merge(a->product, b->product, precisions) || !may_join(node, a->product, precisions) ||
      !may_join(node->inputs[0], a->product, precisions) || !may_join(node->inputs[1], b->product, precisions)) {
    return nullptr;
  }

  const AlsoFrom origins[] = {AlsoFrom(node->inputs[1]), AlsoFrom(b->product), AlsoFrom(node->inputs[0]),
                              AlsoFrom(a->product)};
  const std::vector<Value>& x = a->product->inputs;
  const std::vector<Value>& y = b->product->inputs;
  const Value sum = graph::conv_sum({x[0], x[1], y[0], y[1]}, {{first->windows[0], second->windows[0]}, 1});
  return add_optional(sum, add_optional(a->bias, b->bias));
}

}  // namespace

void merge_summed_convolutions(graph::Graph& graph, const Precisions& precisions) {
  rewrite(graph, [&](Value node, const Uses& uses) { return merge(node, uses, precisions); });
}

}  // namespace trivet::passes
