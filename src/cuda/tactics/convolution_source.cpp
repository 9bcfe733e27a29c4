#include "cuda/tactics/convolution_source.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/text.h"
#include "cuda/tactics/scalar_source.h"

namespace trivet::cuda {
namespace {

// What follows the tile's shape in the instruction's name, and what follows its predicate.
std::pair<const char*, const char*> instruction_for(DType image) {
  switch (image) {
    case DType::Float16: return {"k16.f32.f16.f16", ", 1, 1, 0, 0"};
    case DType::BFloat16: return {"k16.f32.bf16.bf16", ", 1, 1, 0, 0"};
    case DType::Float8E4M3FN: return {"k32.f32.e4m3.e4m3", ", 1, 1"};
    case DType::Int8: return {"k32.s32.s8.s8", ""};
    case DType::UInt8: return {"k32.s32.u8.s8", ""};
    default: return {"k8.f32.tf32.tf32", ", 1, 1"};
  }
}

// wgmma names each accumulator in the instruction's text, which no template can write.
std::string multiply_function(DType type, int columns) {
  const int count = columns / 2;
  std::vector<std::string> registers;
  std::vector<std::string> constraints;
  for (int i = 0; i < count; ++i) {
    registers.push_back(formatted("%{}", i));
    constraints.push_back(formatted("\"+{}\"(sums[{}])", is_float(type) ? 'f' : 'r', i));
  }
  const auto [types, modifiers] = instruction_for(type);
  return formatted(
      R"(  using Sum = {};
  static __forceinline__ void multiply(Sum (&sums)[{}], u64 image, u64 filter, int accumulate) {{
    asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{}, 0; wgmma.mma_async.sync.aligned.m64n{}{} {{{}}}, %{}, %{}, p{}; }}"
                 : {} : "l"(image), "l"(filter), "r"(accumulate));
  }}
)",
      is_float(type) ? "float" : "int", count, count + 2, columns, types, join(registers, ", "), count, count + 1,
      modifiers, join(constraints, ", "));
}

std::string config_struct(const ConvolutionProblem& problem, const ConvolutionConfig& config) {
  const std::pair<const char*, int> constants[] = {
      {"kElementBytes", size_of(problem.element_type)},
      {"kRowBytes", problem.row_bytes},
      {"kGroups", config.groups},
      {"kGroupRows", config.group_rows},
      {"kColumns", config.columns},
      {"kStages", config.stages},
      {"kSlots", config.slots},
      {"kSplit", config.split},
      {"kSharedBytes", shared_bytes(problem, config)},
  };
  std::string text = "struct Config {\n";
  for (const auto& [name, value] : constants) text += formatted("  static constexpr int {} = {};\n", name, value);
  return text + multiply_function(problem.element_type, config.columns) + "};\n";
}

std::string operand_expression(const std::vector<OperandRole>& roles, const loop::Node& load) {
  const int64_t operand = load.integer;
  if (operand == 0) return "sum";
  const auto role = roles.begin() + operand - 1;
  if (*role == OperandRole::Residual) return "residual";
  if (*role == OperandRole::Scalar) return formatted("widen(operand{})", operand);
  if (*role == OperandRole::Strided) return formatted("widen(operand{0}[strides{0}.at(pixel, channel)])", operand);
  const std::string lane = formatted("vectors[{}].lanes[lane]", std::count(roles.begin(), role, OperandRole::Vector));
  return is_float(load.type) ? lane : formatted("same_bits<int>({})", lane);
}

std::string epilogue_body(const loop::Program& epilogue, const std::vector<OperandRole>& roles) {
  std::string text;
  for (size_t id = 0; id < epilogue.nodes.size(); ++id) {
    const loop::Node& node = epilogue.nodes[id];
    std::vector<std::string> args;
    DType argument_type = node.type;
    for (const loop::ValueId arg : std::span(node.args).first(arity(node.op))) {
      args.push_back(formatted("v{}", arg));
      argument_type = epilogue.nodes[arg].type;
    }
    text += formatted(
        "    const {} v{} = {};\n", register_type(node.type), id,
        node.op == loop::Op::Load ? operand_expression(roles, node) : scalar_expression(node, argument_type, args));
  }
  return text;
}

std::string epilogue_struct(const ConvolutionProblem& problem, const loop::Program& epilogue,
                            const std::vector<OperandRole>& roles, const std::string& members) {
  const VectorStore store = vector_store(epilogue, epilogue.stores.front(), 4);
  return formatted(R"(struct Epilogue {{
  using Result = {};
  using Residual = {};
  using Register = {};
  static constexpr int kVectors = {};
  static constexpr bool kHasResidual = {};
{}
  __forceinline__ Register operator()(Config::Sum sum, decltype(widen(Residual())) residual,
                                      const Vector<float, 8>* vectors, int lane, Pixel pixel, int channel) const {{
{}    return v{};
  }}
  template <int Count>
  static __forceinline__ void store(Result* to, const Register (&values)[Count]) {{ {}(to, values); }}
}};
)",
                   element_type(problem.result_type), element_type(problem.residual_type.value_or(problem.result_type)),
                   register_type(epilogue.nodes[store.value].type), problem.vectors, problem.residual_type.has_value(),
                   members, epilogue_body(epilogue, roles), store.value, store.function);
}

}  // namespace

std::string convolution_source(const ConvolutionProblem& problem, const ConvolutionConfig& config,
                               const loop::Program& epilogue, const std::vector<OperandRole>& roles) {
  std::string members;
  std::string parameters;
  std::string arguments;
  std::string vectors;
  for (size_t operand = 1; operand <= roles.size(); ++operand) {
    const OperandRole role = roles[operand - 1];
    const std::string_view type = role == OperandRole::Vector ? "char" : element_type(epilogue.operands[operand]);
    if (role != OperandRole::Residual) parameters += formatted(", const {}* operand{}", type, operand);
    if (role == OperandRole::Vector) {
      vectors += formatted("operand{}, ", operand);
    } else if (role == OperandRole::Scalar) {
      members += formatted("  {} operand{};\n", type, operand);
      arguments += formatted("*operand{}, ", operand);
    } else if (role == OperandRole::Strided) {
      members += formatted("  const {0}* operand{1};\n  Strides strides{1};\n", type, operand);
      parameters += formatted(", const Strides strides{}", operand);
      arguments += formatted("operand{0}, strides{0}, ", operand);
    }
  }

  return formatted(R"(#include "convolution.cuh"
{}
{}
extern "C" __global__ void __launch_bounds__({}, {})
{}(const __grid_constant__ TensorMap image0, const __grid_constant__ TensorMap image1,
    const __grid_constant__ TensorMap filter0, const __grid_constant__ TensorMap filter1,
    const __grid_constant__ TensorMap residual, const __grid_constant__ TensorMap result,
    const char* filter_bytes0, const char* filter_bytes1, const __grid_constant__ Geometry geometry{}) {{
  extern __shared__ __align__(1024) char shared[];
  const Tensors tensors{{{{&image0, &image1}}, {{&filter0, &filter1}}, &residual, &result,
                        {{filter_bytes0, filter_bytes1}}, {{{}}}}};
  Convolution<Config, Epilogue>(shared, tensors, geometry).run({{{}}});
}}
)",
                   config_struct(problem, config), epilogue_struct(problem, epilogue, roles, members), config.threads(),
                   config.blocks, plan::kKernelEntry, parameters, vectors, arguments);
}

}  // namespace trivet::cuda
