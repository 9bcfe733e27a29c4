// Loops and conditionals. A layer is inside one if it depends on that one's recurrences, iterators or inputs.
#pragma once

#include "NvInferLayerBase.h"

namespace nvinfer1 {

enum class LoopOutput : int32_t { kLAST_VALUE, kCONCATENATE, kREVERSE };
TRIVET_LAST_OF_ENUM(LoopOutput, kREVERSE)

enum class TripLimit : int32_t { kCOUNT, kWHILE };
TRIVET_LAST_OF_ENUM(TripLimit, kWHILE)

class ILoop;
class IIfConditional;

class ILoopBoundaryLayer : public ILayer {
 public:
  ILoop* getLoop() const noexcept { return static_cast<ILoop*>(state().companion()); }
};

class ITripLimitLayer : public ILoopBoundaryLayer {
 public:
  TripLimit getTripLimit() const noexcept { return get<TripLimit>("kind"); }
};

// Input 1 is its value in the next turn.
class IRecurrenceLayer : public ILoopBoundaryLayer {};

class IIteratorLayer : public ILoopBoundaryLayer {
 public:
  TRIVET_SETTING(int32_t, Axis, "axis")
  TRIVET_SETTING(bool, Reverse, "reverse")
};

// Input 1 is the length of a concatenation.
class ILoopOutputLayer : public ILoopBoundaryLayer {
 public:
  LoopOutput getLoopOutput() const noexcept { return get<LoopOutput>("kind"); }
  TRIVET_SETTING(int32_t, Axis, "axis")
};

class ILoop : public INoCopy {
 public:
  virtual ITripLimitLayer* addTripLimit(ITensor& tensor, TripLimit limit) noexcept = 0;
  virtual IRecurrenceLayer* addRecurrence(ITensor& initialValue) noexcept = 0;
  virtual IIteratorLayer* addIterator(ITensor& tensor, int32_t axis = 0, bool reverse = false) noexcept = 0;
  virtual ILoopOutputLayer* addLoopOutput(ITensor& tensor, LoopOutput outputKind, int32_t axis = 0) noexcept = 0;
  virtual void setName(char const* name) noexcept = 0;
  virtual char const* getName() const noexcept = 0;
};

class IIfConditionalBoundaryLayer : public ILayer {
 public:
  IIfConditional* getConditional() const noexcept { return static_cast<IIfConditional*>(state().companion()); }
};

class IConditionLayer : public IIfConditionalBoundaryLayer {};
class IIfConditionalInputLayer : public IIfConditionalBoundaryLayer {};
class IIfConditionalOutputLayer : public IIfConditionalBoundaryLayer {};

class IIfConditional : public INoCopy {
 public:
  virtual IConditionLayer* setCondition(ITensor& condition) noexcept = 0;
  virtual IIfConditionalInputLayer* addInput(ITensor& input) noexcept = 0;
  virtual IIfConditionalOutputLayer* addOutput(ITensor& trueSubgraphOutput, ITensor& falseSubgraphOutput) noexcept = 0;
  virtual void setName(char const* name) noexcept = 0;
  virtual char const* getName() const noexcept = 0;
};

}  // namespace nvinfer1
