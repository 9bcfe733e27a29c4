// The CPU's kernel for a lower::Attention, and how a plan::CpuCall describes its work.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "cpu/runtime/step.h"
#include "plan/plan.h"

namespace trivet::cpu {

// Engines store this number. A call's operands are the result, the queries, the keys and the values, whose rows are
// contiguous, and then those of the score, which is the call's epilogue. Queries, keys and values are FP32.
inline constexpr int kAttentionKernel = 96;

// A call's parameters: Dims in a plan, and numbers once the symbols are known.
template <class Size>
struct AttentionSizes {
  Size batch, heads, key_heads, queries, keys, depth, features;
  Size zeros_for_nan, only_if_masked;
  std::vector<std::array<Size, 4>> strides;  // Of each operand

  // In the order in which a call stores them.
  std::vector<Size*> fields() {
    std::vector<Size*> all = {&batch, &heads,    &key_heads,     &queries,       &keys,
                              &depth, &features, &zeros_for_nan, &only_if_masked};
    for (auto& own : strides) {
      for (Size& stride : own) all.push_back(&stride);
    }
    return all;
  }
};

// Throws unless the call has the operands, parameters and score that the kernel takes.
void check_attention_call(const plan::CpuCall& call);

// Throws unless the types and sizes suit the kernel and keep it inside its buffers.
std::unique_ptr<Step> attention_step(const plan::CpuCall& call, std::span<const plan::Buffer> buffers,
                                     std::span<const int64_t> symbols, Processor& processor);

}  // namespace trivet::cpu
