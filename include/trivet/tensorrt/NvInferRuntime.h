// All that a program needs to load, refit and run engines.
#pragma once

#include "NvInferEngine.h"
#include "NvInferRefitter.h"
#include "NvInferRuntimeCommon.h"

namespace nvinfer1 {

class IPluginFactory;
class IPluginRegistry;

// An engine is loaded into the thread's current CUDA context or, if there is none, on GPU 0.
class IRuntime : public IReportsErrors {
 public:
  // The factory must be null.
  virtual ICudaEngine* deserializeCudaEngine(void const* blob, std::size_t size,
                                             IPluginFactory* pluginFactory = nullptr) noexcept = 0;
  virtual ICudaEngine* deserializeCudaEngine(IStreamReader& streamReader) noexcept = 0;
  virtual ICudaEngine* deserializeCudaEngine(IStreamReaderV2& streamReader) noexcept = 0;

  virtual void setGpuAllocator(IGpuAllocator* allocator) noexcept = 0;
  virtual bool setMaxThreads(int32_t maxThreads) noexcept = 0;
  virtual int32_t getMaxThreads() const noexcept = 0;
  virtual ILogger* getLogger() const noexcept = 0;
  IPluginRegistry& getPluginRegistry() noexcept;

  // Hints
  int32_t getNbDLACores() const noexcept { return 0; }
  virtual void setDLACore(int32_t dlaCore) noexcept = 0;
  virtual int32_t getDLACore() const noexcept = 0;
  virtual void setEngineHostCodeAllowed(bool allowed) noexcept = 0;
  virtual bool getEngineHostCodeAllowed() const noexcept = 0;
};

IRuntime* createInferRuntime(ILogger& logger) noexcept;

}  // namespace nvinfer1

extern "C" {
int32_t getInferLibVersion() noexcept;
int32_t getInferLibMajorVersion() noexcept;
int32_t getInferLibMinorVersion() noexcept;
int32_t getInferLibPatchVersion() noexcept;
int32_t getInferLibBuildVersion() noexcept;
}
