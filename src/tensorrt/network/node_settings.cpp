#include "tensorrt/network/node_settings.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "graph/known_values.h"
#include "tensorrt/conversions.h"
#include "tensorrt/network/shapes.h"

namespace trivet::tensorrt {
namespace {

using layers::Attributes;

template <class T>
int64_t position_in(std::initializer_list<std::string_view> names, const T& name) {
  const auto found = std::ranges::find(names, name);
  return found != names.end() ? found - names.begin() : -1;
}

// A node, and the settings that are found for it.
class View {
 public:
  explicit View(const Layer& layer) : node(layer.node), model_(layer.model) {}

  template <class T>
  T attr(const std::string& name, T otherwise) const {
    const auto found = node.attributes.find(name);
    const T* value = found != node.attributes.end() ? std::get_if<T>(&found->second) : nullptr;
    return value != nullptr ? *value : otherwise;
  }
  int64_t integer(const std::string& name, int64_t otherwise) const { return attr(name, otherwise); }
  std::string text(const std::string& name, const char* otherwise) const { return attr<std::string>(name, otherwise); }

  bool has_input(size_t index) const { return index < node.inputs.size() && node.inputs[index] != kNoTensor; }
  graph::Value input(size_t index) const {
    if (!has_input(index)) fail("input {} is missing", index);
    return value(node.inputs[index]);
  }
  graph::Value output() const { return value(node.outputs.at(0)); }
  int rank() const { return input(0)->rank(); }

  // Of an input that is a small constant.
  std::optional<std::vector<double>> reals(size_t index) const {
    return has_input(index) ? graph::known_reals(input(index)) : std::nullopt;
  }
  std::optional<Dims> integers(size_t index) const {
    const auto sizes = has_input(index) ? graph::known_sizes(input(index)) : std::nullopt;
    return sizes && is_static(*sizes) ? std::optional(evaluate(*sizes, {})) : std::nullopt;
  }

  int64_t axis(int64_t given) const { return given < 0 ? given + rank() : given; }
  int64_t mask(const Dims& axes) const {
    int64_t bits = 0;
    for (const int64_t each : axes) bits |= int64_t{1} << std::clamp<int64_t>(axis(each), 0, 62);
    return bits;
  }
  int64_t mask_from(int64_t first) const { return (int64_t{1} << rank()) - mask({first}); }

  const network::Node& node;
  Attributes settings;
  // The inputs that a layer with those settings keeps, if it does just what the node does; otherwise 0.
  size_t exact_inputs = 0;

 private:
  graph::Value value(TensorId id) const { return model_.shapes(model_.has_implicit_batch()).value(model_.tensors[id]); }

