#include "cuda/tactics/convolution_source.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/text.h"
#include "cuda/tactics/scalar_source.h"
#include "cuda/tactics/tuned_source.h"

namespace trivet::cuda {
namespace {

std::string config_struct(const ConvolutionProblem& problem, const ConvolutionConfig& config) {
  const std::string constants = constant_members({
      {"kElementBytes", size_of(problem.element_type)},
      {"kRowBytes", problem.row_bytes},
      {"kGroups", config.groups},
      {"kGroupRows", config.group_rows},
      {"kColumns", config.columns},
      {"kStages", config.stages},
      {"kSlots", config.slots},
      {"kSplit", config.split},
      {"kPairing", static_cast<int>(config.pairing)},
      {"kTakesTurns", config.takes_turns ? 1 : 0},
      {"kIsBatched", problem.matrices ? 1 : 0},
      {"kRegisters", config.registers()},
      {"kHelperRegisters", kHelperRegisters},
      {"kSharedBytes", shared_bytes(problem, config)},
  });
  return formatted("struct Config {{\n  using Sum = {};\n{}{}}};\n", is_float(problem.element_type) ? "float" : "int",
                   constants,
                   multiply_function("multiply", problem.element_type, config.columns, LeftOperand::InSharedMemory));
}

std::string tail_config_struct(const ConvolutionProblem& problem) {
  return formatted(
      "struct Config {{\n  using Sum = {};\n{}{}}};\n", is_float(problem.result_type) ? "float" : "int",
      constant_members({{"kColumns", problem.tail_columns}}),
      multiply_function("multiply", problem.result_type, problem.tail_columns, LeftOperand::InSharedMemory));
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

std::string epilogue_struct(const ConvolutionProblem& problem, const loop::Program& epilogue,
                            const std::vector<OperandRole>& roles, const std::string& members) {
  const VectorStore store = vector_store(epilogue, epilogue.stores.front(), 4);
  const auto load = [&](const loop::Node& node) { return operand_expression(roles, node); };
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
                   members, scalar_statements(epilogue, load), store.value, store.function);
}

}  // namespace

EpilogueSource epilogue_source(const ConvolutionProblem& problem, const loop::Program& epilogue,
                               const std::vector<OperandRole>& roles, std::string_view parameter_prefix) {
  std::string members;
  std::string parameters;
  std::string arguments;
  std::string vectors;
  for (size_t operand = 1; operand <= roles.size(); ++operand) {
    const OperandRole role = roles[operand - 1];
    const std::string_view type = role == OperandRole::Vector ? "char" : element_type(epilogue.operands[operand]);
    const std::string name = formatted("{}operand{}", parameter_prefix, operand);
    if (role != OperandRole::Residual) parameters += formatted(", const {}* {}", type, name);
    if (role == OperandRole::Vector) {
      vectors += name + ", ";
    } else if (role == OperandRole::Scalar) {
      members += formatted("  {} operand{};\n", type, operand);
      arguments += formatted("*{}, ", name);
    } else if (role == OperandRole::Strided) {
      members += formatted("  const {0}* operand{1};\n  Strides strides{1};\n", type, operand);
      parameters += formatted(", const Strides {}_strides", name);
      arguments += formatted("{0}, {0}_strides, ", name);
    }
  }
  return {epilogue_struct(problem, epilogue, roles, members), parameters, vectors, arguments};
}

std::string convolution_source(const ConvolutionProblem& problem, const ConvolutionConfig& config,
                               const loop::Program& epilogue, const std::vector<OperandRole>& roles,
                               const EpilogueSource* of_tail) {
  auto [definition, parameters, vectors, arguments] = epilogue_source(problem, epilogue, roles);
  std::string tail_type = "NoTail", tail;
  if (of_tail != nullptr) {
    definition += formatted("namespace tail {{\n{}{}}}\n", tail_config_struct(problem), of_tail->definition);
    parameters +=
        ",\n    const __grid_constant__ TensorMap tail_filter, const __grid_constant__ TensorMap tail_result" +
        of_tail->parameters;
    tail_type = "Tail<tail::Config, tail::Epilogue>";
    tail = formatted("{{}}, &tail_filter, &tail_result, {{{}}}, {{{}}}", of_tail->vectors, of_tail->arguments);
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
  Convolution<Config, Epilogue, {}>(shared, tensors, geometry, {{{}}}).run({{{}}});
}}
)",
                   config_struct(problem, config), definition, config.threads(), config.blocks, plan::kKernelEntry,
                   parameters, vectors, tail_type, tail, arguments);
}

}  // namespace trivet::cuda
