#include "layers/batch.h"

#include "base/error.h"
#include "graph/build.h"

namespace trivet::layers {

int graph_axis(network::NodeContext& node, int64_t axis, int rank) {
  const int seen = rank - batch_axes(node);
  if (axis < -seen || axis >= seen) fail("axis {} is out of range for a tensor of {} dimensions", axis, seen);
  return static_cast<int>(axis < 0 ? axis + rank : axis + rank - seen);
}

std::vector<int> graph_axes(network::NodeContext& node, int64_t mask, int rank) {
  const int hidden = batch_axes(node);
  std::vector<int> axes;
  for (int bit = 0; bit < 64; ++bit) {
    if ((mask >> bit & 1) == 0) continue;
    if (bit + hidden >= rank) fail("the axes have bit {} set, but the tensor has {} dimensions", bit, rank - hidden);
    axes.push_back(bit + hidden);
  }
  return axes;
}

std::vector<Dim> with_batch(network::NodeContext& node, const Dim& entry, std::vector<Dim> list) {
  list.insert(list.begin(), batch_axes(node), entry);
  return list;
}

std::vector<graph::Value> with_one_batch(network::NodeContext& node, std::vector<graph::Value> values) {
  if (batch_axes(node) == 0) return values;
  Dim batch = 1;
  for (const graph::Value value : values) {
    if (value->rank() == 0) fail("a scalar of a parsed model has no place for the implicit batch");
    if (value->shape[0] != 1) batch = value->shape[0];
  }
  for (graph::Value& value : values) {
    Shape shape = value->shape;
    shape[0] = batch;
    value = broadcast(value, shape);
  }
  return values;
}

}  // namespace trivet::layers
