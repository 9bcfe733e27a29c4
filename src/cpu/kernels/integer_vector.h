// What the 8-bit kernels need of an instruction set. A test defines TRIVET_EMULATE_VNNI to get the shapes and the
// arithmetic of AVX-512 VNNI from portable code.
#pragma once

#if defined(__SSE2__) && !defined(TRIVET_EMULATE_VNNI)
#include <emmintrin.h>
#define TRIVET_SSE2
#endif

#include "cpu/kernels/vector.h"
#include "cpu/runtime/integer_instruction_set.h"

namespace trivet::cpu {
namespace {

// Whether one instruction sums four products of bytes. Otherwise it sums two of 16 bits: the older instruction for
// bytes saturates.
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__) || defined(TRIVET_EMULATE_VNNI)
inline constexpr bool kMultipliesBytes = true;
#else
inline constexpr bool kMultipliesBytes = false;
#endif

inline constexpr int kVectorBytes = sizeof(Vector);
using Words = uint32_t __attribute__((vector_size(kVectorBytes)));  // Unsigned, so that sums wrap
using Integers = int32_t __attribute__((vector_size(kVectorBytes)));

template <class T>
TRIVET_INLINE T read(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof(value));
  return value;
}

template <class T>
TRIVET_INLINE void write(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof(value));
}

// Sign-extends `bits` bits of each lane, starting at bit `first`.
TRIVET_INLINE Words signed_field(Words x, int first, int bits) {
  return (Words)((Integers)(x << (32 - first - bits)) >> (32 - bits));
}

// The assembly keeps each sum in one register, where GCC would copy and spill the results of intrinsics.
TRIVET_INLINE void add_pairs(Words& sum, Words a, Words b) {
#if defined(__AVX512VNNI__)
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(__AVXVNNI__)
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
#elif defined(__AVX2__)
  Words products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
#elif defined(TRIVET_SSE2)
  asm("pmaddwd %2, %1\n\tpaddd %1, %0" : "+x"(sum), "+&x"(a) : "x"(b));
#else
  sum += signed_field(a, 0, 16) * signed_field(b, 0, 16) + signed_field(a, 16, 16) * signed_field(b, 16, 16);
#endif
}

enum class Dot : uint8_t { Levels, Shorts, BFloat16 };
// Products of 16-bit integers, which is what levels become without an instruction for bytes.
inline constexpr Dot kPairs = kMultipliesBytes ? Dot::Shorts : Dot::Levels;

// Only a processor that has the instruction may call this in the code for AVX-512 VNNI.
TRIVET_INLINE void add_bfloat16_pairs(Words& sum, Words a, Words b) {
#if defined(__AVX512VNNI__)
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  const Vector upper = (Vector)sum + (Vector)(a & 0xFFFF0000U) * (Vector)(b & 0xFFFF0000U);
  sum = (Words)(upper + (Vector)(a << 16) * (Vector)(b << 16));
#endif
}

// One step along the depth, which is four bytes of a packed row.
template <Dot kDot = Dot::Levels>
TRIVET_INLINE void add_step(Words& sum, Words levels, Words weights) {
  if (kDot == Dot::BFloat16) return add_bfloat16_pairs(sum, levels, weights);
  if (kDot == Dot::Shorts) return add_pairs(sum, levels, weights);
#if defined(__AVX512VNNI__)
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(levels), "v"(weights));
#elif defined(__AVXVNNI__)
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(levels), "x"(weights));
#elif defined(TRIVET_EMULATE_VNNI)
  for (int bit = 0; bit < 32; bit += 8) sum += (levels >> bit & 0xFF) * signed_field(weights, bit, 8);
#else
  add_pairs(sum, levels, weights);
#endif
}

// Bytes 2 * kPair and the next of each lane, sign-extended to 16 bits.
template <int kPair>
TRIVET_INLINE Words widen_pair(Words quads) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const Words places = Words{0, 4, 8, 12, 0, 4, 8, 12} * 0x01010101 + (0x01010000 + kPair * 0x02020202);
  return (Words)_mm256_srai_epi16(_mm256_shuffle_epi8((__m256i)quads, (__m256i)places), 8);
