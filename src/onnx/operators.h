// ONNX's operators, as a table for each topic, and what their importers share.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "graph/build.h"
#include "network/node_context.h"

namespace trivet::onnx {

using graph::Value;
using network::NodeContext;
using Integers = std::vector<int64_t>;

struct Operator {
  std::string_view name;  // With its domain, unless that is the default one: "com.microsoft.Gelu"
  network::Expander expander;
  std::string_view limits;  // For docs/operators.md: what is refused, or differs from the specification.
};
using Operators = std::vector<Operator>;

Operators activation_operators();
Operators attention_operators();
Operators cast_operators();
Operators control_operators();
Operators einsum_operators();
Operators elementwise_operators();
Operators indexing_operators();
Operators loss_operators();
Operators matrix_operators();
Operators microsoft_operators();
Operators movement_operators();
Operators normalization_operators();
Operators ordering_operators();
Operators padding_operators();
Operators pooling_operators();
Operators product_operators();
Operators quantized_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resize_operators();
Operators sampling_operators();
Operators selection_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();

// Fails, naming `what` has the type, unless Trivet has it.
DType supported_type(DType type, std::string_view what);

Value float_input(NodeContext& node, int index);
// Fails unless the input has the type of `other`.
Value input_like(NodeContext& node, int index, Value other);
// All of them, which must have one type.
std::vector<Value> uniform_inputs(NodeContext& node);
// The first input, as [N, C, spatial...].
Value image_input(NodeContext& node);

// For an operand that may be stretched to `shape`, but may not stretch the result.
inline void check_broadcasts(Value x, const Shape& shape) { broadcast(x, shape); }

// ONNX counts a negative axis from the end.
int resolve_axis(int64_t axis, int rank);
// Also fails if one is repeated.
std::vector<int> resolve_axes(const Integers& axes, int rank);

// How a convolution or a pool with these window sizes moves over `image`: its strides, dilations, pads and auto_pad.
std::vector<graph::WindowAxis> window_axes(NodeContext& node, Value image, const Integers& sizes);

}  // namespace trivet::onnx
