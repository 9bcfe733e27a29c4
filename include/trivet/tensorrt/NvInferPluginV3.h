// Plugins of version 10. An int32_t that is returned as a status is 0 for success. The library deletes each plugin that
// it had made or cloned.
#pragma once

#include "NvInferPluginBase.h"

namespace nvinfer1 {

enum class PluginCapabilityType : int32_t { kCORE, kBUILD, kRUNTIME };
TRIVET_LAST_OF_ENUM(PluginCapabilityType, kRUNTIME)

enum class TensorRTPhase : int32_t { kBUILD, kRUNTIME };
TRIVET_LAST_OF_ENUM(TensorRTPhase, kRUNTIME)

class IPluginCapability : public IVersionedInterface {};

class IPluginV3 : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN", 1, 0}; }
  virtual IPluginCapability* getCapabilityInterface(PluginCapabilityType type) = 0;
  virtual IPluginV3* clone() = 0;
};

class IPluginV3OneCore : public IPluginCapability {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN_V3ONE_CORE", 1, 0}; }
  virtual AsciiChar const* getPluginName() const = 0;
  virtual AsciiChar const* getPluginVersion() const = 0;
  virtual AsciiChar const* getPluginNamespace() const = 0;
};

class IPluginV3OneBuild : public IPluginCapability {
 public:
  static constexpr int32_t kDEFAULT_FORMAT_COMBINATION_LIMIT = 100;

  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN_V3ONE_BUILD", 1, 0}; }
  virtual int32_t getNbOutputs() const = 0;
  virtual int32_t getOutputDataTypes(DataType* outputTypes, int32_t nbOutputs, DataType const* inputTypes,
                                     int32_t nbInputs) const = 0;
  // `shapeInputs` holds the elements of those inputs, and not their shapes.
  virtual int32_t getOutputShapes(DimsExprs const* inputs, int32_t nbInputs, DimsExprs const* shapeInputs,
                                  int32_t nbShapeInputs, DimsExprs* outputs, int32_t nbOutputs,
                                  IExprBuilder& exprBuilder) = 0;
  // `inOut` has the inputs and then the outputs, which are settled up to `pos`.
  virtual bool supportsFormatCombination(int32_t pos, DynamicPluginTensorDesc const* inOut, int32_t nbInputs,
                                         int32_t nbOutputs) = 0;
  virtual int32_t configurePlugin(DynamicPluginTensorDesc const* in, int32_t nbInputs,
                                  DynamicPluginTensorDesc const* out, int32_t nbOutputs) = 0;
  virtual size_t getWorkspaceSize(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*,
                                  int32_t) const {
    return 0;
  }
  // The first is used.
  virtual int32_t getNbTactics() { return 0; }
  virtual int32_t getValidTactics(int32_t* /*tactics*/, int32_t /*nbTactics*/) { return 0; }

  // Never asked.
  virtual char const* getTimingCacheID() { return nullptr; }
  virtual int32_t getFormatCombinationLimit() { return kDEFAULT_FORMAT_COMBINATION_LIMIT; }
  virtual char const* getMetadataString() { return nullptr; }
};

class IPluginV3OneBuildV2 : public IPluginV3OneBuild {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN_V3ONE_BUILD", 2, 0}; }
  // A plugin whose output shares an input's memory is refused.
  virtual int32_t getAliasedInput(int32_t /*outputIndex*/) { return -1; }
};

// It lasts as long as the clone that it is given for.
class IPluginResourceContext {
 public:
  virtual IGpuAllocator* getGpuAllocator() const noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;
  virtual ~IPluginResourceContext() = default;
};

class IPluginV3OneRuntime : public IPluginCapability {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN_V3ONE_RUNTIME", 1, 0}; }
  virtual PluginFieldCollection const* getFieldsToSerialize() = 0;
  // Returns the context's own clone.
  virtual IPluginV3* attachToContext(IPluginResourceContext* context) = 0;
  virtual int32_t setTactic(int32_t /*tactic*/) { return 0; }
  // Before each run whose shapes or addresses are new. A size that the plugin itself decides is at its upper bound.
  virtual int32_t onShapeChange(PluginTensorDesc const* in, int32_t nbInputs, PluginTensorDesc const* out,
                                int32_t nbOutputs) = 0;
  virtual int32_t enqueue(PluginTensorDesc const* inputDesc, PluginTensorDesc const* outputDesc,
                          void const* const* inputs, void* const* outputs, void* workspace, cudaStream_t stream) = 0;
};

class IPluginCreatorV3One : public IPluginCreatorInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN CREATOR_V3ONE", 1, 0}; }
  virtual AsciiChar const* getPluginName() const = 0;
  virtual AsciiChar const* getPluginVersion() const = 0;
  virtual AsciiChar const* getPluginNamespace() const = 0;
  virtual PluginFieldCollection const* getFieldNames() = 0;
  virtual IPluginV3* createPlugin(AsciiChar const* name, PluginFieldCollection const* fc, TensorRTPhase phase) = 0;
};

}  // namespace nvinfer1
