// The shapes and types of a network that is still being written. Each layer is expanded on its own when one of its
// outputs is first asked for, into a graph that is never built; an edit forgets only what follows from it.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "tensorrt/network/model.h"

namespace trivet::tensorrt {

struct ShapeFailure {
  const Layer* layer = nullptr;  // The one to blame, if it is not an input
  std::string message;           // It names the layer.
  std::string reason;            // It does not.
};

class Shapes {
 public:
  Shapes(Model& model, bool implicit_batch);

  // Null if the tensor is valid.
  const ShapeFailure* failure(const Tensor& tensor);
  // Throws the failure.
  graph::Value value(const Tensor& tensor);
  bool is_shape_tensor(const Tensor& tensor);
  // Also forgets all that was worked out from them.
  void forget(std::vector<TensorId> ids);

 private:
  struct Fact {
    bool is_known = false, is_waiting = false;
    network::Item item;
    std::shared_ptr<const ShapeFailure> failure;
    std::vector<const Layer*> readers;  // Those that were expanded on it
  };

  const Fact& work_out(const Tensor& tensor);
  void work_out_source(const Tensor& tensor);
  void work_out_layer(const Layer& layer);
  std::shared_ptr<const ShapeFailure> expand(const Layer& layer, const std::vector<TensorId>& wanted);
  graph::Value source(const network::Tensor& record);
  void start_afresh();

  Model& model_;
  bool implicit_batch_;
  std::unique_ptr<graph::Graph> graph_;
  std::vector<Fact> facts_;  // By tensor
  std::map<std::string, Dim> named_axes_;
  bool has_forgotten_ = false;  // So the graph has nodes that no longer count.
  std::set<graph::Value> deciding_sizes_;
  size_t events_seen_ = 0, layers_seen_ = 0;
};

}  // namespace trivet::tensorrt
