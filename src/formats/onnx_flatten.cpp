#include "formats/onnx_flatten.h"

#include <tuple>

#include "base/error.h"
#include "base/flat_map.h"
#include "base/overloaded.h"

namespace trivet::formats {
namespace {

// Each function may call the next one twice, so a small file can stand for any number of nodes.
constexpr int kMostInlinedNodes = 250'000;
// Each of those nodes has its own copy of its names and attributes, which may be of any length.
constexpr size_t kMostInlinedMebibytes = 512;

template <class T>
OnnxTensor tensor_of(DType type, Dims shape, const std::vector<T>& values) {
  return {.type = type, .shape = std::move(shape), .data = Bytes::copy_of(std::as_bytes(std::span(values)))};
}

std::optional<OnnxTensor> constant_value(const std::string& name, const OnnxAttribute& value) {
  constexpr auto kString = static_cast<DType>(8);
  if (name == "value_string" || name == "value_strings") return OnnxTensor{.type = kString};
  if (!name.starts_with("value") && name != "sparse_value") return std::nullopt;
  if (const auto* tensor = std::get_if<OnnxTensor>(&value)) return *tensor;
  if (const auto* real = std::get_if<float>(&value)) return tensor_of(DType::Float32, {}, std::vector{*real});
  if (const auto* integer = std::get_if<int64_t>(&value)) return tensor_of(DType::Int64, {}, std::vector{*integer});
  if (const auto* reals = std::get_if<std::vector<float>>(&value)) {
    return tensor_of(DType::Float32, {std::ssize(*reals)}, *reals);
  }
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&value)) {
    return tensor_of(DType::Int64, {std::ssize(*integers)}, *integers);
  }
  return std::nullopt;
}

OnnxTensor constant_of(const OnnxNode& node) {
  if (!node.inputs.empty() || node.outputs.size() != 1 || node.attributes.size() != 1) {
    fail(R"(node "{}" (Constant) must have no input, one output and one attribute)", node_name(node));
  }
  const auto& [attribute, value] = *node.attributes.begin();
  const std::optional<OnnxTensor> tensor = constant_value(attribute, value);
  if (!tensor) {
    fail(R"(the Constant "{}" is given by the attribute "{}", which is not supported)", node.outputs[0], attribute);
  }
  return *tensor;
}

bool is_plain_identity(const OnnxNode& node) {
  return node.op == "Identity" && node.domain.empty() && node.inputs.size() == 1 && node.outputs.size() == 1 &&
         !node.outputs[0].empty() && node.attributes.empty();
}

// These tell roughly how much memory a copy takes. A tensor's elements are shared, and a subgraph is counted apart.

size_t footprint(const std::string& text) { return sizeof(std::string) + text.size(); }

size_t footprint(const OnnxTensor& tensor) {
  return sizeof tensor + tensor.name.size() + tensor.shape.size() * sizeof(int64_t);
}

size_t footprint(const OnnxPort& port) {
  size_t bytes = sizeof port + port.name.size();
  if (!port.shape) return bytes;
  for (const OnnxAxis& axis : *port.shape) bytes += footprint(axis.name);
  return bytes;
}

size_t footprint(const OnnxAttribute& attribute) {
  const auto of_texts = [](const std::vector<std::string>& texts) {
    size_t bytes = 0;
    for (const std::string& text : texts) bytes += footprint(text);
    return bytes;
  };
  return std::visit(Overloaded{[](const std::string& text) { return footprint(text); },
                               [](const OnnxTensor& tensor) { return footprint(tensor); },
                               [](const OnnxPort& port) { return footprint(port); },
                               [](const std::vector<int64_t>& list) { return std::span(list).size_bytes(); },
                               [](const std::vector<float>& list) { return std::span(list).size_bytes(); }, of_texts,
                               [](const auto& small) { return sizeof small; }},
                    attribute);
}

struct Scope;

