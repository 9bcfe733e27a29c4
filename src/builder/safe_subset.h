// What a safe engine may be built from. docs/safe.md lists it.
#pragma once

#include "network/network.h"
#include "trivet/builder.h"

namespace trivet::builder {

// Throws, naming every input and node that is outside the subset. It also throws what expanding the network would.
void require_safe_subset(const network::Network& network, const BuildOptions& options);

}  // namespace trivet::builder
