#include "cpu/runtime/formula.h"

#include <algorithm>
#include <bitset>
#include <cmath>

namespace trivet::cpu {
namespace {

using Kind = Operation::Kind;
using loop::Node;
using loop::Op;
using loop::ValueId;

// An operation on the value `first`, which must be in the register, and perhaps on `second`. A Load or a Widen has
// neither.
struct Expression {
  Kind kind = Kind::Load;
  ValueId first = -1, second = -1;
  std::optional<Kind> swapped;  // The same with `second` in the register
  std::optional<float> factor;  // That `first` is multiplied by beforehand
};

// Finds the operation that gives a node, which may stand for several.
class Matcher {
 public:
  explicit Matcher(std::span<const Node> nodes) : nodes_(nodes) {}

  // Past a widening, which changes nothing in a register.
  ValueId plain(ValueId id) const {
    while (is(id, Op::Cast) && storage_of(nodes_[nodes_[id].args[0]].type) &&
           nodes_[nodes_[id].args[0]].op != Op::Constant) {
      id = nodes_[id].args[0];
    }
    return id;
  }

  std::optional<Expression> match(ValueId id) const {
    const Node& node = nodes_[id];
    if (node.op == Op::Load && node.bounds.empty() && storage_of(node.type)) {
      return Expression{node.type == DType::Float32 ? Kind::Load : Kind::Widen};
    }
    if (node.op == Op::Cast && node.type == DType::BFloat16 && is_real(arg(id, 0))) {
      return Expression{Kind::ToBFloat16, arg(id, 0)};
    }
    if (node.type != DType::Float32) return std::nullopt;
    if (node.op == Op::Constant || node.op == Op::Reduce) return Expression{Kind::Load};
    if (!loop::is_scalar_function(node.op)) return std::nullopt;
    if (const std::optional<Expression> whole = activation(id)) return whole;
    const ValueId a = arg(id, 0);
    const ValueId b = arity(node.op) > 1 ? arg(id, 1) : -1;
    switch (node.op) {
      case Op::Add: return Expression{Kind::Add, a, b, Kind::Add};
      case Op::Sub: return Expression{Kind::Subtract, a, b, Kind::SubtractFrom};
      case Op::Mul: return a == b ? Expression{Kind::Square, a} : Expression{Kind::Multiply, a, b, Kind::Multiply};
      case Op::Div: return Expression{Kind::Divide, a, b, Kind::DivideInto};
      case Op::Min: return Expression{Kind::Min, a, b};
      case Op::Max: return Expression{Kind::Max, a, b};
      case Op::Neg: return Expression{Kind::Negate, a};
      case Op::Abs: return Expression{Kind::Abs, a};
      case Op::Sqrt: return Expression{Kind::Sqrt, a};
      case Op::Round: return Expression{Kind::Round, a};
      case Op::Exp: return Expression{Kind::Exp, a};
      case Op::Tanh: return Expression{Kind::Tanh, a};
      case Op::Erf: return error_function(a);
      default: return std::nullopt;
    }
  }

  bool is_real(ValueId id) const { return nodes_[id].type == DType::Float32 || nodes_[id].type == DType::BFloat16; }

 private:
  bool is(ValueId id, Op op) const { return nodes_[id].op == op && nodes_[id].type == DType::Float32; }
  bool is_number(ValueId id, double value) const { return is(id, Op::Constant) && nodes_[id].real == value; }
  ValueId arg(ValueId id, int i) const { return plain(nodes_[id].args[i]); }

  // The x for which the node is 1 / (exp(-x) + 1), or -1.
  ValueId sigmoid_of(ValueId id) const {
    if (!is(id, Op::Div) || !is_number(arg(id, 0), 1) || !is(arg(id, 1), Op::Add)) return -1;
    const ValueId power = arg(arg(id, 1), 0);
    if (!is_number(arg(arg(id, 1), 1), 1) || !is(power, Op::Exp) || !is(arg(power, 0), Op::Neg)) return -1;
    return arg(arg(power, 0), 0);
  }

