// The layers that are plugins. Each gives the network's own clone.
#pragma once

#include "NvInferLayerBase.h"
#include "NvInferRuntimePlugin.h"

namespace nvinfer1 {

class IPluginV2Layer : public ILayer {
 public:
  IPluginV2& getPlugin() noexcept { return *static_cast<IPluginV2*>(state().companion()); }
};

class IPluginV3Layer : public ILayer {
 public:
  IPluginV3& getPlugin() noexcept { return *static_cast<IPluginV3*>(state().companion()); }
};

}  // namespace nvinfer1
