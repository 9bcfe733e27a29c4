// What all parts of the TensorRT interface share. These headers are C++11, and the library behind them never throws.
// What a program overrides is declared without noexcept, so that overrides with it and without it both compile.
#pragma once

#include <cstddef>
#include <cstdint>

#include "NvInferVersion.h"

#if __has_include(<cuda_runtime_api.h>) && !defined(TRIVET_WITHOUT_CUDA_HEADERS)
#include <cuda_runtime_api.h>
#else
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
#endif

struct cublasContext;
struct cudnnContext;

#define TENSORRTAPI
#define TRT_DEPRECATED
#define TRT_DEPRECATED_API
#define TRT_DEPRECATED_ENUM
#define TRT_NODISCARD
#define TRTNOEXCEPT noexcept

namespace nvinfer1 {

using AsciiChar = char;
using char_t = char;

// One more than an enum's last value.
template <class Enum>
constexpr int32_t EnumMax() noexcept;

#define TRIVET_LAST_OF_ENUM(Enum, last)          \
  template <>                                    \
  constexpr int32_t EnumMax<Enum>() noexcept {   \
    return static_cast<int32_t>(Enum::last) + 1; \
  }

enum class DataType : int32_t { kFLOAT, kHALF, kINT8, kINT32, kBOOL, kUINT8, kFP8, kBF16, kINT64, kINT4, kFP4, kE8M0 };
TRIVET_LAST_OF_ENUM(DataType, kE8M0)

enum class TensorFormat : int32_t {
  kLINEAR,
  kCHW2,
  kHWC8,
  kCHW4,
  kCHW16,
  kCHW32,
  kDHWC8,
  kCDHW32,
  kHWC,
  kDLA_LINEAR,
  kDLA_HWC4,
  kHWC16,
  kDHWC,
  kNCHW = kLINEAR,
  kNC2HW2 = kCHW2,
  kNHWC8 = kHWC8,
};
TRIVET_LAST_OF_ENUM(TensorFormat, kDHWC)
using PluginFormat = TensorFormat;
using TensorFormats = uint32_t;  // Bit 1 << format for each

enum class TensorIOMode : int32_t { kNONE, kINPUT, kOUTPUT };
TRIVET_LAST_OF_ENUM(TensorIOMode, kOUTPUT)

enum class TensorLocation : int32_t { kDEVICE, kHOST };
TRIVET_LAST_OF_ENUM(TensorLocation, kHOST)

enum class WeightsRole : int32_t { kKERNEL, kBIAS, kSHIFT, kSCALE, kCONSTANT, kANY };
TRIVET_LAST_OF_ENUM(WeightsRole, kANY)

enum class ErrorCode : int32_t {
  kSUCCESS,
  kUNSPECIFIED_ERROR,
  kINTERNAL_ERROR,
  kINVALID_ARGUMENT,
  kINVALID_CONFIG,
  kFAILED_ALLOCATION,
  kFAILED_INITIALIZATION,
  kFAILED_EXECUTION,
  kFAILED_COMPUTATION,
  kINVALID_STATE,
  kUNSUPPORTED_STATE,
};
TRIVET_LAST_OF_ENUM(ErrorCode, kUNSUPPORTED_STATE)

// nbDims is -1 after a failure, and a size is -1 if it is chosen at run time.
struct Dims64 {
  static constexpr int32_t MAX_DIMS = 8;
  int32_t nbDims;
  int64_t d[MAX_DIMS];
};
using Dims = Dims64;

struct Dims2 : Dims {
  Dims2() : Dims2(0, 0) {}
  Dims2(int64_t d0, int64_t d1) : Dims{2, {d0, d1}} {}
};

struct Dims3 : Dims {
  Dims3() : Dims3(0, 0, 0) {}
  Dims3(int64_t d0, int64_t d1, int64_t d2) : Dims{3, {d0, d1, d2}} {}
};

struct Dims4 : Dims {
  Dims4() : Dims4(0, 0, 0, 0) {}
  Dims4(int64_t d0, int64_t d1, int64_t d2, int64_t d3) : Dims{4, {d0, d1, d2, d3}} {}
};

#define TRIVET_NAMED_AXIS(name, axis) \
  int64_t& name() { return d[axis]; } \
  int64_t name() const { return d[axis]; }

struct DimsHW : Dims2 {
  using Dims2::Dims2;
  TRIVET_NAMED_AXIS(h, 0)
  TRIVET_NAMED_AXIS(w, 1)
};

struct DimsCHW : Dims3 {
  using Dims3::Dims3;
  TRIVET_NAMED_AXIS(c, 0)
  TRIVET_NAMED_AXIS(h, 1)
  TRIVET_NAMED_AXIS(w, 2)
};

struct DimsNCHW : Dims4 {
  using Dims4::Dims4;
  TRIVET_NAMED_AXIS(n, 0)
  TRIVET_NAMED_AXIS(c, 1)
  TRIVET_NAMED_AXIS(h, 2)
  TRIVET_NAMED_AXIS(w, 3)
};

#undef TRIVET_NAMED_AXIS

// The memory is the caller's, and must last until the build ends.
struct Weights {
  DataType type;
  void const* values;
  int64_t count;
};

class ILogger {
 public:
  enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };

  virtual void log(Severity severity, AsciiChar const* msg) = 0;
  virtual ~ILogger() = default;
};
TRIVET_LAST_OF_ENUM(ILogger::Severity, kVERBOSE)

// Where an object has one, its errors go here and not to the logger.
class IErrorRecorder {
 public:
  using ErrorDesc = char const*;
  using RefCount = int32_t;
  static constexpr size_t kMAX_DESC_LENGTH = 127;

  virtual int32_t getNbErrors() const = 0;
  virtual ErrorCode getErrorCode(int32_t errorIdx) const = 0;
  virtual ErrorDesc getErrorDesc(int32_t errorIdx) const = 0;
  virtual bool hasOverflowed() const = 0;
  virtual void clear() = 0;
  virtual bool reportError(ErrorCode val, ErrorDesc desc) = 0;
  virtual RefCount incRefCount() = 0;
  virtual RefCount decRefCount() = 0;
  virtual ~IErrorRecorder() = default;
};

class INoCopy {
 public:
  INoCopy(INoCopy const&) = delete;
  INoCopy& operator=(INoCopy const&) = delete;

 protected:
  INoCopy() = default;
  virtual ~INoCopy() = default;
};

// What the caller releases, by `delete` or by destroy(), and in any order.
class IOwnedByCaller : public INoCopy {
 public:
  ~IOwnedByCaller() override = default;
  void destroy() noexcept { delete this; }
};

class IHostMemory : public IOwnedByCaller {
 public:
  virtual void* data() const noexcept = 0;
  virtual size_t size() const noexcept = 0;
  virtual DataType type() const noexcept = 0;
};

}  // namespace nvinfer1
