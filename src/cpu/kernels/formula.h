// Runs a formula's operations on a tile of values that stays in registers, and is large enough to hide their choice.
#pragma once

#include "cpu/kernels/functions.h"

namespace trivet::cpu {
namespace {

using Halves = uint16_t __attribute__((vector_size(kLanes * 2)));

TRIVET_INLINE Vector load_bfloat16(const std::byte* from, int count) {
  Halves halves{};
  count >= kLanes ? __builtin_memcpy(&halves, from, sizeof(halves)) : __builtin_memcpy(&halves, from, count * 2UL);
#if defined(__AVX512F__)
  return (Vector)((Words)_mm512_maskz_cvtepu16_epi32(0xFFFF, (__m256i)halves) << 16);
#else
  return (Vector)(__builtin_convertvector(halves, Words) << 16);
#endif
}

// Ties to even.
TRIVET_INLINE Vector as_bfloat16(Vector x) {
  const auto bits = (Words)x;
  // NOLINTNEXTLINE(misc-redundant-expression): NaN is not equal to itself.
  return (Vector)((x != x ? bits | 0x400000U : bits + 0x7FFFU + (bits >> 16 & 1U)) & 0xFFFF0000U);
}

TRIVET_INLINE void store_bfloat16(std::byte* to, Vector x, int count) {
  const Halves halves = __builtin_convertvector((Words)as_bfloat16(x) >> 16, Halves);
  count >= kLanes ? __builtin_memcpy(to, &halves, sizeof(halves)) : __builtin_memcpy(to, &halves, count * 2UL);
}

template <int kRows, int kVectors>
class FormulaTile {
 public:
  // Only a tile of one vector can have fewer lanes than that.
  TRIVET_INLINE FormulaTile(const Evaluation& job, float* saved, int64_t row, int64_t column)
      : job_(job),
        saved_(saved),
        row_(row),
        column_(column),
        lanes_(kVectors == 1 && job.columns - column < kLanes ? static_cast<int>(job.columns - column) : kLanes) {}

  TRIVET_INLINE void run() {
    for (const Operation* operation = job_.operations; operation != job_.operations_end; ++operation) apply(*operation);
    switch (job_.result.storage) {
      case Storage::Float32:
        return put<4>([&](std::byte* at, Vector x) { store(reinterpret_cast<float*>(at), x, lanes_); });
      case Storage::BFloat16: return put<2>([&](std::byte* at, Vector x) { store_bfloat16(at, x, lanes_); });
      case Storage::Int8:
        return put<1>([&](std::byte* at, Vector x) { store_levels<true>(at, saturated<true>(x), lanes_); });
      case Storage::UInt8:
        return put<1>([&](std::byte* at, Vector x) { store_levels<false>(at, saturated<false>(x), lanes_); });
    }
  }

 private:
  template <class Visit>
  TRIVET_INLINE void each(Visit visit) {
    TRIVET_UNROLL for (int row = 0; row < kRows; ++row) {
      TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) visit(values_[row][v], row, v);
    }
  }

  template <class Function>
  TRIVET_INLINE void unary(Function function) {
    each([&](Vector& x, int, int) { x = function(x); });
  }

  TRIVET_INLINE std::byte* corner(const Matrix& matrix, int bytes) const {
    return matrix.first + (row_ * matrix.pitch + column_ * matrix.step) * bytes;
  }

  template <int kBytes, class Store>
  TRIVET_INLINE void put(Store store_floats) {
    std::byte* first = corner(job_.result, kBytes);
    const int64_t pitch = job_.result.pitch;
    each([&](Vector& x, int row, int v) { store_floats(first + (row * pitch + v * kLanes) * kBytes, x); });
  }

  // Replaces each x by function(x, the operation's operand).
  template <class Function>
  TRIVET_INLINE void binary(const Operation& operation, Function function) {
    const float* first = &operation.constant;
    int64_t pitch = 0;
    bool is_dense = false;
    if (operation.source == Source::Input) {
      const Matrix& matrix = job_.inputs[operation.index];
      first = reinterpret_cast<const float*>(corner(matrix, sizeof(float)));
      pitch = matrix.pitch;
      is_dense = matrix.step != 0;
    } else if (operation.source == Source::Saved) {
      first = saved(operation.index);
      pitch = kVectors * kLanes;
      is_dense = true;
    }
    if (is_dense) {
      each([&](Vector& x, int row, int v) { x = function(x, load(first + row * pitch + v * kLanes, lanes_)); });
    } else {
      each([&](Vector& x, int row, int) { x = function(x, splat(first[row * pitch])); });
    }
  }

