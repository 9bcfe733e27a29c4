// Layers that take or give indices.
#include "ops/indexing.h"

#include <cmath>

#include "layers/arguments.h"
#include "ops/axes.h"
#include "ops/ordering.h"
#include "ops/selection.h"

namespace trivet::layers {
namespace {

using nvinfer1::GatherMode;

DType indices_type(NodeContext& node) {
  const DType type = type_setting(node, "indices_type");
  if (type != DType::Int32 && type != DType::Int64)
    fail("indices_type is {}, but must be int32 or int64", name_of(type));
  return type;
}

Value zero_unless(Value is_found, Value y) { return where(is_found, y, scalar(*y->graph, y->type, 0)); }

// The first `shared` axes of the indices go with those of `x`, and the rest take the place of `axis`.
Value gather_on_axis(Value x, int axis, Value indices, int shared) {
  const Dim extent = x->shape[axis];
  const int picked = indices->rank() - shared;
  x = ops::unsqueeze(x, ops::axis_range(axis, axis + picked));
  const int read = axis + picked;
  indices = ops::unsqueeze(ops::unsqueeze(indices, ops::axis_range(shared, axis)), ops::axis_range(read, x->rank()));
  const Value positions = ops::from_start(indices, size_value(*x->graph, extent));
  return ops::squeeze(zero_unless(onnx::is_index(positions, extent), gather(x, {read}, {positions})), {read});
}

Value gather_elements(NodeContext& node, Value x, int axis, Value indices) {
  check_equal_ranks(node);
  for (int other = 0; other < x->rank(); ++other) {
    if (other == axis) continue;
    node.graph().require_at_most(indices->shape[other], x->shape[other],
                                 formatted("the indices {} may be longer than {} only on the axis that is gathered",
                                           node.describe_input(1), node.describe_input(0)));
  }
  const Value positions = ops::from_start(indices, size_value(node.graph(), x->shape[axis]));
  return zero_unless(onnx::is_index(positions, x->shape[axis]), ops::gather_elements(x, axis, positions));
}

Value gather_slices(NodeContext& node, Value x, Value indices, int shared) {
  const Dim depth = indices->rank() > shared ? indices->shape.back() : 0;
  if (!depth.is_constant() || depth.value() < 1 || depth.value() > x->rank() - shared) {
    fail("the last dimension of the indices {} must have a fixed size from 1 to {}", node.describe_input(1),
         x->rank() - shared);
  }
  const auto first = x->shape.begin() + shared;
  const Value extents = sizes(node.graph(), {first, first + depth.value()}, {depth});
  const Value positions = ops::from_start(indices, extents);
  const Value y = ops::gather_slices(x, positions, shared);
  const int last = indices->rank() - 1;
  const Value fits = both(less(scalar_like(positions, -1), positions), less(positions, extents));
  const Value all_fit = ops::squeeze(reduce(loop::Op::Min, cast(fits, DType::Int32), {last}), {last});
  return zero_unless(cast(ops::unsqueeze(all_fit, ops::axis_range(last, y->rank())), DType::Bool), y);
}

// An index that is out of range gives 0.
Value expand_gather(NodeContext& node) {
  const Value x = node.input(0);
  const Value indices = onnx::integer_input(node, 1);
  const auto mode = choice<GatherMode>(node, "mode");
  const int hidden = batch_axes(node);
  const int64_t most = mode == GatherMode::kELEMENT ? 0 : std::min(x->rank() - 1, indices->rank()) - hidden;
  const int shared =
      hidden + static_cast<int>(setting_below(node, "num_elementwise_dims", std::max<int64_t>(most, 0) + 1));
  if (mode == GatherMode::kND) return gather_slices(node, x, indices, shared);
  const int axis = graph_axis(node, node.required_attr<int64_t>("axis"), x->rank());
  if (mode == GatherMode::kELEMENT) {
    const std::vector<Value> batched = with_one_batch(node, {x, indices});
    return gather_elements(node, batched[0], axis, batched[1]);
  }
  if (axis < shared) fail("axis must be at least num_elementwise_dims");
  return gather_on_axis(x, axis, indices, shared);
}

Value expand_scatter(NodeContext& node) {
  if (choice<nvinfer1::ScatterMode>(node, "mode") == nvinfer1::ScatterMode::kND) {
    return as_onnx(node, "ScatterND", {node.input(0), node.input(1), node.input(2)});
  }
  const std::vector<Value> x = with_one_batch(node, node.all_inputs());
  return as_onnx(node, "ScatterElements", {x[0], x[1], x[2]},
                 {{"axis", graph_axis(node, node.required_attr<int64_t>("axis"), x[0]->rank())}});
}

Value expand_one_hot(NodeContext& node) {
  const Value indices = onnx::integer_input(node, 0);
  const Value values = node.input(1);
  return as_onnx(node, "OneHot", {indices, {node.input(2), 2}, {reshape(values, {element_count(values->shape)}), 1}},
                 {{"axis", graph_axis(node, node.required_attr<int64_t>("axis"), indices->rank() + 1)}});
}

Value expand_top_k(NodeContext& node) {
  const Value x = node.input(0);
  const Value k = node.has_input(1) ? node.input(1) : size_value(node.graph(), node.required_attr<int64_t>("k"));
  const bool largest = choice<nvinfer1::TopKOperation>(node, "op") == nvinfer1::TopKOperation::kMAX;
  const std::vector<Value> results =
      onnx_results(node, "TopK", {x, k}, {{"axis", single_axis(node, x)}, {"largest", largest}});
  node.set_output(1, cast(results[1], indices_type(node)));
  return results[0];
}

Value expand_non_zero(NodeContext& node) { return cast(ops::nonzero(node.input(0)), indices_type(node)); }

// With -infinity in place of all but the best `limit` of each image.
Value best_scores(Value scores, int64_t limit) {
  const Value rows = ops::flatten(scores, 1);
  if (provably_at_most(rows->shape[1], limit)) return scores;
  const Value best = ops::top_positions(rows, 1, min(rows->shape[1], limit), true);
  const Value none = broadcast(scalar_like(rows, -INFINITY), rows->shape);
  return reshape(ops::scatter_elements(loop::Op::Max, none, 1, best, gather(rows, {1}, {best})), scores->shape);
}

Value expand_nms(NodeContext& node) {
  graph::Graph& graph = node.graph();
  float_input(node, 0);
  float_input(node, 1);
  const Value given = cast(onnx::input_of_rank(node, 1, 3), DType::Float32);
  const Dim batch = given->shape[0];
  const Dim count = given->shape[1];
  const Dim classes = given->shape[2];
  const Value scores = permute(best_scores(given, onnx::count_attr(node, "topk_box_limit")), {0, 2, 1});
  const auto threshold = [&](int index) {
    return node.has_input(index) ? cast(onnx::single_input(node, index), DType::Float32) : scalar_like(given, 0);
  };
  const ops::SuppressionOptions options = {
      cast(onnx::single_input(node, 2), DType::Int64), threshold(3), threshold(4),
      choice<nvinfer1::BoundingBoxFormat>(node, "bounding_box_format") == nvinfer1::BoundingBoxFormat::kCENTER_SIZES};

  // Where each class has its own boxes, it is suppressed as an image of its own.
  const bool are_shared = node.input(0)->rank() != 4 || node.input(0)->shape[2] == 1;
  const Dim sets = are_shared ? 1 : classes;
  const Shape stated = node.input(0)->rank() == 4 ? Shape{batch, count, sets, 4} : Shape{batch, count, 4};
  const Value boxes = permute(reshape(onnx::input_of_shape(node, 0, stated), {batch, count, sets, 4}), {0, 2, 1, 3});
  const Dim each = are_shared ? classes : 1;
  const Value kept = ops::non_max_suppression(reshape(boxes, {batch * sets, count, 4}),
                                              reshape(scores, {batch * sets, each, count}), options);

  const auto column = [&](int index) { return slice_axis(kept, 1, index, 1); };
  const Value row = add(multiply(column(0), size_value(graph, each)), column(1));
  const Value image = divide(row, size_value(graph, classes));
  const Value score = gather(ops::flatten(scores, 2), {0, 1}, {row, column(2)});
  const Dim found = kept->shape[0];
  const Value by_score = ops::top_positions(score, 0, found, true);
  const Value order = gather(by_score, {0}, {ops::top_positions(gather(image, {0}, {by_score}), 0, found, false)});
  const Value rows = graph::concat({image, graph::map(loop::Op::Rem, {row, size_value(graph, classes)}), column(2)}, 1);
  node.set_output(1, cast(size_value(graph, found), DType::Int32));
  return cast(gather(rows, {0}, {order}), indices_type(node));
}

}  // namespace

Kinds indexing_kinds() {
  return {
      {"NonZero", typed<nvinfer1::INonZeroLayer>(LayerType::kNON_ZERO), expand_non_zero},
      {"OneHot", typed<nvinfer1::IOneHotLayer>(LayerType::kONE_HOT), expand_one_hot},
      {.name = "Gather",
       .object = typed<nvinfer1::IGatherLayer>(LayerType::kGATHER),
       .expander = expand_gather,
       .defaults = {{"axis", 0}, {"num_elementwise_dims", 0}, {"mode", number(GatherMode::kDEFAULT)}}},
      {.name = "NMS",
       .object = typed<nvinfer1::INMSLayer>(LayerType::kNMS),
       .expander = expand_nms,
       .defaults = {{"bounding_box_format", number(nvinfer1::BoundingBoxFormat::kCORNER_PAIRS)},
                    {"topk_box_limit", 5000}},
       .most_inputs = 5,
       .outputs = 2},
      {.name = "Scatter",
       .object = typed<nvinfer1::IScatterLayer>(LayerType::kSCATTER),
       .expander = expand_scatter,
       .defaults = {{"axis", 0}}},
      {.name = "TopK",
       .object = typed<nvinfer1::ITopKLayer>(LayerType::kTOPK),
       .expander = expand_top_k,
       .most_inputs = 2,
       .outputs = 2},
  };
}

}  // namespace trivet::layers
