#pragma once

#include <memory>
#include <span>

#include "cpu/runtime/step.h"
#include "plan/plan.h"

namespace trivet::cpu {

// Runs any loop program: as formulas where it can, and else on the interpreter.
std::unique_ptr<Step> loop_step(const plan::LoopCall& call, std::span<const int64_t> symbols, Processor& processor);

}  // namespace trivet::cpu
