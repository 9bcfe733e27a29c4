#pragma once

#include "builder/build_timings.h"
#include "lower/lower.h"
#include "runtime/device.h"

namespace trivet::builder {

// Gives each open step its variants: the fastest right tactic at the profile's smallest, optimum and largest shapes.
// Problems that are not in the cache are timed on the device, and added to it. If the device is absent,
// their estimates decide.
void tune(lower::Lowered& lowered, lower::Backend& backend, runtime::Device& device, BuildTimings& cache,
          const Progress& progress, const Logger& logger);

// Gives each open step the one tactic that has the best estimate at the optimum shapes.
void choose_by_estimates(lower::Lowered& lowered, lower::Backend& backend, runtime::Device& device,
                         BuildTimings& cache);

}  // namespace trivet::builder
