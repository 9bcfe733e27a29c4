#include "loop/lanes.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <type_traits>

#include "base/dtype.h"
#include "base/error.h"
#include "loop/float_functions.h"
#include "loop/lane_loops.h"

namespace trivet::loop {
namespace {

// Float sums of more values than this are kept in double precision.
constexpr int64_t kLongSum = 64;

// Integer arithmetic is unsigned, so that it wraps.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <class T>
T add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}
template <class T>
T subtract(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}
template <class T>
T multiply(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}
template <class T>
T negate(T a) {
  return static_cast<T>(-static_cast<Wrapping<T>>(a));
}
template <class T>
T divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return 0;
    if (std::is_signed_v<T> && b == T(-1)) return negate(a);
  }
  return a / b;
}
template <class T>
T remainder(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 || (std::is_signed_v<T> && b == T(-1)) ? 0 : a % b;
  } else {
    return std::fmod(a, b);
  }
}
template <class T>
T absolute(T a) {
  if constexpr (std::is_integral_v<T>) {
    return a > 0 ? a : negate(a);
  } else {
    return std::abs(a);
  }
}
template <class T>
T smaller(T a, T b) {
  const T ordered = a < b ? a : b;
  return std::is_floating_point_v<T> && std::isnan(a) ? a : ordered;
}
template <class T>
T larger(T a, T b) {
  const T ordered = a > b ? a : b;
  return std::is_floating_point_v<T> && std::isnan(a) ? a : ordered;
}
template <class T>
int64_t less(T a, T b) {
  return a < b;
}
template <class T>
int64_t equal(T a, T b) {
  return a == b;
}

int64_t floor_quotient(int64_t a, int64_t b) { return b <= 0 ? 0 : a / b - (a % b < 0 ? 1 : 0); }
int64_t floor_remainder(int64_t a, int64_t b) { return b <= 0 ? 0 : a % b + (a % b < 0 ? b : 0); }
int64_t clamp_index(int64_t a, int64_t last) { return std::max<int64_t>(std::min(a, last), 0); }

template <class T>
T shift_left(T a, T by) {
  return static_cast<uint64_t>(by) > 63 ? 0 : static_cast<T>(static_cast<uint64_t>(a) << by);
}
template <class T>
T shift_right(T a, T by) {
  return static_cast<uint64_t>(by) > 63 ? a >> 63 >> 1 : a >> by;
}

template <class T>
void select(void* __restrict result, const void* condition, const void* yes, const void* no, int count) {
  for (int i = 0; i < count; ++i) {
    const T if_true = static_cast<const T*>(yes)[i];
    const T if_false = static_cast<const T*>(no)[i];
    // The two halves, because SSE2 cannot compare 64-bit lanes.
    const uint64_t bits = static_cast<const int64_t*>(condition)[i];
    static_cast<T*>(result)[i] = static_cast<uint32_t>(bits | bits >> 32) != 0 ? if_true : if_false;
  }
}

template <class T>
void splat(void* result, const void* a, const void* /*b*/, const void* /*c*/, int count) {
  const T value = *static_cast<const T*>(a);
  std::fill_n(static_cast<T*>(result), count, value);
}

template <class T>
LaneFunction function_of_integers(Op op) {
  switch (op) {
    case Op::And: return binary<T, std::bit_and<T>{}>;
    case Op::Or: return binary<T, std::bit_or<T>{}>;
    case Op::Xor: return binary<T, std::bit_xor<T>{}>;
    case Op::ShiftLeft: return binary<T, shift_left<T>>;
    case Op::ShiftRight: return binary<T, shift_right<T>>;
    default: fail("{} is not a function of integers", name_of(op));
  }
}

template <class T>
LaneFunction function_of_floats(Op op, Isa isa) {
  if constexpr (std::is_same_v<T, float>) {
    if (op == Op::Exp) return widest<T, unary<T, exponential>>(isa);
    if (op == Op::Tanh) return widest<T, unary<T, hyperbolic_tangent>>(isa);
    if (op == Op::Erf) return widest<T, unary<T, error_function>>(isa);
  }
  switch (op) {
    case Op::Sqrt: return widest<T, unary<T, [](T x) { return std::sqrt(x); }>>(isa);
    case Op::Exp: return unary<T, [](T x) { return std::exp(x); }>;
    case Op::Floor: return widest<T, unary<T, [](T x) { return std::floor(x); }>>(isa);
    case Op::Round: return widest<T, unary<T, [](T x) { return std::nearbyint(x); }>>(isa);
    case Op::Pow: return binary<T, [](T a, T b) { return std::pow(a, b); }>;
    case Op::Log: return unary<T, [](T x) { return std::log(x); }>;
    case Op::Tanh: return unary<T, [](T x) { return std::tanh(x); }>;
    case Op::Erf: return unary<T, [](T x) { return std::erf(x); }>;
    case Op::Expm1: return unary<T, [](T x) { return std::expm1(x); }>;
    case Op::Log1p: return unary<T, [](T x) { return std::log1p(x); }>;
    case Op::Sin: return unary<T, [](T x) { return std::sin(x); }>;
    case Op::Cos: return unary<T, [](T x) { return std::cos(x); }>;
    case Op::Tan: return unary<T, [](T x) { return std::tan(x); }>;
    case Op::Asin: return unary<T, [](T x) { return std::asin(x); }>;
    case Op::Acos: return unary<T, [](T x) { return std::acos(x); }>;
    case Op::Atan: return unary<T, [](T x) { return std::atan(x); }>;
    default: fail("{} is not a function of floats", name_of(op));
  }
}

