#include "loop/gelu_match.h"

#include <cmath>

namespace trivet::loop {
namespace {

// A value as a constant times another node.
struct Scaled {
  ValueId node;
  double factor = 1;
};

Scaled without_factors(const Program& program, ValueId id) {
  const Node& node = program.nodes[id];
  if (node.op != Op::Mul && node.op != Op::Div) return {id};
  for (int side = node.op == Op::Div ? 1 : 0; side < 2; ++side) {
    const Node& constant = program.nodes[node.args[side]];
    if (constant.op != Op::Constant) continue;
    const Scaled rest = without_factors(program, node.args[1 - side]);
    return {rest.node, node.op == Op::Mul ? rest.factor * constant.real : rest.factor / constant.real};
  }
  return {id};
}

// The Erf of a node that is c + c * erf(...), and that c.
std::optional<Scaled> as_raised_erf(const Program& program, const Node& sum) {
  for (int side = 0; sum.op == Op::Add && side < 2; ++side) {
    const Node& constant = program.nodes[sum.args[side]];
    const Scaled curve = without_factors(program, sum.args[1 - side]);
    if (constant.op == Op::Constant && program.nodes[curve.node].op == Op::Erf && curve.factor == constant.real) {
      return curve;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Gelu> match_gelu(const Program& program, ValueId id) {
  const Node& product = program.nodes[id];
  for (int side = 0; product.op == Op::Mul && product.type == DType::Float32 && side < 2; ++side) {
    const Scaled gate = without_factors(program, product.args[side]);
    const std::optional<Scaled> curve = as_raised_erf(program, program.nodes[gate.node]);
    if (!curve) continue;
    const Scaled outer = without_factors(program, product.args[1 - side]);
    const Scaled inner = without_factors(program, program.nodes[curve->node].args[0]);
    const double scale = 2 * outer.factor * gate.factor * curve->factor;
    if (inner.node == outer.node && inner.factor >= 0.5 && inner.factor <= 2 && std::abs(scale) <= 1e6) {
      return Gelu{outer.node, inner.factor, scale};
    }
  }
  return std::nullopt;
}

}  // namespace trivet::loop
