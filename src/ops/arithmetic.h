// Mathematical functions that the loop IR lacks. Each result has the type of `x`, unless it is a truth.
#pragma once

#include "graph/build.h"

namespace trivet::ops {

using graph::Value;

Value is_nan(Value x);
// x <= y
Value at_most(Value x, Value y);

// -1, 0, 1 or NaN.
Value sign(Value x);
Value ceiling(Value x);
// The remainder that has the divisor's sign.
Value floor_remainder(Value x, Value divisor);
// The quotient, rounded down.
Value floor_quotient(Value x, Value divisor);
// For any two types. An integer result is truncated.
Value power(Value x, Value exponent);

// These are accurate near 0, and overflow only where their results do.
Value sinh(Value x);
Value cosh(Value x);
Value asinh(Value x);
Value acosh(Value x);
Value atanh(Value x);

}  // namespace trivet::ops
