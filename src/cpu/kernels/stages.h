// Runs an epilogue's stages on a tile of sums that stays in registers. A tile is large enough to hide the choice of
// each stage, so one kernel serves every order of them.
#pragma once

#include "cpu/kernels/functions.h"

namespace trivet::cpu {
namespace {

template <int kRows, int kVectors>
class StageTile {
 public:
  // Only a tile of one vector can have fewer lanes than that.
  TRIVET_INLINE StageTile(const Finish& finish, int64_t row, int column)
      : finish_(finish),
        row_(row),
        rows_(finish.height - row),
        column_(column),
        lanes_(kVectors == 1 ? finish.columns - column : kLanes) {}

  // Without `kKinds`, it looks at each stage's.
  template <Stage::Kind... kKinds>
  TRIVET_INLINE void run() {
    const int32_t* sums = finish_.sums + row_ * kStripColumns + column_;
    each([&](Vector& x, int row, int v) { x = read<Vector>(sums + row * kStripColumns + v * kLanes); });
    const Stage* stage = finish_.stages;
    (apply(kKinds, *stage++), ...);
    for (; sizeof...(kKinds) == 0 && stage != finish_.stages_end; ++stage) apply(stage->kind, *stage);
    switch (finish_.element) {
      case Element::Int8: return store_saturated<true>();
      case Element::UInt8: return store_saturated<false>();
      case Element::Word: return store_as_they_are();
    }
  }

 private:
  static constexpr float kRounder = 0x1.8p23F;  // Its last place is worth 1.

  template <class Visit>
  TRIVET_INLINE void each(Visit visit) {
    TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) {
      TRIVET_UNROLL for (int row = 0; row < kRows; ++row) visit(values_[row][v], row, v);
    }
  }

  // Replaces each x by function(x, operand, row, v).
  template <class Function>
  TRIVET_INLINE void combine(const PerColumn& operand, Function function) {
    const std::byte* first = operand.values + (finish_.column * operand.step + column_) * sizeof(float);
    TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) {
      const auto y = (Vector)load_words(first + v * kVectorBytes, lanes_);
      TRIVET_UNROLL for (int row = 0; row < kRows; ++row) values_[row][v] = function(values_[row][v], y, row, v);
    }
  }

  template <class Function>
  TRIVET_INLINE void binary(const Stage& stage, Function function) {
    combine(stage.operand, [&](Vector x, Vector y, int, int) { return function(x, y); });
  }

  // Replaces each x by function(x, the rows' value, operand).
  template <int kBytes, class Load, class Function>
  TRIVET_INLINE void with_rows(const Stage& stage, Load load_floats, Function function) {
    const std::byte* first = stage.rows + (finish_.row + row_) * stage.pitch + (finish_.column + column_) * kBytes;
    combine(stage.operand, [&](Vector x, Vector operand, int row, int v) {
      // The same place in the next task
      if (v == 0) __builtin_prefetch(first + (finish_.height + row) * stage.pitch, 0, 2);
      // Rows past the end read the first again, and are never stored.
      return function(x, load_floats(first + (row < rows_ ? row * stage.pitch : 0) + v * kLanes * kBytes), operand);
    });
  }

  template <class Function>
  TRIVET_INLINE void with_levels(const Stage& stage, Function function) {
    if (stage.element == Element::Int8) {
      with_rows<1>(
          stage, [&](const std::byte* at) { return to_float(load_levels<true>(at, lanes_)); }, function);
    } else {
      with_rows<1>(
          stage, [&](const std::byte* at) { return to_float(load_levels<false>(at, lanes_)); }, function);
    }
  }

  TRIVET_INLINE void add_rows(const Stage& stage) {
    const Vector zero = splat(stage.zero);
    const auto add = [&](Vector x, Vector y, Vector scale) { return plus(x, (y - zero) * scale); };
    if (stage.element != Element::Word) return with_levels(stage, add);
    with_rows<4>(
        stage, [&](const std::byte* at) { return (Vector)load_words(at, lanes_); }, add);
  }

  // The level less `zero`, plus kRounder.
  static TRIVET_INLINE Vector nearest_level(Vector x, float zero) {
    return plus(within(x, splat(-zero), splat(255 - zero)), splat(kRounder));
  }

  TRIVET_INLINE void blend(const Stage& stage) {
    const Vector own = splat(stage.blend.own), other = splat(stage.blend.other), offset = splat(stage.blend.offset);
    with_levels(stage, [&](Vector x, Vector y, Vector) {
      return multiply_add(plus(nearest_level(x, stage.zero), splat(-kRounder)), own, multiply_add(y, other, offset));
    });
  }

