// The typed layers.
#pragma once

#include "NvInferLayerBase.h"

namespace nvinfer1 {

class IConstantLayer : public ILayer {
 public:
  TRIVET_SETTING(Dims, Dimensions, "shape")
  TRIVET_SETTING(Weights, Weights, "weights")
};

class IIdentityLayer : public ILayer {};

}  // namespace nvinfer1
