// Exact sums of products of 8-bit integers.
#pragma once

#include "cpu/kernels/integer_vector.h"

namespace trivet::cpu {
namespace {

inline constexpr int kStepBytes = 4;                    // Of a packed row
inline constexpr int kPanelStep = kPanel * kStepBytes;  // Of a panel
template <Dot kDot>
inline constexpr int kQuadSteps = kDot == kPairs ? 2 : 1;
inline constexpr int kTileColumns = kTileVectors * kLanes;
// Whose weights are widened together.
inline constexpr int kPartColumns = kTileColumns < kPanel ? kPanel : kTileColumns;

TRIVET_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

template <bool kSigned, bool kWidens, int kCount>
TRIVET_INLINE void pack_levels(std::byte* to, const std::byte* from) {
  if constexpr (!kWidens) {
    typedef uint8_t Bytes __attribute__((vector_size(kCount)));  // NOLINT(modernize-use-using): GCC would drop the size
    Bytes bytes;
    __builtin_memcpy(&bytes, from, kCount);
    if (kSigned) bytes ^= 0x80;
    __builtin_memcpy(to, &bytes, kCount);
#ifdef __AVX2__
  } else if constexpr (kCount >= 16) {
    TRIVET_UNROLL for (int i = 0; i < kCount; i += 16) {
      const auto bytes = read<__m128i>(from + i);
      write(to + 2 * i, kSigned ? _mm256_cvtepi8_epi16(bytes) : _mm256_cvtepu8_epi16(bytes));
    }
#endif
  } else {
    uint8_t bytes[kCount];
    int16_t wide[kCount];
    __builtin_memcpy(bytes, from, kCount);
    for (int i = 0; i < kCount; ++i) wide[i] = static_cast<int16_t>(kSigned ? static_cast<int8_t>(bytes[i]) : bytes[i]);
    __builtin_memcpy(to, wide, sizeof(wide));
  }
}

// In the longest pieces that fit. The last overlaps the one before, so nothing outside a run is touched.
template <bool kSigned, bool kWidens = !kMultipliesBytes, int kPiece = kVectorBytes>
void pack(const Runs& given) {
  if constexpr (kPiece > 1) {
    if (given.length < kPiece) return pack<kSigned, kWidens, kPiece / 2>(given);
  }
  constexpr int kLevelBytes = kWidens ? 2 : 1;
  Runs runs = given;
  const int64_t last = runs.length - kPiece;
  for (; runs.count > 0; --runs.count, runs.to += runs.to_pitch, runs.from += runs.from_pitch) {
    for (int64_t i = 0; i < last; i += kPiece)
      pack_levels<kSigned, kWidens, kPiece>(runs.to + i * kLevelBytes, runs.from + i);
    pack_levels<kSigned, kWidens, kPiece>(runs.to + last * kLevelBytes, runs.from + last);
  }
}

struct IntegerTile {
  const std::byte* rows;
  int64_t pitch;
  const std::byte* weights;
  int64_t panel_pitch, steps;
  const int32_t* initial;  // Or null
  int64_t initial_pitch;
  int32_t* sums;
  // Each quad of the depth prefetches here, and moves on. The address need not be valid.
  uintptr_t ahead;
  int64_t ahead_step;
};

template <Dot kDot, int kRows, int kVectors>
void dense_tile(const IntegerTile& tile) {
  Words sums[kRows][kVectors];
  const std::byte* rows[kRows];
  TRIVET_UNROLL for (int row = 0; row < kRows; ++row) {
    rows[row] = tile.rows + row * tile.pitch + tile.steps * kStepBytes;
    TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[row][v] = tile.initial ? read<Words>(tile.initial + row * tile.initial_pitch + v * kLanes) : Words{};
    }
  }
  const std::byte* weights = tile.weights;
  const int64_t panel_pitch = tile.panel_pitch;
  const int64_t ahead_step = tile.ahead_step;
  uintptr_t ahead = tile.ahead;
  // It counts up to 0, which saves a register and a comparison.
  int64_t k = -tile.steps * kStepBytes;
  do {
    __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
    ahead += ahead_step;
    TRIVET_UNROLL for (int turn = 0; turn < kQuadSteps<kDot>; ++turn) {
      Words step[kVectors];
      TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) {
        step[v] = read<Words>(weights + v * kLanes / kPanel * panel_pitch + v * kLanes % kPanel * kStepBytes);
      }
      TRIVET_UNROLL for (int row = 0; row < kRows; ++row) {
        const Words levels = read<uint32_t>(rows[row] + k) + Words{};
        TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) add_step<kDot>(sums[row][v], levels, step[v]);
      }
      weights += kPanelStep;
      k += kStepBytes;
    }
  } while (k != 0);
  int32_t* const to = tile.sums;
  TRIVET_UNROLL for (int row = 0; row < kRows; ++row) {
    TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) write(to + row * kStripColumns + v * kLanes, sums[row][v]);
  }
}

