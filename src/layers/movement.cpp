// Layers that move elements about, or read between them.
#include <array>

#include "base/dtype.h"
#include "layers/arguments.h"
#include "onnx/runtime_axes.h"
#include "ops/axes.h"
#include "ops/padding.h"
#include "ops/reorder.h"
#include "ops/resize.h"

namespace trivet::layers {
namespace {

using nvinfer1::InterpolationMode;
using nvinfer1::ResizeCoordinateTransformation;
using nvinfer1::SampleMode;

Value expand_concatenation(NodeContext& node) {
  check_equal_ranks(node);
  const std::vector<Value> parts = with_one_batch(node, inputs_of_one_type(node));
  return concat(parts, axis_or_usual(node, "axis", parts[0]));
}

void complete_concatenation(Attributes& settings, const std::function<int()>& rank) {
  if (rank() >= 0) settings["axis"] = usual_axis(rank());
}

// A Permutation always has eight entries, of which the first count.
Value transposed(NodeContext& node, const std::string& name, Value x) {
  const int hidden = batch_axes(node);
  const auto given = node.required_attr<Integers>(name);
  std::vector<int> order = ops::axis_range(0, x->rank());
  const std::span used = std::span(given).first(std::min<size_t>(given.size(), x->rank() - hidden));
  for (size_t i = 0; i < used.size(); ++i) order[hidden + i] = hidden + std::clamp<int64_t>(used[i], -2, x->rank());
  if (!std::ranges::is_permutation(order, ops::axis_range(0, x->rank()))) {
    fail("{} is [{}], but must name each of {} dimensions once", name, join(used, ", "), x->rank() - hidden);
  }
  return permute(x, order);
}

Value expand_shuffle(NodeContext& node) {
  Value x = transposed(node, "first_transpose", node.input(0));
  if (node.has_input(1) || node.has_attr("reshape_dims")) {
    Shape shape = sizes_from(node, 1, "reshape_dims");
    if (batch_axes(node) > 0) shape.insert(shape.begin(), x->shape.at(0));
    x = as_onnx(node, "Reshape", {x, sizes(node.graph(), shape, {std::ssize(shape)})},
                {{"allowzero", !node.flag("zero_is_placeholder")}});
  }
  return transposed(node, "second_transpose", x);
}

// Of a tensor with `rank` axes of the graph's.
std::vector<int> distinct_axes(NodeContext& node, Integers axes, int rank) {
  for (int64_t& axis : axes) axis = graph_axis(node, axis, rank);
  batch_axes(node);  // Even if there are none.
  return onnx::resolve_axes(axes, rank);
}

Value expand_squeeze(NodeContext& node) {
  const Value x = node.input(0);
  return ops::squeeze(x, distinct_axes(node, node.input_integers(1), x->rank()));
}

Value expand_unsqueeze(NodeContext& node) {
  const Value x = node.input(0);
  const Integers axes = node.input_integers(1);
  const size_t rank = x->rank() + axes.size();
  if (rank > graph::kMaxRank) fail("the result would have {} dimensions; the limit is {}", rank, graph::kMaxRank);
  return ops::unsqueeze(x, distinct_axes(node, axes, static_cast<int>(rank)));
}

// Element i of the result is start + i * stride of this axis.
struct Stretch {
  int axis;
  Dim start, size, stride;