#else
  return (signed_field(quads, 16 * kPair, 8) & 0xFFFF) | signed_field(quads, 16 * kPair + 8, 8) << 16;
#endif
}

// These take `count` lanes, and touch no other memory.
TRIVET_INLINE Words load_words(const std::byte* from, int count) {
  if (count >= kLanes) return read<Words>(from);
#ifdef __AVX2__
  return (Words)load(reinterpret_cast<const float*>(from), count);
#else
  Words words{};
  __builtin_memcpy(&words, from, count * sizeof(uint32_t));
  return words;
#endif
}

TRIVET_INLINE void store_words(std::byte* to, Words words, int count) {
  if (count >= kLanes) return write(to, words);
#ifdef __AVX2__
  store(reinterpret_cast<float*>(to), (Vector)words, count);
#else
  __builtin_memcpy(to, &words, count * sizeof(uint32_t));
#endif
}

template <bool kSigned>
TRIVET_INLINE Words load_levels(const std::byte* from, int count) {
#if defined(__AVX512F__)
  const __m128i bytes = count >= kLanes ? read<__m128i>(from) : _mm_maskz_loadu_epi8((1U << count) - 1, from);
  return (Words)(kSigned ? _mm512_maskz_cvtepi8_epi32(0xFFFF, bytes) : _mm512_maskz_cvtepu8_epi32(0xFFFF, bytes));
#elif defined(TRIVET_SSE2)
  uint64_t bits = 0;
  if (count >= kLanes) {
    __builtin_memcpy(&bits, from, kLanes);
  } else {
    for (int i = 0; i < count; ++i) bits |= static_cast<uint64_t>(from[i]) << 8 * i;
  }
  const __m128i bytes = _mm_set_epi64x(0, static_cast<int64_t>(bits));
#ifdef __AVX2__
  return (Words)(kSigned ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
#else
  const __m128i twice = _mm_unpacklo_epi8(bytes, bytes);
  const auto repeated = (Words)_mm_unpacklo_epi16(twice, twice);
  return kSigned ? signed_field(repeated, 24, 8) : repeated >> 24;
#endif
#else
  Words levels{};
  for (int i = 0; i < kLanes && i < count; ++i) levels[i] = static_cast<uint32_t>(from[i]);
  return kSigned ? signed_field(levels, 0, 8) : levels;
#endif
}

// The lanes must be in the type's range.
template <bool kSigned>
TRIVET_INLINE void store_levels(std::byte* to, Words levels, int count) {
#if defined(__AVX512F__)
  _mm512_mask_cvtepi32_storeu_epi8(to, count >= kLanes ? 0xFFFF : (1U << count) - 1, (__m512i)levels);
#else
#if defined(TRIVET_SSE2)
  if (count >= kLanes) {
#ifdef __AVX2__
    const __m128i halves =
        _mm_packs_epi32(_mm256_castsi256_si128((__m256i)levels), _mm256_extracti128_si256((__m256i)levels, 1));
#else
    const __m128i halves = _mm_packs_epi32((__m128i)levels, (__m128i)levels);
#endif
    const __m128i bytes = kSigned ? _mm_packs_epi16(halves, halves) : _mm_packus_epi16(halves, halves);
    __builtin_memcpy(to, &bytes, kLanes);
    return;
  }
#endif
  uint32_t lanes[kLanes];
  write(lanes, levels);
  for (int i = 0; i < kLanes && i < count; ++i) to[i] = static_cast<std::byte>(lanes[i]);
#endif
}

// Four whole vectors.
template <bool kSigned>
TRIVET_INLINE void store_levels(std::byte* to, const Words (&levels)[4]) {
#if defined(__AVX512F__)
  const __m512i low = _mm512_packs_epi32((__m512i)levels[0], (__m512i)levels[1]);
  const __m512i high = _mm512_packs_epi32((__m512i)levels[2], (__m512i)levels[3]);
  const __m512i bytes = kSigned ? _mm512_packs_epi16(low, high) : _mm512_packus_epi16(low, high);
  const Words order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  write(to, _mm512_maskz_permutexvar_epi32(0xFFFF, (__m512i)order, bytes));
#elif defined(__AVX2__)
  const __m256i low = _mm256_packs_epi32((__m256i)levels[0], (__m256i)levels[1]);
  const __m256i high = _mm256_packs_epi32((__m256i)levels[2], (__m256i)levels[3]);
  const __m256i bytes = kSigned ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high);
  write(to, _mm256_permutevar8x32_epi32(bytes, (__m256i)Words{0, 4, 1, 5, 2, 6, 3, 7}));
#else
  TRIVET_UNROLL for (int v = 0; v < 4; ++v) store_levels<kSigned>(to + v * kLanes, levels[v], kLanes);
#endif
}