template <Dot kDot = Dot::Levels, int kVectors = kTileVectors>
TRIVET_INLINE void run_dense_tile(const IntegerTile& tile, int64_t rows, int64_t columns) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return run_dense_tile<kDot, kVectors - 1>(tile, rows, columns);
  }
  static constexpr void (*kByRows[kTileRows])(const IntegerTile&) = {
      dense_tile<kDot, 1, kVectors>, dense_tile<kDot, 2, kVectors>, dense_tile<kDot, 3, kVectors>,
      dense_tile<kDot, 4, kVectors>, dense_tile<kDot, 5, kVectors>, dense_tile<kDot, 6, kVectors>};
  kByRows[rows - 1](tile);
}

// Runs tiles of nearly equal height, and meanwhile fetches `ahead_bytes` of the weights that come next.
template <Dot kDot = Dot::Levels>
void run_dense_tiles(IntegerTile tile, int64_t height, int64_t columns, int64_t ahead_bytes) {
  const int64_t tiles = (height + kTileRows - 1) / kTileRows;
  const int64_t quads = tile.steps / kQuadSteps<kDot>;
  const int64_t shorter = height / tiles;
  tile.ahead_step = least(64, (ahead_bytes - 1) / (tiles * quads) + 1);
  for (int64_t index = 0; index < tiles; ++index) {
    const int64_t rows = shorter + (index < height % tiles ? 1 : 0);
    run_dense_tile<kDot>(tile, rows, columns);
    tile.rows += rows * tile.pitch;
    tile.sums += rows * kStripColumns;
    if (tile.initial) tile.initial += rows * tile.initial_pitch;
    tile.ahead += quads * tile.ahead_step;
  }
}

// Signed levels have gained 128, so a tile's sums start from minus what a row of level 0 would give.
inline void find_start(const DenseStrip& strip, int column, int32_t* start) {
  const int64_t columns = least(kTileColumns, strip.columns - column);
  const std::byte* weights = strip.weights + column * strip.depth;
  run_dense_tile({.rows = strip.zero_row,
                  .weights = weights,
                  .panel_pitch = strip.depth * kPanel,
                  .steps = strip.depth / kQuad,
                  .sums = start,
                  .ahead = reinterpret_cast<uintptr_t>(weights)},
                 1, columns);
  for (int i = 0; i < columns; i += kLanes) write(start + i, -read<Words>(start + i));
}

template <Dot kDot>
void multiply_bytes(const DenseStrip& strip) {
  const int64_t panel_pitch = strip.depth * kPanel;
  for (int column = 0; column < strip.columns; column += kTileColumns) {
    const int64_t columns = least(kTileColumns, strip.columns - column);
    const int64_t bytes = (columns + kPanel - 1) / kPanel * panel_pitch;
    const std::byte* weights = strip.weights + column / kPanel * panel_pitch + column % kPanel * kStepBytes;
    int32_t start[kTileColumns];
    if (strip.zero_row) find_start(strip, column, start);
    run_dense_tiles<kDot>({.rows = strip.rows,
                           .pitch = strip.pitch,
                           .weights = weights,
                           .panel_pitch = panel_pitch,
                           .steps = strip.depth / kQuad,
                           .initial = strip.zero_row ? start : nullptr,
                           .sums = strip.sums + column,
                           .ahead = strip.ahead_bytes > 0 ? strip.ahead : reinterpret_cast<uintptr_t>(weights) + bytes},
                          strip.height, columns, strip.ahead_bytes > 0 ? strip.ahead_bytes : bytes);
  }
}

