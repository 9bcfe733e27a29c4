// Who uses each value of a graph.
#pragma once

#include <set>
#include <span>
#include <unordered_set>
#include <vector>

#include "base/flat_map.h"
#include "graph/graph.h"

namespace trivet::graph {

// Of the nodes that are live when it is made.
class Readers {
 public:
  explicit Readers(const Graph& graph);

  std::span<const Value> nodes() const { return order_; }
  // Whether something other than a node needs it: it is an output, or what a check tests.
  bool is_kept(Value value) const { return kept_.contains(value); }
  // Null if it is kept, or is read more than once.
  Value only_reader(Value value);

  // Visits what depends on a value, in the graph's order.
  class Walk {
   public:
    explicit Walk(Readers& readers) : readers_(readers) {}

    // `last` is the value to start from, and then the previous result. It must not be kept.
    Value after(Value last);
    // Whether all that reads the values before the latest result has been visited.
    bool is_closed() const { return waiting_.empty(); }

   private:
    Readers& readers_;
    std::set<size_t> waiting_;
  };

 private:
  std::vector<Value> order_;
  FlatMap<Value, std::vector<size_t>> positions_;
  std::unordered_set<Value> kept_;
};

}  // namespace trivet::graph
