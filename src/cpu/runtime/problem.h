#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "cpu/runtime/product_call.h"

namespace trivet::cpu {

inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Part `index` of `parts` nearly equal parts of `total` starts here.
inline int64_t part_start(int64_t total, int64_t parts, int64_t index) {
  return total / parts * index + total % parts * index / parts;
}

// A CpuCall at one choice of the symbols.
struct Problem : ProductSizes<int64_t> {
  struct Operand {
    plan::BufferId buffer;
    int64_t byte_offset;
  };

  Kernel kernel;
  DType image_type;
  std::vector<Operand> operands;

  int64_t pixels() const { return batch * height * width; }
  int first_image_operand() const { return is_pool(kernel) ? kPooledOperand : kFirstImageOperand; }
  int first_epilogue_operand() const { return kFirstImageOperand + static_cast<int>(terms.size()); }

  std::byte* address(int operand, std::span<std::byte* const> buffers) const {
    return buffers[operands[operand].buffer] + operands[operand].byte_offset;
  }
  const float* floats(int operand, std::span<std::byte* const> buffers) const {
    return reinterpret_cast<const float*>(address(operand, buffers));
  }
};

// The distance between an operand's rows, if one separates them all.
std::optional<int64_t> row_pitch(const Problem& problem, const std::array<int64_t, 4>& strides);

// The taps of one place that are in the image.
struct Taps {
  int64_t first;  // Its offset
  int64_t count, pitch;
  int64_t skipped;  // Those before the first
};

Taps taps_at(const Problem::Axis& axis, int64_t place);

// How a kernel walks through one operand.
struct Access {
  DType type;
  std::vector<Dim> extents;
  std::vector<int64_t> strides;
};

void check_well_formed(bool holds, std::string_view what);

// Whether a node of an epilogue, or of a score, loads the sum.
inline bool is_sum(const loop::Node& node) { return node.op == loop::Op::Load && node.integer == 0; }
// Throws unless the program is an epilogue, as lower/product.h has it, for a sum of this type.
void check_function_of_sum(const loop::Program& epilogue, DType sum);

// Throws unless each of the call's operands has its access's type, and the access stays inside it.
std::vector<Problem::Operand> locate_operands(const plan::CpuCall& call, std::span<const Access> all,
                                              std::span<const plan::Buffer> buffers, std::span<const int64_t> symbols);

// Throws unless the kernel is known and the call has the operands, parameters and epilogue that it takes.
void check_call(const plan::CpuCall& call);

// Throws unless the sizes suit the kernel and keep it inside its buffers.
Problem make_problem(const plan::CpuCall& call, std::span<const plan::Buffer> buffers,
                     std::span<const int64_t> symbols);

}  // namespace trivet::cpu