inline void widen_panel(std::byte* to, const std::byte* from, int64_t quads) {
  for (; quads > 0; --quads, from += kPanelStep, to += 2 * kPanelStep) {
    TRIVET_UNROLL for (int at = 0; at < kPanelStep; at += kVectorBytes) {
      const auto weights = read<Words>(from + at);
      write(to + at, widen_pair<0>(weights));
      write(to + kPanelStep + at, widen_pair<1>(weights));
    }
  }
}

// Weights are widened a part at a time, which all the rows then find in the nearest cache.
inline void multiply_pairs(const DenseStrip& strip) {
  constexpr int64_t kPartDepth = kWidenedBytes / (2 * kStripColumns);
  constexpr int64_t kWidenedPanel = 2 * kPartDepth * kPanel;
  for (int first = 0; first < strip.columns; first += kPartColumns) {
    const int64_t columns = least(kPartColumns, strip.columns - first);
    const int64_t panels = (columns + kPanel - 1) / kPanel;
    const std::byte* weights = strip.weights + first * strip.depth;
    for (int64_t start = 0; start < strip.depth; start += kPartDepth) {
      const int64_t depth = least(kPartDepth, strip.depth - start);
      for (int64_t panel = 0; panel < panels; ++panel) {
        widen_panel(strip.widened + panel * kWidenedPanel, weights + (panel * strip.depth + start) * kPanel,
                    depth / kQuad);
      }
      // A lone panel is followed by its own next part.
      const int64_t next = panels == 1 ? (start + depth) * kPanel : (strip.depth + start) * kPanel * panels;
      for (int column = 0; column < columns; column += kTileColumns) {
        int32_t* sums = strip.sums + first + column;
        run_dense_tiles({.rows = strip.rows + 2 * start,
                         .pitch = strip.pitch,
                         .weights = strip.widened + column * kStepBytes,
                         .panel_pitch = kWidenedPanel,
                         .steps = depth / 2,
                         .initial = start > 0 ? sums : nullptr,
                         .initial_pitch = kStripColumns,
                         .sums = sums,
                         .ahead = reinterpret_cast<uintptr_t>(weights) + next},
                        strip.height, columns - column, least(kPartDepth, strip.depth) * kPanel * panels);
      }
    }
  }
}

// `lanes` are those of the last vector.
template <bool kSigned, int kRows, int kVectors>
TRIVET_INLINE void depthwise_levels_tile(const DepthwiseStrip& strip, int64_t first_row, int column, int lanes) {
  Words sums[kRows][kVectors] = {};
  const std::byte* const* table = strip.table + first_row;
  const int64_t offset = strip.column + column;
  const int64_t taps = strip.taps;
  for (int64_t tap = 0; tap < taps; ++tap, table += strip.height) {
    Words weights[kVectors];
    TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int own = column + v * kLanes;
      // Half of each pair is 0, so a pair's sum is one product.
      weights[v] = load_levels<true>(strip.weights + (own / kPanel * taps + tap) * kPanel + own % kPanel, kLanes);
      if (kSigned) weights[v] &= 0xFFFF;
    }
    TRIVET_UNROLL for (int row = 0; row < kRows; ++row) {
      TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Words levels = load_levels<kSigned>(table[row] + offset + v * kLanes, v + 1 < kVectors ? kLanes : lanes);
        add_pairs(sums[row][v], levels, weights[v]);
      }
    }
  }
  int32_t* const to = strip.sums + first_row * kStripColumns + column;
  TRIVET_UNROLL for (int row = 0; row < kRows; ++row) {
    TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) write(to + row * kStripColumns + v * kLanes, sums[row][v]);
  }
}

template <bool kSigned, int kRows>
TRIVET_INLINE void depthwise_rows(const DepthwiseStrip& strip, int64_t row) {
  int column = 0;
  for (; column + 2 * kLanes <= strip.columns; column += 2 * kLanes) {
    depthwise_levels_tile<kSigned, kRows, 2>(strip, row, column, kLanes);
  }
  for (; column < strip.columns; column += kLanes) {
    depthwise_levels_tile<kSigned, kRows, 1>(strip, row, column, strip.columns - column);
  }
}

template <bool kSigned>
void multiply_depthwise(const DepthwiseStrip& strip) {
  constexpr int kRows = 4;
  int64_t row = 0;
  for (; row + kRows <= strip.height; row += kRows) depthwise_rows<kSigned, kRows>(strip, row);
  for (; row < strip.height; ++row) depthwise_rows<kSigned, 1>(strip, row);
}

}  // namespace
}  // namespace trivet::cpu
