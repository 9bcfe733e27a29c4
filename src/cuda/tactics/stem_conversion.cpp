#include "cuda/tactics/stem_conversion.h"

#include <algorithm>

#include "base/dtype.h"
#include "cuda/tactics/hopper.h"
#include "shape/shape.h"

namespace trivet::cuda {
namespace {

using loop::Op;

// Those outside which the result is a constant.
std::span<const loop::Bound> padding_bounds(const loop::Program& program) {
  const loop::Node& last = program.nodes[program.stores.front().value];
  if (last.op != Op::Select || program.nodes[last.args[2]].op != Op::Constant) return {};
  const loop::Node& condition = program.nodes[last.args[0]];
  return condition.op == Op::InBounds ? std::span(condition.bounds) : std::span<const loop::Bound>();
}

template <class Test>
void multiply_by_reciprocals(loop::Program& program, Test is_shared) {
  std::vector<loop::Node> nodes;
  std::vector<loop::ValueId> new_ids;
  const auto add = [&](loop::Node node) {
    nodes.push_back(std::move(node));
    return static_cast<loop::ValueId>(nodes.size() - 1);
  };
  for (loop::Node node : program.nodes) {
    for (loop::ValueId& argument : arguments(node)) argument = new_ids[argument];
    if (node.op == Op::Div && is_shared(nodes[node.args[1]])) {
      const loop::ValueId one = add({.real = 1});
      node.args[1] = add({.op = Op::Div, .args = {one, node.args[1], -1}});
      node.op = Op::Mul;
    }
    new_ids.push_back(add(std::move(node)));
  }
  program.nodes = std::move(nodes);
  program.stores.front().value = new_ids[program.stores.front().value];
}

// A loop over one image has no axis for it.
void add_image_axis(loop::Program& program) {
  transform_indices(program, [](const Dim& index) {
    return index.substitute([](const Atom& atom) -> std::optional<Dim> {
      return atom.kind == Atom::Kind::Variable ? std::optional(Dim::variable(atom.id + 1, atom.a)) : std::nullopt;
    });
  });
  program.extents.insert(program.extents.begin(), 1);
  ++program.rank;
}

bool fills_cells(const loop::Program& program) {
  constexpr int64_t kMostCellBytes = 64;
  if (!program.extents[3].is_constant()) return false;
  const loop::Store& store = program.stores.front();
  const int64_t cell_bytes = program.extents[3].value() * size_of(program.operands[store.operand]);
  std::vector<Dim> point;
  for (const Dim& extent : program.extents) point.push_back(Dim::variable(static_cast<int>(point.size()), extent));
  return cell_bytes > 0 && cell_bytes % kRowAlignment == 0 && cell_bytes <= kMostCellBytes &&
         store.index == dot(point, row_major_strides(program.extents));
}

void share_constants(plan::LoopCall& call, std::span<const plan::Buffer> buffers) {
  loop::Program& program = call.program;
  const auto is_constant_load = [&](const loop::Node& node) {
    return node.op == Op::Load && buffers[call.operands[node.integer]].kind == plan::BufferKind::Packed;
  };
  const std::span<const loop::Bound> padding = padding_bounds(program);
  const auto is_padding = [&](const loop::Bound& bound) { return std::ranges::count(padding, bound) > 0; };
  for (loop::Node& node : program.nodes) {
    if (!is_constant_load(node) || node.bounds.empty() || !std::ranges::all_of(node.bounds, is_padding)) continue;
    const Dim elements = element_count(buffers[call.operands[node.integer]].shape);
    if (!provably_less(0, elements)) continue;
    node.index = min(max(node.index, 0), elements - 1);
    node.bounds.clear();
  }
  if (is_smooth(program)) {
    multiply_by_reciprocals(program, [&](const loop::Node& divisor) {
      return divisor.op == Op::Constant || (is_constant_load(divisor) && divisor.bounds.empty());
    });
  }
}

}  // namespace

bool is_smooth(const loop::Program& program) {
  return is_short_float(program.operands[program.stores.front().operand]) &&
         std::ranges::all_of(program.nodes, [&](const loop::Node& node) {
           if (node.op == Op::Select) return program.nodes[node.args[0]].op == Op::InBounds;
           const bool is_arithmetic = node.op == Op::Cast || (node.op >= Op::Add && node.op <= Op::Div);
           return !is_scalar_function(node.op) || (is_arithmetic && is_plain_float(node.type));
         });
}

std::optional<plan::LoopCall> as_conversion(const plan::LoopCall& call, std::span<const plan::Buffer> buffers) {
  // Patches overlap, so most cells are computed twice.
  constexpr size_t kMostNodes = 24;
  const loop::Program& program = call.program;
  if (program.rank < 3 || program.rank > 4 || std::ssize(program.extents) != program.rank ||
      program.stores.size() != 1 || program.nodes.size() > kMostNodes) {
    return std::nullopt;
  }
  plan::LoopCall conversion = call;
  if (program.rank == 3) add_image_axis(conversion.program);
  if (!fills_cells(conversion.program)) return std::nullopt;
  share_constants(conversion, buffers);
  return conversion;
}

}  // namespace trivet::cuda
