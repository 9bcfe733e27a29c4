#include "network/expansion.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "graph/build.h"
#include "network/node_context.h"

namespace trivet::network {
namespace {

// A loop expands its body again when it learns that a size changes, so each level of such loops doubles the work.
constexpr int kMostBodyRuns = 4096;

}  // namespace

// A tensor that is fused away is never allocated, so without a limit a tiny model could keep a loop going for days.
void check_size(graph::Value value) {
  constexpr int64_t kMostGibibytes = 256;
  double gibibytes = static_cast<double>(size_of(value->type)) / (1 << 30);
  for (const Dim& size : value->shape) gibibytes *= static_cast<double>(std::max<int64_t>(size.range().min, 0));
  if (gibibytes <= kMostGibibytes) return;
  fail("a tensor of {} {} is too large: the limit is {} GiB", name_of(value->type), to_string(value->shape),
       kMostGibibytes);
}

Expansion::Expansion(const Network& network, graph::Graph& graph)
    : network_(&network),
      graph_(&graph),
      order_(needed_nodes(network)),
      items_(network.tensors.size()),
      body_runs_(network.bodies.size()) {}

std::vector<Item> Expansion::run(std::span<const Item> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) items_[network_->inputs[i]] = inputs[i];
  for (const Node* node : order_.nodes) add_node(*node);
  if (!failures_.empty()) throw Error(report(*network_, failures_, unchecked_.size()));
  std::vector<Item> outputs;
  for (const TensorId id : network_->outputs) {
    load_constant(id);
    outputs.push_back(defined(items_[id]));
  }
  return outputs;
}

std::vector<Item> Expansion::run_body(BodyId id, std::span<const Item> inputs) {
  const Body& body = network_->bodies[id.index];
  if (inputs.size() != body.inputs.size()) {
    fail("its subgraph has {} inputs, but must have {}", body.inputs.size(), inputs.size());
  }
  if (++body_runs_[id.index] > kMostBodyRuns) {
    fail("its subgraph would be expanded over {} times: too many loops whose sizes change are nested", kMostBodyRuns);
  }
  for (size_t i = 0; i < inputs.size(); ++i) items_[body.inputs[i]] = inputs[i];
  for (const Node* node : order_.bodies[id.index]) add_node(*node);
  std::vector<Item> outputs;
  for (const TensorId output : body.outputs) {
    load_constant(output);
    if (!items_[output].exists()) throw Blocked();
    outputs.push_back(items_[output]);
  }
  return outputs;
}

void Expansion::add_node(const Node& node) {
  const std::vector<std::string> origins = std::exchange(graph_->current_origins, {node_name(*network_, node)});
  const int scope = graph_->current_scope;
  for (const TensorId id : node.outputs) {
    if (id != kNoTensor) items_[id] = {};
  }
  try {
    if (const std::string refusal = refusal_of(node); !refusal.empty()) {
      failures_.push_back({&node, refusal});
      look_into_bodies(node);
    } else if (const std::optional<std::vector<Item>> inputs = inputs_of(node)) {
      expand_node(node, *inputs);
    } else {
      unchecked_.insert(&node);
      look_into_bodies(node);
    }
  } catch (const Error& error) {
    graph_->current_scope = scope;
    failures_.push_back({&node, error.what(), describe_inputs(node)});
    look_into_bodies(node);
  } catch (const Blocked&) {
    graph_->current_scope = scope;
  }
  graph_->current_origins = origins;
}

std::optional<std::vector<Item>> Expansion::inputs_of(const Node& node) {
  std::vector<Item> inputs;
  for (const TensorId id : node.inputs) {
    Item& input = inputs.emplace_back();
    if (id == kNoTensor) continue;
    load_constant(id);
    input = items_[id];
    if (!input.exists()) return std::nullopt;
    if (node.kind != "Identity") input = defined(input);
  }
  return inputs;
}

void Expansion::expand_node(const Node& node, const std::vector<Item>& inputs) {
  std::vector<Requirement>& requirements = graph_->scopes[graph_->current_scope].requirements;
  const size_t earlier = requirements.size();
  std::vector<Item> outputs(node.outputs.size());
  NodeContext(*this, node, inputs, outputs).expand();
  if (bodies_of(node).empty()) {
    for (size_t i = earlier; i < requirements.size(); ++i) requirements[i].message += describe_inputs(node);
  }

  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorId id = node.outputs[i];
    if (outputs[i].tensor) check_size(outputs[i].tensor);
    if (is_read(id) && !outputs[i].exists()) {
      fail(R"(output {}, "{}", is not supported)", i, network_->tensors[id].name);
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorId id = node.outputs[i];
    if (id == kNoTensor) continue;
    items_[id] = std::move(outputs[i]);
    if (graph_->current_scope == 0 && items_[id].is_tensor() && !items_[id].tensor->constant) {
      graph_->tensors.push_back({network_->tensors[id].name, items_[id].tensor});
    }
  }
}

// For the failures of a node's bodies, though the node itself cannot be built.
void Expansion::look_into_bodies(const Node& node) {
  for (const BodyId id : bodies_of(node)) {
    if (body_runs_[id.index] > 0) continue;
    ++body_runs_[id.index];
    for (const Node* inner : order_.bodies[id.index]) add_node(*inner);
  }
}

// A constant joins the graph when it is first read.
void Expansion::load_constant(TensorId id) {
  const Tensor& tensor = network_->tensors[id];
  if (!tensor.data || items_[id].exists()) return;
  if (!tensor.type || !tensor.shape) fail(R"(the constant "{}" lacks a type or shape)", tensor.name);
  Dims shape;
  for (const Axis& axis : *tensor.shape) shape.push_back(axis.size);
  items_[id].tensor = graph::weight(*graph_, tensor.name, *tensor.type, shape, *tensor.data);
}

std::string Expansion::describe_inputs(const Node& node) const {
  constexpr size_t kMostListed = 8;
  std::vector<std::string> inputs;
  for (const TensorId id : node.inputs) {
    if (id == kNoTensor || !items_[id].exists()) continue;
    if (inputs.size() == kMostListed) {
      inputs.emplace_back("...");
      break;
    }
    const Item& item = items_[id];
    const std::string type = item.is_tensor() ? formatted("{} ", name_of(item.tensor->type)) : "";
    inputs.push_back(formatted(R"("{}" {}{})", network_->tensors[id].name, type, describe(item)));
  }
  return inputs.empty() ? "" : formatted(" (inputs: {})", join(inputs, ", "));
}

}  // namespace trivet::network