  std::optional<Expression> activation(ValueId id) const {
    if (const ValueId x = sigmoid_of(id); x >= 0) return Expression{Kind::Sigmoid, x};
    for (int side = 0; side < 2 && is(id, Op::Mul); ++side) {
      if (sigmoid_of(arg(id, side)) == arg(id, 1 - side)) return Expression{Kind::Swish, arg(id, 1 - side)};
    }
    if (!is(id, Op::Select)) return std::nullopt;
    const ValueId test = nodes_[id].args[0], product = arg(id, 1), x = arg(id, 2);
    if (nodes_[test].op != Op::Less || arg(test, 0) != x || !is_number(arg(test, 1), 0) || !is(product, Op::Mul) ||
        arg(product, 0) != x) {
      return std::nullopt;
    }
    return Expression{Kind::Leak, x, arg(product, 1)};
  }

  // GELU divides by a constant, and `erf` hides the last place that a product with the reciprocal may lose.
  Expression error_function(ValueId x) const {
    if (!is(x, Op::Div) || !is(arg(x, 1), Op::Constant)) return {Kind::Erf, x};
    const auto factor = static_cast<float>(1 / nodes_[arg(x, 1)].real);
    return std::isnormal(factor) ? Expression{.kind = Kind::Erf, .first = arg(x, 0), .factor = factor}
                                 : Expression{Kind::Erf, x};
  }

  std::span<const Node> nodes_;
};

}  // namespace

// Goes through the nodes in order. A value that is needed after the register has moved on is saved.
class Formula::Compiler {
 public:
  explicit Compiler(std::span<const Node> nodes) : nodes_(nodes), matcher_(nodes), values_(nodes.size()) {}

  std::optional<Formula> compile(ValueId result, DType type) {
    const std::optional<Storage> storage = storage_of(type);
    const bool saturates = storage == Storage::Int8 || storage == Storage::UInt8;
    // The store does this last conversion.
    if (nodes_[result].type == type && nodes_[result].op == (saturates ? Op::Saturate : Op::Cast) &&
        type != DType::Float32 && matcher_.is_real(nodes_[result].args[0])) {
      result = nodes_[result].args[0];
    } else if (!storage || saturates) {
      return std::nullopt;
    }
    result = matcher_.plain(result);
    if (!storage || !find_expressions(result)) return std::nullopt;
    for (ValueId id = 0; id <= result; ++id) {
      if (values_[id].reads > 0 && values_[id].expression.kind != Kind::Load) compute(id);
    }
    bring(result);
    return fits_ && formula_.inputs_.size() <= kMostInputs ? std::optional(formula_) : std::nullopt;
  }

 private:
  struct Value {
    Expression expression;
    int reads = 0;  // That are still to come
    int slot = -1;
  };

  bool find_expressions(ValueId result) {
    values_[result].reads = 1;
    for (ValueId id = result; id >= 0; --id) {
      if (values_[id].reads == 0) continue;
      const std::optional<Expression> expression = matcher_.match(id);
      if (!expression) return false;
      values_[id].expression = *expression;
      for (const ValueId operand : {expression->first, expression->second}) {
        if (operand >= 0) ++values_[operand].reads;
      }
    }
    return true;
  }

  int input_index(ValueId id) {
    std::vector<ValueId>& inputs = formula_.inputs_;
    if (std::ranges::find(inputs, id) == inputs.end()) inputs.push_back(id);
    return static_cast<int>(std::ranges::find(inputs, id) - inputs.begin());
  }

  void emit(Kind kind, ValueId operand) {
    Operation& operation = formula_.operations_.emplace_back(Operation{kind, Source::Constant});
    if (operand < 0) return;
    if (values_[operand].slot >= 0) {
      operation = {kind, Source::Saved, values_[operand].slot};
    } else if (nodes_[operand].op == Op::Constant) {
      operation.constant = static_cast<float>(nodes_[operand].real);
    } else {
      operation = {kind, Source::Input, input_index(operand)};
    }
  }

