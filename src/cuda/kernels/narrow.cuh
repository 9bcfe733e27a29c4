// Quick ways to and from the types of quantised models, for the GPUs that have instructions for them.
#pragma once

#include "elements.cuh"

using E4M3 = NarrowFloat<u8, 4, 3, 7, kNanAtTop>;
using BFloat16 = NarrowFloat<u16, 8, 7, 127, kIeee>;

// For an Int8 or a UInt8. Converting a byte runs at an eighth of the rate of adding, so it goes through the mantissa.
__forceinline__ float byte_to_float(i64 level) { return same_bits<float>(0x4B400000 + int(level)) - 0x1.8p23f; }

// The loop IR's Saturate.
template <class T>
__forceinline__ auto saturated(float x) {
  if constexpr (T(-1) < 0) {
#ifdef __CUDA_ARCH__
    int level;
    asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(level) : "f"(x));
    return i64(T(level));
#else
    return i64(x != x ? 0 : rintf(minimum(maximum(x, -128.0f), 127.0f)));
#endif
  } else {
#ifdef __CUDA_ARCH__
    int level;
    asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(level) : "f"(x));
    return i64(T(level));
#else
    return i64(x != x ? 0 : rintf(minimum(maximum(x, 0.0f), 255.0f)));
#endif
  }
}

#if __CUDA_ARCH__ >= 890
__forceinline__ u16 pack_e4m3(float first, float second) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
  return pair;
}
#else
__forceinline__ u16 pack_e4m3(float first, float second) {
  const auto encode = [](float x) { return E4M3::encode(minimum(maximum(x, -448.0f), 448.0f)); };
  return u16(encode(first) | encode(second) << 8);
}
#endif

template <>
__forceinline__ auto saturated<E4M3>(float x) {
  return widen(E4M3{u8(pack_e4m3(x, 0))});
}

// Four saturated values in one word, the first in the lowest byte. On Hopper that takes two instructions.
template <class T>
__forceinline__ u32 pack_saturated(const float* x) {
  u32 word = 0;
#ifdef __CUDA_ARCH__
#pragma unroll
  for (int i = 2; i >= 0; i -= 2) {
    const int first = __float2int_rn(x[i]), second = __float2int_rn(x[i + 1]);
    if constexpr (T(-1) < 0) {
      asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(second), "r"(first));
    } else {
      asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(second), "r"(first));
    }
  }
#else
  for (int i = 0; i < 4; ++i) word |= u32(u8(saturated<T>(x[i]))) << 8 * i;
#endif
  return word;
}
template <>
__forceinline__ u32 pack_saturated<E4M3>(const float* x) {
  return pack_e4m3(x[0], x[1]) | u32(pack_e4m3(x[2], x[3])) << 16;
}

// As store_vector of the saturated values. Count is a multiple of 4.
template <class T, int Count>
__forceinline__ void store_saturated(T* to, const float (&values)[Count]) {
  Vector<T, Count> vector;
#pragma unroll
  for (int i = 0; i < Count / 4; ++i) vector.packed[i] = pack_saturated<T>(values + 4 * i);
  vector.save(to);
}

#if __CUDA_ARCH__ >= 800
template <int Count>
__forceinline__ void store_vector(BFloat16* to, const float (&values)[Count]) {
  Vector<BFloat16, Count> vector;
#pragma unroll
  for (int i = 0; i < Count / 2; ++i) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(vector.packed[i]) : "f"(values[2 * i + 1]), "f"(values[2 * i]));
  }
  vector.save(to);
}
#endif
