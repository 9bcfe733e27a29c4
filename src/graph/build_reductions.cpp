// Reduce, and the anchors.
#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "graph/build.h"

namespace trivet::graph {
namespace {

// A sum can outgrow FP16 where its terms do not.
DType reduced_type(loop::Op function, DType type) {
  return is_float(type) && (function == loop::Op::Add || function == loop::Op::Mul) ? widened(type) : type;
}

DType product_type(std::span<const Value> operands) {
  const auto is_narrow = [&](Value x) {
    return is_narrow_operand(x->type) && is_float(x->type) == is_float(operands[0]->type);
  };
  if (!std::ranges::all_of(operands, is_narrow)) return common_type(operands);
  return is_float(operands[0]->type) ? DType::Float32 : DType::Int32;
}

std::string describe(std::string_view role, Value value) {
  const auto* input = value->as<Input>();
  const auto* weight = value->as<Weight>();
  if (input == nullptr && weight == nullptr) return formatted("{} {}", role, to_string(value->shape));
  return formatted("{} \"{}\" {}", role, input != nullptr ? input->name : weight->name, to_string(value->shape));
}

// For a size that is required to equal `size`. Tuned kernels need to see that it is a constant, and a
// decomposition that the two do not broadcast.
Value with_known_size(Value x, int axis, const Dim& size) {
  return x->shape[axis].is_constant() ? x : slice_axis(x, axis, 0, size);
}

Value with_batch(Value matrices, Shape batch) {
  batch.insert(batch.end(), matrices->shape.end() - 2, matrices->shape.end());
  return align(matrices, batch);
}

void check_image(Value x, size_t spatial_axes) {
  if (spatial_axes == 0 || x->shape.size() != spatial_axes + 2) {
    fail("{} must have a batch axis, a channel axis and one for each of the window's {}", describe("input", x),
         spatial_axes);
  }
}

Shape conv_shape(Value x, Value filter, const std::vector<WindowAxis>& axes, int64_t groups) {
  Graph& graph = *x->graph;
  check_image(x, axes.size());
  if (filter->rank() != x->rank()) {
    fail("{} and {} must have as many axes", describe("input", x), describe("weight", filter));
  }
  if (groups < 1) fail("the number of groups is {}", groups);
  graph.require_equal(mod(filter->shape[0], groups), 0,
                      formatted("{} does not divide into {} groups", describe("weight", filter), groups));
  const Dim expected = filter->shape[1] * groups;
  graph.require_equal(
      x->shape[1], expected,
      formatted(
          "{} has {} channels on axis 1, but {} expects {}{}", describe("input", x), x->shape[1].to_string(),
          describe("weight", filter), expected.to_string(),
          x->shape.back() == expected ? ". Channels come first here; if the input has them last, transpose it" : ""));
  for (size_t i = 0; i < axes.size(); ++i) {
    graph.require_equal(filter->shape[i + 2], axes[i].size,
                        formatted("{} does not have the kernel's size {}", describe("weight", filter), axes[i].size));
  }
  Shape shape = window_positions(x, axes);
  shape[1] = filter->shape[0];
  return shape;
}

}  // namespace

Value reduce(loop::Op function, Value x, std::vector<int> axes) {
  if (!loop::is_reduction(function)) fail("{} cannot reduce", loop::name_of(function));
  std::sort(axes.begin(), axes.end());
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  Shape shape = x->shape;
  for (const int axis : axes) {
    check_axis(x, axis);
    shape[axis] = 1;
  }
  if (shape == x->shape) return x;
  return x->graph->add(Reduce{function, std::move(axes)}, {x}, reduced_type(function, x->type), std::move(shape));
}

Value matmul(Value a, Value b) {
  const std::string operands = formatted("{} and {}", describe("input", a), describe("input", b));
  if (a->rank() < 2 || b->rank() < 2) fail("{} must be matrices", operands);
  const int rank = std::max(a->rank(), b->rank());
  a = raise_rank(a, rank);
  b = raise_rank(b, rank);
  Graph& graph = *a->graph;
  graph.require_equal(a->shape[rank - 1], b->shape[rank - 2],
                      operands + " cannot be multiplied: the first's columns must match the second's rows");
  Shape shape = broadcast_shapes(graph, {a->shape.begin(), a->shape.end() - 2}, {b->shape.begin(), b->shape.end() - 2});
  const DType type = product_type(std::array{a, b});
  a = with_batch(with_known_size(in_registers_of(a, type), rank - 1, b->shape[rank - 2]), shape);
  b = with_batch(in_registers_of(b, type), shape);
  shape.push_back(a->shape[rank - 2]);
  shape.push_back(b->shape[rank - 1]);
  return graph.add(MatMul{}, {a, b}, type, std::move(shape));
}

Value conv_sum(std::vector<Value> pairs, Conv op) {
  if (op.windows.empty() || pairs.size() != 2 * op.windows.size()) fail("a convolution lacks an image or a filter");
  const Shape shape = conv_shape(pairs[0], pairs[1], op.windows[0], op.groups);
  for (size_t term = 1; term < op.windows.size(); ++term) {
    if (conv_shape(pairs[2 * term], pairs[2 * term + 1], op.windows[term], op.groups) != shape) {
      fail("summed convolutions differ in shape");
    }
  }
  const DType type = product_type(pairs);
  for (Value& operand : pairs) operand = in_registers_of(operand, type);
  for (size_t i = 0; i < pairs.size(); i += 2)
    pairs[i] = with_known_size(pairs[i], 1, pairs[i + 1]->shape[1] * op.groups);
  Graph& graph = *pairs[0]->graph;
  return graph.add(std::move(op), std::move(pairs), type, shape);
}

Value conv(Value x, Value filter, std::vector<WindowAxis> axes, int64_t groups) {
  return conv_sum({x, filter}, Conv{{std::move(axes)}, groups});
}

Value pool(loop::Op function, Value x, std::vector<WindowAxis> axes) {
  if (function != loop::Op::Max && function != loop::Op::Add) fail("{} cannot pool", loop::name_of(function));
  check_image(x, axes.size());
  Shape shape = window_positions(x, axes);
  return x->graph->add(Pool{function, std::move(axes)}, {x}, reduced_type(function, x->type), std::move(shape));
}

Value softmax(Value x, int axis) {
  check_axis(x, axis);
  if (!is_float(x->type)) fail("softmax takes floats, not {}", name_of(x->type));
  return x->graph->add(Softmax{axis}, {x}, x->type, x->shape);
}

}  // namespace trivet::graph
