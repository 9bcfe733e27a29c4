// Functions of whole vectors, each to a few units of the last place. The polynomials are minimax fits.
#pragma once

#include "cpu/kernels/integer_vector.h"

namespace trivet::cpu {
namespace {

// The highest power's coefficient comes first.
TRIVET_INLINE Vector polynomial(Vector x, float first, auto... others) {
  Vector sum = splat(first);
  ((sum = sum * x + others), ...);
  return sum;
}

TRIVET_INLINE Vector magnitude(Vector x) { return (Vector)((Words)x & 0x7FFFFFFFU); }
TRIVET_INLINE Vector with_sign(Vector positive, Vector sign) {
  return (Vector)((Words)positive | ((Words)sign & 0x80000000U));
}

// For x from -105 to 89. Unless `kAnySize`, the result must be normal.
template <bool kAnySize>
TRIVET_INLINE Vector bounded_exponential(Vector x) {
  constexpr float kRounder = 0x1.8p23F + 127;  // Adding it leaves an exponent's field in the low bits.
  const Vector shifted = x * 1.44269504F + kRounder;
  const Vector n = shifted - kRounder;
  const Vector r = x - n * 0.693359375F + n * 2.12194440e-4F;  // x - n ln 2, with an exact first product
  const Vector series = polynomial(r, 8.31250894e-3F, 4.18902760e-2F, 1.66671151e-1F, 4.99992307e-1F, 1.0F, 1.0F);
#ifdef __AVX512F__
  return _mm512_maskz_scalef_ps(0xFFFF, series, n);
#else
  if (!kAnySize) return series * (Vector)((Words)shifted << 23);
  const Words exponents = (Words)shifted - (Words)splat(kRounder) + 254;
  return series * (Vector)(exponents / 2 << 23) * (Vector)((exponents - exponents / 2) << 23);
#endif
}

TRIVET_INLINE Vector exponential(Vector x) { return bounded_exponential<true>(clamp(x, splat(-105), splat(89))); }

// For x <= 0. It gives 0 from -80 down, so that products with it stay normal, and fast.
TRIVET_INLINE Vector small_exponential(Vector x) { return x < -80.0F ? Vector{} : bounded_exponential<false>(x); }

// 1 + exp(-x)
TRIVET_INLINE Vector inverse_sigmoid(Vector x) {
  return 1.0F + bounded_exponential<true>(clamp(-x, splat(-20), splat(89)));
}

// An odd function that rounds to 1 from `limit` on, and is a * above(a * a) / below(a * a) before it.
TRIVET_INLINE Vector odd_ratio(Vector x, float limit, auto above, auto below) {
  const Vector a = magnitude(x);
  const Vector ratio = a * above(a * a) / below(a * a);
  const Vector one = splat(1);
  return with_sign(a >= limit ? one : (one < ratio ? one : ratio), x);
}

TRIVET_INLINE Vector error_function(Vector x) {
  const auto above = [](Vector t) {
    return polynomial(t, 2.05008587e-6F, 2.84883427e-4F, 3.76563985e-3F, 5.27487956e-2F, 1.90406978e-1F, 1.12837911F);
  };
  const auto below = [](Vector t) {
    return polynomial(t, 3.80917372e-5F, 1.16254145e-3F, 1.49692623e-2F, 1.14109322e-1F, 5.02076507e-1F, 1.0F);
  };
  return odd_ratio(x, 3.92F, above, below);
}

TRIVET_INLINE Vector hyperbolic_tangent(Vector x) {
  const auto above = [](Vector t) {
    return polynomial(t, 1.33191058e-8F, 2.05835095e-5F, 3.49403638e-3F, 1.33797199e-1F, 1.0F);
  };
  const auto below = [](Vector t) {
    return polynomial(t, 7.76203422e-7F, 3.28309572e-4F, 2.58710794e-2F, 4.67130333e-1F, 1.0F);
  };
  return odd_ratio(x, 9.02F, above, below);
}

TRIVET_INLINE Vector square_root(Vector x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xFFFF, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#else
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
#endif
}

// Of floats or of vectors. As in the loop IR, an extreme is NaN if either side is.
template <Folding kFolding, class T>
TRIVET_INLINE T folded(T x, T y) {
  // NOLINTBEGIN(misc-redundant-expression): NaN is not equal to itself.
  if (kFolding == Folding::Min) return x != x ? x : (x < y ? x : y);
  if (kFolding == Folding::Max) return x != x ? x : (x > y ? x : y);
  // NOLINTEND(misc-redundant-expression)
  return x + y;
}

template <Folding kFolding>
inline constexpr float kIdentity = kFolding == Folding::Add
                                       ? 0
                                       : (kFolding == Folding::Min ? __builtin_inff() : -__builtin_inff());

TRIVET_INLINE Vector shuffled(Vector x, Integers lanes) {
#ifdef __clang__
  Vector result{};
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = x[lanes[lane]];
  return result;
#else
  return __builtin_shuffle(x, lanes);
#endif
}

// Folds the upper half into the lower, again and again.
template <int kCount = kLanes>
TRIVET_INLINE float fold_lanes(Vector x, auto fold) {
  if constexpr (kCount == 1) {
    return x[0];
  } else {
    const Integers partners = __builtin_convertvector(lane_numbers(), Integers) ^ kCount / 2;
    return fold_lanes<kCount / 2>(fold(x, shuffled(x, partners)), fold);
  }
}

}  // namespace
}  // namespace trivet::cpu
