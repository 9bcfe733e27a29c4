#pragma once

#include "tensorrt/reporter.h"

namespace trivet::tensorrt {

// For calls that belong to no builder or runtime.
Reporter registry_reporter();

}  // namespace trivet::tensorrt
