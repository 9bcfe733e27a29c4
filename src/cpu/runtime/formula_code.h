// Element-wise arithmetic in FP32, for a machine whose one register is a tile of values. Like instruction_set.h, this
// header holds plain data alone.
#pragma once

#include <cstddef>
#include <cstdint>

namespace trivet::cpu {

// A result is rounded to BFloat16, and saturated to the integers.
enum class Storage : uint8_t { Float32, BFloat16, Int8, UInt8 };

// Row r has its column c at element r * pitch + c * step. The step is 1, or 0 in an input.
struct Matrix {
  std::byte* first;
  int64_t pitch, step;
  Storage storage;
};

// Tiles that a formula may set aside at one time.
inline constexpr int kMostSaved = 8;

enum class Source : uint8_t { Constant, Input, Saved };

struct Operation {
  enum class Kind : uint8_t {
    Load,  // This and those up to Leak have an operand in FP32.
    Add,
    Subtract,
    SubtractFrom,
    Multiply,
    Divide,
    DivideInto,
    Min,
    Max,
    Leak,   // Multiplies what is negative.
    Widen,  // Loads an input of another Storage.
    Save,
    Square,
    Negate,
    Abs,
    Sqrt,
    Round,
    ToBFloat16,
    Exp,
    Erf,
    Tanh,
    Sigmoid,
    Swish,
  };

  Kind kind;
  Source source;
  int index;  // Of an input, or of a saved tile
  float constant;
};

// The result may be an input's own memory.
struct Evaluation {
  const Operation *operations, *operations_end;
  const Matrix* inputs;
  Matrix result;
  int64_t rows, columns;
};

enum class Folding : uint8_t { Add, Min, Max };
// Gives a total for each row, or for each column.
using FoldKernel = void (*)(const float* values, int64_t pitch, int64_t rows, int64_t columns, float* totals);

}  // namespace trivet::cpu
