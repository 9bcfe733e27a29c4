// An engine's steps as TensorRT's interface shows them: as layers. The lean runtime lacks these.
#pragma once

#include <string>
#include <vector>

#include "trivet/engine.h"
#include "trivet/status.h"

namespace trivet {

// One for each step, and no two alike.
Result<std::vector<std::string>> layer_names(const Engine& engine);

// What IEngineInspector::getEngineInformation gives.
Result<std::string> layer_information(const Engine& engine, bool as_json);

}  // namespace trivet
