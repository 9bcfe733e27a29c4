// A build's sample inputs, whatever they come from, as batches that the network takes.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "network/network.h"
#include "trivet/calibration.h"

namespace trivet::builder {

// The batch's memory lasts only for the call.
using BatchVisitor = std::function<void(const Batch& batch)>;

inline bool has_samples(const Calibration& calibration) { return calibration.batches || !calibration.data.empty(); }

// Reads the samples, which may be possible only once. Each batch has the network's inputs in their order and types,
// fits one of the completed profiles, and is finite. Throws if there is none. `progress` is told of `phase`.
void read_samples(const network::Network& network, std::span<const Profile> profiles, const Calibration& calibration,
                  const Progress& progress, std::string_view phase, const BatchVisitor& visit);

}  // namespace trivet::builder
