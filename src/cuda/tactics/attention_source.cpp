#include "cuda/tactics/attention_source.h"

#include <algorithm>

#include "base/text.h"
#include "cuda/tactics/scalar_source.h"
#include "cuda/tactics/tuned_source.h"

namespace trivet::cuda {
namespace {

std::string config_struct(const AttentionProblem& problem, const AttentionConfig& config) {
  const DType type = problem.element_type;
  return formatted("struct Config {{\n  using Element = {};\n  using Result = {};\n{}{}{}}};\n", element_type(type),
                   element_type(problem.result_type),
                   constant_members({{"kDepthBytes", depth_bytes(problem)},
                                     {"kFeatures", chunk_features(problem)},
                                     {"kChunks", chunk_count(problem)},
                                     {"kGroups", config.groups},
                                     {"kShares", config.shares()},
                                     {"kKeys", config.keys},
                                     {"kStages", config.stages},
                                     {"kSharedBytes", shared_bytes(problem, config)}}),
                   multiply_function("multiply_keys", type, config.keys, LeftOperand::InSharedMemory),
                   multiply_function("multiply_values", type, chunk_features(problem), LeftOperand::InRegisters));
}

// It names no axis that broadcasts, so that the compiler sees which loads are the same.
std::string address_of(size_t number, const lower::View& operand) {
  std::string text = formatted("operand{}", number);
  const char* const axes[] = {"batch", "head", "query"};
  for (size_t axis = 0; axis < std::size(axes); ++axis) {
    if (operand.strides[axis] != 0) text += formatted(" + i64(place.{0}) * strides{1}.{0}", axes[axis], number);
  }
  return operand.strides[3] != 0 ? text + " + key" : text;
}

std::string score_struct(const lower::StoredAttention& stored) {
  std::string members;
  std::string scalars, loads;
  std::vector<std::string> operands{"sum"};
  for (const lower::View& operand : stored.operands) {
    const std::string_view type = element_type(operand.type);
    const std::string address = address_of(operands.size(), operand);
    members += formatted("  const {0}* operand{1};\n  Place strides{1};\n", type, operands.size());
    if (std::ranges::count(operand.strides, 0) == std::ssize(operand.strides)) {
      scalars += formatted("  {} scalar{};\n", register_type(operand.type), operands.size());
      loads += formatted("    scalar{} = widen(*{});\n", operands.size(), address);
      operands.push_back(formatted("scalar{}", operands.size()));
      continue;
    }
    operands.push_back(operand.strides[3] != 0 ? formatted("widen(Vector<{}, 2>::load({}).lanes[lane])", type, address)
                                               : formatted("widen(*({}))", address));
  }
  const auto load = [&](const loop::Node& node) { return operands[node.integer]; };
  return formatted(R"(struct Score {{
  static constexpr bool kZerosIfMasked = {}, kZerosForNan = {};
{}
  __forceinline__ void load_scalars() {{
{}  }}
  // For the even key, or the one after it.
  __forceinline__ float operator()(float sum, Place place, int key, int lane) const {{
{}    return v{};
  }}
}};
)",
                   stored.zeros_for_nan, stored.zeros_for_nan && !stored.only_if_masked, members + scalars, loads,
                   scalar_statements(stored.score, load), stored.score.stores.front().value);
}

}  // namespace

ScoreSource score_source(const lower::StoredAttention& stored) {
  ScoreSource source{score_struct(stored)};
  for (size_t i = 0; i < stored.operands.size(); ++i) {
    source.parameters +=
        formatted(", const {0}* operand{1}, const Place strides{1}", element_type(stored.operands[i].type), i + 1);
    source.arguments += formatted("operand{0}, strides{0}, ", i + 1);
  }
  return source;
}

std::string attention_source(const AttentionProblem& problem, const AttentionConfig& config,
                             const lower::StoredAttention& stored) {
  const auto [definition, parameters, arguments] = score_source(stored);
  return formatted(R"(#include "attention.cuh"
{}
{}
extern "C" __global__ void __launch_bounds__({}, {})
{}(const __grid_constant__ TensorMap queries, const __grid_constant__ TensorMap keys,
    const __grid_constant__ TensorMap values, const __grid_constant__ TensorMap result,
    const __grid_constant__ Sizes sizes{}) {{
  extern __shared__ __align__(1024) char shared[];
  const Tensors tensors{{queries, keys, values, result}};
  Attention<Config, Score>(shared, tensors, sizes).run({{{}}});
}}
)",
                   config_struct(problem, config), definition, config.threads(), config.blocks, plan::kKernelEntry,
                   parameters, arguments);
}

}  // namespace trivet::cuda
