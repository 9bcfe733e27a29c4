#pragma once

#include <vector>

#include "bindings.h"
#include "engines.h"
#include "options.h"

namespace trivet::cli {

struct BoundContext {
  Context context;
  Bindings bindings;
};

// One for each of the options' streams, all with the same inputs in host memory.
std::vector<BoundContext> bind_contexts(const LoadedEngine& loaded, const Options& options);

}  // namespace trivet::cli
