#include "onnx/operators.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/dtype.h"
#include "base/error.h"
#include "formats/onnx_model.h"
#include "onnx/arguments.h"
#include "ops/padding.h"

namespace trivet::onnx {

DType supported_type(DType type, std::string_view what) {
  if (size_of(type) == 0) fail("{} has the type {}, which is not supported", what, formats::onnx_type_name(type));
  return type;
}

Value float_input(NodeContext& node, int index) {
  const Value x = node.input(index);
  if (!is_float(x->type))
    fail("input {} is {}; only floats are supported", node.describe_input(index), name_of(x->type));
  return x;
}

Value input_like(NodeContext& node, int index, Value other) {
  const Value x = node.input(index);
  if (x->type != other->type) {
    fail("input {} is {}, but must be {} like the other", node.describe_input(index), name_of(x->type),
         name_of(other->type));
  }
  return x;
}

std::vector<Value> uniform_inputs(NodeContext& node) {
  std::vector<Value> inputs = node.all_inputs();
  for (int i = 1; i < inputs.size(); ++i) input_like(node, i, inputs[0]);
  return inputs;
}

Value image_input(NodeContext& node) {
  const Value x = node.input(0);
  if (x->rank() < 3) fail("input {} must have a batch, channels and at least one more axis", node.describe_input(0));
  return x;
}

int resolve_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for a tensor of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> resolve_axes(const Integers& axes, int rank) {
  std::vector<int> resolved;
  std::vector<bool> seen(rank);
  for (const int64_t given : axes) {
    const int axis = resolve_axis(given, rank);
    if (seen[axis]) fail("the axes {} name axis {} twice", to_string(axes), axis);
    seen[axis] = true;
    resolved.push_back(axis);
  }
  return resolved;
}

std::vector<graph::WindowAxis> window_axes(NodeContext& node, Value image, const Integers& sizes) {
  const size_t count = image->rank() - 2;
  check_window_list("kernel_shape", sizes, count, 1);
  // Padding lets a window be far larger than its image, and every element of it is visited.
  if (std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies<double>()) > INT32_MAX) {
    fail("kernel_shape {} is too large: the limit is {} elements", to_string(sizes), INT32_MAX);
  }
  const Integers strides = window_list(node, "strides", count, 1);
  const Integers dilations = window_list(node, "dilations", count, 1);
  const Integers pads = window_list(node, "pads", 2 * count, 0);

  const auto mode = node.attr<std::string>("auto_pad", "");
  const bool same = mode == "SAME_UPPER" || mode == "SAME_LOWER";
  if (same || mode == "VALID") {
    if (pads != Integers(2 * count, 0)) fail("auto_pad {} and pads {} exclude each other", mode, to_string(pads));
  } else if (!mode.empty() && mode != "NOTSET") {
    fail(R"(auto_pad is "{}", but must be NOTSET, VALID, SAME_UPPER or SAME_LOWER)", mode);
  }

  std::vector<graph::WindowAxis> axes;
  for (size_t i = 0; i < count; ++i) {
    axes.push_back({sizes[i], strides[i], dilations[i], pads[i], pads[count + i]});
    if (same) ops::pad_to_same(axes.back(), image->shape[2 + i], mode == "SAME_LOWER");
  }
  return axes;
}

}  // namespace trivet::onnx
