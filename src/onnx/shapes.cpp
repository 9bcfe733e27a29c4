// Operators that read a shape, or give their elements a new one.
#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "graph/known_values.h"
#include "onnx/operators.h"
#include "onnx/runtime_axes.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"

namespace trivet::onnx {
namespace {

// For before any work on each axis, some of which is quadratic in their number.
void check_rank(size_t rank) {
  if (rank > graph::kMaxRank) fail("the result would have {} axes; the limit is {}", rank, graph::kMaxRank);
}

Value import_shape(NodeContext& node) {
  const Shape& shape = node.input(0)->shape;
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](const std::string& name, int64_t otherwise) {
    const int64_t given = node.attr(name, otherwise);
    return std::clamp<int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  const int64_t start = bound("start", 0);
  const int64_t end = std::max(start, bound("end", rank));
  return sizes(node.graph(), {shape.begin() + start, shape.begin() + end}, {end - start});
}

Value import_size(NodeContext& node) { return size_value(node.graph(), element_count(node.input(0)->shape)); }

// What is left of `x` for one more axis beside `others`.
Dim remaining_size(Value x, const Shape& others) {
  // Cancelling equal sizes first keeps a division by a symbol out of the result.
  Shape dividend = x->shape;
  Dim divisor = 1;
  for (const Dim& size : others) {
    if (const auto same = std::ranges::find(dividend, size); same != dividend.end()) {
      dividend.erase(same);
    } else {
      x->graph->require_at_most(1, size, "a size of -1 cannot be worked out beside a size of 0");
      divisor *= size;
    }
  }
  if (element_count(dividend).is_constant() && divisor.is_constant() && mod(element_count(dividend), divisor) != 0) {
    fail("the {} elements of {} cannot be divided into parts of {}", element_count(x->shape).to_string(),
         to_string(x->shape), to_string(others));
  }
  // Exact division stays symbolic only by the divisor itself, which the requirements keep positive.
  return floor_div(element_count(dividend), divisor);
}

// For a shape with entries that are read at run time, any of which may be a 0 or the -1.
Shape resolve_open_shape(Value x, const Shape& given, bool zero_copies) {
  graph::Graph& graph = *x->graph;
  const std::string problem = formatted("the new shape of a tensor of shape {} is not valid", to_string(x->shape));
  Shape shape;
  std::vector<Dim> is_rest;
  Dim rests = 0;
  for (int axis = 0; axis < given.size(); ++axis) {
    const Dim entry = as_size(graph, given[axis] + 1, problem) - 1;
    const Dim copies = zero_copies ? if_equal(entry, 0) : 0;
    if (axis >= x->rank()) graph.require_equal(copies, 0, problem);
    rests += is_rest.emplace_back(if_less(entry, 0));
    const Dim size = max(entry, 0) + is_rest.back() + (axis < x->rank() ? copies * x->shape[axis] : 0);
    shape.push_back(is_open(given[axis]) || !entry.is_constant() ? graph.define("size", size) : size);
  }
  graph.require_at_most(rests, 1, problem);
  graph.require_at_most(rests, element_count(shape), problem);
  const Dim rest =
      graph.define("rest", floor_div(element_count(x->shape), max(element_count(shape), 1)), {0, INT64_MAX});
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (is_rest[axis] != 0) shape[axis] = graph.define("size", select(is_rest[axis], rest, shape[axis]));
  }
  return shape;
}

Value import_reshape(NodeContext& node) {
  const Value x = node.input(0);
  const bool zero_copies = node.version() < 14 || !node.flag("allowzero");
  const Shape given = node.input_sizes(1);
  check_rank(given.size());
  if (std::ranges::count(given, Dim(-1)) > 1) fail("the shape {} has more than one -1", to_string(given));
  if (std::ranges::any_of(given, [](const Dim& size) { return !size.is_constant() && size.range().min < -1; })) {
    return reshape(x, resolve_open_shape(x, given, zero_copies));
  }

  Shape shape;
  for (int axis = 0; axis < given.size(); ++axis) {
    const Dim& size = given[axis];
    if (size == -1) continue;
    if (axis < x->rank() && (size == x->shape[axis] || (size == 0 && zero_copies))) {
      shape.push_back(x->shape[axis]);
      continue;
    }
    // A size that was computed from others is meant as it stands. Where a 0 would copy something else, the run fails.
    const Dim least = !zero_copies ? 0 : axis < x->rank() ? min(x->shape[axis], 1) : 1;
    node.graph().require_at_most(least, size,
                                 formatted("entry {} of the shape {} is not a valid size", axis, to_string(given)));
    shape.push_back(size);
  }
  if (const auto open = std::ranges::find(given, Dim(-1)); open != given.end()) {
    const Dim size = remaining_size(x, shape);
    shape.insert(shape.begin() + (open - given.begin()), size);
  }
  return reshape(x, shape);
}

Value import_flatten(NodeContext& node) {
  const Value x = node.input(0);
  const auto axis = node.attr<int64_t>("axis", 1);
  return ops::flatten(x, axis == x->rank() ? x->rank() : resolve_axis(axis, x->rank()));
}

Value import_squeeze(NodeContext& node) {
  const Value x = node.input(0);
  if (const std::optional<std::vector<Dim>> given = axes_attr_or_input(node, 13, 1); given && !given->empty()) {
    const AxisList listed(node.graph(), *given, x->rank());
    if (const std::optional<std::vector<int>> fixed = listed.fixed()) return ops::squeeze(x, *fixed);
    for (int axis = 0; axis < x->rank(); ++axis) {
      node.graph().require_equal(
          select(listed.has(axis), x->shape[axis], 1), 1,
          formatted("axis {} of {} must have size 1 to be removed", axis, node.describe_input(0)));
    }
    return reshape(x, listed.without(x->shape));
  }

  std::vector<int> axes;
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (x->shape[axis] == 1) {
      axes.push_back(axis);
    } else {
      node.graph().require_equal(
          if_equal(x->shape[axis], 1), 0,
          formatted(
              "axis {} of {} is 1, which would change the result's rank. Name the axes to remove, or fix that size.",
              axis, node.describe_input(0)));
    }
  }
  return ops::squeeze(x, axes);
}

