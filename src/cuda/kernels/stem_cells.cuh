// Two ways in which a warpgroup of pooled_patches.cuh gets the cells under its patch into shared memory.
//
// Each has request(), which is called once the last patch has been multiplied, and await(). A corner is that of the
// convolution's results, and may lie in the pool's padding. step() moves the descriptor to 32 bytes of depth, for the
// first or the second column of the pool's windows; its 64 rows are every second cell of every second line.
#pragma once

#include "hopper.cuh"
#include "pixels.cuh"

// From memory, by the copy engine.
template <class Config>
struct CopiedCells {
  static constexpr int kBoxes = Config::kBoxes, kRowBytes = Config::kRowBytes;
  // A patch has the boxes of its windows' first columns, and then those of their second.
  static constexpr int kLineBytes = 8 * kRowBytes, kBoxBytes = (15 + Config::kTaps) * kLineBytes;
  static constexpr int kBoxPitch = (kBoxBytes + 1023) / 1024 * 1024, kBytes = 2 * kBoxes * kBoxPitch;

  // Each has every second pixel, from the first or the second on.
  const TensorMap* columns[2];

  __forceinline__ void prepare(char* /*patch*/) const {
    if (threadIdx.x == 0) prefetch(*columns[0]), prefetch(*columns[1]);
  }

  __forceinline__ void request(char* patch, const Pixel& corner, Barrier full) const {
    if (threadIdx.x % 128 != 0) return;
    full.arrive_expecting(2 * kBoxes * kBoxBytes);
#pragma unroll
    for (int i = 0; i < 2 * kBoxes; ++i) {
      const int column = i / kBoxes, box = i % kBoxes;
      load_box(u32(__cvta_generic_to_shared(patch)) + i * kBoxPitch, *columns[column],
               box * kRowBytes / Config::kElementBytes, corner.x + column >> 1, corner.y, corner.image, full);
    }
  }

  __forceinline__ void await(char* /*patch*/, const Pixel& /*corner*/, Barrier full, int lap) const { full.wait(lap); }

  static __forceinline__ u64 descriptor(u32 patch) { return matrix_descriptor<kRowBytes, 2 * kLineBytes>(patch); }
  static __forceinline__ u64 step(int column, int line, int byte) {
    return ((column * kBoxes + byte / kRowBytes) * kBoxPitch + line * kLineBytes + byte % kRowBytes) / 16;
  }
};

// From the model's input, by the loop that would have stored them. Conversion makes one piece of 16 bytes.
//
// Without a swizzle, wgmma reads 8 rows' pieces from 128 bytes in a row, wherever those start. So a line has a plane
// for each piece of two cells, and the taps share them. Two more planes serve as the second piece of a step: the first
// one again, moved by two cells, and zeros for the end of the depth.
template <class Config, class Conversion>
struct ComputedCells {
  static constexpr int kPieces = Config::kCellPieces, kDepthPieces = kPieces * Config::kTapsAcross;
  static constexpr int kLines = 15 + Config::kTaps, kAcross = 15 + Config::kTapsAcross;
  static constexpr int kMovedPlane = 2 * kPieces, kZeroPlane = kMovedPlane + 1;
  static constexpr int kPlaneBytes = (kAcross + 1) / 2 * 16;
  static constexpr int kLineBytes = (kMovedPlane + kPieces % 2 + kDepthPieces % 2) * kPlaneBytes;
  static constexpr int kBytes = (kLines * kLineBytes + 127) / 128 * 128;

  int lines, width;  // In cells
  Conversion conversion;

  __forceinline__ void prepare(char* patch) const {
    for (int at = threadIdx.x % 128 * 16; kDepthPieces % 2 != 0 && at < kBytes; at += 128 * 16) {
      *reinterpret_cast<uint4*>(patch + at) = {};
    }
  }

  __forceinline__ void request(char* /*patch*/, const Pixel& /*corner*/, Barrier /*full*/) const {}

  __forceinline__ void await(char* patch, const Pixel& corner, Barrier /*full*/, int /*lap*/) const {
    constexpr int kCells = kLines * kAcross, kRounds = (kCells + 127) / 128;
    using Element = typename Conversion::Element;
    // All loads come before any store, so that they wait for memory together.
    Vector<Element, 16 / sizeof(Element)> pieces[kRounds][kPieces];
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int cell = min(round * 128 + int(threadIdx.x % 128), kCells - 1);
      // Only results that the pool leaves out read cells beyond the edges.
      const int y = min(max(corner.y + cell / kAcross, 0), lines - 1);
      const int x = min(max(corner.x + cell % kAcross, 0), width - 1);
#pragma unroll
      for (int i = 0; i < kPieces; ++i) conversion(corner.image, y, x, i, pieces[round][i].lanes);
    }
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int cell = round * 128 + threadIdx.x % 128, x = cell % kAcross;
      if (cell >= kCells) break;
      char* const pair = patch + cell / kAcross * kLineBytes + x / 2 * 16;
#pragma unroll
      for (int i = 0; i < kPieces; ++i) {
        *reinterpret_cast<uint4*>(pair + (x % 2 * kPieces + i) * kPlaneBytes) = pieces[round][i].words[0];
      }
      if (kPieces % 2 != 0 && x % 2 == 0 && x > 0) {
        *reinterpret_cast<uint4*>(pair + kMovedPlane * kPlaneBytes - 16) = pieces[round][0].words[0];
      }
    }
    show_to_copy_engine();
    synchronize_warpgroup(threadIdx.x / 128);
  }

  static __forceinline__ u64 descriptor(u32 patch) { return unswizzled_descriptor(patch, 2 * kLineBytes); }
  static __forceinline__ u64 step(int column, int line, int byte) {
    const int piece = column * kPieces + byte / 16;
    const int first = piece % kMovedPlane * kPlaneBytes + piece / kMovedPlane * 16;
    const int to_second = byte / 16 + 1 < kDepthPieces ? kPlaneBytes : kZeroPlane * kPlaneBytes - first;
    return (line * kLineBytes + first) / 16 + second_piece_after(to_second);
  }
};
