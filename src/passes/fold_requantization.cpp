#include <algorithm>

#include "base/dtype.h"
#include "graph/build.h"
#include "graph/known_values.h"
#include "passes/biased_product.h"
#include "passes/quantized_values.h"
#include "passes/rewrite.h"

namespace trivet::passes {
namespace {

using graph::Value;
using loop::Op;

constexpr int kMostDepth = 6;

bool is_narrow_sum(Value value) {
  while (is_function(value, Op::Cast) || (is_function(value, Op::Sub) && value->type == DType::Int32)) {
    value = value->inputs[0];
  }
  return value->is<graph::Conv, graph::MatMul>() && is_narrow_operand(value->inputs[0]->type);
}

bool has_constant_operand(Value value, Op function) {
  return is_function(value, function) && value->inputs[1]->constant && value->inputs[1]->type == DType::Float32;
}

// Distributes a multiplication or a division by a constant over sums and clamps.
class Distributor {
 public:
  Distributor(Value scaling, const Uses& uses)
      : function_(std::get<graph::Map>(scaling->op).function), factor_(scaling->inputs[1]), uses_(uses) {}

  bool reached_a_product() const { return reached_a_product_; }

  Value scaled(Value value, int depth = 0) {
    if (literal_scalar(value) == 0.0) return value;
    const bool opens = !value->constant && value->type == DType::Float32 && depth < kMostDepth &&
                       (uses_.is_sole(value) || match_dequantized(value));
    if (!opens) return graph::map(function_, {value, factor_});
    const AlsoFrom origins(value);
    const std::vector<Value>& inputs = value->inputs;
    if (has_constant_operand(value, Op::Mul)) {
      reached_a_product_ |= is_narrow_sum(inputs[0]);
      return multiply(inputs[0], scaled(inputs[1]));
    }
    const bool clamps = has_constant_operand(value, Op::Max) || has_constant_operand(value, Op::Min);
    if (!clamps && !is_function(value, Op::Add)) return graph::map(function_, {value, factor_});
    const Value first = scaled(inputs[0], depth + 1);
    return graph::map(std::get<graph::Map>(value->op).function, {first, scaled(inputs[1], depth + 1)});
  }

 private:
  Op function_;
  Value factor_;
  const Uses& uses_;
  bool reached_a_product_ = false;
};

// Only straight after a product, whose sum in floats would have had rounding errors of the same size. Anywhere else a
// tie must fall as the model's own division says.
Value fold(Value node, const Uses& uses) {
  std::optional<Saturated> parts = match_saturated(node);
  if (!parts || node->constant) return nullptr;
  const Value scaling = parts->steps;
  if ((!has_constant_operand(scaling, Op::Div) && !has_constant_operand(scaling, Op::Mul)) || !uses.is_sole(scaling)) {
    return nullptr;
  }
  Distributor distributor(scaling, uses);
  parts->steps = distributor.scaled(scaling->inputs[0]);
  if (!distributor.reached_a_product() || parts->steps->shape != node->shape || !is_scale(scaling->inputs[1]))
    return nullptr;

  const bool saturation_rectifies = node->type == DType::UInt8 && parts->zero_point == nullptr;
  if (saturation_rectifies && is_function(parts->steps, Op::Max) && literal_scalar(parts->steps->inputs[1]) == 0.0) {
    const AlsoFrom origins(parts->steps);
    return saturate(parts->steps->inputs[0], node->type);
  }
  return saturated(*parts, node->type);
}

}  // namespace

void fold_requantization(graph::Graph& graph) {
  if (std::ranges::any_of(graph.live_nodes(), is_narrow_sum)) rewrite(graph, fold);
}

}  // namespace trivet::passes
