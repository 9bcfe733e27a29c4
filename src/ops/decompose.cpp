#include "ops/decompose.h"

#include <limits>

#include "base/dtype.h"
#include "base/error.h"
#include "graph/build.h"
#include "ops/axes.h"

namespace trivet::ops {
namespace {

template <class T>
std::vector<T> chain(std::initializer_list<std::vector<T>> parts) {
  std::vector<T> all;
  for (const std::vector<T>& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Shape after_channels(Value x) { return {x->shape.begin() + 2, x->shape.end()}; }

// [N, C, spatial...] becomes [N, C, positions..., taps...].
Value padded_windows(Value x, const std::vector<graph::WindowAxis>& axes, Value fill) {
  std::vector<Dim> before(2);
  std::vector<Dim> after(2);
  for (const graph::WindowAxis& axis : axes) {
    before.push_back(axis.pad_before);
    after.push_back(axis.pad_after);
  }
  return window(pad(x, before, after, fill), axes);
}

Value decompose_pool(Value anchor, const graph::Pool& pool) {
  const Value x = anchor->inputs[0];
  const Value taps = padded_windows(x, pool.axes, identity_of(pool.function, x));
  return reshape(reduce(pool.function, taps, axis_range(x->rank(), taps->rank())), anchor->shape);
}

Value operand_of(Value product, size_t index) {
  const Value operand = product->inputs[index];
  return is_narrow_operand(operand->type) ? cast(operand, product->type) : operand;
}

Value decompose_matmul(Value anchor) {
  const int rank = anchor->rank();
  const Value terms = multiply(unsqueeze(operand_of(anchor, 0), {rank}), unsqueeze(operand_of(anchor, 1), {rank - 2}));
  return reshape(reduce(loop::Op::Add, terms, {rank - 1}), anchor->shape);
}

// Multiplies over [N, positions..., taps..., channel in group, group, output in group]. A constant filter is stored in
// that order, so neighbouring output channels read neighbouring weights.
Value convolve(Value x, Value filter, const std::vector<graph::WindowAxis>& axes, int64_t groups, const Shape& result) {
  const int spatial = static_cast<int>(axes.size());
  const Dim depth = filter->shape[1];
  Value taps = padded_windows(x, axes, scalar_like(x, 0));
  taps = reshape(taps, chain<Dim>({{x->shape[0], groups, 1, depth}, after_channels(taps)}));
  taps = permute(taps, chain<int>({{0}, axis_range(4, taps->rank()), {3, 1, 2}}));
  filter = reshape(filter, chain<Dim>({{groups, floor_div(result[1], groups), depth}, after_channels(filter)}));
  filter = permute(filter, chain<int>({axis_range(3, filter->rank()), {2, 0, 1}}));

  const Value sums = reduce(loop::Op::Add, multiply(taps, filter), axis_range(1 + spatial, 2 + 2 * spatial));
  const Value channels_last = reshape(sums, chain<Dim>({{result[0]}, {result.begin() + 2, result.end()}, {result[1]}}));
  return permute(channels_last, chain<int>({{0, spatial + 1}, axis_range(1, spatial + 1)}));
}

Value decompose_conv(Value anchor, const graph::Conv& conv) {
  Value sum = nullptr;
  for (size_t term = 0; term < conv.windows.size(); ++term) {
    const Value part = convolve(operand_of(anchor, 2 * term), operand_of(anchor, 2 * term + 1), conv.windows[term],
                                conv.groups, anchor->shape);
    sum = sum == nullptr ? part : add(sum, part);
  }
  return sum;
}

Value decompose_softmax(Value x, int axis) {
  // Subtracting the maximum keeps exp from overflowing.
  const Value shifted = subtract(x, cast(reduce(loop::Op::Max, x, {axis}), widened(x->type)));
  const Value powers = graph::map(loop::Op::Exp, {shifted});
  return divide(powers, reduce(loop::Op::Add, powers, {axis}));
}

}  // namespace

Value identity_of(loop::Op function, Value like) {
  if (function == loop::Op::Add || function == loop::Op::Mul)
    return scalar_like(like, function == loop::Op::Mul ? 1 : 0);
  const bool lowest = function == loop::Op::Max;
  if (is_float(like->type)) return scalar_like(like, std::numeric_limits<double>::infinity() * (lowest ? -1 : 1));
  const auto [least, most] = integer_limits(like->type);
  if (bits_of(like->type) < 64) return scalar_like(like, static_cast<double>(lowest ? least : most));
  return cast(size_value(*like->graph, lowest ? least : most), like->type);
}

Value decompose(Value anchor) {
  if (const auto* pool = anchor->as<graph::Pool>()) return decompose_pool(anchor, *pool);
  if (const auto* conv = anchor->as<graph::Conv>()) return decompose_conv(anchor, *conv);
  if (const auto* softmax = anchor->as<graph::Softmax>()) return decompose_softmax(anchor->inputs[0], softmax->axis);
  if (anchor->is<graph::MatMul>()) return decompose_matmul(anchor);
  fail("{} is not an anchor", to_string(anchor->op));
}

}  // namespace trivet::ops
