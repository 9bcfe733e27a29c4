#include "builder/layouts.h"

#include <algorithm>

#include "base/error.h"
#include "builder/arrangement.h"
#include "graph/build.h"
#include "ops/axes.h"

namespace trivet::builder {

using graph::Value;

bool can_have_layout(const Shape& shape, TensorFormat format) {
  if (format == TensorFormat::Linear) return true;
  const Arrangement layout = arrangement_of(format);
  const int axis = layout.channel_axis(shape.size());
  return axis >= 0 && (layout.lanes == 1 || shape[axis].is_constant());
}

Shape layout_shape(const Shape& shape, TensorFormat format) {
  if (format == TensorFormat::Linear) return shape;
  const Arrangement layout = arrangement_of(format);
  if (layout.channel_axis(shape.size()) < 0) {
    fail("the format {} needs at least {} axes, but its shape is {}. Leave it linear (chw).", layout.name,
         layout.spatial_axes + 1, to_string(shape));
  }
  if (layout.lanes > 1 && !shape[layout.channel_axis(shape.size())].is_constant()) {
    fail("the format {} pads the channels, so their number must be fixed, but its shape is {}", layout.name,
         to_string(shape));
  }
  return layout.arranged(shape);
}

Value to_layout(Value x, TensorFormat format) {
  const Shape wanted = layout_shape(x->shape, format);
  if (format == TensorFormat::Linear) return x;
  const Arrangement layout = arrangement_of(format);
  int axis = layout.channel_axis(x->shape.size());
  std::vector<Dim> after(x->rank());
  after[axis] = round_up(x->shape[axis], layout.lanes) - x->shape[axis];
  x = pad(x, std::vector<Dim>(x->rank()), after, scalar_like(x, 0));
  if (layout.blocked) {
    Shape split = x->shape;
    split[axis] = wanted[axis];
    split.insert(split.begin() + ++axis, layout.lanes);
    x = reshape(x, split);
  }
  std::vector<int> order = ops::axis_range(0, x->rank());
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return permute(x, order);
}

Value from_layout(Value x, TensorFormat format, const Shape& shape) {
  if (format == TensorFormat::Linear) return x;
  const Arrangement layout = arrangement_of(format);
  const int axis = layout.channel_axis(shape.size());
  std::vector<int> order = ops::axis_range(0, x->rank());
  std::rotate(order.begin() + axis + (layout.blocked ? 1 : 0), order.end() - 1, order.end());
  Shape padded = shape;
  padded[axis] = round_up(shape[axis], layout.lanes);
  return slice_axis(reshape(permute(x, order), padded), axis, 0, shape[axis]);
}

}  // namespace trivet::builder
