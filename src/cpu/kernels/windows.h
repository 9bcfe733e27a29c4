// Depthwise convolutions and pools, a line of the result at a time.
#pragma once

#include "cpu/kernels/functions.h"

namespace trivet::cpu {
namespace {

// Neighbouring results share most of their taps, so a tile is a run of pixels by one vector of channels.
inline constexpr int kRunPixels = 7;

template <int kTaps, int kStride, bool kWhole>
TRIVET_INLINE void depthwise_run(const WindowLine& line, const Output& output, int64_t x, int64_t channel,
                                 uint32_t inside) {
  constexpr int kSpan = (kRunPixels - 1) * kStride + kTaps;
  const int64_t lanes = kWhole ? kLanes : line.channels - channel;
  Vector sums[kRunPixels];
  const Vector bias = output.bias ? load(output.bias + channel, lanes) : Vector{};
  TRIVET_UNROLL for (Vector& sum : sums) sum = bias;

  const int64_t pitch = line.pitch;
  const float* weights = line.weights + channel / kPanel * line.panel_pitch + channel % kPanel;
  int64_t start = (x * kStride - line.pad_before) * pitch + channel;
  for (int64_t down = 0; down < line.lines; ++down, weights += kTaps * kPanel, start += line.line_pitch) {
    Vector taps[kTaps];
    TRIVET_UNROLL for (int tap = 0; tap < kTaps; ++tap) taps[tap] = load(weights + tap * kPanel);
    int64_t at = start;
    _Pragma("GCC unroll 24") for (int i = 0; i < kSpan; ++i, at += pitch) {
      if (__builtin_expect((inside >> i & 1U) == 0, 0)) continue;
      Vector pixel = load(line.first + at, lanes);
      keep_in_register(pixel);
      TRIVET_UNROLL for (int tap = 0; tap < kTaps; ++tap) {
        const int own = (i - tap) / kStride;
        if (i >= tap && (i - tap) % kStride == 0 && own < kRunPixels) sums[own] += pixel * taps[tap];
      }
    }
  }
  const int64_t pixels = line.width - x;
  TRIVET_UNROLL for (int i = 0; i < kRunPixels; ++i) {
    if (i >= pixels) break;
    if (output.residual) sums[i] += load(output.residual + (x + i) * output.residual_pitch + channel, lanes);
    if (output.clamps) sums[i] = clamp(sums[i], splat(output.low), splat(output.high));
    store(output.values + (x + i) * output.pitch + channel, sums[i], lanes);
  }
}

template <int kTaps, int kStride>
__attribute__((flatten)) void depthwise_line(const WindowLine& given) {
  constexpr int kSpan = (kRunPixels - 1) * kStride + kTaps;
  const WindowLine line = given;  // A copy, which no store can alias
  for (int64_t x = 0; x < line.width; x += kRunPixels) {
    const int64_t left = x * kStride - line.pad_before;
    const auto before = [](int64_t count) { return (1U << (count < 0 ? 0 : (count > kSpan ? kSpan : count))) - 1; };
    const uint32_t inside = before(line.extent - left) & ~before(-left);
    int64_t channel = 0;
    for (; channel + kLanes <= line.channels; channel += kLanes) {
      depthwise_run<kTaps, kStride, true>(line, line.output, x, channel, inside);
    }
    if (channel < line.channels) depthwise_run<kTaps, kStride, false>(line, line.output, x, channel, inside);
  }
}

template <Folding kFolding, int kVectors>
TRIVET_INLINE void pool_pixel(const WindowLine& line, int64_t start, int64_t taps, float* to, int64_t lanes) {
  Vector totals[kVectors];
  TRIVET_UNROLL for (Vector& total : totals) total = splat(kIdentity<kFolding>);
  const int64_t step = line.dilation * line.pitch;
  for (int64_t down = 0; down < line.lines; ++down, start += line.line_pitch) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) {
        totals[v] = folded<kFolding>(load(line.first + start + tap * step + v * kLanes, lanes), totals[v]);
      }
    }
  }
  TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) store(to + v * kLanes, totals[v], lanes);
}

template <Folding kFolding>
__attribute__((flatten)) void pool_line(const WindowLine& given) {
  const WindowLine line = given;
  for (int64_t x = 0; x < line.width; ++x) {
    int64_t left = x * line.stride - line.pad_before;
    int64_t taps = line.taps;
    if (left + (taps - 1) * line.dilation >= line.extent) {
      taps = left >= line.extent ? 0 : (line.extent - left - 1) / line.dilation + 1;
    }
    if (left < 0) {
      const int64_t skipped = (-left - 1) / line.dilation + 1;
      left += skipped * line.dilation;
      taps -= skipped;
    }
    float* to = line.output.values + x * line.output.pitch;
    int64_t c = 0;
    for (; c + 4 * kLanes <= line.channels; c += 4 * kLanes) {
      pool_pixel<kFolding, 4>(line, left * line.pitch + c, taps, to + c, kLanes);
    }
    for (; c < line.channels; c += kLanes) {
      pool_pixel<kFolding, 1>(line, left * line.pitch + c, taps, to + c, line.channels - c);
    }
  }
}

}  // namespace
}  // namespace trivet::cpu
