#pragma once

#include <string>
#include <vector>

#include "builder/histogram.h"
#include "builder/host_runner.h"
#include "graph/graph.h"
#include "network/network.h"
#include "trivet/builder.h"

namespace trivet::builder {

// The tensors that get a range: the operands that quantize() may want one for, and then the float inputs and outputs,
// which a caller may hold as INT8, and the layers' outputs that are to be that.
struct RangedTensors {
  RangedTensors(const graph::Graph& graph, const network::Network& network, const BuildOptions& options);

  std::vector<graph::Output> all;
  size_t operands = 0;
};

// Runs the network in floats, and keeps a histogram of each of those tensors.
class Calibrator {
 public:
  Calibrator(const network::Network& network, runtime::Device& device, const BuildOptions& options);

  // Throws if the network makes NaN of it, or gives a product infinity.
  void observe(const Batch& batch);

  TensorRanges ranges(CalibrationMethod method, double percentile) const;

 private:
  struct Watched {
    std::string name;
    bool is_operand;
    Histogram histogram;
  };

  plan::Plan compile_watching(const network::Network& network, const BuildOptions& options);

  std::shared_ptr<runtime::Device> device_;
  std::vector<Watched> watched_;
  HostRunner runner_;
};

}  // namespace trivet::builder
