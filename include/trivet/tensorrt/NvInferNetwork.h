// A network, and the calls that add layers to it.
#pragma once

#include "NvInferLayers.h"
#include "NvInferNetworkBase.h"
#include "NvInferPluginLayers.h"

namespace nvinfer1 {

class INetworkDefinition : public detail::INetworkBase {
 public:
  // The network takes a clone of the plugin.
  IPluginV2Layer* addPluginV2(ITensor* const* inputs, int32_t nbInputs, IPluginV2& plugin) noexcept;
  IPluginV3Layer* addPluginV3(ITensor* const* inputs, int32_t nbInputs, ITensor* const* shapeInputs,
                              int32_t nbShapeInputs, IPluginV3& plugin) noexcept;

  IConstantLayer* addConstant(Dims const& dimensions, Weights weights) noexcept {
    return add<IConstantLayer>("Constant", {}, {{"shape", dimensions}, {"weights", weights}});
  }
  IIdentityLayer* addIdentity(ITensor& input) noexcept { return add<IIdentityLayer>("Identity", {&input}); }
};

}  // namespace nvinfer1
