#pragma once

#include "NvInferEngine.h"

namespace nvinfer1 {

// Gives an engine new weights. They are read by refitCudaEngine(), and must last until then. The calls that list
// return the total, and fill in at most `size` entries.
class IRefitter : public IReportsErrors {
 public:
  virtual bool setNamedWeights(char const* name, Weights weights,
                               TensorLocation location = TensorLocation::kHOST) noexcept = 0;
  virtual Weights getNamedWeights(char const* weightsName) const noexcept = 0;
  virtual TensorLocation getWeightsLocation(char const* weightsName) const noexcept = 0;
  virtual bool unsetNamedWeights(char const* weightsName) noexcept = 0;
  // The type and the count, with no values.
  virtual Weights getWeightsPrototype(char const* weightsName) const noexcept = 0;
  virtual int32_t getAllWeights(int32_t size, char const** weightsNames) noexcept = 0;
  virtual int32_t getMissingWeights(int32_t size, char const** weightsNames) noexcept = 0;

  virtual bool setWeights(char const* layerName, WeightsRole role, Weights weights) noexcept = 0;
  virtual int32_t getAll(int32_t size, char const** layerNames, WeightsRole* roles) noexcept = 0;
  virtual int32_t getMissing(int32_t size, char const** layerNames, WeightsRole* roles) noexcept = 0;

  // Both have finished when they return. The second reads weights on the device after the stream's work.
  bool refitCudaEngine() noexcept { return refitCudaEngineAsync({}); }
  virtual bool refitCudaEngineAsync(cudaStream_t stream) noexcept = 0;

  virtual ILogger* getLogger() const noexcept = 0;

  // Hints
  virtual bool setMaxThreads(int32_t maxThreads) noexcept = 0;
  virtual int32_t getMaxThreads() const noexcept = 0;
  virtual void setWeightsValidation(bool weightsValidation) noexcept = 0;
  virtual bool getWeightsValidation() const noexcept = 0;
};

IRefitter* createInferRefitter(ICudaEngine& engine, ILogger& logger) noexcept;

}  // namespace nvinfer1
