#include "ops/resize.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "graph/known_values.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/elementwise.h"

namespace trivet::ops {

using loop::Op;

namespace {

DType coordinate_type(Value x) { return x->type == DType::Float64 ? DType::Float64 : DType::Float32; }

Value scale_of(Value x, const ResizedAxis& along) {
  const DType type = coordinate_type(x);
  if (along.scale) return cast(along.scale, type);
  return divide(size_as(*x->graph, along.size, type), size_as(*x->graph, x->shape[along.axis], type));
}

// Where each element of the result lies in `x`. The order of the operations decides ties, and is the specification's.
Value coordinates_of(Value x, const ResizedAxis& along, Alignment alignment) {
  graph::Graph& graph = *x->graph;
  const DType type = coordinate_type(x);
  const auto real = [&](const Dim& size) { return size_as(graph, size, type); };
  const Dim& length = x->shape[along.axis];
  const Value index = cast(iota(graph, along.size, along.axis, x->rank()), type);
  const Value scale = scale_of(x, along);
  const Value centers = divide(affine(index, 1, 0.5), scale);
  const Value several = less(real(1), real(along.size));
  const Value steps = real(max(along.size - 1, 1));
  switch (alignment) {
    case Alignment::Centers: return affine(centers, 1, -0.5);
    case Alignment::CentersOrFirst: return where(several, affine(centers, 1, -0.5), real(0));
    case Alignment::CentersOfWhole: {
      const Value unrounded = along.scale ? multiply(scale, real(length)) : real(along.size);
      const Value cut = affine(divide(real(along.size), unrounded), -1, 1);
      return affine(add(multiply(affine(real(length), 0.5), cut), centers), 1, -0.5);
    }
    // As in `stays`, for a scale that turns out to be 1 at run time.
    case Alignment::ShiftedCenters: return where(equal(scale, real(1)), index, centers);
    case Alignment::Starts: return divide(index, scale);
    case Alignment::Corners: return divide(multiply(index, real(length - 1)), steps);
    case Alignment::Region: break;
  }
  const Value start = cast(along.start, type);
  const Value end = cast(along.end, type);
  const Value last = real(length - 1);
  return where(several,
               add(multiply(start, last), divide(multiply(multiply(index, subtract(end, start)), last), steps)),
               multiply(affine(add(start, end), 0.5), last));
}

Value nearest_to(Value coordinates, Rounding rounding, Value scale) {
  const Value down = floor_of(coordinates);
  const Value up = ceiling(coordinates);
  const Value middle = affine(down, 1, 0.5);
  switch (rounding) {
    case Rounding::HalfDown: return where(less(middle, coordinates), up, down);
    case Rounding::HalfUp: return where(less(coordinates, middle), down, up);
    case Rounding::Down: return down;
    case Rounding::Up: return up;
    case Rounding::UpIfShrinking: break;
  }
  return where(less(scale, scalar_like(scale, 1)), up, down);
}

// The scale, if it is known to be a whole number.
std::optional<int64_t> whole_scale(Value x, const ResizedAxis& along) {
  const Dim& length = x->shape[along.axis];
  const auto leading = [](const Dim& size) { return size.is_constant() ? size.value() : size.terms()[0].coefficient; };
  const int64_t factor = length == 0 ? 0 : leading(along.size) / leading(length);
  if (factor < 1 || length * factor != along.size) return std::nullopt;
  if (along.scale && graph::literal_scalar(along.scale) != static_cast<double>(factor)) return std::nullopt;
  return factor;
}

bool stays(Value x, const ResizedAxis& along, const Resize& options) {
  if (options.alignment == Alignment::Region) {
    return along.size == x->shape[along.axis] && graph::literal_scalar(along.start) == 0 &&
           graph::literal_scalar(along.end) == 1;
  }
  // ShiftedCenters moves even such an axis by half an element, which nobody means for a batch or its channels.
  return along.size == x->shape[along.axis] && (!along.scale || graph::literal_scalar(along.scale) == 1);
}

// Whether Nearest with a whole scale just repeats each element.
bool repeats(const Resize& options) {
  if (options.alignment == Alignment::Starts || options.alignment == Alignment::ShiftedCenters) {
    return options.rounding == Rounding::Down || options.rounding == Rounding::UpIfShrinking;
  }
  return options.alignment <= Alignment::CentersOfWhole && options.rounding <= Rounding::HalfUp;
}

Value resize_nearest(Value x, const std::vector<ResizedAxis>& axes, const Resize& options) {
  std::vector<int64_t> copies(x->rank(), 1);
  std::vector<Taps> taps;
  for (const ResizedAxis& along : axes) {
    if (const std::optional<int64_t> factor = repeats(options) ? whole_scale(x, along) : std::nullopt) {
      copies[along.axis] = *factor;
    } else {
      const Value coordinates = coordinates_of(x, along, options.alignment);
      taps.push_back(single_tap(along.axis, nearest_to(coordinates, options.rounding, scale_of(x, along))));
    }
  }
  x = blend(x, taps);

  Shape single, repeated, merged;
  for (int axis = 0; axis < x->rank(); ++axis) {
    single.push_back(x->shape[axis]);
    repeated.push_back(x->shape[axis]);
    merged.push_back(x->shape[axis] * copies[axis]);
    if (copies[axis] == 1) continue;
    single.emplace_back(1);
    repeated.emplace_back(copies[axis]);
  }
  return reshape(broadcast(reshape(x, single), repeated), merged);
}

// Truncates and saturates.
Value to_integers(Value x, DType type) {
  if (size_of(type) == 8) return cast(maximum(x, scalar_like(x, type == DType::UInt64 ? 0 : -0x1p63)), type);
  const auto [lowest, largest] = integer_limits(type);
  const Value whole = cast(x, DType::Int64);
  return cast(minimum(maximum(whole, size_value(*x->graph, lowest)), size_value(*x->graph, largest)), type);
}

Value rounded_to(Value x, DType type) {
  return is_float(type) ? cast(x, type) : to_integers(floor_of(affine(x, 1, 0.5)), type);
}

// Truncation turns the smallest rounding error into a whole unit, so this keeps to ONNX Runtime's arithmetic: a sum
// over the corners, and coordinates of ten binary places for 8-bit images with their channels last.
Value resize_integers_linearly(Value x, const std::vector<ResizedAxis>& axes, const Resize& options) {
  const auto resizes = [&](int axis) { return std::ranges::count(axes, axis, &ResizedAxis::axis) != 0; };
  const bool fixed_point = size_of(x->type) == 1 && x->rank() == 4 && resizes(1) && !resizes(3);
  const DType type = fixed_point ? DType::Float64 : blending_type(x->type);
  std::vector<Taps> taps;
  for (const ResizedAxis& along : axes) {
    Value coordinates = clamp_to_axis(coordinates_of(x, along, options.alignment), x->shape[along.axis]);
    if (fixed_point) coordinates = affine(floor_of(affine(coordinates, 1024)), 1.0 / 1024);
    taps.push_back(taps_around(along.axis, cast(coordinates, type), options.filter));
  }
  Value sum = nullptr;
  for (int corner = 0; corner < 1 << taps.size(); ++corner) {
    std::vector<Taps> element;
    Value weight = nullptr;
    for (size_t i = 0; i < taps.size(); ++i) {
      const int side = (corner >> i) & 1;
      element.insert(element.begin(), single_tap(taps[i].axis, tap_of(taps[i].positions, side)));
      weight = weight ? multiply(weight, tap_of(taps[i].weights, side)) : tap_of(taps[i].weights, side);
    }
    const Value term = multiply(weight, cast(blend(x, element), type));
    sum = sum ? add(sum, term) : term;
  }
  return to_integers(sum, x->type);
}

Taps filter_taps(Value x, const ResizedAxis& along, const Resize& options) {
  const Dim& length = x->shape[along.axis];
  const int radius = options.filter.radius();
  const bool widens = options.antialias && !provably_less(length, along.size);
  Dim reach = radius;
  Value shrink = nullptr;
  if (widens) {
    const Dim least_halves = along.size * 2 - (along.scale ? 1 : 0);
    reach =
        x->graph->define("reach", max(ceil_div(length * 2 * radius, max(least_halves, 1)), radius), {1, kLongestAxis});
    shrink = minimum(scale_of(x, along), scalar(*x->graph, coordinate_type(x), 1));
  }
  const Value coordinates = cast(coordinates_of(x, along, options.alignment), blending_type(x->type));
  Taps taps = taps_around(along.axis, coordinates, options.filter, reach, shrink);
  if (options.exclude_outside) {
    taps.weights = where(is_outside(taps.positions, 0, length - 1), scalar_like(taps.weights, 0), taps.weights);
  }
  if (widens || options.exclude_outside) {
    const Value total = reduce(Op::Add, taps.weights, {0});
    taps.weights = divide(taps.weights, where(is_zero(total), scalar_like(total, 1), total));
  }
  return taps;
}

// As blend, for any number of taps.
Value sum_taps(Value x, const Taps& taps) {
  const Value elements = gather(raise_rank(x, x->rank() + 1), {taps.axis + 1}, {taps.positions});
  return squeeze(reduce(Op::Add, multiply(cast(elements, blending_type(x->type)), taps.weights), {0}), {0});
}

Value resize_smoothly(Value x, const std::vector<ResizedAxis>& axes, const Resize& options) {
  if (x->type == DType::Bool) fail("booleans can be resized only to their nearest neighbours");
  const DType type = x->type;
  const bool linear = options.filter.kind == Interpolation::Linear && !options.antialias;
  // Past a few axes, one pass for each is less work than one pass over all the corners.
  if (linear && !is_float(type) && axes.size() <= 5) return resize_integers_linearly(x, axes, options);
  if (linear && axes.size() == 2) {
    return cast(blend(x, std::array{filter_taps(x, axes[1], options), filter_taps(x, axes[0], options)}), type);
  }
  for (const ResizedAxis& along : axes) {
    const Taps taps = filter_taps(x, along, options);
    x = taps.positions->shape[0] == 2 * options.filter.radius() ? blend(x, std::array{taps}) : sum_taps(x, taps);
    // Pillow, which antialiasing imitates, also rounds after each axis.
    if (options.antialias && !is_float(type)) x = rounded_to(x, type);
  }
  return x->type == type ? x : rounded_to(x, type);
}

}  // namespace

Dim scaled_size(const Dim& length, Value scale, double offset) {
  graph::Graph& graph = *scale->graph;
  const std::optional<double> known = graph::literal_scalar(scale);
  if (known && !(*known > 0 && *known <= INT32_MAX)) {
    fail("a scale is {}, but must be above 0 and at most {}", *known, INT32_MAX);
  }
  if (known && *known == std::floor(*known)) return length * static_cast<int64_t>(*known);

  const Value product = multiply(cast(size_value(graph, length), DType::Float32), cast(scale, DType::Float32));
  const Dim size = graph::sizes_of(cast(floor_of(affine(product, 1, offset)), DType::Int64))[0];
  const std::string problem = formatted("the scales must give sizes from 0 to {}", kLongestAxis);
  graph.require_at_most(0, size, problem);
  graph.require_at_most(size, kLongestAxis, problem);
  return graph.define("resized", size);
}

Value resize(Value x, std::vector<ResizedAxis> axes, const Resize& options) {
  std::erase_if(axes, [&](const ResizedAxis& along) { return stays(x, along, options); });
  if (axes.empty()) return x;
  std::ranges::sort(axes, std::greater(), &ResizedAxis::axis);
  for (const ResizedAxis& along : axes) {
    x->graph->require_at_most(min(along.size, 1), x->shape[along.axis],
                              formatted("axis {} of {} is empty, so it cannot be resized to {}", along.axis,
                                        to_string(x->shape), along.size.to_string()));
  }
  const bool nearest = options.filter.kind == Interpolation::Nearest;
  Value y = nearest ? resize_nearest(x, axes, options) : resize_smoothly(x, axes, options);
  if (options.alignment != Alignment::Region) return y;
  for (const ResizedAxis& along : axes) {
    const Value outside = is_outside(coordinates_of(x, along, options.alignment), 0, x->shape[along.axis] - 1);
    y = where(outside, scalar(*x->graph, x->type, options.outside), y);
  }
  return y;
}

}  // namespace trivet::ops
