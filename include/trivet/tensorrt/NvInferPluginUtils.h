// Plain parameters that detectors' plugins share. The library itself reads none of them.
#pragma once

#include "NvInferRuntimeCommon.h"

namespace nvinfer1 {
namespace plugin {

struct NMSParameters {
  bool shareLocation;
  int32_t backgroundLabelId, numClasses, topK, keepTopK;
  float scoreThreshold, iouThreshold;
  bool isNormalized;
};

enum class CodeTypeSSD : int32_t { CORNER, CENTER_SIZE, CORNER_SIZE, TF_CENTER };

struct Quadruple {
  int32_t data[4];
};

}  // namespace plugin
}  // namespace nvinfer1
