#pragma once

#include "NvInferBuilderConfig.h"

namespace nvinfer1 {

class INetworkDefinition;
class IPluginRegistry;

// A build uses the thread's current CUDA context or, if there is none, GPU 0.
class IBuilder : public IReportsErrors {
 public:
  // A bit for each NetworkDefinitionCreationFlag
  virtual INetworkDefinition* createNetworkV2(uint32_t flags) noexcept = 0;
  virtual IBuilderConfig* createBuilderConfig() noexcept = 0;
  virtual IOptimizationProfile* createOptimizationProfile() noexcept = 0;

  virtual IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept = 0;
  virtual bool buildSerializedNetworkToStream(INetworkDefinition& network, IBuilderConfig& config,
                                              IStreamWriter& writer) noexcept = 0;
  virtual ICudaEngine* buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept = 0;
  // Judges the settings and the operators. Only a build judges every shape.
  virtual bool isNetworkSupported(INetworkDefinition const& network, IBuilderConfig const& config) const noexcept = 0;

  virtual bool platformHasFastFp16() const noexcept = 0;
  virtual bool platformHasFastInt8() const noexcept = 0;
  virtual bool platformHasTf32() const noexcept = 0;
  int32_t getNbDLACores() const noexcept { return 0; }
  int32_t getMaxDLABatchSize() const noexcept { return 0; }

  virtual void setGpuAllocator(IGpuAllocator* allocator) noexcept = 0;
  virtual bool setMaxThreads(int32_t maxThreads) noexcept = 0;
  virtual int32_t getMaxThreads() const noexcept = 0;
  virtual ILogger* getLogger() const noexcept = 0;
  IPluginRegistry& getPluginRegistry() noexcept;
  virtual void reset() noexcept = 0;

  // Versions 5 to 8. The first gives a network with an implicit batch.
  virtual INetworkDefinition* createNetwork() noexcept = 0;
  virtual void setMaxBatchSize(int32_t batchSize) noexcept = 0;
  virtual int32_t getMaxBatchSize() const noexcept = 0;
  // Builds with the builder's own config, which the rest change.
  virtual ICudaEngine* buildCudaEngine(INetworkDefinition& network) noexcept = 0;
  virtual IBuilderConfig& ownConfig() const noexcept = 0;
  void setMaxWorkspaceSize(std::size_t size) noexcept { ownConfig().setMaxWorkspaceSize(size); }
  std::size_t getMaxWorkspaceSize() const noexcept { return ownConfig().getMaxWorkspaceSize(); }
  void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept { ownConfig().setInt8Calibrator(calibrator); }
  void setFp16Mode(bool mode) noexcept { setMode(BuilderFlag::kFP16, mode); }
  bool getFp16Mode() const noexcept { return ownConfig().getFlag(BuilderFlag::kFP16); }
  void setHalf2Mode(bool mode) noexcept { setFp16Mode(mode); }
  bool getHalf2Mode() const noexcept { return getFp16Mode(); }
  void setInt8Mode(bool mode) noexcept { setMode(BuilderFlag::kINT8, mode); }
  bool getInt8Mode() const noexcept { return ownConfig().getFlag(BuilderFlag::kINT8); }
  void setStrictTypeConstraints(bool mode) noexcept { setMode(BuilderFlag::kSTRICT_TYPES, mode); }
  bool getStrictTypeConstraints() const noexcept { return ownConfig().getFlag(BuilderFlag::kSTRICT_TYPES); }
  void setRefittable(bool canRefit) noexcept { setMode(BuilderFlag::kREFIT, canRefit); }
  bool getRefittable() const noexcept { return ownConfig().getFlag(BuilderFlag::kREFIT); }
  void setDebugSync(bool sync) noexcept { setMode(BuilderFlag::kDEBUG, sync); }
  bool getDebugSync() const noexcept { return ownConfig().getFlag(BuilderFlag::kDEBUG); }
  void allowGPUFallback(bool allow) noexcept { setMode(BuilderFlag::kGPU_FALLBACK, allow); }
  void setDefaultDeviceType(DeviceType deviceType) noexcept { ownConfig().setDefaultDeviceType(deviceType); }
  DeviceType getDefaultDeviceType() const noexcept { return ownConfig().getDefaultDeviceType(); }
  void setDLACore(int32_t dlaCore) noexcept { ownConfig().setDLACore(dlaCore); }
  int32_t getDLACore() const noexcept { return ownConfig().getDLACore(); }
  void setMinFindIterations(int32_t minFind) noexcept { ownConfig().setMinTimingIterations(minFind); }
  int32_t getMinFindIterations() const noexcept { return ownConfig().getMinTimingIterations(); }
  void setAverageFindIterations(int32_t avgFind) noexcept { ownConfig().setAvgTimingIterations(avgFind); }
  int32_t getAverageFindIterations() const noexcept { return ownConfig().getAvgTimingIterations(); }

 private:
  void setMode(BuilderFlag flag, bool on) noexcept { on ? ownConfig().setFlag(flag) : ownConfig().clearFlag(flag); }
};

IBuilder* createInferBuilder(ILogger& logger) noexcept;

}  // namespace nvinfer1
