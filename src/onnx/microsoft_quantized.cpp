// The operators that ONNX Runtime's quantiser writes. Most are a float operator between two conversions.
#include "base/dtype.h"
#include "onnx/arguments.h"
#include "onnx/pooling.h"
#include "onnx/products.h"
#include "onnx/quantized.h"
#include "ops/axes.h"
#include "ops/elementwise.h"
#include "ops/quantize.h"
#include "ops/reorder.h"
#include "ops/statistics.h"

namespace trivet::onnx {
namespace {

// Its scale and its zero point are the next two inputs.
Value dequantized(NodeContext& node, int index) {
  const Value x = node.input(index);
  return ops::dequantize(x, scale_input(node, index + 1, single), zero_point_input(node, index + 2, x, single));
}

// To the type of input `like`. The zero point is the input after the scale.
Value requantized(NodeContext& node, Value y, int scale, int like = 0) {
  const Value example = node.input(like);
  return ops::quantize_steps(divide(y, scale_input(node, scale, single)),
                             zero_point_input(node, scale + 1, example, single), example->type);
}

template <Value (*kFunction)(Value, Value)>
Value import_binary(NodeContext& node) {
  return requantized(node, kFunction(dequantized(node, 0), dequantized(node, 3)), 6);
}

Value import_sigmoid(NodeContext& node) { return requantized(node, ops::sigmoid(dequantized(node, 0)), 3); }

Value import_leaky_relu(NodeContext& node) {
  const Value x = dequantized(node, 0);
  return requantized(node, ops::leaky_relu(x, scalar_like(x, node.attr("alpha", 0.01F))), 3);
}

Value import_softmax(NodeContext& node) {
  const Value x = dequantized(node, 0);
  const int axis = resolve_axis(node.attr<int64_t>("axis", -1), x->rank());
  const bool one_axis = node.required_attr<int64_t>("opset") >= 13;
  return requantized(node, one_axis ? softmax(x, axis) : reshape(softmax(ops::flatten(x, axis), 1), x->shape), 3);
}

Value import_where(NodeContext& node) {
  if (node.input(0)->type != DType::Bool) fail("input {} must be bool", node.describe_input(0));
  return requantized(node, where(node.input(0), dequantized(node, 1), dequantized(node, 4)), 7, 1);
}

Value import_concat(NodeContext& node) {
  std::vector<Value> parts = {dequantized(node, 2)};
  for (int i = 5; i < node.input_count(); i += 3) parts.push_back(dequantized(node, i));
  return requantized(node, concat(parts, resolve_axis(node.required_attr<int64_t>("axis"), parts[0]->rank())), 0, 2);
}

Value global_average(NodeContext& /*node*/, Value x) { return ops::mean(x, ops::axis_range(2, x->rank())); }

template <Value (*kPool)(NodeContext&, Value)>
Value import_pool(NodeContext& node) {
  const int rank = image_input(node)->rank();
  const int channels = node.flag("channels_last") ? rank - 1 : 1;
  return requantized(node, ops::move_axis(kPool(node, ops::move_axis(dequantized(node, 0), channels, 1)), 1, channels),
                     3);
}

// Without a scale for its result, that is Float32.
Value import_quantized_gemm(NodeContext& node) {
  const auto matrix = [&](int index, const std::string& flag) {
    const Value x = input_of_rank(node, index, 2);
    return node.flag(flag) ? permute(x, {1, 0}) : x;
  };
  const Value a = matrix(0, "transA"), b = matrix(3, "transB");
  if (is_float(a->type) || is_float(b->type)) fail("the matrices must be int8 or uint8");
  Value sums = matmul(centered(node, 0, a, 2, single), centered(node, 3, b, 5, per_line(b, -1)));
  if (node.has_input(6)) sums = add(sums, align(input_like(node, 6, sums), sums->shape));
  const Value scale = multiply(ops::affine(scale_input(node, 1, single), node.attr("alpha", 1.0F)),
                               scale_input(node, 4, per_line(b, -1)));
  const Value y = multiply(cast(sums, DType::Float32), scale);
  return node.has_input(7) ? requantized(node, y, 7, node.has_input(8) ? 8 : 0) : y;
}

// In both products that give floats, B is input 1, and has one scale or one for each column.
Value scaled_sums(NodeContext& node, Value sums, Value first_scale, int second_scale, int bias) {
  const Value scale = multiply(first_scale, scale_input(node, second_scale, per_line(node.input(1), -1)));
  Value y = multiply(cast(sums, DType::Float32), scale);
  if (node.has_input(bias)) y = add(y, cast(align(float_input(node, bias), y->shape), DType::Float32));
  return cast(reshape(y, sums->shape), node.input(second_scale)->type);
}

Value import_matmul_to_float(NodeContext& node) {
  const Value sums = multiply_centered(node, 4, 1, 5);
  return scaled_sums(node, sums, scale_input(node, 2, per_line(node.input(0), -2)), 3, 6);
}

Value import_dynamic_matmul(NodeContext& node) {
  const ops::Quantized a = ops::quantize_to_own_range(float_input(node, 0));
  const Value b = centered(node, 1, node.input(1), 3, per_line(node.input(1), -1));
  const Value sums = multiply_matrices(subtract(cast(a.levels, b->type), cast(a.zero_point, b->type)), b);
  return scaled_sums(node, sums, a.scale, 2, 4);
}

}  // namespace

Operators microsoft_quantized_operators() {
  constexpr std::string_view kInFloats = "Computed in FP32, so a result may be one level from ONNX Runtime's.";
  return {
      {"com.microsoft.DynamicQuantizeMatMul", import_dynamic_matmul},
      {"com.microsoft.MatMulIntegerToFloat", import_matmul_to_float},
      {"com.microsoft.QGemm", import_quantized_gemm},
      {"com.microsoft.QLinearAdd", import_binary<graph::add>},
      {"com.microsoft.QLinearAveragePool", import_pool<average_pool>},
      {"com.microsoft.QLinearConcat", import_concat},
      {"com.microsoft.QLinearGlobalAveragePool", import_pool<global_average>},
      {"com.microsoft.QLinearLeakyRelu", import_leaky_relu},
      {"com.microsoft.QLinearMul", import_binary<graph::multiply>},
      {"com.microsoft.QLinearSigmoid", import_sigmoid},
      {"com.microsoft.QLinearSoftmax", import_softmax, kInFloats},
      {"com.microsoft.QLinearWhere", import_where},
  };
}

}  // namespace trivet::onnx
