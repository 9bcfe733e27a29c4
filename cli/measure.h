#pragma once

#include "bindings.h"
#include "engines.h"
#include "options.h"
#include "timings.h"

namespace trivet::cli {

// Warms up, then times queries: inputs in, one run, outputs out. The outputs are left in their host memory.
Measurement measure(const Device& device, Context& context, const Bindings& bindings, const Options& options);

// Runs a context that is bound and warm, and times each step.
StepProfile profile_steps(const LoadedEngine& loaded, Context& context, const Options& options);

}  // namespace trivet::cli
