// Makes graph nodes. Each function infers the result's type and shape, throws an Error in the user's terms if its
// arguments do not fit, and returns its input if there is nothing to do. Axes are never negative.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace trivet::graph {

// Also appends it to graph.inputs.
Value input(Graph& graph, std::string name, DType type, Shape shape);
Value weight(Graph& graph, std::string name, DType type, const Dims& shape, Bytes data);
Value literal(Graph& graph, DType type, const Dims& shape, Bytes data);
Value scalar(Graph& graph, DType type, double value);
// A scalar to combine with `like`: widened if that is a float, else of its type.
Value scalar_like(Value like, double value);
Value sizes(Graph& graph, std::vector<Dim> values, Shape shape);
// An Int64 scalar.
inline Value size_value(Graph& graph, const Dim& value) { return sizes(graph, {value}, {}); }
// The Int64 values 0 to count - 1, along `axis` of a tensor whose other axes have size 1.
Value iota(Graph& graph, const Dim& count, int axis = 0, int rank = 1);
// An Int64 scalar that differs for each run, and for each turn of the loops round it.
Value occasion(Graph& graph);

// Broadcasts as NumPy does, also where a dynamic size turns out to be 1. The result has the inputs' common_type;
// comparisons give Bool.
Value map(loop::Op function, std::vector<Value> inputs);
Value cast(Value x, DType type);
// The nearest finite value of a type that is_narrow_operand. `x` is a float of up to 32 bits.
Value saturate(Value x, DType type);
// The same bits as another type of as many.
Value reinterpret(Value x, DType type);
inline Value add(Value a, Value b) { return map(loop::Op::Add, {a, b}); }
inline Value subtract(Value a, Value b) { return map(loop::Op::Sub, {a, b}); }
inline Value multiply(Value a, Value b) { return map(loop::Op::Mul, {a, b}); }
inline Value divide(Value a, Value b) { return map(loop::Op::Div, {a, b}); }
inline Value minimum(Value a, Value b) { return map(loop::Op::Min, {a, b}); }
inline Value maximum(Value a, Value b) { return map(loop::Op::Max, {a, b}); }
inline Value less(Value a, Value b) { return map(loop::Op::Less, {a, b}); }
inline Value equal(Value a, Value b) { return map(loop::Op::Equal, {a, b}); }
inline Value both(Value a, Value b) { return map(loop::Op::And, {a, b}); }
inline Value either(Value a, Value b) { return map(loop::Op::Or, {a, b}); }
inline Value is_zero(Value x) { return equal(x, scalar_like(x, 0)); }
inline Value where(Value condition, Value a, Value b) { return map(loop::Op::Select, {condition, a, b}); }

Value reshape(Value x, Shape shape);
// With axes of size 1 put in front.
Value raise_rank(Value x, int rank);
Value permute(Value x, std::vector<int> order);
// As NumPy's broadcast_to.
Value broadcast(Value x, Shape shape);
// The caller keeps every element inside `x`. Steps may be negative.
Value slice(Value x, std::vector<Dim> starts, std::vector<Dim> steps, Shape shape);
Value slice_axis(Value x, int axis, const Dim& start, const Dim& count);
// One amount for each axis; a negative one crops. `fill` has one element.
Value pad(Value x, std::vector<Dim> before, const std::vector<Dim>& after, Value fill);
// The axes' padding is ignored.
Value window(Value x, std::vector<WindowAxis> axes);
Value concat(std::vector<Value> parts, int axis);
// As NumPy's take_along_axis, on several axes at once: see Gather. The positions are integers, and are clamped to
// their axis; an empty `x` reads as 0. They broadcast with each other, and with the other axes of `x`.
Value gather(Value x, std::vector<int> axes, std::vector<Value> positions);
// As NumPy's take: the positions' axes take the place of `axis`. They are clamped too.
Value take(Value x, int axis, Value positions);
// `function` is Add, Mul, Min or Max. The axes stay, with size 1. Sums and products of floats are widened.
Value reduce(loop::Op function, Value x, std::vector<int> axes);

// Both have at least two axes; leading ones broadcast as in NumPy.
Value matmul(Value a, Value b);
Value conv(Value x, Value filter, std::vector<WindowAxis> axes, int64_t groups);
// The sum of the convolutions of several (image, filter) pairs.
Value conv_sum(std::vector<Value> pairs, Conv op);
// `function` is Max or Add; a sum of floats is FP32.
Value pool(loop::Op function, Value x, std::vector<WindowAxis> axes);
Value softmax(Value x, int axis);

// The values' one type. Floats may differ: then it is the widest, leaving out constants unless there is nothing else.
DType common_type(std::span<const Value> values);
// `x`, cast to `type` unless arithmetic on both is done in the same type.
Value in_registers_of(Value x, DType type);
Shape broadcast_shapes(Graph& graph, const Shape& a, const Shape& b);
// `x` with the rank of `shape`, which it broadcasts to, and on each axis either that size or a constant 1.
Value align(Value x, const Shape& shape);
// The shape of `x`, with its last axes replaced by the positions of a padded window.
Shape window_positions(Value x, const std::vector<WindowAxis>& axes);
// Requires that none is negative.
void require_sizes(Graph& graph, const Shape& shape);
void check_axis(Value x, int axis);

// The op of `node` on other inputs of the same shapes. The type follows theirs.
Value rebuild(Value node, std::vector<Value> inputs);

}  // namespace trivet::graph
