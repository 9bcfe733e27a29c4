// What ONNX's quantised operators share with ONNX Runtime's.
#pragma once

#include <functional>

#include "onnx/operators.h"

namespace trivet::onnx {

// Makes a scale or a zero point broadcast against what it belongs to.
using Spread = std::function<Value(Value parameter)>;
Value single(Value values);
// One value, or one for each row (`axis` is -2) or column (-1) of each matrix in `x`.
Spread per_line(Value x, int axis);

// Null if it is left out.
Value parameter(NodeContext& node, int index, const Spread& spread);
// As Float32.
Value scale_input(NodeContext& node, int index, const Spread& spread);
// Null if it is left out.
Value zero_point_input(NodeContext& node, int index, Value quantized, const Spread& spread);

// `x`, which is input `index`, less its zero point: Int32, or Float32 for the 8-bit floats.
Value centered(NodeContext& node, int index, Value x, int zero_point_index, const Spread& spread);
// The matrix product of inputs 0 and `second`, each less its zero point.
Value multiply_centered(NodeContext& node, int first_zero, int second, int second_zero);

// Part of microsoft_operators().
Operators microsoft_quantized_operators();

}  // namespace trivet::onnx
