#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "cpu/runtime/instruction_set.h"
#include "loop/program.h"

namespace trivet::cpu {

std::optional<Storage> storage_of(DType type);

// The same matrix, from a later row and column.
Matrix moved(Matrix matrix, int64_t rows, int64_t columns);

// A value of a loop program, computed a tile at a time in vector registers. Its arithmetic rounds as the interpreter's
// does, but its `exp`, `erf` and `tanh` are quicker ones that may differ by a few units of the last place.
class Formula {
 public:
  static constexpr size_t kMostInputs = 12;
  using Inputs = std::array<Matrix, kMostInputs>;

  // For a value that is stored as `type`. There is none unless the kernel has an operation for every node on the way.
  static std::optional<Formula> compile(std::span<const loop::Node> nodes, loop::ValueId value, DType type);

  // The Loads and Reduces that it starts from, in the order in which run() takes them.
  const std::vector<loop::ValueId>& inputs() const { return inputs_; }
  // Whether it only copies its one input of floats.
  bool is_copy() const {
    return operations_.size() == 1 && operations_[0].kind == Operation::Kind::Load && !inputs_.empty();
  }

  void run(const InstructionSet& instructions, const Inputs& inputs, const Matrix& result, int64_t rows,
           int64_t columns) const;

 private:
  class Compiler;

  std::vector<Operation> operations_;
  std::vector<loop::ValueId> inputs_;
};

}  // namespace trivet::cpu
