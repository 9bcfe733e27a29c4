#include "passes/quantized_values.h"

#include <algorithm>

#include "base/dtype.h"
#include "graph/assume.h"
#include "graph/build.h"
#include "graph/indexing.h"
#include "ops/axes.h"
#include "passes/biased_product.h"

namespace trivet::passes {
namespace {

using graph::Value;
using loop::Op;

Value without_reshapes(Value value) {
  while (value != nullptr && value->is<graph::Reshape>()) value = value->inputs[0];
  return value;
}

// The zero point that `wide` is a cast of, in that shape. Null unless it has this type.
Value narrow_zero_point(Value wide, DType type) {
  const Value source = without_reshapes(wide);
  if (!is_function(source, Op::Cast) || source->inputs[0]->type != type) return nullptr;
  return reshape(source->inputs[0], wide->shape);
}

bool is_single(Value value) { return value == nullptr || element_count(value->shape) == 1; }

bool has_no_empty_window(Value node, const graph::Pool& pool) {
  const Shape& shape = node->inputs[0]->shape;
  for (size_t i = 0; i < pool.axes.size(); ++i) {
    const graph::WindowAxis& axis = pool.axes[i];
    const bool padded = axis.pad_before != 0 || axis.pad_after != 0;
    const bool reaches = axis.dilation == 1 && provably_less(axis.pad_before, axis.size) &&
                         provably_less(axis.pad_after, axis.size) &&
                         (provably_less(0, shape[i + 2]) || provably_less(axis.pad_before + axis.pad_after, axis.size));
    if (padded && !reaches) return false;
  }
  return true;
}

// A scale or a zero point with the rank of the node's result. Null if it cannot follow its elements there.
Value moved_parameter(Value node, Value parameter) {
  if (is_single(parameter)) return reshape(parameter, Shape(node->rank(), 1));
  if (const auto* order = node->as<graph::Permute>()) return permute(parameter, order->order);
  const Value source = node->inputs[0];
  const bool gains_axes = node->is<graph::Reshape>() && node->rank() > source->rank() &&
                          raise_rank(source, node->rank())->shape == node->shape;
  return gains_axes ? raise_rank(parameter, node->rank()) : nullptr;
}

// A matrix product gives its operands one rank, after MatMulInteger has centred them.
Value reshape_levels(Value node) {
  const std::optional<Centered> from = match_centered(node->inputs[0]);
  if (!from) return nullptr;
  const Value zero_point = from->zero_point != nullptr ? moved_parameter(node, from->zero_point) : nullptr;
  if (zero_point == nullptr && from->zero_point != nullptr) return nullptr;
  return centered({rebuild(node, {from->levels}), zero_point}, node->type);
}

Value concatenate_levels(Value node) {
  const std::optional<Dequantized> first = match_dequantized(node->inputs[0]);
  if (!first || !first->is_per_tensor()) return nullptr;
  std::vector<Value> levels;
  for (const Value input : node->inputs) {
    const std::optional<Dequantized> part = match_dequantized(input);
    if (!part || part->levels->type != first->levels->type || !is_same_parameter(part->scale, first->scale) ||
        !is_same_parameter(part->zero_point, first->zero_point) || input->type != node->type) {
      return nullptr;
    }
    levels.push_back(part->levels);
  }
  return dequantized({{rebuild(node, levels), first->zero_point}, first->scale}, node->type);
}

}  // namespace

bool Dequantized::is_per_tensor() const { return is_single(scale) && is_single(zero_point); }

std::optional<Centered> match_centered(Value value) {
  if (value->type != DType::Float32 && value->type != DType::Int32) return std::nullopt;
  const bool subtracts = is_function(value, Op::Sub);
  const Value wide = subtracts ? value->inputs[0] : value;
  if (!is_function(wide, Op::Cast) || wide->shape != value->shape || wide->type != value->type) return std::nullopt;
  const Value levels = wide->inputs[0];
  if (!is_narrow_operand(levels->type) || (is_float(levels->type) && !is_float(value->type))) return std::nullopt;
  if (!subtracts) return Centered{levels, nullptr};
  const Value zero_point = narrow_zero_point(value->inputs[1], levels->type);
  return zero_point != nullptr ? std::optional(Centered{levels, zero_point}) : std::nullopt;
}

std::optional<Dequantized> match_dequantized(Value value) {
  const bool narrowed = is_short_float(value->type);
  if (narrowed && is_function(value, Op::Cast)) value = value->inputs[0];
  if (!is_function(value, Op::Mul) || value->type != DType::Float32) return std::nullopt;
  const std::optional<Centered> steps = match_centered(value->inputs[0]);
  if (!steps || steps->levels->shape != value->shape || value->inputs[1]->type != DType::Float32) return std::nullopt;
  return Dequantized{*steps, value->inputs[1]};
}

std::optional<Saturated> match_saturated(Value value) {
  if (!is_function(value, Op::Saturate)) return std::nullopt;
  const Value level = value->inputs[0];
  if (is_function(level, Op::Add) && level->inputs[0]->shape == level->shape) {
    const Value first = level->inputs[0];
    const Value zero_point = narrow_zero_point(level->inputs[1], value->type);
    if (zero_point != nullptr && is_float(value->type)) return Saturated{first, zero_point};
    if (zero_point != nullptr && is_function(first, Op::Round)) return Saturated{first->inputs[0], zero_point};
  }
  return Saturated{level, nullptr};
}

Value centered(const Centered& parts, DType type) {
  const Value wide = cast(parts.levels, type);
  return parts.zero_point != nullptr ? subtract(wide, cast(parts.zero_point, type)) : wide;
}

Value dequantized(const Dequantized& parts, DType type) {
  return cast(multiply(centered(parts, DType::Float32), parts.scale), type);
}

Value saturated(const Saturated& parts, DType type) {
  if (parts.zero_point == nullptr) return saturate(parts.steps, type);
  const Value whole = is_float(type) ? parts.steps : graph::map(Op::Round, {parts.steps});
  return saturate(add(whole, cast(parts.zero_point, DType::Float32)), type);
}

bool is_scale(Value value) {
  value = without_reshapes(value);
  if (is_function(value, Op::Cast) && value->type == DType::Float32) return is_scale(value->inputs[0]);
  if (!is_function(value, Op::Div)) return assume_scale(value);
  // As calibrated scales are written.
  return std::ranges::all_of(value->inputs, [](Value part) { return assume_within(part, 0x1p-50, 0x1p50); });
}

bool is_same_parameter(Value a, Value b) {
  return a == b || (is_single(a) && is_single(b) && without_reshapes(a) == without_reshapes(b));
}

bool selects_elements(Value node) {
  if (const auto* pool = node->as<graph::Pool>()) return pool->function == Op::Max && has_no_empty_window(node, *pool);
  if (node->is<graph::Gather>()) return provably_less(0, element_count(node->inputs[0]->shape));
  return node->is<graph::Pad>() ? assume_equal(node->inputs[1], 0) : is_view(node);
}

Value move_levels(Value node) {
  if (node->is<graph::Concat>()) return concatenate_levels(node);
  if (node->is<graph::Reshape>() && node->type == DType::Int32) return reshape_levels(node);
  if (node->inputs.empty() || !is_float(node->type)) return nullptr;
  const std::optional<Dequantized> from = match_dequantized(node->inputs[0]);
  if (!from || !selects_elements(node) || (node->is<graph::Pool>() && !is_scale(from->scale))) return nullptr;
  const Value scale = moved_parameter(node, from->scale);
  const Value zero_point = from->zero_point != nullptr ? moved_parameter(node, from->zero_point) : nullptr;
  if (scale == nullptr || (zero_point == nullptr && from->zero_point != nullptr)) return nullptr;

  std::vector<Value> inputs = node->inputs;
  inputs[0] = from->levels;
  if (node->is<graph::Pad>()) {
    inputs[1] = zero_point != nullptr ? reshape(zero_point, {}) : scalar(*node->graph, from->levels->type, 0);
  }
  return dequantized({{rebuild(node, inputs), zero_point}, scale}, node->type);
}

std::vector<int> summed_filter_axes(Value product) {
  return product->is<graph::Conv>() ? ops::axis_range(1, product->rank()) : std::vector{product->rank() - 2};
}

int64_t depth_of(Value product) {
  Dim depth;
  for (size_t i = 1; i < product->inputs.size(); i += 2) {
    Dim terms = 1;
    for (const int axis : summed_filter_axes(product)) terms *= product->inputs[i]->shape[axis];
    depth += terms;
  }
  return depth.is_constant() ? depth.value() : 0;
}

bool has_narrow_kernel(Value product, DType image, const NarrowKernels& kernels) {
  if (!product->is<graph::Conv, graph::MatMul>() || product->constant || product->rank() > 4) return false;
  const Shape& filter = product->inputs[1]->shape;
  if (depth_of(product) == 0 || !is_static(filter) || !(is_float(image) ? kernels.fp8 : kernels.int8)) return false;
  const auto* conv = product->as<graph::Conv>();
  if (conv == nullptr) return element_count(std::span(filter).first(filter.size() - 2)) == 1;
  return conv->groups == 1 || (kernels.grouped_int8 && !is_float(image));
}

Value along_outputs(Value product, Value per_filter) {
  if (!product->is<graph::Conv>()) return per_filter;
  Shape shape(product->rank(), 1);
  shape[1] = per_filter->shape[0];
  return reshape(per_filter, shape);
}

}  // namespace trivet::passes
