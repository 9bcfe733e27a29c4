// Tensors, and what every layer has. Both belong to their network.
#pragma once

#include <type_traits>

#include "NvInferRuntimeBase.h"

namespace trivet {
namespace tensorrt {
class Layer;
}
}  // namespace trivet

namespace nvinfer1 {

enum class LayerType : int32_t {
  kCONVOLUTION,
  kCAST,
  kACTIVATION,
  kPOOLING,
  kLRN,
  kSCALE,
  kSOFTMAX,
  kDECONVOLUTION,
  kCONCATENATION,
  kELEMENTWISE,
  kPLUGIN,
  kUNARY,
  kPADDING,
  kSHUFFLE,
  kREDUCE,
  kTOPK,
  kGATHER,
  kMATRIX_MULTIPLY,
  kRAGGED_SOFTMAX,
  kCONSTANT,
  kIDENTITY,
  kPLUGIN_V2,
  kSLICE,
  kSHAPE,
  kPARAMETRIC_RELU,
  kRESIZE,
  kTRIP_LIMIT,
  kRECURRENCE,
  kITERATOR,
  kLOOP_OUTPUT,
  kSELECT,
  kFILL,
  kQUANTIZE,
  kDEQUANTIZE,
  kCONDITION,
  kCONDITIONAL_INPUT,
  kCONDITIONAL_OUTPUT,
  kSCATTER,
  kEINSUM,
  kASSERTION,
  kONE_HOT,
  kNON_ZERO,
  kGRID_SAMPLE,
  kNMS,
  kREVERSE_SEQUENCE,
  kNORMALIZATION,
  kPLUGIN_V3,
  kSQUEEZE,
  kUNSQUEEZE,
  kCUMULATIVE,
  kDYNAMIC_QUANTIZE,
  kATTENTION_INPUT,
  kATTENTION_OUTPUT,
  kROTARY_EMBEDDING,
  kKVCACHE_UPDATE,
  kMOE,
  kDIST_COLLECTIVE,
  kFULLY_CONNECTED,  // Of versions up to 8
};
TRIVET_LAST_OF_ENUM(LayerType, kDIST_COLLECTIVE)

struct Permutation {
  int32_t order[Dims::MAX_DIMS];
};

class ITensor : public INoCopy {
 public:
  virtual void setName(char const* name) noexcept = 0;
  virtual char const* getName() const noexcept = 0;
  // Only an input's can be set.
  virtual void setDimensions(Dims const& dimensions) noexcept = 0;
  virtual Dims getDimensions() const noexcept = 0;
  // Dynamic axes of inputs that have one name have one size.
  virtual void setDimensionName(int32_t index, char const* name) noexcept = 0;
  virtual char const* getDimensionName(int32_t index) const noexcept = 0;
  virtual void setType(DataType type) noexcept = 0;
  virtual DataType getType() const noexcept = 0;
  virtual void setAllowedFormats(TensorFormats formats) noexcept = 0;
  virtual TensorFormats getAllowedFormats() const noexcept = 0;
  virtual void setLocation(TensorLocation location) noexcept = 0;
  virtual TensorLocation getLocation() const noexcept = 0;
  virtual void setBroadcastAcrossBatch(bool broadcastAcrossBatch) noexcept = 0;
  virtual bool getBroadcastAcrossBatch() const noexcept = 0;

  virtual bool setDynamicRange(float min, float max) noexcept = 0;
  virtual bool dynamicRangeIsSet() const noexcept = 0;
  virtual void resetDynamicRange() noexcept = 0;
  virtual float getDynamicRangeMin() const noexcept = 0;
  virtual float getDynamicRangeMax() const noexcept = 0;
  float getDynamicRange() const noexcept { return getDynamicRangeMax(); }

  virtual bool isNetworkInput() const noexcept = 0;
  virtual bool isNetworkOutput() const noexcept = 0;
  virtual bool isShapeTensor() const noexcept = 0;
  virtual bool isExecutionTensor() const noexcept = 0;
};

// Trivet's own: what the typed layers are written in. Programs need none of it.
namespace detail {

template <class T>
using IfInteger = typename std::enable_if<std::is_integral<T>::value || std::is_enum<T>::value, int>::type;

// The value of one of a layer's settings. It converts to and from each type that accessors have, and owns no memory.
struct Value {
  enum class Kind : int32_t { kNONE, kINTEGER, kREAL, kTEXT, kINTEGERS, kREALS, kPERMUTATION, kWEIGHTS };

  Kind kind = Kind::kNONE;
  void const* values = nullptr;  // char, int64_t, float, int32_t or `type`, by the kind
  int64_t count = 0;             // -1 for Dims that are not valid
  int64_t integer = 0;
  double real = 0;
  DataType type = DataType::kFLOAT;

