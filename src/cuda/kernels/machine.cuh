// The few instructions that generated loop kernels need. Tests replace this file to run those kernels on the host.
#pragma once

__forceinline__ float half_bits_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

#if __CUDA_ARCH__ >= 890
__forceinline__ float e4m3_bits_to_float(unsigned short bits) {
  unsigned halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(bits));
  return half_bits_to_float(halves);
}
#endif

// Two FP16 values in one word, the first in the low half.
__forceinline__ unsigned pack_halves(float first, float second) {
  unsigned word;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
#else
  asm("{ .reg .f16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; mov.b32 %0, {low, high}; }"
      : "=r"(word)
      : "f"(first), "f"(second));
#endif
  return word;
}

// NaN if either is, unlike fmaxf and fminf.
__forceinline__ float maximum(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || a > b ? a : b;
#endif
}

__forceinline__ float minimum(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || a < b ? a : b;
#endif
}

// With dependent launch a kernel starts while earlier ones still run. Until this returns it may read constants only,
// and write nothing: the arena's memory may still be theirs. Every kernel must call it, so that waits are transitive.
__forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The value of the member whose number differs by the bit `distance`, in a team of Size threads that all call this.
// They are Spacing apart in one warp.
template <int Size, int Spacing, class T>
__forceinline__ T from_teammate(T value, int distance) {
  unsigned team = 0;
#pragma unroll
  for (int member = 0; member < Size; ++member) team |= 1u << member * Spacing;
  const unsigned first = threadIdx.x % 32 & ~((Size - 1) * Spacing);
  return __shfl_xor_sync(team << first, value, distance * Spacing);
}

// Folds the values of a team of neighbours: part of a warp, or a whole block. All its members get the same bits.
// Each Fold has shared memory of its own, so a kernel may use one just once.
template <int Size, class T, class Fold>
__forceinline__ T across_team(T value, Fold fold) {
  constexpr int kInWarp = Size < 32 ? Size : 32;
#pragma unroll
  for (int distance = kInWarp / 2; distance > 0; distance /= 2) {
    const T other = from_teammate<kInWarp, 1>(value, distance);
    value = fold(value, other);
  }
  if constexpr (Size > 32) {
    __shared__ T parts[Size / 32];
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = value;
    __syncthreads();
    value = parts[0];
#pragma unroll
    for (int warp = 1; warp < Size / 32; ++warp) value = fold(value, parts[warp]);
  }
  return value;
}

// Into the L2 cache, which is safe before wait_for_earlier_kernels.
__forceinline__ void prefetch_to_cache(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }
