#pragma once

#include <memory>
#include <span>

#include "cpu/runtime/step.h"
#include "plan/plan.h"

namespace trivet::cpu {

// Runs a loop as formulas over blocks of rows. It is null, and the loop is left to the interpreter, unless the loop's
// values are floats that lie in rows or are broadcast, and each of its reductions has one axis and holds no other.
std::unique_ptr<Step> vector_loop_step(const plan::LoopCall& call, std::span<const int64_t> symbols,
                                       Processor& processor);

}  // namespace trivet::cpu
