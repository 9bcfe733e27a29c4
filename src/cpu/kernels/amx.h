// Products of bytes or of BF16 on Intel's matrix registers, each of which holds 16 rows of 64 bytes. A panel of the
// filter is already such a matrix for every 64 steps of its depth.
#pragma once

#include "cpu/kernels/integer_tiles.h"

namespace trivet::cpu {
namespace {

inline constexpr int kMatrixRows = 16;
inline constexpr int kMatrixDepth = 64;
inline constexpr int64_t kSumPitch = kStripColumns * sizeof(int32_t);

#ifdef TRIVET_EMULATE_VNNI
inline thread_local Words matrices[8][kMatrixRows];

inline void open_matrices() {}
inline void close_matrices() {}
template <int kTo>
void clear_matrix() {
  for (Words& row : matrices[kTo]) row = Words{};
}
template <int kTo>
void load_matrix(const void* from, int64_t pitch) {
  for (int row = 0; row < kMatrixRows; ++row)
    matrices[kTo][row] = read<Words>(static_cast<const std::byte*>(from) + row * pitch);
}
template <int kFrom>
void store_matrix(int32_t* to) {
  for (int row = 0; row < kMatrixRows; ++row) write(to + row * kStripColumns, matrices[kFrom][row]);
}
template <Dot kDot, int kSums, int kLevels, int kWeights>
void add_matrix_product() {
  for (int row = 0; row < kMatrixRows; ++row) {
    for (int k = 0; k < kLanes; ++k)
      add_step<kDot>(matrices[kSums][row], matrices[kLevels][row][k] + Words{}, matrices[kWeights][k]);
  }
}
#else
// The compilers' intrinsics do not say that they touch memory.
TRIVET_INLINE void open_matrices() {
  static constexpr struct alignas(64) {
    uint8_t palette = 1;
    uint8_t reserved[15] = {};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  } kShapes{};
  asm volatile("ldtilecfg %0" : : "m"(kShapes));
}
TRIVET_INLINE void close_matrices() { asm volatile("tilerelease"); }
template <int kTo>
TRIVET_INLINE void clear_matrix() {
  asm volatile("tilezero %%tmm%c0" : : "n"(kTo));
}
template <int kTo>
TRIVET_INLINE void load_matrix(const void* from, int64_t pitch) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(pitch), "n"(kTo) : "memory");
}
template <int kFrom>
TRIVET_INLINE void store_matrix(int32_t* to) {  // NOLINT(readability-non-const-parameter): the assembly writes it.
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(kSumPitch), "n"(kFrom) : "memory");
}
// Levels are unsigned, and their weights signed.
template <Dot kDot, int kSums, int kLevels, int kWeights>
TRIVET_INLINE void add_matrix_product() {
  if constexpr (kDot == Dot::BFloat16) {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kSums), "n"(kLevels), "n"(kWeights));
  } else {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kSums), "n"(kLevels), "n"(kWeights));
  }
}
#endif

template <int kSums>
TRIVET_INLINE void start_matrix(const int32_t* initial, int column) {
  initial ? load_matrix<kSums>(initial + column, 0) : clear_matrix<kSums>();
}

