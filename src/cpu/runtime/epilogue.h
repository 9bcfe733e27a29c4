#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "cpu/runtime/instruction_set.h"
#include "cpu/runtime/problem.h"
#include "loop/lanes.h"

namespace trivet::cpu {

// Part of a result. Its rows are the pixels of the whole batch, and its columns the channels.
struct Block {
  int64_t row = 0, rows = 0;
  int64_t column = 0, columns = 0;
};

// The distance between an operand's rows, if one separates them all.
std::optional<int64_t> row_pitch(const Problem& problem, const std::array<int64_t, 4>& strides);

// The same output, from a later row and column.
inline Output moved(Output output, int64_t rows, int64_t columns) {
  output.values += rows * output.pitch + columns;
  if (output.bias != nullptr) output.bias += columns;
  if (output.residual != nullptr) output.residual += rows * output.residual_pitch + columns;
  return output;
}

// What follows a product. The usual one is left to the kernel's registers. For any other, the kernel writes a block of
// plain sums, and apply() finishes them while they are in cache.
class Epilogue {
 public:
  // `problem` must outlive it.
  Epilogue(const loop::Program& program, const Problem& problem, Isa isa);

  // Call it at the start of each run.
  void bind(std::span<std::byte* const> buffers);

  // The whole result, if a kernel can do all the work.
  const std::optional<Output>& in_registers() const { return output_; }

  // Floats of a thread's own memory that apply() needs: a whole number of cache lines.
  size_t scratch_size() const;
  // The rows of `sums` are block.columns apart. They hold the bits of Int32 if the program says so.
  void apply(const float* sums, const Block& block, float* scratch) const;

 private:
  struct Operand {
    DType type;
    std::array<int64_t, 4> strides;
    std::optional<int64_t> pitch;  // If one distance separates all rows
    loop::LoadFunction load;
    const std::byte* data = nullptr;
  };
  // A constant, or an operand with one element.
  struct Limit {
    float constant;
    int operand = -1;
  };
  struct Usual {
    int bias = -1, residual = -1;
    std::optional<Limit> low, high;
  };

  std::optional<Usual> match_usual() const;
  std::optional<Limit> as_limit(loop::ValueId id) const;
  int float_operand(loop::ValueId id) const;
  void gather(const Operand& operand, const Block& piece, std::byte* lanes) const;
  void load_invariants(const Block& piece, float* scratch) const;
  void apply_to_piece(const float* sums, const Block& piece, float* scratch) const;

  const Problem& problem_;
  loop::Program program_;
  std::vector<loop::LaneFunction> functions_;  // For each node that is one
  loop::LoadFunction widen_sums_;              // Null if they are floats
  loop::StoreFunction store_;
  std::vector<Operand> operands_;
  std::optional<Usual> usual_;

  std::byte* result_ = nullptr;
  std::optional<Output> output_;
};

}  // namespace trivet::cpu
