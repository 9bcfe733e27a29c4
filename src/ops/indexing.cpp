#include "ops/indexing.h"

#include "base/dtype.h"
#include "graph/irregular.h"
#include "ops/axes.h"

namespace trivet::ops {
namespace {

Value coordinate(Value positions, int index) { return slice_axis(positions, positions->rank() - 1, index, 1); }

Value column(Value x) { return reshape(x, {element_count(x->shape), 1}); }

// graph::scatter for any type.
Value scatter_rows(Reduction reduction, Value base, Value targets, Value updates) {
  if (reduction) {
    const DType wide = widened(base->type);
    return cast(scatter(*reduction, cast(base, wide), targets, cast(updates, wide)), base->type);
  }
  // Each row finds the last update that is meant for it, so the result does not depend on a race.
  graph::Graph& graph = *base->graph;
  const Value none = graph::size_value(graph, -1);
  const Value winners =
      scatter(loop::Op::Max, broadcast(none, {base->shape[0], 1}), targets, iota(graph, targets->shape[0], 0, 2));
  return where(equal(winners, none), base, gather(updates, {0}, {winners}));
}

}  // namespace

Value from_start(Value indices, Value extent) {
  const Value wide = cast(indices, DType::Int64);
  return where(less(wide, scalar_like(wide, 0)), add(wide, extent), wide);
}

Value gather_elements(Value x, int axis, Value positions) {
  for (int other = 0; other < x->rank(); ++other) {
    if (other != axis) x = slice_axis(x, other, 0, positions->shape[other]);
  }
  return gather(x, {axis}, {positions});
}

Value gather_slices(Value x, Value positions, int batch_axes) {
  const int last = positions->rank() - 1;
  const auto depth = static_cast<int>(positions->shape[last].value());
  // The axes of the positions go before those that they index, which are left with size 1.
  x = unsqueeze(x, axis_range(batch_axes, last));
  const std::vector<int> axes = axis_range(last, last + depth);
  std::vector<Value> coordinates;
  coordinates.reserve(depth);
  for (int i = 0; i < depth; ++i) {
    coordinates.push_back(unsqueeze(coordinate(positions, i), axis_range(last + 1, x->rank())));
  }
  return squeeze(gather(x, axes, coordinates), axes);
}

Value scatter_elements(Reduction reduction, Value base, int axis, Value positions, Value updates) {
  graph::Graph& graph = *base->graph;
  const std::vector<Dim> strides = row_major_strides(base->shape);
  Value targets = multiply(positions, size_value(graph, strides[axis]));
  for (int other = 0; other < base->rank(); ++other) {
    if (other == axis) continue;
    const Value own = iota(graph, positions->shape[other], other, base->rank());
    targets = add(targets, multiply(own, size_value(graph, strides[other])));
  }
  const Dim count = element_count(positions->shape);
  return reshape(scatter_rows(reduction, column(base), reshape(targets, {count}), reshape(updates, {count, 1})),
                 base->shape);
}

Value scatter_slices(Reduction reduction, Value base, Value positions, Value updates) {
  graph::Graph& graph = *base->graph;
  const auto depth = static_cast<int>(positions->shape.back().value());
  Shape shape = positions->shape;
  shape.back() = 1;
  Value targets = broadcast(size_value(graph, 0), shape);
  for (int i = 0; i < depth; ++i) {
    targets = add(multiply(targets, size_value(graph, base->shape[i])), coordinate(positions, i));
  }
  const Value rows = flatten(base, depth);
  const Dim count = element_count(shape);
  return reshape(scatter_rows(reduction, rows, reshape(targets, {count}), reshape(updates, {count, rows->shape[1]})),
                 base->shape);
}

}  // namespace trivet::ops
