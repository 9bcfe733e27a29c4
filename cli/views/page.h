#pragma once

#include "../engines.h"
#include "../options.h"
#include "../timings.h"

namespace trivet::cli {

// Writes --report's page. `context` is the one that made the profile.
void write_page(const LoadedEngine& loaded, Context& context, const Measurement& measurement,
                const StepProfile& profile, const Options& options);

}  // namespace trivet::cli
