#pragma once

#include <span>

#include "plan/plan.h"
#include "trivet/roofline.h"

namespace trivet::runtime {

// Adds up one step's work over a run.
class WorkDone {
 public:
  void add_turn(const plan::Plan& plan, const plan::Step& step, std::span<const int64_t> symbols);
  StepWork described(const plan::Plan& plan, const plan::Step& step) const;

 private:
  const plan::Variant* last_ = nullptr;
  const plan::Step* product_ = nullptr;  // The first with operands, of the steps that its kernel did
  size_t turns_ = 0;
  double operations_ = 0, bytes_ = 0;
};

}  // namespace trivet::runtime
