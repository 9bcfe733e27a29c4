// Exporters spread a mask over every head and query. This finds the few elements that it really has.
#pragma once

#include "base/flat_map.h"
#include "graph/graph.h"

namespace trivet::passes {

// What reshaping from one shape to another makes of `x`, which broadcasts to the first. It keeps axes of size 1 where
// it can.
graph::Value regrouped(graph::Value x, const Shape& from, const Shape& to);

// One number, as a constant if the sizes that it is computed from are fixed.
graph::Value settled(graph::Value number);

class Compactor {
 public:
  // A value of the same rank that broadcasts to `x`, with size 1 on the axes along which `x` is seen not to change.
  graph::Value compact(graph::Value x, int depth = 0);

 private:
  graph::Value compact_function(graph::Value x, int depth);
  graph::Value compact_view(graph::Value x, int depth);

  FlatMap<graph::Value, graph::Value> known_;
};

}  // namespace trivet::passes
