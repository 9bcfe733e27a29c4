#include "cpu/runtime/strided_copy.h"

#include <cstring>

namespace trivet::cpu {
namespace {

constexpr int64_t kWord = sizeof(float);
using Four = float __attribute__((vector_size(4 * kWord)));

// Pitches and steps count bytes here.
struct Columns {
  const std::byte* from;
  int64_t from_pitch, from_step;
  std::byte* to;
  int64_t to_pitch;
};

template <int kColumns>
void transpose_four_rows(const Columns& at) {
  Four x[4] = {};
#pragma GCC unroll 4
  for (int i = 0; i < kColumns; ++i) std::memcpy(&x[i], at.from + i * at.from_step, sizeof(Four));
  const auto low = [](Four a, Four b) { return Four{a[0], b[0], a[1], b[1]}; };
  const auto high = [](Four a, Four b) { return Four{a[2], b[2], a[3], b[3]}; };
  const Four upper[] = {low(x[0], x[2]), low(x[1], x[3])}, lower[] = {high(x[0], x[2]), high(x[1], x[3])};
  const Four rows[] = {low(upper[0], upper[1]), high(upper[0], upper[1]), low(lower[0], lower[1]),
                       high(lower[0], lower[1])};
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) std::memcpy(at.to + i * at.to_pitch, &rows[i], kColumns * kWord);
}

template <int kColumns>
__attribute__((flatten)) void copy_columns(Columns at, int64_t rows) {
  for (; at.from_pitch == kWord && rows >= 4; rows -= 4, at.from += 4 * kWord, at.to += 4 * at.to_pitch) {
    transpose_four_rows<kColumns>(at);
  }
  for (; rows > 0; --rows, at.from += at.from_pitch, at.to += at.to_pitch) {
#pragma GCC unroll 4
    for (int i = 0; i < kColumns; ++i) std::memcpy(at.to + i * kWord, at.from + i * at.from_step, kWord);
  }
}

}  // namespace

void copy_into_rows(const Matrix& from, const Matrix& to, int64_t rows, int64_t columns) {
  constexpr void (*kByColumns[])(Columns, int64_t) = {copy_columns<1>, copy_columns<2>, copy_columns<3>,
                                                      copy_columns<4>};
  for (int64_t column = 0; column < columns; column += 4) {
    const Columns at{from.first + column * from.step * kWord, from.pitch * kWord, from.step * kWord,
                     to.first + column * kWord, to.pitch * kWord};
    kByColumns[columns - column < 4 ? columns - column - 1 : 3](at, rows);
  }
}

}  // namespace trivet::cpu