  template <int kBytes, class Load>
  TRIVET_INLINE void widen(const Matrix& matrix, Load load_floats) {
    const std::byte* first = corner(matrix, kBytes);
    const int64_t pitch = matrix.pitch;
    if (matrix.step != 0) {
      each([&](Vector& x, int row, int v) { x = load_floats(first + (row * pitch + v * kLanes) * kBytes, lanes_); });
    } else {
      each([&](Vector& x, int row, int v) {
        x = v > 0 ? values_[row][0] : splat(load_floats(first + row * pitch * kBytes, 1)[0]);
      });
    }
  }

  TRIVET_INLINE void widen(const Matrix& matrix) {
    if (matrix.storage == Storage::BFloat16) {
      widen<2>(matrix, [](const std::byte* at, int count) { return load_bfloat16(at, count); });
    } else if (matrix.storage == Storage::Int8) {
      widen<1>(matrix, [](const std::byte* at, int count) { return to_float(load_levels<true>(at, count)); });
    } else {
      widen<1>(matrix, [](const std::byte* at, int count) { return to_float(load_levels<false>(at, count)); });
    }
  }

  TRIVET_INLINE float* saved(int slot) const { return saved_ + slot * kRows * kVectors * kLanes; }

  TRIVET_INLINE void apply(const Operation& operation) {
    using Kind = Operation::Kind;
    switch (operation.kind) {
      case Kind::Load: return binary(operation, [](Vector, Vector y) { return y; });
      case Kind::Add: return binary(operation, [](Vector x, Vector y) { return x + y; });
      case Kind::Subtract: return binary(operation, [](Vector x, Vector y) { return x - y; });
      case Kind::SubtractFrom: return binary(operation, [](Vector x, Vector y) { return y - x; });
      case Kind::Multiply: return binary(operation, [](Vector x, Vector y) { return x * y; });
      case Kind::Divide: return binary(operation, [](Vector x, Vector y) { return x / y; });
      case Kind::DivideInto: return binary(operation, [](Vector x, Vector y) { return y / x; });
      case Kind::Min: return binary(operation, [](Vector x, Vector y) { return folded<Folding::Min>(x, y); });
      case Kind::Max: return binary(operation, [](Vector x, Vector y) { return folded<Folding::Max>(x, y); });
      case Kind::Leak: return binary(operation, [](Vector x, Vector y) { return x < 0.0F ? x * y : x; });
      case Kind::Widen: return widen(job_.inputs[operation.index]);
      case Kind::Save: {
        float* first = saved(operation.index);
        return each([&](Vector& x, int row, int v) { store(first + (row * kVectors + v) * kLanes, x); });
      }
      case Kind::Square: return unary([](Vector x) { return x * x; });
      case Kind::Negate: return unary([](Vector x) { return -x; });
      case Kind::Abs: return unary([](Vector x) { return magnitude(x); });
      case Kind::Sqrt: return unary([](Vector x) { return square_root(x); });
      case Kind::Round: return unary([](Vector x) { return rounded(x); });
      case Kind::ToBFloat16: return unary([](Vector x) { return as_bfloat16(x); });
      case Kind::Exp: return unary([](Vector x) { return exponential(x); });
      case Kind::Erf: return unary([](Vector x) { return error_function(x); });
      case Kind::Tanh: return unary([](Vector x) { return hyperbolic_tangent(x); });
      case Kind::Sigmoid: return unary([](Vector x) { return 1.0F / inverse_sigmoid(x); });
      case Kind::Swish: return unary([](Vector x) { return x / inverse_sigmoid(x); });
    }
    __builtin_unreachable();
  }

