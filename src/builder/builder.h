#pragma once

#include "builder/compile.h"
#include "network/network.h"
#include "plan/plan.h"
#include "runtime/device.h"
#include "trivet/builder.h"

namespace trivet::builder {

// Settles the options, with the help of their samples, and then compiles (builder/compile.h). The extras are for
// the plan that it returns, and not for trials.
plan::Plan build_plan(const network::Network& network, runtime::Device& device, const BuildOptions& options,
                      const Logger& logger, const CompileExtras& extras = {});

}  // namespace trivet::builder