  Value() = default;
  template <class T, IfInteger<T> = 0>
  Value(T x) : kind(Kind::kINTEGER), integer(static_cast<int64_t>(x)), real(static_cast<double>(integer)) {}
  Value(double x) : kind(Kind::kREAL), real(x) {}
  Value(char const* x) : kind(Kind::kTEXT), values(x) {}
  Value(int64_t const* x, int64_t n) : kind(Kind::kINTEGERS), values(x), count(n) {}
  Value(float const* x, int64_t n) : kind(Kind::kREALS), values(x), count(n) {}
  Value(Dims const& x) : Value(x.d, x.nbDims <= Dims::MAX_DIMS ? x.nbDims : -1) {}
  Value(Permutation const& x) : kind(Kind::kPERMUTATION), values(x.order), count(Dims::MAX_DIMS) {}
  Value(Weights const& x) : kind(Kind::kWEIGHTS), values(x.values), count(x.count), type(x.type) {}

  template <class T, IfInteger<T> = 0>
  void to(T& x) const {
    x = static_cast<T>(integer);
  }
  void to(float& x) const { x = static_cast<float>(real); }
  void to(double& x) const { x = real; }
  void to(char const*& x) const { x = static_cast<char const*>(values); }
  void to(Weights& x) const { x = Weights{type, values, count}; }
  void to(Dims& x) const {
    x.nbDims = kind == Kind::kINTEGERS && count <= Dims::MAX_DIMS ? static_cast<int32_t>(count) : -1;
    for (int32_t i = 0; i < x.nbDims; ++i) x.d[i] = static_cast<int64_t const*>(values)[i];
  }
  void to(Permutation& x) const {
    for (int32_t i = 0; i < Dims::MAX_DIMS; ++i) {
      x.order[i] = i < count ? static_cast<int32_t>(static_cast<int64_t const*>(values)[i]) : i;
    }
  }
};

struct Setting {
  char const* name;
  Value value;
};

// The library's side of an ILayer.
class ILayerState : public INoCopy {
 public:
  virtual LayerType type() const noexcept = 0;
  virtual void set_name(char const* name) noexcept = 0;
  virtual char const* name() const noexcept = 0;
  virtual void set_metadata(char const* metadata) noexcept = 0;
  virtual char const* metadata() const noexcept = 0;
  virtual int32_t input_count() const noexcept = 0;
  virtual int32_t output_count() const noexcept = 0;
  virtual ITensor* input(int32_t index) const noexcept = 0;
  virtual ITensor* output(int32_t index) const noexcept = 0;
  virtual void set_input(int32_t index, ITensor& tensor) noexcept = 0;

  // A null type takes the request back.
  virtual void set_precision(DataType const* type) noexcept = 0;
  virtual DataType precision() const noexcept = 0;
  virtual bool has_precision() const noexcept = 0;
  virtual void set_output_type(int32_t index, DataType const* type) noexcept = 0;
  virtual DataType output_type(int32_t index) const noexcept = 0;
  virtual bool has_output_type(int32_t index) const noexcept = 0;

  // An empty Value unsets. What get() points to lasts until the layer is next used.
  virtual bool set(char const* name, Value const& value) noexcept = 0;
  virtual Value get(char const* name) const noexcept = 0;
  // What the layer is part of or stands for: its ILoop, IIfConditional or plugin.
  virtual void* companion() const noexcept = 0;
};

}  // namespace detail

// Each layer is an object of the class that its type names. Those classes add only inline accessors.
class ILayer : public INoCopy {
 public:
  LayerType getType() const noexcept { return state_->type(); }
  void setName(char const* name) noexcept { state_->set_name(name); }
  char const* getName() const noexcept { return state_->name(); }
  void setMetadata(char const* metadata) noexcept { state_->set_metadata(metadata); }
  char const* getMetadata() const noexcept { return state_->metadata(); }

  int32_t getNbInputs() const noexcept { return state_->input_count(); }
  int32_t getNbOutputs() const noexcept { return state_->output_count(); }
  ITensor* getInput(int32_t index) const noexcept { return state_->input(index); }
  ITensor* getOutput(int32_t index) const noexcept { return state_->output(index); }
  void setInput(int32_t index, ITensor& tensor) noexcept { state_->set_input(index, tensor); }

  void setPrecision(DataType dataType) noexcept { state_->set_precision(&dataType); }
  DataType getPrecision() const noexcept { return state_->precision(); }
  bool precisionIsSet() const noexcept { return state_->has_precision(); }
  void resetPrecision() noexcept { state_->set_precision(nullptr); }
  void setOutputType(int32_t index, DataType dataType) noexcept { state_->set_output_type(index, &dataType); }
  DataType getOutputType(int32_t index) const noexcept { return state_->output_type(index); }
  bool outputTypeIsSet(int32_t index) const noexcept { return state_->has_output_type(index); }
  void resetOutputType(int32_t index) noexcept { state_->set_output_type(index, nullptr); }

  detail::ILayerState& state() const noexcept { return *state_; }

 protected:
  bool set(char const* name, detail::Value const& value) noexcept { return state_->set(name, value); }
  template <class T>
  T get(char const* name) const noexcept {
    T value{};
    state_->get(name).to(value);
    return value;
  }

 private:
  friend class trivet::tensorrt::Layer;
  detail::ILayerState* state_ = nullptr;
};

// setName(Type) and getName(), for the setting that Python calls `key`.
#define TRIVET_SETTING(Type, Name, key)                           \
  void set##Name(Type const& value) noexcept { set(key, value); } \
  Type get##Name() const noexcept { return get<Type>(key); }

}  // namespace nvinfer1
