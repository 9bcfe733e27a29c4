#include "onnx/import.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/flat_map.h"
#include "base/overloaded.h"
#include "formats/onnx_fingerprint.h"
#include "formats/onnx_model.h"
#include "onnx/ports.h"
#include "onnx/topics.h"
#include "plugins/source.h"

namespace trivet::onnx {
namespace {

using formats::OnnxModel;
using network::TensorId;

constexpr int64_t kOldestOpset = 7;

// Before opset 7, most operators already mean what they do in it. Those that broadcast did so only when told to.
bool has_older_meaning(const formats::OnnxNode& node) {
  static const std::map<std::string_view, int64_t> kLastChanges = {{"BatchNormalization", 7},
                                                                   {"Cast", 6},
                                                                   {"Concat", 4},
                                                                   {"Dropout", 7},
                                                                   {"GRU", 7},
                                                                   {"GlobalLpPool", 2},
                                                                   {"LSTM", 7},
                                                                   {"LpPool", 2},
                                                                   {"PRelu", 7},
                                                                   {"Pad", 2},
                                                                   {"RNN", 7},
                                                                   {"Reshape", 5},
                                                                   {"Selu", 6},
                                                                   {"Split", 2},
                                                                   {"Tile", 6},
                                                                   {"Upsample", 7}};
  if (node.version >= kOldestOpset) return false;
  const auto change = kLastChanges.find(node.op);
  return (change != kLastChanges.end() && node.version < change->second) || node.attributes.contains("broadcast") ||
         node.attributes.contains("consumed_inputs");
}

int version_of(const formats::OnnxNode& node) {
  if (node.domain.empty() && node.version < 1) fail("the model does not say which opset of ONNX it uses");
  if (node.domain.empty() && has_older_meaning(node)) {
    fail(
        "its meaning in opset {} is not supported. Convert the model to opset {} or later with onnx.version_converter.",
        node.version, kOldestOpset);
  }
  return static_cast<int>(std::clamp<int64_t>(node.version, node.domain.empty() ? kOldestOpset : 1, INT32_MAX));
}

std::vector<network::Axis> convert(const std::vector<formats::OnnxAxis>& shape) {
  std::vector<network::Axis> axes;
  for (const formats::OnnxAxis& axis : shape) {
    // Some converters write these for every unknown size, without meaning that the sizes are equal.
    const bool is_placeholder = axis.name == "?" || axis.name == "None" || axis.name == "-1";
    axes.push_back({axis.size, is_placeholder ? "" : axis.name});
  }
  return axes;
}

// Fills in what the tensor does not have yet.
void declare(const formats::OnnxPort& port, std::string_view what, network::Tensor& tensor) {
  if (port.is_exotic) fail("{} is not a tensor, a sequence of tensors or an optional one of those", what);
  if (tensor.type) return;
  if (port.type != DType{}) tensor.type = supported_type(port.type, what);
  if (port.shape) tensor.shape = convert(*port.shape);
  tensor.is_sequence = port.is_sequence;
  tensor.is_optional = port.is_optional;
}

class Importer {
 public:
  explicit Importer(const OnnxModel& model) : model_(model), network_{.source = model.source} {
    for (const formats::OnnxTensor& constant : model.constants) {
      constants_[constant.name] = &constant;
      network_.constants.push_back({constant.name, constant.is_node, constant.original});
    }
  }

  network::Network run() && {
    for (const formats::OnnxNode& node : model_.graph.nodes) network_.nodes.push_back(import_node(node));
    try {
      add_ports();
    } catch (const Error& error) {
      if (unknown_.empty()) throw;
      fail("{}. These operators are not supported either: {}", error.what(), join(unknown_, ", "));
    }
    for (const formats::Fingerprint& print : fingerprints(model_)) network_.fingerprints.push_back(print.value);
    return std::move(network_);
  }

 private:
  // A constant is added when it is first named, so one that nothing reads may have any type.
  TensorId tensor_id(const std::string& name) {
    if (name.empty()) return network::kNoTensor;
    const auto [entry, is_new] = ids_.try_emplace(name, static_cast<TensorId>(network_.tensors.size()));
    if (!is_new) return entry->second;

    network::Tensor& tensor = network_.tensors.emplace_back(network::Tensor{.name = name});
    if (const auto found = constants_.find(name); found != constants_.end()) {
      const formats::OnnxTensor& constant = *found->second;
      tensor.type = constant.type;
      tensor.shape.emplace();
      for (const int64_t size : constant.shape) tensor.shape->push_back({size});
      tensor.data = constant.data;
    }
    return entry->second;
  }

  void check_readable(TensorId id) const {
    if (id == network::kNoTensor || !network_.tensors[id].data) return;
    const network::Tensor& constant = network_.tensors[id];
    if (size_of(*constant.type) == 0) supported_type(*constant.type, formatted(R"(the constant "{}")", constant.name));
  }

  TensorId port_id(const formats::OnnxPort& port, std::string_view role) {
    if (port.name.empty()) fail("an {} has no name", role);
    const TensorId id = tensor_id(port.name);
    check_readable(id);
    return id;
  }

  void add_port(const formats::OnnxPort& port, bool is_input) {
    const std::string_view role = is_input ? "input" : "output";
    const TensorId id = port_id(port, role);
    network::Tensor& tensor = network_.tensors[id];
    declare(port, formatted(R"({} "{}")", role, port.name), tensor);
    if (tensor.is_sequence || tensor.is_optional) {
      (is_input ? add_composite_input : add_composite_output)(network_, id);
    } else {
      (is_input ? network_.inputs : network_.outputs).push_back(id);
    }
  }

  void check_names(const std::vector<TensorId>& ports) const {
    std::set<std::string_view> names;
    for (const TensorId id : ports) {
      const std::string& name = network_.tensors[id].name;
      if (!names.insert(name).second) fail(R"(tensor "{}" is defined twice)", name);
    }
  }

  void add_ports() {
    for (const formats::OnnxPort& port : model_.graph.inputs) add_port(port, true);
    std::set<std::string_view> outputs;
    for (const formats::OnnxPort& port : model_.graph.outputs) {
      if (outputs.insert(port.name).second) add_port(port, false);
    }
    check_names(network_.inputs);
    check_names(network_.outputs);
  }

  // The types that a subgraph declares are not checked: it gets whatever its node gives it.
  network::BodyId import_body(const formats::OnnxGraph& graph) {
    network::Body body;
    for (const formats::OnnxPort& port : graph.inputs) {
      body.inputs.push_back(port_id(port, "input of its subgraph"));
      if (port.shape) network_.tensors[body.inputs.back()].shape = convert(*port.shape);
    }
    for (const formats::OnnxNode& node : graph.nodes) body.nodes.push_back(import_node(node));
    for (const formats::OnnxPort& port : graph.outputs) body.outputs.push_back(port_id(port, "output of its subgraph"));
    network_.bodies.push_back(std::move(body));
    return {static_cast<int>(network_.bodies.size()) - 1};
  }

  network::Attribute import_attribute(const std::string& name, const formats::OnnxAttribute& attribute) {
    using network::Attribute;
    const auto what = [&] { return formatted(R"(the attribute "{}")", name); };
    const Overloaded import{[&](std::monostate) -> Attribute { fail("{} is of an unsupported kind", what()); },
                            [&](const formats::OnnxTensor& tensor) -> Attribute {
                              return network::Array{supported_type(tensor.type, what()), tensor.shape, tensor.data};
                            },
                            [&](const formats::OnnxSubgraph& graph) -> Attribute { return import_body(*graph); },
                            [&](const formats::OnnxPort& port) -> Attribute {
                              network::Tensor type;
                              declare(port, what(), type);
                              return type;
                            },
                            [](const auto& value) -> Attribute { return value; }};
    return std::visit(import, attribute);
  }

  // What is wrong with it is only noted, so that the build can report all such nodes together.
  network::Node import_node(const formats::OnnxNode& from) {
    network::Node node{.kind = from.domain.empty() ? from.op : from.domain + "." + from.op, .name = from.name};
    for (const std::string& name : from.inputs) node.inputs.push_back(tensor_id(name));
    for (const std::string& name : from.outputs) node.outputs.push_back(tensor_id(name));
    if (const Operator* entry = find_operator(node.kind)) node.expander = entry->expander;
    try {
      for (const auto& [name, value] : from.attributes) node.attributes.emplace(name, import_attribute(name, value));
      for (const TensorId id : node.inputs) check_readable(id);
      node.version = version_of(from);
      if (!node.expander) plugins::find_for(node, from.op);
    } catch (const Error& error) {
      node.refusal = error.what();
    }
    if (!node.expander) unknown_.insert(node.kind);
    return node;
  }

  const OnnxModel& model_;
  network::Network network_;
  FlatMap<std::string, const formats::OnnxTensor*> constants_;
  FlatMap<std::string, TensorId> ids_;
  std::set<std::string> unknown_;  // Operators
};

}  // namespace

network::Network import_model(const OnnxModel& model) {
  return within(model.source, [&] { return Importer(model).run(); });
}

network::Network import_file(const std::filesystem::path& file) { return import_model(formats::read_onnx_file(file)); }

network::Network import_bytes(const Bytes& bytes) { return import_model(formats::read_onnx_bytes(bytes)); }

}  // namespace trivet::onnx
