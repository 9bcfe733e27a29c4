#include "cuda/tactics/tuned_source.h"

#include <vector>

#include "base/dtype.h"
#include "base/text.h"
#include "cuda/tactics/scalar_source.h"

namespace trivet::cuda {
namespace {

// What follows the tile's shape in the instruction's name.
const char* types_for(DType left) {
  switch (left) {
    case DType::Float16: return "k16.f32.f16.f16";
    case DType::BFloat16: return "k16.f32.bf16.bf16";
    case DType::Float8E4M3FN: return "k32.f32.e4m3.e4m3";
    case DType::Int8: return "k32.s32.s8.s8";
    case DType::UInt8: return "k32.s32.u8.s8";
    default: return "k8.f32.tf32.tf32";
  }
}

// The operands' signs, and whether they are transposed.
const char* modifiers_for(DType type, LeftOperand left) {
  if (!is_float(type)) return "";
  if (size_of(type) != 2) return ", 1, 1";
  return left == LeftOperand::InRegisters ? ", 1, 1, 1" : ", 1, 1, 0, 0";
}

}  // namespace

std::string multiply_function(std::string_view name, DType type, int columns, LeftOperand left) {
  const int count = columns / 2;
  std::vector<std::string> registers;
  std::vector<std::string> constraints;
  for (int i = 0; i < count; ++i) {
    registers.push_back(formatted("%{}", i));
    constraints.push_back(formatted("\"+{}\"(sums[{}])", is_float(type) ? 'f' : 'r', i));
  }
  const bool in_registers = left == LeftOperand::InRegisters;
  const std::string operand = in_registers
                                  ? formatted("{{%{}, %{}, %{}, %{}}}", count + 2, count + 3, count + 4, count + 5)
                                  : formatted("%{}", count + 2);
  return formatted(
      R"(  static __forceinline__ void {}({} (&sums)[{}], {}, u64 right, int accumulate) {{
    asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{}, 0; wgmma.mma_async.sync.aligned.m64n{}{} {{{}}}, {}, %{}, p{}; }}"
                 : {} : "r"(accumulate), "l"(right), {});
  }}
)",
      name, is_float(type) ? "float" : "int", count, in_registers ? "const int (&left)[4]" : "u64 left", count, columns,
      types_for(type), join(registers, ", "), operand, count + 1, modifiers_for(type, left), join(constraints, ", "),
      in_registers ? R"("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]))" : R"("l"(left))");
}

std::string constant_members(std::initializer_list<std::pair<const char*, int>> constants) {
  std::string text;
  for (const auto& [name, value] : constants) text += formatted("  static constexpr int {} = {};\n", name, value);
  return text;
}

std::string scalar_statements(const loop::Program& program, const std::function<std::string(const loop::Node&)>& load) {
  std::string text;
  for (size_t id = 0; id < program.nodes.size(); ++id) {
    const loop::Node& node = program.nodes[id];
    std::vector<std::string> args;
    DType argument_type = node.type;
    for (const loop::ValueId arg : std::span(node.args).first(arity(node.op))) {
      args.push_back(formatted("v{}", arg));
      argument_type = program.nodes[arg].type;
    }
    text += formatted("    const {} v{} = {};\n", register_type(node.type), id,
                      node.op == loop::Op::Load ? load(node) : scalar_expression(node, argument_type, args));
  }
  return text;
}

}  // namespace trivet::cuda
