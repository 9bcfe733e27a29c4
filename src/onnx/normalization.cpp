// Normalisations, and Softmax.
#include "base/dtype.h"
#include "onnx/arguments.h"
#include "ops/axes.h"
#include "ops/elementwise.h"
#include "ops/statistics.h"

namespace trivet::onnx {
namespace {

// Before opset 13 these span every axis from `axis` on.
template <Value (*normalise)(Value, int)>
Value import_softmax(NodeContext& node) {
  const Value x = float_input(node, 0);
  const bool one_axis = node.version() >= 13;
  const int axis = resolve_axis(node.attr<int64_t>("axis", one_axis ? -1 : 1), x->rank());
  if (one_axis || axis == x->rank() - 1) return normalise(x, axis);
  return reshape(normalise(ops::flatten(x, axis), 1), x->shape);
}

float epsilon_of(NodeContext& node) { return node.attr("epsilon", 1e-5F); }

// Statistics are always computed in FP32 or wider, so this is only the type that they are given out in.
DType stash_type_of(NodeContext& node) {
  const auto number = node.attr<int64_t>("stash_type", 1);
  const std::optional<DType> type = dtype_from_number(number);
  if (!type || !is_float(*type)) fail("stash_type {} is not a float type", number);
  return *type;
}

// An input with the sizes of `x` from its channels to below axis `end`, made to broadcast to `x`.
Value channel_input(NodeContext& node, int index, Value x, int end = 2) {
  float_input(node, index);
  const Value value = input_of_shape(node, index, {x->shape.begin() + 1, x->shape.begin() + end});
  return ops::unsqueeze(value, ops::axis_range(value->rank(), x->rank() - 1));
}

Value scale_and_shift(Value x, Value scale, Value bias) {
  const Value scaled = multiply(x, cast(scale, x->type));
  return bias ? add(scaled, cast(bias, x->type)) : scaled;
}

// Normalises by the batch's own statistics, and gives out the running ones.
Value train_batch_norm(NodeContext& node, Value x, const ops::BatchNorm& norm, int end, double momentum) {
  std::vector<int> axes = ops::axis_range(end, x->rank());
  axes.push_back(0);
  const ops::Standardized batch = ops::standardize(x, axes, norm.epsilon);
  const auto running = [&](Value before, Value now) {
    return add(ops::affine(cast(before, now->type), momentum), ops::affine(now, 1 - momentum));
  };
  // The last two, from before opset 14, are left to the runtime. They are ONNX Runtime's.
  const std::array statistics = {running(norm.mean, batch.mean), running(norm.variance, batch.variance), batch.mean,
                                 batch.inverse_deviation};
  const Shape shape(x->shape.begin() + 1, x->shape.begin() + end);
  for (int i = 0; i < statistics.size(); ++i) {
    if (node.has_output(1 + i)) node.set_output(1 + i, cast(reshape(statistics[i], shape), norm.mean->type));
  }
  return cast(scale_and_shift(batch.x, norm.scale, norm.bias), x->type);
}

Value import_batch_normalization(NodeContext& node) {
  const Shape shape = float_input(node, 0)->shape;
  // A vector is a batch with one channel.
  const Value x = shape.size() == 1 ? ops::unsqueeze(node.input(0), {1}) : floats_of_least_rank(node, 0, 2);
  const int end = node.version() >= 9 || node.flag("spatial", true) ? 2 : x->rank();
  const auto parameter = [&](int index) { return channel_input(node, index, x, end); };
  const ops::BatchNorm norm = {parameter(1), parameter(2), parameter(3), parameter(4), epsilon_of(node)};
  const float momentum = node.attr("momentum", 0.9F);
  // Before opset 14, asking for the running statistics is what turns training on.
  const bool training = node.version() >= 14 ? node.flag("training_mode") : node.has_output(1);
  return reshape(training ? train_batch_norm(node, x, norm, end, momentum) : ops::batch_norm(x, norm), shape);
}

Value import_instance_normalization(NodeContext& node) {
  const Value x = floats_of_least_rank(node, 0, 2);
  const Value standard = ops::standardize_channels(x, epsilon_of(node));
  return cast(scale_and_shift(standard, channel_input(node, 1, x), channel_input(node, 2, x)), x->type);
}

Value import_group_normalization(NodeContext& node) {
  const Value x = floats_of_least_rank(node, 0, 2);
  stash_type_of(node);
  const int64_t groups = count_attr(node, "num_groups");
  const Dim members = divide_evenly(node, x->shape[1], groups, "channels");
  // Before opset 21 there is a scale and a bias for each group, not for each channel.
  const auto parameter = [&](int index) {
    if (node.version() >= 21) return channel_input(node, index, x);
    const Value each = broadcast(ops::unsqueeze(input_of_shape(node, index, {groups}, x), {1}), {groups, members});
    return ops::unsqueeze(reshape(each, {x->shape[1]}), ops::axis_range(1, x->rank() - 1));
  };
  return cast(scale_and_shift(ops::standardize_groups(x, groups, epsilon_of(node)), parameter(1), parameter(2)),
              x->type);
}

std::vector<int> trailing_axes(NodeContext& node, Value x) {
  return ops::axis_range(resolve_axis(node.attr<int64_t>("axis", -1), x->rank()), x->rank());
}

// ONNX Runtime had this before opset 17, with a result of the scale's type.
Value import_layer_normalization(NodeContext& node) {
  const Value x = float_input(node, 0);
  const DType stash_type = stash_type_of(node);
  const ops::Standardized standard = ops::standardize(x, trailing_axes(node, x), epsilon_of(node));
  if (node.has_output(1)) node.set_output(1, cast(standard.mean, stash_type));
  if (node.has_output(2)) node.set_output(2, cast(standard.inverse_deviation, stash_type));
  const Value scale = align(node.version() >= 17 ? input_like(node, 1, x) : float_input(node, 1), x->shape);
  const Value bias = node.optional_input(2) ? align(input_like(node, 2, scale), x->shape) : nullptr;
  return cast(scale_and_shift(standard.x, scale, bias), scale->type);
}

Value import_rms_normalization(NodeContext& node) {
  const Value x = float_input(node, 0);
  const DType stash_type = stash_type_of(node);
  const ops::Standardized standard = ops::standardize_about_zero(x, trailing_axes(node, x), epsilon_of(node));
  if (node.has_output(1)) node.set_output(1, cast(standard.inverse_deviation, stash_type));
  const Value scale = align(float_input(node, 1), x->shape);
  return cast(scale_and_shift(standard.x, scale, nullptr), scale->type);
}

Value import_lp_normalization(NodeContext& node) {
  const Value x = float_input(node, 0);
  const int axis = resolve_axis(node.attr<int64_t>("axis", -1), x->rank());
  const auto p = node.attr<int64_t>("p", 2);
  if (p != 1 && p != 2) fail("p is {}, but must be 1 or 2", p);
  const Value wide = ops::promote(x);
  const Value norm = ops::lp_norm(wide, {axis}, static_cast<double>(p));
  return cast(where(is_zero(norm), scalar_like(x, 0), divide(wide, norm)), x->type);
}

Value import_mean_variance_normalization(NodeContext& node) {
  const Value x = float_input(node, 0);
  const Integers named = node.attr("axes", Integers{0, 2, 3});
  const std::vector<int> axes = named.empty() ? ops::axis_range(0, x->rank()) : resolve_axes(named, x->rank());
  const ops::Standardized standard = ops::standardize(x, axes, 0);
  const Value deviation = ops::affine(graph::map(loop::Op::Sqrt, {standard.variance}), 1, 1e-9);
  return cast(divide(subtract(cast(x, deviation->type), standard.mean), deviation), x->type);
}

Value import_lrn(NodeContext& node) {
  return ops::local_response_norm(floats_of_least_rank(node, 0, 2), {.size = count_attr(node, "size"),
                                                                     .alpha = node.attr("alpha", 1e-4F),
                                                                     .beta = node.attr("beta", 0.75F),
                                                                     .bias = node.attr("bias", 1.0F)});
}

}  // namespace

Operators normalization_operators() {
  return {
      {"BatchNormalization", import_batch_normalization},
      {"GroupNormalization", import_group_normalization},
      {"InstanceNormalization", import_instance_normalization},
      {"LRN", import_lrn},
      {"LayerNormalization", import_layer_normalization},
      {"LogSoftmax", import_softmax<ops::log_softmax>},
      {"LpNormalization", import_lp_normalization},
      {"MeanVarianceNormalization", import_mean_variance_normalization},
      {"RMSNormalization", import_rms_normalization},
      {"SimplifiedLayerNormalization", import_rms_normalization, "ONNX Runtime's name for RMSNormalization."},
      {"Softmax", import_softmax<graph::softmax>},
  };
}

}  // namespace trivet::onnx
