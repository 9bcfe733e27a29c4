// An engine's steps as TensorRT's inspector shows its layers.
#pragma once

#include <string>
#include <vector>

#include "options.h"
#include "trivet/engine.h"

namespace trivet::cli {

// One for each step, and no two alike, since profiles are compared by name.
std::vector<std::string> layer_names(const Engine& engine);

// What a build stores of --profilingVerbosity.
Annotations layer_annotations(const Options& options);

// For --dumpLayerInfo and --exportLayerInfo.
void report_layers(const Engine& engine, const Options& options);

}  // namespace trivet::cli