// Registers 0 to 3 hold sums, 4 and 5 levels, and 6 and 7 weights. The lower matrices start `below` rows down. A step
// is kMatrixDepth long, and prefetches `ahead_step` lines.
template <Dot kDot, bool kTall, bool kWide>
void matrix_tile(const IntegerTile& tile, int64_t below) {
  start_matrix<0>(tile.initial, 0);
  if (kWide) start_matrix<1>(tile.initial, kPanel);
  if (kTall) start_matrix<2>(tile.initial, 0);
  if (kTall && kWide) start_matrix<3>(tile.initial, kPanel);
  const IntegerTile own = tile;
  uintptr_t ahead = own.ahead;
  for (int64_t k = 0; k < own.steps * kMatrixDepth; k += kMatrixDepth) {
    load_matrix<4>(own.rows + k, own.pitch);
    load_matrix<6>(own.weights + k * kPanel, kPanelStep);
    add_matrix_product<kDot, 0, 4, 6>();
    if (kWide) load_matrix<7>(own.weights + own.panel_pitch + k * kPanel, kPanelStep);
    if (kWide) add_matrix_product<kDot, 1, 4, 7>();
    if (kTall) load_matrix<5>(own.rows + below * own.pitch + k, own.pitch);
    if (kTall) add_matrix_product<kDot, 2, 5, 6>();
    if (kTall && kWide) add_matrix_product<kDot, 3, 5, 7>();
    for (int64_t i = 0; i < own.ahead_step; ++i, ahead += 64)
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
  }
  store_matrix<0>(own.sums);
  if (kWide) store_matrix<1>(own.sums + kPanel);
  if (kTall) store_matrix<2>(own.sums + below * kStripColumns);
  if (kTall && kWide) store_matrix<3>(own.sums + below * kStripColumns + kPanel);
}

// The last matrix of rows overlaps the one before it, so nothing past the strip is touched.
template <Dot kDot, bool kWide>
void run_matrix_tiles(const IntegerTile& first, int64_t height) {
  IntegerTile tile = first;
  const int64_t tiles = (height + 2 * kMatrixRows - 1) / (2 * kMatrixRows);
  tile.ahead_step = ((kWide ? 2 : 1) * kMatrixRows + tiles - 1) / tiles;
  for (int64_t row = 0; row < height; row += 2 * kMatrixRows, tile.ahead += tile.steps * tile.ahead_step * 64) {
    const int64_t top = least(row, height - kMatrixRows);
    const int64_t below = least(kMatrixRows, height - kMatrixRows - top);
    tile.rows = first.rows + top * first.pitch;
    tile.sums = first.sums + top * kStripColumns;
    below > 0 ? matrix_tile<kDot, true, kWide>(tile, below) : matrix_tile<kDot, false, kWide>(tile, 0);
  }
}

// What does not fill a matrix is left to the vectors.
template <Dot kDot>
void multiply_matrices(const DenseStrip& strip) {
  static_assert(kTileColumns == kStripColumns);
  if (strip.height < kMatrixRows || strip.depth < kMatrixDepth) return multiply_bytes<kDot>(strip);
  alignas(64) int32_t start[kStripColumns];
  if (strip.zero_row) find_start(strip, 0, start);
  const int64_t panel_pitch = strip.depth * kPanel;
  const int64_t steps = strip.depth / kMatrixDepth;
  open_matrices();
  for (int column = 0; column < strip.columns; column += 2 * kPanel) {
    const std::byte* weights = strip.weights + column * strip.depth;
    const IntegerTile tile{.rows = strip.rows,
                           .pitch = strip.pitch,
                           .weights = weights,
                           .panel_pitch = panel_pitch,
                           .steps = steps,
                           .initial = strip.zero_row ? start + column : nullptr,
                           .sums = strip.sums + column,
                           .ahead = reinterpret_cast<uintptr_t>(weights) + 2 * panel_pitch};
    const bool wide = strip.columns - column > kPanel;
    wide ? run_matrix_tiles<kDot, true>(tile, strip.height) : run_matrix_tiles<kDot, false>(tile, strip.height);
  }
  close_matrices();

  const int64_t done = steps * kMatrixDepth;
  if (done == strip.depth) return;
  run_dense_tiles<kDot>({.rows = strip.rows + done,
                         .pitch = strip.pitch,
                         .weights = strip.weights + done * kPanel,
                         .panel_pitch = panel_pitch,
                         .steps = (strip.depth - done) / kQuad,
                         .initial = strip.sums,
                         .initial_pitch = kStripColumns,
                         .sums = strip.sums,
                         .ahead = reinterpret_cast<uintptr_t>(strip.weights)},
                        strip.height, strip.columns, 1);
}

}  // namespace
}  // namespace trivet::cpu
