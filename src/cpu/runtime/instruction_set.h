// The innermost kernels, which are compiled once for each instruction set. This header holds plain data alone: an
// inline function here could be compiled with AVX-512 and then be the copy that the linker keeps for everyone.
#pragma once

#include <cstdint>

#include "cpu/runtime/formula_code.h"

namespace trivet::cpu {

// Filters are stored in panels of this many output channels, as [panel][depth][channel], for every instruction set.
inline constexpr int kPanel = 16;
inline constexpr int kTileRows = 6;
inline constexpr int kShallowRows = 8;
inline constexpr int kMostTileVectors = 4;

// Where sums go, and the part of an epilogue that runs in registers: clamp(sum + bias + residual).
struct Output {
  float* values;
  int64_t pitch;
  const float* bias;      // Or null
  const float* residual;  // Or null
  int64_t residual_pitch;
  bool clamps;
  float low, high;
};

// A run of the summed axis that is contiguous in each row.
struct Segment {
  int64_t length;
  int64_t group_pitch;
};

// A few rows (pixels) by a few vectors of columns (output channels), whose sums stay in registers.
struct Tile {
  // Segment s of row r starts at rows[s * table_pitch + r] + group * segments[s].group_pitch.
  const float* const* rows;
  int64_t table_pitch;
  const Segment* segments;
  int64_t segment_count;
  int64_t group;

  const float* weights;
  int64_t panel_pitch;
  int columns;

  bool accumulates;  // Adds what output.values holds.
  Output output;

  // For every two steps along the depth, the kernel prefetches one line for each of its panels, `ahead_pitch` bytes
  // apart, and moves `ahead_step` bytes on. The address need not be valid.
  uintptr_t ahead;
  int64_t ahead_pitch, ahead_step;
};

using TileKernel = void (*)(const Tile& tile);
// By vectors - 1 and rows - 1.
using TileKernels = TileKernel[kMostTileVectors][kTileRows];

// Winograd's F(m x m, 3 x 3) works on patches of (m + 2)^2 positions, which lie `pitch` apart once transformed.
struct WinogradKernels {
  // Channels `begin` to `end` of the patch's pixels. It writes whole vectors.
  void (*transform_input)(const float* const* pixels, int64_t begin, int64_t end, float* transformed, int64_t pitch);
  // Writes the top left `height` by `width` pixels, whose rows are `row_pixels` apart. It reads whole vectors.
  void (*transform_output)(const float* transformed, int64_t pitch, int64_t channels, const Output& output, int height,
                           int width, int64_t row_pixels, int64_t residual_row_pixels);
};

// F(4 x 4) interpolates at 0, infinity and plus and minus these, which lose fewer bits than the usual 1 and 2.
inline constexpr float kWinogradNear = 0.625F;
inline constexpr float kWinogradFar = 1.5F;

// Part of one line of a depthwise convolution or a pool.
struct WindowLine {
  const float* first;         // The start of the first line of the image that its windows reach
  int64_t lines, line_pitch;  // That they reach
  int64_t extent, pitch, taps, stride, dilation, pad_before;  // Across
  const float* weights;                                       // Of the first of those lines
  int64_t panel_pitch;
  int64_t width, channels;
  Output output;  // A pool takes only its memory.
};

using WindowKernel = void (*)(const WindowLine& line);

// A softmax whose scores come a block at a time.
struct SoftmaxRow {
  float largest;  // Of the scores so far
  float total;    // Of their weights, which are relative to that of the largest
};

// One such block of several rows. The counts of keys and features fill whole panels.
struct ScoreBand {
  float* scores;
  int64_t pitch, rows, keys;
  SoftmaxRow* softmax;
  float* sums;  // Of the weighted values
  int64_t features;
};

struct InstructionSet {
  const char* name;
  int lanes;
  int tile_vectors;
  // In a depthwise tile each segment is one tap, and column c reads element group + c of it.
  TileKernels product, depthwise;
  // For a product in one pass, by vectors - 1: a whole strip of at least kShallowRows. For each row it prefetches
  // `ahead_pitch` more bytes from `ahead` on, and the result and the residual `ahead_step` floats on.
  void (*shallow[2])(const Tile& first, int64_t height);
  WinogradKernels winograd2, winograd4;
  // Turns the scores into weights, and shrinks the sums of the earlier ones to match.
  void (*weigh_scores)(const ScoreBand& band);
  WindowKernel depthwise_lines[3][2];  // For 3, 5 and 7 taps across, without dilation, and strides of 1 and 2
  WindowKernel max_pool, sum_pool;
  void (*evaluate)(const Evaluation& job);
  FoldKernel fold_rows[3], fold_columns[3];  // By Folding
};

extern const InstructionSet kBaseline;
#ifdef __x86_64__
extern const InstructionSet kAvx2;
extern const InstructionSet kAvx512;
#endif

}  // namespace trivet::cpu
