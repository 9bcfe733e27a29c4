#include "network/order.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <set>

#include "base/error.h"

namespace trivet::network {
namespace {

// For each node of a list that is needed, the nodes that feed it.
using Feeders = std::map<int, std::vector<int>>;

// Each node that still waits has a feeder that does too, so walking back through them must end up going round.
int node_on_cycle(const Feeders& feeders, const std::vector<size_t>& waiting) {
  const auto waits = [&](int node) { return waiting[node] > 0; };
  int node = 0;
  while (!waits(node)) ++node;
  std::vector<bool> seen(waiting.size());
  while (!seen[node]) {
    seen[node] = true;
    node = *std::ranges::find_if(feeders.at(node), waits);
  }
  return node;
}

std::vector<const Node*> sorted(const Network& network, const std::vector<Node>& nodes, const Feeders& feeders) {
  std::vector<size_t> waiting(nodes.size());
  std::vector<std::vector<int>> readers(nodes.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (const auto& [node, its_feeders] : feeders) {
    waiting[node] = its_feeders.size();
    if (its_feeders.empty()) ready.push(node);
    for (const int feeder : its_feeders) readers[feeder].push_back(node);
  }

  std::vector<const Node*> order;
  while (!ready.empty()) {
    const int node = ready.top();
    ready.pop();
    order.push_back(&nodes[node]);
    for (const int reader : readers[node]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  if (order.size() != feeders.size()) {
    fail("{} depends on its own output: the graph has a cycle",
         describe(network, nodes[node_on_cycle(feeders, waiting)]));
  }
  return order;
}

class Orderer {
 public:
  explicit Orderer(const Network& network) : network_(network), sources_(network.tensors.size()) {
    order_.bodies.resize(network.bodies.size());
    order_.is_read.resize(network.tensors.size());
  }

  Order run() && {
    for (TensorId id = 0; id < network_.tensors.size(); ++id) {
      if (network_.tensors[id].data) define(id, {&network_.nodes});
    }
    order_list(network_.nodes, network_.inputs, network_.outputs, order_.nodes);
    return std::move(order_);
  }

 private:
  static constexpr int kGiven = -1;
  struct Source {
    const std::vector<Node>* list = nullptr;  // Null if the tensor is not defined in or round the list at hand.
    int node = kGiven;
  };

  void define(TensorId id, Source source) {
    if (sources_[id].list) fail(R"(tensor "{}" is defined twice)", network_.tensors[id].name);
    sources_[id] = source;
  }

  // Its inputs, and what its bodies take from outside.
  std::vector<TensorId> tensors_read_by(const Node& node) {
    std::vector<TensorId> reads;
    for (const TensorId id : node.inputs) {
      if (id == kNoTensor) continue;
      if (!sources_[id].list) {
        fail(R"({}: its input "{}" is not an input of the model, a constant or the output of a node)",
             describe(network_, node), network_.tensors[id].name);
      }
      reads.push_back(id);
    }
    for (const BodyId id : bodies_of(node)) {
      const Body& body = network_.bodies[id.index];
      const std::set<TensorId> outer = within(describe(network_, node), [&] {
        return order_list(body.nodes, body.inputs, body.outputs, order_.bodies[id.index]);
      });
      reads.insert(reads.end(), outer.begin(), outer.end());
    }
    return reads;
  }

  // Returns the tensors that the list needs from those round it.
  std::set<TensorId> order_list(const std::vector<Node>& nodes, const std::vector<TensorId>& inputs,
                                const std::vector<TensorId>& outputs, std::vector<const Node*>& order) {
    std::vector<TensorId> own = inputs;
    for (const TensorId id : inputs) define(id, {&nodes});
    for (int index = 0; index < nodes.size(); ++index) {
      for (const TensorId id : nodes[index].outputs) {
        if (id != kNoTensor) define(own.emplace_back(id), {&nodes, index});
      }
    }

    std::set<TensorId> outer;
    std::vector<int> pending;
    const auto need = [&](TensorId id, std::vector<int>& its_feeders) {
      order_.is_read[id] = true;
      const Source& source = sources_[id];
      if (source.list != &nodes) outer.insert(id);
      if (source.list == &nodes && source.node != kGiven) its_feeders.push_back(source.node);
    };
    for (const TensorId id : outputs) {
      if (!sources_[id].list) fail(R"(no node computes the output "{}")", network_.tensors[id].name);
      need(id, pending);
    }
    // A node with no outputs is there for what it asserts.
    for (int index = 0; index < nodes.size(); ++index) {
      if (nodes[index].outputs.empty() && nodes[index].expander != nullptr) pending.push_back(index);
    }
    Feeders feeders;
    while (!pending.empty()) {
      const auto [entry, is_new] = feeders.try_emplace(pending.back());
      pending.pop_back();
      if (!is_new) continue;
      for (const TensorId id : tensors_read_by(nodes[entry->first])) need(id, entry->second);
      pending.insert(pending.end(), entry->second.begin(), entry->second.end());
    }
    order = sorted(network_, nodes, feeders);
    for (const TensorId id : own) sources_[id] = {};
    return outer;
  }

  const Network& network_;
  std::vector<Source> sources_;  // By tensor
  Order order_;
};

}  // namespace

Order needed_nodes(const Network& network) { return Orderer(network).run(); }

std::vector<BodyId> bodies_of(const Node& node) {
  std::vector<BodyId> bodies;
  for (const auto& [name, value] : node.attributes) {
    if (const auto* body = std::get_if<BodyId>(&value)) bodies.push_back(*body);
  }
  return bodies;
}

}  // namespace trivet::network
