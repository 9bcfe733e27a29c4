// The built-in plugins that normalise or sample feature maps.
#include <cmath>

#include "base/dtype.h"
#include "onnx/arguments.h"
#include "ops/axes.h"
#include "ops/elementwise.h"
#include "ops/sampling.h"
#include "ops/statistics.h"
#include "plugins/built_in.h"

namespace trivet::plugins {
namespace {

using loop::Op;
using network::NodeContext;
using ops::unsqueeze;

constexpr Range kCounts{1, INT32_MAX};

Value floats_of_rank(NodeContext& node, int index, int rank) {
  onnx::input_of_rank(node, index, rank);
  return onnx::float_input(node, index);
}

// It broadcasts to `x`.
Value channel_field(NodeContext& node, const std::string& name, Value x) {
  const std::vector<double> numbers = numbers_field(node, name);
  node.graph().require_equal(
      x->shape[1], std::ssize(numbers),
      formatted(R"(the field "{}" has {} numbers, but must have one for each channel)", name, numbers.size()));
  const std::vector<float> values(numbers.begin(), numbers.end());
  Dims shape(x->rank(), 1);
  shape[1] = std::ssize(values);
  return literal(node.graph(), DType::Float32, shape, Bytes::copy_of(std::as_bytes(std::span(values))));
}

onnx::Integers pair_field(NodeContext& node, const std::string& name, int64_t least) {
  onnx::Integers pair;
  for (const double number : numbers_field(node, name)) {
    pair.push_back(std::abs(number) <= INT32_MAX ? static_cast<int64_t>(number) : -1);
  }
  if (pair.empty()) return {least, least};
  onnx::check_window_list(name, pair, 2, least);
  return pair;
}

// The two elements of an axis that a point lies between.
struct Neighbour {
  Value position, weight, is_inside;
};

std::array<Neighbour, 2> neighbours(Value fraction, Value extent) {
  const Value place = ops::affine(multiply(fraction, cast(extent, fraction->type)), 1, -0.5);
  const Value below = graph::map(Op::Floor, {place});
  const Value past = subtract(place, below);
  const auto at = [&](Value element, Value weight) {
    const Value is_inside = both(less(scalar_like(element, -1), element), less(element, cast(extent, element->type)));
    return Neighbour{cast(where(is_inside, element, scalar_like(element, 0)), DType::Int64), weight, is_inside};
  };
  return {at(below, ops::affine(past, -1, 1)), at(ops::affine(below, 1, 1), past)};
}

}  // namespace

Results instance_normalization(NodeContext& node) {
  const Value x = onnx::floats_of_least_rank(node, 0, 3);
  const auto epsilon = static_cast<float>(number_field(node, "epsilon", 0));
  Value y = ops::standardize_channels(x, epsilon);
  y = add(multiply(y, channel_field(node, "scales", x)), channel_field(node, "bias", x));
  if (flag_field(node, "relu")) y = ops::leaky_relu(y, scalar_like(y, number_field(node, "alpha", 0)));
  return {cast(y, x->type)};
}

Results roi_align(NodeContext& node) {
  const Value x = floats_of_rank(node, 0, 4);
  const Dim count = floats_of_rank(node, 1, 2)->shape[0];
  onnx::integer_input(node, 2);
  const ops::Regions regions{
      .images = cast(onnx::input_of_shape(node, 2, {count}), DType::Int64),
      .corners = onnx::input_of_shape(node, 1, {count, 4}),
      .scale = number_field(node, "spatial_scale", 1),
      .bins = {integer_field(node, "output_height", kCounts, 1), integer_field(node, "output_width", kCounts, 1)}};
  return {ops::roi_align(x, regions,
                         {.average = integer_field(node, "mode", {0, 1}, 1) == 1,
                          .half_pixel = integer_field(node, "coordinate_transformation_mode", {0, 1}, 1) == 1,
                          .samples = integer_field(node, "sampling_ratio", {0, 1024}, 0)})};
}

// Once each window's elements are channels, what is left is a convolution of one tap.
Results modulated_deformable_convolution(NodeContext& node) {
  const Value x = floats_of_rank(node, 0, 4);
  const Value filter = cast(floats_of_rank(node, 3, 4), x->type);
  if (!is_static(filter->shape)) fail("input {} must have a fixed shape", node.describe_input(3));
  const int64_t groups = integer_field(node, "group", kCounts, 1);
  const int64_t offset_groups = integer_field(node, "deformable_group", kCounts, 1);
  onnx::divide_evenly(node, x->shape[1], offset_groups, "channels");
  node.graph().require_equal(x->shape[1], filter->shape[1] * groups,
                             formatted("the channels of input {} do not fit weight {} in {} groups",
                                       node.describe_input(0), node.describe_input(3), groups));
  const onnx::Integers strides = pair_field(node, "stride", 1), dilations = pair_field(node, "dilation", 1);
  const onnx::Integers pads = pair_field(node, "padding", 0);
  std::vector<graph::WindowAxis> axes(2);
  for (int i = 0; i < 2; ++i) axes[i] = {filter->shape[2 + i].value(), strides[i], dilations[i], pads[i], pads[i]};

  const Shape positions = window_positions(x, axes);
  const auto with_channels = [&](Shape shape) {
    shape.insert(shape.begin(), positions[0]);
    shape.insert(shape.end(), positions.begin() + 2, positions.end());
    return shape;
  };
  const auto split_input = [&](int index, const Shape& channels) {
    const Value input = onnx::input_of_shape(node, index, with_channels({element_count(channels)}), x);
    return reshape(input, with_channels(channels));
  };
  const Dim taps = axes[0].size * axes[1].size;
  const Value windows =
      ops::deformed_windows(x, axes, split_input(1, {offset_groups, taps, 2}), split_input(2, {offset_groups, taps}));
  const Value y = conv(reshape(windows, with_channels({x->shape[1] * taps})),
                       unsqueeze(ops::flatten(filter, 1), {2, 3}), std::vector<graph::WindowAxis>(2), groups);
  if (!node.has_input(4)) return {y};
  return {add(y, unsqueeze(cast(onnx::input_of_shape(node, 4, {filter->shape[0]}), y->type), {1, 2}))};
}

Results multiscale_deformable_attention(NodeContext& node) {
  const Value values = floats_of_rank(node, 0, 4);   // [batch, elements of all levels, heads, depth]
  Shape points = floats_of_rank(node, 4, 5)->shape;  // [batch, queries, heads, levels, points]
  points[0] = values->shape[0];
  points[2] = values->shape[2];
  const Value weights = unsqueeze(onnx::input_of_shape(node, 4, points), {5});
  points.emplace_back(2);
  floats_of_rank(node, 3, 6);
  const Value places = ops::promote(onnx::input_of_shape(node, 3, points));
  const auto by_level = [&](int index, const Shape& shape) {
    onnx::integer_input(node, index);
    const Value list = cast(onnx::input_of_shape(node, index, shape), DType::Int64);
    return reshape(list, {1, 1, 1, points[3], 1, shape.size() == 2 ? 2 : 1});
  };
  const Value extents = by_level(1, {points[3], 2}), starts = by_level(2, {points[3]});
  const Value width = slice_axis(extents, 5, 1, 1);

  Value sample = scalar_like(places, 0);
  for (const Neighbour& row : neighbours(slice_axis(places, 5, 1, 1), slice_axis(extents, 5, 0, 1))) {
    for (const Neighbour& column : neighbours(slice_axis(places, 5, 0, 1), width)) {
      const Value position = add(starts, add(multiply(row.position, width), column.position));
      const Value share =
          multiply(gather(unsqueeze(values, {3, 4}), {1}, {position}), multiply(row.weight, column.weight));
      sample = add(sample, where(both(row.is_inside, column.is_inside), share, scalar_like(share, 0)));
    }
  }
  return {cast(ops::squeeze(reduce(Op::Add, multiply(sample, weights), {3, 4}), {3, 4}), values->type)};
}

}  // namespace trivet::plugins
