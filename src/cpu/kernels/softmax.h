#pragma once

#include "cpu/kernels/functions.h"

namespace trivet::cpu {
namespace {

inline void weigh_scores(const float* scores, float* weights, int64_t keys, SoftmaxRow& row, float* sums,
                         int64_t features) {
  constexpr float kNever = -__builtin_inff();
  const auto larger = [](Vector x, Vector y) { return x > y ? x : y; };
  Vector lanes = splat(row.largest), others = lanes;
  int64_t at = 0;
  for (; at + 2 * kLanes <= keys; at += 2 * kLanes) {
    lanes = larger(load(scores + at), lanes);
    others = larger(load(scores + at + kLanes), others);
  }
  if (at < keys) lanes = larger(load(scores + at), lanes);
  const float largest = fold_lanes(larger(lanes, others), larger);

  const float origin = largest == kNever ? 0 : largest;
  if (largest != row.largest && row.largest != kNever) {
    const Vector shrink = small_exponential(splat(row.largest - origin));
    for (int64_t i = 0; i < features; i += kLanes) store(sums + i, load(sums + i) * shrink);
    row.total *= shrink[0];
  }
  row.largest = largest;

  Vector totals{};
  for (int64_t key = 0; key < keys; key += kLanes) {
    const Vector weight = small_exponential(load(scores + key) - origin);
    store(weights + key, weight);
    totals += weight;
  }
  row.total += fold_lanes(totals, [](Vector x, Vector y) { return x + y; });
}

}  // namespace
}  // namespace trivet::cpu