  TRIVET_INLINE void apply(Stage::Kind kind, const Stage& stage) {
    using Kind = Stage::Kind;
    switch (kind) {
      case Kind::AddInteger: return binary(stage, [](Vector x, Vector y) { return (Vector)((Words)x + (Words)y); });
      case Kind::SubtractInteger:
        return binary(stage, [](Vector x, Vector y) { return (Vector)((Words)x - (Words)y); });
      case Kind::Add: return binary(stage, [](Vector x, Vector y) { return plus(x, y); });
      case Kind::Subtract: return binary(stage, [](Vector x, Vector y) { return x - y; });
      case Kind::Multiply: return binary(stage, [](Vector x, Vector y) { return x * y; });
      case Kind::Divide: return binary(stage, [](Vector x, Vector y) { return x / y; });
      case Kind::Min: return binary(stage, [](Vector x, Vector y) { return folded<Folding::Min>(x, y); });
      case Kind::Max: return binary(stage, [](Vector x, Vector y) { return folded<Folding::Max>(x, y); });
      case Kind::ToFloat: return each([](Vector& x, int, int) { x = to_float((Words)x); });
      case Kind::Round: return each([](Vector& x, int, int) { x = rounded(x); });
      case Kind::Saturate:
        if (stage.element == Element::Int8) return each([](Vector& x, int, int) { x = to_float(saturated<true>(x)); });
        return each([](Vector& x, int, int) { x = to_float(saturated<false>(x)); });
      case Kind::AddRows: return add_rows(stage);
      case Kind::Requantize:
        return binary(stage,
                      [&](Vector x, Vector y) { return nearest_level(x, stage.zero) - (kRounder - stage.zero + y); });
      case Kind::Blend: return blend(stage);
    }
    __builtin_unreachable();
  }

  template <bool kSigned>
  TRIVET_INLINE void store_saturated() {
    const int64_t pitch = finish_.pitch;
    std::byte* first = finish_.result + row_ * pitch + column_;
    TRIVET_UNROLL for (int row = 0; row < kRows; ++row) {
      if (row >= rows_) return;
      __builtin_prefetch(first + (finish_.height + row) * pitch, 0, 2);
      Words levels[kVectors];
      TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) levels[v] =
          kVectors == 4 ? nearly_saturated<kSigned>(values_[row][v]) : saturated<kSigned>(values_[row][v]);
      if constexpr (kVectors == 4) {
        store_levels<kSigned>(first + row * pitch, levels);
      } else {
        TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) {
          store_levels<kSigned>(first + row * pitch + v * kLanes, levels[v], lanes_);
        }
      }
    }
  }

  TRIVET_INLINE void store_as_they_are() {
    const int64_t pitch = finish_.pitch;
    std::byte* first = finish_.result + row_ * pitch + column_ * sizeof(float);
    each([&](Vector& x, int row, int v) {
      if (row < rows_) store_words(first + row * pitch + v * kVectorBytes, (Words)x, lanes_);
    });
  }

  const Finish& finish_;
  int64_t row_, rows_;
  int column_, lanes_;
  Vector values_[kRows][kVectors];
};

// Finishes as many columns from `column` on as its width suits, and returns the next.
template <int kRows, int kVectors>
__attribute__((flatten, noinline)) int finish_columns(const Finish& finish, int column) {
  constexpr int kWidth = kVectors * kLanes;
  const int end = kVectors == 1 ? finish.columns : column + (finish.columns - column) / kWidth * kWidth;
  for (int64_t row = 0; row < finish.height && column < end; row += kRows) {
    for (int at = column; at < end; at += kWidth) StageTile<kRows, kVectors>(finish, row, at).run();
  }
  return end;
}

// A stage of a large tile keeps only its own kind of arithmetic unit busy. So the commonest lists are compiled whole,
// for small tiles. Returns the columns that it has finished.
template <Stage::Kind... kKinds>
__attribute__((flatten, noinline)) int finish_if_listed(const Finish& given) {
  const Stage* stage = given.stages;
  if (given.stages_end - stage != sizeof...(kKinds) || given.element == Element::Word ||
      ((stage++->kind != kKinds) || ...))
    return 0;
  // Copies, which no store can alias
  Stage stages[sizeof...(kKinds)];
  TRIVET_UNROLL for (size_t i = 0; i < sizeof...(kKinds); ++i) stages[i] = given.stages[i];
  Finish finish = given;
  finish.stages = stages;
  int column = 0;
  for (; column + 4 * kLanes <= finish.columns; column += 4 * kLanes) {
    for (int64_t row = 0; row < finish.height; row += 2) StageTile<2, 4>(finish, row, column).template run<kKinds...>();
  }
  return column;
}

// It reads whole tiles of sums.
inline void finish_strip(const Finish& finish) {
  constexpr int kWideRows = kTileVectors == 4 ? 6 : 3;
  static_assert(kSpareSumRows >= 8);
  using enum Stage::Kind;
  const int done = finish_if_listed<ToFloat, Multiply, Add>(finish) +
                   finish_if_listed<ToFloat, Multiply, Add, Blend>(finish) +
                   finish_if_listed<ToFloat, Multiply, Add, Requantize, Multiply, AddRows, Divide>(finish);
  if (done < finish.columns) finish_columns<8, 1>(finish, finish_columns<kWideRows, 4>(finish, done));
}

}  // namespace
}  // namespace trivet::cpu
