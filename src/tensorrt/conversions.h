// Between TensorRT's plain types and the native ones. Each throws if there is no counterpart.
#pragma once

#include <string_view>

#include "trivet/tensorrt/NvInferRuntimeBase.h"
#include "trivet/types.h"

namespace trivet::tensorrt {

inline constexpr nvinfer1::Dims kNoDims{-1, {}};

DType to_native(nvinfer1::DataType type);
nvinfer1::DataType from_native(DType type);

Dims to_native(const nvinfer1::Dims& dims);
nvinfer1::Dims from_native(const Dims& dims);

// `what` names the argument, for the error if it is null.
std::string_view text_of(const char* text, std::string_view what = "the name");

}  // namespace trivet::tensorrt
