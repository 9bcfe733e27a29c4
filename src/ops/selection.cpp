#include "ops/selection.h"

#include "graph/control.h"
#include "graph/irregular.h"
#include "graph/known_values.h"
#include "ops/axes.h"
#include "ops/indexing.h"
#include "ops/ordering.h"
#include "ops/reorder.h"

namespace trivet::ops {
namespace {

using loop::Op;

Value as_vector(Value x) { return reshape(x, {element_count(x->shape)}); }

// How many are true in each row of a matrix, up to and including each element.
Value running_count(Value mask) {
  return reshape(scan(Op::Add, unsqueeze(cast(mask, DType::Int64), {2})), mask->shape);
}

// [rank, count], for a vector of row-major positions.
Value coordinates_of(Value positions, const Shape& shape) {
  const Shape column = {std::ssize(shape), 1};
  const Value steps = divide(positions, sizes(*positions->graph, row_major_strides(shape), column));
  return graph::map(Op::Rem, {steps, sizes(*positions->graph, shape, column)});
}

// Undoes gather(x, {1}, {order}), where each row of `order` is a permutation.
Value put_back(Value sorted, Value order) {
  return scatter_elements(Op::Add, broadcast(scalar_like(sorted, 0), sorted->shape), 1, order, sorted);
}

// The equal keys in each row of a matrix.
struct Groups {
  Value order;    // That sorts the row
  Value starts;   // Whether each key, once sorted, is the first of its group
  Value numbers;  // Of each key's group, in the row's own order
};

Groups groups_of(Value keys) {
  graph::Graph& graph = *keys->graph;
  const Value order = graph::sort(keys, keys->shape[1]);
  const Value sorted = gather(keys, {1}, {order});
  const Value place = iota(graph, keys->shape[1], 1, 2);
  const Value one = size_value(graph, 1);
  const Value starts = either(is_zero(place), less(gather(sorted, {1}, {subtract(place, one)}), sorted));
  return {order, starts, put_back(subtract(running_count(starts), one), order)};
}

// Half as many rows of keys, whose columns compare as before. Two groups' numbers fit in one key.
Value merge_pairs_of_rows(Value keys) {
  graph::Graph& graph = *keys->graph;
  const Value numbers = groups_of(keys).numbers;
  const Value first = multiply(iota(graph, ceil_div(keys->shape[0], 2), 0, 2), size_value(graph, 2));
  const Value second = add(first, size_value(graph, 1));  // An odd last row pairs with itself.
  return add(multiply(gather(numbers, {0}, {first}), size_value(graph, keys->shape[1])),
             gather(numbers, {0}, {second}));
}

// One row of keys that compare as the columns do lexicographically.
Value keys_of_columns(Value keys) {
  graph::Graph& graph = *keys->graph;
  if (keys->shape[0] != 1) graph.require_at_most(keys->shape[1], INT32_MAX, "there are too many slices to compare");
  if (keys->shape[0].is_constant()) {
    while (keys->shape[0].value() > 1) keys = merge_pairs_of_rows(keys);
  } else {
    keys = repeat(graph, 64, keys->shape[0] - 1, {keys}, [](Value /*turn*/, const std::vector<Value>& carried) {
      const Value merged = merge_pairs_of_rows(carried[0]);
      return graph::Turn{.carried = {merged}, .continues = merged->shape[0] - 1};
    })[0];
  }
  return gather(keys, {0}, {raise_rank(size_value(graph, 0), 2)});  // With no rows, all columns are equal.
}

// The two lower bounds of each box, and then its two upper ones.
Value bounds_of(Value boxes, bool centred) {
  const Value first = slice_axis(boxes, 2, 0, 2);
  const Value second = slice_axis(boxes, 2, 2, 2);
  if (!centred) return graph::concat({minimum(first, second), maximum(first, second)}, 2);
  const Value half = multiply(second, scalar_like(second, 0.5));
  return graph::concat({subtract(first, half), add(first, half)}, 2);
}

}  // namespace

Value true_positions(Value mask) {
  graph::Graph& graph = *mask->graph;
  mask = as_vector(mask);
  const Dim& length = mask->shape[0];
  const Value running = as_vector(running_count(raise_rank(mask, 2)));
  // A scan is never constant, but a sum may be, and then the build knows the size.
  const Dim count = mask->constant ? sizes_of(reduce(Op::Add, cast(mask, DType::Int64), {0}))[0]
                                   : read_count(take(running, 0, size_value(graph, length - 1)), length);
  const Value none = size_value(graph, -1);
  const Value targets = where(mask, add(running, none), none);
  return as_vector(scatter(Op::Max, broadcast(none, {count, 1}), targets, iota(graph, length, 0, 2)));
}

Value nonzero(Value x) { return coordinates_of(true_positions(cast(x, DType::Bool)), x->shape); }

DistinctSlices distinct_slices(Value x, int axis, bool sorted) {
  graph::Graph& graph = *x->graph;
  const int last = x->rank() - 1;
  const Groups groups = groups_of(keys_of_columns(flatten(move_axis(sort_keys(x), axis, last), last)));

  const Value starts = true_positions(groups.starts);
  const Value ends = pad(starts, {-1}, {1}, size_value(graph, x->shape[axis]));
  const DistinctSlices slices{take(as_vector(groups.order), 0, starts), as_vector(groups.numbers),
                              subtract(ends, starts)};
  if (sorted) return slices;

  const Groups appearance = groups_of(raise_rank(slices.firsts, 2));
  const Value order = as_vector(appearance.order);
  return {take(slices.firsts, 0, order), take(as_vector(appearance.numbers), 0, slices.inverse),
          take(slices.counts, 0, order)};
}

Value non_max_suppression(Value boxes, Value scores, const SuppressionOptions& options) {
  graph::Graph& graph = *boxes->graph;
  const Value rows = flatten(scores, 2);
  Value keys = sort_keys(rows, true);
  Dim length = rows->shape[1];
  Value candidates = broadcast(size_value(graph, length), {rows->shape[0]});
  if (options.score_threshold != nullptr) {
    // Few boxes usually pass, and only those need be sorted.
    const Value passes = less(options.score_threshold, rows);
    keys = where(passes, keys, size_value(graph, INT64_MAX));
    candidates = as_vector(reduce(Op::Add, cast(passes, DType::Int64), {1}));
    length = read_count(maximum(reduce(Op::Max, candidates, {0}), size_value(graph, 0)), length);
  }
  const Value order = graph::sort(keys, length);
  const Shape shape = {scores->shape[0], scores->shape[1], length};
  const Value bounds = unsqueeze(bounds_of(cast(boxes, DType::Float32), options.centred), {1});
  const Value best_first = gather(bounds, {2}, {unsqueeze(reshape(order, shape), {3})});
  const Value kept =
      true_positions(suppress(reshape(best_first, {rows->shape[0], length, 4}), candidates, options.most_for_a_class,
                              cast(options.overlap_threshold, DType::Float32)));
  const Value batch_and_class = slice_axis(coordinates_of(kept, shape), 0, 0, 2);
  return permute(graph::concat({batch_and_class, raise_rank(take(as_vector(order), 0, kept), 2)}, 0), {1, 0});
}

}  // namespace trivet::ops
