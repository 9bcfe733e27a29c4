// Sources and element-wise functions.
#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "graph/build.h"

namespace trivet::graph {
namespace {

Bytes encode(DType type, double value) {
  std::vector<std::byte> bytes(size_of(type));
  write_real(type, bytes.data(), 0, value);
  return Bytes(std::move(bytes));
}

Value add_constant(Graph& graph, Op op, DType type, const Dims& dims, size_t bytes) {
  const Shape shape = to_shape(dims);
  if (element_count(shape) * size_of(type) != static_cast<int64_t>(bytes)) {
    fail("a constant of type {} and shape {} cannot have {} bytes", name_of(type), to_string(shape), bytes);
  }
  return graph.add(std::move(op), {}, type, shape);
}

}  // namespace

Value input(Graph& graph, std::string name, DType type, Shape shape) {
  return graph.inputs.emplace_back(graph.add(Input{std::move(name)}, {}, type, std::move(shape)));
}

Value weight(Graph& graph, std::string name, DType type, const Dims& shape, Bytes data) {
  const size_t bytes = data.size();
  return add_constant(graph, Weight{std::move(name), std::move(data)}, type, shape, bytes);
}

Value literal(Graph& graph, DType type, const Dims& shape, Bytes data) {
  const size_t bytes = data.size();
  return add_constant(graph, Literal{std::move(data)}, type, shape, bytes);
}

Value scalar(Graph& graph, DType type, double value) { return literal(graph, type, {}, encode(type, value)); }

Value scalar_like(Value like, double value) {
  return scalar(*like->graph, is_float(like->type) ? widened(like->type) : like->type, value);
}

Value sizes(Graph& graph, std::vector<Dim> values, Shape shape) {
  if (element_count(shape) != std::ssize(values)) fail("{} sizes do not fill {}", values.size(), to_string(shape));
  return graph.add(Sizes{std::move(values)}, {}, DType::Int64, std::move(shape));
}

Value iota(Graph& graph, const Dim& count, int axis, int rank) {
  if (count.range().min < 0) graph.require_at_most(0, count, formatted("the size {} is negative", count.to_string()));
  Shape shape(rank, 1);
  shape.at(axis) = count;
  return reshape(graph.add(Iota{}, {}, DType::Int64, {count}), std::move(shape));
}

Value occasion(Graph& graph) {
  Value number = [&] {
    const InScope outermost(graph, 0);
    return graph.add(RunNumber{}, {}, DType::Int64, {});
  }();
  // Odd, so that no two numbers give one product, and far above any count of turns.
  const Value spread = size_value(graph, 0x2545F4914F6CDD1D);
  for (int scope = graph.current_scope; scope > 0; scope = graph.scopes[scope].parent) {
    // Never the number outside the loop, where its first turn may have been made.
    if (const Value turn = graph.scopes[scope].turn) number = add(add(multiply(number, spread), spread), turn);
  }
  return number;
}

DType common_type(std::span<const Value> values) {
  const bool any_computed = std::any_of(values.begin(), values.end(), [](Value value) { return !value->constant; });
  std::optional<DType> widest;
  for (const Value value : values) {
    const DType first = values.front()->type;
    if (value->type != first && !(is_float(value->type) && is_float(first))) {
      fail("the types {} and {} do not match; cast one of them", name_of(first), name_of(value->type));
    }
    if (any_computed && value->constant) continue;
    if (!widest || size_of(value->type) > size_of(*widest)) {
      widest = value->type;
    } else if (size_of(value->type) == size_of(*widest) && value->type != *widest) {
      widest = DType::Float32;
    }
  }
  return widest.value_or(DType::Float32);
}

Value in_registers_of(Value x, DType type) { return widened(x->type) == widened(type) ? x : cast(x, type); }

Value map(loop::Op function, std::vector<Value> inputs) {
  if (!loop::is_scalar_function(function) || loop::is_conversion(function) ||
      std::ssize(inputs) != loop::arity(function)) {
    fail("{} is not a function of {} values", loop::name_of(function), inputs.size());
  }
  Graph& graph = *inputs.front()->graph;
  const bool selects = function == loop::Op::Select;
  if (selects && inputs.front()->type != DType::Bool) {
    fail("the condition is {}, not bool", name_of(inputs.front()->type));
  }
  const DType type = common_type(std::span(inputs).subspan(selects ? 1 : 0));
  if (loop::takes_floats_only(function) && !is_float(type)) {
    fail("{} takes floats, not {}", loop::name_of(function), name_of(type));
  }
  if (loop::takes_integers_only(function) && is_float(type)) {
    fail("{} takes integers, not {}", loop::name_of(function), name_of(type));
  }
  for (Value& input : std::span(inputs).subspan(selects ? 1 : 0)) input = in_registers_of(input, type);
  Shape shape = inputs.front()->shape;
  for (const Value input : inputs) shape = broadcast_shapes(graph, shape, input->shape);
  for (Value& input : inputs) input = align(input, shape);
  return graph.add(Map{function}, std::move(inputs), loop::is_comparison(function) ? DType::Bool : type, shape);
}

Value cast(Value x, DType type) {
  return x->type == type ? x : x->graph->add(Map{loop::Op::Cast}, {x}, type, x->shape);
}

Value saturate(Value x, DType type) {
  if (widened(x->type) != DType::Float32 || !is_narrow_operand(type)) {
    fail("{} cannot saturate to {}", name_of(x->type), name_of(type));
  }
  return x->graph->add(Map{loop::Op::Saturate}, {x}, type, x->shape);
}

Value reinterpret(Value x, DType type) {
  if (bits_of(x->type) != bits_of(type))
    fail("{} and {} differ in their number of bits", name_of(x->type), name_of(type));
  return x->type == type ? x : x->graph->add(Map{loop::Op::Reinterpret}, {x}, type, x->shape);
}

}  // namespace trivet::graph
