// Winograd's F(2x2, 3x3) in integers, for processors that multiply 16 bits anyway. With its halves doubled, the
// transformed levels and weights fit in 16 bits, and the result is exactly four times the sum.
#pragma once

#include "cpu/kernels/integer_tiles.h"

namespace trivet::cpu {
namespace {

using Shorts = int16_t __attribute__((vector_size(kVectorBytes)));
inline constexpr int kShorts = 2 * kLanes;

template <bool kSigned>
TRIVET_INLINE Shorts load_shorts(const std::byte* from) {
#if defined(__AVX512F__)
  return (Shorts)(kSigned ? _mm512_cvtepi8_epi16(read<__m256i>(from)) : _mm512_cvtepu8_epi16(read<__m256i>(from)));
#elif defined(__AVX2__)
  return (Shorts)(kSigned ? _mm256_cvtepi8_epi16(read<__m128i>(from)) : _mm256_cvtepu8_epi16(read<__m128i>(from)));
#else
  using Signed = int8_t __attribute__((vector_size(kShorts)));
  using Unsigned = uint8_t __attribute__((vector_size(kShorts)));
  return kSigned ? __builtin_convertvector(read<Signed>(from), Shorts)
                 : __builtin_convertvector(read<Unsigned>(from), Shorts);
#endif
}

TRIVET_INLINE void transform_levels(Shorts (&to)[4], Shorts a, Shorts b, Shorts c, Shorts d) {
  to[0] = (a - c) + (a - c);
  to[1] = b + c;
  to[2] = c - b;
  to[3] = (b - d) + (b - d);
}

TRIVET_INLINE void transform_taps(Shorts (&to)[4], Shorts a, Shorts b, Shorts c) {
  to[0] = a;
  to[1] = (a + c) + b;
  to[2] = (a + c) - b;
  to[3] = c;
}

// The last vector overlaps the one before.
template <bool kSigned>
void transform_patch(const std::byte* const* pixels, int64_t channels, std::byte* to, int64_t position_pitch) {
  static_assert(kShorts <= kFewestPatchChannels);
  for (int64_t next = 0; next < channels; next += kShorts) {
    const int64_t c = least(next, channels - kShorts);
    Shorts lines[4][4];
    TRIVET_UNROLL for (int y = 0; y < 4; ++y) {
      const auto at = [&](int x) { return load_shorts<kSigned>(pixels[4 * y + x] + c); };
      transform_levels(lines[y], at(0), at(1), at(2), at(3));
    }
    TRIVET_UNROLL for (int x = 0; x < 4; ++x) {
      Shorts column[4];
      transform_levels(column, lines[0][x], lines[1][x], lines[2][x], lines[3][x]);
      TRIVET_UNROLL for (int y = 0; y < 4; ++y) write(to + (4 * y + x) * position_pitch + 2 * c, column[y]);
    }
  }
}

// A part of the filter is transformed each time that it is used, so an engine holds only the model's weights.
inline constexpr int64_t kPatchPartDepth = 128;
// The spare line keeps the positions in different sets of the cache.
inline constexpr int64_t kPositionBytes = 2 * kPatchPartDepth * kPanel + 64;
static_assert(kPatchPositions * kPositionBytes * kPartColumns / kPanel <= kPatchFilterBytes);

template <int kPair>
TRIVET_INLINE void transform_filter_pair(std::byte* to, const std::byte* from, int64_t tap_pitch) {
  Shorts lines[3][4];
  TRIVET_UNROLL for (int y = 0; y < 3; ++y) {
    const auto at = [&](int x) { return (Shorts)widen_pair<kPair>(read<Words>(from + (3 * y + x) * tap_pitch)); };
    transform_taps(lines[y], at(0), at(1), at(2));
  }
  TRIVET_UNROLL for (int x = 0; x < 4; ++x) {
    Shorts column[4];
    transform_taps(column, lines[0][x], lines[1][x], lines[2][x]);
    TRIVET_UNROLL for (int y = 0; y < 4; ++y) write(to + (4 * y + x) * kPositionBytes + kPair * kPanelStep, column[y]);
  }
}

inline void transform_panel(std::byte* to, const std::byte* from, int64_t tap_pitch, int64_t quads) {
  for (; quads > 0; --quads, from += kPanelStep, to += 2 * kPanelStep) {
    for (int at = 0; at < kPanelStep; at += kVectorBytes) transform_filter_pair<0>(to + at, from + at, tap_pitch);
    for (int at = 0; at < kPanelStep; at += kVectorBytes) transform_filter_pair<1>(to + at, from + at, tap_pitch);
  }
}

// Where a position's sums start. If a part is narrower than a row of sums, positions lie side by side.
TRIVET_INLINE int64_t position_offset(int position, int64_t patches) {
  return position * kPartColumns / kStripColumns * (patches | 1) * kStripColumns +
         position * kPartColumns % kStripColumns;
}

TRIVET_INLINE void transform_sums(const int32_t* from, int64_t patches, int32_t* upper, int32_t* lower) {
  Words lines[4][2];
  TRIVET_UNROLL for (int y = 0; y < 4; ++y) {
    const auto at = [&](int x) { return read<Words>(from + position_offset(4 * y + x, patches)); };
    lines[y][0] = at(0) + at(1) + at(2);
    lines[y][1] = at(1) - at(2) - at(3);
  }
  TRIVET_UNROLL for (int x = 0; x < 2; ++x) {
    write(upper + x * kStripColumns, (Integers)(lines[0][x] + lines[1][x] + lines[2][x]) >> 2);
    write(lower + x * kStripColumns, (Integers)(lines[1][x] - lines[2][x] - lines[3][x]) >> 2);
  }
}

inline void multiply_part(const PatchStrip& strip, const std::byte* weights, int64_t columns, int64_t start) {
  const int64_t tap_pitch = strip.channels * kPanel;
  const int64_t panels = (columns + kPanel - 1) / kPanel;
  const int64_t depth = least(kPatchPartDepth, strip.channels - start);
  for (int64_t panel = 0; panel < panels; ++panel) {
    transform_panel(strip.filter + panel * kPatchPositions * kPositionBytes,
                    weights + 9 * panel * tap_pitch + start * kPanel, tap_pitch, depth / kQuad);
  }
  // Each position fetches its share of the panels that come next.
  const int64_t share = 9 * panels * depth * kPanel / kPatchPositions;
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(weights) + 9 * panels * (tap_pitch + start * kPanel);
  for (int position = 0; position < kPatchPositions; ++position) {
    for (int column = 0; column < columns; column += kTileColumns) {
      int32_t* sums = strip.products + position_offset(position, strip.patches) + column;
      run_dense_tiles({.rows = strip.rows + position * strip.position_pitch + 2 * start,
                       .pitch = strip.pitch,
                       .weights = strip.filter + position * kPositionBytes + column * kStepBytes,
                       .panel_pitch = kPatchPositions * kPositionBytes,
                       .steps = depth / 2,
                       .initial = start > 0 ? sums : nullptr,
                       .initial_pitch = kStripColumns,
                       .sums = sums,
                       .ahead = ahead + position * share},
                      strip.patches, columns - column, share);
    }
  }
}

inline void multiply_patches(const PatchStrip& strip) {
  const int64_t patches = strip.patches;
  for (int first = 0; first < strip.columns; first += kPartColumns) {
    const int64_t columns = least(kPartColumns, strip.columns - first);
    for (int64_t start = 0; start < strip.channels; start += kPatchPartDepth) {
      multiply_part(strip, strip.weights + 9 * first * strip.channels, columns, start);
    }
    for (int64_t patch = 0; patch < patches; ++patch) {
      int32_t* upper = strip.sums + 2 * patch * kStripColumns + first;
      for (int c = 0; c < columns; c += kLanes) {
        transform_sums(strip.products + patch * kStripColumns + c, patches, upper + c,
                       upper + 2 * patches * kStripColumns + c);
      }
    }
  }
}

}  // namespace
}  // namespace trivet::cpu
