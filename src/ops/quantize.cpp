#include "ops/quantize.h"

#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "ops/axes.h"
#include "ops/elementwise.h"

namespace trivet::ops {

using graph::cast;
using graph::scalar_like;
using loop::Op;

namespace {

Value as_real(Value x) { return cast(x, x->type == DType::Float64 ? x->type : DType::Float32); }

std::pair<double, double> finite_range(DType type) {
  switch (type) {
    case DType::Float8E4M3FN: return {-448, 448};
    case DType::Float8E4M3FNUZ: return {-240, 240};
    case DType::Float8E5M2:
    case DType::Float8E5M2FNUZ: return {-57344, 57344};
    case DType::Float4E2M1: return {-6, 6};
    case DType::Float8E8M0: return {0x1p-127, 0x1p127};
    default:
      if (is_float(type) || type == DType::Bool || bits_of(type) > 16)
        fail("{} is not a quantised type", name_of(type));
      return integer_limits(type);
  }
}

Value clamp_to(Value real, DType type) {
  const auto [lowest, largest] = finite_range(type);
  return minimum(maximum(real, scalar_like(real, lowest)), scalar_like(real, largest));
}

}  // namespace

Value saturating_cast(Value x, DType type) { return cast(clamp_to(as_real(x), type), type); }

Value to_power_of_two(Value x, Rounding rounding, bool saturates) {
  // Float32 would round a wide integer first.
  const Value magnitude = graph::map(Op::Abs, {is_float(x->type) ? as_real(x) : cast(x, DType::Float64)});
  const Value clamped = clamp_to(magnitude, DType::Float8E8M0);
  Value power = cast(cast(clamped, DType::Float8E8M0), clamped->type);
  if (rounding == Rounding::Up) power = where(less(power, clamped), affine(power, 2), power);
  if (rounding == Rounding::Down) power = where(less(clamped, power), affine(power, 0.5), power);
  if (!saturates) power = where(equal(clamped, magnitude), power, scalar_like(power, NAN));
  return cast(power, DType::Float8E8M0);
}

Value per_axis(Value parameter, Value x, int axis) {
  if (element_count(parameter->shape) == 1) return reshape(parameter, {});
  if (parameter->rank() != 1) fail("the shape {} is neither one value nor a vector", to_string(parameter->shape));
  check_axis(x, axis);
  x->graph->require_equal(
      parameter->shape[0], x->shape[axis],
      formatted("there must be one value, or one for each slice along axis {} of {}", axis, to_string(x->shape)));
  return unsqueeze(reshape(parameter, {x->shape[axis]}), axis_range(1, x->rank() - axis));
}

Value per_block(Value parameter, Value x, int axis, int64_t block) {
  check_axis(x, axis);
  Shape blocks = x->shape;
  blocks[axis] = ceil_div(blocks[axis], block);
  const std::string mismatch =
      formatted("for {} in blocks of {} along axis {}, the shape must be {}, not {}", to_string(x->shape), block, axis,
                to_string(blocks), to_string(parameter->shape));
  if (parameter->rank() != x->rank()) fail("{}", mismatch);
  for (int i = 0; i < x->rank(); ++i) x->graph->require_equal(parameter->shape[i], blocks[i], mismatch);
  if (blocks[axis] == 1) return reshape(parameter, blocks);

  Shape apart = blocks;
  apart.insert(apart.begin() + axis + 1, block);
  Shape joined = blocks;
  joined[axis] *= block;
  const Value repeated = broadcast(unsqueeze(reshape(parameter, blocks), {axis + 1}), apart);
  return slice_axis(reshape(repeated, joined), axis, 0, x->shape[axis]);
}

Value quantize_steps(Value steps, Value zero_point, DType type, bool saturates) {
  Value level = as_real(steps);
  const bool in_one_step = is_narrow_operand(type) && level->type == DType::Float32 && (saturates || !is_float(type));
  if (in_one_step && zero_point == nullptr) return saturate(level, type);
  if (!is_float(type)) level = graph::map(Op::Round, {level});
  if (zero_point != nullptr) level = add(level, cast(zero_point, level->type));
  if (in_one_step) return saturate(level, type);
  const Value clamped = clamp_to(level, type);  // Also refuses other types.
  return cast(saturates || !is_float(type) ? clamped : level, type);
}

Value dequantize(Value x, Value scale, Value zero_point) {
  const Value level = cast(x, DType::Float32);
  const Value steps = zero_point != nullptr ? subtract(level, cast(zero_point, DType::Float32)) : level;
  return multiply(steps, cast(scale, DType::Float32));
}

Quantized quantize_to_own_range(Value x) {
  x = cast(x, DType::Float32);
  const Value zero = scalar_like(x, 0);
  const auto extreme = [&](Op function) {
    return graph::map(function, {reshape(reduce(function, x, axis_range(0, x->rank())), {}), zero});
  };
  const Value range = subtract(extreme(Op::Max), extreme(Op::Min));
  const Value scale = where(is_zero(range), scalar_like(x, 1), divide(range, scalar_like(x, 255)));
  const Value zero_point = quantize_steps(divide(subtract(zero, extreme(Op::Min)), scale), nullptr, DType::UInt8);
  return {quantize_steps(divide(x, scale), zero_point, DType::UInt8), scale, zero_point};
}

}  // namespace trivet::ops
