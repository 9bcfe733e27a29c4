#pragma once

#include <functional>

#include "trivet/refitter.h"
#include "trivet/tensorrt/NvInferRefitter.h"

namespace trivet::tensorrt {

// For the parser's refitter. `set` gives every weight, in place of those that were given before. Throws if it fails.
void give_model(nvinfer1::IRefitter& refitter, const std::function<Status(Refitter&)>& set);

}  // namespace trivet::tensorrt
