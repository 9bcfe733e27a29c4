// The interpreter's vector loops. A register is an array of `count` lanes, each of a widened() type.
// Every instruction set gives the same bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/isa.h"
#include "loop/program.h"

namespace trivet::loop {

// Bytes in one lane.
int lane_size(DType type);
// Gives every lane a Constant's value.
void fill_lanes(void* lanes, DType type, double real, int64_t integer, int count);

// The result overlaps no argument. Arguments beyond the function's arity are ignored.
using LaneFunction = void (*)(void* result, const void* a, const void* b, const void* c, int count);

// The scalar function that gives `result` from values (not Select's condition) of type `argument`. Not for
// Reinterpret, which is a store and a load.
LaneFunction lane_function(Op op, DType result, DType argument, Isa isa);
LaneFunction cast_function(DType result, DType argument, Isa isa);
LaneFunction saturate_function(DType result, Isa isa);
// A FloorDiv, Mod, Min or Max of integers.
LaneFunction lane_function(Atom::Kind kind);
// The integer `a`, kept from 0 to `b`.
LaneFunction clamp_function(Isa isa);
// Copies the first lane of `a` to every lane.
LaneFunction splat_function(DType type, Isa isa);

// Between a register and elements of memory that are `stride` apart and need no alignment.
using LoadFunction = void (*)(void* lanes, const std::byte* first, int64_t stride, int count);
using StoreFunction = void (*)(std::byte* first, int64_t stride, const void* lanes, int count);
// A negative index reads as 0.
using GatherFunction = void (*)(void* lanes, const std::byte* elements, const int64_t* indices, int count);

LoadFunction load_function(DType type, Isa isa);
GatherFunction gather_function(DType type);
StoreFunction store_function(DType type, Isa isa);

// A Reduce. Its totals take up to eight bytes a lane.
struct Fold {
  void (*start)(void* totals, int count) = nullptr;
  void (*step)(void* totals, const void* values, int count) = nullptr;
  // Folds every lane into the first.
  void (*collapse)(void* totals, int count) = nullptr;
  void (*finish)(void* result, const void* totals, int count) = nullptr;
};

// `turns` is how many values each lane will fold.
Fold fold_functions(Op op, DType type, int64_t turns, Isa isa);

}  // namespace trivet::loop
