// Random loop programs of every op and type, with data to run them on.
#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/text.h"
#include "loop/program.h"

namespace trivet::loop {

using Memory = std::vector<std::vector<std::byte>>;

// Empty if every element of the stored operands is equal, or NaN in both.
inline std::string first_difference(const Program& program, const Memory& a, const Memory& b) {
  for (const Store& store : program.stores) {
    const DType type = program.operands[store.operand];
    const std::byte* left = a[store.operand].data();
    const std::byte* right = b[store.operand].data();
    for (int64_t i = 0; i < a[store.operand].size() / size_of(type); ++i) {
      const double x = read_real(type, left, i);
      const double y = read_real(type, right, i);
      if (is_float(type) ? x == y || (std::isnan(x) && std::isnan(y))
                         : read_integer(type, left, i) == read_integer(type, right, i)) {
        continue;
      }
      return formatted("element {} of operand {} is {}, not {}, in\n{}", i, store.operand, x, y, to_string(program));
    }
  }
  return "";
}

class RandomProgram {
 public:
  // A plain one has no Loop and no Bind.
  explicit RandomProgram(int seed, bool is_plain = false) : random_(seed), is_plain_(is_plain) {
    symbols = {pick({0, 1, 2, 3, 3, 9, 9})};
    for (int operand = 0; operand < kInputs; ++operand) add_input(operand == 0 ? DType::Float32 : any_type());
    for (program.rank = below(4); std::ssize(live_) < program.rank;) add_variable();
    add({.op = Op::Constant, .real = 1.5F});
    add({.op = Op::Constant, .type = DType::Int64, .integer = -1});
    add_nodes(4 + below(6), 0);
    for (int i = 0; i < 3; ++i) add_store(values_[values_.size() - 1 - i]);
  }

  Program program;
  std::vector<int64_t> symbols;
  Memory memory;

 private:
  static constexpr int kInputs = 5;
  static constexpr int kInputSize = 1200;

  int below(size_t count) { return static_cast<int>(random_() % count); }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  bool holds_float(ValueId id) const { return is_float(program.nodes[id].type); }
  DType kind_of(ValueId id) const { return widened(program.nodes[id].type); }
  template <class Accept>
  DType any_type(Accept accept) {
    while (true) {
      if (const std::optional<DType> type = dtype_from_number(below(32)); type && accept(*type)) return *type;
    }
  }
  DType any_type() {
    // Few types have the rarer kinds of register.
    return below(5) == 0 ? pick({DType::Float64, DType::UInt64}) : any_type([](DType) { return true; });
  }
  DType type_like(ValueId id) {
    return any_type([&](DType type) { return widened(type) == kind_of(id); });
  }
  const Dim& extent(int variable) const { return program.extents[variable]; }
  Dim counter(int variable) const { return Dim::variable(variable, extent(variable)); }

  void add_operand(DType type, int64_t elements) {
    program.operands.push_back(type);
    memory.emplace_back(elements * size_of(type), std::byte{1});
  }

  void add_input(DType type) {
    add_operand(type, kInputSize);
    for (int i = 0; i < kInputSize; ++i) {
      double value = below(4) == 0 ? 0 : (below(600) - 300) / (is_float(type) ? 12.0 : 1.0);
      if (below(100) == 0) value = pick<double>({INFINITY, NAN, -1e30, 1e19, 0x1.81p60, 1e-3, 1e-40});
      write_real(type, memory.back().data(), i, value);
    }
  }

  void add_variable() {
    int64_t points = 1;
    for (const int variable : live_) points *= std::max<int64_t>(extent(variable).evaluate(symbols), 1);
    Dim size = pick<Dim>({1, 2, 3, 4, 12, 17, 32, 70, 300, Dim::symbol(0, "n", {0, 9})});
    if (points * size.evaluate(symbols) > kInputSize) size = 2;
    live_.push_back(static_cast<int>(program.extents.size()));
    program.extents.push_back(size);
  }

  Dim index(int depth = 0) {
    Dim sum = below(7) - 3;
    if (below(3) == 0) {  // Row-major, so that loops can coalesce
      for (const int variable : live_) sum = sum * extent(variable) + counter(variable);
      return sum;
    }
    for (const int variable : live_) sum += counter(variable) * pick({0, 0, 1, 1, 2, -1, 5});
    if (!bound_.empty() && below(2) == 0) sum += counter(bound_[below(bound_.size())]) * pick({1, 8, -1});
    if (depth > 1 || below(3) != 0) return sum;
    const Dim other = index(depth + 1);
    const int divisor = pick({2, 4, 5, 16});
    return pick({floor_div(sum, divisor) + other, mod(sum, divisor) * 3, min(sum, other), max(sum, 2), sum * other});
  }

  std::vector<Bound> bounds() {
    std::vector<Bound> result;
    for (int i = below(3); i > 0; --i) result.push_back({index(), pick<Dim>({3, 40, 280, index()})});
    return result;
  }

  ValueId add(Node node) {
    program.nodes.push_back(std::move(node));
    values_.push_back(static_cast<ValueId>(program.nodes.size()) - 1);
    return values_.back();
  }
  ValueId add_cast(ValueId x, DType type) { return add({.op = Op::Cast, .type = type, .args = {x, -1, -1}}); }
  // Favours recent values, so that most nodes reach a store.
  ValueId any_value() { return values_[std::max(below(values_.size()), below(values_.size()))]; }
  ValueId value_like(ValueId like) {
    const ValueId x = any_value();
    return kind_of(x) == kind_of(like) ? x : add_cast(x, program.nodes[like].type);
  }

