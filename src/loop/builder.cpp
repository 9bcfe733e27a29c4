#include "loop/builder.h"

#include <algorithm>
#include <bit>

#include "base/dtype.h"

namespace trivet::loop {
namespace {

bool same(const Node& a, const Node& b) {
  return a.op == b.op && a.type == b.type && a.args == b.args && a.integer == b.integer &&
         std::bit_cast<uint64_t>(a.real) == std::bit_cast<uint64_t>(b.real) && a.index == b.index &&
         a.bounds == b.bounds;
}

// Whether a result may leave the range of its arguments' type.
bool may_overflow(Op op) {
  return op == Op::Add || op == Op::Sub || op == Op::Mul || op == Op::Div || op == Op::Neg || op == Op::Abs ||
         op == Op::ShiftLeft;
}

ValueId in_register(Builder& builder, ValueId value, DType type) {
  const bool is_there = widened(builder.type_of(value)) == widened(type);
  return is_there ? value : builder.apply(Op::Cast, widened(type), std::array{value});
}

}  // namespace

std::optional<std::vector<Bound>> open_bounds(std::span<const Bound> bounds) {
  std::vector<Bound> open;
  for (const Bound& bound : bounds) {
    if (provably_less(bound.index, 0) || provably_at_most(bound.extent, bound.index)) return std::nullopt;
    const bool certain = provably_at_most(0, bound.index) && provably_less(bound.index, bound.extent);
    if (!certain && std::find(open.begin(), open.end(), bound) == open.end()) open.push_back(bound);
  }
  return open;
}

Builder::Builder(const Shape& extents) {
  for (const Dim& extent : extents) {
    point_.push_back(Dim::variable(program_.rank, extent));
    if (extent == 1) continue;
    program_.extents.push_back(extent);
    ++program_.rank;
  }
}

int Builder::add_operand(DType type) {
  program_.operands.push_back(type);
  return static_cast<int>(program_.operands.size()) - 1;
}

ValueId Builder::add(Node node) {
  for (const ValueId id : visible_) {
    if (same(program_.nodes[id], node)) return id;
  }
  program_.nodes.push_back(std::move(node));
  return visible_.emplace_back(static_cast<ValueId>(program_.nodes.size()) - 1);
}

bool Builder::is_visible(ValueId value) const { return std::binary_search(visible_.begin(), visible_.end(), value); }

ValueId Builder::real(double value, DType type) {
  return add(
      {.op = Op::Constant, .type = widened(type), .real = type == DType::Float64 ? value : static_cast<float>(value)});
}

ValueId Builder::integer(int64_t value, DType type) {
  return add({.op = Op::Constant, .type = type, .integer = value});
}

ValueId Builder::index(const Dim& value) {
  return value.is_constant() ? integer(value.value()) : add({.op = Op::Index, .type = DType::Int64, .index = value});
}

ValueId Builder::load(int operand, const Dim& index, std::span<const Bound> bounds) {
  const DType type = program_.operands[operand];
  std::optional<std::vector<Bound>> open = open_bounds(bounds);
  if (!open) return is_float(type) ? real(0, type) : integer(0, type);
  return add({.op = Op::Load, .type = type, .integer = operand, .index = index, .bounds = std::move(*open)});
}

ValueId Builder::choose(std::span<const Bound> bounds, const std::function<ValueId()>& inside,
                        const std::function<ValueId()>& outside) {
  const std::optional<std::vector<Bound>> open = open_bounds(bounds);
  if (!open) return outside();
  const ValueId first = inside();
  if (open->empty()) return first;
  const ValueId second = outside();

  // A Load is already zero outside its bounds.
  const Node& load = program_.nodes[first];
  const Node& fill = program_.nodes[second];
  const auto guards_load = [&](const Bound& bound) {
    return std::find(load.bounds.begin(), load.bounds.end(), bound) != load.bounds.end();
  };
  const bool zero_fill = fill.op == Op::Constant && fill.integer == 0 && std::bit_cast<uint64_t>(fill.real) == 0;
  if (load.op == Op::Load && zero_fill && std::all_of(open->begin(), open->end(), guards_load)) return first;

  const ValueId condition = add({.op = Op::InBounds, .type = DType::Bool, .bounds = *open});
  return apply(Op::Select, type_of(first), std::array{condition, first, second});
}

ValueId Builder::apply(Op function, DType type, std::span<const ValueId> args) {
  if (function == Op::Reinterpret) return reinterpret(args[0], type_of(args[0]), type);
  if (function == Op::Cast) {
    if (is_float(type) && type == widened(type_of(args[0]))) return args[0];
    return add({.op = Op::Cast, .type = type, .args = {args[0], -1, -1}});
  }
  if (function == Op::Saturate) return add({.op = function, .type = type, .args = {args[0], -1, -1}});
  DType kind = type;
  if (is_comparison(function)) {
    const DType second = type_of(args[1]);
    kind = second == DType::Float64 || second == DType::UInt64 ? second : type_of(args[0]);
  }
  Node node{.op = function, .type = is_float(type) ? widened(type) : type};
  for (size_t i = 0; i < args.size(); ++i) {
    node.args[i] = function == Op::Select && i == 0 ? args[i] : in_register(*this, args[i], kind);
  }
  const ValueId result = add(std::move(node));
  const bool wraps = !is_float(type) && type != widened(type) && may_overflow(function);
  return wraps ? apply(Op::Cast, type, std::array{result}) : result;
}

ValueId Builder::reinterpret(ValueId value, DType from, DType to) {
  const ValueId source = in_register(*this, value, from);
  return add({.op = Op::Reinterpret, .type = to, .args = {source, -1, -1}, .integer = static_cast<int64_t>(from)});
}

Dim Builder::bind(ValueId value, const Dim& extent) {
  if (provably_at_most(extent, 1)) return 0;
  if (type_of(value) == DType::UInt64) {
    value = in_register(*this, apply(Op::Min, value, integer(INT64_MAX, DType::UInt64)), DType::Int64);
  }
  const Node& source = program_.nodes[value];
  if (source.op == Op::Index && provably_at_most(0, source.index) && provably_less(source.index, extent)) {
    return source.index;
  }
  if (source.op == Op::Constant && extent.is_constant())
    return std::clamp<int64_t>(source.integer, 0, extent.value() - 1);
  for (const ValueId id : visible_) {
    const Node& node = program_.nodes[id];
    if (node.op == Op::Bind && node.args[0] == value && program_.extents[node.integer] == extent) {
      return Dim::variable(static_cast<int>(node.integer), extent);
    }
  }
  const int variable = static_cast<int>(program_.extents.size());
  program_.extents.push_back(extent);
  add({.op = Op::Bind, .type = DType::Int64, .args = {value, -1, -1}, .integer = variable});
  return Dim::variable(variable, extent);
}

ValueId Builder::reduce(Op function, std::span<const Dim> extents,
                        const std::function<ValueId(std::span<const Dim>)>& body) {
  std::vector<Dim> index;
  return reduce_from(function, extents, index, body);
}

ValueId Builder::reduce_from(Op function, std::span<const Dim> extents, std::vector<Dim>& index,
                             const std::function<ValueId(std::span<const Dim>)>& body) {
  if (index.size() == extents.size()) return body(index);
  const Dim& extent = extents[index.size()];
  const int variable = static_cast<int>(program_.extents.size());
  index.push_back(Dim::variable(variable, extent));
  if (extent == 1) return reduce_from(function, extents, index, body);

  program_.extents.push_back(extent);
  const auto loop = static_cast<ValueId>(program_.nodes.size());
  program_.nodes.push_back({.op = Op::Loop, .integer = variable});
  const ValueId value = reduce_from(function, extents, index, body);
  std::erase_if(visible_, [loop](ValueId id) { return id > loop; });
  const DType type = is_float(type_of(value)) ? widened(type_of(value)) : type_of(value);
  return add({.op = Op::Reduce, .type = type, .args = {value, loop, -1}, .integer = static_cast<int64_t>(function)});
}

ValueId Builder::inline_scalar_program(const Program& scalar, std::span<const ValueId> operands) {
  std::vector<ValueId> values;
  for (Node node : scalar.nodes) {
    for (int i = 0; i < arity(node.op); ++i) node.args[i] = values[node.args[i]];
    values.push_back(node.op == Op::Load ? operands[node.integer] : add(node));
  }
  return values[scalar.stores.front().value];
}

void Builder::store(int operand, const Dim& index, ValueId value) {
  program_.stores.push_back({operand, index, in_register(*this, value, program_.operands[operand])});
}

}  // namespace trivet::loop
