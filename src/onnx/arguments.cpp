#include "onnx/arguments.h"

#include <algorithm>

#include "base/dtype.h"
#include "graph/known_values.h"

namespace trivet::onnx {

int64_t count_attr(NodeContext& node, const std::string& name, std::optional<int64_t> otherwise) {
  const int64_t count = otherwise ? node.attr(name, *otherwise) : node.required_attr<int64_t>(name);
  if (count < 1 || count > INT32_MAX) fail("{} is {}, but must be from 1 to {}", name, count, INT32_MAX);
  return count;
}

DType type_attr(NodeContext& node, const std::string& name, DType otherwise) {
  const auto number = node.attr(name, static_cast<int64_t>(otherwise));
  if (const std::optional<DType> type = dtype_from_number(number)) return *type;
  fail("{} is {}, which is no supported element type", name, number);
}

// The upper bound keeps products of two of them inside 64 bits.
void check_window_list(const std::string& name, const Integers& values, size_t count, int64_t least) {
  if (values.size() != count) fail("{} {} must have {} entries for this input", name, to_string(values), count);
  if (std::ranges::any_of(values, [&](int64_t value) { return value < least || value > INT32_MAX; })) {
    fail("each of {} {} must be from {} to {}", name, to_string(values), least, INT32_MAX);
  }
}

Integers window_list(NodeContext& node, const std::string& name, size_t count, int64_t least) {
  Integers values = node.attr(name, Integers(count, least));
  check_window_list(name, values, count, least);
  return values;
}

Value input_of_rank(NodeContext& node, int index, int rank) {
  const Value x = node.input(index);
  if (x->rank() != rank)
    fail("input {} must have {} {}", node.describe_input(index), rank, rank == 1 ? "axis" : "axes");
  return x;
}

Value input_of_least_rank(NodeContext& node, int index, int rank) {
  const Value x = node.input(index);
  if (x->rank() < rank)
    fail("input {} must have at least {} {}", node.describe_input(index), rank, rank == 1 ? "axis" : "axes");
  return x;
}

Value floats_of_least_rank(NodeContext& node, int index, int rank) {
  float_input(node, index);
  return input_of_least_rank(node, index, rank);
}

Value input_of_shape(NodeContext& node, int index, const Shape& shape) {
  const Value x = node.input(index);
  const std::string misfit = formatted("input {} must have the shape {}", node.describe_input(index), to_string(shape));
  if (x->shape.size() != shape.size()) fail("{}", misfit);
  for (size_t axis = 0; axis < shape.size(); ++axis) node.graph().require_equal(x->shape[axis], shape[axis], misfit);
  return reshape(x, shape);
}

Value input_of_shape(NodeContext& node, int index, const Shape& shape, Value other) {
  input_like(node, index, other);
  return input_of_shape(node, index, shape);
}

Value integer_input(NodeContext& node, int index) {
  const Value x = node.input(index);
  if (is_float(x->type)) fail("input {} must hold integers, not {}", node.describe_input(index), name_of(x->type));
  return cast(x, DType::Int64);
}

Shape sizes_input(NodeContext& node, int index, int64_t count, int64_t least) {
  Shape sizes = node.input_sizes(index);
  const std::string input = node.describe_input(index);
  if (std::ssize(sizes) != count) fail("input {} must hold {} sizes", input, count);
  if (sizes.size() > graph::kMaxRank) fail("input {} lists {} axes; the limit is {}", input, count, graph::kMaxRank);
  const std::string problem = formatted("each size in input {} must be from {} to {}", input, least, kLongestAxis);
  for (Dim& size : sizes) {
    if (size.range().min >= least && !size.is_constant()) continue;
    node.graph().require_at_most(least, size, problem);
    node.graph().require_at_most(size, kLongestAxis, problem);
    size = node.graph().define("size", size, {least, kLongestAxis});
  }
  return sizes;
}

Value single_input(NodeContext& node, int index) {
  const Value x = node.input(index);
  node.graph().require_equal(element_count(x->shape), 1,
                             formatted("input {} must be a single value", node.describe_input(index)));
  return reshape(x, {});
}

Dim single_integer(NodeContext& node, int index) { return sizes_of(cast(single_input(node, index), DType::Int64))[0]; }

Dim single_size(NodeContext& node, int index, const std::string& what, Range range) {
  return size_within(node.graph(), single_integer(node, index), what, range);
}

Dim size_within(graph::Graph& graph, const Dim& size, const std::string& what, Range range) {
  const std::string message =
      formatted("{} is {}, but must be from {} to {}", what, size.to_string(), range.min, range.max);
  graph.require_at_most(range.min, size, message);
  graph.require_at_most(size, range.max, message);
  return graph.define(what, size, range);
}

Dim divide_evenly(NodeContext& node, const Dim& size, const Dim& parts, std::string_view what) {
  Dim each = floor_div(size, max(parts, 1));
  node.graph().require_equal(
      each * parts, size,
      formatted("{} {} do not divide into {} equal parts", size.to_string(), what, parts.to_string()));
  return each;
}

Value is_index(Value positions, const Dim& count) {
  return both(less(scalar_like(positions, -1), positions), less(positions, size_value(*positions->graph, count)));
}

}  // namespace trivet::onnx
