// What plugins of every version share: fields, descriptions of tensors, and expressions for their sizes.
#pragma once

#include "NvInferCallbacks.h"
#include "NvInferRuntimeBase.h"

// In C++11 an aggregate's members cannot have initialisers.
#if __cplusplus >= 201402L
#define TRIVET_ZEROED = {}
#else
#define TRIVET_ZEROED
#endif

namespace nvinfer1 {

enum class PluginFieldType : int32_t {
  kFLOAT16,
  kFLOAT32,
  kFLOAT64,
  kINT8,
  kINT16,
  kINT32,
  kCHAR,
  kDIMS,
  kUNKNOWN,
  kBF16,
  kINT64,
  kFP8,
  kINT4,
  kFP4,
};
TRIVET_LAST_OF_ENUM(PluginFieldType, kFP4)

// `length` counts elements, or bytes if the type is unknown.
class PluginField {
 public:
  PluginField(AsciiChar const* name_ = nullptr, void const* data_ = nullptr,
              PluginFieldType type_ = PluginFieldType::kUNKNOWN, int32_t length_ = 0) noexcept
      : name(name_), data(data_), type(type_), length(length_) {}

  AsciiChar const* name;
  void const* data;
  PluginFieldType type;
  int32_t length;
};

struct PluginFieldCollection {
  int32_t nbFields TRIVET_ZEROED;
  PluginField const* fields TRIVET_ZEROED;
};

#undef TRIVET_ZEROED

struct PluginTensorDesc {
  Dims dims;
  DataType type;
  TensorFormat format;
  float scale;  // Always 1
};

// While building, `desc` has -1 for each size that is chosen at run time.
struct DynamicPluginTensorDesc {
  PluginTensorDesc desc;
  Dims min;
  Dims max;
  Dims opt;
};

enum class DimensionOperation : int32_t { kSUM, kPROD, kMAX, kMIN, kSUB, kEQUAL, kLESS, kFLOOR_DIV, kCEIL_DIV };
TRIVET_LAST_OF_ENUM(DimensionOperation, kCEIL_DIV)

// It lasts until the call that it was made for returns.
class IDimensionExpr : public INoCopy {
 public:
  virtual bool isConstant() const noexcept = 0;
  // The lowest int64_t unless it is constant.
  virtual int64_t getConstantValue() const noexcept = 0;
  virtual bool isSizeTensor() const noexcept = 0;
};

class IExprBuilder : public INoCopy {
 public:
  virtual IDimensionExpr const* constant(int64_t value) noexcept = 0;
  virtual IDimensionExpr const* operation(DimensionOperation op, IDimensionExpr const& first,
                                          IDimensionExpr const& second) noexcept = 0;
  // A size that the plugin itself writes to one of its outputs, an integer scalar.
  virtual IDimensionExpr const* declareSizeTensor(int32_t outputIndex, IDimensionExpr const& opt,
                                                  IDimensionExpr const& upper) noexcept = 0;
};

struct DimsExprs {
  int32_t nbDims;
  IDimensionExpr const* d[Dims::MAX_DIMS];
};

using InterfaceKind = char const*;
struct InterfaceInfo {
  InterfaceKind kind;
  int32_t major;
  int32_t minor;
};

enum class APILanguage : int32_t { kCPP, kPYTHON };
TRIVET_LAST_OF_ENUM(APILanguage, kPYTHON)

class IVersionedInterface {
 public:
  virtual APILanguage getAPILanguage() const { return APILanguage::kCPP; }
  virtual InterfaceInfo getInterfaceInfo() const = 0;
  virtual ~IVersionedInterface() = default;
};

// An IPluginCreator or an IPluginCreatorV3One.
class IPluginCreatorInterface : public IVersionedInterface {};

enum class PluginVersion : uint8_t { kV2, kV2_EXT, kV2_IOEXT, kV2_DYNAMICEXT };
enum class PluginCreatorVersion : int32_t { kV1 };

}  // namespace nvinfer1
