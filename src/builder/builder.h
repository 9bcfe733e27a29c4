#pragma once

#include "builder/timings.h"
#include "network/network.h"
#include "plan/plan.h"
#include "runtime/device.h"
#include "trivet/builder.h"

namespace trivet::builder {

// Settles the options, with the help of their samples, and then compiles (builder/compile.h). `timing_cache` is what
// lies behind that of the options.
plan::Plan build_plan(const network::Network& network, runtime::Device& device, const BuildOptions& options,
                      const Logger& logger, SharedTimings* timing_cache = nullptr);

}  // namespace trivet::builder
