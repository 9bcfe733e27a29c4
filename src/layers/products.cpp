// Convolutions, pools and matrix products.
#include <functional>
#include <numeric>

#include "layers/arguments.h"
#include "ops/axes.h"
#include "ops/einsum.h"
#include "ops/elementwise.h"
#include "ops/padding.h"
#include "ops/reorder.h"
#include "ops/statistics.h"
#include "ops/transposed_convolution.h"

namespace trivet::layers {
namespace {

using graph::WindowAxis;
using nvinfer1::MatrixOperation;
using nvinfer1::PaddingMode;
using nvinfer1::PoolingType;
using nvinfer1::WeightsRole;
using Windows = std::vector<WindowAxis>;

PaddingMode padding_mode(NodeContext& node) {
  return static_cast<PaddingMode>(setting_below(node, "padding_mode", number(PaddingMode::kCAFFE_ROUND_UP) + 1));
}

bool is_same(PaddingMode mode) { return mode == PaddingMode::kSAME_UPPER || mode == PaddingMode::kSAME_LOWER; }
bool is_caffe(PaddingMode mode) { return mode >= PaddingMode::kCAFFE_ROUND_DOWN; }

// With the padding as it is set, whatever the mode.
Windows stated_windows(NodeContext& node, const std::string& size_name, int64_t least_after = 0) {
  const size_t count = node.required_attr<Integers>(size_name).size();
  if (count == 0) fail("{} must have at least one entry", size_name);
  const auto list = [&](const std::string& name, int64_t least, int64_t usual) {
    Integers values = node.attr(name, Integers(count, usual));
    onnx::check_window_list(name, values, count, least);
    return values;
  };
  const Integers sizes = list(size_name, 1, 1);
  if (std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies<double>()) > INT32_MAX) {
    fail("{} {} is too large: the limit is {} elements", size_name, to_string(sizes), INT32_MAX);
  }
  const Integers strides = list("stride_nd", 1, 1);
  const Integers dilations = list("dilation_nd", 1, 1);
  const Integers before = list("pre_padding", 0, 0);
  const Integers after = is_caffe(padding_mode(node)) ? before : list("post_padding", least_after, 0);
  Windows windows;
  for (size_t i = 0; i < count; ++i) windows.push_back({sizes[i], strides[i], dilations[i], before[i], after[i]});
  return windows;
}

Value images_for(NodeContext& node, const Windows& windows) {
  return images_input(node, static_cast<int>(windows.size()));
}

Windows with_same_padding(PaddingMode mode, Windows windows, Value x) {
  for (size_t i = 0; i < windows.size() && is_same(mode); ++i) {
    ops::pad_to_same(windows[i], x->shape[2 + i], mode == PaddingMode::kSAME_LOWER);
  }
  return windows;
}

// Unlike ONNX's ceil_mode, this keeps a last window that starts past the input.
Windows with_rounding(PaddingMode mode, Windows windows) {
  if (mode != PaddingMode::kEXPLICIT_ROUND_UP && mode != PaddingMode::kCAFFE_ROUND_UP) return windows;
  for (WindowAxis& window : windows) window.pad_after += window.stride - 1;
  return windows;
}

Value kernel_input(NodeContext& node, Shape shape, const Windows& windows) {
  if (!node.has_input(1)) fail("it has no kernel. Give it weights, or set its input 1");
  for (const WindowAxis& window : windows) shape.emplace_back(window.size);
  return optional_weights(node, 1, "kernel", shape, node.input(0)->type);
}

Value bias_input(NodeContext& node, int64_t outputs) {
  return optional_weights(node, 2, "bias", {outputs}, node.input(0)->type);
}

// `y` has its channels on axis 1.
Value add_bias(NodeContext& node, Value y) {
  const Value bias = bias_input(node, y->shape[1].value());
  return bias ? add(y, ops::unsqueeze(bias, ops::axis_range(1, y->rank() - 1))) : y;
}

struct Channels {
  int64_t groups;
  Dim inputs, outputs;  // Of each group
};

Channels channels_of(NodeContext& node, Value x) {
  const int64_t groups = onnx::count_attr(node, "num_groups");
  if (!x->shape[1].is_constant()) fail("the channels of input {} must have a fixed size", node.describe_input(0));
  return {groups, onnx::divide_evenly(node, x->shape[1], groups, "input channels"),
          onnx::divide_evenly(node, onnx::count_attr(node, "num_output_maps"), groups, "output maps")};
}

Value expand_convolution(NodeContext& node) {
  const PaddingMode mode = padding_mode(node);
  const Windows windows = stated_windows(node, "kernel_size_nd");
  const Value x = images_for(node, windows);
  const auto [groups, inputs, outputs] = channels_of(node, x);
  const Value kernel = kernel_input(node, {outputs * groups, inputs}, windows);
  const Value y = conv(x, kernel, with_rounding(mode, with_same_padding(mode, windows, x)), groups);
  return with_leading_axes(node, add_bias(node, y));
}

// Programs get PyTorch's output_padding from a negative post_padding.
Value expand_deconvolution(NodeContext& node) {
  const PaddingMode mode = padding_mode(node);
  const Windows windows = stated_windows(node, "kernel_size_nd", -INT32_MAX);
  const Value x = images_for(node, windows);
  std::vector<ops::TransposedAxis> axes;
  for (WindowAxis window : windows) {
    if (is_same(mode)) {
      const int64_t total = std::max<int64_t>(window.span() - window.stride, 0);
      window.pad_before = (total + (mode == PaddingMode::kSAME_LOWER ? 1 : 0)) / 2;
      window.pad_after = total - window.pad_before;
    }
    const Dim size =
        (x->shape[2 + axes.size()] - 1) * window.stride + window.span() - window.pad_before - window.pad_after;
    node.graph().require_at_most(0, size, formatted("the padding leaves nothing of input {}", node.describe_input(0)));
    axes.push_back({window.stride, window.dilation, window.pad_before, max(size, 0)});
  }
  const auto [groups, inputs, outputs] = channels_of(node, x);
  const Value kernel = kernel_input(node, {inputs * groups, outputs}, windows);
  const Value bias = bias_input(node, outputs.value() * groups);
  return with_leading_axes(node, ops::transposed_conv(x, kernel, bias, axes, groups));
}

Value expand_pooling(NodeContext& node) {
  const PaddingMode mode = padding_mode(node);
  const Windows stated = stated_windows(node, "window_size_nd");
  const Value x = images_for(node, stated);
  const Windows padded = with_same_padding(mode, stated, x);
  Windows windows = with_rounding(mode, padded);
  if (is_caffe(mode)) {
    for (WindowAxis& window : windows) window.pad_after = min(window.pad_after, window.span() - 1);
  }
  const Windows counted = node.flag("average_count_excludes_padding") ? Windows(windows.size()) : padded;
  const auto type = choice<PoolingType>(node, "type");
  const double blend = type == PoolingType::kMAX       ? 0
                       : type == PoolingType::kAVERAGE ? 1
                                                       : node.required_attr<float>("blend_factor");
  const auto largest = [&] { return pool(loop::Op::Max, x, windows); };
  const auto average = [&] { return ops::average_pool(x, windows, counted); };
  if (blend == 0 || blend == 1) return with_leading_axes(node, blend == 0 ? largest() : average());
  return with_leading_axes(node, add(ops::affine(largest(), 1 - blend), ops::affine(average(), blend)));
}

Value expand_fully_connected(NodeContext& node) {
  const Value x = ops::flatten(images_input(node, 2), 1);
  const Value kernel = kernel_input(node, {onnx::count_attr(node, "num_output_channels"), x->shape[1]}, {});
  return with_leading_axes(node, ops::unsqueeze(add_bias(node, matmul(x, permute(kernel, {1, 0}))), {2, 3}));
}

// A vector operand is a row on the left and a column on the right, and the result lacks that axis.
Value expand_matrix_multiply(NodeContext& node) {
  std::vector<Value> operands = inputs_of_one_type(node);
  const std::array operations = {choice<MatrixOperation>(node, "op0"), choice<MatrixOperation>(node, "op1")};
  std::vector<int> added;
  for (int i = 0; i < 2; ++i) {
    Value& x = operands[i];
    const bool is_vector = operations[i] == MatrixOperation::kVECTOR;
    if (x->rank() - batch_axes(node) < (is_vector ? 1 : 2)) {
      fail("input {} has too few dimensions to be a {}", node.describe_input(i), is_vector ? "vector" : "matrix");
    }
    if (operations[i] == MatrixOperation::kTRANSPOSE) x = ops::move_axis(x, x->rank() - 1, x->rank() - 2);
    if (!is_vector) continue;
    added.push_back(x->rank() - 1 + i);
    x = ops::unsqueeze(x, {added.back()});
  }
  if (operands[0]->rank() != operands[1]->rank()) {
    fail("inputs {} and {} must have as many dimensions before their matrices. Give the shorter some of size 1",
         node.describe_input(0), node.describe_input(1));
  }
  return ops::squeeze(cast(matmul(operands[0], operands[1]), operands[0]->type), added);
}

Value expand_einsum(NodeContext& node) {
  return ops::einsum(node.required_attr<std::string>("equation"), inputs_of_one_type(node));
}

// The lists are as long as the window.
void complete_window(Attributes& settings, const std::function<int()>& /*rank*/) {
  const bool pools = settings.contains("window_size_nd");
  const auto* sizes = std::get_if<Integers>(&settings[pools ? "window_size_nd" : "kernel_size_nd"]);
  const size_t count = sizes != nullptr ? sizes->size() : 0;
  for (const char* name : {"padding_nd", "pre_padding", "post_padding"}) settings.emplace(name, Integers(count, 0));
  settings.emplace("stride_nd", Integers(count, 1));
  if (!pools) settings.emplace("dilation_nd", Integers(count, 1));
}

void padding_changed(Attributes& settings, std::string_view setting) {
  if (setting == "padding_nd") settings["pre_padding"] = settings["post_padding"] = settings.at("padding_nd");
  if (setting == "pre_padding") settings["padding_nd"] = settings.at("pre_padding");
}

}  // namespace

