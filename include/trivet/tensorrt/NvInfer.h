// TensorRT's interface, as Trivet offers it. docs/tensorrt.md lists the differences.
#pragma once

#include "NvInferBuilder.h"
#include "NvInferLegacyDims.h"
#include "NvInferNetwork.h"
#include "NvInferRuntime.h"
