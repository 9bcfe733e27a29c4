// The model as it is written: one node at a time, in plain loops, with FP32 for every float of 16 bits too.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "network/network.h"
#include "runtime/device.h"
#include "trivet/builder.h"

namespace trivet::builder {

// What a check runs on.
struct Subject {
  const network::Network& network;
  const BuildOptions& options;  // Settled. The reference takes only their shapes and the formats of ports.
  std::span<const TensorView> inputs;
  std::shared_ptr<runtime::Device> reference_device;
};

struct Reference {
  std::map<std::string, Tensor> tensors;
  std::vector<Tensor> outputs;
};

// The names are those of inputs, and of the tensors that Graph::tensors lists.
Reference run_reference(const Subject& subject, const std::set<std::string>& names, bool with_outputs);

}  // namespace trivet::builder
