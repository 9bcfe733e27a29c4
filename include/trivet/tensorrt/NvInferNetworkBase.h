// All of INetworkDefinition but the calls that add typed layers.
#pragma once

#include <initializer_list>

#include "NvInferControlFlow.h"

namespace nvinfer1 {

enum class NetworkDefinitionCreationFlag : int32_t {
  kEXPLICIT_BATCH,
  kSTRONGLY_TYPED,
  kPREFER_JIT_PYTHON_PLUGINS,
  kPREFER_AOT_PYTHON_PLUGINS,
  kEXPLICIT_PRECISION = kPREFER_JIT_PYTHON_PLUGINS,  // Of versions 7 and 8. Like that one, it changes nothing.
};
TRIVET_LAST_OF_ENUM(NetworkDefinitionCreationFlag, kPREFER_AOT_PYTHON_PLUGINS)
using NetworkDefinitionCreationFlags = uint32_t;

namespace detail {

class INetworkBase : public IOwnedByCaller {
 public:
  virtual ITensor* addInput(char const* name, DataType type, Dims const& dimensions) noexcept = 0;
  virtual void markOutput(ITensor& tensor) noexcept = 0;
  virtual void unmarkOutput(ITensor& tensor) noexcept = 0;
  virtual bool markOutputForShapes(ITensor& tensor) noexcept = 0;
  virtual bool unmarkOutputForShapes(ITensor& tensor) noexcept = 0;
  // Takes away an input that nothing reads.
  virtual void removeTensor(ITensor& tensor) noexcept = 0;
  virtual ILoop* addLoop() noexcept = 0;
  virtual IIfConditional* addIfConditional() noexcept = 0;

  virtual int32_t getNbInputs() const noexcept = 0;
  virtual int32_t getNbOutputs() const noexcept = 0;
  virtual int32_t getNbLayers() const noexcept = 0;
  virtual ITensor* getInput(int32_t index) const noexcept = 0;
  virtual ITensor* getOutput(int32_t index) const noexcept = 0;
  virtual ILayer* getLayer(int32_t index) const noexcept = 0;

  virtual void setName(char const* name) noexcept = 0;
  virtual char const* getName() const noexcept = 0;
  virtual NetworkDefinitionCreationFlags getFlags() const noexcept = 0;
  bool getFlag(NetworkDefinitionCreationFlag flag) const noexcept {
    return (getFlags() >> static_cast<uint32_t>(flag) & 1U) != 0;
  }
  virtual bool hasImplicitBatchDimension() const noexcept = 0;
  bool hasExplicitPrecision() const noexcept { return getFlag(NetworkDefinitionCreationFlag::kEXPLICIT_PRECISION); }

  // The weights are known by their address, count and type.
  virtual bool setWeightsName(Weights weights, char const* name) noexcept = 0;
  virtual bool markWeightsRefittable(char const* name) noexcept = 0;
  virtual bool unmarkWeightsRefittable(char const* name) noexcept = 0;
  virtual bool areWeightsMarkedRefittable(char const* name) const noexcept = 0;

  // Refused: mark the tensor as an output instead.
  virtual bool markDebug(ITensor& tensor) noexcept = 0;
  bool unmarkDebug(ITensor&) noexcept { return true; }
  bool isDebugTensor(ITensor const&) const noexcept { return false; }

  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;

  // Trivet's own, under every add call. `kind` is such as "Convolution", and a null input is left out.
  virtual ILayer* addLayer(char const* kind, ITensor* const* inputs, int32_t nbInputs, Setting const* settings,
                           int32_t nbSettings) noexcept = 0;

 protected:
  using Settings = std::initializer_list<Setting>;

  template <class Layer>
  Layer* add(char const* kind, ITensor* const* inputs, int32_t nbInputs, Settings settings = {}) noexcept {
    auto const nbSettings = static_cast<int32_t>(settings.size());
    return static_cast<Layer*>(addLayer(kind, inputs, nbInputs, settings.begin(), nbSettings));
  }
  template <class Layer>
  Layer* add(char const* kind, std::initializer_list<ITensor*> inputs, Settings settings = {}) noexcept {
    return add<Layer>(kind, inputs.begin(), static_cast<int32_t>(inputs.size()), settings);
  }
};

}  // namespace detail
}  // namespace nvinfer1
