#pragma once

#include "cpu/kernels/functions.h"

namespace trivet::cpu {
namespace {

inline constexpr float kNever = -__builtin_inff();

TRIVET_INLINE float largest_score(const float* scores, int64_t keys, float so_far) {
  const auto larger = [](Vector x, Vector y) { return x > y ? x : y; };
  Vector lanes = splat(so_far), others = lanes;
  int64_t at = 0;
  for (; at + 2 * kLanes <= keys; at += 2 * kLanes) {
    lanes = larger(load(scores + at), lanes);
    others = larger(load(scores + at + kLanes), others);
  }
  if (at < keys) lanes = larger(load(scores + at), lanes);
  return fold_lanes(larger(lanes, others), larger);
}

// The rows' largest scores are all found first, so that no row waits for its own.
inline void weigh_scores(const ScoreBand& given) {
  const ScoreBand band = given;  // A copy, which no store can alias
  for (int64_t i = 0; i < band.rows; ++i) {
    SoftmaxRow& row = band.softmax[i];
    const float largest = largest_score(band.scores + i * band.pitch, band.keys, row.largest);
    if (row.largest != kNever && largest != row.largest) {
      const Vector shrink = small_exponential(splat(row.largest - largest));
      float* sums = band.sums + i * band.features;
      for (int64_t at = 0; at < band.features; at += kLanes) store(sums + at, load(sums + at) * shrink);
      row.total *= shrink[0];
    }
    row.largest = largest;
  }
  for (int64_t i = 0; i < band.rows; ++i) {
    SoftmaxRow& row = band.softmax[i];
    float* scores = band.scores + i * band.pitch;
    const float origin = row.largest == kNever ? 0 : row.largest;
    Vector totals{};
    for (int64_t key = 0; key < band.keys; key += kLanes) {
      const Vector weight = small_exponential(load(scores + key) - origin);
      store(scores + key, weight);
      totals += weight;
    }
    row.total += fold_lanes(totals, [](Vector x, Vector y) { return x + y; });
  }
}

}  // namespace
}  // namespace trivet::cpu
