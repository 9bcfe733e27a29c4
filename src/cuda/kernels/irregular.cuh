// What the kernels for graph/irregular.h share. Each takes its sizes as arguments, and is right for any number of
// blocks.
#pragma once

#include "narrow.cuh"

// None of them has anything to do before the earlier kernels have finished.
__forceinline__ void take_turn() {
  let_next_kernel_start();
  wait_for_earlier_kernels();
}

__forceinline__ i64 divide_up(i64 a, i64 b) { return (a + b - 1) / b; }
__forceinline__ i64 lesser(i64 a, i64 b) { return a < b ? a : b; }
__forceinline__ i64 greater(i64 a, i64 b) { return a > b ? a : b; }

__forceinline__ i64 thread_in_grid() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
__forceinline__ i64 threads_in_grid() { return i64(gridDim.x) * blockDim.x; }

// Integers are added and multiplied as u64, so that they wrap.
struct Add {
  static constexpr double kIdentity = -0.0;
  template <class T>
  static __forceinline__ T apply(T a, T b) {
    return a + b;
  }
};

struct Mul {
  static constexpr double kIdentity = 1;
  template <class T>
  static __forceinline__ T apply(T a, T b) {
    return a * b;
  }
};

struct Min {
  template <class T>
  static __forceinline__ T apply(T a, T b) {
    return a != a || a < b ? a : b;
  }
};

struct Max {
  template <class T>
  static __forceinline__ T apply(T a, T b) {
    return a != a || a > b ? a : b;
  }
};