  Dim last() const { return start + (size - 1) * stride; }
};

std::vector<Stretch> stretches_of(NodeContext& node, Value x) {
  graph::Graph& graph = node.graph();
  std::vector<int> axes = ops::axis_range(batch_axes(node), x->rank());
  if (node.has_input(5)) {
    axes = distinct_axes(node, node.input_integers(5), x->rank());
  } else if (const auto listed = node.optional_attr<Integers>("axes"); listed && !listed->empty()) {
    axes = distinct_axes(node, *listed, x->rank());
  }
  const auto list = [&](int input, const std::string& name, int64_t least) {
    std::vector<Dim> values = sizes_from(node, input, name);
    if (values.size() != axes.size()) {
      fail("{} has {} entries, but must have one for each of {} dimensions", name, values.size(), axes.size());
    }
    for (Dim& value : values) {
      // Sizes that follow from others stay as they are, so that later layers can compare them.
      const bool is_plain = !value.is_constant() && value.range().min >= -kLongestAxis;
      if (is_plain) graph.require_at_most(least, value, formatted("an entry of {} is negative", name));
      if (!is_plain) value = onnx::size_within(graph, value, "an entry of " + name, {least, kLongestAxis});
      if (least == 0) value = max(value, 0);
    }
    return values;
  };
  const std::vector<Dim> starts = list(1, "start", -kLongestAxis);
  const std::vector<Dim> sizes = list(2, "shape", 0);
  const std::vector<Dim> strides = list(3, "stride", -kLongestAxis);
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) stretches.push_back({axes[i], starts[i], sizes[i], strides[i]});
  return stretches;
}

bool is_provably_inside(const Stretch& stretch, const Dim& extent) {
  const auto is_inside = [&](const Dim& at) { return provably_at_most(0, at) && provably_less(at, extent); };
  if (stretch.stride == 1) return provably_at_most(0, stretch.start) && provably_less(stretch.last(), extent);
  return is_inside(stretch.start) && is_inside(stretch.last());
}

void require_inside(NodeContext& node, const Stretch& stretch, const Dim& extent) {
  const std::string problem = formatted(
      "{} elements from {} on, with a stride of {}, do not fit in dimension {} of {}. The shape is the output's, not "
      "an end; to pad, set the mode",
      stretch.size.to_string(), stretch.start.to_string(), stretch.stride.to_string(), stretch.axis - batch_axes(node),
      node.describe_input(0));
  const Dim any = min(stretch.size, 1);
  for (const Dim& end : {stretch.start, stretch.last()}) {
    node.graph().require_at_most(0, end * any, problem);
    node.graph().require_at_most((end + 1) * any, extent, problem);
  }
}

// A stride of 0 is how programs broadcast.
Value slice_inside(Value x, const Stretch& stretch) {
  std::vector<Dim> starts(x->rank(), 0), steps(x->rank(), 1);
  Shape shape = x->shape;
  shape[stretch.axis] = stretch.size;
  if (stretch.stride == 0 && stretch.size != 0) return broadcast(slice_axis(x, stretch.axis, stretch.start, 1), shape);
  if (stretch.size != 0) {
    starts[stretch.axis] = stretch.start;
    steps[stretch.axis] = stretch.stride;
  }
  return slice(x, starts, steps, shape);
}

Value expand_slice(NodeContext& node) {
  graph::Graph& graph = node.graph();
  Value x = node.input(0);
  const auto mode = choice<SampleMode>(node, "mode");
  const Value fill = node.has_input(4) ? cast(onnx::single_input(node, 4), x->type) : scalar(graph, x->type, 0);
  for (const Stretch& stretch : stretches_of(node, x)) {
    const Dim extent = x->shape[stretch.axis];
    const bool is_inside = is_provably_inside(stretch, extent);
    if (is_inside || mode == SampleMode::kSTRICT_BOUNDS) {
      if (!is_inside) require_inside(node, stretch, extent);
      x = slice_inside(x, stretch);
      continue;
    }
    if (mode != SampleMode::kFILL) {
      graph.require_at_most(min(stretch.size, 1), extent,
                            formatted("input {} is empty, so it has nothing to repeat", node.describe_input(0)));
    }
    const Value counter = iota(graph, stretch.size, stretch.axis, x->rank());
    Value positions = add(multiply(counter, size_value(graph, stretch.stride)), size_value(graph, stretch.start));
    if (mode == SampleMode::kWRAP) positions = ops::wrapped(positions, extent);
    if (mode == SampleMode::kREFLECT) positions = ops::reflected(positions, extent);
    x = gather(x, {stretch.axis}, {positions});  // Which clamps.
    if (mode == SampleMode::kFILL) x = where(onnx::is_index(positions, extent), x, fill);
  }
  return x;
}

// The amounts are for the last axes.
Value expand_padding(NodeContext& node) {
  const Value x = node.input(0);
  const auto amounts = [&](const std::string& name) {
    Integers given = node.required_attr<Integers>(name);
    if (std::ssize(given) > x->rank() - batch_axes(node)) {
      fail("{} {} has more entries than input {} has dimensions", name, to_string(given), node.describe_input(0));
    }
    onnx::check_window_list(name, given, given.size(), -INT32_MAX);
    given.insert(given.begin(), x->rank() - given.size(), 0);
    return to_shape(given);
  };
  return pad(x, amounts("pre_padding_nd"), amounts("post_padding_nd"), scalar(node.graph(), x->type, 0));
}

Shape resized_shape(NodeContext& node, Value x) {
  graph::Graph& graph = node.graph();
  const auto scales = node.optional_attr<std::vector<float>>("scales");
  Shape shape;
  if (scales && !node.has_input(1)) {
    check_one_for_each_axis(node, "scales", scales->size());
    for (const float scale : *scales) {
      shape.push_back(
          ops::scaled_size(x->shape[batch_axes(node) + shape.size()], scalar(graph, DType::Float32, scale)));
    }
    return shape;
  }
  if (!node.has_input(1) && !node.has_attr("shape")) fail("set its shape, its scales, or its input 1");
  shape = sizes_from(node, 1, "shape");
  check_one_for_each_axis(node, "the shape", shape.size());
  const std::string problem =
      formatted("the shape {} has a negative size. For a dynamic one, set the scales or input 1", to_string(shape));
  for (Dim& size : shape) size = max(onnx::as_size(graph, size, problem), 0);
  return shape;
}

// Scales only choose the shape: coordinates follow from the ratio of the sizes.
Value expand_resize(NodeContext& node) {
  using ops::Alignment;
  using ops::Rounding;
  constexpr std::array kFilters = {ops::Interpolation::Nearest, ops::Interpolation::Linear, ops::Interpolation::Cubic};
  constexpr std::array kRoundings = {Rounding::HalfUp, Rounding::HalfDown, Rounding::Down, Rounding::Up};
  const bool takes_first =
      choice<nvinfer1::ResizeSelector>(node, "selector_for_single_pixel") == nvinfer1::ResizeSelector::kUPPER;
  const std::array alignments = {Alignment::Corners, Alignment::Starts,
                                 takes_first ? Alignment::CentersOrFirst : Alignment::Centers};
  const Value x = node.input(0);
  std::vector<ops::ResizedAxis> axes;
  for (const Dim& size : resized_shape(node, x))
    axes.push_back({batch_axes(node) + static_cast<int>(axes.size()), size});
  return ops::resize(
      x, axes,
      {.filter = {kFilters[number(choice<InterpolationMode>(node, "resize_mode"))],
                  node.required_attr<float>("cubic_coeff")},
       .alignment = alignments[number(choice<ResizeCoordinateTransformation>(node, "coordinate_transformation"))],
       .rounding = kRoundings[number(choice<nvinfer1::ResizeRoundMode>(node, "nearest_rounding"))],
       .exclude_outside = node.flag("exclude_outside")});
}

void resize_changed(Attributes& settings, std::string_view setting) {
  const auto is = [&](const std::string& name, int64_t value) {
    const auto* given = std::get_if<int64_t>(&settings[name]);
    return given != nullptr && *given == value;
  };
  const int64_t corners = number(ResizeCoordinateTransformation::kALIGN_CORNERS);
  if (setting == "shape") settings.erase("scales");
  if (setting == "scales") settings.erase("shape");
  if (setting == "coordinate_transformation") settings["align_corners"] = is("coordinate_transformation", corners);
  if (setting != "align_corners" || is("align_corners", is("coordinate_transformation", corners) ? 1 : 0)) return;
  settings["coordinate_transformation"] =
      is("align_corners", 0) ? number(ResizeCoordinateTransformation::kASYMMETRIC) : corners;
}

Value expand_grid_sample(NodeContext& node) {
  constexpr std::array kFilters = {"nearest", "linear", "cubic"};
  const auto mode = choice<SampleMode>(node, "sample_mode");
  if (mode < SampleMode::kCLAMP) fail("sample_mode must be CLAMP, FILL or REFLECT");
  const char* border = mode == SampleMode::kCLAMP ? "border" : mode == SampleMode::kFILL ? "zeros" : "reflection";
  const std::vector<Value> x = with_one_batch(node, node.all_inputs());
  return as_onnx(node, "GridSample", {x[0], x[1]},
                 {{"mode", kFilters[number(choice<InterpolationMode>(node, "interpolation_mode"))]},
                  {"padding_mode", border},
                  {"align_corners", node.flag("align_corners")}});
}

Value expand_reverse_sequence(NodeContext& node) {
  const Value x = node.input(0);
  const std::vector<int> axes = onnx::resolve_axes(
      {node.required_attr<int64_t>("batch_axis"), node.required_attr<int64_t>("sequence_axis")}, x->rank());
  const int time = axes[1] + (axes[1] < axes[0] ? 1 : 0);  // Once the batch is first
  const Value y =
      as_onnx(node, "ReverseSequence", {ops::move_axis(ops::move_axis(x, axes[0], 0), time, 1), node.input(1)},
              {{"batch_axis", 0}, {"time_axis", 1}});
  return ops::move_axis(ops::move_axis(y, 1, time), 0, axes[0]);
}

}  // namespace