TRIVET_INLINE Vector to_float(Words x) { return __builtin_convertvector((Integers)x, Vector); }

// Ties to even.
TRIVET_INLINE Vector rounded(Vector x) {
#if defined(__AVX512F__)
  return _mm512_maskz_roundscale_ps(0xFFFF, x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(__AVX2__)
  return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#else
  const Words sign = (Words)x & 0x80000000U;
  const auto magnitude = (Vector)((Words)x ^ sign);
  return magnitude < 0x1p23F ? (Vector)((Words)(magnitude + 0x1p23F - 0x1p23F) | sign) : x;
#endif
}

// x + y, but on a multiplier: AMD's adders are busy enough with conversions and comparisons.
TRIVET_INLINE Vector plus(Vector x, Vector y) {
#if defined(__AVX512F__)
  Vector one = splat(1);
  keep_in_register(one);
  return _mm512_fmadd_ps(x, one, y);
#else
  return x + y;
#endif
}

// It rounds once or twice, whichever is faster, but alike in every tile: a blend is proved on only one.
TRIVET_INLINE Vector multiply_add(Vector x, Vector y, Vector addend) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(x, y, addend);
#else
  return x * y + addend;
#endif
}

// NaN becomes `low`.
TRIVET_INLINE Vector within(Vector x, Vector low, Vector high) {
#if defined(__AVX512F__)
  return _mm512_maskz_min_ps(0xFFFF, _mm512_maskz_max_ps(0xFFFF, x, low), high);
#elif defined(__AVX2__)
  return _mm256_min_ps(_mm256_max_ps(x, low), high);
#else
  x = x > low ? x : low;
  return x < high ? x : high;
#endif
}

// As loop::Op::Saturate.
template <bool kSigned>
TRIVET_INLINE Words saturated(Vector x) {
  if (kSigned) x = x == x ? x : Vector{};  // NOLINT(misc-redundant-expression): false for NaN
  x = within(x, splat(kSigned ? -128 : 0), splat(kSigned ? 127 : 255));
#if defined(__AVX512F__)
  return (Words)_mm512_maskz_cvtps_epi32(0xFFFF, x);
#elif defined(__AVX2__)
  return (Words)_mm256_cvtps_epi32(x);
#else
  return (Words)(x + 0x1.8p23F) - (Words)splat(0x1.8p23F);  // Its last place is worth 1.
#endif
}

// For store_levels() of four vectors, which saturates by itself. What is too low, or NaN, becomes the least integer.
template <bool kSigned>
TRIVET_INLINE Words nearly_saturated(Vector x) {
#if defined(__AVX512F__)
  if (!kSigned) return (Words)_mm512_maskz_cvtps_epi32(0xFFFF, _mm512_maskz_min_ps(0xFFFF, splat(255), x));
#endif
  return saturated<kSigned>(x);
}

}  // namespace
}  // namespace trivet::cpu
