#include "ops/attention.h"

#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "base/text.h"
#include "ops/axes.h"
#include "ops/elementwise.h"

namespace trivet::ops {

using loop::Op;

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// The mildest bias that models use to mean "never".
constexpr double kMaskingBias = -10000;

void check_shapes(Value queries, Value keys, Value values) {
  graph::Graph& graph = *queries->graph;
  const std::string all = formatted("as [batch, heads, tokens, features], the queries {}, keys {} and values {}",
                                    to_string(queries->shape), to_string(keys->shape), to_string(values->shape));
  graph.require_equal(queries->shape[0], keys->shape[0], all + " differ in their batch");
  graph.require_equal(queries->shape[3], keys->shape[3],
                      all + " do not fit: queries and keys differ in their features");
  for (int axis = 0; axis < 3; ++axis) {
    graph.require_equal(keys->shape[axis], values->shape[axis], all + " do not fit: each key needs one value");
  }
  graph.require_at_most(1, keys->shape[1], all + " have no heads");
  graph.require_equal(mod(queries->shape[1], max(keys->shape[1], 1)), 0,
                      all + " do not fit: the queries' heads must be a multiple of the keys'");
}

// The heads of `a` that share one of `b` become further rows, so `b` is not copied.
Value grouped_matmul(Value a, Value b) {
  const Shape& shape = a->shape;
  const Dim rows = shape[1] == b->shape[1] ? shape[2] : floor_div(shape[1], max(b->shape[1], 1)) * shape[2];
  const Value right = reshape(b, {shape[0], b->shape[1], shape[3], b->shape[3]});
  const Value product = matmul(reshape(a, {shape[0], b->shape[1], rows, shape[3]}), right);
  return reshape(product, {shape[0], shape[1], shape[2], b->shape[3]});
}

Value scale_queries(Value queries, std::optional<double> scale) {
  const Dim& features = queries->shape[3];
  if (scale) return affine(queries, *scale);
  if (features.is_constant()) return affine(queries, 1 / std::sqrt(static_cast<double>(features.value())));
  const Value count = cast(size_value(*queries->graph, features), widened(queries->type));
  return cast(divide(queries, graph::map(Op::Sqrt, {count})), queries->type);
}

// Every second feature.
Value alternate(Value x, int first, const Dim& count) {
  std::vector<Dim> starts(x->rank()), steps(x->rank(), 1);
  Shape shape = x->shape;
  starts.back() = first;
  steps.back() = 2;
  shape.back() = count;
  return slice(x, starts, steps, shape);
}

}  // namespace

Value split_heads(Value x, const Dim& heads) {
  const Dim features = floor_div(x->shape[2], max(heads, 1));
  x->graph->require_equal(
      features * heads, x->shape[2],
      formatted("the last axis of {} does not divide into {} heads", to_string(x->shape), heads.to_string()));
  return permute(reshape(x, {x->shape[0], x->shape[1], heads, features}), {0, 2, 1, 3});
}

Value merge_heads(Value x) {
  return reshape(permute(x, {0, 2, 1, 3}), {x->shape[0], x->shape[2], x->shape[1] * x->shape[3]});
}

Value causal_mask(graph::Graph& graph, const Dim& queries, const Dim& keys, const Dim& past) {
  return less(iota(graph, keys, 1, 2), add(iota(graph, queries, 0, 2), size_value(graph, past + 1)));
}

Attended attention(Value queries, Value keys, Value values, const Attention& options) {
  check_shapes(queries, keys, values);
  const DType type = widened(queries->type);
  const Value never = scalar(*queries->graph, type, -kInfinity);
  Attended result;
  // Scaling first keeps a product of FP16 from overflowing.
  result.scores = cast(grouped_matmul(scale_queries(queries, options.scale), permute(keys, {0, 1, 3, 2})), type);
  const Shape& shape = result.scores->shape;
  const Value bias = options.bias ? cast(align(options.bias, shape), type) : nullptr;
  const Value allowed = options.allowed ? align(options.allowed, shape) : nullptr;
  const auto restricted = [&](Value x) { return allowed ? where(allowed, x, never) : x; };

  const Value biased = bias ? add(result.scores, bias) : result.scores;
  result.masked = result.capped = restricted(biased);
  if (options.cap > 0) {
    // The cap must not bring back what a mask has ruled out.
    const Value capped = affine(graph::map(Op::Tanh, {affine(biased, 1 / options.cap)}), options.cap);
    result.capped = restricted(bias ? where(less(scalar_like(bias, kMaskingBias), bias), capped, biased) : capped);
  }
  result.probabilities = softmax(result.capped, 3);
  if (bias || allowed) {
    const Value blind = equal(reduce(Op::Max, result.capped, {3}), never);
    result.probabilities = where(blind, scalar_like(never, 0), result.probabilities);
  }
  result.y = cast(grouped_matmul(cast(result.probabilities, values->type), values), queries->type);
  return result;
}

Value rotate_pairs(Value x, Value cosines, Value sines, bool neighbours) {
  const int last = x->rank() - 1;
  const Dim& pairs = cosines->shape.back();
  x->graph->require_at_most(pairs * 2, x->shape[last],
                            formatted("a head of {} features does not have {} pairs to rotate",
                                      x->shape[last].to_string(), pairs.to_string()));
  const Value a = neighbours ? alternate(x, 0, pairs) : slice_axis(x, last, 0, pairs);
  const Value b = neighbours ? alternate(x, 1, pairs) : slice_axis(x, last, pairs, pairs);
  cosines = align(cosines, a->shape);
  sines = align(sines, a->shape);
  std::vector<Value> parts = {subtract(multiply(a, cosines), multiply(b, sines)),
                              add(multiply(a, sines), multiply(b, cosines))};
  if (neighbours) {
    Shape shape = a->shape;
    shape.back() *= 2;
    parts = {
        reshape(graph::concat({unsqueeze(parts[0], {last + 1}), unsqueeze(parts[1], {last + 1})}, last + 1), shape)};
  }
  if (const Dim rest = x->shape[last] - pairs * 2; rest != 0) parts.push_back(slice_axis(x, last, pairs * 2, rest));
  return reshape(concat(parts, last), x->shape);
}

}  // namespace trivet::ops
