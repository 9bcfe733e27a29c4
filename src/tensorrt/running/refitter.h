#pragma once

#include "trivet/refitter.h"
#include "trivet/tensorrt/NvInferRefitter.h"

namespace trivet::tensorrt {

// For the parser's refitter. What is set here is committed by refitCudaEngine(), beneath the weights given by name.
Refitter& native_refitter_of(nvinfer1::IRefitter& refitter);

}  // namespace trivet::tensorrt