  const Evaluation& job_;
  float* saved_;
  int64_t row_, column_;
  int lanes_;
  Vector values_[kRows][kVectors] = {};
};

// A tile takes half the registers.
inline constexpr int kFormulaRows = kTileVectors;

// Covers the rows from `row` on that fill its tiles, between two columns. Returns the next row.
template <int kRows, int kVectors>
__attribute__((flatten, noinline)) int64_t evaluate_tiles(const Evaluation& job, int64_t row, int64_t begin,
                                                          int64_t end) {
  alignas(64) float saved[kMostSaved * kRows * kVectors * kLanes];
  for (; row + kRows <= job.rows; row += kRows) {
    for (int64_t column = begin; column < end; column += kVectors * kLanes) {
      FormulaTile<kRows, kVectors>(job, saved, row, column).run();
    }
  }
  return row;
}

inline void evaluate(const Evaluation& job) {
  const int64_t wide = job.columns / (4 * kLanes) * (4 * kLanes);
  if (wide > 0) evaluate_tiles<1, 4>(job, evaluate_tiles<kFormulaRows, 4>(job, 0, 0, wide), 0, wide);
  if (wide < job.columns) evaluate_tiles<1, 1>(job, evaluate_tiles<8, 1>(job, 0, wide, job.columns), wide, job.columns);
}

// Whatever the width of a vector, column c joins total c % kFoldLanes, and the totals meet in one order.
template <Folding kFolding>
void fold_rows(const float* values, int64_t pitch, int64_t rows, int64_t columns, float* totals) {
  constexpr int kFoldLanes = 64, kVectors = kFoldLanes / kLanes;
  const auto fold = [](Vector x, Vector y) { return folded<kFolding>(x, y); };
  // An extreme that forgets a NaN is one instruction. Those are noted apart.
  const auto fold_quickly = [](Vector x, Vector y) {
    return kFolding == Folding::Add ? x + y : (kFolding == Folding::Min ? (x < y ? x : y) : (x > y ? x : y));
  };
  for (int64_t row = 0; row < rows; ++row, values += pitch) {
    Vector lanes[kVectors];
    TRIVET_UNROLL for (Vector& each : lanes) each = splat(kIdentity<kFolding>);
    Words nans{};
    int64_t column = 0;
    for (; column + kFoldLanes <= columns; column += kFoldLanes) {
      TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vector next = load(values + column + v * kLanes);
        lanes[v] = fold_quickly(lanes[v], next);
        if (kFolding != Folding::Add) nans |= (Words)(next != next);  // NOLINT(misc-redundant-expression)
      }
    }
    lanes[0] = (Vector)((Words)lanes[0] | nans);
    TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64_t count = columns - column - v * kLanes;
      if (count <= 0) break;
      const Vector next = fold(lanes[v], load(values + column + v * kLanes, count));
      lanes[v] = lane_numbers() < static_cast<float>(count) ? next : lanes[v];
    }
    TRIVET_UNROLL for (int half = kVectors / 2; half > 0; half /= 2) {
      TRIVET_UNROLL for (int v = 0; v < half; ++v) lanes[v] = fold(lanes[v], lanes[v + half]);
    }
    totals[row] = fold_lanes(lanes[0], fold);
  }
}

template <Folding kFolding, int kVectors = 4>
void fold_columns(const float* values, int64_t pitch, int64_t rows, int64_t columns, float* totals) {
  int64_t column = 0;
  for (; column + (kVectors == 1 ? 1 : kVectors * kLanes) <= columns; column += kVectors * kLanes) {
    const int64_t count = kVectors == 1 ? columns - column : kLanes;
    Vector lanes[kVectors];
    TRIVET_UNROLL for (Vector& each : lanes) each = splat(kIdentity<kFolding>);
    for (int64_t row = 0; row < rows; ++row) {
      TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) {
        lanes[v] = folded<kFolding>(lanes[v], load(values + row * pitch + column + v * kLanes, count));
      }
    }
    TRIVET_UNROLL for (int v = 0; v < kVectors; ++v) store(totals + column + v * kLanes, lanes[v], count);
  }
  if constexpr (kVectors > 1)
    fold_columns<kFolding, 1>(values + column, pitch, rows, columns - column, totals + column);
}

}  // namespace
}  // namespace trivet::cpu
