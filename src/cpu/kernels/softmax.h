#pragma once

#include "cpu/kernels/vector.h"

namespace trivet::cpu {
namespace {

// For x <= 0, to two units of the last place. It gives 0 from -80 down, so that products with it stay normal, and fast.
TRIVET_INLINE Vector exponential(Vector x) {
  using Bits = uint32_t __attribute__((vector_size(sizeof(Vector))));
  constexpr float kRounder = 0x1.8p23F + 127;  // Adding it leaves an exponent's field in the low bits.
  const Vector shifted = x * 1.44269504F + kRounder;
  const Vector n = shifted - kRounder;
  const Vector r = x - n * 0.693359375F + n * 2.12194440e-4F;  // x - n ln 2, with an exact first product
  const Vector series =
      ((((r * (1.0F / 5040) + 1.0F / 720) * r + 1.0F / 120) * r + 1.0F / 24) * r + 1.0F / 6) * r + 0.5F;
  const auto power = __builtin_bit_cast(Vector, __builtin_bit_cast(Bits, shifted) << 23);
  return x < -80.0F ? Vector{} : (series * r * r + r + 1.0F) * power;
}

inline void weigh_scores(const float* scores, float* weights, int64_t keys, SoftmaxRow& row, float* sums,
                         int64_t features) {
  constexpr float kNever = -__builtin_inff();
  Vector lanes = splat(row.largest);
  for (int64_t key = 0; key < keys; key += kLanes) {
    const Vector next = load(scores + key);
    lanes = next > lanes ? next : lanes;
  }
  float largest = kNever;
  TRIVET_UNROLL for (int lane = 0; lane < kLanes; ++lane) largest = lanes[lane] > largest ? lanes[lane] : largest;

  const float origin = largest == kNever ? 0 : largest;
  if (largest != row.largest && row.largest != kNever) {
    const Vector shrink = exponential(splat(row.largest - origin));
    for (int64_t i = 0; i < features; i += kLanes) store(sums + i, load(sums + i) * shrink);
    row.total *= shrink[0];
  }
  row.largest = largest;

  Vector totals{};
  for (int64_t key = 0; key < keys; key += kLanes) {
    const Vector weight = exponential(load(scores + key) - origin);
    store(weights + key, weight);
    totals += weight;
  }
  float total = 0;
  TRIVET_UNROLL for (int lane = 0; lane < kLanes; ++lane) total += totals[lane];
  row.total += total;
}

}  // namespace
}  // namespace trivet::cpu
