// A built network, and the contexts that run it.
#pragma once

#include "NvInferCallbacks.h"
#include "NvInferRuntimeBase.h"

namespace nvinfer1 {

class ICudaEngine;
class IExecutionContext;

enum class OptProfileSelector : int32_t { kMIN, kOPT, kMAX };
TRIVET_LAST_OF_ENUM(OptProfileSelector, kMAX)

enum class EngineCapability : int32_t {
  kSTANDARD,
  kSAFETY,
  kDLA_STANDALONE,
  kDEFAULT = kSTANDARD,
  kSAFE_GPU = kSAFETY,
  kSAFE_DLA = kDLA_STANDALONE,
};
TRIVET_LAST_OF_ENUM(EngineCapability, kDLA_STANDALONE)

enum class ProfilingVerbosity : int32_t {
  kLAYER_NAMES_ONLY,
  kNONE,
  kDETAILED,
  kDEFAULT = kLAYER_NAMES_ONLY,
  kVERBOSE = kDETAILED,
};
TRIVET_LAST_OF_ENUM(ProfilingVerbosity, kDETAILED)

enum class HardwareCompatibilityLevel : int32_t { kNONE, kAMPERE_PLUS, kSAME_COMPUTE_CAPABILITY };
TRIVET_LAST_OF_ENUM(HardwareCompatibilityLevel, kSAME_COMPUTE_CAPABILITY)

enum class TacticSource : int32_t { kCUBLAS, kCUBLAS_LT, kCUDNN, kEDGE_MASK_CONVOLUTIONS, kJIT_CONVOLUTIONS };
TRIVET_LAST_OF_ENUM(TacticSource, kJIT_CONVOLUTIONS)
using TacticSources = uint32_t;

enum class LayerInformationFormat : int32_t { kONELINE, kJSON };
TRIVET_LAST_OF_ENUM(LayerInformationFormat, kJSON)

enum class ExecutionContextAllocationStrategy : int32_t { kSTATIC, kON_PROFILE_CHANGE, kUSER_MANAGED };
TRIVET_LAST_OF_ENUM(ExecutionContextAllocationStrategy, kUSER_MANAGED)

enum class SerializationFlag : int32_t { kEXCLUDE_WEIGHTS, kEXCLUDE_LEAN_RUNTIME, kINCLUDE_REFIT };
TRIVET_LAST_OF_ENUM(SerializationFlag, kINCLUDE_REFIT)
using SerializationFlags = uint32_t;

// It starts with the recorder of the object that made it.
class IReportsErrors : public IOwnedByCaller {
 public:
  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;
};

class ISerializationConfig : public IOwnedByCaller {
 public:
  virtual bool setFlags(SerializationFlags serializationFlags) noexcept = 0;
  virtual SerializationFlags getFlags() const noexcept = 0;
  bool setFlag(SerializationFlag flag) noexcept { return setFlags(getFlags() | 1U << static_cast<int32_t>(flag)); }
  bool clearFlag(SerializationFlag flag) noexcept { return setFlags(getFlags() & ~(1U << static_cast<int32_t>(flag))); }
  bool getFlag(SerializationFlag flag) const noexcept { return (getFlags() >> static_cast<int32_t>(flag) & 1U) != 0; }
};

class IRuntimeConfig : public IOwnedByCaller {
 public:
  virtual void setExecutionContextAllocationStrategy(ExecutionContextAllocationStrategy strategy) noexcept = 0;
  virtual ExecutionContextAllocationStrategy getExecutionContextAllocationStrategy() const noexcept = 0;
};

// An engine's layers are its kernels. The text lasts until the next call.
class IEngineInspector : public IReportsErrors {
 public:
  virtual bool setExecutionContext(IExecutionContext const* context) noexcept = 0;
  virtual IExecutionContext const* getExecutionContext() const noexcept = 0;
  virtual char const* getLayerInformation(int32_t layerIndex, LayerInformationFormat format) const noexcept = 0;
  virtual char const* getEngineInformation(LayerInformationFormat format) const noexcept = 0;
};

// For one thread at a time.
class IExecutionContext : public IReportsErrors {
 public:
  virtual ICudaEngine const& getEngine() const noexcept = 0;
  virtual void setName(char const* name) noexcept = 0;
  virtual char const* getName() const noexcept = 0;

  virtual bool setOptimizationProfileAsync(int32_t profileIndex, cudaStream_t stream) noexcept = 0;
  virtual int32_t getOptimizationProfile() const noexcept = 0;

  virtual bool setInputShape(char const* tensorName, Dims const& dims) noexcept = 0;
  // Has -1 for what the inputs so far leave open, and for what depends on data and has not been run.
  virtual Dims getTensorShape(char const* tensorName) const noexcept = 0;
  virtual Dims getTensorStrides(char const* tensorName) const noexcept = 0;
  virtual bool allInputDimensionsSpecified() const noexcept = 0;
  virtual bool allInputShapesSpecified() const noexcept = 0;
  // Returns how many inputs still lack a shape or values, and names the first of them; or -1 if the shapes clash.
  virtual int32_t inferShapes(int32_t nbMaxNames, char const** tensorNames) noexcept = 0;
  virtual int64_t getMaxOutputSize(char const* tensorName) const noexcept = 0;

