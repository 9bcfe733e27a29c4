#pragma once

#include <functional>

#include "base/flat_map.h"
#include "graph/graph.h"

namespace trivet::passes {

// How many nodes and outputs read each value of a graph that is being rewritten.
class Uses {
 public:
  bool is_sole(graph::Value value) const {
    const auto found = counts_.find(value);
    return found == counts_.end() || found->second <= 1;
  }
  void add(graph::Value value, int count) { counts_[value] += count; }

 private:
  FlatMap<graph::Value, int> counts_;
};

// Gives a replacement of the same shape, or null to keep the node.
using Rule = std::function<graph::Value(graph::Value node, const Uses& uses)>;

// Offers the rule each live node, inputs first and already on its replaced inputs. Nodes that are no longer needed
// drop out, and those that have become equal merge. Outputs keep their types.
void rewrite(graph::Graph& graph, const Rule& rule);

// The same for a rule that rests on what was learned about the graph beforehand.
void rewrite_knowing_originals(
    graph::Graph& graph,
    const std::function<graph::Value(graph::Value original, graph::Value node, const Uses& uses)>& rule);

// Within its scope, new nodes also carry the origins of `node`.
class AlsoFrom {
 public:
  explicit AlsoFrom(graph::Value node);
  AlsoFrom(const AlsoFrom&) = delete;
  AlsoFrom& operator=(const AlsoFrom&) = delete;
  ~AlsoFrom() { origins_.swap(saved_); }

 private:
  std::vector<std::string>& origins_;
  std::vector<std::string> saved_;
};

// While it lives, new nodes are made in the scope of `node`, and carry just its origins.
class InPlaceOf {
 public:
  explicit InPlaceOf(graph::Value node)
      : scope_(*node->graph, node->scope),
        origins_(node->graph->current_origins),
        saved_(std::exchange(origins_, node->origins)) {}
  InPlaceOf(const InPlaceOf&) = delete;
  InPlaceOf& operator=(const InPlaceOf&) = delete;
  ~InPlaceOf() { origins_.swap(saved_); }

 private:
  graph::InScope scope_;
  std::vector<std::string>& origins_;
  std::vector<std::string> saved_;
};

}  // namespace trivet::passes