  Model& model_;
};

Dims fixed(std::span<const Dim> shape) {
  Dims sizes;
  for (const Dim& size : shape) sizes.push_back(size.is_constant() ? size.value() : -1);
  return sizes;
}

void view_window(View& view) {
  const size_t count = std::max(view.rank() - 2, 0);
  Dims pads = view.attr("pads", Dims());
  pads.resize(2 * count);
  const Dims before(pads.begin(), pads.begin() + static_cast<int>(count));
  const int64_t same = position_in({"SAME_UPPER", "SAME_LOWER"}, view.text("auto_pad", ""));
  view.settings.merge(Attributes{{"stride_nd", view.attr("strides", Dims(count, 1))},
                                 {"padding_nd", before},
                                 {"pre_padding", before},
                                 {"post_padding", Dims(pads.begin() + static_cast<int>(count), pads.end())},
                                 {"padding_mode", same >= 0 ? 2 + same : view.integer("ceil_mode", 0)}});
}

void view_filter(View& view) {
  const Dims kernel = fixed(view.input(1)->shape);
  if (kernel.size() < 3) fail("its kernel has too few dimensions");
  const int64_t groups = view.integer("group", 1);
  const bool is_transposed = view.node.kind == "ConvTranspose";
  view.settings = {{"num_output_maps", is_transposed ? kernel[1] * groups : kernel[0]},
                   {"num_groups", groups},
                   {"kernel_size_nd", Dims(kernel.begin() + 2, kernel.end())},
                   {"dilation_nd", view.attr("dilations", Dims(kernel.size() - 2, 1))}};
  view_window(view);
  // A transposed convolution that pads to a shape, or at one end, has no settings for that.
  const bool is_plain = !view.node.attributes.contains("output_shape") && view.text("auto_pad", "NOTSET") == "NOTSET" &&
                        std::ranges::all_of(view.attr("output_padding", Dims()), std::logical_not());
  view.exact_inputs = !is_transposed || is_plain ? 3 : 0;
}

// ONNX drops such a last window, and a layer that rounds up keeps it.
bool may_start_past_input(const View& view) {
  const auto list = [&](const char* name) { return std::get<Dims>(view.settings.at(name)); };
  const Dims window = list("window_size_nd"), stride = list("stride_nd"), after = list("post_padding");
  for (size_t axis = 0; axis < std::min({window.size(), stride.size(), after.size()}); ++axis) {
    if (stride[axis] > window[axis] - after[axis]) return true;
  }
  return false;
}

void view_pooling(View& view) {
  view.settings["window_size_nd"] = view.attr("kernel_shape", Dims());
  view.settings["average_count_excludes_padding"] = 1 - view.integer("count_include_pad", 0);
  view.settings["blend_factor"] = 0.0F;
  view_window(view);
  const bool is_dense = std::ranges::all_of(view.attr("dilations", Dims()), [](int64_t step) { return step == 1; });
  const bool overhangs =
      view.integer("ceil_mode", 0) != 0 && (view.integer("count_include_pad", 0) != 0 || may_start_past_input(view));
  view.exact_inputs = is_dense && !overhangs && view.node.kind != "LpPool" ? 1 : 0;
}

void view_activation(View& view) {
  const std::string& op = view.node.kind;
  const std::map<std::string_view, std::pair<float, float>> usual = {
      {"LeakyRelu", {0.01F, 0}},     {"Elu", {1, 0}},      {"Selu", {1.67326319F, 1.05070102F}},
      {"HardSigmoid", {0.2F, 0.5F}}, {"Softplus", {1, 1}}, {"ThresholdedRelu", {1, 0}}};
  auto [alpha, beta] = usual.contains(op) ? usual.at(op) : std::pair(0.0F, 0.0F);
  if (op == "Clip") {
    const auto is_tensor = [&](size_t index) {
      return view.has_input(index) && view.reals(index).value_or(std::vector<double>()).size() != 1;
    };
    if (is_tensor(1) || is_tensor(2)) return;
    const auto bound = [&](size_t index, const char* name, float otherwise) {
      const std::optional<std::vector<double>> given = view.reals(index);
      return given ? static_cast<float>(given->front()) : view.attr(name, otherwise);
    };
    alpha = bound(1, "min", std::numeric_limits<float>::lowest());
    beta = bound(2, "max", std::numeric_limits<float>::max());
  }
  view.exact_inputs = 1;
  view.settings["alpha"] = view.attr("alpha", alpha);
  view.settings["beta"] = view.attr(op == "Selu" ? "gamma" : "beta", beta);
  if (view.text("approximate", "") == "tanh") ++std::get<int64_t>(view.settings.at("type"));
}

void view_elementwise(View& view) {
  const int64_t op = position_in({"Sum", "Mul", "Max", "Min"}, view.node.kind);
  if (op >= 0) view.settings["op"] = op;
  const bool is_pair = view.node.inputs.size() == 2 && view.input(1)->rank() == view.rank();
  view.exact_inputs = is_pair && view.input(0)->type == view.input(1)->type ? 2 : 0;
}

void view_unary(View& view) { view.exact_inputs = view.node.attributes.empty() ? 1 : 0; }

void view_reduce(View& view) {
  const int64_t global = position_in({"GlobalMaxPool", "", "GlobalAveragePool"}, view.node.kind);
  if (global >= 0) view.settings["op"] = 2 + global;
  const std::optional<Dims> axes = view.has_input(1) ? view.integers(1) : view.attr("axes", Dims());
  view.settings["keep_dims"] = view.integer("keepdims", 1);
  if (!axes || (axes->empty() && view.integer("noop_with_empty_axes", 0) != 0)) return;
  view.settings["axes"] = axes->empty() ? view.mask_from(global >= 0 ? 2 : 0) : view.mask(*axes);
  view.exact_inputs = 1;
}

void view_softmax(View& view) {
  const bool is_old = view.node.version < 13;  // Then it spans all axes from its own on.
  const int64_t axis = view.axis(view.integer("axis", is_old ? 1 : -1));
  view.settings["axes"] = is_old ? view.mask_from(axis) : view.mask({axis});
  view.exact_inputs = view.node.kind == "Softmax" && (!is_old || axis == view.rank() - 1) ? 1 : 0;
}

void view_concatenation(View& view) {
  view.settings["axis"] = view.axis(view.integer("axis", 0));
  view.exact_inputs = view.node.inputs.size();
}

void view_shuffle(View& view) {
  const Dims in_order = {0, 1, 2, 3, 4, 5, 6, 7};
  view.settings = {{"first_transpose", in_order},
                   {"second_transpose", in_order},
                   {"zero_is_placeholder", 1 - view.integer("allowzero", 0)}};
  view.exact_inputs = 1;
  if (view.node.kind == "Transpose") {
    const int rank = std::min<int>(view.rank(), nvinfer1::Dims::MAX_DIMS);
    Dims order = view.attr("perm", Dims(in_order.rend() - rank, in_order.rend()));
    for (int64_t& axis : order) axis = view.axis(axis);
    order.insert(order.end(), in_order.begin() + std::min<int64_t>(std::ssize(order), rank), in_order.end());
    view.settings["first_transpose"] = order;
  } else if (view.node.kind == "Reshape") {
    if (const std::optional<Dims> target = view.integers(1)) view.settings["reshape_dims"] = *target;
    view.exact_inputs = view.settings.contains("reshape_dims") ? 1 : 2;
  } else {
    const Dims sizes = fixed(view.output()->shape);
    view.settings["reshape_dims"] = sizes;
    const bool only_reshapes = view.node.kind == "Flatten" && std::ranges::count(sizes, 0) == 0;
    view.exact_inputs = only_reshapes && std::ranges::count(sizes, -1) <= 1 ? 1 : 0;
  }
}

void view_product(View& view) {
  const auto operation = [&](size_t index, const char* name) {
    return view.input(index)->rank() == 1 ? 2 : view.integer(name, 0);
  };
  view.settings = {{"op0", operation(0, "transA")}, {"op1", operation(1, "transB")}};
  view.exact_inputs = view.node.kind == "MatMul" && view.rank() == view.input(1)->rank() ? 2 : 0;
}

void view_slice(View& view) {
  const Dims sizes = fixed(view.output()->shape);
  view.settings["shape"] = sizes;
  if (view.node.kind != "Slice") return;
  view.settings["mode"] = 0;
  const auto* slice = view.output()->as<graph::Slice>();
  const bool is_whole = view.output() == view.input(0);
  if (!is_whole && (slice == nullptr || view.output()->inputs[0] != view.input(0))) return;
  if (!is_whole && !(is_static(slice->starts) && is_static(slice->steps))) return;
  view.settings["start"] = is_whole ? Dims(sizes.size(), 0) : fixed(slice->starts);
  view.settings["stride"] = is_whole ? Dims(sizes.size(), 1) : fixed(slice->steps);
  view.exact_inputs = is_static(view.input(0)->shape) && is_static(view.output()->shape) ? 1 : 0;
}

void view_resize(View& view) {
  const bool is_old = view.node.kind == "Upsample" || view.node.version < 11;
  const std::string coordinates = view.text("coordinate_transformation_mode", is_old ? "asymmetric" : "half_pixel");
  const int64_t formula = position_in({"align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel"}, coordinates);
  const std::string rounding = view.text("nearest_mode", is_old ? "floor" : "round_prefer_floor");
  view.settings = {
      {"resize_mode", position_in({"nearest", "linear", "cubic"}, view.text("mode", "nearest"))},
      {"nearest_rounding", position_in({"round_prefer_ceil", "round_prefer_floor", "floor", "ceil"}, rounding)},
      {"selector_for_single_pixel", formula == 3 ? 1 : 0},
      {"align_corners", formula == 0 ? 1 : 0},
      {"cubic_coeff", view.attr("cubic_coeff_a", -0.75F)},
      {"exclude_outside", view.integer("exclude_outside", 0)}};
  if (formula >= 0) view.settings["coordinate_transformation"] = std::min<int64_t>(formula, 2);
  const std::vector<double> scales = view.reals(is_old ? 1 : 2).value_or(std::vector<double>());
  bool is_exact = formula >= 0 && view.integer("antialias", 0) == 0;
  if (std::ssize(scales) == view.rank() && !view.node.attributes.contains("axes")) {
    view.settings["scales"] = std::vector<float>(scales.begin(), scales.end());
    is_exact = is_exact && std::ranges::all_of(scales, [](double scale) { return scale == std::floor(scale); });
  } else {
    view.settings["shape"] = fixed(view.output()->shape);
    is_exact = is_exact && !is_old && view.has_input(3) && is_static(view.output()->shape) &&
               view.text("keep_aspect_ratio_policy", "stretch") == "stretch";
  }
  view.exact_inputs = is_exact ? 1 : 0;
}

void view_indexing(View& view) {
  const bool is_nd = view.node.kind.ends_with("ND");
  view.settings["axis"] = is_nd ? 0 : view.axis(view.integer("axis", 0));
  view.settings["num_elementwise_dims"] = view.integer("batch_dims", 0);
  view.exact_inputs = view.node.kind.starts_with("Gather") ? 2 : 0;
}

void view_top(View& view) {
  const bool is_topk = view.node.kind == "TopK";
  const int64_t axis = view.axis(view.integer("axis", is_topk ? -1 : 0));
  view.settings = {{"op", (is_topk ? view.integer("largest", 1) != 0 : view.node.kind == "ArgMax") ? 0 : 1},
                   {"axes", view.mask({axis})},
                   {"k", is_topk ? fixed(view.output()->shape).at(axis) : 1},
                   {"indices_type", static_cast<int64_t>(nvinfer1::DataType::kINT64)}};
  view.exact_inputs = is_topk && (!view.has_input(1) || view.integers(1)) ? 1 : 0;
}

void view_normalization(View& view) {
  const bool is_by_layer = view.node.kind == "LayerNormalization" || view.node.kind == "RMSNormalization";
  view.settings = {{"epsilon", view.attr("epsilon", 1e-5F)},
                   {"axes", view.mask_from(is_by_layer ? view.integer("axis", -1) : 2)},
                   {"num_groups", view.integer("num_groups", 1)},
                   {"compute_precision", 0},
                   {"is_v2", 1}};
}

void view_lrn(View& view) {
  view.settings = {{"window_size", view.integer("size", 1)},
                   {"alpha", view.attr("alpha", 1e-4F)},
                   {"beta", view.attr("beta", 0.75F)},
                   {"k", view.attr("bias", 1.0F)}};
  view.exact_inputs = view.integer("size", 1) % 2;
}

// A normalisation by running statistics is (x * scale + shift).
void view_scale(View& view) {
  view.settings = {{"mode", 1}, {"channel_axis", 1}, {"power", network::Array{}}};
  const auto gain = view.reals(1), bias = view.reals(2), mean = view.reals(3), variance = view.reals(4);
  if (!gain || !bias || !mean || !variance) return;
  std::vector<float> scale, shift;
  for (size_t i = 0; i < gain->size(); ++i) {
    scale.push_back(static_cast<float>((*gain)[i] / std::sqrt(variance->at(i) + view.attr("epsilon", 1e-5F))));
    shift.push_back(static_cast<float>(bias->at(i) - mean->at(i) * scale.back()));
  }
  view.settings["scale"] = network::Array{.data = Bytes::copy_of(std::as_bytes(std::span(scale)))};
  view.settings["shift"] = network::Array{.data = Bytes::copy_of(std::as_bytes(std::span(shift)))};
}

void view_conversion(View& view) {
  const bool is_identity = view.node.kind == "Identity" || view.node.kind == "Dropout";
  if (!is_identity) view.settings["to_type"] = static_cast<int64_t>(from_native(view.output()->type));
  if (view.node.kind.ends_with("Linear")) view.settings["axis"] = view.axis(view.integer("axis", 1));
  view.exact_inputs = view.node.kind == "Cast" || view.node.kind == "Identity" ? 1 : 0;
}

void view_einsum(View& view) {
  view.settings["equation"] = view.text("equation", "");
  view.exact_inputs = view.node.inputs.size();
}

void view_cumulative(View& view) {
  view.settings = {{"op", 0}, {"exclusive", view.integer("exclusive", 0)}, {"reverse", view.integer("reverse", 0)}};
}

void view_grid_sample(View& view) {
  const std::string mode = view.text("mode", "linear"), padding = view.text("padding_mode", "zeros");
  view.settings = {{"interpolation_mode", mode == "nearest"          ? 0
                                          : mode.ends_with("linear") ? 1
                                                                     : 2},
                   {"align_corners", view.integer("align_corners", 0)},
                   {"sample_mode", 2 + position_in({"border", "zeros", "reflection"}, padding)}};
}

void view_reversal(View& view) {
  view.settings = {{"batch_axis", view.integer("batch_axis", 1)}, {"sequence_axis", view.integer("time_axis", 0)}};
}

void view_one_hot(View& view) { view.settings["axis"] = view.integer("axis", -1); }

void view_selection(View& view) {
  view.settings = {{"indices_type", static_cast<int64_t>(nvinfer1::DataType::kINT64)},
                   {"bounding_box_format", view.integer("center_point_box", 0)},
                   {"topk_box_limit", INT32_MAX}};
}

void view_fill(View& view) {
  const std::string& op = view.node.kind;
  const bool is_normal = op.starts_with("RandomNormal");
  view.settings = {{"shape", fixed(view.output()->shape)},
                   {"to_type", static_cast<int64_t>(from_native(view.output()->type))},
                   {"operation", is_normal                  ? 2
                                 : op.starts_with("Random") ? 1
                                                            : 0}};
  if (!op.starts_with("Random")) return;
  view.settings["alpha"] = view.attr(is_normal ? "mean" : "low", 0.0F);
  view.settings["beta"] = view.attr(is_normal ? "scale" : "high", 1.0F);
}

struct Family {
  std::string_view kind;
  // If `numbered` names a setting, an operator's position among `operators` is its value.
  std::vector<std::string_view> operators;
  void (*view)(View&) = nullptr;
  std::string numbered;
  std::vector<std::string_view> others;
  int first_setting_input = INT32_MAX;
};

const Family* family_of(const network::Node& node) {
  // clang-format off
  static const Family kFamilies[] = {
      {"Convolution", {"Conv"}, view_filter, "", {}, 1},
      {"Deconvolution", {"ConvTranspose"}, view_filter, "", {}, 1},
      {"Pooling", {"MaxPool", "AveragePool"}, view_pooling, "type", {"LpPool"}},
      {"Activation", {"Relu", "Sigmoid", "Tanh", "LeakyRelu", "Elu", "Selu", "Softsign", "Softplus", "Clip",
                      "HardSigmoid", "", "ThresholdedRelu", "Gelu"}, view_activation, "type", {}, 1},
      {"ElementWise", {"Add", "Mul", "Max", "Min", "Sub", "Div", "Pow", "", "And", "Or", "Xor", "Equal", "Greater",
                       "Less"}, view_elementwise, "op",
                      {"Sum", "Mean", "Mod", "GreaterOrEqual", "LessOrEqual", "HardSwish", "Mish", "Swish", "Celu"}},
      {"Unary", {"Exp", "Log", "Sqrt", "Reciprocal", "Abs", "Neg", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Asin", "Acos",
                 "Atan", "Asinh", "Acosh", "Atanh", "Ceil", "Floor", "Erf", "Not", "Sign", "Round", "IsInf", "IsNaN"},
       view_unary, "op"},
      {"Reduce", {"ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean"}, view_reduce, "op",
                 {"GlobalAveragePool", "GlobalMaxPool", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp",
                  "ReduceSumSquare"}, 1},
      {"Softmax", {"Softmax", "LogSoftmax"}, view_softmax},
      {"Concatenation", {"Concat"}, view_concatenation},
      {"Shuffle", {"Reshape", "Transpose", "Flatten", "DepthToSpace", "SpaceToDepth"}, view_shuffle, "", {}, 1},
      {"Matrix Multiply", {"MatMul", "Gemm"}, view_product},
      {"Slice", {"Slice", "Split", "Expand", "Tile", "Pad"}, view_slice, "", {}, 1},
      {"Resize", {"Resize", "Upsample"}, view_resize, "", {}, 1},
      {"Gather", {"Gather", "GatherElements", "GatherND"}, view_indexing, "mode"},
      {"Scatter", {"ScatterElements", "ScatterND"}, view_indexing, "mode", {"Scatter"}},
      {"TopK", {"TopK", "ArgMax", "ArgMin"}, view_top, "", {}, 1},
      {"Normalization", {"LayerNormalization", "InstanceNormalization", "GroupNormalization", "RMSNormalization"},
       view_normalization},
      {"LRN", {"LRN"}, view_lrn},
      {"Scale", {"BatchNormalization"}, view_scale, "", {}, 1},
      {"Cast", {"Cast", "CastLike"}, view_conversion},
      {"Identity", {"Identity", "Dropout"}, view_conversion, "", {}, 1},
      {"Quantize", {"QuantizeLinear"}, view_conversion},
      {"Dequantize", {"DequantizeLinear"}, view_conversion},
      {"Einsum", {"Einsum"}, view_einsum},
      {"Cumulative", {"CumSum"}, view_cumulative},
      {"Grid Sample", {"GridSample"}, view_grid_sample},
      {"Reverse Sequence", {"ReverseSequence"}, view_reversal},
      {"OneHot", {"OneHot"}, view_one_hot},
      {"NonZero", {"NonZero"}, view_selection},
      {"NMS", {"NonMaxSuppression"}, view_selection},
      {"Fill", {"Range", "ConstantOfShape", "RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike"},
       view_fill},
      {"Constant", {"Constant"}}, {"Shape", {"Shape", "Size"}}, {"Select", {"Where"}}, {"Parametric ReLU", {"PRelu"}},
      {"Squeeze", {"Squeeze"}}, {"Unsqueeze", {"Unsqueeze"}}, {"Rotary Embedding", {"RotaryEmbedding"}},
      {"LoopOutput", {"Loop", "Scan", "RNN", "GRU", "LSTM"}}, {"ConditionalOutput", {"If"}},
  };
  // clang-format on
  static const auto by_operator = [] {
    std::map<std::string_view, const Family*> table;
    for (const Family& family : kFamilies) {
      for (const std::string_view name : family.operators) table[name] = &family;
      for (const std::string_view name : family.others) table[name] = &family;
    }
    table.erase("");
    return table;
  }();
  const auto found = by_operator.find(node.kind);
  return found != by_operator.end() ? found->second : nullptr;
}

View view_of(const Layer& layer) {
  View view(layer);
  const Family* family = family_of(layer.node);
  if (family == nullptr || family->view == nullptr) return view;
  const auto found = std::ranges::find(family->operators, layer.node.kind);
  if (!family->numbered.empty() && found != family->operators.end()) {
    view.settings[family->numbered] = found - family->operators.begin();
  }
  family->view(view);
  if (!family->numbered.empty() && !view.settings.contains(family->numbered)) view.exact_inputs = 0;
  return view;
}

}  // namespace

layers::LayerClass class_of(const network::Node& node) {
  const Family* family = family_of(node);
  const layers::Kind* kind = family != nullptr ? layers::find_kind(family->kind) : nullptr;
  return kind != nullptr ? kind->object : layers::typed<nvinfer1::ILayer>(nvinfer1::LayerType::kPLUGIN);
}

int first_setting_input(const network::Node& node) {
  const Family* family = family_of(node);
  return family != nullptr ? family->first_setting_input : INT32_MAX;
}

NodeSettings settings_of(const Layer& layer) {
  View view = view_of(layer);
  return {std::move(view.settings), view.exact_inputs > 0 ? layers::find_kind(family_of(layer.node)->kind) : nullptr,
          view.exact_inputs};
}

}  // namespace trivet::tensorrt
