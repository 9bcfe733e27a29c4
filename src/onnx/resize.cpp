// Operators that change an image's resolution.
#include "ops/resize.h"

#include "graph/known_values.h"
#include "onnx/arguments.h"
#include "ops/axes.h"

namespace trivet::onnx {
namespace {

using loop::Op;
using ops::Alignment;
using ops::Interpolation;
using ops::ResizedAxis;
using ops::Rounding;

// An element of a vector, and a literal if it is known. Exporters join constant scales for the batch and the channels
// to computed ones.
Value element_of(Value vector, int64_t index) {
  if (vector->is<graph::Concat>() && is_static(vector->shape)) {
    for (const Value part : vector->inputs) {
      if (index < part->shape[0].value()) return element_of(part, index);
      index -= part->shape[0].value();
    }
  }
  if (const auto known = graph::known_reals(vector)) return scalar(*vector->graph, vector->type, known->at(index));
  return reshape(slice_axis(vector, 0, index, 1), {});
}

std::vector<Value> float_list(NodeContext& node, int index, size_t count) {
  float_input(node, index);
  const Value vector = input_of_shape(node, index, {static_cast<int64_t>(count)});
  std::vector<Value> elements;
  for (int64_t i = 0; i < count; ++i) elements.push_back(element_of(vector, i));
  return elements;
}

std::vector<ResizedAxis> by_scales(Value x, const std::vector<int>& axes, const std::vector<Value>& scales) {
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    resized.push_back({axes[i], ops::scaled_size(x->shape[axes[i]], scales[i]), scales[i]});
  }
  return resized;
}

// `pick` chooses among the axes' scales, if all must have the same.
std::vector<ResizedAxis> by_sizes(Value x, const std::vector<int>& axes, const Shape& sizes, std::optional<Op> pick) {
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) resized.push_back({axes[i], sizes[i]});
  if (!pick) return resized;

  Value common = nullptr;
  for (const ResizedAxis& along : resized) {
    const Value scale =
        divide(ops::size_as(*x->graph, max(along.size, 1 - min(x->shape[along.axis], 1)), DType::Float32),
               ops::size_as(*x->graph, max(x->shape[along.axis], 1), DType::Float32));
    common = common ? graph::map(*pick, {common, scale}) : scale;
  }
  for (ResizedAxis& along : resized) along = {along.axis, ops::scaled_size(x->shape[along.axis], common, 0.5), common};
  return resized;
}

// Also Resize in opset 10.
Value import_upsample(NodeContext& node) {
  const Value x = node.input(0);
  const auto kind = choice_attr<Interpolation>(
      node, "mode",
      {{"nearest", Interpolation::Nearest}, {"linear", Interpolation::Linear}, {"bilinear", Interpolation::Linear}});
  std::vector<Value> scales;
  if (node.version() >= 9) {
    scales = float_list(node, 1, x->rank());
  } else {
    for (const float scale : node.required_attr<std::vector<float>>("scales")) {
      scales.push_back(scalar(node.graph(), DType::Float32, scale));
    }
    if (std::ssize(scales) != x->rank()) fail("scales must have an entry for each axis of {}", node.describe_input(0));
  }
  return ops::resize(x, by_scales(x, ops::axis_range(0, x->rank()), scales),
                     {.filter = {kind}, .alignment = Alignment::Starts, .rounding = Rounding::UpIfShrinking});
}