  // Device memory, but host memory for a shape tensor.
  virtual bool setTensorAddress(char const* tensorName, void* data) noexcept = 0;
  virtual void const* getTensorAddress(char const* tensorName) const noexcept = 0;
  virtual bool setInputTensorAddress(char const* tensorName, void const* data) noexcept = 0;
  virtual bool setOutputTensorAddress(char const* tensorName, void* data) noexcept = 0;
  virtual void* getOutputTensorAddress(char const* tensorName) const noexcept = 0;
  virtual bool setOutputAllocator(char const* tensorName, IOutputAllocator* outputAllocator) noexcept = 0;
  virtual IOutputAllocator* getOutputAllocator(char const* tensorName) const noexcept = 0;

  // Memory for activations. The first takes it to have ICudaEngine::getDeviceMemorySize() bytes.
  virtual void setDeviceMemory(void* memory) noexcept = 0;
  virtual void setDeviceMemoryV2(void* memory, int64_t size) noexcept = 0;
  virtual size_t updateDeviceMemorySizeForShapes() noexcept = 0;

  virtual bool enqueueV3(cudaStream_t stream) noexcept = 0;
  // Runs after the work on the default stream, and waits.
  virtual bool executeV2(void* const* bindings) noexcept = 0;
  virtual bool setInputConsumedEvent(cudaEvent_t event) noexcept = 0;
  virtual cudaEvent_t getInputConsumedEvent() const noexcept = 0;
  // Makes each run wait for the device.
  virtual void setDebugSync(bool sync) noexcept = 0;
  virtual bool getDebugSync() const noexcept = 0;

  // A run that is profiled waits, unless it leaves the report to reportToProfiler().
  virtual void setProfiler(IProfiler* profiler) noexcept = 0;
  virtual IProfiler* getProfiler() const noexcept = 0;
  virtual void setEnqueueEmitsProfile(bool enqueueEmitsProfile) noexcept = 0;
  virtual bool getEnqueueEmitsProfile() const noexcept = 0;
  virtual bool reportToProfiler() const noexcept = 0;

  // Hints
  virtual bool setNvtxVerbosity(ProfilingVerbosity verbosity) noexcept = 0;
  virtual ProfilingVerbosity getNvtxVerbosity() const noexcept = 0;
  virtual void setPersistentCacheLimit(size_t size) noexcept = 0;
  virtual size_t getPersistentCacheLimit() const noexcept = 0;
  void setAuxStreams(cudaStream_t* /*auxStreams*/, int32_t /*nbStreams*/) noexcept {}

  // Versions 5 to 8
  bool setOptimizationProfile(int32_t profileIndex) noexcept { return setOptimizationProfileAsync(profileIndex, {}); }
  virtual bool setBindingDimensions(int32_t bindingIndex, Dims const& dimensions) noexcept = 0;
  virtual Dims getBindingDimensions(int32_t bindingIndex) const noexcept = 0;
  virtual Dims getStrides(int32_t bindingIndex) const noexcept = 0;
  virtual bool setInputShapeBinding(int32_t bindingIndex, int32_t const* data) noexcept = 0;
  virtual bool getShapeBinding(int32_t bindingIndex, int32_t* data) const noexcept = 0;
  virtual bool enqueueV2(void* const* bindings, cudaStream_t stream, cudaEvent_t* inputConsumed) noexcept = 0;
  virtual bool execute(int32_t batchSize, void* const* bindings) noexcept = 0;
  virtual bool enqueue(int32_t batchSize, void* const* bindings, cudaStream_t stream,
                       cudaEvent_t* inputConsumed) noexcept = 0;
};

// Its tensors are its inputs and then its outputs.
class ICudaEngine : public IReportsErrors {
 public:
  virtual char const* getName() const noexcept = 0;
  virtual int32_t getNbLayers() const noexcept = 0;
  virtual bool isRefittable() const noexcept = 0;
  virtual ProfilingVerbosity getProfilingVerbosity() const noexcept = 0;
  virtual HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept = 0;
  virtual TacticSources getTacticSources() const noexcept = 0;
  virtual EngineCapability getEngineCapability() const noexcept = 0;
  int32_t getNbAuxStreams() const noexcept { return 0; }
  int64_t getStreamableWeightsSize() const noexcept { return 0; }

  virtual int32_t getNbIOTensors() const noexcept = 0;
  virtual char const* getIOTensorName(int32_t index) const noexcept = 0;
  // kNONE, and no error, for an unknown name.
  virtual TensorIOMode getTensorIOMode(char const* tensorName) const noexcept = 0;
  virtual Dims getTensorShape(char const* tensorName) const noexcept = 0;
  virtual DataType getTensorDataType(char const* tensorName) const noexcept = 0;
  virtual TensorLocation getTensorLocation(char const* tensorName) const noexcept = 0;
  virtual bool isShapeInferenceIO(char const* tensorName) const noexcept = 0;
  // A tensor has the same format in every profile.
  virtual TensorFormat getTensorFormat(char const* tensorName, int32_t profileIndex = 0) const noexcept = 0;
  virtual char const* getTensorFormatDesc(char const* tensorName, int32_t profileIndex = 0) const noexcept = 0;
  virtual int32_t getTensorVectorizedDim(char const* tensorName, int32_t profileIndex = 0) const noexcept = 0;
  virtual int32_t getTensorComponentsPerElement(char const* tensorName, int32_t profileIndex = 0) const noexcept = 0;
  virtual int32_t getTensorBytesPerComponent(char const* tensorName, int32_t profileIndex = 0) const noexcept = 0;

