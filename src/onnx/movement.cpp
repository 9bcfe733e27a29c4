// Operators that pick, join and rearrange elements.
#include <algorithm>

#include "base/error.h"
#include "onnx/operators.h"
#include "onnx/runtime_axes.h"
#include "ops/axes.h"

namespace trivet::onnx {
namespace {

Value import_transpose(NodeContext& node) {
  const Value x = node.input(0);
  Integers reversed;
  for (int axis = x->rank() - 1; axis >= 0; --axis) reversed.push_back(axis);
  const Integers order = node.attr("perm", reversed);
  if (order.size() != x->rank()) fail("perm {} must list every axis of {}", to_string(order), node.describe_input(0));
  return permute(x, resolve_axes(order, x->rank()));
}

Value import_concat(NodeContext& node) {
  const std::vector<Value> parts = uniform_inputs(node);
  return concat(parts, resolve_axis(node.required_attr<int64_t>("axis"), parts[0]->rank()));
}

std::vector<Dim> split_sizes(NodeContext& node, const Dim& extent) {
  if (node.version() < 13) {
    if (const auto sizes = node.optional_attr<Integers>("split")) return to_shape(*sizes);
  } else if (node.optional_input(1)) {
    return node.input_sizes(1);
  }
  const int64_t count = node.output_count();
  std::vector<Dim> sizes(count, ceil_div(extent, count));
  // PyTorch leaves the attribute in when it converts a model to an older opset.
  if (node.version() >= 18 || node.optional_attr<int64_t>("num_outputs")) {
    if (node.attr("num_outputs", count) != count) fail("num_outputs is not the node's number of outputs, {}", count);
    sizes.back() = extent - sizes[0] * (count - 1);
  }
  return sizes;
}

Value import_split(NodeContext& node) {
  const Value x = node.input(0);
  const int axis = resolve_axis(node.attr<int64_t>("axis", 0), x->rank());
  std::vector<Dim> sizes = split_sizes(node, x->shape[axis]);
  if (sizes.size() != node.output_count()) fail("there are {} sizes for {} outputs", sizes.size(), node.output_count());

  const std::string misfit =
      formatted("axis {} of {} cannot be split as {}", axis, node.describe_input(0), to_string(sizes));
  std::vector<Dim> starts = {0};
  for (Dim& size : sizes) {
    size = as_size(node.graph(), size, misfit);
    starts.push_back(starts.back() + size);
  }
  node.graph().require_equal(starts.back(), x->shape[axis], misfit);
  for (int i = 1; i < sizes.size(); ++i) node.set_output(i, slice_axis(x, axis, starts[i], sizes[i]));
  return slice_axis(x, axis, 0, sizes[0]);
}

// Exporters write the limits of int64 for "all the way", and arithmetic on those would overflow.
constexpr int64_t kFar = 2 * kLongestAxis;

Dim within_reach(graph::Graph& graph, const Dim& number) {
  if (!number.is_constant() && !is_open(number)) return number;
  return graph.define("position", min(max(number, -kFar), kFar), {-kFar, kFar});
}

// A negative position counts from the end.
Dim from_start(graph::Graph& graph, const Dim& position, const Dim& extent) {
  if (position.is_constant()) {
    // As near as makes no difference, so that the result's range shows what it is.
    const int64_t far = std::min(extent.range().max, kLongestAxis) + 1;
    const int64_t near = std::clamp(position.value(), -far, far);
    return near < 0 ? extent + near : near;
  }
  if (provably_less(position, 0)) return position + extent;
  if (provably_at_most(0, position)) return position;
  return graph.define("position", position + if_less(position, 0) * extent, {INT64_MIN, INT64_MAX});
}

// Keeps a chain of slices from growing its sizes without bound.
Dim shortened(graph::Graph& graph, const Dim& size) {
  constexpr size_t kMostSymbols = 6;
  std::vector<int> symbols;
  size.list_symbols(symbols);
  return symbols.size() > kMostSymbols ? graph.define("sliced", size) : size;
}

struct Stretch {
  Dim start, count, step = 1;
};

Stretch directed_stretch(const Dim& extent, const Dim& from, const Dim& to, bool forwards, const Dim& stride) {
  const Dim last = forwards ? extent : extent - 1;
  const Dim first = from == last ? last : min(max(from, 0), last);
  // In this form a dynamic extent seldom appears twice, which would double the expression with each slice of a slice.
  const Dim distance = forwards ? min(min(to, extent) - from, min(to, extent)) : min(first - to, first + 1);
  return {first, ceil_div(max(distance, 0), stride)};
}

Stretch clamped_stretch(graph::Graph& graph, const Dim& extent, const Dim& start, const Dim& end, const Dim& step) {
  const Dim from = from_start(graph, start, extent);
  const Dim to = from_start(graph, end, extent);
  if (step.is_constant()) {
    const Stretch stretch = directed_stretch(extent, from, to, step.value() > 0, std::abs(step.value()));
    if (stretch.count == 0) return {0, 0};
    return {stretch.start, shortened(graph, stretch.count), stretch.count.range().max <= 1 ? 1 : step};
  }
  const Dim stride = graph.define("stride", max(max(step, -step), 1), {1, kFar});
  const Stretch up = directed_stretch(extent, from, to, true, stride);
  const Stretch down = directed_stretch(extent, from, to, false, stride);
  const Dim rises = graph.define("rises", if_less(0, step));
  return {graph.define("start", max(select(rises, up.start, down.start), 0)),
          graph.define("sliced", select(rises, up.count, down.count), {0, extent.range().max}), step};
}

Value import_slice(NodeContext& node) {
  graph::Graph& graph = node.graph();
  const Value x = node.input(0);
  const bool has_attributes = node.version() < 10;
  Shape starts = has_attributes ? to_shape(node.required_attr<Integers>("starts")) : node.input_sizes(1);
  Shape ends = has_attributes ? to_shape(node.required_attr<Integers>("ends")) : node.input_sizes(2);
  const std::vector<int> leading = ops::axis_range(0, static_cast<int>(starts.size()));
  const Shape axes = axes_attr_or_input(node, 10, 3).value_or(Shape(leading.begin(), leading.end()));
  Shape steps = !has_attributes && node.optional_input(4) ? node.input_sizes(4) : Shape(axes.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    fail("starts, ends, axes and steps must be equally long");
  }
  for (Shape* list : {&starts, &ends, &steps}) {
    for (Dim& number : *list) number = within_reach(graph, number);
  }
  for (const Dim& step : steps) graph.require_equal(if_equal(step, 0), 0, "a step is 0");

  const AxisList listed(graph, axes, x->rank());
  starts = listed.spread(starts, 0);
  ends = listed.spread(ends, kFar);
  steps = listed.spread(steps, 1);
  Shape shape = x->shape;
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (listed.has(axis) == 0) continue;
    const Stretch stretch = clamped_stretch(graph, x->shape[axis], starts[axis], ends[axis], steps[axis]);
    std::tie(starts[axis], shape[axis], steps[axis]) = std::tie(stretch.start, stretch.count, stretch.step);
  }
  return slice(x, starts, steps, shape);
}

}  // namespace

Operators movement_operators() {
  return {
      {"Concat", import_concat},
      {"Slice", import_slice},
      {"Split", import_split, "num_outputs is obeyed before opset 18 too, since PyTorch writes it there."},
      {"Transpose", import_transpose},
  };
}

}  // namespace trivet::onnx
