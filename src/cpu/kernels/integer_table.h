#pragma once

#include "cpu/kernels/integer_tiles.h"
#include "cpu/kernels/integer_winograd.h"
#include "cpu/kernels/stages.h"

namespace trivet::cpu {
namespace {

// Evaluate it at compile time: the processor may lack the instructions that this file is compiled for.
constexpr IntegerInstructionSet integer_kernel_table(const char* name) {
  IntegerInstructionSet set{.name = name,
                            .level_bytes = kMultipliesBytes ? 1 : 2,
                            .pack = {pack<false>, pack<true>},
                            .depthwise = {multiply_depthwise<false>, multiply_depthwise<true>},
                            .multiply = kMultipliesBytes ? multiply_bytes<Dot::Levels> : multiply_pairs,
                            .finish = finish_strip,
                            .winograd4 = patch_kernels<4>()};
  if (!kMultipliesBytes) set.winograd2 = patch_kernels<2>();
  return set;
}

// For matrix registers, which multiply only bytes.
constexpr IntegerInstructionSet integer_kernel_table(const char* name, void (*multiply)(const DenseStrip&)) {
  IntegerInstructionSet set = integer_kernel_table(name);
  set.multiply = multiply;
  set.winograd4 = {};
  return set;
}

constexpr IntegerInstructionSet bfloat16_kernel_table(
    const char* name, void (*multiply)(const DenseStrip&) = multiply_bytes<Dot::BFloat16>) {
  return {.name = name, .level_bytes = 1, .pack = {pack<false, false>}, .multiply = multiply, .finish = finish_strip};
}

}  // namespace
}  // namespace trivet::cpu
