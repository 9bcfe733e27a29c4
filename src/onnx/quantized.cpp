// Linear quantisation, and products of quantised tensors.
#include "onnx/quantized.h"

#include "base/dtype.h"
#include "base/error.h"
#include "onnx/arguments.h"
#include "onnx/products.h"
#include "ops/axes.h"
#include "ops/elementwise.h"
#include "ops/quantize.h"

namespace trivet::onnx {
namespace {

Spread granularity(NodeContext& node, Value x) {
  const auto axis = node.attr<int64_t>("axis", 1);
  const auto block = node.attr<int64_t>("block_size", 0);
  if (block < 0 || block > INT32_MAX) fail("block_size is {}, but must be from 0 to {}", block, INT32_MAX);
  return [=](Value values) {
    // Then the axis means nothing, and its default may be out of range.
    if (element_count(values->shape) == 1) return reshape(values, {});
    const int along = resolve_axis(axis, x->rank());
    return block > 0 ? ops::per_block(values, x, along, block) : ops::per_axis(values, x, along);
  };
}

// These attributes may also be left out by being 0.
DType chosen_type(NodeContext& node, const std::string& name, DType otherwise) {
  return node.attr<int64_t>(name, 0) == 0 ? otherwise : type_attr(node, name, otherwise);
}

// Opset 23 was the first to say.
DType division_type(NodeContext& node) {
  const DType scale = node.input(1)->type;
  const bool follows_scale = node.version() >= 23 && is_float(scale) && bits_of(scale) >= 16;
  const DType type = chosen_type(node, "precision", follows_scale ? scale : DType::Float32);
  if (!is_float(type)) fail("precision is {}, but must be a float type", name_of(type));
  return type;
}

Value import_quantize(NodeContext& node) {
  const Value x = node.input(0);
  const Spread spread = granularity(node, x);
  const DType precision = division_type(node);
  const auto rounded = [&](Value value) { return ops::promote(cast(value, precision)); };
  const Value steps = rounded(divide(rounded(x), rounded(parameter(node, 1, spread))));

  const Value zero_point = parameter(node, 2, spread);
  const DType type = chosen_type(node, "output_dtype", zero_point ? zero_point->type : DType::UInt8);
  if (zero_point && zero_point->type != type) {
    fail("output_dtype is {}, but the zero point {} is {}", name_of(type), node.describe_input(2),
         name_of(zero_point->type));
  }
  return ops::quantize_steps(steps, zero_point, type, node.flag("saturate", true));
}

Value import_dequantize(NodeContext& node) {
  const Value x = node.input(0);
  const Spread spread = granularity(node, x);
  const DType type = chosen_type(node, "output_dtype", node.input(1)->type);
  if (!is_float(type) || bits_of(type) < 16)
    fail("the result would be {}; set output_dtype to a float type of 16 or 32 bits", name_of(type));
  return cast(ops::dequantize(x, scale_input(node, 1, spread), zero_point_input(node, 2, x, spread)), type);
}

Value import_dynamic_quantize(NodeContext& node) {
  const ops::Quantized y = ops::quantize_to_own_range(float_input(node, 0));
  node.set_output(1, y.scale);
  node.set_output(2, y.zero_point);
  return y.levels;
}

// The last step of QLinearConv and QLinearMatMul, whose scales are inputs 1, 4 and 6.
Value requantize(NodeContext& node, Value sums, const Spread& first, const Spread& second, const Spread& result) {
  const Value factor =
      divide(multiply(scale_input(node, 1, first), scale_input(node, 4, second)), scale_input(node, 6, result));
  check_broadcasts(factor, sums->shape);
  const DType type = node.input(7)->type;
  return ops::quantize_steps(multiply(cast(sums, DType::Float32), factor), parameter(node, 7, result), type);
}

Spread along(Value x, int axis) {
  return [=](Value values) { return ops::per_axis(values, x, axis); };
}

Value convolve_centered(NodeContext& node, int image_zero, int weights, int weights_zero) {
  const Value x = centered(node, 0, image_input(node), image_zero, single);
  Filter filter = filter_input(node, weights, x);
  filter.weights = centered(node, weights, filter.weights, weights_zero, along(filter.weights, 0));
  if (is_float(x->type) || is_float(filter.weights->type)) fail("the input and the weight must be int8 or uint8");
  return convolve(node, x, filter);
}

Value import_qlinear_conv(NodeContext& node) {
  Value sums = convolve_centered(node, 2, 3, 5);
  if (node.has_input(8)) {
    input_like(node, 8, sums);
    sums = add(sums, parameter(node, 8, along(sums, 1)));
  }
  return requantize(node, sums, single, along(sums, 1), single);
}

Value import_qlinear_matmul(NodeContext& node) {
  const Value sums = multiply_centered(node, 2, 3, 5);
  // A product with a vector lacks that one's axis.
  const auto in_result = [&](int operand, int other, int axis) -> Spread {
    return [&node, operand, other, axis](Value values) {
      const Value lines = per_line(node.input(operand), axis)(values);
      if (lines->rank() == 0 || node.input(other)->rank() > 1) return lines;
      return ops::squeeze(lines, {lines->rank() - (axis == -2 ? 1 : 2)});
    };
  };
  return requantize(node, sums, in_result(0, 3, -2), in_result(3, 0, -1), per_line(sums, -2));
}

}  // namespace

Value parameter(NodeContext& node, int index, const Spread& spread) {
  if (!node.has_input(index)) return nullptr;
  return within(formatted("input {}", node.describe_input(index)), [&] { return spread(node.input(index)); });
}

Value scale_input(NodeContext& node, int index, const Spread& spread) {
  float_input(node, index);
  return cast(parameter(node, index, spread), DType::Float32);
}

Value zero_point_input(NodeContext& node, int index, Value quantized, const Spread& spread) {
  if (node.has_input(index)) input_like(node, index, quantized);
  return parameter(node, index, spread);
}

Value single(Value values) { return reshape(values, {}); }

Value centered(NodeContext& node, int index, Value x, int zero_point_index, const Spread& spread) {
  if (bits_of(x->type) != 8 || x->type == DType::Bool) {
    fail("input {} is {}, but must have 8 bits", node.describe_input(index), name_of(x->type));
  }
  const DType type = is_float(x->type) ? DType::Float32 : DType::Int32;
  const Value zero_point = zero_point_input(node, zero_point_index, x, spread);
  return zero_point ? subtract(cast(x, type), cast(zero_point, type)) : cast(x, type);
}

Spread per_line(Value x, int axis) {
  return [=](Value values) {
    if (element_count(values->shape) == 1) return single(values);
    if (x->rank() < 2) fail("a vector takes only a single value");
    const Value lines = values->rank() == 1 && axis == -2 ? ops::unsqueeze(values, {1}) : values;
    Shape shape = x->shape;
    shape[x->rank() - (axis == -2 ? 1 : 2)] = 1;
    check_broadcasts(lines, shape);
    return align(lines, shape);
  };
}

Value multiply_centered(NodeContext& node, int first_zero, int second, int second_zero) {
  const Value a = centered(node, 0, node.input(0), first_zero, per_line(node.input(0), -2));
  const Value b = centered(node, second, node.input(second), second_zero, per_line(node.input(second), -1));
  const DType type = is_float(a->type) ? a->type : b->type;
  return multiply_matrices(cast(a, type), cast(b, type));
}

Operators quantized_operators() {
  return {
      {"ConvInteger", [](NodeContext& node) { return convolve_centered(node, 2, 1, 3); }},
      {"DequantizeLinear", import_dequantize},
      {"DynamicQuantizeLinear", import_dynamic_quantize},
      {"MatMulInteger", [](NodeContext& node) { return cast(multiply_centered(node, 2, 1, 3), DType::Int32); }},
      {"QLinearConv", import_qlinear_conv},
      {"QLinearMatMul", import_qlinear_matmul},
      {"QuantizeLinear", import_quantize},
      // These had the 4-bit and 16-bit types first.
      {"com.microsoft.DequantizeLinear", import_dequantize},
      {"com.microsoft.QuantizeLinear", import_quantize},
  };
}

}  // namespace trivet::onnx
