// Reads a layer's settings and inputs, and lends it ONNX's operators where they mean the same.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "layers/batch.h"
#include "layers/kinds.h"
#include "onnx/arguments.h"
#include "trivet/tensorrt/NvInferLayers.h"

namespace trivet::layers {

using graph::Value;
using network::NodeContext;
using nvinfer1::LayerType;
using onnx::float_input;
using onnx::Integers;

// An enum as a default.
template <class Enum>
int64_t number(Enum value) {
  return static_cast<int64_t>(value);
}

int64_t setting_below(NodeContext& node, const std::string& name, int64_t count);

// Fails unless it is one of the enum's values.
template <class Enum>
Enum choice(NodeContext& node, const std::string& name) {
  return static_cast<Enum>(setting_below(node, name, nvinfer1::EnumMax<Enum>()));
}

DType type_setting(NodeContext& node, const std::string& name);

// The graph's axis for the one bit of the setting "axes".
int single_axis(NodeContext& node, Value x);
// The third axis from the end, or else the first: where several layers expect the channels.
inline int64_t usual_axis(int rank) { return std::max(rank - 3, 0); }
// That or the setting, as the graph's axis.
int axis_or_usual(NodeContext& node, const std::string& name, Value x);

// The elements of an input, or without one those of a setting.
std::vector<Dim> sizes_from(NodeContext& node, int input, const std::string& name);
// Fails unless the list has an entry for each of the axes of input 0 that the program sees.
void check_one_for_each_axis(NodeContext& node, const std::string& name, size_t count);

// The inputs from `first` on, in the type of the widest. Floats may meet floats, and Int32 may meet Int64.
std::vector<Value> inputs_of_one_type(NodeContext& node, int first = 0);
// Fails unless all inputs have one rank.
void check_equal_ranks(NodeContext& node);

// Floats that are given as the weights called `name` or as a tensor, in this shape and type. Null if there are none.
Value optional_weights(NodeContext& node, int index, std::string_view name, const Shape& shape, DType type);

// Input 0 as floats [N, C, spatial...], where N stands for all the axes before the channels.
Value images_input(NodeContext& node, int spatial_axes);
// Gives such a tensor those axes back.
Value with_leading_axes(NodeContext& node, Value images);

// An input of an ONNX operator. Messages call it by the name of the layer's input `source`: by default, that at its own
// position.
struct Operand {
  Operand(Value value, int source = -1) : value(value), source(source) {}
  Value value;
  int source;
};

// The results of an operator of ONNX's opset 24, which has as many outputs as the layer. A null operand is left out.
std::vector<Value> onnx_results(NodeContext& node, std::string_view name, const std::vector<Operand>& operands,
                                Attributes attributes = {});
inline Value as_onnx(NodeContext& node, std::string_view name, const std::vector<Operand>& operands,
                     Attributes attributes = {}) {
  return onnx_results(node, name, operands, std::move(attributes)).front();
}

}  // namespace trivet::layers
