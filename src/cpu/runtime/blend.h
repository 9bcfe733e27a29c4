// A quantised residual block ends in arithmetic on two levels and a few scales, with a division. Two multiplications
// and additions often give the same levels, and there are few enough pairs to try them all.
#pragma once

#include <optional>
#include <span>

#include "cpu/runtime/integer_instruction_set.h"

namespace trivet::cpu {

// A Blend whose stored `element` is that of these stages for every input, if one is found. They must be a Requantize, a
// Multiply, an AddRows of levels, a Divide, and perhaps a Round and an Add, with one operand for all the columns.
std::optional<Stage> find_blend(std::span<const Stage> stages, Element element, const IntegerInstructionSet& kernels);

}  // namespace trivet::cpu
