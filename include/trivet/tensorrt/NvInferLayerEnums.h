// The choices that layers offer.
#pragma once

#include "NvInferRuntimeBase.h"

namespace nvinfer1 {

// clang-format off
enum class ActivationType : int32_t {
  kRELU, kSIGMOID, kTANH, kLEAKY_RELU, kELU, kSELU, kSOFTSIGN, kSOFTPLUS, kCLIP, kHARD_SIGMOID, kSCALED_TANH,
  kTHRESHOLDED_RELU, kGELU_ERF, kGELU_TANH,
};
TRIVET_LAST_OF_ENUM(ActivationType, kGELU_TANH)

enum class ElementWiseOperation : int32_t {
  kSUM, kPROD, kMAX, kMIN, kSUB, kDIV, kPOW, kFLOOR_DIV, kAND, kOR, kXOR, kEQUAL, kGREATER, kLESS,
};
TRIVET_LAST_OF_ENUM(ElementWiseOperation, kLESS)

enum class UnaryOperation : int32_t {
  kEXP, kLOG, kSQRT, kRECIP, kABS, kNEG, kSIN, kCOS, kTAN, kSINH, kCOSH, kASIN, kACOS, kATAN, kASINH, kACOSH, kATANH,
  kCEIL, kFLOOR, kERF, kNOT, kSIGN, kROUND, kISINF, kISNAN,
};
TRIVET_LAST_OF_ENUM(UnaryOperation, kISNAN)

enum class PaddingMode : int32_t {
  kEXPLICIT_ROUND_DOWN, kEXPLICIT_ROUND_UP, kSAME_UPPER, kSAME_LOWER,
  kCAFFE_ROUND_DOWN, kCAFFE_ROUND_UP,  // Of versions up to 8
};
TRIVET_LAST_OF_ENUM(PaddingMode, kSAME_LOWER)
// clang-format on

enum class PoolingType : int32_t { kMAX, kAVERAGE, kMAX_AVERAGE_BLEND };
TRIVET_LAST_OF_ENUM(PoolingType, kMAX_AVERAGE_BLEND)

enum class ScaleMode : int32_t { kUNIFORM, kCHANNEL, kELEMENTWISE };
TRIVET_LAST_OF_ENUM(ScaleMode, kELEMENTWISE)

enum class ReduceOperation : int32_t { kSUM, kPROD, kMAX, kMIN, kAVG, kNONE };
TRIVET_LAST_OF_ENUM(ReduceOperation, kNONE)

enum class CumulativeOperation : int32_t { kSUM };
TRIVET_LAST_OF_ENUM(CumulativeOperation, kSUM)

enum class MatrixOperation : int32_t { kNONE, kTRANSPOSE, kVECTOR };
TRIVET_LAST_OF_ENUM(MatrixOperation, kVECTOR)

enum class TopKOperation : int32_t { kMAX, kMIN };
TRIVET_LAST_OF_ENUM(TopKOperation, kMIN)

enum class GatherMode : int32_t { kDEFAULT, kELEMENT, kND };
TRIVET_LAST_OF_ENUM(GatherMode, kND)

enum class ScatterMode : int32_t { kELEMENT, kND };
TRIVET_LAST_OF_ENUM(ScatterMode, kND)

enum class SampleMode : int32_t { kSTRICT_BOUNDS, kWRAP, kCLAMP, kFILL, kREFLECT, kDEFAULT = kSTRICT_BOUNDS };
TRIVET_LAST_OF_ENUM(SampleMode, kREFLECT)
using SliceMode = SampleMode;

enum class InterpolationMode : int32_t { kNEAREST, kLINEAR, kCUBIC };
TRIVET_LAST_OF_ENUM(InterpolationMode, kCUBIC)
using ResizeMode = InterpolationMode;

enum class ResizeCoordinateTransformation : int32_t { kALIGN_CORNERS, kASYMMETRIC, kHALF_PIXEL };
TRIVET_LAST_OF_ENUM(ResizeCoordinateTransformation, kHALF_PIXEL)

enum class ResizeSelector : int32_t { kFORMULA, kUPPER };
TRIVET_LAST_OF_ENUM(ResizeSelector, kUPPER)

enum class ResizeRoundMode : int32_t { kHALF_UP, kHALF_DOWN, kFLOOR, kCEIL };
TRIVET_LAST_OF_ENUM(ResizeRoundMode, kCEIL)

enum class FillOperation : int32_t { kLINSPACE, kRANDOM_UNIFORM, kRANDOM_NORMAL };
TRIVET_LAST_OF_ENUM(FillOperation, kRANDOM_NORMAL)

enum class BoundingBoxFormat : int32_t { kCORNER_PAIRS, kCENTER_SIZES };
TRIVET_LAST_OF_ENUM(BoundingBoxFormat, kCENTER_SIZES)

enum class AttentionNormalizationOp : int32_t { kNONE, kSOFTMAX };
TRIVET_LAST_OF_ENUM(AttentionNormalizationOp, kSOFTMAX)

enum class KVCacheMode : int32_t { kLINEAR };
TRIVET_LAST_OF_ENUM(KVCacheMode, kLINEAR)

}  // namespace nvinfer1