  // `reads` of the register's value are about to be served from the register itself.
  void save_unless_done(int reads) {
    if (held_ < 0) return;
    Value& value = values_[held_];
    if (value.reads <= reads || value.slot >= 0 || value.expression.kind == Kind::Load) return;
    for (value.slot = 0; value.slot + 1 < kMostSaved && taken_[value.slot];) ++value.slot;
    fits_ = fits_ && !taken_[value.slot];
    taken_[value.slot] = true;
    emit(Kind::Save, held_);
  }

  void bring(ValueId id) {
    save_unless_done(held_ == id ? 1 : 0);
    if (held_ != id) emit(Kind::Load, id);
  }

  void compute(ValueId id) {
    auto [kind, first, second, swapped, factor] = values_[id].expression;
    if (kind == Kind::Widen) {
      save_unless_done(0);
      emit(kind, id);
    } else {
      if (swapped && held_ == second) std::swap(first, second), kind = *swapped;
      bring(first);
      if (factor) formula_.operations_.push_back({Kind::Multiply, Source::Constant, 0, *factor});
      emit(kind, second);
    }
    for (const ValueId operand : {first, second}) {
      if (operand >= 0 && --values_[operand].reads == 0 && values_[operand].slot >= 0) {
        taken_[values_[operand].slot] = false;
      }
    }
    held_ = id;
  }

  std::span<const Node> nodes_;
  Matcher matcher_;
  std::vector<Value> values_;
  Formula formula_;
  ValueId held_ = -1;  // By the register
  std::bitset<kMostSaved> taken_;
  bool fits_ = true;
};

std::optional<Storage> storage_of(DType type) {
  switch (type) {
    case DType::Float32: return Storage::Float32;
    case DType::BFloat16: return Storage::BFloat16;
    case DType::Int8: return Storage::Int8;
    case DType::UInt8: return Storage::UInt8;
    default: return std::nullopt;
  }
}

Matrix moved(Matrix matrix, int64_t rows, int64_t columns) {
  const int64_t bytes = matrix.storage == Storage::Float32 ? 4 : (matrix.storage == Storage::BFloat16 ? 2 : 1);
  matrix.first += (rows * matrix.pitch + columns * matrix.step) * bytes;
  return matrix;
}

std::optional<Formula> Formula::compile(std::span<const Node> nodes, ValueId value, DType type) {
  return Compiler(nodes).compile(value, type);
}

void Formula::run(const InstructionSet& instructions, const Inputs& inputs, const Matrix& result, int64_t rows,
                  int64_t columns) const {
  constexpr int64_t kWidth = 64;
  Evaluation job{operations_.data(), operations_.data() + operations_.size(), inputs.data(), result, rows, columns};
  const auto is_flat = [&](const Matrix& matrix) { return rows == 1 || matrix.pitch == columns * matrix.step; };
  if (rows * columns < 2 * kWidth || !is_flat(result) ||
      !std::all_of(inputs.begin(), inputs.begin() + inputs_.size(), is_flat)) {
    return instructions.evaluate(job);
  }
  // Elements that follow each other are cut into rows that fill the kernel's tiles.
  Inputs cut;
  for (size_t i = 0; i < inputs_.size(); ++i) cut[i] = inputs[i], cut[i].pitch = kWidth * inputs[i].step;
  job.inputs = cut.data();
  job.result.pitch = job.columns = kWidth;
  job.rows = rows * columns / kWidth;
  instructions.evaluate(job);
  if (rows * columns % kWidth == 0) return;
  for (size_t i = 0; i < inputs_.size(); ++i) cut[i] = moved(cut[i], job.rows, 0);
  job.result = moved(job.result, job.rows, 0);
  job.rows = 1;
  job.columns = rows * columns % kWidth;
  instructions.evaluate(job);
}

}  // namespace trivet::cpu
