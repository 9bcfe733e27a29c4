#include "cuda/tactics/paired_epilogue.h"

#include <algorithm>

#include "base/text.h"

namespace trivet::cuda {
namespace {

using loop::Op;

// The minima and maxima at the end of an epilogue, with values that are the same for all channels.
struct Bounds {
  loop::ValueId bounded;
  bool rectifies = false;  // The first of them is a maximum with zero.
  int maxima = 0, minima = 0;
};

bool is_uniform(const ConvolutionOperands& operands, const loop::Node& node) {
  if (node.op == Op::Cast) return is_uniform(operands, operands.stored.epilogue.nodes[node.args[0]]);
  return node.op == Op::Constant ||
         (node.op == Op::Load && node.integer > 0 && operands.roles[node.integer - 1] == OperandRole::Scalar);
}

Bounds bounds_of(const ConvolutionOperands& operands) {
  const loop::Program& program = operands.stored.epilogue;
  Bounds bounds{program.stores.front().value};
  while (true) {
    const loop::Node& node = program.nodes[bounds.bounded];
    if (node.op == Op::Cast && node.type == operands.problem.result_type &&
        program.nodes[node.args[0]].type == DType::Float32) {
      bounds.bounded = node.args[0];
      continue;
    }
    if ((node.op != Op::Min && node.op != Op::Max) || node.type != DType::Float32) return bounds;
    const int side = is_uniform(operands, program.nodes[node.args[0]]) ? 0 : 1;
    const loop::Node& limit = program.nodes[node.args[side]];
    if (!is_uniform(operands, limit)) return bounds;
    bounds.bounded = node.args[1 - side];
    bounds.rectifies = node.op == Op::Max && limit.op == Op::Constant && limit.real == 0;
    ++(node.op == Op::Max ? bounds.maxima : bounds.minima);
  }
}

}  // namespace

bool suits_paired_epilogue(const ConvolutionOperands& operands) {
  return size_of(operands.problem.element_type) == 2 && size_of(operands.problem.result_type) == 2 &&
         has_only_channel_constants(operands);
}

PairedEpilogueSource paired_epilogue_source(const ConvolutionOperands& operands, std::string_view name) {
  const Bounds bounds = bounds_of(operands);
  loop::Program head = operands.stored.epilogue, end = head;
  head.stores.front().value = bounds.bounded;
  end.nodes[bounds.bounded] = {.op = Op::Load, .type = DType::Float32, .integer = 0};
  const std::string prefix = formatted("{}_", name);
  const EpilogueSource of_head = epilogue_source(operands.problem, head, operands.roles, prefix);
  const EpilogueSource of_end = epilogue_source(operands.problem, end, operands.roles, prefix);
  return {formatted(R"(namespace {} {{
namespace head {{
{}}}
namespace bounds {{
{}}}
using Epilogue = PairedEpilogue<head::Epilogue, bounds::Epilogue, {}, {}, {}>;
}}
)",
                    name, of_head.definition, of_end.definition, bounds.rectifies,
                    bounds.maxima > (bounds.rectifies ? 1 : 0), bounds.minima > 0),
          of_head.parameters,
          formatted("{0}::Epilogue({{{1}}}, {{{1}}}, {{{2}}})", name, of_head.arguments, of_head.vectors)};
}

}  // namespace trivet::cuda
