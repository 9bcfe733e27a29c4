// Operators that put a border round a tensor.
#include "ops/padding.h"
#include "base/dtype.h"
#include "base/error.h"
#include "graph/known_values.h"
#include "onnx/operators.h"
#include "onnx/runtime_axes.h"
#include "ops/axes.h"

namespace trivet::onnx {
namespace {

Value pad_fill(NodeContext& node, Value x) {
  if (node.version() < 11) return scalar(node.graph(), x->type, node.attr("value", 0.0F));
  if (!node.optional_input(2)) return scalar(node.graph(), x->type, 0);
  const Value fill = input_like(node, 2, x);
  if (element_count(fill->shape) != 1) fail("the fill {} must be a single value", node.describe_input(2));
  // As a Literal, a zero can become a convolution's own padding.
  const std::optional<double> known = is_float(x->type) ? graph::known_scalar(fill) : std::nullopt;
  return known ? scalar(node.graph(), x->type, *known) : fill;
}

// The border repeats the axis in the way that the mode names.
Value extend_axis(Value x, int axis, const Dim& before, const Dim& after, const std::string& mode) {
  graph::Graph& graph = *x->graph;
  const Dim extent = x->shape[axis];
  graph.require_at_most(min(before + after, 1), extent,
                        formatted("axis {} of {} is empty, so it has nothing to repeat", axis, to_string(x->shape)));
  Value positions = subtract(iota(graph, before + extent + after, axis, x->rank()), size_value(graph, before));
  if (mode == "wrap") positions = ops::wrapped(positions, extent);
  if (mode == "reflect") positions = ops::reflected(positions, extent);
  return gather(x, {axis}, {positions});  // Clamping is what "edge" means.
}

Shape all_axes(Value x) {
  const std::vector<int> axes = ops::axis_range(0, x->rank());
  return {axes.begin(), axes.end()};
}

Value import_pad(NodeContext& node) {
  graph::Graph& graph = node.graph();
  Value x = node.input(0);
  const auto mode = node.attr<std::string>("mode", "constant");
  if (mode != "constant" && mode != "edge" && mode != "reflect" && mode != "wrap")
    fail(R"(the mode "{}" is not supported)", mode);
  Shape pads = node.version() < 11 ? to_shape(node.required_attr<Integers>("pads")) : node.input_sizes(1);
  const Shape axes = node.version() >= 18 && node.optional_input(3) ? node.input_sizes(3) : all_axes(x);
  if (pads.size() != 2 * axes.size())
    fail("pads {} must have two entries for each of {} axes", to_string(pads), axes.size());
  for (Dim& amount : pads) {
    if (!is_open(amount)) continue;
    graph.require_at_most(max(amount, -amount), kLongestAxis, "a pad is too long");
    amount = graph.define("pad", amount, {-kLongestAxis, kLongestAxis});
  }

  const AxisList listed(graph, axes, x->rank());
  const std::vector<Dim> before = listed.spread(std::span(pads).first(axes.size()), 0);
  const std::vector<Dim> after = listed.spread(std::span(pads).last(axes.size()), 0);
  const Value fill = pad_fill(node, x);
  if (mode == "constant") return pad(x, before, after, fill);
  for (int axis = 0; axis < x->rank(); ++axis) {
    x = slice_axis(x, axis, -min(before[axis], 0), x->shape[axis] + min(before[axis], 0) + min(after[axis], 0));
    const Dim first = max(before[axis], 0);
    const Dim last = max(after[axis], 0);
    if (first + last != 0) x = extend_axis(x, axis, first, last, mode);
  }
  return x;
}

Value import_center_crop_pad(NodeContext& node) {
  const Value x = node.input(0);
  const std::optional<Integers> given = node.optional_attr<Integers>("axes");
  const std::vector<int> axes = given ? resolve_axes(*given, x->rank()) : ops::axis_range(0, x->rank());
  const Shape sizes = node.input_sizes(1);
  if (sizes.size() != axes.size()) fail("the shape {} must have {} sizes", to_string(sizes), axes.size());

  std::vector<Dim> before(x->rank()), after(x->rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = as_size(node.graph(), sizes[i], "a size is negative") - x->shape[axes[i]];
    before[axes[i]] = floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2);
    after[axes[i]] = growth - before[axes[i]];
  }
  return pad(x, before, after, scalar(node.graph(), x->type, 0));
}

}  // namespace

Operators padding_operators() { return {{"CenterCropPad", import_center_crop_pad}, {"Pad", import_pad}}; }

}  // namespace trivet::onnx
