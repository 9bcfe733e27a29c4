// Reductions and normalisations.
#include "ops/statistics.h"

#include <array>
#include <cmath>

#include "base/dtype.h"
#include "layers/arguments.h"
#include "ops/axes.h"

namespace trivet::layers {
namespace {

using loop::Op;
using nvinfer1::ReduceOperation;

std::vector<int> masked_axes(NodeContext& node, Value x) {
  return graph_axes(node, node.required_attr<int64_t>("axes"), x->rank());
}

Value expand_reduce(NodeContext& node) {
  constexpr std::array kFunctions = {Op::Add, Op::Mul, Op::Max, Op::Min};
  const Value x = node.input(0);
  if (x->type == DType::Bool) fail("input {} must hold numbers. Add a cast layer", node.describe_input(0));
  const auto operation = choice<ReduceOperation>(node, "op");
  if (operation == ReduceOperation::kNONE) fail("op is NONE, but must be SUM, PROD, MAX, MIN or AVG");
  const std::vector<int> axes = masked_axes(node, x);
  const Value y = operation == ReduceOperation::kAVG ? ops::mean(x, axes)
                                                     : ops::reduce_axes(kFunctions[number(operation)], x, axes);
  return node.flag("keep_dims") ? y : ops::squeeze(y, axes);
}

Value expand_cumulative(NodeContext& node) {
  choice<nvinfer1::CumulativeOperation>(node, "op");
  const Value x = node.input(0);
  const Integers axis = node.input_integers(1);
  if (axis.size() != 1) fail("input {} must hold one axis", node.describe_input(1));
  return as_onnx(node, "CumSum", {x, size_value(node.graph(), graph_axis(node, axis[0], x->rank()))},
                 {{"exclusive", node.flag("exclusive")}, {"reverse", node.flag("reverse")}});
}

Value expand_softmax(NodeContext& node) {
  const Value x = float_input(node, 0);
  return softmax(x, node.has_attr("axes") ? single_axis(node, x) : axis_or_usual(node, "axes", x));
}

void complete_softmax(Attributes& settings, const std::function<int()>& rank) {
  if (rank() >= 0) settings["axes"] = int64_t{1} << usual_axis(rank());
}

// Over the first `bounds` elements of each row. The rest are 0.
Value expand_ragged_softmax(NodeContext& node) {
  const Value x = onnx::floats_of_least_rank(node, 0, 2);
  check_equal_ranks(node);
  const int last = x->rank() - 1;
  Shape rows = x->shape;
  rows[last] = 1;
  const Value bounds = onnx::integer_input(node, 1);
  onnx::check_broadcasts(bounds, rows);
  const Value counts = less(iota(node.graph(), x->shape[last], last, x->rank()), bounds);
  return cast(where(counts, softmax(where(counts, x, scalar_like(x, -INFINITY)), last), scalar_like(x, 0)), x->type);
}

// As in ONNX, alpha is divided by the window's size.
Value expand_lrn(NodeContext& node) {
  const ops::ResponseNorm norm = {onnx::count_attr(node, "window_size"), node.required_attr<float>("alpha"),
                                  node.required_attr<float>("beta"), node.required_attr<float>("k")};
  return with_leading_axes(node, ops::local_response_norm(images_input(node, 2), norm));
}

Value expand_normalization(NodeContext& node) {
  const Value x = float_input(node, 0);
  check_equal_ranks(node);
  std::vector<int> axes = masked_axes(node, x);
  if (axes.empty()) fail("axes is 0, but must have bit i set for each dimension i to normalise over");
  const int64_t groups = onnx::count_attr(node, "num_groups");
  const int channels = groups == 1 ? -1 : graph_axis(node, 1 - batch_axes(node), x->rank());
  const Dim members = groups == 1 ? Dim(1) : onnx::divide_evenly(node, x->shape[channels], groups, "channels");
  const auto split = [&](Shape shape) {
    shape[channels] = members;
    shape.insert(shape.begin() + channels, groups);
    return shape;
  };
  // A scale and a bias may be for each channel, or for each group.
  const auto parameter = [&](int index) {
    Value given = cast(float_input(node, index), widened(x->type));
    if (groups > 1 && given->shape[channels] == groups) {
      Shape shape = given->shape;
      shape[channels] = x->shape[channels];
      given = reshape(broadcast(ops::unsqueeze(given, {channels + 1}), split(shape)), shape);
    }
    within(formatted("input {}", node.describe_input(index)), [&] { onnx::check_broadcasts(given, x->shape); });
    return given;
  };

  const auto epsilon = node.required_attr<float>("epsilon");
  const auto standardized = [&] {
    // The usual forms keep an image channels-last.
    const bool spans_pixels = x->rank() >= 4 && axes == ops::axis_range(2, x->rank());
    if (groups == 1) return spans_pixels ? ops::standardize_channels(x, epsilon) : ops::standardize(x, axes, epsilon).x;
    if (channels == 1 && (spans_pixels || axes == ops::axis_range(1, x->rank()))) {
      return ops::standardize_groups(x, groups, epsilon);
    }
    if (axes.front() < channels) fail("with groups, axes must not have bit 0 set");
    for (int& axis : axes) ++axis;
    if (axes.front() != channels + 1) axes.insert(axes.begin(), channels + 1);
    return reshape(ops::standardize(reshape(x, split(x->shape)), axes, epsilon).x, x->shape);
  };
  const Value standard = standardized();
  return cast(add(multiply(standard, parameter(1)), parameter(2)), x->type);
}

}  // namespace

Kinds statistics_kinds() {
  return {
      {"Cumulative", typed<nvinfer1::ICumulativeLayer>(LayerType::kCUMULATIVE), expand_cumulative},
      {"Reduce", typed<nvinfer1::IReduceLayer>(LayerType::kREDUCE), expand_reduce},
      {.name = "LRN",
       .object = typed<nvinfer1::ILRNLayer>(LayerType::kLRN),
       .expander = expand_lrn,
       .defaults = {{"alpha", 0.0F}, {"beta", 0.0F}, {"k", 0.0F}}},
      {.name = "Normalization",
       .object = typed<nvinfer1::INormalizationLayer>(LayerType::kNORMALIZATION),
       .expander = expand_normalization,
       .defaults = {{"epsilon", 1e-5F},
                    {"num_groups", 1},
                    {"compute_precision", number(nvinfer1::DataType::kFLOAT)},
                    {"is_v2", 0}}},
      {.name = "Ragged Softmax",
       .object = typed<nvinfer1::IRaggedSoftMaxLayer>(LayerType::kRAGGED_SOFTMAX),
       .expander = expand_ragged_softmax,
       .ignores_batch = true},
      {.name = "Softmax",
       .object = typed<nvinfer1::ISoftMaxLayer>(LayerType::kSOFTMAX),
       .expander = expand_softmax,
       .complete = complete_softmax},
  };
}

}  // namespace trivet::layers
