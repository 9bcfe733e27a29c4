#include "ops/statistics.h"

#include "base/dtype.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/elementwise.h"

namespace trivet::ops {

using graph::WindowAxis;
using loop::Op;

namespace {

Value inverse_deviation(Value variance, float epsilon) {
  return reciprocal(graph::map(Op::Sqrt, {affine(variance, 1, epsilon)}));
}

Value norm_terms(Value x, double p) { return power(graph::map(Op::Abs, {promote(x)}), p); }

Value norm_of_sum(Value sum, double p) { return p == 2 ? graph::map(Op::Sqrt, {sum}) : power(sum, 1 / p); }

Dim reduced_count(Value x, const std::vector<int>& axes) {
  Dim count = 1;
  for (const int axis : axes) count *= x->shape[axis];
  return count;
}

// How many counted elements each window has, or null if every window is full.
Value window_counts(Value x, const std::vector<WindowAxis>& axes, const std::vector<WindowAxis>& counted) {
  Shape shape = {1, 1};
  std::vector<WindowAxis> over_counted = axes;
  bool all_full = true;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim extent = x->shape[2 + i] + counted[i].pad_before + counted[i].pad_after;
    WindowAxis& axis = over_counted[i];
    axis.pad_before = axis.pad_before - counted[i].pad_before;
    axis.pad_after = axis.pad_after - counted[i].pad_after;
    const Dim last_end = (axis.positions(extent) - 1) * axis.stride + axis.span();
    all_full =
        all_full && axis.pad_before == 0 && (provably_at_most(axis.pad_after, 0) || provably_at_most(last_end, extent));
    shape.push_back(extent);
  }
  return all_full ? nullptr : pool(Op::Add, broadcast(scalar_like(x, 1), shape), over_counted);
}

}  // namespace

Value reduce_axes(Op function, Value x, const std::vector<int>& axes) {
  return cast(reduce(function, x, axes), x->type);
}

Value mean(Value x, const std::vector<int>& axes) {
  const Dim count = reduced_count(x, axes);
  // The sum of narrow integers need not fit their type.
  const Value sum = reduce(Op::Add, is_float(x->type) || bits_of(x->type) == 64 ? x : cast(x, DType::Int64), axes);
  if (!is_float(x->type)) {
    x->graph->require_at_most(1, count, "the mean of no integers is not supported");
  } else if (count.is_constant()) {
    return cast(affine(sum, 1.0 / static_cast<double>(count.value())), x->type);
  }
  return cast(divide(sum, cast(sizes(*x->graph, {count}, {}), sum->type)), x->type);
}

std::vector<WindowAxis> with_partial_windows(std::vector<WindowAxis> axes) {
  for (WindowAxis& axis : axes) axis.pad_after = min(axis.pad_after + axis.stride - 1, axis.span() - 1);
  return axes;
}

Value average_pool(Value x, const std::vector<WindowAxis>& axes, const std::vector<WindowAxis>& counted) {
  const Value sums = pool(Op::Add, x, axes);
  if (const Value counts = window_counts(x, axes, counted)) return cast(multiply(sums, reciprocal(counts)), x->type);
  double taps = 1;
  for (const WindowAxis& axis : axes) taps *= static_cast<double>(axis.size);
  return cast(affine(sums, 1 / taps), x->type);
}

Value log_softmax(Value x, int axis) {
  const Value shifted = subtract(promote(x), reduce(Op::Max, promote(x), {axis}));
  const Value total = reduce(Op::Add, graph::map(Op::Exp, {shifted}), {axis});
  return cast(subtract(shifted, graph::map(Op::Log, {total})), x->type);
}

Value lp_norm(Value x, const std::vector<int>& axes, double p) {
  return cast(norm_of_sum(reduce(Op::Add, norm_terms(x, p), axes), p), x->type);
}

Value lp_pool(Value x, const std::vector<WindowAxis>& axes, double p) {
  return cast(norm_of_sum(pool(Op::Add, norm_terms(x, p), axes), p), x->type);
}

Value max_pool_positions(Value x, const std::vector<WindowAxis>& axes, Value largest) {
  std::vector<Dim> before(2), after(2);
  for (const WindowAxis& axis : axes) {
    before.push_back(axis.pad_before);
    after.push_back(axis.pad_after);
  }
  Shape plane = x->shape;
  plane[0] = plane[1] = 1;
  const Value nowhere = size_value(*x->graph, element_count(plane));
  const Value positions =
      window(pad(reshape(iota(*x->graph, element_count(plane)), plane), before, after, nowhere), axes);
  const Value elements = window(pad(x, before, after, scalar_like(x, 0)), axes);
  const std::vector<int> taps = axis_range(x->rank(), elements->rank());
  // A NaN is the largest, though it equals nothing.
  const Value found = either(equal(elements, unsqueeze(largest, taps)), is_nan(elements));
  return squeeze(reduce(Op::Min, where(found, positions, nowhere), taps), taps);
}

Standardized standardize(Value x, const std::vector<int>& axes, float epsilon) {
  const Value center = mean(promote(x), axes);
  Standardized result = standardize_about_zero(subtract(promote(x), center), axes, epsilon);
  result.mean = center;
  return result;
}

Standardized standardize_about_zero(Value x, const std::vector<int>& axes, float epsilon) {
  const Value variance = mean(power(promote(x), 2), axes);
  const Value factor = inverse_deviation(variance, epsilon);
  return {multiply(promote(x), factor), broadcast(scalar_like(x, 0), variance->shape), variance, factor};
}

// As exporters write it, so that passes::ungroup_channels has one form to find.
Value standardize_groups(Value x, int64_t groups, float epsilon) {
  const Dim members = floor_div(x->shape[1], groups) * element_count(std::span(x->shape).subspan(2));
  return reshape(standardize(reshape(x, {x->shape[0], groups, members}), {2}, epsilon).x, x->shape);
}

Value standardize_channels(Value x, float epsilon) {
  const bool is_image = x->rank() >= 4 && x->shape[1].is_constant() && x->shape[1] != 0;
  return is_image ? standardize_groups(x, x->shape[1].value(), epsilon)
                  : standardize(x, axis_range(2, x->rank()), epsilon).x;
}

// One product and one sum with constants, which is the form that folds into a convolution.
Value batch_norm(Value x, const BatchNorm& norm) {
  const auto wide = [&](Value parameter) { return cast(parameter, widened(x->type)); };
  const Value deviation = graph::map(Op::Sqrt, {affine(wide(norm.variance), 1, norm.epsilon)});
  const Value factor = divide(wide(norm.scale), deviation);
  const Value offset = subtract(wide(norm.bias), multiply(wide(norm.mean), factor));
  return cast(add(multiply(x, factor), offset), x->type);
}

Value local_response_norm(Value x, const ResponseNorm& norm) {
  // Windows slide along the last axis, so the channels change places with it for a while.
  const int last = x->rank() - 1;
  std::vector<int> swapped = axis_range(0, x->rank());
  std::swap(swapped[1], swapped[last]);
  const Value squares = permute(power(promote(x), 2), swapped);

  std::vector<Dim> before(x->rank()), after(x->rank());
  before[last] = (norm.size - 1) / 2;
  after[last] = norm.size / 2;
  const Value taps = window(pad(squares, before, after, scalar_like(x, 0)), {{.size = norm.size}});
  const Value sums = permute(reshape(reduce(Op::Add, taps, {last + 1}), squares->shape), swapped);
  const Value base = affine(sums, norm.alpha / static_cast<double>(norm.size), norm.bias);
  return cast(multiply(x, power(base, -norm.beta)), x->type);
}

}  // namespace trivet::ops
