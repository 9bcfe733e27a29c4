// Winograd's minimal filtering, after Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks". The filter's
// transform, in cpu/tactics, holds every division.
#pragma once

#include "cpu/kernels/vector.h"

namespace trivet::cpu {
namespace {

// Along one axis. Positions are in the order 0, near, -near, far, -far, infinity; F(2) has 1 for near, and no far.
TRIVET_INLINE void to_positions(const Vector (&x)[4], Vector (&y)[4]) {
  y[0] = x[2] - x[0];
  y[1] = x[2] + x[1];
  y[2] = x[2] - x[1];
  y[3] = x[3] - x[1];
}

TRIVET_INLINE void from_positions(const Vector (&x)[4], Vector (&y)[2]) {
  y[0] = x[0] + x[1] + x[2];
  y[1] = x[1] - x[2] + x[3];
}

inline constexpr float kNear2 = kWinogradNear * kWinogradNear;
inline constexpr float kFar2 = kWinogradFar * kWinogradFar;

TRIVET_INLINE void to_positions(const Vector (&x)[6], Vector (&y)[6]) {
  const Vector near_even = x[4] - kFar2 * x[2];
  const Vector near_odd = x[3] - kFar2 * x[1];
  const Vector far_even = x[4] - kNear2 * x[2];
  const Vector far_odd = x[3] - kNear2 * x[1];
  y[0] = x[4] - (kNear2 + kFar2) * x[2] + kNear2 * kFar2 * x[0];
  y[1] = near_even + kWinogradNear * near_odd;
  y[2] = near_even - kWinogradNear * near_odd;
  y[3] = far_even + kWinogradFar * far_odd;
  y[4] = far_even - kWinogradFar * far_odd;
  y[5] = x[5] - (kNear2 + kFar2) * x[3] + kNear2 * kFar2 * x[1];
}

TRIVET_INLINE void from_positions(const Vector (&x)[6], Vector (&y)[4]) {
  const Vector near_even = x[1] + x[2];
  const Vector near_odd = x[1] - x[2];
  const Vector far_even = x[3] + x[4];
  const Vector far_odd = x[3] - x[4];
  y[0] = x[0] + near_even + far_even;
  y[1] = kWinogradNear * near_odd + kWinogradFar * far_odd;
  y[2] = kNear2 * near_even + kFar2 * far_even;
  y[3] = x[5] + kNear2 * kWinogradNear * near_odd + kFar2 * kWinogradFar * far_odd;
}

template <int kSide>
void transform_input(const float* const* pixels, int64_t begin, int64_t end, float* transformed, int64_t pitch) {
  constexpr int kPatch = kSide + 2;
  for (int64_t channel = begin; channel < end; channel += kLanes) {
    Vector columns[kPatch][kPatch];
    Vector line[kPatch];
    for (int x = 0; x < kPatch; ++x) {
      TRIVET_UNROLL for (int y = 0; y < kPatch; ++y) line[y] = load(pixels[y * kPatch + x] + channel, end - channel);
      to_positions(line, columns[x]);
    }
    for (int y = 0; y < kPatch; ++y) {
      Vector row[kPatch];
      TRIVET_UNROLL for (int x = 0; x < kPatch; ++x) line[x] = columns[x][y];
      to_positions(line, row);
      TRIVET_UNROLL for (int x = 0; x < kPatch; ++x) store(transformed + (y * kPatch + x) * pitch + channel, row[x]);
    }
  }
}

template <int kSide>
void transform_output(const float* transformed, int64_t pitch, int64_t channels, const Output& destination, int height,
                      int width, int64_t row_pixels, int64_t residual_row_pixels) {
  constexpr int kPatch = kSide + 2;
  const Output output = destination;  // A copy, which no store can alias
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    const int64_t lanes = channels - channel;
    Vector columns[kPatch][kSide];
    Vector line[kPatch];
    for (int x = 0; x < kPatch; ++x) {
      TRIVET_UNROLL for (int y = 0; y < kPatch; ++y) line[y] = load(transformed + (y * kPatch + x) * pitch + channel);
      from_positions(line, columns[x]);
    }
    const Vector bias = output.bias ? load(output.bias + channel, lanes) : Vector{};
    for (int y = 0; y < height; ++y) {
      Vector row[kSide];
      TRIVET_UNROLL for (int x = 0; x < kPatch; ++x) line[x] = columns[x][y];
      from_positions(line, row);
      TRIVET_UNROLL for (int x = 0; x < kSide; ++x) {
        if (x >= width) break;
        Vector value = row[x] + bias;
        if (output.residual)
          value += load(output.residual + (y * residual_row_pixels + x) * output.residual_pitch + channel, lanes);
        if (output.clamps) value = clamp(value, splat(output.low), splat(output.high));
        store(output.values + (y * row_pixels + x) * output.pitch + channel, value, lanes);
      }
    }
  }
}

}  // namespace
}  // namespace trivet::cpu
