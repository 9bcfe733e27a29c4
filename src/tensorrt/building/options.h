// From a network and a config to what the native builder takes.
#pragma once

#include "tensorrt/building/config.h"
#include "trivet/builder.h"

namespace nvinfer1 {
class INetworkDefinition;
}

namespace trivet::tensorrt {

struct Job {
  Network network;
  BuildOptions options;        // All but the calibration and the progress
  bool may_mix_batch = false;  // Parsed nodes see an implicit batch as an axis like any other.
};

// Throws if the settings ask for what Trivet cannot do.
Job job_for(const nvinfer1::INetworkDefinition& network, const Settings& settings, int32_t max_batch,
            const Reporter& reporter);

}  // namespace trivet::tensorrt
