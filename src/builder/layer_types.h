// The precisions and output types that are asked for single layers.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "network/network.h"
#include "trivet/builder.h"

namespace trivet::builder {

class LayerTypes {
 public:
  // Throws if a name matches nothing. Both arguments must outlive it.
  LayerTypes(const network::Network& network, const BuildOptions& options);

  // Both by exact name, and empty if the options' constraints are None.
  const std::map<std::string, Precision>& precisions() const { return precisions_; }
  const std::map<std::string, std::vector<DType>>& outputs() const { return outputs_; }

  // In a graph that was just expanded, rounds each output that is to be narrower. passes::narrow_floats does the rest.
  void round_outputs(graph::Graph& graph);
  // Holds the graph that the passes left against the requests. One that is not met is a warning, or under Obey an
  // error.
  void check(const graph::Graph& graph, const Logger& logger);

  // The layers' outputs that are to be Int8, and so need a range.
  std::set<std::string> int8_tensors() const;

 private:
  struct Request {
    const network::Node* node;
    std::string layer, tensor;
    DType type;
  };

  void resolve_precisions(std::span<const std::string> names);
  std::vector<Request> output_requests() const;

  const network::Network& network_;
  const BuildOptions& options_;
  std::map<std::string, Precision> precisions_;
  std::map<std::string, std::vector<DType>> outputs_;
  std::set<std::string> named_outputs_;  // Layers whose types were not given by a pattern
  std::vector<Request> rounded_;
  std::vector<std::string> unmet_;
};

}  // namespace trivet::builder
