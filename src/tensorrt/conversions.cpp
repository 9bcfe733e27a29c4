#include "tensorrt/conversions.h"

#include <algorithm>

#include "base/error.h"

namespace trivet::tensorrt {
namespace {

// In the order of nvinfer1::DataType.
constexpr DType kTypes[] = {DType::Float32, DType::Float16, DType::Int8,         DType::Int32,
                            DType::Bool,    DType::UInt8,   DType::Float8E4M3FN, DType::BFloat16,
                            DType::Int64,   DType::Int4,    DType::Float4E2M1,   DType::Float8E8M0};
static_assert(std::size(kTypes) == nvinfer1::EnumMax<nvinfer1::DataType>());

constexpr int kMostDims = nvinfer1::Dims::MAX_DIMS;

}  // namespace

DType to_native(nvinfer1::DataType type) {
  const auto number = static_cast<size_t>(type);
  if (number >= std::size(kTypes)) fail("{} is not a DataType", static_cast<int>(type));
  return kTypes[number];
}

nvinfer1::DataType from_native(DType type) {
  const DType* found = std::ranges::find(kTypes, type);
  if (found == std::end(kTypes)) fail("TensorRT's interface has no DataType for {}; use Trivet's own", name_of(type));
  return static_cast<nvinfer1::DataType>(found - kTypes);
}

Dims to_native(const nvinfer1::Dims& dims) {
  if (dims.nbDims < 0 || dims.nbDims > kMostDims)
    fail("nbDims is {}, but must be from 0 to {}", dims.nbDims, kMostDims);
  return {dims.d, dims.d + dims.nbDims};
}

nvinfer1::Dims from_native(const Dims& dims) {
  if (dims.size() > kMostDims) fail("a tensor has {} axes, but Dims holds {} at most", dims.size(), kMostDims);
  nvinfer1::Dims result{static_cast<int32_t>(dims.size()), {}};
  std::ranges::copy(dims, result.d);
  return result;
}

std::string_view text_of(const char* text, std::string_view what) {
  if (text == nullptr) fail("{} is null", what);
  return text;
}

}  // namespace trivet::tensorrt
