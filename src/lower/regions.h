// Finds the parts of a graph that tuned kernels compute.
#pragma once

#include <unordered_map>
#include <vector>

#include "lower/backend.h"

namespace trivet::lower {

// An anchor, and the element-wise nodes after it that make its epilogue.
struct Region {
  Product product;
  std::vector<graph::Value> nodes;   // The anchor first, the result last
  std::vector<graph::Value> inputs;  // What they read from outside
  graph::Value result;               // The last node, in the product's axis order
};

// By the node that each ends in.
std::unordered_map<graph::Value, Region> find_regions(const graph::Graph& graph, const Backend& backend);

// The images of products that are just another value, scaled and rounded to a narrower type; by that value. A
// loop that stores it can store the image too.
std::unordered_map<graph::Value, graph::Value> narrow_copies(const std::unordered_map<graph::Value, Region>& regions);

}  // namespace trivet::lower
