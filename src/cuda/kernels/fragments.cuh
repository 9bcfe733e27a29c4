// How the mma kernels move operands from memory to the tensor cores, in pieces of 16 bytes.
//
// Config gives the Element, kIsTuring, and kIsRagged: whether a row may end within a piece.
#pragma once

#include "ampere.cuh"

// One piece on its way to shared memory. Turing has no cp.async, so there it waits in registers.
template <class Config>
class Copy {
 public:
  // `left` counts the bytes up to the end of the row. What is past that, or not `wanted`, becomes zeros. A piece that
  // is wanted starts within its row.
  template <bool KeepsInL1 = false>
  __forceinline__ void start(u32 to, const uint4* from, bool wanted, int left) {
    if constexpr (!Config::kIsTuring) {
      start_copy<KeepsInL1>(to, from, !wanted ? 0 : Config::kIsRagged ? min(left, 16) : 16);
    } else if (Config::kIsRagged && wanted && left < 16) {
      held_ = {};
#pragma unroll
      for (int i = 0; i < 15; ++i) {
        if (i < left) held_.lanes[i / 4] |= u32(reinterpret_cast<const u8*>(from)[i]) << i % 4 * 8;
      }
    } else {
      held_ = Vector<u32, 4>::load(reinterpret_cast<const u32*>(from), wanted);
    }
  }

  __forceinline__ void finish(u32 to) const {
    if constexpr (Config::kIsTuring) store_shared(to, held_.words[0]);
  }

  static __forceinline__ void end_batch() {
    if constexpr (!Config::kIsTuring) end_batch_of_copies();
  }

  // Until the whole block has finished all but its last `Pending` batches.
  template <int Pending>
  static __forceinline__ void wait_for_block() {
    if constexpr (!Config::kIsTuring) wait_for_copies<Pending>();
    __syncthreads();
  }

  // No copy may outlast its block.
  static __forceinline__ void drain() {
    if constexpr (!Config::kIsTuring) wait_for_copies<0>();
  }

 private:
  Vector<u32, 4> held_;
};

// 16 rows of the left operand, or 16 columns of the right one, by 32 bytes of depth.
template <class Config>
struct Fragment {
  using Element = typename Config::Element;

  // The row or column, and the byte of it, that this lane names to load().
  static __forceinline__ int left_row() { return threadIdx.x % 16; }
  static __forceinline__ int left_byte() { return threadIdx.x % 32 / 16 * 16; }
  static __forceinline__ int right_row() { return threadIdx.x % 8 + threadIdx.x % 32 / 16 * 8; }
  static __forceinline__ int right_byte() { return threadIdx.x % 16 / 8 * 16; }

  __forceinline__ void load(u32 address) { load_matrices(words, address); }

  // Apart from load(), so that it need not wait for that.
  __forceinline__ void round() {
    if constexpr (sizeof(Element) == 4) {
#pragma unroll
      for (u32& word : words) word = round_to_tf32(same_bits<float>(word));
    }
  }

  // Adds to a lane's 8 sums: 4 for each 8 columns.
  template <class Sum>
  friend __forceinline__ void multiply_add(Sum* sums, const Fragment& left, const Fragment& right) {
#pragma unroll
    for (int i = 0; i < (Config::kIsTuring ? 4 : 2); ++i) {
      if constexpr (Config::kIsTuring) {
        multiply_add_half_depth(Element(), sums + i % 2 * 4, left.words + i / 2 * 2, right.words[i % 2 * 2 + i / 2]);
      } else {
        multiply_add(Element(), sums + i * 4, left.words, right.words + i * 2);
      }
    }
  }

  u32 words[4];
};
