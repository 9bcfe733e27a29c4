// The layers that the accuracy guard can raise: a network's convolutions and matrix products in floats or 8 bits.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "passes/precision.h"
#include "trivet/engine.h"

namespace trivet::builder {

struct Layer {
  std::string name;  // Of its node. The products of one node are one layer.
  Precision precision = Precision::FP32;
  bool is_pinned = false;                // By the options' layer_precisions
  std::vector<std::string> joined_pins;  // Other nodes in the same kernel that those name, which must rise with it
  double cost = 0;                       // Its multiplications at the optimum shapes, and something for being a kernel
};

// In the order that they run, from the graph before the passes of passes/precision.h.
std::vector<Layer> find_layers(const graph::Graph& graph, const passes::Precisions& precisions);

// Learns in one run of the FP32 network what each layer loses by itself, when its tensors are rounded to its precision.
class OwnErrors {
 public:
  explicit OwnErrors(std::span<const Layer> layers) : layers_(layers) {}

  // Replaces the graph's outputs.
  void instrument(graph::Graph& graph, const passes::Precisions& precisions);
  void add(std::span<const Tensor> outputs);
  // For each layer, the squared relative error. A tensor that overflows makes it infinite.
  std::vector<double> by_layer() const;

 private:
  struct Probe {
    size_t layer;
    double lost = 0, norm = 0;
  };

  std::span<const Layer> layers_;
  std::vector<Probe> probes_;  // Each has two outputs.
};

}  // namespace trivet::builder
