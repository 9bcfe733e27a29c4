// To and from the narrow types.
#include "base/dtype.h"
#include "graph/assume.h"
#include "layers/arguments.h"
#include "ops/elementwise.h"
#include "ops/quantize.h"

namespace trivet::layers {
namespace {

// The setting, for each of the graph's axes. -1 stands for a whole axis. Empty if it is not set.
Integers block_shape(NodeContext& node) {
  Integers blocks = node.required_attr<Integers>("block_shape");
  if (blocks.empty()) return blocks;
  check_one_for_each_axis(node, "block_shape", blocks.size());
  if (std::ranges::any_of(blocks, [](int64_t size) { return size != -1 && (size < 1 || size > INT32_MAX); })) {
    fail("each of block_shape {} must be positive, or -1 for a whole dimension", to_string(blocks));
  }
  blocks.insert(blocks.begin(), batch_axes(node), 1);
  return blocks;
}

// Repeats each element for its block. Without a block shape, the ratio of the sizes gives it.
Value over_blocks(Value parameter, Value x, const Integers& blocks) {
  for (int axis = 0; axis < x->rank(); ++axis) {
    const Dim count = parameter->shape[axis];
    const Dim& extent = x->shape[axis];
    if (count == 1 || count == extent) continue;
    const bool divides = count.is_constant() && extent.is_constant() && count != 0 && mod(extent, count) == 0;
    if (blocks.empty() && !divides && extent.is_constant()) fail("its shape must divide {}", to_string(x->shape));
    const int64_t block = !blocks.empty() ? blocks[axis] : divides ? extent.value() / count.value() : 1;
    if (block < 1) fail("it must have size 1 on dimension {}", axis);
    Shape shape = parameter->shape;
    shape[axis] = extent;
    parameter = ops::per_block(parameter, broadcast(scalar_like(x, 0), shape), axis, block);
  }
  return parameter;
}

// A scale or a zero point, made to broadcast to input 0: one for all, for each slice along the axis, or for each block.
Value parameter(NodeContext& node, int index, DType type) {
  const Value x = node.input(0);
  const Value given = cast(node.input(index), type);
  const Integers blocks = block_shape(node);
  const int hidden = batch_axes(node);
  return within(formatted("input {}", node.describe_input(index)), [&] {
    const Dim count = element_count(given->shape);
    if (count == 1) return reshape(given, {});
    if (given->rank() == x->rank()) return over_blocks(given, x, blocks);
    if (given->rank() != hidden + 1) fail("it must be one value, a vector, or have the input's number of dimensions");
    return ops::per_axis(reshape(given, {count}), x, graph_axis(node, node.required_attr<int64_t>("axis"), x->rank()));
  });
}

Value scale_input(NodeContext& node) {
  float_input(node, 1);
  return parameter(node, 1, DType::Float32);
}

// Null for the zeros that programs give, in whatever type.
Value zero_point_input(NodeContext& node, DType type) {
  return node.has_input(2) && !assume_equal(node.input(2), 0) ? parameter(node, 2, type) : nullptr;
}

DType narrow_type(NodeContext& node) {
  const DType type = type_setting(node, "to_type");
  if (bits_of(type) > 8 || type == DType::Bool || type == DType::Float8E8M0) {
    fail("to_type is {}, but must be int8, uint8, fp8, int4 or fp4", name_of(type));
  }
  return type;
}

Value expand_quantize(NodeContext& node) {
  const DType type = narrow_type(node);
  const Value steps = divide(ops::promote(float_input(node, 0)), scale_input(node));
  return ops::quantize_steps(steps, zero_point_input(node, type), type);
}

Value expand_dequantize(NodeContext& node) {
  const Value x = node.input(0);
  const DType type = type_setting(node, "to_type");
  if (!is_float(type) || bits_of(type) < 16)
    fail("to_type is {}, but must be float32, float16 or bfloat16", name_of(type));
  return cast(ops::dequantize(x, scale_input(node), zero_point_input(node, x->type)), type);
}

double largest_level(DType type) {
  if (!is_float(type)) return static_cast<double>(integer_limits(type).second);
  return type == DType::Float4E2M1 ? 6 : 448;
}

// Each block's scale takes its largest magnitude to the largest level. Levels are found with the scale as it is stored.
Value expand_dynamic_quantize(NodeContext& node) {
  const Value x = ops::promote(float_input(node, 0));
  const DType type = narrow_type(node);
  const DType scale_type = type_setting(node, "scale_type");
  if (!is_float(scale_type)) fail("scale_type is {}, but must be a float type", name_of(scale_type));
  Integers blocks = block_shape(node);
  if (blocks.empty()) {
    blocks.assign(x->rank(), 1);
    blocks[graph_axis(node, node.required_attr<int64_t>("axis"), x->rank())] = onnx::count_attr(node, "block_size");
  }
  Shape split, counts;
  std::vector<int> inner;
  for (int axis = 0; axis < x->rank(); ++axis) {
    const Dim block = blocks[axis] < 0 ? x->shape[axis] : blocks[axis];
    counts.push_back(blocks[axis] < 0 ? 1 : floor_div(x->shape[axis], block));
    node.graph().require_equal(
        counts.back() * block, x->shape[axis],
        formatted("input {} does not divide into blocks of {}", node.describe_input(0), block.to_string()));
    split.insert(split.end(), {counts.back(), block});
    inner.push_back(2 * axis + 1);
  }
  const Value blocked = reshape(x, split);
  const Value outer = node.has_input(1) ? cast(onnx::single_input(node, 1), x->type) : scalar_like(x, 1);
  const Value most = reduce(loop::Op::Max, graph::map(loop::Op::Abs, {blocked}), inner);
  const Value exact = divide(divide(most, scalar_like(x, largest_level(type))), outer);
  const Value scales = scale_type == DType::Float8E8M0 ? ops::to_power_of_two(exact, ops::Rounding::Up, true)
                       : bits_of(scale_type) <= 8      ? ops::saturating_cast(exact, scale_type)
                                                       : cast(exact, scale_type);
  node.set_output(1, reshape(scales, counts));
  const Value step = multiply(cast(scales, x->type), outer);
  return reshape(ops::quantize_steps(where(is_zero(step), step, divide(blocked, step)), nullptr, type), x->shape);
}

}  // namespace

Kinds quantization_kinds() {
  const auto kind = [](std::string_view name, LayerClass object, network::Expander expander, int inputs, int outputs) {
    return Kind{.name = name,
                .object = object,
                .expander = expander,
                .defaults = {{"axis", -1}, {"block_shape", Integers()}},
                .most_inputs = inputs,
                .outputs = outputs,
                .ignores_batch = true,
                .output_type = "to_type"};
  };
  return {
      kind("Quantize", typed<nvinfer1::IQuantizeLayer>(LayerType::kQUANTIZE), expand_quantize, 3, 1),
      kind("Dequantize", typed<nvinfer1::IDequantizeLayer>(LayerType::kDEQUANTIZE), expand_dequantize, 3, 1),
      kind("Dynamic Quantize", typed<nvinfer1::IDynamicQuantizeLayer>(LayerType::kDYNAMIC_QUANTIZE),
           expand_dynamic_quantize, 2, 2),
  };
}

}  // namespace trivet::layers
