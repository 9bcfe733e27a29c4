#include "ops/arithmetic.h"

#include <numbers>

#include "base/dtype.h"
#include "ops/elementwise.h"

namespace trivet::ops {

using graph::cast;
using graph::scalar_like;
using loop::Op;

namespace {

Value unary(Op function, Value x) { return graph::map(function, {x}); }
Value is_negative(Value x) { return less(x, scalar_like(x, 0)); }
Value is_positive(Value x) { return less(scalar_like(x, 0), x); }
bool is_unsigned(DType type) { return !is_float(type) && integer_limits(type).first == 0; }
Value has_other_sign(Value x, Value other) { return where(is_negative(other), is_positive(x), is_negative(x)); }

// By squaring. An exponent past 63 overflows for every base but 0, 1 and -1, so only its parity is kept.
Value integer_power(Value x, Value exponent) {
  const auto bits = [](Value of, int mask) { return graph::map(Op::And, {of, scalar_like(of, mask)}); };
  const Value one = scalar_like(x, 1);
  const Value small = where(is_zero(bits(exponent, ~63)), exponent, add(bits(exponent, 1), scalar_like(exponent, 62)));
  Value result = one;
  Value square = x;
  for (int bit = 1; bit < 64; bit *= 2, square = multiply(square, square)) {
    result = where(is_zero(bits(small, bit)), result, multiply(result, square));
  }
  const Value vanishes = both(is_negative(exponent), is_zero(equal(unary(Op::Abs, x), one)));
  return where(vanishes, scalar_like(x, 0), result);
}

// Past this both inverse functions are log(2x) to the last bit, and their usual formulas could overflow.
Value logarithm_if_large(Value x, Value otherwise) {
  return where(less(scalar_like(x, 0x1p28), x), affine(unary(Op::Log, x), 1, std::numbers::ln2), otherwise);
}

}  // namespace

Value is_nan(Value x) { return is_zero(equal(x, x)); }

Value at_most(Value x, Value y) { return is_float(x->type) ? either(less(x, y), equal(x, y)) : is_zero(less(y, x)); }

Value sign(Value x) {
  const Value unless_positive = is_unsigned(x->type) ? x : where(is_negative(x), scalar_like(x, -1), x);
  return cast(where(is_positive(x), scalar_like(x, 1), unless_positive), x->type);
}

Value ceiling(Value x) { return unary(Op::Neg, unary(Op::Floor, unary(Op::Neg, x))); }

Value floor_remainder(Value x, Value divisor) {
  const Value rest = graph::map(Op::Rem, {x, divisor});
  return is_unsigned(x->type) ? rest : where(has_other_sign(rest, divisor), add(rest, divisor), rest);
}

Value floor_quotient(Value x, Value divisor) {
  const Value quotient = divide(x, divisor);
  if (is_float(x->type)) return unary(Op::Floor, quotient);
  if (is_unsigned(x->type)) return quotient;
  const Value was_rounded_up = has_other_sign(graph::map(Op::Rem, {x, divisor}), divisor);
  return where(was_rounded_up, subtract(quotient, scalar_like(x, 1)), quotient);
}

Value power(Value x, Value exponent) {
  if (!is_float(x->type) && !is_float(exponent->type)) return integer_power(x, cast(exponent, DType::Int64));
  // Float32 would lose a large integer's parity.
  const auto fits_float32 = [](DType type) { return type == DType::Float32 || bits_of(type) <= 16; };
  const bool narrow = is_float(x->type) && fits_float32(x->type) && fits_float32(exponent->type);
  const DType type = narrow ? DType::Float32 : DType::Float64;
  const Value real = graph::map(Op::Pow, {cast(x, type), cast(exponent, type)});
  if (is_float(x->type)) return cast(real, x->type);
  // A GPU's pow may be just short of a whole result, which must not be truncated to the one below.
  const Value whole = unary(Op::Round, real);
  const Value is_whole = less(unary(Op::Abs, subtract(real, whole)), affine(unary(Op::Abs, whole), 0x1p-50));
  return cast(where(is_whole, whole, real), x->type);
}

Value sinh(Value x) { return cast(multiply(unary(Op::Tanh, promote(x)), cosh(promote(x))), x->type); }

Value cosh(Value x) {
  const Value root = unary(Op::Exp, affine(unary(Op::Abs, promote(x)), 0.5));
  const Value half = multiply(affine(root, 0.5), root);
  return cast(add(half, divide(scalar_like(half, 0.25), half)), x->type);
}

Value asinh(Value x) {
  const Value size = unary(Op::Abs, promote(x));
  const Value square = multiply(size, size);
  const Value excess = divide(square, affine(unary(Op::Sqrt, affine(square, 1, 1)), 1, 1));  // sqrt(x^2 + 1) - 1
  return cast(multiply(sign(promote(x)), logarithm_if_large(size, unary(Op::Log1p, add(size, excess)))), x->type);
}

Value acosh(Value x) {
  const Value excess = affine(promote(x), 1, -1);
  const Value root = multiply(unary(Op::Sqrt, excess), unary(Op::Sqrt, affine(excess, 1, 2)));
  return cast(logarithm_if_large(promote(x), unary(Op::Log1p, add(excess, root))), x->type);
}

Value atanh(Value x) {
  const Value doubled = subtract(unary(Op::Log1p, promote(x)), unary(Op::Log1p, unary(Op::Neg, promote(x))));
  return cast(affine(doubled, 0.5), x->type);
}

}  // namespace trivet::ops
