// How the tuned kernels keep tiles in shared memory.
#pragma once

#include "hopper.cuh"

// A position in a ring of buffers, and the parity of the lap.
template <int Size>
struct Ring {
  int index = 0, lap = 0;

  __forceinline__ void advance() {
    if (++index == Size) index = 0, lap ^= 1;
  }
  __forceinline__ void skip(u32 count) {
    count += index;
    index = count % Size, lap ^= count / Size & 1;
  }
};

// The copy engine moves a tile as boxes whose rows are 32, 64 or 128 bytes.
template <class T, int Rows, int Columns>
struct Tile {
  static constexpr int kRowBytes = Columns * sizeof(T), kBytes = Rows * kRowBytes;
  static constexpr int kBoxRowBytes = kRowBytes % 128 == 0 ? 128 : kRowBytes % 64 == 0 ? 64 : 32;
  static constexpr int kBoxColumns = kBoxRowBytes / sizeof(T), kBoxes = Columns / kBoxColumns;
  static constexpr int kBoxBytes = Rows * kBoxRowBytes;

  // `span` counts 32 columns.
  static __forceinline__ T* at(char* tile, int row, int span, int column_in_span) {
    const int column = span * 32 % kBoxColumns + column_in_span;
    return reinterpret_cast<T*>(tile + span * 32 / kBoxColumns * kBoxBytes +
                                swizzled<kBoxRowBytes>(row * kBoxRowBytes + column * sizeof(T)));
  }
};