ops::Resize resize_options(NodeContext& node) {
  const auto kind = choice_attr<Interpolation>(
      node, "mode",
      {{"nearest", Interpolation::Nearest}, {"linear", Interpolation::Linear}, {"cubic", Interpolation::Cubic}});
  return {
      .filter = {kind, node.attr("cubic_coeff_a", -0.75F)},
      .alignment = choice_attr<Alignment>(node, "coordinate_transformation_mode",
                                          {{"half_pixel", Alignment::Centers},
                                           {"half_pixel_symmetric", Alignment::CentersOfWhole},
                                           {"pytorch_half_pixel", Alignment::CentersOrFirst},
                                           {"tf_half_pixel_for_nn", Alignment::ShiftedCenters},
                                           {"asymmetric", Alignment::Starts},
                                           {"align_corners", Alignment::Corners},
                                           {"tf_crop_and_resize", Alignment::Region}}),
      .rounding = choice_attr<Rounding>(node, "nearest_mode",
                                        {{"round_prefer_floor", Rounding::HalfDown},
                                         {"round_prefer_ceil", Rounding::HalfUp},
                                         {"floor", Rounding::Down},
                                         {"ceil", Rounding::Up}}),
      .antialias = node.version() >= 18 && node.flag("antialias"),
      .exclude_outside = node.flag("exclude_outside"),
      .outside = node.attr("extrapolation_value", 0.0F),
  };
}

Value import_resize(NodeContext& node) {
  if (node.version() < 11) return import_upsample(node);
  const Value x = node.input(0);
  const ops::Resize options = resize_options(node);
  const Integers named = node.attr("axes", Integers());
  const std::vector<int> axes = named.empty() ? ops::axis_range(0, x->rank()) : resolve_axes(named, x->rank());
  const auto pick = choice_attr<std::optional<Op>>(
      node, "keep_aspect_ratio_policy", {{"stretch", std::nullopt}, {"not_larger", Op::Min}, {"not_smaller", Op::Max}});

  // Until opset 13 an input could not be left out, so exporters pass an empty one.
  const auto given = [&](int index) {
    const Value input = node.optional_input(index);
    return input && element_count(input->shape) != 0;
  };
  const bool has_region = given(1);
  if (given(2) == given(3)) fail("exactly one of the inputs scales and sizes must be given");
  std::vector<ResizedAxis> resized = given(2) ? by_scales(x, axes, float_list(node, 2, axes.size()))
                                              : by_sizes(x, axes, sizes_input(node, 3, std::ssize(axes)), pick);
  if (options.alignment == Alignment::Region) {
    if (!has_region) fail("tf_crop_and_resize needs the input roi");
    const std::vector<Value> region = float_list(node, 1, 2 * axes.size());
    for (size_t i = 0; i < axes.size(); ++i) {
      resized[i].start = region[i];
      resized[i].end = region[axes.size() + i];
    }
  }
  return ops::resize(x, resized, options);
}

Value import_depth_to_space(NodeContext& node) {
  const Value x = input_of_rank(node, 0, 4);
  const int64_t block = count_attr(node, "blocksize");
  const bool blocks_first = choice_attr<bool>(node, "mode", {{"DCR", true}, {"CRD", false}});
  const Shape& shape = x->shape;
  const Dim channels = divide_evenly(node, shape[1], block * block, "channels");
  const Value blocks =
      blocks_first ? permute(reshape(x, {shape[0], block, block, channels, shape[2], shape[3]}), {0, 3, 4, 1, 5, 2})
                   : permute(reshape(x, {shape[0], channels, block, block, shape[2], shape[3]}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {shape[0], channels, shape[2] * block, shape[3] * block});
}

Value import_space_to_depth(NodeContext& node) {
  const Value x = input_of_rank(node, 0, 4);
  const int64_t block = count_attr(node, "blocksize");
  const Shape& shape = x->shape;
  const Dim rows = divide_evenly(node, shape[2], block, "rows");
  const Dim columns = divide_evenly(node, shape[3], block, "columns");
  const Value blocks = permute(reshape(x, {shape[0], shape[1], rows, block, columns, block}), {0, 3, 5, 1, 2, 4});
  return reshape(blocks, {shape[0], shape[1] * block * block, rows, columns});
}

}  // namespace

Operators resize_operators() {
  return {
      {"DepthToSpace", import_depth_to_space},
      {"Resize", import_resize,
       "Integers are rounded as ONNX Runtime does. align_corners uses the result's length, as the specification, ONNX "
       "Runtime and PyTorch do; two of ONNX's tests use length * scale before it is rounded."},
      {"SpaceToDepth", import_space_to_depth},
      {"Upsample", import_upsample},
  };
}

}  // namespace trivet::onnx
