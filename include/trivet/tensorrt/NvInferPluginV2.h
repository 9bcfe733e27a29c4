// Plugins of versions 5 to 10. An int32_t that is returned as a status is 0 for success.
#pragma once

#include "NvInferPluginBase.h"

// Each interface overloads the names of the one before it, so nvcc would warn of every plugin that it hides some.
#ifdef __NVCC_DIAG_PRAGMA_SUPPORT__
#pragma nv_diag_suppress 611, 997
#endif

namespace nvinfer1 {

// Axis 0 of each tensor is the batch, which these plugins' Dims leave out. Only an IPluginV2DynamicExt sees it.
class IPluginV2 {
 public:
  virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }
  virtual AsciiChar const* getPluginType() const = 0;
  virtual AsciiChar const* getPluginVersion() const = 0;
  virtual void setPluginNamespace(AsciiChar const* pluginNamespace) = 0;
  virtual AsciiChar const* getPluginNamespace() const = 0;

  virtual int32_t getNbOutputs() const = 0;
  virtual Dims getOutputDimensions(int32_t index, Dims const* inputs, int32_t nbInputDims) = 0;
  virtual bool supportsFormat(DataType type, PluginFormat format) const = 0;
  virtual void configureWithFormat(Dims const* inputDims, int32_t nbInputs, Dims const* outputDims, int32_t nbOutputs,
                                   DataType type, PluginFormat format, int32_t maxBatchSize) = 0;
  virtual size_t getWorkspaceSize(int32_t maxBatchSize) const = 0;
  virtual size_t getSerializationSize() const = 0;
  virtual void serialize(void* buffer) const = 0;

  // For an engine's own plugin. Its contexts' clones get neither call.
  virtual int32_t initialize() = 0;
  virtual void terminate() = 0;
  virtual IPluginV2* clone() const = 0;
  virtual void destroy() = 0;

  // A plugin overrides one of these: the second is that of versions up to 7.
  virtual int32_t enqueue(int32_t /*batchSize*/, void const* const* /*inputs*/, void* const* /*outputs*/,
                          void* /*workspace*/, cudaStream_t /*stream*/) {
    return -1;
  }
  virtual int32_t enqueue(int32_t batchSize, void const* const* inputs, void** outputs, void* workspace,
                          cudaStream_t stream) {
    return enqueue(batchSize, inputs, static_cast<void* const*>(outputs), workspace, stream);
  }

  virtual ~IPluginV2() = default;
};

class IPluginV2Ext : public IPluginV2 {
 public:
  virtual DataType getOutputDataType(int32_t index, DataType const* inputTypes, int32_t nbInputs) const = 0;
  virtual void configurePlugin(Dims const* inputDims, int32_t nbInputs, Dims const* outputDims, int32_t nbOutputs,
                               DataType const* inputTypes, DataType const* outputTypes, bool const* inputIsBroadcast,
                               bool const* outputIsBroadcast, PluginFormat floatFormat, int32_t maxBatchSize) = 0;
  // Never asked: each member of a batch has its own copy of every tensor.
  virtual bool isOutputBroadcastAcrossBatch(int32_t, bool const*, int32_t) const { return false; }
  virtual bool canBroadcastInputAcrossBatch(int32_t) const { return false; }
  // Both handles are null.
  virtual void attachToContext(cudnnContext*, cublasContext*, IGpuAllocator*) {}
  virtual void detachFromContext() {}
  IPluginV2Ext* clone() const override = 0;

 protected:
  void configureWithFormat(Dims const*, int32_t, Dims const*, int32_t, DataType, PluginFormat, int32_t) override {}
};

class IPluginV2IOExt : public IPluginV2Ext {
 public:
  virtual void configurePlugin(PluginTensorDesc const* in, int32_t nbInput, PluginTensorDesc const* out,
                               int32_t nbOutput) = 0;
  // `inOut` has the inputs and then the outputs, which are settled up to `pos`.
  virtual bool supportsFormatCombination(int32_t pos, PluginTensorDesc const* inOut, int32_t nbInputs,
                                         int32_t nbOutputs) const = 0;

 protected:
  bool supportsFormat(DataType, PluginFormat) const override { return false; }
  void configurePlugin(Dims const*, int32_t, Dims const*, int32_t, DataType const*, DataType const*, bool const*,
                       bool const*, PluginFormat, int32_t) override {}
};

class IPluginV2DynamicExt : public IPluginV2Ext {
 public:
  static constexpr int32_t kFORMAT_COMBINATION_LIMIT = 100;

  IPluginV2DynamicExt* clone() const override = 0;
  virtual DimsExprs getOutputDimensions(int32_t outputIndex, DimsExprs const* inputs, int32_t nbInputs,
                                        IExprBuilder& exprBuilder) = 0;
  virtual bool supportsFormatCombination(int32_t pos, PluginTensorDesc const* inOut, int32_t nbInputs,
                                         int32_t nbOutputs) = 0;
  // While building, and before each run whose shapes are new to the context's clone.
  virtual void configurePlugin(DynamicPluginTensorDesc const* in, int32_t nbInputs, DynamicPluginTensorDesc const* out,
                               int32_t nbOutputs) = 0;
  // Asked once, for the largest shapes.
  virtual size_t getWorkspaceSize(PluginTensorDesc const* inputs, int32_t nbInputs, PluginTensorDesc const* outputs,
                                  int32_t nbOutputs) const = 0;
  virtual int32_t enqueue(PluginTensorDesc const* inputDesc, PluginTensorDesc const* outputDesc,
                          void const* const* inputs, void* const* outputs, void* workspace, cudaStream_t stream) = 0;

 protected:
  using IPluginV2::enqueue;
  Dims getOutputDimensions(int32_t, Dims const*, int32_t) override { return Dims{-1, {}}; }
  bool supportsFormat(DataType, PluginFormat) const override { return false; }
  void configurePlugin(Dims const*, int32_t, Dims const*, int32_t, DataType const*, DataType const*, bool const*,
                       bool const*, PluginFormat, int32_t) override {}
  size_t getWorkspaceSize(int32_t) const override { return 0; }
};

class IPluginCreator : public IPluginCreatorInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN CREATOR_V1", 1, 0}; }
  virtual int32_t getTensorRTVersion() const { return NV_TENSORRT_VERSION; }
  virtual AsciiChar const* getPluginName() const = 0;
  virtual AsciiChar const* getPluginVersion() const = 0;
  virtual void setPluginNamespace(AsciiChar const* pluginNamespace) = 0;
  virtual AsciiChar const* getPluginNamespace() const = 0;
  virtual PluginFieldCollection const* getFieldNames() = 0;
  virtual IPluginV2* createPlugin(AsciiChar const* name, PluginFieldCollection const* fc) = 0;
  virtual IPluginV2* deserializePlugin(AsciiChar const* name, void const* serialData, size_t serialLength) = 0;
};

}  // namespace nvinfer1