template <class T>
LaneFunction function_of(Op op, Isa isa) {
  switch (op) {
    case Op::Select: return widest<T, select<T>>(isa);
    case Op::Add: return widest<T, binary<T, add<T>>>(isa);
    case Op::Sub: return widest<T, binary<T, subtract<T>>>(isa);
    case Op::Mul: return widest<T, binary<T, multiply<T>>>(isa);
    case Op::Div: return widest<T, binary<T, divide<T>>>(isa);
    case Op::Rem: return binary<T, remainder<T>>;
    case Op::Min: return widest<T, binary<T, smaller<T>>>(isa);
    case Op::Max: return widest<T, binary<T, larger<T>>>(isa);
    case Op::Less: return widest<T, binary<T, less<T>>>(isa);
    case Op::Equal: return widest<T, binary<T, equal<T>>>(isa);
    case Op::Neg: return widest<T, unary<T, negate<T>>>(isa);
    case Op::Abs: return widest<T, unary<T, absolute<T>>>(isa);
    default:
      if constexpr (std::is_integral_v<T>) {
        return function_of_integers<T>(op);
      } else {
        return function_of_floats<T>(op, isa);
      }
  }
}

template <class Total>
Total identity(Op op) {
  using Limits = std::numeric_limits<Total>;
  if (op == Op::Min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  if (op == Op::Max) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  return op == Op::Mul ? 1 : 0;
}

template <class T, class Total, Op kOp, Total (*kFunction)(Total, Total)>
struct Folding {
  static void start(void* totals, int count) { std::fill_n(static_cast<Total*>(totals), count, identity<Total>(kOp)); }

  static void step(void* __restrict totals, const void* values, int count) {
    auto* lanes = static_cast<Total*>(totals);
    for (int i = 0; i < count; ++i) lanes[i] = kFunction(lanes[i], static_cast<const T*>(values)[i]);
  }

  static void collapse(void* totals, int count) {
    auto* lanes = static_cast<Total*>(totals);
    for (; count > 1; count -= count / 2) {
      const Total* upper = lanes + (count - count / 2);
      for (int i = 0; i < count / 2; ++i) lanes[i] = kFunction(lanes[i], upper[i]);
    }
  }

  static void finish(void* __restrict result, const void* totals, int count) {
    for (int i = 0; i < count; ++i) static_cast<T*>(result)[i] = static_cast<T>(static_cast<const Total*>(totals)[i]);
  }
};

template <class T, class Total, Op kOp, Total (*kFunction)(Total, Total)>
Fold fold(Isa isa) {
  using Loops = Folding<T, Total, kOp, kFunction>;
  return {widest<T, Loops::start>(isa), widest<T, Loops::step>(isa), Loops::collapse, widest<T, Loops::finish>(isa)};
}

template <class T>
Fold fold_in_register(Op op, Isa isa) {
  switch (op) {
    case Op::Add: return fold<T, T, Op::Add, add<T>>(isa);
    case Op::Mul: return fold<T, T, Op::Mul, multiply<T>>(isa);
    case Op::Min: return fold<T, T, Op::Min, smaller<T>>(isa);
    case Op::Max: return fold<T, T, Op::Max, larger<T>>(isa);
    default: fail("cannot reduce with {}", name_of(op));
  }
}

}  // namespace

int lane_size(DType type) { return widened(type) == DType::Float32 ? 4 : 8; }

void fill_lanes(void* lanes, DType type, double real, int64_t integer, int count) {
  with_lane(type, [&]<class T>(T) {
    std::fill_n(static_cast<T*>(lanes), count, is_float(type) ? static_cast<T>(real) : static_cast<T>(integer));
  });
}

LaneFunction lane_function(Op op, DType result, DType argument, Isa isa) {
  if (op == Op::Cast) return cast_function(result, argument, isa);
  if (op == Op::Saturate) return saturate_function(result, isa);
  return with_lane(argument, [&]<class T>(T) { return function_of<T>(op, isa); });
}

LaneFunction lane_function(Atom::Kind kind) {
  if (kind == Atom::Kind::FloorDiv) return binary<int64_t, floor_quotient>;
  if (kind == Atom::Kind::Mod) return binary<int64_t, floor_remainder>;
  return function_of<int64_t>(kind == Atom::Kind::Min ? Op::Min : Op::Max, Isa::Baseline);
}

LaneFunction clamp_function(Isa isa) { return widest<int64_t, binary<int64_t, clamp_index>>(isa); }

LaneFunction splat_function(DType type, Isa isa) {
  return with_lane(type, [&]<class T>(T) -> LaneFunction { return widest<T, splat<T>>(isa); });
}

Fold fold_functions(Op op, DType type, int64_t turns, Isa isa) {
  const bool long_sum = widened(type) == DType::Float32 && op == Op::Add && turns > kLongSum;
  if (long_sum) return fold<float, double, Op::Add, add<double>>(isa);
  return with_lane(type, [&]<class T>(T) { return fold_in_register<T>(op, isa); });
}

}  // namespace trivet::loop
