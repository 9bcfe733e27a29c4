// The innermost kernels for 8-bit integers. Like instruction_set.h, this header holds plain data alone.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/runtime/instruction_set.h"

namespace trivet::cpu {

// A dense filter's panel is [depth / kQuad][channel][kQuad], for every instruction set.
inline constexpr int kQuad = 4;
// Sums are made and finished in strips of at most this many columns. It is also the pitch of their rows.
inline constexpr int kStripColumns = 64;
// Rows after the last of the sums that `finish` may read.
inline constexpr int kSpareSumRows = 8;
// Memory for weights that a kernel widens to 16 bits.
inline constexpr int kWidenedBytes = 64 * 1024;

// Copies `count` runs of `length` levels into the form that `multiply` reads. Pitches count bytes.
struct Runs {
  std::byte* to;
  int64_t to_pitch;
  const std::byte* from;
  int64_t from_pitch;
  int64_t count, length;
};

struct DenseStrip {
  const std::byte* rows;  // As `pack` left them
  int64_t pitch, height;
  const std::byte* weights;  // The first panel
  int64_t depth;             // A multiple of kQuad
  int columns;
  const std::byte* zero_row;  // A packed row of level 0. Null if that is all zero bytes.
  std::byte* widened;
  int32_t* sums;
  // If there are any, a kernel may prefetch these bytes in place of the weights that follow. They need not be valid.
  uintptr_t ahead;
  int64_t ahead_bytes;
};

struct DepthwiseStrip {
  const std::byte* const* table;  // Tap t of row r starts at table[t * height + r] + column.
  int64_t taps, height, column;
  const std::byte* weights;  // The first panel, as [tap][channel]
  int columns;
  int32_t* sums;
};

inline constexpr int kLargestPatchSide = 4;
inline constexpr int kPatchFilterBytes = 200 * 1024;

// A 3x3 convolution by Winograd's F(side x side). Its channels are a multiple of kQuad.
struct PatchStrip {
  const std::byte* rows;  // As `transform` left them
  int64_t pitch, position_pitch, patches;
  const std::byte* weights;  // The first panel of a dense filter
  int64_t channels;
  int columns;
  std::byte* filter;  // Memory for the transformed weights
  int32_t* products;  // Memory for patches + 1 rows of sums at each position
  int32_t* sums;      // The first line of each patch's pixels, then the second of each, and so on
};

struct PatchKernels {
  // By whether the image is signed.
  void (*transform[2])(const std::byte* const* pixels, int64_t channels, std::byte* to, int64_t position_pitch);
  void (*multiply)(const PatchStrip& strip);
};

enum class Element : uint8_t { Int8, UInt8, Word };

// A 32-bit value for each column c of a strip that starts at `column`: element column * step + c.
struct PerColumn {
  const std::byte* values;
  int64_t step;
};

// One operation of an epilogue that runs in registers. It rounds as the interpreter does.
struct Stage {
  enum class Kind : uint8_t {
    AddInteger,  // This and the next seven have `operand` on their right.
    SubtractInteger,
    Add,
    Subtract,
    Multiply,
    Divide,
    Min,
    Max,
    ToFloat,
    Round,
    Saturate,    // To the levels of `element`, which stay floats
    AddRows,     // Adds (rows - zero) * operand. Words are floats.
    Requantize,  // Round, add `zero`, saturate to UInt8, and subtract `operand`. Those two are levels.
    Blend,       // A Requantize that subtracts `zero` again, and then x * own + (rows * other + offset). See blend.h.
  };

  Kind kind;
  PerColumn operand;
  Element element;
  const std::byte* rows;
  int64_t pitch;  // In bytes
  float zero;     // The zero point of AddRows' rows, and else of the value
  struct {
    float own, other, offset;
  } blend;
};

// Takes a strip's sums through the stages and stores them: words as they are, and levels saturated.
struct Finish {
  const int32_t* sums;
  int64_t row, height;  // Its place in the stages' operands
  int64_t column;
  int columns;
  const Stage *stages, *stages_end;
  Element element;
  std::byte* result;  // Of its first row and column
  int64_t pitch;      // In bytes
};

struct IntegerInstructionSet {
  const char* name;
  // 2 if levels are widened. If 1 they are unsigned: signed ones gain 128, and unsigned ones need no packing.
  int level_bytes;
  // By whether the image is signed.
  void (*pack[2])(const Runs& runs);
  void (*depthwise[2])(const DepthwiseStrip& strip);
  void (*multiply)(const DenseStrip& strip);
  void (*finish)(const Finish& finish);
  // Null where they could not beat `multiply`.
  PatchKernels winograd2, winograd4;
};

extern const IntegerInstructionSet kIntegerBaseline;
// These take each pair of bytes for a BF16 value, and their sums are floats. They have no depthwise kernel.
extern const IntegerInstructionSet kBFloat16Baseline;
#ifdef __x86_64__
extern const IntegerInstructionSet kBFloat16Avx2;
extern const IntegerInstructionSet kBFloat16Avx512;
extern const IntegerInstructionSet kBFloat16Amx;
extern const IntegerInstructionSet kIntegerAvx2;
extern const IntegerInstructionSet kIntegerAvxVnni;
extern const IntegerInstructionSet kIntegerAvx512;
extern const IntegerInstructionSet kIntegerAvx512Vnni;
extern const IntegerInstructionSet kIntegerAmx;
#endif

}  // namespace trivet::cpu
