// A network, and the calls that add layers to it.
#pragma once

#include "NvInferLayers.h"
#include "NvInferNetworkBase.h"

namespace nvinfer1 {

class INetworkDefinition : public detail::INetworkBase {
 public:
  IConstantLayer* addConstant(Dims const& dimensions, Weights weights) noexcept {
    return add<IConstantLayer>("Constant", {}, {{"shape", dimensions}, {"weights", weights}});
  }
  IIdentityLayer* addIdentity(ITensor& input) noexcept { return add<IIdentityLayer>("Identity", {&input}); }
};

}  // namespace nvinfer1