// An attribute's value, and where it was written: a graph reads the tensors of that place.
struct Argument {
  const OnnxAttribute* value;
  Scope* scope;
};
using Arguments = std::map<std::string, Argument>;

// One call of a function, or the model itself.
struct Call {
  const Call* caller = nullptr;
  const OnnxFunction* function = nullptr;
  std::string prefix;  // Of the names of its nodes and tensors
  Opsets opsets;
  Arguments attributes;
};

// The names of a graph or of a function's body.
struct Scope {
  const Call* call;
  const Scope* parent = nullptr;
  FlatMap<std::string, std::string> names;  // From the file's to the flat model's
};

Arguments arguments_of(const OnnxNode& node, Scope& scope) {
  Arguments arguments;
  for (const auto& [name, value] : node.attributes) arguments.emplace(name, Argument{&value, &scope});
  for (const auto& [name, reference] : node.references) {
    if (!scope.call->function) {
      fail(R"(node "{}" ({}) takes its attribute "{}" from a function, but is not in one)", node_name(node), node.op,
           name);
    }
    const auto given = scope.call->attributes.find(reference);
    if (given != scope.call->attributes.end()) arguments.emplace(name, given->second);
  }
  return arguments;
}

class Flattener {
 public:
  explicit Flattener(const std::vector<OnnxFunction>& functions) {
    for (const OnnxFunction& function : functions) {
      if (!functions_.emplace(Key(function.domain, function.name, function.overload), &function).second) {
        fail(R"(the function "{}" is defined twice)", function.name);
      }
    }
  }

  OnnxModel run(const OnnxGraph& graph, const Opsets& opsets) && {
    const Call call{.opsets = opsets};
    Scope scope{&call};
    for (const OnnxPort& port : graph.outputs) declare(port.name, scope);
    model_.graph = flatten_graph(graph, scope, 0);
    model_.node_count = static_cast<int>(graph.nodes.size());
    return std::move(model_);
  }

 private:
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;

  void count_copy(size_t bytes) {
    if (open_calls_ == 0 || (inlined_bytes_ += bytes) <= kMostInlinedMebibytes << 20) return;
    fail("the model's function calls stand for too many names and attributes: the limit is {} MiB",
         kMostInlinedMebibytes);
  }

  std::string unique(const std::string& wanted) {
    count_copy(footprint(wanted));
    std::string name = wanted;
    while (!taken_.insert(name)) name = formatted("{}#{}", wanted, ++repeats_[wanted] + 1);
    return name;
  }

  void declare(const std::string& name, Scope& scope) {
    if (!name.empty() && !scope.names.contains(name)) scope.names.try_emplace(name, unique(scope.call->prefix + name));
  }

  // All at once, since nodes may come in any order, and the outer graph's names must be taken before an inner one's.
  void declare_outputs(const std::vector<OnnxNode>& nodes, Scope& scope) {
    for (const OnnxNode& node : nodes) {
      for (const std::string& name : node.outputs) declare(name, scope);
    }
  }

  // A name that nothing here defines gets one that nothing anywhere does, and is an error if it is needed.
  std::string resolve(const std::string& name, Scope& scope) {
    count_copy(footprint(name));
    if (name.empty()) return name;
    for (const Scope* around = &scope; around; around = around->parent) {
      const auto found = around->names.find(name);
      if (found == around->names.end()) continue;
      count_copy(found->second.size());
      return found->second;
    }
    declare(name, scope);
    return scope.names[name];
  }

  void add_constant(OnnxTensor constant, const std::string& name) {
    if (!constants_.try_emplace(name, model_.constants.size()).second) fail(R"(two constants are named "{}")", name);
    constant.name = name;
    count_copy(footprint(constant));
    model_.constants.push_back(std::move(constant));
  }

