#pragma once

#include "engines.h"
#include "options.h"

namespace trivet::cli {

// Times the engine, and prints and writes what the flags ask to know of that.
void run_inference(const LoadedEngine& loaded, const Options& options);

}  // namespace trivet::cli
