#include "passes/attention_operands.h"

#include <algorithm>

#include "base/dtype.h"
#include "graph/build.h"
#include "graph/known_values.h"
#include "ops/axes.h"
#include "passes/biased_product.h"
#include "passes/compact_values.h"

namespace trivet::passes {
namespace {

using graph::Value;
using loop::Op;

constexpr size_t kMostSteps = 24;

bool have_same_matrices(const Shape& a, const Shape& b) {
  return a.size() >= 2 && b.size() >= 2 && std::equal(a.end() - 2, a.end(), b.end() - 2);
}

// The input that a Mul or a Div scales by one number.
std::optional<int> scaled_side(Value node) {
  const int sides = is_function(node, Op::Mul) ? 2 : is_function(node, Op::Div) ? 1 : 0;
  for (int side = 0; side < sides; ++side) {
    if (element_count(node->inputs[1 - side]->shape) == 1 && node->inputs[side]->shape == node->shape) return side;
  }
  return std::nullopt;
}

Value factor_of(Value node, int side) {
  const Value number = reshape(cast(settled(node->inputs[1 - side]), DType::Float32), {});
  return is_function(node, Op::Div) ? divide(scalar_like(number, 1), number) : number;
}

// As in qkv[0].
bool picks_one_place(Value node) {
  const auto* gather = node->as<graph::Gather>();
  return gather != nullptr && gather->axes.size() == 1 && node->inputs[1]->constant &&
         element_count(node->inputs[1]->shape) == 1 && provably_less(0, node->inputs[0]->shape[gather->axes[0]]);
}

bool only_moves(Value node) {
  return node->is<graph::Reshape, graph::Permute, graph::Broadcast, graph::Slice>() || picks_one_place(node);
}

Value moved_alike(Value node, Value x) {
  if (!node->is<graph::Gather>()) return rebuild(node, {x});
  const int axis = node->as<graph::Gather>()->axes[0];
  const std::optional<std::vector<Dim>> place = known_sizes(node->inputs[1]);
  return place ? slice_axis(x, axis, min(max(place->front(), 0), x->shape[axis] - 1), 1)
               : rebuild(node, {x, node->inputs[1]});
}

// It is FP32 only because its operands have 8 bits. With 16 it would have been stored in 16.
bool is_dequantized_product(Value x) {
  constexpr int kMostDepth = 6;
  for (int depth = 0; depth < kMostDepth && x->is<graph::Map>(); ++depth) {
    const bool adjusts = is_function(x, Op::Add) || is_function(x, Op::Sub) || is_function(x, Op::Mul);
    if (!is_function(x, Op::Cast) && (!adjusts || std::ranges::none_of(x->inputs, &graph::Node::constant)))
      return false;
    x = x->inputs[x->inputs[0]->constant ? x->inputs.size() - 1 : 0];
  }
  return x->is<graph::Conv, graph::MatMul>() && is_narrow_operand(x->inputs[0]->type);
}

// What an operand is made from by moving, scaling and casting alone.
struct Origin {
  Value source;
  std::vector<Value> steps;   // The last first
  bool keeps_scales = false;  // It is narrowed, and may fit its type only once it is scaled.
};

Origin origin_of(Value x, bool takes_scales, const Uses& uses) {
  Origin origin{x};
  std::vector<Value> steps;
  for (Value node = x; steps.size() < kMostSteps;) {
    const std::optional<int> side = takes_scales ? scaled_side(node) : std::nullopt;
    const bool moves = only_moves(node);
    if (!moves && !side && !is_harmless_cast(node, x->type)) break;
    steps.push_back(node);
    node = node->inputs[side.value_or(0)];
    // Arithmetic that follows other arithmetic directly costs nothing where it is.
    const bool is_in_memory = moves || node->is<graph::Input>() || !uses.is_sole(node);
    const bool is_wide = node->type == DType::Float32;
    if (is_in_memory && (node->type == x->type || (is_wide && is_dequantized_product(node)))) {
      origin = {node, steps};
    } else if (is_wide && steps.back()->is<graph::Broadcast>()) {
      origin = {node, steps, true};  // So that heads are narrowed before they are repeated
    }
  }
  return origin;
}

// The Broadcast that makes the heads, with the same matrices as `x`.
Value broadcast_behind(Value x) {
  const Value source = x->is<graph::Reshape>() ? x->inputs[0] : x;
  return source->is<graph::Broadcast>() && have_same_matrices(source->shape, x->shape) ? source : nullptr;
}

}  // namespace

bool keeps_rows(Value node) {
  return node->is<graph::Reshape>() && node->rank() >= 2 && node->inputs[0]->rank() >= 2 &&
         node->shape.back() == node->inputs[0]->shape.back();
}

bool is_harmless_cast(Value node, DType type) {
  const auto fits = [&](Value x) { return x->type == DType::Float32 || x->type == type; };
  return is_function(node, Op::Cast) && fits(node) && fits(node->inputs[0]);
}

Value swap_last_axes(Value x) {
  std::vector<int> order = ops::axis_range(0, x->rank());
  std::swap(order[x->rank() - 2], order.back());
  if (!x->is<graph::Reshape>() || !have_same_matrices(x->shape, x->inputs[0]->shape)) return permute(x, order);
  Shape shape = x->shape;
  std::swap(shape[x->rank() - 2], shape.back());
  return reshape(swap_last_axes(x->inputs[0]), shape);
}

Unscaled unscaled(Value x, bool takes_scales, const Uses& uses) {
  const Origin origin = origin_of(x, takes_scales, uses);
  Unscaled result{origin.source};
  for (const Value step : origin.steps) {
    const std::optional<int> side = scaled_side(step);
    if (!side) continue;
    const InPlaceOf place(origin.keeps_scales ? x : step);
    if (origin.keeps_scales) {
      result.bare = multiply(result.bare, factor_of(step, *side));
    } else {
      result.factors.push_back(factor_of(step, *side));
      result.removed.push_back(step);
    }
  }
  {
    const InPlaceOf place(origin.keeps_scales ? x : origin.source);
    result.bare = cast(result.bare, x->type);
  }
  for (auto step = origin.steps.rbegin(); step != origin.steps.rend(); ++step) {
    const InPlaceOf place(origin.keeps_scales ? x : *step);
    if (only_moves(*step)) result.bare = moved_alike(*step, result.bare);
  }
  return result;
}

int64_t repeats_of_heads(Value x) {
  const Value source = broadcast_behind(x);
  int64_t repeats = 1;
  for (int axis = source != nullptr ? source->rank() - 3 : -1; axis >= 0; --axis) {
    const Dim& size = source->shape[axis];
    if (source->inputs[0]->shape[axis] != 1 || !size.is_constant() ||
        x->shape[1].value() % (repeats * size.value()) != 0)
      break;
    repeats *= size.value();
  }
  return repeats;
}

Value without_repeated_heads(Value x, int64_t repeats) {
  if (repeats == 1) return x;
  const Value source = broadcast_behind(x);
  Shape once = source->shape, shape = x->shape;
  shape[1] = floor_div(shape[1], repeats);
  for (int axis = source->rank() - 3; repeats > 1; --axis) repeats /= std::exchange(once[axis], 1).value();
  return reshape(broadcast(source->inputs[0], once), shape);
}

}  // namespace trivet::passes
