#include "cuda/tactics/tuned_source.h"

#include <vector>

#include "base/dtype.h"
#include "base/text.h"
#include "cuda/tactics/scalar_source.h"
#include "loop/gelu_match.h"
#include "loop/silu_match.h"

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
  if (left == LeftOperand::InRegistersByRows) return ", 1, 1, 0";
  return left == LeftOperand::InRegisters ? ", 1, 1, 1" : ", 1, 1, 0, 0";
}

// By node: whether it is a division whose last bit cannot matter, because it lies just before or after a function that
// is not exactly rounded anyway. One that quantises is exact all the same.
std::vector<bool> loose_divisions(const loop::Program& program) {
  using enum loop::Op;
  const auto is_inexact = [](loop::Op op) { return op == Exp || op == Erf || op == Tanh; };
  const size_t count = program.nodes.size();
  std::vector<bool> follows(count), feeds_only_inexact(count, true), is_rounded(count);
  feeds_only_inexact[program.stores.front().value] = false;
  for (size_t id = 0; id < count; ++id) {
    const loop::Node& node = program.nodes[id];
    follows[id] = is_inexact(node.op);
    for (const loop::ValueId arg : arguments(node)) {
      if (follows[arg] && node.op != Saturate) follows[id] = true;
      if (!is_inexact(node.op)) feeds_only_inexact[arg] = false;
      if (node.op == Saturate || node.op == Round || node.op == Floor || !is_float(node.type)) is_rounded[arg] = true;
    }
  }
  std::vector<bool> loose(count);
  for (size_t id = 0; id < count; ++id) {
    const loop::Node& node = program.nodes[id];
    loose[id] =
        node.op == Div && node.type == DType::Float32 && !is_rounded[id] && (follows[id] || feeds_only_inexact[id]);
  }
  return loose;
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
  const bool in_registers = left != LeftOperand::InSharedMemory;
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
  const std::vector<bool> is_loose = loose_divisions(program);
  const DType result = program.operands[program.stores.front().operand];
  const bool is_coarse = is_short_float(result);
  std::string text;
  for (size_t id = 0; id < program.nodes.size(); ++id) {
    const loop::Node& node = program.nodes[id];
    std::vector<std::string> args;
    DType argument_type = node.type;
    for (const loop::ValueId arg : arguments(node)) {
      args.push_back(formatted("v{}", arg));
      argument_type = program.nodes[arg].type;
    }
    const auto expression = [&] {
      if (node.op == loop::Op::Load) return load(node);
      if (node.op == loop::Op::Erf && node.type == DType::Float32) return formatted("quick_erf({})", args[0]);
      if (const std::optional<loop::Gelu> gelu = match_gelu(program, static_cast<loop::ValueId>(id))) {
        return formatted("float({}) * quick_gelu(v{}, {})", gelu->scale, gelu->argument, gelu->slope);
      }
      if (const auto x = match_silu(program, static_cast<loop::ValueId>(id)); x && is_coarse)
        return formatted("coarse_silu(v{})", *x);
      if (is_loose[id]) return formatted("quick_quotient({})", join(args, ", "));
      return scalar_expression(node, argument_type, args);
    };
    text += formatted("    [[maybe_unused]] const {} v{} = {};\n", register_type(node.type), id, expression());
  }
  return text;
}

}  // namespace trivet::cuda