Kinds movement_kinds() {
  const Integers unmoved = {0, 1, 2, 3, 4, 5, 6, 7};
  return {
      {"Padding", typed<nvinfer1::IPaddingLayer>(LayerType::kPADDING), expand_padding},
      {"Squeeze", typed<nvinfer1::ISqueezeLayer>(LayerType::kSQUEEZE), expand_squeeze},
      {"Unsqueeze", typed<nvinfer1::IUnsqueezeLayer>(LayerType::kUNSQUEEZE), expand_unsqueeze},
      {.name = "Concatenation",
       .object = typed<nvinfer1::IConcatenationLayer>(LayerType::kCONCATENATION),
       .expander = expand_concatenation,
       .complete = complete_concatenation},
      {.name = "Grid Sample",
       .object = typed<nvinfer1::IGridSampleLayer>(LayerType::kGRID_SAMPLE),
       .expander = expand_grid_sample,
       .defaults = {{"interpolation_mode", number(InterpolationMode::kLINEAR)},
                    {"align_corners", 0},
                    {"sample_mode", number(SampleMode::kFILL)}}},
      {.name = "Resize",
       .object = typed<nvinfer1::IResizeLayer>(LayerType::kRESIZE),
       .expander = expand_resize,
       .defaults = {{"resize_mode", number(InterpolationMode::kNEAREST)},
                    {"coordinate_transformation", number(ResizeCoordinateTransformation::kASYMMETRIC)},
                    {"selector_for_single_pixel", number(nvinfer1::ResizeSelector::kFORMULA)},
                    {"nearest_rounding", number(nvinfer1::ResizeRoundMode::kFLOOR)},
                    {"cubic_coeff", -0.75F},
                    {"exclude_outside", 0},
                    {"align_corners", 0}},
       .most_inputs = 2,
       .changed = resize_changed},
      {.name = "Reverse Sequence",
       .object = typed<nvinfer1::IReverseSequenceLayer>(LayerType::kREVERSE_SEQUENCE),
       .expander = expand_reverse_sequence,
       .defaults = {{"batch_axis", 1}, {"sequence_axis", 0}}},
      {.name = "Shuffle",
       .object = typed<nvinfer1::IShuffleLayer>(LayerType::kSHUFFLE),
       .expander = expand_shuffle,
       .defaults = {{"first_transpose", unmoved}, {"second_transpose", unmoved}, {"zero_is_placeholder", 1}},
       .most_inputs = 2},
      {.name = "Slice",
       .object = typed<nvinfer1::ISliceLayer>(LayerType::kSLICE),
       .expander = expand_slice,
       .defaults = {{"mode", number(SampleMode::kSTRICT_BOUNDS)}, {"axes", Integers()}},
       .most_inputs = 6},
  };
}

}  // namespace trivet::layers
