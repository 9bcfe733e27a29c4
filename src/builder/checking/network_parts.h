// Makes a network of any few of another's nodes.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "network/network.h"
#include "network/order.h"

namespace trivet::builder {

// Positions in the order in which a network's main nodes are expanded.
using NodeList = std::vector<int>;

// A part ends only at tensors that hold data which depends on the inputs. So the nodes that prepare its weights, its
// sizes and its sequences come with it.
class NetworkParts {
 public:
  // The network must outlive this.
  NetworkParts(const network::Network& network, std::span<const Profile> profiles);

  // Those that a path joins to the tensor, the nearest first. That is the one that makes or holds it, unless it is an
  // input.
  NodeList nodes_round(const std::string& tensor) const;
  // The tensors that may be inputs of a part of some of these.
  std::set<std::string> possible_inputs(const NodeList& nodes) const;
  // Its outputs are what the other nodes read, and the network's own. Its inputs' shapes are the caller's to fix.
  network::Network cut_out(const NodeList& nodes) const;

 private:
  std::set<int> with_helpers(const NodeList& nodes) const;

  const network::Network& network_;
  network::Order order_;
  std::map<network::TensorId, network::Tensor> ends_;  // Where a part may end, with types and shapes
  std::vector<std::set<network::TensorId>> reads_;     // By node, with those of its bodies
  std::vector<int> makers_;                            // By tensor; -1 for none
  std::vector<NodeList> readers_;
};

// Those of the bodies too.
std::set<std::string> layer_names(const network::Network& network);

}  // namespace trivet::builder
