#include "cpu/tactics/filters.h"

#include <vector>

#include "base/dtype.h"
#include "cpu/runtime/integer_instruction_set.h"
#include "graph/build.h"

namespace trivet::cpu {
namespace {

using graph::Value;

// `filter` is [groups, columns, depth...]. A column keeps `run` steps of the depth together.
plan::BufferId pack_panels(Value filter, int run, lower::StepBuilder& builder) {
  const Shape depth_shape(filter->shape.begin() + 2, filter->shape.end());
  const Dim depth = round_up(element_count(depth_shape), run);
  const Dim panels = ceil_div(filter->shape[1], kPanel);
  return builder.pack(filter, filter->shape[0] * panels * depth * kPanel, [=](std::span<const Dim> index) {
    const Dim panel = index[0] * panels + floor_div(index[1], kPanel);
    const Dim step = dot(index.subspan(2), row_major_strides(depth_shape));
    return (panel * depth + floor_div(step, run) * run) * kPanel + mod(index[1], kPanel) * run + mod(step, run);
  });
}

// Packing leaves the rest of the last run unwritten. In a buffer that is filled at run time it may hold a NaN, which
// the image's zeros would not cancel.
Value with_whole_runs(Value filter, int run) {
  const Dim depth = element_count(std::span(filter->shape).subspan(2));
  const Dim missing = round_up(depth, run) - depth;
  if (filter->constant || !is_float(filter->type) || missing == 0) return filter;
  return graph::pad(graph::reshape(filter, {filter->shape[0], filter->shape[1], depth}), {0, 0, 0}, {0, 0, missing},
                    graph::cast(graph::scalar_like(filter, 0), filter->type));
}

// Row p evaluates a filter of three taps at point p, over the product of that point's distances from the others. The
// last row is the point at infinity.
std::vector<std::array<double, 3>> winograd_matrix(int side) {
  const std::vector<double> points =
      side == 2 ? std::vector<double>{0, 1, -1}
                : std::vector<double>{0, kWinogradNear, -kWinogradNear, kWinogradFar, -kWinogradFar};
  std::vector<std::array<double, 3>> rows;
  for (const double point : points) {
    double distances = 1;
    for (const double other : points) distances *= other == point ? 1 : point - other;
    rows.push_back({1 / distances, point / distances, point * point / distances});
  }
  rows.push_back({0, 0, 1});
  return rows;
}

// [O, 3, 3, C] to [positions, O, C].
Value winograd_filter(Value filter, int side) {
  const auto matrix = winograd_matrix(side);
  std::vector<float> coefficients;
  for (const auto& down : matrix) {
    for (const auto& across : matrix) {
      for (int tap = 0; tap < 9; ++tap) coefficients.push_back(static_cast<float>(down[tap / 3] * across[tap % 3]));
    }
  }
  const int64_t positions = std::ssize(coefficients) / 9;
  const Value both_axes = graph::literal(*filter->graph, DType::Float32, {positions, 1, 3, 3, 1},
                                         Bytes::copy_of(std::as_bytes(std::span(coefficients))));
  const Value sums = graph::reduce(loop::Op::Add, graph::multiply(graph::raise_rank(filter, 5), both_axes), {2, 3});
  return graph::reshape(sums, {positions, filter->shape[0], filter->shape[3]});
}

}  // namespace

std::array<Dim, 2> batch_pitches(graph::Value filters) {
  const Shape& shape = filters->shape;
  const Dim matrix = round_up(shape[2], kPanel) * shape[3];
  return {shape[0] == 1 ? 0 : shape[1] * matrix, shape[1] == 1 ? 0 : matrix};
}

plan::BufferId pack_filter(Kernel kernel, const lower::Product& product, lower::StepBuilder& builder) {
  std::vector<Value> filters;
  for (const lower::Product::Term& term : product.terms) {
    filters.push_back(keeps_types(kernel) ? term.filter : graph::cast(term.filter, DType::Float32));
  }
  if (kernel == Kernel::BatchedDirect) {
    const Shape& shape = filters[0]->shape;
    const Dim elements = shape[0] * shape[1] * round_up(shape[2], kPanel) * shape[3];
    return builder.pack(filters[0], elements,
                        [pitches = batch_pitches(filters[0]), depth = shape[3]](std::span<const Dim> index) {
                          return index[0] * pitches[0] + index[1] * pitches[1] +
                                 (floor_div(index[2], kPanel) * depth + index[3]) * kPanel + mod(index[2], kPanel);
                        });
  }
  if (const int side = winograd_side(kernel)) return pack_panels(winograd_filter(filters[0], side), 1, builder);

  const int64_t groups = is_depthwise(kernel) ? 1 : product.groups;
  for (Value& filter : filters) {
    Shape shape{groups, floor_div(filter->shape[0], groups)};
    const std::span<const Dim> depth = std::span(filter->shape).subspan(1);
    // Terms are joined along one axis. A lone one keeps its three, which its recipe walks without dividing.
    if (filters.size() == 1) {
      shape.insert(shape.end(), depth.begin(), depth.end());
    } else {
      shape.push_back(element_count(depth));
    }
    filter = graph::reshape(filter, shape);
  }
  const int run = depth_run(kernel);
  return pack_panels(with_whole_runs(graph::concat(filters, 2), run), run, builder);
}

}  // namespace trivet::cpu