  OnnxGraph flatten_graph(const OnnxGraph& graph, Scope& scope, int depth) {
    check_nesting(depth);
    for (const OnnxPort& port : graph.inputs) declare(port.name, scope);
    for (const OnnxTensor& tensor : graph.initializers) declare(tensor.name, scope);
    declare_outputs(graph.nodes, scope);
    if (FlatSet<std::string> seen; depth == 0) take_repeated_names(graph, seen);

    OnnxGraph flat;
    for (const OnnxTensor& tensor : graph.initializers) add_constant(tensor, resolve(tensor.name, scope));
    for (OnnxPort port : graph.inputs) {
      count_copy(footprint(port));
      port.name = resolve(port.name, scope);
      if (!constants_.contains(port.name)) flat.inputs.push_back(std::move(port));
    }
    for (int position = 0; position < std::ssize(graph.nodes); ++position) {
      const size_t first = flat.nodes.size();
      flatten_node(graph.nodes[position], scope, depth, flat);
      for (size_t i = first; i < flat.nodes.size(); ++i) flat.nodes[i].position = position;
    }
    for (OnnxPort port : graph.outputs) {
      count_copy(footprint(port));
      port.name = resolve(port.name, scope);
      flat.outputs.push_back(std::move(port));
    }
    return flat;
  }

  void flatten_node(const OnnxNode& from, Scope& scope, int depth, OnnxGraph& flat) {
    if (open_calls_ > 0 && ++inlined_nodes_ > kMostInlinedNodes) {
      fail("the model's function calls stand for too many nodes: the limit is {}", kMostInlinedNodes);
    }
    check_node_count(++nodes_);
    OnnxNode node{.op = from.op, .domain = from.domain};
    if (!from.name.empty()) node.name = scope.call->prefix + from.name;
    if (const auto opset = scope.call->opsets.find(from.domain); opset != scope.call->opsets.end()) {
      node.version = opset->second;
    }
    for (const std::string& name : from.inputs) node.inputs.push_back(resolve(name, scope));
    for (const std::string& name : from.outputs) node.outputs.push_back(resolve(name, scope));
    count_copy(node.op.size() + node.domain.size() + node.name.size());

    const Arguments arguments = arguments_of(from, scope);
    for (const auto& [name, argument] : arguments) count_copy(footprint(name) + sizeof(OnnxAttribute));
    if (const auto found = functions_.find(Key(from.domain, from.op, from.overload)); found != functions_.end()) {
      inline_call(node, *found->second, arguments, *scope.call, depth + 1, flat);
      return;
    }
    for (const auto& [name, argument] : arguments) node.attributes.emplace(name, flatten_argument(argument, depth));
    if (depth > 0 || !add_copy_of_constant(node)) add_node(std::move(node), flat);
  }

  // PyTorch writes a weight as an Identity of another if the two happen to be equal, as they may not be next time.
  bool add_copy_of_constant(const OnnxNode& node) {
    if (!is_plain_identity(node) || !constants_.contains(node.inputs[0])) return false;
    OnnxTensor copy = model_.constants[constants_[node.inputs[0]]];
    if (!copy.original.empty()) return false;
    copy.original = copy.name;
    add_constant(std::move(copy), node.outputs[0]);
    return true;
  }

  // If several subgraphs have an initializer of one name, none keeps it: a refit by that name would miss the others.
  void take_repeated_names(const OnnxGraph& graph, FlatSet<std::string>& seen) {
    for (const OnnxNode& node : graph.nodes) {
      for (const auto& [name, attribute] : node.attributes) {
        const auto* subgraph = std::get_if<OnnxSubgraph>(&attribute);
        if (subgraph == nullptr) continue;
        for (const OnnxTensor& tensor : (*subgraph)->initializers) {
          if (!seen.insert(tensor.name)) taken_.insert(tensor.name);
        }
        take_repeated_names(**subgraph, seen);
      }
    }
  }

