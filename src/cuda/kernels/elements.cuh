// The loop IR's scalar functions, and wide accesses. NVRTC has no standard library.
#pragma once

#include "formats.cuh"

// The value as it would read back from a T.
template <class T, class Register>
__forceinline__ auto rounded(Register x) {
  T element;
  store(element, x);
  return widen(element);
}

template <class From, class To, class Register>
__forceinline__ auto reinterpreted(Register x) {
  From element;
  store(element, x);
  return widen(same_bits<To>(element));
}

__forceinline__ i64 quotient(i64 a, i64 b) { return b == 0 ? 0 : b == -1 ? i64(0 - u64(a)) : a / b; }
__forceinline__ u64 quotient(u64 a, u64 b) { return b == 0 ? 0 : a / b; }
__forceinline__ i64 leftover(i64 a, i64 b) { return b == 0 || b == -1 ? 0 : a % b; }
__forceinline__ u64 leftover(u64 a, u64 b) { return b == 0 ? 0 : a % b; }

__forceinline__ int maximum(int a, int b) { return a > b ? a : b; }
__forceinline__ int minimum(int a, int b) { return a < b ? a : b; }
__forceinline__ i64 maximum(i64 a, i64 b) { return a > b ? a : b; }
__forceinline__ i64 minimum(i64 a, i64 b) { return a < b ? a : b; }
__forceinline__ u64 maximum(u64 a, u64 b) { return a > b ? a : b; }
__forceinline__ u64 minimum(u64 a, u64 b) { return a < b ? a : b; }
__forceinline__ double maximum(double a, double b) { return a != a || a > b ? a : b; }
__forceinline__ double minimum(double a, double b) { return a != a || a < b ? a : b; }

template <class Integer>
__forceinline__ Integer shifted_left(Integer a, Integer by) {
  return u64(by) > 63 ? 0 : Integer(u64(a) << by);
}

template <class Integer>
__forceinline__ Integer shifted_right(Integer a, Integer by) {
  return u64(by) > 63 ? a >> 63 >> 1 : a >> by;
}

// For a positive divisor.
template <class Index>
__forceinline__ Index floor_div(Index a, Index b) {
  return a / b - (a % b < 0);
}

template <class Index>
__forceinline__ Index floor_mod(Index a, Index b) {
  return a % b + (a % b < 0 ? b : 0);
}

// Zero bytes if not `wanted`.
template <class T>
__forceinline__ T loaded_if(bool wanted, const T* from) {
  T element = {};
  if (wanted) element = *from;
  return element;
}

template <int Bytes>
struct WordOf {
  using Type = uint4;
};
template <>
struct WordOf<8> {
  using Type = uint2;
};
template <>
struct WordOf<4> {
  using Type = u32;
};
template <>
struct WordOf<2> {
  using Type = u16;
};

// Neighbouring elements, moved in the widest words. Their address is a multiple of their size or of 16 bytes.
template <class T, int Count>
union Vector {
  using Word = typename WordOf<sizeof(T) * Count>::Type;
  static constexpr int kWords = sizeof(T) * Count / sizeof(Word);

  Word words[kWords];
  T lanes[Count];
  u32 packed[(sizeof(T) * Count + 3) / 4];

  // Zeros if not `wanted`.
  static __forceinline__ Vector load(const T* from, bool wanted = true) {
    Vector vector = {};
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if (wanted) vector.words[i] = reinterpret_cast<const Word*>(from)[i];
    }
    return vector;
  }

  __forceinline__ void save(T* to) const {
#pragma unroll
    for (int i = 0; i < kWords; ++i) reinterpret_cast<Word*>(to)[i] = words[i];
  }
};

template <class T, class Register, int Count>
__forceinline__ void store_vector(T* to, const Register (&values)[Count]) {
  Vector<T, Count> vector;
#pragma unroll
  for (int i = 0; i < Count; ++i) store(vector.lanes[i], values[i]);
  vector.save(to);
}

// Conversions are slow, and this one does two at once.
template <int Count>
__forceinline__ void store_vector(Half* to, const float (&values)[Count]) {
  Vector<Half, Count> vector;
#pragma unroll
  for (int i = 0; i < Count / 2; ++i) vector.packed[i] = pack_halves(values[2 * i], values[2 * i + 1]);
  vector.save(to);
}