Value import_unsqueeze(NodeContext& node) {
  const Value x = node.input(0);
  const std::optional<std::vector<Dim>> axes = axes_attr_or_input(node, 13, 1);
  if (!axes) fail("the axes are missing");
  const size_t rank = x->rank() + axes->size();
  check_rank(rank);
  return reshape(x, AxisList(node.graph(), *axes, static_cast<int>(rank)).with_ones(x->shape));
}

Shape shape_input(NodeContext& node, int index) {
  Shape shape = node.input_sizes(index);
  check_rank(shape.size());
  const std::string negative = formatted("the shape {} must not have a negative size", to_string(shape));
  for (Dim& size : shape) size = as_size(node.graph(), size, negative);
  return shape;
}

// Unlike NumPy's broadcast_to, a 1 in the shape keeps the input's size.
Value import_expand(NodeContext& node) {
  const Value x = node.input(0);
  return broadcast(x, broadcast_shapes(node.graph(), x->shape, shape_input(node, 1)));
}

Value import_tile(NodeContext& node) {
  Value x = node.input(0);
  const Shape repeats = shape_input(node, 1);
  if (repeats.size() != x->rank())
    fail("the repeats {} must list every axis of {}", to_string(repeats), node.describe_input(0));
  Shape copies;
  Shape tiled;
  std::vector<int> added;
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (repeats[axis] != 1) {
      added.push_back(static_cast<int>(copies.size()));
      copies.push_back(repeats[axis]);
    }
    copies.push_back(x->shape[axis]);
    tiled.push_back(repeats[axis] * x->shape[axis]);
  }
  return reshape(broadcast(ops::unsqueeze(x, added), copies), tiled);
}

Dim range_length(Value start, Value limit, Value delta) {
  graph::Graph& graph = *start->graph;
  const std::string problem = "the range is too long, or its step is 0";
  if (is_float(start->type)) {
    // Divided in FP64, as ONNX's shape inference does. A step of 0 gives an infinity, which is then too long.
    const Value steps = divide(cast(subtract(limit, start), DType::Float64), cast(delta, DType::Float64));
    const Dim length = max(sizes_of(cast(ops::ceiling(steps), DType::Int64)).front(), 0);
    graph.require_at_most(length, kLongestAxis, problem);
    return length.range().max > kLongestAxis ? graph.define("length", length) : length;
  }
  const Dim distance = sizes_of(limit).front() - sizes_of(start).front();
  const Dim step = sizes_of(delta).front();
  const Dim stride = max(step, -step);
  graph.require_at_most(1, stride, problem);
  Dim length = ceil_div(max(select(if_less(step, 0), -distance, distance), 0), max(stride, 1));
  if (step.is_constant() && !is_open(distance) && !is_open(-distance)) return length;
  graph.require_at_most(length, kLongestAxis, problem);
  return graph.define("length", length);
}

Value import_range(NodeContext& node) {
  std::vector<Value> bounds = uniform_inputs(node);
  if (bounds.size() != 3) fail("it takes a start, a limit and a step, but has {} inputs", bounds.size());
  for (int i = 0; i < 3; ++i) {
    if (element_count(bounds[i]->shape) != 1) fail("input {} must be a single value", node.describe_input(i));
    bounds[i] = reshape(bounds[i], {});
  }
  const Value positions = cast(iota(node.graph(), range_length(bounds[0], bounds[1], bounds[2])), bounds[0]->type);
  return add(multiply(positions, bounds[2]), bounds[0]);
}

Value import_constant_of_shape(NodeContext& node) {
  const std::optional<network::Array> value = node.optional_attr<network::Array>("value");
  if (value && value->data.size() != size_of(value->type)) {
    fail("the value {} must have one element", to_string(value->shape));
  }
  const Value fill =
      value ? literal(node.graph(), value->type, {}, value->data) : scalar(node.graph(), DType::Float32, 0);
  return broadcast(fill, shape_input(node, 0));
}

}  // namespace

Operators shape_operators() {
  return {
      {"ConstantOfShape", import_constant_of_shape},
      {"Expand", import_expand},
      {"Flatten", import_flatten},
      {"Range", import_range},
      {"Reshape", import_reshape},
      {"Shape", import_shape},
      {"Size", import_size},
      {"Squeeze", import_squeeze,
       "Without axes, it removes the sizes that are fixed at 1; a dynamic size must not be 1."},
      {"Tile", import_tile},
      {"Unsqueeze", import_unsqueeze},
  };
}

}  // namespace trivet::onnx
