// What a builder needs of an INetworkDefinition.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "tensorrt/reporter.h"
#include "trivet/builder.h"

namespace nvinfer1 {
class INetworkDefinition;
}

namespace trivet::tensorrt {

// `has_implicit_batch` is asked whenever a shape is read, since a later call of the builder's may reveal it. It may
// outlive the builder, and is not asked if the flags rule an implicit batch out. Throws if a flag is unknown.
nvinfer1::INetworkDefinition* make_network(const Reporter& reporter, uint32_t flags,
                                           std::function<bool()> has_implicit_batch);

// One use of a weight. Those of the layer API are vectors.
struct WeightsUse {
  std::string name;  // As the engine knows it
  std::string layer;
  nvinfer1::WeightsRole role;
};

// A network as it was at one moment. It has its own copy of the weights that were borrowed.
struct DefinedNetwork {
  Network network;
  std::vector<WeightsUse> weights;
  std::set<std::string> marked_refittable;
  std::map<std::string, std::string> metadata;  // By layer
  bool is_parsed = false;                       // Wholly or in part
};

// Fills in the network's share of the options: strongly_typed, layer_precisions, layer_output_types, tensor_ranges,
// input_formats and output_formats. With an implicit batch, axis 0 of each input is dynamic, and needs a range; an
// input that is broadcast across the batch has 1 there. Throws if the network cannot be built, as after a failed parse.
DefinedNetwork define(const nvinfer1::INetworkDefinition& network, bool implicit_batch, bool calibrates,
                      BuildOptions& options);

}  // namespace trivet::tensorrt
