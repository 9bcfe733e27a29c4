// Finds attention by what it computes: a product, any function of each score, a softmax of the rows, and a product.
#pragma once

#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace trivet::passes {

// Nothing but the last of its nodes is read from outside.
struct AttentionMatch {
  std::vector<graph::Value> nodes;  // In order, from the first product to the second, or to the cast that widens that
  graph::Value scores = nullptr;    // What the softmax is of. It is not known yet that a kernel can compute them.
  graph::Value second = nullptr;
  bool is_transposed = false;  // The second product is of the transposed values and the transposed weights.
  Shape weights;               // As the second product reads them, and not transposed
  bool is_broadcast = false;   // That is a broadcast of the scores' shape, and otherwise a reshape of it.
  bool zeros_for_nan = false, only_if_masked = false;

  graph::Value first() const { return nodes.front(); }
};

// By the node that each ends in.
std::unordered_map<graph::Value, AttentionMatch> find_attention(const graph::Graph& graph);

}  // namespace trivet::passes
