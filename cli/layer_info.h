// An engine's steps as TensorRT's inspector shows its layers.
#pragma once

#include "options.h"
#include "trivet/engine.h"

namespace trivet::cli {

// What a build stores of --profilingVerbosity.
Annotations layer_annotations(const Options& options);

// For --dumpLayerInfo and --exportLayerInfo.
void report_layers(const Engine& engine, const Options& options);

}  // namespace trivet::cli
