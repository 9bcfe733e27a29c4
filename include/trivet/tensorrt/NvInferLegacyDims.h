#pragma once

#include "NvInferRuntimeBase.h"

namespace nvinfer1 {

using Dims32 = Dims;  // Version 8's other name for it. Its sizes have 64 bits all the same.

}  // namespace nvinfer1