Kinds product_kinds() {
  const std::vector<WeightsSlot> weights = {{"kernel", 1, WeightsRole::kKERNEL}, {"bias", 2, WeightsRole::kBIAS}};
  const auto filter = [&](std::string_view name, LayerClass object, network::Expander expander) {
    return Kind{.name = name,
                .object = object,
                .expander = expander,
                .defaults = {{"num_groups", 1}, {"padding_mode", number(PaddingMode::kEXPLICIT_ROUND_DOWN)}},
                .weights = weights,
                .most_inputs = 3,
                .complete = complete_window,
                .changed = padding_changed};
  };
  return {
      filter("Convolution", typed<nvinfer1::IConvolutionLayer>(LayerType::kCONVOLUTION), expand_convolution),
      filter("Deconvolution", typed<nvinfer1::IDeconvolutionLayer>(LayerType::kDECONVOLUTION), expand_deconvolution),
      {.name = "Pooling",
       .object = typed<nvinfer1::IPoolingLayer>(LayerType::kPOOLING),
       .expander = expand_pooling,
       .defaults = {{"padding_mode", number(PaddingMode::kEXPLICIT_ROUND_DOWN)},
                    {"blend_factor", 0.0F},
                    {"average_count_excludes_padding", 1}},
       .complete = complete_window,
       .changed = padding_changed},
      {.name = "Fully Connected",
       .object = typed<nvinfer1::IFullyConnectedLayer>(LayerType::kFULLY_CONNECTED),
       .expander = expand_fully_connected,
       .weights = weights,
       .most_inputs = 3},
      {"Matrix Multiply", typed<nvinfer1::IMatrixMultiplyLayer>(LayerType::kMATRIX_MULTIPLY), expand_matrix_multiply},
      {"Einsum", typed<nvinfer1::IEinsumLayer>(LayerType::kEINSUM), expand_einsum},
  };
}

}  // namespace trivet::layers
