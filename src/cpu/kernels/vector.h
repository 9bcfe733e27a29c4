// The widest vector that the compiler's flags allow. Everything in this folder has internal linkage and uses nothing
// from the standard library, so that no code for one instruction set is linked into another's.
#pragma once

#include <cstdint>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "cpu/runtime/instruction_set.h"

#define TRIVET_INLINE __attribute__((always_inline)) inline
// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define TRIVET_UNROLL _Pragma("GCC unroll 8")

namespace trivet::cpu {
namespace {

// A tile's sums take three quarters of the registers.
#if defined(__AVX512F__) || defined(TRIVET_EMULATE_VNNI)
inline constexpr int kLanes = 16;
inline constexpr int kTileVectors = 4;
#elif defined(__AVX2__)
inline constexpr int kLanes = 8;
inline constexpr int kTileVectors = 2;
#elif defined(__aarch64__)
inline constexpr int kLanes = 4;
inline constexpr int kTileVectors = 4;
#else
inline constexpr int kLanes = 4;
inline constexpr int kTileVectors = 2;
#endif

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

TRIVET_INLINE Vector splat(float value) { return value - Vector{}; }

TRIVET_INLINE Vector load(const float* from) {
  Vector vector;
  __builtin_memcpy(&vector, from, sizeof(vector));
  return vector;
}

TRIVET_INLINE void store(float* to, Vector vector) { __builtin_memcpy(to, &vector, sizeof(vector)); }

// These two touch only the first `count` lanes in memory.
TRIVET_INLINE Vector load(const float* from, int64_t count) {
  if (__builtin_expect(count >= kLanes, 1)) return load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1U << count) - 1, from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, (__m256i)(Vector{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<float>(count)));
#else
  return Vector{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

TRIVET_INLINE void store(float* to, Vector vector, int64_t count) {
  if (__builtin_expect(count >= kLanes, 1)) return store(to, vector);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1U << count) - 1, vector);
#elif defined(__AVX2__)
  _mm256_maskstore_ps(to, (__m256i)(Vector{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<float>(count)), vector);
#else
  to[0] = vector[0];
  if (count > 1) to[1] = vector[1];
  if (count > 2) to[2] = vector[2];
#endif
}

TRIVET_INLINE Vector lane_numbers() {
  static constexpr float kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kNumbers);
}

// Or GCC would read its memory again for each use.
TRIVET_INLINE void keep_in_register([[maybe_unused]] Vector& x) {
#ifdef __AVX2__
  asm("" : "+v"(x));
#endif
}

// A NaN in `x` stays.
TRIVET_INLINE Vector clamp(Vector x, Vector low, Vector high) {
#if defined(__AVX512F__)
  return _mm512_maskz_min_ps(0xFFFF, high, _mm512_maskz_max_ps(0xFFFF, low, x));
#elif defined(__AVX2__)
  return _mm256_min_ps(high, _mm256_max_ps(low, x));
#else
  x = low > x ? low : x;
  return high < x ? high : x;
#endif
}

}  // namespace
}  // namespace trivet::cpu