  OnnxAttribute flatten_argument(const Argument& argument, int depth) {
    const auto* subgraph = std::get_if<OnnxSubgraph>(argument.value);
    count_copy(footprint(*argument.value));
    if (!subgraph) return *argument.value;
    Scope scope{argument.scope->call, argument.scope};
    return std::make_shared<const OnnxGraph>(flatten_graph(**subgraph, scope, depth + 1));
  }

  void add_node(OnnxNode node, OnnxGraph& flat) {
    if (node.op == "Constant" && node.domain.empty()) {
      OnnxTensor constant = constant_of(node);
      constant.is_node = true;
      if (!node.outputs[0].empty()) add_constant(constant, node.outputs[0]);
    } else {
      flat.nodes.push_back(std::move(node));
    }
  }

  static void check_call(const OnnxNode& node, const OnnxFunction& function, const Arguments& arguments,
                         const Call& caller) {
    for (const Call* around = &caller; around; around = around->caller) {
      if (around->function == &function) fail("the function calls itself, which ONNX does not allow");
    }
    if (node.inputs.size() > function.inputs.size() || node.outputs.size() > function.outputs.size()) {
      fail("it has {} inputs and {} outputs, but its function has only {} and {}", node.inputs.size(),
           node.outputs.size(), function.inputs.size(), function.outputs.size());
    }
    for (const auto& [name, argument] : arguments) {
      if (!function.attributes.contains(name)) fail(R"(its function has no attribute "{}")", name);
    }
  }

  void inline_call(const OnnxNode& node, const OnnxFunction& function, const Arguments& arguments, const Call& caller,
                   int depth, OnnxGraph& flat) {
    within(formatted(R"(node "{}" ({}))", node_name(node), node.op),
           [&] { check_call(node, function, arguments, caller); });
    check_nesting(depth);
    const std::string prefix = (node.name.empty() ? caller.prefix + node.op : node.name) + "/";
    Call call{&caller, &function, prefix, function.opsets, arguments};
    call.opsets.insert(caller.opsets.begin(), caller.opsets.end());
    Scope scope{&call};
    for (const auto& [name, otherwise] : function.attributes) {
      if (otherwise) call.attributes.emplace(name, Argument{&*otherwise, &scope});
    }
    for (size_t i = 0; i < function.inputs.size(); ++i) {
      scope.names.try_emplace(function.inputs[i], i < node.inputs.size() ? node.inputs[i] : "");
    }
    std::vector<OnnxNode> copies;  // For an output that is also an input, or another output
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      const auto [entry, is_new] = scope.names.try_emplace(function.outputs[i], node.outputs[i]);
      if (is_new) continue;
      copies.push_back({.op = "Identity", .version = 1, .inputs = {entry->second}, .outputs = {node.outputs[i]}});
    }

    ++open_calls_;
    count_copy(footprint(prefix));
    for (const auto& [domain, version] : call.opsets) count_copy(footprint(domain));
    for (const auto& [name, otherwise] : function.attributes) count_copy(footprint(name));
    for (const std::string& name : function.inputs) count_copy(footprint(name));
    declare_outputs(function.nodes, scope);
    for (const OnnxNode& inner : function.nodes) flatten_node(inner, scope, depth, flat);
    --open_calls_;
    for (OnnxNode& copy : copies) add_node(std::move(copy), flat);
  }

  OnnxModel model_;
  std::map<Key, const OnnxFunction*> functions_;
  FlatMap<std::string, size_t> constants_;  // Their positions in the model
  FlatSet<std::string> taken_;
  FlatMap<std::string, int> repeats_;
  int open_calls_ = 0, inlined_nodes_ = 0;
  size_t nodes_ = 0, inlined_bytes_ = 0;
};

}  // namespace

OnnxModel flatten(const OnnxGraph& graph, const std::vector<OnnxFunction>& functions, const Opsets& opsets) {
  return Flattener(functions).run(graph, opsets);
}

}  // namespace trivet::formats
