// Operators that are a user's own code, written for TensorRT's plugin interfaces. See docs/tensorrt.md.
#pragma once

#include <filesystem>

#include "trivet/status.h"

namespace trivet {

// Runs a shared library's code, and registers its plugins for the whole process. Call it before reading a model or
// loading an engine that has them: neither loads a library by itself. The lean runtime lacks it.
Status load_plugin_library(const std::filesystem::path& file);

}  // namespace trivet
