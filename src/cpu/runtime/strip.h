// A strip is the tiles that share one tile's width of the weights.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/runtime/instruction_set.h"
#include "cpu/runtime/problem.h"

namespace trivet::cpu {

inline constexpr int64_t kCacheLine = 64;

// A pitch that keeps rows of this many bytes in different sets of the cache.
inline int64_t odd_lines(int64_t bytes) { return (divide_up(bytes, kCacheLine) | 1) * kCacheLine; }

// Rows in tiles of nearly equal height: a last tile of one or two rows could not keep the multipliers busy.
class RowTiles {
 public:
  explicit RowTiles(int64_t rows) : count_(divide_up(rows, kTileRows)), short_(rows / count_), tall_(rows % count_) {}

  int64_t count() const { return count_; }
  int64_t start(int64_t tile) const { return tile * short_ + std::min(tile, tall_); }
  int64_t height(int64_t tile) const { return short_ + (tile < tall_ ? 1 : 0); }

 private:
  int64_t count_, short_, tall_;
};

// Where a column's weights start, in panels of this depth.
inline int64_t column_offset(int64_t column, int64_t depth) {
  return column / kPanel * depth * kPanel + column % kPanel;
}

// Runs a strip from its first tile. Meanwhile it fetches `next_weights`, those of the next strip, at an even pace: at
// small batches they come from main memory.
inline void run_strip(const TileKernel (&kernels)[kTileRows], Tile tile, const RowTiles& tiles, int64_t depth,
                      const float* next_weights) {
  tile.ahead = reinterpret_cast<uintptr_t>(next_weights);
  tile.ahead_pitch = tile.panel_pitch * int64_t{sizeof(float)};
  tile.ahead_step = std::min(kCacheLine, divide_up(2 * kCacheLine, tiles.count()));
  for (int64_t index = 0; index < tiles.count(); ++index) {
    const int64_t height = tiles.height(index);
    kernels[height - 1](tile);
    tile.rows += height;
    tile.output.values += height * tile.output.pitch;
    if (tile.output.residual != nullptr) tile.output.residual += height * tile.output.residual_pitch;
    tile.ahead += depth / 2 * tile.ahead_step;
  }
}

}  // namespace trivet::cpu
