#include "builder/checking/network_parts.h"

#include <algorithm>

#include "builder/compile.h"

namespace trivet::builder {
namespace {

using network::kNoTensor;
using network::TensorId;

void list_reads(const network::Network& network, const network::Node& node, std::set<TensorId>& reads) {
  reads.insert(node.inputs.begin(), node.inputs.end());
  for (const network::BodyId id : bodies_of(node)) {
    const network::Body& body = network.bodies[id.index];
    reads.insert(body.outputs.begin(), body.outputs.end());
    for (const network::Node& inner : body.nodes) list_reads(network, inner, reads);
  }
}

std::map<std::string, network::Tensor> data_tensors(const network::Network& network,
                                                    std::span<const Profile> profiles) {
  const std::unique_ptr<graph::Graph> graph = expanded(network, profiles);
  std::map<std::string, network::Tensor> tensors;
  const auto add = [&](const std::string& name, graph::Value value) {
    std::vector<network::Axis> axes;
    for (const Dim& size : value->shape) axes.push_back({size.is_constant() ? size.value() : -1});
    if (!value->is<graph::Sizes>()) tensors[name] = {name, value->type, axes};
  };
  for (const graph::Value input : graph->inputs) add(std::get<graph::Input>(input->op).name, input);
  for (const graph::Output& tensor : graph->tensors) add(tensor.name, tensor.value);
  return tensors;
}

}  // namespace

NetworkParts::NetworkParts(const network::Network& network, std::span<const Profile> profiles)
    : network_(network),
      order_(needed_nodes(network)),
      makers_(network.tensors.size(), -1),
      readers_(network.tensors.size()) {
  for (int node = 0; node < std::ssize(order_.nodes); ++node) {
    std::set<TensorId>& reads = reads_.emplace_back();
    list_reads(network, *order_.nodes[node], reads);
    reads.erase(kNoTensor);
    for (const TensorId id : reads) readers_[id].push_back(node);
    for (const TensorId id : order_.nodes[node]->outputs) {
      if (id != kNoTensor) makers_[id] = node;
    }
  }
  // Those include the tensors of a branch that is always taken.
  const std::map<std::string, network::Tensor> tensors = data_tensors(network, profiles);
  for (TensorId id = 0; id < std::ssize(network.tensors); ++id) {
    const network::Tensor& tensor = network.tensors[id];
    const auto found = tensors.find(tensor.name);
    if (found == tensors.end() || tensor.is_sequence || tensor.is_optional) continue;
    if (makers_[id] >= 0 || std::ranges::count(network.inputs, id) > 0) ends_[id] = found->second;
  }
}

NodeList NetworkParts::nodes_round(const std::string& tensor) const {
  NodeList nodes;
  std::vector<bool> is_listed(order_.nodes.size());
  std::vector<bool> is_visited(network_.tensors.size());
  const auto add = [&](int node) {
    if (node < 0 || is_listed[node]) return;
    is_listed[node] = true;
    nodes.push_back(node);
  };
  const auto visit = [&](TensorId id) {
    if (!ends_.contains(id) || is_visited[id]) return;
    is_visited[id] = true;
    add(makers_[id]);
    std::ranges::for_each(readers_[id], add);
  };
  for (TensorId id = 0; id < std::ssize(network_.tensors); ++id) {
    if (network_.tensors[id].name != tensor) continue;
    add(makers_[id]);
    std::ranges::for_each(readers_[id], add);
  }
  for (size_t next = 0; next < nodes.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows.
    for (const int node : with_helpers({nodes[next]})) {
      std::ranges::for_each(reads_[node], visit);
      std::ranges::for_each(order_.nodes[node]->outputs, visit);
    }
  }
  return nodes;
}

std::set<int> NetworkParts::with_helpers(const NodeList& nodes) const {
  std::set<int> all;
  for (NodeList pending = nodes; !pending.empty();) {
    const int node = pending.back();
    pending.pop_back();
    if (!all.insert(node).second) continue;
    for (const TensorId id : reads_[node]) {
      if (!ends_.contains(id) && makers_[id] >= 0) pending.push_back(makers_[id]);
    }
  }
  return all;
}

std::set<std::string> NetworkParts::possible_inputs(const NodeList& nodes) const {
  std::set<std::string> names;
  for (const int node : with_helpers(nodes)) {
    for (const TensorId id : reads_[node]) {
      if (ends_.contains(id)) names.insert(network_.tensors[id].name);
    }
  }
  return names;
}

network::Network NetworkParts::cut_out(const NodeList& nodes) const {
  const std::set<int> chosen = with_helpers(nodes);
  const auto is_left_out = [&](int node) { return !chosen.contains(node); };
  network::Network part{.source = network_.source, .tensors = network_.tensors, .bodies = network_.bodies};
  const auto add_port = [&](TensorId id, std::vector<TensorId>& ports) {
    if (std::ranges::count(ports, id) > 0) return;
    ports.push_back(id);
    part.tensors[id] = ends_.at(id);
  };
  for (const int node : chosen) {
    for (const TensorId id : reads_[node]) {
      if (ends_.contains(id) && is_left_out(makers_[id])) add_port(id, part.inputs);
    }
    for (const TensorId id : part.nodes.emplace_back(*order_.nodes[node]).outputs) {
      if (!ends_.contains(id)) continue;
      if (std::ranges::count(network_.outputs, id) > 0 || std::ranges::any_of(readers_[id], is_left_out)) {
        add_port(id, part.outputs);
      }
    }
  }
  return part;
}

std::set<std::string> layer_names(const network::Network& network) {
  std::set<std::string> names;
  for (const network::Node& node : network.nodes) names.insert(node_name(network, node));
  for (const network::Body& body : network.bodies) {
    for (const network::Node& node : body.nodes) names.insert(node_name(network, node));
  }
  return names;
}

}  // namespace trivet::builder
