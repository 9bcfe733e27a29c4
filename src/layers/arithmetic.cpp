// Functions of single elements.
#include "ops/arithmetic.h"

#include <array>
#include <cfloat>

#include "base/dtype.h"
#include "graph/assume.h"
#include "layers/arguments.h"
#include "ops/elementwise.h"

namespace trivet::layers {
namespace {

using loop::Op;
using nvinfer1::ActivationType;
using nvinfer1::ElementWiseOperation;
using nvinfer1::ScaleMode;
using nvinfer1::UnaryOperation;
using nvinfer1::WeightsRole;

Value expand_activation(NodeContext& node) {
  const auto type = choice<ActivationType>(node, "type");
  const auto alpha = node.required_attr<float>("alpha");
  const auto beta = node.required_attr<float>("beta");
  const Value x = type == ActivationType::kRELU ? node.input(0) : float_input(node, 0);
  // For those of several steps, none of which may round to the input's type.
  const auto scaled = [&](Value y, double factor) { return cast(ops::affine(y, factor), x->type); };
  const auto stretched = [&] { return ops::affine(ops::promote(x), beta); };
  switch (type) {
    case ActivationType::kRELU: return ops::relu(x);
    case ActivationType::kSIGMOID: return ops::sigmoid(x);
    case ActivationType::kTANH: return graph::map(Op::Tanh, {x});
    case ActivationType::kLEAKY_RELU: return ops::leaky_relu(x, scalar_like(x, alpha));
    case ActivationType::kELU: return ops::elu(x, alpha);
    case ActivationType::kSELU: return scaled(ops::elu(ops::promote(x), alpha), beta);
    case ActivationType::kSOFTSIGN: return ops::softsign(x);
    case ActivationType::kSOFTPLUS: return scaled(ops::softplus(stretched()), alpha);
    case ActivationType::kCLIP: return cast(minimum(maximum(x, scalar_like(x, alpha)), scalar_like(x, beta)), x->type);
    case ActivationType::kHARD_SIGMOID: return ops::hard_sigmoid(x, alpha, beta);
    case ActivationType::kSCALED_TANH: return scaled(graph::map(Op::Tanh, {stretched()}), alpha);
    case ActivationType::kTHRESHOLDED_RELU: return ops::thresholded_relu(x, alpha);
    case ActivationType::kGELU_ERF:
    case ActivationType::kGELU_TANH: break;
  }
  return ops::gelu(x, type == ActivationType::kGELU_TANH);
}

// Each function's usual form. Programs write Mish with a softplus whose parameters they never set.
std::pair<float, float> usual_parameters(ActivationType type) {
  switch (type) {
    case ActivationType::kLEAKY_RELU: return {0.01F, 0};
    case ActivationType::kELU:
    case ActivationType::kTHRESHOLDED_RELU: return {1, 0};
    case ActivationType::kSELU: return {1.67326319F, 1.05070102F};
    case ActivationType::kSOFTPLUS:
    case ActivationType::kSCALED_TANH: return {1, 1};
    case ActivationType::kCLIP: return {0, FLT_MAX};
    case ActivationType::kHARD_SIGMOID: return {0.2F, 0.5F};
    default: return {0, 0};
  }
}

void complete_activation(Attributes& settings, const std::function<int()>& /*rank*/) {
  const auto [alpha, beta] = usual_parameters(static_cast<ActivationType>(std::get<int64_t>(settings.at("type"))));
  settings["alpha"] = alpha;
  settings["beta"] = beta;
}

Value expand_parametric_relu(NodeContext& node) {
  check_equal_ranks(node);
  const Value x = float_input(node, 0);
  return ops::leaky_relu(x, float_input(node, 1));
}

Value expand_unary(NodeContext& node) {
  constexpr std::array kOperators = {"Exp",   "Log",  "Sqrt", "Reciprocal", "Abs",   "Neg",   "Sin",   "Cos",   "Tan",
                                     "Sinh",  "Cosh", "Asin", "Acos",       "Atan",  "Asinh", "Acosh", "Atanh", "Ceil",
                                     "Floor", "Erf",  "Not",  "Sign",       "Round", "IsInf", "IsNaN"};
  static_assert(kOperators.size() == nvinfer1::EnumMax<UnaryOperation>());
  return as_onnx(node, kOperators[number(choice<UnaryOperation>(node, "op"))], {node.input(0)});
}

Value expand_elementwise(NodeContext& node) {
  constexpr std::array kOperators = {"Add", "Mul", "Max", "Min", "Sub",   "Div",     "Pow",
                                     "Div", "And", "Or",  "Xor", "Equal", "Greater", "Less"};
  static_assert(kOperators.size() == nvinfer1::EnumMax<ElementWiseOperation>());
  check_equal_ranks(node);
  const std::vector<Value> x = inputs_of_one_type(node);
  const auto operation = choice<ElementWiseOperation>(node, "op");
  if (operation == ElementWiseOperation::kFLOOR_DIV && x[0]->type != DType::Bool)
    return ops::floor_quotient(x[0], x[1]);
  return as_onnx(node, kOperators[number(operation)], {x[0], x[1]});
}

Value expand_select(NodeContext& node) {
  check_equal_ranks(node);
  const std::vector<Value> choices = inputs_of_one_type(node, 1);
  return as_onnx(node, "Where", {node.input(0), choices[0], choices[1]});
}

// (x * scale + shift) ^ power
Value expand_scale(NodeContext& node) {
  const Value x = float_input(node, 0);
  const auto mode = choice<ScaleMode>(node, "mode");
  Shape shape;
  if (mode != ScaleMode::kUNIFORM) {
    shape.assign(x->shape.begin() + axis_or_usual(node, "channel_axis", x), x->shape.end());
    if (mode == ScaleMode::kCHANNEL) std::fill(shape.begin() + 1, shape.end(), 1);
  }
  const auto weights = [&](int index, std::string_view name) {
    return optional_weights(node, index, name, shape, widened(x->type));
  };
  Value y = x;
  if (const Value scale = weights(2, "scale")) y = multiply(y, scale);
  if (const Value shift = weights(1, "shift")) y = add(y, shift);
  // Batch normalisation is written with powers of 1, and must fold into the convolution before it.
  if (const Value power = weights(3, "power"); power && !assume_equal(power, 1)) y = graph::map(Op::Pow, {y, power});
  return cast(y, x->type);
}

void complete_scale(Attributes& settings, const std::function<int()>& rank) {
  if (!settings.contains("channel_axis") && rank() >= 0) settings["channel_axis"] = usual_axis(rank());
}

Value expand_cast(NodeContext& node) { return cast(node.input(0), type_setting(node, "to_type")); }

}  // namespace

Kinds arithmetic_kinds() {
  const auto plain = [](std::string_view name, LayerClass object, network::Expander expander) {
    return Kind{.name = name, .object = object, .expander = expander, .ignores_batch = true};
  };
  return {
      plain("ElementWise", typed<nvinfer1::IElementWiseLayer>(LayerType::kELEMENTWISE), expand_elementwise),
      plain("Parametric ReLU", typed<nvinfer1::IParametricReLULayer>(LayerType::kPARAMETRIC_RELU),
            expand_parametric_relu),
      plain("Select", typed<nvinfer1::ISelectLayer>(LayerType::kSELECT), expand_select),
      plain("Unary", typed<nvinfer1::IUnaryLayer>(LayerType::kUNARY), expand_unary),
      {.name = "Activation",
       .object = typed<nvinfer1::IActivationLayer>(LayerType::kACTIVATION),
       .expander = expand_activation,
       .defaults = {{"type", number(ActivationType::kRELU)}, {"alpha", 0.0F}, {"beta", 0.0F}},
       .ignores_batch = true,
       .complete = complete_activation},
      {.name = "Cast",
       .object = typed<nvinfer1::ICastLayer>(LayerType::kCAST),
       .expander = expand_cast,
       .ignores_batch = true,
       .output_type = "to_type"},
      {.name = "Scale",
       .object = typed<nvinfer1::IScaleLayer>(LayerType::kSCALE),
       .expander = expand_scale,
       .weights = {{"shift", 1, WeightsRole::kSHIFT},
                   {"scale", 2, WeightsRole::kSCALE},
                   {"power", 3, WeightsRole::kANY}},
       .ignores_batch = true,
       .complete = complete_scale},
  };
}

}  // namespace trivet::layers
