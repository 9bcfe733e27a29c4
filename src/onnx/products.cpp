// Convolutions and matrix products.
#include "onnx/products.h"

#include <cmath>

#include "base/dtype.h"
#include "graph/irregular.h"
#include "onnx/arguments.h"
#include "ops/axes.h"
#include "ops/elementwise.h"
#include "ops/sampling.h"
#include "ops/transposed_convolution.h"

namespace trivet::onnx {
namespace {

Filter float_filter(NodeContext& node, Value x) {
  input_like(node, 1, float_input(node, 0));
  return filter_input(node, 1, x);
}

// Null if it is left out.
Value bias_input(NodeContext& node, int index, const Dim& filters) {
  if (!node.optional_input(index)) return nullptr;
  const Value bias = input_like(node, index, node.input(0));
  const std::string misfit = formatted("bias {} must have one value for each filter of weight {}",
                                       node.describe_input(index), node.describe_input(1));
  if (bias->rank() != 1) fail("{}", misfit);
  node.graph().require_equal(bias->shape[0], filters, misfit);
  return reshape(bias, {filters});
}

Value add_bias(NodeContext& node, int index, Value y) {
  const Value bias = bias_input(node, index, y->shape[1]);
  return bias ? add(y, ops::unsqueeze(bias, ops::axis_range(1, y->rank() - 1))) : y;
}

std::vector<ops::TransposedAxis> transposed_axes(NodeContext& node, Value x, const Integers& taps) {
  const size_t count = taps.size();
  const std::vector<graph::WindowAxis> windows = window_axes(node, x, taps);
  const Integers extra = window_list(node, "output_padding", count, 0);
  const auto mode = node.attr<std::string>("auto_pad", "");
  Integers stated = node.attr("output_shape", Integers());
  // Some exporters include the batch and the channels.
  if (stated.size() == count + 2) stated.erase(stated.begin(), stated.begin() + 2);
  if (!stated.empty()) check_window_list("output_shape", stated, count, 0);

  std::vector<ops::TransposedAxis> axes;
  for (size_t i = 0; i < count; ++i) {
    const graph::WindowAxis& window = windows[i];
    const Dim& length = x->shape[2 + i];
    const Dim whole = (length - 1) * window.stride + window.span() + extra[i];
    ops::TransposedAxis axis = {window.stride, window.dilation, window.pad_before,
                                whole - window.pad_before - window.pad_after};
    if (!stated.empty() || mode.starts_with("SAME")) {
      axis.size = stated.empty() ? length * window.stride : Dim(stated[i]);
      const Dim cropped = max(whole - axis.size, 0);
      axis.crop = mode == "SAME_UPPER" ? floor_div(cropped, 2) : ceil_div(cropped, 2);
    }
    node.graph().require_at_most(0, axis.size,
                                 formatted("the pads leave nothing of axis {} of {}", 2 + i, node.describe_input(0)));
    axis.size = max(axis.size, 0);
    axes.push_back(axis);
  }
  return axes;
}

Value import_conv_transpose(NodeContext& node) {
  const Value x = image_input(node);
  const auto [filter, taps] = float_filter(node, x);
  const int64_t groups = count_attr(node, "group", 1);
  node.graph().require_equal(x->shape[1], filter->shape[0],
                             formatted("input {} must have a channel for each entry of the first axis of weight {}",
                                       node.describe_input(0), node.describe_input(1)));
  divide_evenly(node, filter->shape[0], groups, "channels");
  return ops::transposed_conv(x, filter, bias_input(node, 2, filter->shape[1] * groups), transposed_axes(node, x, taps),
                              groups);
}

// Once each window's elements are channels, what is left is a convolution of one tap.
Value import_deform_conv(NodeContext& node) {
  const Value x = image_input(node);
  const auto [filter, taps] = float_filter(node, x);
  const std::vector<graph::WindowAxis> axes = window_axes(node, x, taps);
  const int64_t groups = count_attr(node, "group", 1);
  const int64_t offset_groups = count_attr(node, "offset_group", 1);
  divide_evenly(node, x->shape[1], offset_groups, "channels");
  node.graph().require_equal(x->shape[1], filter->shape[1] * groups,
                             formatted("the channels of input {} do not fit weight {} in {} groups",
                                       node.describe_input(0), node.describe_input(1), groups));

  const Shape positions = window_positions(x, axes);
  const auto with_channels = [&](const Shape& channels) {
    Shape shape = positions;
    shape.insert(shape.erase(shape.begin() + 1), channels.begin(), channels.end());
    return shape;
  };
  const auto split_input = [&](int index, const Shape& channels) {
    return reshape(input_of_shape(node, index, with_channels({element_count(channels)}), x), with_channels(channels));
  };
  const Dim tap_count = element_count(to_shape(taps));
  const Value offsets = split_input(2, {offset_groups, tap_count, std::ssize(taps)});
  const Value factors = node.optional_input(4) ? split_input(4, {offset_groups, tap_count}) : nullptr;
  const Value windows =
      reshape(ops::deformed_windows(x, axes, offsets, factors), with_channels({x->shape[1] * tap_count}));
  const Value weights = ops::unsqueeze(ops::flatten(filter, 1), ops::axis_range(2, x->rank()));
  return add_bias(node, 3, conv(windows, weights, std::vector<graph::WindowAxis>(axes.size()), groups));
}

// Adds each tap of each block to its pixel, for all images and channels at once.
Value import_col2im(NodeContext& node) {
  graph::Graph& graph = node.graph();
  const auto whole = [&](const Dim& value) { return size_value(graph, value); };
  const Value x = input_of_rank(node, 0, 3);
  const int spatial = static_cast<int>(node.input_sizes(1).size());
  if (spatial == 0) fail("input {} must hold at least one size", node.describe_input(1));
  const Shape image = sizes_input(node, 1, spatial);
  const Shape block = sizes_input(node, 2, spatial, 1);
  const Integers strides = window_list(node, "strides", spatial, 1);
  const Integers dilations = window_list(node, "dilations", spatial, 1);
  const Integers pads = window_list(node, "pads", 2 * image.size(), 0);

  // These are [taps..., blocks...].
  Value pixels = whole(0);
  Value inside = scalar(graph, DType::Bool, 1);
  Dim blocks = 1;
  for (int i = 0; i < spatial; ++i) {
    const Dim room = image[i] + pads[i] + pads[spatial + i] - (block[i] - 1) * dilations[i] - 1;
    graph.require_at_most(0, room, formatted("a block is larger than the padded image on its axis {}", i));
    const Dim count = graph.define("blocks", floor_div(max(room, 0), strides[i]) + 1, {1, kLongestAxis});
    const Value tap = multiply(iota(graph, block[i], i, 2 * spatial), whole(dilations[i]));
    const Value start = multiply(iota(graph, count, spatial + i, 2 * spatial), whole(strides[i]));
    const Value position = subtract(add(start, tap), whole(pads[i]));
    pixels = add(multiply(pixels, whole(image[i])), position);
    inside = both(inside, is_index(position, image[i]));
    blocks *= count;
  }
  graph.require_equal(x->shape[2], blocks,
                      formatted("input {} must have a column for each block of the image", node.describe_input(0)));
  const Dim taps = element_count(block);
  const Dim channels = graph.define("channels", divide_evenly(node, x->shape[1], taps, "rows"));
  const Dim planes = x->shape[0] * channels;

  const Value updates = permute(reshape(ops::promote(x), {planes, taps * blocks}), {1, 0});
  const Value zeros = broadcast(scalar(graph, updates->type, 0), {element_count(image), planes});
  const Value targets = reshape(where(inside, pixels, whole(-1)), {taps * blocks});
  Shape shape = image;
  shape.insert(shape.begin(), {x->shape[0], channels});
  return cast(reshape(permute(scatter(loop::Op::Add, zeros, targets, updates), {1, 0}), shape), x->type);
}

// Integers stay integers if the factor is whole, and else become FP64.
Value scaled_term(Value x, double factor, bool whole) {
  if (is_float(x->type)) return ops::affine(x, factor);
  if (!whole) return ops::affine(cast(x, DType::Float64), factor);
  return factor == 1 ? x : multiply(x, cast(scalar(*x->graph, DType::Int64, factor), x->type));
}

Value import_matmul(NodeContext& node) {
  const Value a = node.input(0);
  const Value b = input_like(node, 1, a);
  return cast(multiply_matrices(a, b), a->type);
}

}  // namespace

Filter filter_input(NodeContext& node, int index, Value x) {
  const Value filter = node.input(index);
  if (filter->rank() != x->rank()) {
    fail("input {} and weight {} must have the same rank", node.describe_input(0), node.describe_input(index));
  }
  const auto sizes = std::span(filter->shape).subspan(2);
  const std::optional<Integers> stated = node.optional_attr<Integers>("kernel_shape");
  if (is_static(sizes)) {
    const Integers taps = evaluate(sizes, {});
    if (stated && *stated != taps) {
      fail("kernel_shape {} does not match weight {}", to_string(*stated), node.describe_input(index));
    }
    return {filter, taps};
  }
  if (!stated)
    fail("weight {} must have a fixed shape after its channels, or a kernel_shape", node.describe_input(index));
  check_window_list("kernel_shape", *stated, sizes.size(), 1);
  Shape shape = to_shape(*stated);
  shape.insert(shape.begin(), {filter->shape[0], filter->shape[1]});
  return {input_of_shape(node, index, shape), *stated};
}

Value convolve(NodeContext& node, Value x, const Filter& filter) {
  return conv(x, filter.weights, window_axes(node, x, filter.taps), node.attr<int64_t>("group", 1));
}

Value multiply_matrices(Value a, Value b) {
  if (a->rank() == 0 || b->rank() == 0) {
    fail("the operands {} and {} must have at least one axis", to_string(a->shape), to_string(b->shape));
  }
  const Value y = matmul(a->rank() == 1 ? ops::unsqueeze(a, {0}) : a, b->rank() == 1 ? ops::unsqueeze(b, {1}) : b);
  std::vector<int> added;
  if (a->rank() == 1) added.push_back(y->rank() - 2);
  if (b->rank() == 1) added.push_back(y->rank() - 1);
  return ops::squeeze(y, added);
}

Value import_conv(NodeContext& node) {
  const Value x = image_input(node);
  return add_bias(node, 2, convolve(node, x, float_filter(node, x)));
}

// Y = alpha * op(A) * op(B) + beta * C
Value import_gemm(NodeContext& node) {
  Value a = node.input(0);
  Value b = input_like(node, 1, a);
  if (a->rank() != 2 || b->rank() != 2) {
    fail("inputs {} and {} must be matrices", node.describe_input(0), node.describe_input(1));
  }
  if (node.flag("transA")) a = permute(a, {1, 0});
  if (node.flag("transB")) b = permute(b, {1, 0});
  const float alpha = node.attr("alpha", 1.0F);
  const float beta = node.attr("beta", 1.0F);  // Read even without C: an unread attribute fails the import.
  const bool whole = alpha == std::floor(alpha) && beta == std::floor(beta);

  const Value y = scaled_term(matmul(a, b), alpha, whole);
  if (!node.optional_input(2)) return cast(y, a->type);
  const Value c = align(input_like(node, 2, a), y->shape);
  return cast(beta == 0 ? y : add(y, scaled_term(c, beta, whole)), a->type);
}

Operators product_operators() {
  return {
      {"Col2Im", import_col2im},
      {"Conv", import_conv, "The kernel's sizes must be fixed."},
      {"ConvTranspose", import_conv_transpose,
       "The kernel's sizes must be fixed. With a stride, an infinity or a NaN in the input may also reach outputs "
       "between its taps, or just past them."},
      {"DeformConv", import_deform_conv, "The kernel's sizes must be fixed."},
      {"Gemm", import_gemm},
      {"MatMul", import_matmul},
  };
}

}  // namespace trivet::onnx