  void add_function() {
    const ValueId a = values_.back();
    const DType type = kind_of(a);
    if (type == DType::Float32 && below(6) == 0) {
      add({.op = Op::Saturate, .type = any_type(is_narrow_operand), .args = {a, -1, -1}});
      return;
    }
    // In FP32 these are not the C library's to the last bit.
    const auto is_own = [&](Op op) {
      return type == DType::Float32 && (op == Op::Exp || op == Op::Tanh || op == Op::Erf);
    };
    Op op = Op::Constant;
    while (op == Op::Constant || is_own(op) || (holds_float(a) ? takes_integers_only(op) : takes_floats_only(op))) {
      const int first = static_cast<int>(Op::Select);
      op = below(10) == 0 ? Op::Select : static_cast<Op>(first + below(static_cast<int>(kLastOp) - first + 1));
    }
    if (op == Op::Select) {
      const ValueId condition = add({.op = Op::InBounds, .type = DType::Bool, .bounds = bounds()});
      const std::array args{below(2) == 0 ? condition : add_cast(any_value(), DType::Bool), a, value_like(a)};
      add({.op = op, .type = type, .args = args});
      return;
    }
    const ValueId b = arity(op) == 2 ? value_like(a) : -1;
    add({.op = op, .type = op == Op::Less || op == Op::Equal ? DType::Bool : type, .args = {a, b, -1}});
  }

  // From an integer, since a NaN's bits are not defined.
  void add_reinterpret() {
    const DType from = any_type([](DType type) { return !is_float(type); });
    const DType to = any_type([&](DType type) { return bits_of(type) == bits_of(from); });
    add({.op = Op::Reinterpret,
         .type = to,
         .args = {add_cast(any_value(), from), -1, -1},
         .integer = static_cast<int>(from)});
  }

  void add_bind() {
    const ValueId value = add_cast(any_value(), pick({DType::Int64, DType::Int4}));
    bound_.push_back(static_cast<int>(program.extents.size()));
    program.extents.push_back(pick<Dim>({1, 5, 100, Dim::symbol(0, "n", {0, 9})}));
    program.nodes.push_back({.op = Op::Bind, .type = DType::Int64, .args = {value, -1, -1}, .integer = bound_.back()});
    add_load();
  }

  void add_load() {
    const int operand = below(3) == 0 ? 0 : below(kInputs);
    Node load{
        .op = Op::Load, .type = program.operands[operand], .integer = operand, .index = index(), .bounds = bounds()};
    load.bounds.push_back({load.index, kInputSize});
    add(load);
  }

  void add_loop(int depth) {
    add_variable();
    const size_t outside = values_.size();
    const size_t bound_outside = bound_.size();
    const ValueId loop = add({.op = Op::Loop, .integer = live_.back()});
    values_.pop_back();
    add_nodes(1 + below(3), depth + 1);
    ValueId x = values_.back();
    const Op op = holds_float(x) ? pick({Op::Add, Op::Min, Op::Max}) : pick({Op::Add, Op::Min, Op::Mul, Op::Max});
    // Small whole numbers give one result in any order.
    if (holds_float(x)) x = add_cast(add_cast(x, DType::Int8), kind_of(x));
    live_.pop_back();
    values_.resize(outside);
    bound_.resize(bound_outside);
    add({.op = Op::Reduce, .type = kind_of(x), .args = {x, loop, -1}, .integer = static_cast<int>(op)});
  }

  void add_nodes(int count, int depth) {
    for (int i = 0; i < count; ++i) {
      const int choice = below(14);
      if (choice < 2 && depth < 3 && !is_plain_) {
        add_loop(depth);
      } else if (choice < 5 || i == 0) {
        add_load();
      } else if (choice == 5) {
        below(2) == 0 ? add({.op = Op::Index, .type = DType::Int64, .index = index()})
                      : add_cast(any_value(), any_type());
      } else if (choice < 8 && !is_plain_) {
        add_bind();
      } else if (choice == 8) {
        below(2) == 0 ? add_reinterpret() : (void)add_cast(values_.back(), any_type());
      } else {
        add_function();
      }
    }
  }

  void add_store(ValueId value) {
    std::vector<int> order = live_;
    if (below(3) == 0) std::ranges::reverse(order);
    const bool in_panels = !order.empty() && below(4) == 0;
    Dim position = 0;
    Dim size = 1;
    for (const int variable : order) {
      const bool split = in_panels && variable == order[0];
      position = position * extent(variable) + (split ? floor_div(counter(variable), 4) : counter(variable));
      size *= extent(variable);
    }
    if (in_panels) position = position * 4 + mod(counter(order[0]), 4);
    const DType type = below(2) == 0 ? kind_of(value) : type_like(value);
    program.stores.push_back({static_cast<int>(program.operands.size()), position, value});
    add_operand(type, size.evaluate(symbols) * (in_panels ? 4 : 1) + 8);
  }

  std::mt19937 random_;
  bool is_plain_;
  std::vector<int> live_;        // The loops' variables in scope
  std::vector<int> bound_;       // The Binds'
  std::vector<ValueId> values_;  // Likewise
};

}  // namespace trivet::loop