  virtual int32_t getNbOptimizationProfiles() const noexcept = 0;
  virtual Dims getProfileShape(char const* tensorName, int32_t profileIndex,
                               OptProfileSelector select) const noexcept = 0;
  virtual int32_t const* getProfileTensorValues(char const* tensorName, int32_t profileIndex,
                                                OptProfileSelector select) const noexcept = 0;
  virtual int64_t const* getProfileTensorValuesV2(char const* tensorName, int32_t profileIndex,
                                                  OptProfileSelector select) const noexcept = 0;

  // What a context's activations need at most.
  virtual int64_t getDeviceMemorySizeV2() const noexcept = 0;
  virtual int64_t getDeviceMemorySizeForProfileV2(int32_t profileIndex) const noexcept = 0;
  size_t getDeviceMemorySize() const noexcept { return static_cast<size_t>(getDeviceMemorySizeV2()); }
  size_t getDeviceMemorySizeForProfile(int32_t profileIndex) const noexcept {
    return static_cast<size_t>(getDeviceMemorySizeForProfileV2(profileIndex));
  }

  virtual IExecutionContext* createExecutionContext(
      ExecutionContextAllocationStrategy strategy = ExecutionContextAllocationStrategy::kSTATIC) noexcept = 0;
  IExecutionContext* createExecutionContext(IRuntimeConfig* config) noexcept {
    return config ? createExecutionContext(config->getExecutionContextAllocationStrategy()) : createExecutionContext();
  }
  IExecutionContext* createExecutionContextWithoutDeviceMemory() noexcept {
    return createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED);
  }
  virtual IRuntimeConfig* createRuntimeConfig() noexcept = 0;
  virtual IEngineInspector* createEngineInspector() const noexcept = 0;

  virtual IHostMemory* serialize() const noexcept = 0;
  virtual ISerializationConfig* createSerializationConfig() noexcept = 0;
  virtual IHostMemory* serializeWithConfig(ISerializationConfig& config) const noexcept = 0;

  // Versions 5 to 8. The bindings are the tensors, once for each profile.
  virtual bool hasImplicitBatchDimension() const noexcept = 0;
  virtual int32_t getMaxBatchSize() const noexcept = 0;
  int32_t getNbBindings() const noexcept { return getNbIOTensors() * getNbOptimizationProfiles(); }
  virtual int32_t getBindingIndex(char const* name) const noexcept = 0;
  virtual char const* getBindingName(int32_t bindingIndex) const noexcept = 0;
  virtual Dims getProfileDimensions(int32_t bindingIndex, int32_t profileIndex,
                                    OptProfileSelector select) const noexcept = 0;
  int32_t const* getProfileShapeValues(int32_t profileIndex, int32_t i, OptProfileSelector select) const noexcept {
    return getProfileTensorValues(tensorOf(i), profileIndex, select);
  }
  bool bindingIsInput(int32_t i) const noexcept { return getTensorIOMode(tensorOf(i)) == TensorIOMode::kINPUT; }
  Dims getBindingDimensions(int32_t i) const noexcept { return getTensorShape(tensorOf(i)); }
  DataType getBindingDataType(int32_t i) const noexcept { return getTensorDataType(tensorOf(i)); }
  TensorLocation getLocation(int32_t i) const noexcept { return getTensorLocation(tensorOf(i)); }
  bool isShapeBinding(int32_t i) const noexcept { return isShapeInferenceIO(tensorOf(i)); }
  bool isExecutionBinding(int32_t i) const noexcept { return getBindingName(i) && !isShapeBinding(i); }
  TensorFormat getBindingFormat(int32_t i) const noexcept { return getTensorFormat(tensorOf(i)); }
  char const* getBindingFormatDesc(int32_t i) const noexcept { return getTensorFormatDesc(tensorOf(i)); }
  int32_t getBindingVectorizedDim(int32_t i) const noexcept { return getTensorVectorizedDim(tensorOf(i)); }
  int32_t getBindingComponentsPerElement(int32_t i) const noexcept {
    return getTensorComponentsPerElement(tensorOf(i));
  }
  int32_t getBindingBytesPerComponent(int32_t i) const noexcept { return getTensorBytesPerComponent(tensorOf(i)); }
  size_t getWorkspaceSize() const noexcept { return 0; }

 private:
  // Every call by name also takes a binding's name.
  char const* tensorOf(int32_t bindingIndex) const noexcept { return getBindingName(bindingIndex); }
};

}  // namespace nvinfer1
