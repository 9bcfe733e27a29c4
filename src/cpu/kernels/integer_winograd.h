// Winograd's F(2x2, 3x3) and F(4x4, 3x3) in integers. With their fractions cleared, the transformed levels and weights
// fit in 16 bits, and the result is exactly four times the sum: the sums between may wrap.
#pragma once

#include "cpu/kernels/integer_tiles.h"

namespace trivet::cpu {
namespace {

using Shorts = uint16_t __attribute__((vector_size(kVectorBytes)));  // Unsigned, so that they may wrap on the way

// Bytes kHalf and kHalf + 2 of each lane, in 16 bits. That takes no shuffle, and levels and weights agree on the order.
template <bool kSigned, int kHalf>
TRIVET_INLINE Shorts alternate_bytes(Words quads) {
  using Signed = int16_t __attribute__((vector_size(kVectorBytes)));
  const auto pairs = (Shorts)quads;
  if (!kSigned) return kHalf == 0 ? pairs & 0xFF : pairs >> 8;
  return (Shorts)((Signed)(kHalf == 0 ? pairs << 8 : pairs) >> 8);
}

// The transforms along one axis.
template <int kSide>
struct Interpolation;

// At 0, 1, -1 and infinity. Results come out doubled.
template <>
struct Interpolation<2> {
  static TRIVET_INLINE void levels(Shorts (&to)[4], const Shorts (&x)[4]) {
    to[0] = x[0] - x[2];
    to[1] = x[1] + x[2];
    to[2] = x[2] - x[1];
    to[3] = x[3] - x[1];
  }
  static TRIVET_INLINE void taps(Shorts (&to)[4], Shorts a, Shorts b, Shorts c) {
    to[0] = a + a;
    to[1] = (a + c) + b;
    to[2] = (a + c) - b;
    to[3] = c + c;
  }
  static TRIVET_INLINE void sums(Words (&to)[2], const Words (&m)[4]) {
    to[0] = m[0] + m[1] + m[2];
    to[1] = m[1] - m[2] + m[3];
  }
  static TRIVET_INLINE Integers unscaled(Words x) { return (Integers)x >> 2; }
};

// At 0, 1, -1, 2, -1/2 and infinity. Results come out 30 times too large; the usual points would give 24, whose twos
// cost bits. A level grows to at most 196 * 128, and a weight to 49 * 128.
template <>
struct Interpolation<4> {
  static TRIVET_INLINE void levels(Shorts (&to)[6], const Shorts (&x)[6]) {
    const Shorts odd = x[1] - x[3], even = x[2] - x[4];
    to[0] = (x[0] - x[2] - even + odd) * 2 + odd;
    to[1] = (odd + even + (x[2] + x[3])) * 2 + (x[2] + x[3]);
    to[2] = (odd - even + (x[2] - x[3])) * 2 + (x[2] - x[3]);
    to[3] = odd + even + even;
    to[4] = even - odd - odd;
    to[5] = (x[5] - x[3] + even + odd) * 2 + even;
  }
  static TRIVET_INLINE void taps(Shorts (&to)[6], Shorts a, Shorts b, Shorts c) {
    to[0] = a;
    to[1] = (a + c) + b;
    to[2] = (a + c) - b;
    to[3] = a + (b + b) + c * 4;
    to[4] = c - (b + b) + a * 4;
    to[5] = c;
  }
  static TRIVET_INLINE void sums(Words (&to)[4], const Words (&m)[6]) {
    const Words even = (m[1] + m[2]) * 5, odd = (m[1] - m[2]) * 5;
    to[0] = even + m[0] * 15 + m[4] * 8 - m[3];
    to[1] = odd - (m[3] + m[4] * 2) * 2;
    to[2] = even + (m[4] - m[3] * 2) * 2;
    to[3] = odd + m[5] * 15 - m[3] * 8 - m[4];
  }
  static TRIVET_INLINE Integers unscaled(Words x) {
    constexpr uint32_t kInverse = 0x87654321;
    static_assert(kInverse * (15U * 15U) == 1);
    return (Integers)(x * kInverse) >> 2;
  }
};

// Each run of kLanes quads, or of the fewer that are left, becomes a run of their first halves and one of their second.
template <int kSide, bool kSigned, int kHalf>
TRIVET_INLINE void transform_quads(const std::byte* const* pixels, int64_t channel, int quads, std::byte* to,
                                   int64_t position_pitch) {
  constexpr int kPoints = kSide + 2;
  Shorts columns[kPoints][kPoints];
  TRIVET_UNROLL for (int y = 0; y < kPoints; ++y) {
    Shorts line[kPoints], transformed[kPoints];
    TRIVET_UNROLL for (int x = 0; x < kPoints; ++x) {
      line[x] = alternate_bytes<kSigned, kHalf>(load_words(pixels[kPoints * y + x] + channel, quads));
    }
    Interpolation<kSide>::levels(transformed, line);
    TRIVET_UNROLL for (int x = 0; x < kPoints; ++x) columns[x][y] = transformed[x];
  }
  to += 2 * channel + kHalf * quads * kStepBytes;
  TRIVET_UNROLL for (int x = 0; x < kPoints; ++x) {
    Shorts transformed[kPoints];
    Interpolation<kSide>::levels(transformed, columns[x]);
    TRIVET_UNROLL for (int y = 0; y < kPoints; ++y) {
      store_words(to + (kPoints * y + x) * position_pitch, (Words)transformed[y], quads);
    }
  }
}

template <int kSide, bool kSigned>
void transform_patch(const std::byte* const* pixels, int64_t channels, std::byte* to, int64_t position_pitch) {
  const auto both_halves = [&](int64_t channel, int quads) __attribute__((always_inline)) {
    transform_quads<kSide, kSigned, 0>(pixels, channel, quads, to, position_pitch);
    transform_quads<kSide, kSigned, 1>(pixels, channel, quads, to, position_pitch);
  };
  int64_t channel = 0;
  for (; channel + kVectorBytes <= channels; channel += kVectorBytes) both_halves(channel, kLanes);
  if (channel < channels) both_halves(channel, static_cast<int>(channels - channel) / kQuad);
}

// The filter is transformed each time that it is used, so an engine holds only the model's weights. That goes a part at
// a time: one line of the positions, for this many channels.
inline constexpr int64_t kPatchPartDepth = 256;
static_assert(kPatchPartDepth % kVectorBytes == 0);
// The spare line keeps the positions in different sets of the cache.
inline constexpr int64_t kPositionBytes = 2 * kPatchPartDepth * kPanel + 64;
static_assert((kLargestPatchSide + 2) * kPositionBytes * kPartColumns / kPanel <= kPatchFilterBytes);

template <int kSide, int kLine, int kHalf>
TRIVET_INLINE void transform_filter_half(std::byte* to, const std::byte* from, int64_t tap_pitch) {
  Shorts line[3], transformed[kSide + 2];
  TRIVET_UNROLL for (int x = 0; x < 3; ++x) {
    const auto at = [&](int y) { return alternate_bytes<true, kHalf>(read<Words>(from + (3 * y + x) * tap_pitch)); };
    Interpolation<kSide>::taps(transformed, at(0), at(1), at(2));
    line[x] = transformed[kLine];
  }
  Interpolation<kSide>::taps(transformed, line[0], line[1], line[2]);
  TRIVET_UNROLL for (int x = 0; x < kSide + 2; ++x) write(to + x * kPositionBytes, transformed[x]);
}

template <int kSide, int kLine = 0>
__attribute__((flatten)) void transform_panel(int line, std::byte* to, const std::byte* from, int64_t tap_pitch,
                                              int64_t quads) {
  if constexpr (kLine + 1 < kSide + 2) {
    if (line != kLine) return transform_panel<kSide, kLine + 1>(line, to, from, tap_pitch, quads);
  }
  for (; quads > 0; quads -= kLanes) {
    const int64_t run = least(quads, kLanes) * kPanelStep;
    for (int64_t at = 0; at < run; at += kVectorBytes) {
      transform_filter_half<kSide, kLine, 0>(to + at, from + at, tap_pitch);
      transform_filter_half<kSide, kLine, 1>(to + run + at, from + at, tap_pitch);
    }
    from += run;
    to += 2 * run;
  }
}

// Where a position's sums start. If a part is narrower than a row of sums, positions lie side by side.
TRIVET_INLINE int64_t position_offset(int position, int64_t patches) {
  return position * kPartColumns / kStripColumns * (patches | 1) * kStripColumns +
         position * kPartColumns % kStripColumns;
}

template <int kSide>
TRIVET_INLINE void transform_sums(const int32_t* from, int64_t patches, int32_t* to) {
  constexpr int kPoints = kSide + 2;
  Words columns[kSide][kPoints], transformed[kSide];
  TRIVET_UNROLL for (int y = 0; y < kPoints; ++y) {
    Words line[kPoints];
    TRIVET_UNROLL for (int x = 0; x < kPoints; ++x) {
      line[x] = read<Words>(from + position_offset(kPoints * y + x, patches));
    }
    Interpolation<kSide>::sums(transformed, line);
    TRIVET_UNROLL for (int x = 0; x < kSide; ++x) columns[x][y] = transformed[x];
  }
  TRIVET_UNROLL for (int x = 0; x < kSide; ++x) {
    Interpolation<kSide>::sums(transformed, columns[x]);
    TRIVET_UNROLL for (int y = 0; y < kSide; ++y) {
      write(to + (y * kSide * patches + x) * kStripColumns, Interpolation<kSide>::unscaled(transformed[y]));
    }
  }
}

template <int kSide>
void multiply_part(const PatchStrip& strip, const std::byte* weights, int64_t columns, int64_t start, int line) {
  constexpr int kPoints = kSide + 2;
  const int64_t tap_pitch = strip.channels * kPanel;
  const int64_t panels = (columns + kPanel - 1) / kPanel;
  const int64_t depth = least(kPatchPartDepth, strip.channels - start);
  for (int64_t panel = 0; panel < panels; ++panel) {
    transform_panel<kSide>(line, strip.filter + panel * kPoints * kPositionBytes,
                           weights + 9 * panel * tap_pitch + start * kPanel, tap_pitch, depth / kQuad);
  }
  // Each position fetches its share of the panels that come next.
  const int64_t share = 9 * panels * depth * kPanel / (kPoints * kPoints);
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(weights) + 9 * panels * (tap_pitch + start * kPanel);
  for (int x = 0; x < kPoints; ++x) {
    const int position = line * kPoints + x;
    for (int column = 0; column < columns; column += kTileColumns) {
      int32_t* sums = strip.products + position_offset(position, strip.patches) + column;
      run_dense_tiles<kPairs>({.rows = strip.rows + position * strip.position_pitch + 2 * start,
                               .pitch = strip.pitch,
                               .weights = strip.filter + x * kPositionBytes + column * kStepBytes,
                               .panel_pitch = kPoints * kPositionBytes,
                               .steps = depth / 2,
                               .initial = start > 0 ? sums : nullptr,
                               .initial_pitch = kStripColumns,
                               .sums = sums,
                               .ahead = ahead + position * share},
                              strip.patches, columns - column, share);
    }
  }
}

template <int kSide>
void multiply_patches(const PatchStrip& strip) {
  for (int first = 0; first < strip.columns; first += kPartColumns) {
    const int64_t columns = least(kPartColumns, strip.columns - first);
    for (int64_t start = 0; start < strip.channels; start += kPatchPartDepth) {
      for (int line = 0; line < kSide + 2; ++line) {
        multiply_part<kSide>(strip, strip.weights + 9 * first * strip.channels, columns, start, line);
      }
    }
    for (int64_t patch = 0; patch < strip.patches; ++patch) {
      for (int c = 0; c < columns; c += kLanes) {
        transform_sums<kSide>(strip.products + patch * kStripColumns + c, strip.patches,
                              strip.sums + kSide * patch * kStripColumns + first + c);
      }
    }
  }
}

template <int kSide>
constexpr PatchKernels patch_kernels() {
  return {{transform_patch<kSide, false>, transform_patch<kSide, true>}, multiply_patches<kSide>};
}

}  // namespace
}  // namespace trivet::cpu
