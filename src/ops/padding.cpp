#include "ops/padding.h"

#include "ops/arithmetic.h"

namespace trivet::ops {

void pad_to_same(graph::WindowAxis& axis, const Dim& extent, bool odd_one_first) {
  const Dim total = max((ceil_div(extent, axis.stride) - 1) * axis.stride + axis.span() - extent, 0);
  axis.pad_before = odd_one_first ? ceil_div(total, 2) : floor_div(total, 2);
  // No window reaches further than `total`, and a constant sum keeps a symbolic result's size simple.
  axis.pad_after = (total.is_constant() ? total : axis.span() - 1) - axis.pad_before;
}

Value wrapped(Value positions, const Dim& extent) {
  return floor_remainder(positions, size_value(*positions->graph, extent));
}

Value reflected(Value positions, const Dim& extent) {
  const Dim period = 2 * extent - 2;
  positions = wrapped(positions, period);
  return minimum(positions, subtract(size_value(*positions->graph, period), positions));
}

}  // namespace trivet::ops
