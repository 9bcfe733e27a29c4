// What the interpreter executes: instructions that each handle a block of consecutive values of one variable, the lane
// variable. A value that does not depend on it is uniform, and takes one lane.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "loop/lanes.h"
#include "loop/nest.h"

namespace trivet::loop {

// Small enough for a program's registers to stay in the first-level cache.
inline constexpr int kMostLanes = 256;

// An index. At lane i it is constant + stride * i + the scaled variables and registers; the lane variable counts with
// its value at lane 0.
struct Position {
  struct Scaled {
    int id = 0;
    int64_t by = 1;
  };

  int64_t constant = 0;
  int64_t stride = 0;
  std::vector<Scaled> variables;
  std::vector<Scaled> uniform_registers;
  std::vector<Scaled> varying_registers;
};

// Instruction i writes register i.
struct Instruction {
  enum class Kind : uint8_t {
    Constant,     // The same in every lane, and written once
    Apply,        // `function` of the registers `args`
    Reinterpret,  // Stores args[0], and loads it as another type.
    Choose,       // A Select whose condition is uniform, which copies nothing
    Splice,       // args[0] in the range of lanes where the conditions hold, and args[1] elsewhere
    Index,
    InBounds,
    Load,
    Store,  // Of args[0]
    Begin,  // Of a loop. Its register holds the totals.
    End,    // Folds args[0] into the totals, and repeats from its Begin.
  };

  Kind kind = Kind::Constant;
  bool varying = false;
  bool irregular = false;  // The position or a condition has varying registers.
  DType type = DType::Int64;
  int lane_bytes = 0;     // 1 for those of loop/byte_lanes.h
  int element_bytes = 0;  // Load, Store
  int operand = 0;
  std::array<int, 3> args{};
  LaneFunction function = nullptr;
  LoadFunction load = nullptr;
  GatherFunction gather = nullptr;
  StoreFunction store = nullptr;
  Position position;
  std::vector<Position> conditions;  // Each must be at least 0.
  double real = 0;
  int64_t integer = 0;

  // Begin and End
  int partner = 0;
  int variable = 0;
  int64_t extent = 0;
  int own_lanes = 0;  // If not 0, the loop's variable is the lane variable inside it, in blocks of this many.
  Fold fold;
};

struct BlockCode {
  std::vector<Instruction> instructions;
  int lane_variable = -1;  // One of the nest's outer variables, or none
  int lanes = 1;           // In a full block of it
  int widest = 1;          // The most lanes that any register needs
  double block_cost = 0;   // Roughly nanoseconds
};

// Picks the lane variable that makes the nest cheapest.
BlockCode compile(const Nest& nest, Isa isa);

}  // namespace trivet::loop
