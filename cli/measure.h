#pragma once

#include <span>

#include "contexts.h"
#include "timings.h"

namespace trivet::cli {

// Call it before a GPU is opened.
void reserve_queues(int streams);

// Warms up, then times queries: inputs in, one run, outputs out. The outputs are left in their host memory.
Measurement measure(const Device& device, std::span<BoundContext> contexts, const Options& options);

// Runs a context that has been measured, and times each step.
StepProfile profile_steps(const LoadedEngine& loaded, Context& context, const Options& options);

}  // namespace trivet::cli
