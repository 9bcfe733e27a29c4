#include "passes/compact_values.h"

#include <algorithm>
#include <limits>

#include "base/dtype.h"
#include "graph/assume.h"
#include "graph/build.h"
#include "graph/indexing.h"
#include "graph/known_values.h"
#include "passes/biased_product.h"
#include "passes/magnitudes.h"
#include "passes/rewrite.h"

namespace trivet::passes {
namespace {

using graph::Value;
using loop::Op;

constexpr int kMostDepth = 32;

// The fewest first axes of each that hold as many elements.
std::pair<size_t, size_t> first_runs(std::span<const Dim> from, std::span<const Dim> to) {
  for (size_t axes = 1; axes < from.size() + to.size(); ++axes) {
    for (size_t i = axes - std::min(axes, to.size()); i <= std::min(axes, from.size()); ++i) {
      if (element_count(from.first(i)) == element_count(to.first(axes - i))) return {i, axes - i};
    }
  }
  return {from.size(), to.size()};
}

Value settled(Value number, int depth) {
  constexpr int kMostSteps = 8;
  if (number->constant || depth == kMostSteps || element_count(number->shape) != 1) return number;
  if (number->type == DType::Int64) {
    const std::optional<std::vector<Dim>> size = known_sizes(number);
    return size && is_static(*size) ? sizes(*number->graph, *size, number->shape) : number;
  }
  if (!number->is<graph::Map, graph::Reshape>()) return number;
  std::vector<Value> inputs;
  for (const Value input : number->inputs) inputs.push_back(settled(input, depth + 1));
  return std::ranges::all_of(inputs, &graph::Node::constant) ? cast(rebuild(number, inputs), number->type) : number;
}

Value uniform(Value like, double value) { return raise_rank(scalar(*like->graph, like->type, value), like->rank()); }

// A token's position: a count from 0, or from a size, in steps of 1.
bool is_position(Value x, int depth = 0) {
  if (x->type != DType::Int64 || depth == kMostDepth / 4) return false;
  if (const auto* sizes = x->as<graph::Sizes>()) {
    return std::ranges::all_of(
        sizes->values, [](const Dim& size) { return size.range().min >= 0 && size.range().max <= 2 * kLongestAxis; });
  }
  if (is_view(x)) return is_position(x->inputs[0], depth + 1);
  if (is_function(x, Op::Add)) return is_position(x->inputs[0], depth + 1) && is_position(x->inputs[1], depth + 1);
  if (is_function(x, Op::Mul)) return is_position(x->inputs[0], depth + 1) && assume_equal(x->inputs[1], 1);
  return x->is<graph::Iota>() || (element_count(x->shape) == 1 && assume_equal(x, 0));
}

// Each layer may have its own constants for "keep" and "never". As Literals they give all the layers one mask.
Value as_mask_literal(Value x) {
  if (!x->constant || !is_float(x->type) || element_count(x->shape) != 1) return x;
  for (const double level :
       {0.0, -std::numeric_limits<double>::infinity(), double{std::numeric_limits<float>::lowest()}, -kLargestHalf}) {
    if (assume_equal(x, level)) return uniform(x, level);
  }
  return x;
}

}  // namespace

Value regrouped(Value x, const Shape& from, const Shape& to) {
  Shape spread = x->shape, shape;
  for (size_t i = 0, j = 0; i < from.size() || j < to.size();) {
    const auto [own, other] = first_runs(std::span(from).subspan(i), std::span(to).subspan(j));
    const std::span<Dim> run = std::span(spread).subspan(i, own);
    if (own == 1 && other == 1) {
      shape.push_back(run.front());
    } else if (element_count(run) == 1) {
      shape.insert(shape.end(), other, 1);
    } else {
      std::ranges::copy(std::span(from).subspan(i, own), run.begin());
      std::ranges::copy(std::span(to).subspan(j, other), std::back_inserter(shape));
    }
    i += own;
    j += other;
  }
  return reshape(broadcast(x, spread), shape);
}

Value settled(Value number) { return settled(number, 0); }

Value Compactor::compact(Value x, int depth) {
  if (const auto found = known_.find(x); found != known_.end()) return found->second;
  if (depth == kMostDepth || element_count(x->shape) == 0) return x;
  const InPlaceOf place(x);
  Value result = x;
  if (element_count(x->shape) == 1) {
    result = settled(x);
  } else if (x->constant && x->type == DType::Bool && assume_equal(x, 1)) {
    result = uniform(x, 1);
  } else if (x->is<graph::Map>() && !is_function(x, Op::Reinterpret)) {
    result = compact_function(x, depth + 1);
  } else if (x->is<graph::Broadcast, graph::Reshape, graph::Permute, graph::Slice>()) {
    result = compact_view(x, depth + 1);
  }
  return known_[x] = result;
}

Value Compactor::compact_function(Value x, int depth) {
  // A mask that lets every query see is written as "its position is at least 0".
  if (is_function(x, Op::Less) && is_position(x->inputs[0]) && assume_equal(x->inputs[1], 0)) return uniform(x, 0);
  std::vector<Value> inputs;
  for (const Value input : x->inputs) {
    const Value own = compact(input, depth);
    inputs.push_back(is_function(x, Op::Select) ? as_mask_literal(own) : own);
  }
  if (inputs == x->inputs) return x;
  // An input that has become constant no longer keeps the result wide.
  const Value result = rebuild(x, std::move(inputs));
  return size_of(result->type) >= size_of(x->type) ? result : x;
}

Value Compactor::compact_view(Value x, int depth) {
  const Value source = x->inputs[0];
  const Value own = compact(source, depth);
  if (x->is<graph::Broadcast>()) return align(own, x->shape);
  if (own == source) return x;
  if (x->is<graph::Reshape>()) return regrouped(own, source->shape, x->shape);
  if (x->is<graph::Permute>()) return rebuild(x, {own});
  graph::Slice op = std::get<graph::Slice>(x->op);
  Shape shape = x->shape;
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (own->shape[axis] != 1) continue;
    op.starts[axis] = 0;
    op.steps[axis] = shape[axis] = 1;
  }
  return slice(own, op.starts, op.steps, shape);
}

}  // namespace trivet::passes
