#pragma once

#include <memory>
#include <span>

#include "cpu/runtime/step.h"
#include "plan/plan.h"

namespace trivet::cpu {

// Unless its program has a reduction, it can also be run a slice at a time, on the caller's threads.
class SlicedStep : public Step {
 public:
  virtual void bind(std::span<std::byte* const> buffers) = 0;
  virtual void run_slice(int64_t slice, int64_t slices, float* memory) const = 0;
};

// Runs a loop as formulas over blocks of rows. It is null, and the loop is left to the interpreter, unless the loop's
// values are floats at affine positions, and each of its reductions has one axis, reads rows and holds no other.
std::unique_ptr<SlicedStep> vector_loop_step(const plan::LoopCall& call, std::span<const int64_t> symbols,
                                             Processor& processor);

}  // namespace trivet::cpu
