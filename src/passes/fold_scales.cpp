#include "graph/build.h"
#include "graph/indexing.h"
#include "passes/biased_product.h"
#include "passes/passes.h"
#include "passes/quantized_values.h"

namespace trivet::passes {
namespace {

using graph::Value;

// Also behind the transposes and reshapes that a product gives its weights.
std::optional<Dequantized> as_dequantized(Value filter, int depth = 0) {
  constexpr int kMostDepth = 8;
  if (!is_view(filter)) return match_dequantized(filter);
  const std::optional<Dequantized> source =
      depth < kMostDepth ? as_dequantized(filter->inputs[0], depth + 1) : std::nullopt;
  if (!source) return std::nullopt;
  const Value moved = move_levels(rebuild(filter, {dequantized(*source, filter->type)}));
  return moved != nullptr ? match_dequantized(moved) : std::nullopt;
}

// A filter that the model quantises keeps its levels, or the product could not have 8 bits.
Value scaled_filter(Value filter, Value scale) {
  std::optional<Dequantized> parts = as_dequantized(filter);
  if (!parts) return multiply(filter, scale);
  parts->scale = multiply(parts->scale, scale);
  return dequantized(*parts, filter->type);
}

// Null unless the weights are constant. Another user of the same weights keeps the unscaled node.
Value scale_weights(Value product, Value scale) {
  std::vector<Value> inputs = product->inputs;
  if (product->is<graph::Conv>()) {
    Shape by_filter(product->rank(), 1);
    by_filter[0] = scale->shape[1];
    scale = reshape(scale, by_filter);
  }
  for (size_t i = 1; i < inputs.size(); i += 2) {
    if (!inputs[i]->constant) return nullptr;
    inputs[i] = scaled_filter(inputs[i], scale);
  }
  const AlsoFrom origins(product);
  return rebuild(product, std::move(inputs));
}

Value fold(Value node, const Uses& uses, const Precisions& precisions) {
  const bool scales = is_function(node, loop::Op::Mul);
  if (!scales && !is_function(node, loop::Op::Add)) return nullptr;
  for (int side = 0; side < 2; ++side) {
    const std::optional<BiasedProduct> match = match_biased_product(node->inputs[side], uses);
    const Value constant = node->inputs[1 - side];
    if (!match || !is_per_channel(constant, match->product)) continue;
    if (!may_join(node, match->product, precisions) || !may_join(node->inputs[side], match->product, precisions))
      continue;

    const AlsoFrom origins(node->inputs[side]);
    if (!scales) return add(match->product, add_optional(match->bias, constant));
    const Value scaled = scale_weights(match->product, constant);
    if (scaled == nullptr) return nullptr;
    return match->bias == nullptr ? scaled : add(scaled, multiply(match->bias, constant));
  }
  return nullptr;
}

}  // namespace

void fold_scales(graph::Graph& graph, const Precisions& precisions) {
  rewrite(graph, [&](Value node, const Uses& uses) { return fold(node, uses, precisions); });
}

}  // namespace trivet::passes
