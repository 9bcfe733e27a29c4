#pragma once

#include "cpu/kernels/vector.h"

namespace trivet::cpu {
namespace {

template <int kRows, int kVectors>
class Sums {
 public:
  TRIVET_INLINE explicit Sums(const Tile& tile) : tile_(tile) {
    const Output& output = tile.output;
    each([&](Vector& sum, int /*row*/, int v) {
      sum = output.bias ? load(output.bias + v * kLanes, lanes(v)) : Vector{};
    });
    // The results' lines arrive while the sums are made.
    each([&](Vector& /*sum*/, int row, int v) {
      if (v * kLanes % kPanel != 0) return;
      __builtin_prefetch(output.values + row * output.pitch + v * kLanes);
      if (output.residual) __builtin_prefetch(output.residual + row * output.residual_pitch + v * kLanes);
    });
  }

  // Only the last vector can be partial.
  TRIVET_INLINE int lanes(int v) const { return v + 1 < kVectors ? kLanes : tile_.columns - v * kLanes; }

  // Adds factor(row, v) times one step of the weights.
  template <class Factor>
  TRIVET_INLINE void add(const float* weights, Factor factor) {
    Vector step[kVectors];
    TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) {
      step[v] = load(weights + v * kLanes / kPanel * tile_.panel_pitch + v * kLanes % kPanel);
    }
    each([&](Vector& sum, int row, int v) { sum += factor(row, v) * step[v]; });
  }

  TRIVET_INLINE void finish() {
    const Output output = tile_.output;
    const int last_lanes = lanes(kVectors - 1);
    const auto count = [&](int v) { return v + 1 < kVectors ? kLanes : last_lanes; };
    const auto add_rows = [&](const float* rows, int64_t pitch) __attribute__((always_inline)) {
      each([&](Vector& sum, int row, int v) { sum += load(rows + row * pitch + v * kLanes, count(v)); });
    };
    if (tile_.accumulates) add_rows(output.values, output.pitch);
    if (output.residual) add_rows(output.residual, output.residual_pitch);
    if (output.clamps) each([&](Vector& sum, int, int) { sum = clamp(sum, splat(output.low), splat(output.high)); });
    each([&](Vector& sum, int row, int v) { store(output.values + row * output.pitch + v * kLanes, sum, count(v)); });
  }

 private:
  template <class Visit>
  TRIVET_INLINE void each(Visit visit) {
    TRIVET_UNROLL for (int row = 0; row < kRows; ++row) {
      TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) visit(sums_[row][v], row, v);
    }
  }

  const Tile& tile_;
  Vector sums_[kRows][kVectors];
};

template <int kRows, int kVectors>
__attribute__((flatten)) void product_tile(const Tile& tile) {
  constexpr int kPanels = (kVectors * kLanes + kPanel - 1) / kPanel;
  Sums<kRows, kVectors> sums(tile);
  const float* weights = tile.weights;
  uintptr_t ahead = tile.ahead;
  for (int64_t s = 0; s < tile.segment_count; ++s) {
    const Segment segment = tile.segments[s];
    const float* rows[kRows];
    TRIVET_UNROLL for (int row = 0; row < kRows; ++row) {
      rows[row] = tile.rows[s * tile.table_pitch + row] + tile.group * segment.group_pitch + segment.length;
    }
    // It counts up to 0, which saves a register and a comparison.
    int64_t k = -segment.length;
    if (k % 2 != 0) {
      sums.add(weights, [&](int row, int /*v*/) { return rows[row][k]; });
      weights += kPanel;
      ++k;
    }
    for (; k != 0; k += 2, weights += 2 * kPanel, ahead += tile.ahead_step) {
      TRIVET_UNROLL for (int panel = 0; panel < kPanels; ++panel) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead + panel * tile.ahead_pitch), 0, 2);
      }
      sums.add(weights, [&](int row, int /*v*/) { return rows[row][k]; });
      sums.add(weights + kPanel, [&](int row, int /*v*/) { return rows[row][k + 1]; });
    }
  }
  sums.finish();
}

// With few steps to a tile, whatever else is done for each would take a third of the time. The last tile overlaps the
// one before it.
template <int kRows, int kVectors>
__attribute__((flatten)) void shallow_strip(const Tile& given, int64_t height) {
  const Tile tile = given;  // A copy, which no store can alias
  const Output& output = tile.output;
  const auto lanes = [&](int v) { return v + 1 < kVectors ? kLanes : tile.columns - v * kLanes; };
  Vector bias[kVectors];
  TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) bias[v] =
      output.bias ? load(output.bias + v * kLanes, lanes(v)) : Vector{};
  Vector sums[kRows][kVectors];
  const auto each = [&](auto visit) __attribute__((always_inline)) {
    TRIVET_UNROLL for (int row = 0; row < kRows; ++row) {
      TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) visit(sums[row][v], row, v);
    }
  };
  uintptr_t ahead = tile.ahead, fetched = ahead;
  for (int64_t next = 0; next < height; next += kRows) {
    const int64_t top = next + kRows <= height ? next : height - kRows;
    for (fetched += kRows * tile.ahead_pitch; ahead < fetched; ahead += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
    }
    each([&](Vector& sum, int, int v) { sum = bias[v]; });
    const float* weights = tile.weights;
    const float* const* table = tile.rows + top;
    const Segment* segment = tile.segments;
    do {
      const float* rows[kRows];
      TRIVET_UNROLL for (int row = 0; row < kRows; ++row) rows[row] = table[row];
      int64_t k = tile.group * segment->group_pitch;
      const int64_t end = k + segment->length;
      do {
        Vector step[kVectors];
        TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) {
          step[v] = load(weights + v * kLanes / kPanel * tile.panel_pitch + v * kLanes % kPanel);
        }
        each([&](Vector& sum, int row, int v) { sum += rows[row][k] * step[v]; });
        weights += kPanel;
      } while (++k != end);
      table += tile.table_pitch;
    } while (++segment != tile.segments + tile.segment_count);

    if (output.residual) {
      const float* residual = output.residual + top * output.residual_pitch;
      each([&](Vector& sum, int row, int v) {
        sum += load(residual + v * kLanes, lanes(v));
        if (v == 0) __builtin_prefetch(residual + tile.ahead_step);
        if (v == 1) __builtin_prefetch(residual + tile.ahead_step + kLanes);
        if (v + 1 == kVectors && row + 1 < kRows) residual += output.residual_pitch;
      });
    }
    if (output.clamps) each([&](Vector& sum, int, int) { sum = clamp(sum, splat(output.low), splat(output.high)); });
    float* values = output.values + top * output.pitch;
    each([&](Vector& sum, int row, int v) {
      store(values + v * kLanes, sum, lanes(v));
      __builtin_prefetch(values + tile.ahead_step + v * kLanes);
      if (v + 1 == kVectors && row + 1 < kRows) values += output.pitch;
    });
  }
}

template <int kRows, int kVectors>
__attribute__((flatten)) void depthwise_tile(const Tile& tile) {
  Sums<kRows, kVectors> sums(tile);
  for (int64_t tap = 0; tap < tile.segment_count; ++tap) {
    const float* const* rows = tile.rows + tap * tile.table_pitch;
    sums.add(tile.weights + tap * kPanel,
             [&](int row, int v) { return load(rows[row] + tile.group + v * kLanes, sums.lanes(v)); });
  }
  sums.finish();
}

}  // namespace
}  // namespace trivet::cpu
