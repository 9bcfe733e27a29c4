#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "cpu/runtime/formula.h"
#include "cpu/runtime/problem.h"
#include "loop/lanes.h"

namespace trivet::cpu {

// Part of a result. Its rows are the pixels of the whole batch, and its columns the channels.
struct Block {
  int64_t row = 0, rows = 0;
  int64_t column = 0, columns = 0;
};

// The same output, from a later row and column.
inline Output moved(Output output, int64_t rows, int64_t columns) {
  output.values += rows * output.pitch + columns;
  if (output.bias != nullptr) output.bias += columns;
  if (output.residual != nullptr) output.residual += rows * output.residual_pitch + columns;
  return output;
}

// What follows a product. The kernel's registers do as much of min(max(sum + bias + residual, low), high) as it starts
// with. The rest is done to a block while that is in cache: by a formula if there is one, and else node by node.
class Epilogue {
 public:
  // `problem` must outlive it. Unless `has_registers`, the sums come to finish() as they are.
  Epilogue(const loop::Program& program, const Problem& problem, Isa isa, bool has_registers = true);

  // Call it at the start of each run.
  void bind(std::span<std::byte* const> buffers);

  // What a kernel should do with a block's sums. `spare` has room for them, in case the result cannot take them.
  Output output(const Block& block, float* spare) const;
  // Call it once the kernel has written that output, or the part of it that this block is.
  void finish(const Output& output, const Block& block, float* scratch) const;
  // Whether output() is always the result's own memory.
  bool works_in_place() const { return in_place_; }

  // Floats of a thread's own memory that finish() and apply() need: a whole number of cache lines.
  size_t scratch_size() const;
  // Does all the work node by node. The rows of `sums` are block.columns apart. They hold the bits of Int32 if the
  // program says so.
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

  std::optional<Usual> match_usual(loop::ValueId value) const;
  bool split_at(loop::ValueId value);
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
  const InstructionSet& instructions_;
  bool has_registers_;
  std::optional<Usual> usual_;  // If there is none, all is done node by node.
  std::optional<Formula> rest_;
  loop::ValueId usual_value_ = -1;

  std::byte* result_ = nullptr;
  Output output_{};
  bool has_usual_ = false, in_place_ = false;
};

}  // namespace trivet::cpu
