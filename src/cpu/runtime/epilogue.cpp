#include "cpu/runtime/epilogue.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "cpu/runtime/step.h"

namespace trivet::cpu {
namespace {

using loop::Node;
using loop::Op;
using loop::ValueId;

// Each node has a register of this many lanes, which may be int64_t. Were registers a little over 4 KiB apart, a loop's
// loads would seem to depend on its earlier stores, and wait for them.
constexpr int64_t kPieceLanes = 416;
constexpr int64_t kRegisterFloats = 2 * kPieceLanes;

}  // namespace

Epilogue::Epilogue(const loop::Program& program, const Problem& problem, Isa isa, bool has_registers)
    : problem_(problem),
      program_(program),
      widen_sums_(program.operands[0] == DType::Float32 ? nullptr : loop::load_function(program.operands[0], isa)),
      store_(loop::store_function(program.operands.back(), isa)),
      instructions_(instructions_of(isa)),
      has_registers_(has_registers) {
  for (size_t i = 0; i < problem.operand_strides.size(); ++i) {
    const DType type = program.operands[i + 1];
    const auto& strides = problem.operand_strides[i];
    operands_.push_back({type, strides, row_pitch(problem, strides), loop::load_function(type, isa)});
  }
  for (const Node& node : program.nodes) {
    functions_.push_back(loop::is_scalar_function(node.op)
                             ? loop::lane_function(node.op, node.type, program.nodes[arguments(node).back()].type, isa)
                             : nullptr);
  }
  if (widen_sums_ != nullptr) return;
  for (ValueId id = program.stores[0].value; id >= 0; --id) {
    if ((has_registers_ || is_sum(program.nodes[id])) && split_at(id)) return;
  }
}

// Whether the kernel can give this value, and a formula all that comes after it.
bool Epilogue::split_at(ValueId value) {
  const std::optional<Usual> usual = match_usual(value);
  if (!usual) return false;
  const DType type = program_.operands.back();
  if (value != program_.stores[0].value || type != DType::Float32 || !has_registers_) {
    std::vector<Node> nodes = program_.nodes;
    nodes[value] = {.op = Op::Load};
    std::optional<Formula> rest = Formula::compile(nodes, program_.stores[0].value, type);
    const auto is_at_hand = [&](ValueId id) {
      if (is_sum(nodes[id])) return id == value;
      const Operand& operand = operands_[nodes[id].integer - 1];
      return operand.pitch && (operand.strides[3] == 0 || operand.strides[3] == 1);
    };
    if (!rest || !std::ranges::all_of(rest->inputs(), is_at_hand)) return false;
    rest_ = std::move(rest);
  }
  usual_ = usual;
  usual_value_ = value;
  return true;
}

// The FP32 operand that the node loads, or -1.
int Epilogue::float_operand(ValueId id) const {
  const Node& node = program_.nodes[id];
  return node.op == Op::Load && node.type == DType::Float32 ? static_cast<int>(node.integer) - 1 : -1;
}

std::optional<Epilogue::Limit> Epilogue::as_limit(ValueId id) const {
  if (program_.nodes[id].op == Op::Constant) return Limit{static_cast<float>(program_.nodes[id].real)};
  const int index = float_operand(id);
  if (index < 0 || operands_[index].pitch != 0 || operands_[index].strides[3] != 0) return std::nullopt;
  return Limit{0, index};
}

// Peels min(max(sum + bias + residual, low), high) from the outside. Any part may be missing.
std::optional<Epilogue::Usual> Epilogue::match_usual(ValueId value) const {
  if (program_.nodes[value].type != DType::Float32) return std::nullopt;
  Usual usual;
  const Node* node = &program_.nodes[value];
  const auto peel = [&](Op op, auto take) {
    while (node->op == Op::Cast && node->type == DType::Float32 &&
           widened(program_.nodes[node->args[0]].type) == DType::Float32) {
      node = &program_.nodes[node->args[0]];
    }
    for (int side = 0; side < 2 && node->op == op; ++side) {
      if (!take(node->args[side])) continue;
      node = &program_.nodes[node->args[1 - side]];
      return;
    }
  };
  const auto take_addend = [&](ValueId id) {
    const int index = float_operand(id);
    if (index < 0 || !operands_[index].pitch || operands_[index].strides[3] != 1) return false;
    int& role = operands_[index].pitch == 0 && usual.bias < 0 ? usual.bias : usual.residual;
    if (role >= 0) return false;
    role = index;
    return true;
  };
  peel(Op::Min, [&](ValueId id) { return (usual.high = as_limit(id)).has_value(); });
  peel(Op::Max, [&](ValueId id) { return (usual.low = as_limit(id)).has_value(); });
  peel(Op::Add, take_addend);
  peel(Op::Add, take_addend);
  return is_sum(*node) ? std::optional(usual) : std::nullopt;
}

void Epilogue::bind(std::span<std::byte* const> buffers) {
  result_ = problem_.address(kResultOperand, buffers);
  for (int i = 0; i < std::ssize(operands_); ++i) {
    operands_[i].data = problem_.address(problem_.first_epilogue_operand() + i, buffers);
  }
  has_usual_ = in_place_ = false;
  if (!usual_) return;

  const auto floats = [&](int index) {
    return index < 0 ? nullptr : reinterpret_cast<const float*>(operands_[index].data);
  };
  const auto value = [&](const std::optional<Limit>& limit, float otherwise) {
    if (!limit) return otherwise;
    return limit->operand < 0 ? limit->constant : *floats(limit->operand);
  };
  output_ = {.values = reinterpret_cast<float*>(result_),
             .pitch = problem_.result_pitch,
             .bias = floats(usual_->bias),
             .residual = floats(usual_->residual),
             .residual_pitch = usual_->residual < 0 ? 0 : operands_[usual_->residual].pitch.value_or(0),
             .clamps = usual_->low || usual_->high,
             .low = value(usual_->low, -std::numeric_limits<float>::infinity()),
             .high = value(usual_->high, std::numeric_limits<float>::infinity())};
  // A kernel's clamp would ignore a limit that is NaN.
  has_usual_ = !std::isunordered(output_.low, output_.high);
  in_place_ = has_usual_ && program_.operands.back() == DType::Float32;
}

Output Epilogue::output(const Block& block, float* spare) const {
  Output output = has_usual_ ? output_ : Output{};
  if (in_place_) return moved(output, block.row, block.column);
  output.values = spare;
  output.pitch = 0;
  output = moved(output, block.row, block.column);
  output.values = spare;
  output.pitch = block.columns;
  return output;
}

void Epilogue::finish(const Output& output, const Block& block, float* scratch) const {
  if (!has_usual_) return apply(output.values, block, scratch);
  if (!rest_) return;
  Formula::Inputs inputs;
  for (size_t i = 0; i < rest_->inputs().size(); ++i) {
    const ValueId id = rest_->inputs()[i];
    if (id == usual_value_) {
      inputs[i] = {reinterpret_cast<std::byte*>(output.values), output.pitch, 1};
      continue;
    }
    const Operand& operand = operands_[program_.nodes[id].integer - 1];
    const Matrix whole{const_cast<std::byte*>(operand.data), operand.pitch.value_or(0), operand.strides[3],
                       storage_of(operand.type).value_or(Storage{})};
    inputs[i] = moved(whole, block.row, block.column);
  }
  const Matrix result{result_, problem_.result_pitch, 1, storage_of(program_.operands.back()).value_or(Storage{})};
  rest_->run(instructions_, inputs, moved(result, block.row, block.column), block.rows, block.columns);
}

size_t Epilogue::scratch_size() const { return program_.nodes.size() * kRegisterFloats; }

void Epilogue::gather(const Operand& operand, const Block& piece, std::byte* lanes) const {
  const auto& strides = operand.strides;
  const int64_t element_bytes = size_of(operand.type);
  const int64_t row_bytes = piece.columns * loop::lane_size(operand.type);
  for (int64_t row = piece.row; row < piece.row + piece.rows; ++row, lanes += row_bytes) {
    int64_t first = piece.column * strides[3];
    if (operand.pitch) {
      first += row * *operand.pitch;
    } else {
      const int64_t line = row / problem_.width;
      first +=
          line / problem_.height * strides[0] + line % problem_.height * strides[1] + row % problem_.width * strides[2];
    }
    operand.load(lanes, operand.data + first * element_bytes, strides[3], static_cast<int>(piece.columns));
  }
}

void Epilogue::apply_to_piece(const float* sums, const Block& piece, float* scratch) const {
  const auto lanes = [&](ValueId id) -> const float* {
    return is_sum(program_.nodes[id]) && widen_sums_ == nullptr ? sums : scratch + id * kRegisterFloats;
  };
  for (ValueId id = 0; id < std::ssize(program_.nodes); ++id) {
    const Node& node = program_.nodes[id];
    float* own = scratch + id * kRegisterFloats;
    if (loop::is_scalar_function(node.op)) {
      const auto arg = [&](int i) { return i < arity(node.op) ? lanes(node.args[i]) : nullptr; };
      functions_[id](own, arg(0), arg(1), arg(2), static_cast<int>(piece.rows * piece.columns));
    } else if (is_sum(node) && widen_sums_ != nullptr) {
      widen_sums_(own, reinterpret_cast<const std::byte*>(sums), 1, static_cast<int>(piece.rows * piece.columns));
    } else if (node.op == Op::Load && !is_sum(node) && operands_[node.integer - 1].pitch != 0) {
      gather(operands_[node.integer - 1], piece, reinterpret_cast<std::byte*>(own));
    }
  }
  const DType type = program_.operands.back();
  const int64_t element_bytes = size_of(type);
  const int64_t row_floats = piece.columns * loop::lane_size(type) / 4;
  const float* values = lanes(program_.stores[0].value);
  const int64_t rows_at_once = piece.columns == problem_.result_pitch ? piece.rows : 1;
  for (int64_t row = 0; row < piece.rows; row += rows_at_once) {
    std::byte* first = result_ + ((piece.row + row) * problem_.result_pitch + piece.column) * element_bytes;
    store_(first, 1, values + row * row_floats, static_cast<int>(rows_at_once * piece.columns));
  }
}

// What is the same in every row.
void Epilogue::load_invariants(const Block& piece, float* scratch) const {
  for (ValueId id = 0; id < std::ssize(program_.nodes); ++id) {
    const Node& node = program_.nodes[id];
    float* own = scratch + id * kRegisterFloats;
    if (node.op == Op::Constant) {
      loop::fill_lanes(own, node.type, node.real, node.integer, static_cast<int>(piece.rows * piece.columns));
    } else if (node.op == Op::Load && !is_sum(node) && operands_[node.integer - 1].pitch == 0) {
      gather(operands_[node.integer - 1], piece, reinterpret_cast<std::byte*>(own));
    }
  }
}

// A piece is several whole rows of the block or part of one, so that its sums are contiguous.
void Epilogue::apply(const float* sums, const Block& block, float* scratch) const {
  const int64_t rows = std::clamp<int64_t>(kPieceLanes / block.columns, 1, block.rows);
  for (int64_t column = 0; column < block.columns; column += kPieceLanes) {
    Block piece{block.row, rows, block.column + column, std::min(kPieceLanes, block.columns - column)};
    load_invariants(piece, scratch);
    for (int64_t row = 0; row < block.rows; row += rows) {
      piece.row = block.row + row;
      piece.rows = std::min(rows, block.rows - row);
      apply_to_piece(sums + row * block.columns + column, piece, scratch);
    }
  }
}

}  // namespace trivet::cpu
