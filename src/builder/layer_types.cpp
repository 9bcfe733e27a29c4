#include "builder/layer_types.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "base/log.h"
#include "builder/compile.h"
#include "builder/name_patterns.h"
#include "builder/port_formats.h"
#include "graph/build.h"
#include "passes/rewrite.h"

namespace trivet::builder {
namespace {

using graph::Value;

bool is_narrow(Precision precision) { return precision >= Precision::FP16; }
bool is_product(Value node) { return node->is<graph::Conv, graph::MatMul>(); }

// With those of branches and loops.
std::vector<const network::Node*> all_nodes(const network::Network& network) {
  std::vector<const network::Node*> nodes;
  for (const network::Node& node : network.nodes) nodes.push_back(&node);
  for (const network::Body& body : network.bodies) {
    for (const network::Node& node : body.nodes) nodes.push_back(&node);
  }
  return nodes;
}

// What is computed at each run, by the layers that it came from.
std::map<std::string, std::vector<Value>> nodes_by_layer(const graph::Graph& graph) {
  std::map<std::string, std::vector<Value>> nodes;
  for (const Value node : graph.live_nodes()) {
    if (node->constant) continue;
    for (const std::string& origin : node->origins) nodes[origin].push_back(node);
  }
  return nodes;
}

std::set<std::string> layers_with_products(const network::Network& network, const BuildOptions& options) {
  const std::unique_ptr<graph::Graph> graph = expanded(network, profiles_of(network, options));
  std::set<std::string> layers;
  for (const Value node : graph->live_nodes()) {
    if (is_product(node)) layers.insert(node->origins.begin(), node->origins.end());
  }
  return layers;
}

bool serves(DType type, Precision precision) {
  switch (precision) {
    case Precision::FP16: return type == DType::Float16;
    case Precision::BF16: return type == DType::BFloat16;
    case Precision::INT8: return type == DType::Int8 || type == DType::UInt8;
    case Precision::FP8: return type == DType::Float8E4M3FN;
    default: return type == DType::Float32 || (!is_narrow_operand(type) && size_of(type) >= 4);
  }
}

std::string_view why_not(Precision precision, DType type) {
  if (is_narrow_operand(type)) return "the model quantises it itself";
  if (widened(type) != DType::Float32) return "only floats of up to 32 bits change their precision";
  if (precision >= Precision::INT8) {
    return "8 bits need a range for its input, constant weights, and a kernel on this device; FP8 has none for groups";
  }
  return "its values would not fit, or would lose too much";
}

// Why the layer does not have the precision. Empty if it has.
std::string shortfall(std::span<const Value> nodes, Precision precision) {
  for (const Value node : nodes) {
    const DType type = is_product(node) ? node->inputs[0]->type : DType::Float32;
    if (!is_product(node) || serves(type, precision)) continue;
    return formatted("its operands are {} ({})", name_of(type), why_not(precision, type));
  }
  const auto has_it = [&](Value node) {
    return serves(node->type, precision) || std::ranges::any_of(node->inputs, [&](Value input) {
             return !input->constant && serves(input->type, precision);
           });
  };
  const auto only_widens = [&](Value node) { return precision >= Precision::INT8 && !serves(node->type, precision); };
  if (!is_narrow(precision) || std::ranges::any_of(nodes, is_product)) return "";
  if (std::ranges::all_of(nodes, only_widens)) return "only products, and what lies between them, have 8 bits";
  return std::ranges::any_of(nodes, has_it) ? "" : std::string(why_not(precision, nodes.back()->type));
}

}  // namespace

LayerTypes::LayerTypes(const network::Network& network, const BuildOptions& options)
    : network_(network), options_(options) {
  if (options.precision_constraints == PrecisionConstraints::None) return;
  if (options.layer_precisions.empty() && options.layer_output_types.empty()) return;
  std::vector<std::string> names;
  for (const network::Node* node : all_nodes(network)) names.push_back(node_name(network, *node));
  resolve_precisions(names);
  for (const auto& [name, pattern] : match_names(options.layer_output_types, names, "layer", "an output type")) {
    outputs_[name] = options.layer_output_types.at(pattern);
    if (name == pattern) named_outputs_.insert(name);
  }
}

// A pattern for a narrow precision is meant for the products among its layers, as that of the whole build is.
void LayerTypes::resolve_precisions(std::span<const std::string> names) {
  const std::map<std::string, std::string> matches =
      match_names(options_.layer_precisions, names, "layer", "a precision");
  const auto is_for_products = [&](const auto& match) {
    return match.first != match.second && is_narrow(options_.layer_precisions.at(match.second));
  };
  const std::set<std::string> products = std::ranges::any_of(matches, is_for_products)
                                             ? layers_with_products(network_, options_)
                                             : std::set<std::string>();
  std::set<std::string_view> patterns_with_products = {"*"};
  for (const auto& [name, pattern] : matches) {
    if (products.contains(name)) patterns_with_products.insert(pattern);
  }
  for (const auto& match : matches) {
    const auto& [name, pattern] = match;
    if (is_for_products(match) && patterns_with_products.contains(pattern) && !products.contains(name)) continue;
    precisions_[name] = options_.layer_precisions.at(pattern);
  }
}

std::vector<LayerTypes::Request> LayerTypes::output_requests() const {
  std::vector<Request> requests;
  if (outputs_.empty()) return requests;
  for (const network::Node* node : all_nodes(network_)) {
    const auto asked = outputs_.find(node_name(network_, *node));
    if (asked == outputs_.end()) continue;
    const auto& [layer, types] = *asked;
    if (types.size() != 1 && types.size() != node->outputs.size()) {
      fail("{} output types are given for layer \"{}\", which has {} output{}. Give one for each, or one for all.",
           types.size(), layer, node->outputs.size(), node->outputs.size() == 1 ? "" : "s");
    }
    for (size_t i = 0; i < node->outputs.size(); ++i) {
      if (node->outputs[i] == network::kNoTensor) continue;
      requests.push_back({node, layer, network_.tensors[node->outputs[i]].name, types[types.size() == 1 ? 0 : i]});
    }
  }
  return requests;
}

void LayerTypes::round_outputs(graph::Graph& graph) {
  if (outputs_.empty()) return;
  std::map<std::string_view, Value> tensors;
  for (const graph::Output& tensor : graph.tensors) tensors[tensor.name] = tensor.value;
  FlatMap<Value, Request> roundings;
  for (const Request& request : output_requests()) {
    const auto refuse = [&](std::string_view why) {
      unmet_.push_back(formatted(R"(output "{}" of layer "{}" cannot be {}: {})", request.tensor, request.layer,
                                 name_of(request.type), why));
    };
    const auto tensor = tensors.find(request.tensor);
    const bool is_named = named_outputs_.contains(request.layer);
    if (tensor == tensors.end()) {
      const auto is_it = [&](const network::Node& node) { return &node == request.node; };
      if (is_named && request.type != DType::Float32 && std::ranges::none_of(network_.nodes, is_it)) {
        refuse("it is inside a branch or a loop");
      }
      continue;
    }
    const DType own = tensor->second->type;
    if (own == request.type) continue;
    if (widened(own) != DType::Float32 || size_of(own) == 1) {
      if (is_named) refuse(formatted("it is {}, and only floats of 16 or 32 bits change their type", name_of(own)));
    } else if (request.type == DType::Int8 && !options_.tensor_ranges.contains(request.tensor)) {
      refuse("it has no range; give it one, or calibrate");
    } else if (request.type == DType::Int8 || is_short_float(request.type)) {
      roundings.try_emplace(tensor->second, request);
    } else if (request.type != DType::Float32) {
      refuse("a float may become float32, float16, bfloat16 or int8");
    }
  }
  passes::rewrite_knowing_originals(graph, [&](Value original, Value node, const passes::Uses&) -> Value {
    const auto found = roundings.find(original);
    if (found == roundings.end()) return nullptr;
    const Request& request = rounded_.emplace_back(found->second);
    graph.current_origins = {request.layer};
    if (request.type != DType::Int8) return cast(cast(node, request.type), node->type);
    const float range = options_.tensor_ranges.at(request.tensor);
    return from_steps(to_steps(node, range), range, node->type);
  });
}

void LayerTypes::check(const graph::Graph& graph, const Logger& logger) {
  constexpr size_t kMostListed = 5;
  if (precisions_.empty() && outputs_.empty()) return;
  const std::map<std::string, std::vector<Value>> nodes = nodes_by_layer(graph);
  for (const auto& [layer, precision] : precisions_) {
    const auto own = nodes.find(layer);
    if (own == nodes.end()) continue;  // Nothing of it is left to compute.
    if (const std::string why = shortfall(own->second, precision); !why.empty()) {
      unmet_.push_back(formatted("layer \"{}\" cannot be {}: {}", layer, name_of(precision), why));
    }
  }
  for (const Request& request : rounded_) {
    const auto own = nodes.find(request.layer);
    if (request.type != DType::Float16 || own == nodes.end()) continue;
    if (std::ranges::count(own->second, request.type, &graph::Node::type) > 0) continue;
    unmet_.push_back(formatted(R"(output "{}" of layer "{}" cannot be float16: its values would not fit)",
                               request.tensor, request.layer));
  }
  if (unmet_.empty()) return;
  const size_t listed = std::min(unmet_.size(), kMostListed);
  const std::string list = join(std::span(unmet_).first(listed), "; ") +
                           (listed < unmet_.size() ? formatted("; and {} more", unmet_.size() - listed) : "");
  if (options_.precision_constraints == PrecisionConstraints::Obey) {
    fail("{}. Ask for another type, or set the precision constraints to prefer.", list);
  }
  log(logger, Severity::Warning, "Not every layer has the type that was asked for: {}.", list);
}

std::set<std::string> LayerTypes::int8_tensors() const {
  std::set<std::string> names;
  for (const Request& request : output_requests()) {
    if (request.type == DType::Int8) names.insert(request.tensor);
  }
  return names;
}

}  // namespace trivet::builder
