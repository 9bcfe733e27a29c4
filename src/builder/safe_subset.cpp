#include "builder/safe_subset.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "builder/compile.h"
#include "lower/host_calls.h"
#include "network/order.h"
#include "plugins/built_in.h"

namespace trivet::builder {
namespace {

using graph::Value;

// A list of what is allowed, so that a new operator stays out until it has been looked at.
// clang-format off
constexpr std::string_view kOperators[] = {
    "Abs", "Acos", "Acosh", "Add", "And", "ArgMax", "ArgMin", "Asin", "Asinh", "Atan", "Atanh", "Attention",
    "AveragePool", "BatchNormalization", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Cast",
    "CastLike", "Ceil", "Celu", "Clip", "Concat", "Constant", "ConstantOfShape", "Conv", "ConvInteger", "ConvTranspose",
    "Cos", "Cosh", "CumSum", "DepthToSpace", "DequantizeLinear", "Div", "Dropout", "DynamicQuantizeLinear", "Einsum",
    "Elu", "Equal", "Erf", "Exp", "Expand", "EyeLike", "Flatten", "Floor", "Gather", "GatherElements", "GatherND",
    "Gelu", "Gemm", "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "Greater", "GreaterOrEqual", "GridSample",
    "GroupNormalization", "HardSigmoid", "HardSwish", "Hardmax", "Identity", "InstanceNormalization", "IsInf", "IsNaN",
    "LRN", "LayerNormalization", "LeakyRelu", "Less", "LessOrEqual", "Log", "LogSoftmax", "LpNormalization", "LpPool",
    "MatMul", "MatMulInteger", "Max", "MaxPool", "Mean", "MeanVarianceNormalization", "Min", "Mish", "Mod", "Mul", "Neg",
    "Not", "OneHot", "Or", "PRelu", "Pad", "Pow", "QLinearConv", "QLinearMatMul", "QuantizeLinear", "RMSNormalization",
    "Range", "Reciprocal", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
    "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare", "Relu", "Reshape", "Resize", "RotaryEmbedding", "Round",
    "Selu", "Shape", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Size", "Slice", "Softmax", "Softplus", "Softsign",
    "SpaceToDepth", "Split", "Sqrt", "Squeeze", "Sub", "Sum", "Swish", "Tan", "Tanh", "ThresholdedRelu", "Tile", "TopK",
    "Transpose", "Trilu", "Unsqueeze", "Upsample", "Where", "Xor"};

constexpr std::string_view kLayerPrefix = "tensorrt.";
constexpr std::string_view kLayers[] = {
    "Activation", "Attention", "Cast", "Concatenation", "Constant", "Convolution", "Cumulative", "Deconvolution",
    "Dequantize", "Einsum", "ElementWise", "Fill", "Fully Connected", "Gather", "Grid Sample", "Identity", "LRN",
    "Matrix Multiply", "Normalization", "OneHot", "Padding", "Parametric ReLU", "Pooling", "Quantize", "Reduce", "Resize",
    "Rotary Embedding", "Scale", "Select", "Shape", "Shuffle", "Slice", "Softmax", "Squeeze", "TopK", "Unary",
    "Unsqueeze"};
// clang-format on

bool is_listed(std::string_view kind) {
  if (kind.starts_with(kLayerPrefix)) return std::ranges::count(kLayers, kind.substr(kLayerPrefix.size())) > 0;
  return std::ranges::count(kOperators, kind) > 0;
}

// Empty if its operator alone is no reason.
std::string_view objection_to(const network::Node& node) {
  if (is_listed(node.kind) && !node.plugin) return {};
  return node.plugin || plugins::find_built_in(node.kind) != nullptr ? "it is a plugin"
                                                                     : "the operator is not in the subset";
}

bool depends_on_inputs(Value value) {
  const std::vector<Value> sources =
      graph::in_dependency_order(std::span(&value, 1), [](Value node) { return node->inputs; });
  return std::ranges::any_of(sources, [](Value node) { return node->is<graph::Input>(); });
}

// What a listed operator may still turn out to need.
std::string_view objection_to(Value node) {
  if (node->is<graph::ReadSizes>() && (depends_on_inputs(node) || !lower::host_symbols(node->inputs[0]))) {
    return "its sizes, axes or mode are known only at run time";
  }
  if (node->is<graph::If, graph::Loop>()) return "it branches or loops at run time";
  if (node->is<graph::RunNumber>()) return "its results are random";
  const auto* irregular = node->as<graph::Irregular>();
  if (irregular != nullptr && irregular->kind == graph::Irregular::Kind::Scatter) {
    return "it scatters, which a GPU does in any order";
  }
  return {};
}

// By a node's name.
std::map<std::string, std::string_view> objections_after_expanding(const network::Network& network,
                                                                   std::span<const Profile> profiles) {
  const std::unique_ptr<graph::Graph> graph = expanded(network, profiles);
  std::map<std::string, std::string_view> objections;
  for (const Value node : graph->live_nodes()) {
    const std::string_view why = objection_to(node);
    if (why.empty()) continue;
    for (const std::string& origin : node->origins) objections.emplace(origin, why);
  }
  return objections;
}

std::vector<std::string> objections_to_inputs(std::span<const Profile> profiles) {
  std::vector<std::string> lines;
  for (const auto& [name, first] : profiles.front().shapes) {
    const auto varies = [&key = name, &shape = first.min](const Profile& profile) {
      const auto range = profile.shapes.find(key);
      return range != profile.shapes.end() && (range->second.min != shape || range->second.max != shape);
    };
    if (std::ranges::any_of(profiles, varies)) {
      lines.push_back(formatted("input \"{}\": its shape is dynamic. Give it one shape, as --shapes does.", name));
    }
  }
  return lines;
}

}  // namespace

void require_safe_subset(const network::Network& network, const BuildOptions& options) {
  if (options.portable) fail("a safe engine cannot be portable, since loading it could then compile it again");
  const std::vector<Profile> profiles = profiles_of(network, options);
  std::vector<std::string> lines = objections_to_inputs(profiles);

  network::Order order = network::needed_nodes(network);
  for (const auto& body : order.bodies) order.nodes.insert(order.nodes.end(), body.begin(), body.end());
  std::map<std::string, std::string_view> later;
  try {
    later = objections_after_expanding(network, profiles);
  } catch (const Error&) {
    // An operator that Trivet lacks is outside the subset too, and is named with the rest.
    if (std::ranges::all_of(order.nodes, [](const network::Node* node) { return objection_to(*node).empty(); })) throw;
  }

  for (const network::Node* node : order.nodes) {
    std::string_view why = objection_to(*node);
    if (const auto found = later.find(node_name(network, *node)); why.empty() && found != later.end())
      why = found->second;
    if (!why.empty()) lines.push_back(formatted("{}: {}", describe(network, *node), why));
  }
  if (lines.empty()) return;
  fail("a safe engine cannot be built, because of {} (see docs/safe.md):\n  {}",
       lines.size() == 1 ? "this" : formatted("these {}", lines.size()), join(lines, "\n  "));
}

}  // namespace trivet::builder
