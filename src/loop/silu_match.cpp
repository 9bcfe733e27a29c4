#include "loop/silu_match.h"

#include "base/dtype.h"

namespace trivet::loop {
namespace {

bool is_sigmoid_of(const Program& program, ValueId id, ValueId x) {
  const auto is_one = [&](ValueId each) {
    return program.nodes[each].op == Op::Constant && program.nodes[each].real == 1;
  };
  const Node& outer = program.nodes[id];
  const bool is_rounded = outer.op == Op::Cast && is_short_float(outer.type);
  const Node& quotient = is_rounded ? program.nodes[outer.args[0]] : outer;
  if (quotient.op != Op::Div || !is_one(quotient.args[0])) return false;
  const Node& sum = program.nodes[quotient.args[1]];
  for (int side = 0; sum.op == Op::Add && side < 2; ++side) {
    const Node& power = program.nodes[sum.args[side]];
    if (power.op != Op::Exp || !is_one(sum.args[1 - side])) continue;
    const Node& exponent = program.nodes[power.args[0]];
    return exponent.op == Op::Neg && exponent.args[0] == x;
  }
  return false;
}

}  // namespace

std::optional<ValueId> match_silu(const Program& program, ValueId id) {
  const Node& product = program.nodes[id];
  for (int side = 0; product.op == Op::Mul && product.type == DType::Float32 && side < 2; ++side) {
    if (is_sigmoid_of(program, product.args[1 - side], product.args[side])) return product.args[side];
  }
  return std::nullopt;
}

}  // namespace trivet::loop
