#include "cuda/tactics/mma_attention.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "cuda/tactics/attention_call.h"
#include "cuda/tactics/attention_source.h"
#include "cuda/tactics/hopper.h"
#include "cuda/tactics/scalar_source.h"
#include "cuda/tactics/tuned_source.h"
#include "cuda/tactics/whole_parts.h"

namespace trivet::cuda {
namespace {

struct Config {
  int warps;
  int slabs;  // Of 16 queries, for each warp
  int keys;   // In a block of them

  int queries() const { return 16 * slabs * warps; }
};

constexpr Config kConfigs[] = {{4, 2, 64}, {4, 2, 32}, {8, 1, 64}, {4, 1, 128}, {4, 1, 64}, {4, 1, 32}, {2, 1, 64}};
// The first of these that fits serves a head which is too large for the others.
constexpr Config kLastResorts[] = {{4, 1, 16}, {2, 1, 16}};

// Of a value, for each of its chunks.
int features(const AttentionProblem& problem) {
  return rounded_up(whole_parts(problem.features, chunk_count(problem)), 16);
}

int shared_bytes(const AttentionProblem& problem, const Config& config) {
  const int size = size_of(problem.element_type);
  const int value_rows = problem.element_type == DType::Float32 ? features(problem) : config.keys;
  return (config.queries() + config.keys) * (depth_bytes(problem) + 16) + config.keys * features(problem) * size +
         16 * value_rows;
}

// A thread's scores and sums.
int accumulators(const AttentionProblem& problem, const Config& config) {
  return config.slabs * (config.keys + features(problem)) / 2;
}

// As many as registers let share a multiprocessor.
int resident_blocks(const AttentionProblem& problem, const Config& config) {
  constexpr int kOtherRegisters = 96;
  return 4 * kLaneRegisters / config.warps / (accumulators(problem, config) + kOtherRegisters);
}

Dim block_count(const AttentionProblem& problem, const Config& config) {
  return problem.heads * ceil_div(problem.queries, config.queries()) * chunk_count(problem);
}

std::vector<Config> configs_for(const AttentionProblem& problem, const plan::Target& target) {
  constexpr int kMostAccumulators = 144;
  std::vector<Config> configs;
  if (!is_within_reach(problem)) return configs;
  const auto fits = [&](const Config& config) {
    return accumulators(problem, config) <= kMostAccumulators && shared_bytes(problem, config) <= target.shared_bytes;
  };
  for (const Config& config : kConfigs) {
    const bool half_empty = (config.queries() > 64 && config.queries() / 2 >= problem.queries.range().max) ||
                            (config.keys > 32 && config.keys / 2 >= problem.keys.range().max);
    if (fits(config) && !half_empty) configs.push_back(config);
  }
  for (const Config& config : kLastResorts) {
    if (configs.empty() && fits(config)) configs.push_back(config);
  }
  return configs;
}

std::string source_of(const AttentionProblem& problem, const Config& config, Generation generation,
                      const ScoreSource& score) {
  const int row = kRowAlignment / size_of(problem.element_type);
  return formatted(R"(#include "mma_attention.cuh"
struct Config {{
  using Element = {};
  using Result = {};
{}}};
{}
extern "C" __global__ void __launch_bounds__({}, {})
{}(const Config::Element* queries, const Config::Element* keys, const Config::Element* values, Config::Result* result,
    const __grid_constant__ MmaAttentionSizes sizes{}) {{
  MmaAttention<Config, Score>{{{{}}, queries, keys, values, result, sizes}}.compute({{{}}});
}}
)",
                   element_type(problem.element_type), element_type(problem.result_type),
                   constant_members({{"kDepthBytes", depth_bytes(problem)},
                                     {"kFeatures", features(problem)},
                                     {"kChunks", chunk_count(problem)},
                                     {"kWarps", config.warps},
                                     {"kSlabs", config.slabs},
                                     {"kKeys", config.keys},
                                     {"kIsTuring", generation == Generation::Turing ? 1 : 0},
                                     {"kIsRagged", problem.depth % row != 0 || problem.features % row != 0 ? 1 : 0},
                                     {"kSharedBytes", shared_bytes(problem, config)}}),
                   score.definition, 32 * config.warps, resident_blocks(problem, config), plan::kKernelEntry,
                   score.parameters, score.arguments);
}

plan::CudaCall call_of(const lower::StoredAttention& stored, const AttentionProblem& problem, const Config& config) {
  plan::CudaCall call{.blocks = block_count(problem, config),
                      .threads = 32 * config.warps,
                      .shared_bytes = shared_bytes(problem, config)};
  const Dim& heads = stored.queries.shape[1];
  plan::Int32s sizes{
      {problem.queries, problem.keys, heads, floor_div(heads, stored.keys.shape[1]), problem.depth, problem.features}};
  for (const lower::View* tensor : {&stored.queries, &stored.keys, &stored.values, &stored.result}) {
    call.arguments.emplace_back(tensor->address());
    sizes.values.insert(sizes.values.end(), tensor->strides.begin(), tensor->strides.end() - 1);
  }
  call.arguments.emplace_back(std::move(sizes));
  add_score_arguments(call, stored);
  return call;
}

double microseconds(const AttentionProblem& problem, const Config& config, const plan::Target& target,
                    std::span<const int64_t> symbols) {
  constexpr double kSharedRate = 128, kWaits = 1200, kEnds = 2000;  // In the units of hopper.h
  // For one warp and one block of keys, as if it had the multiprocessor's whole rate.
  const double bytes = config.keys * (depth_bytes(problem) + features(problem) * size_of(problem.element_type));
  const double multiplies = std::max(16 * config.slabs * bytes / mma_product_rate(target), bytes / kSharedRate);
  const double softmax = config.slabs * (1.2 * config.keys + 0.2 * features(problem) + 20);

  const double turns = std::ceil(static_cast<double>(problem.keys.evaluate(symbols)) / config.keys);
  const double busiest =
      std::ceil(static_cast<double>(block_count(problem, config).evaluate(symbols)) / target.multiprocessors);
  const int resident = std::min(resident_blocks(problem, config), target.shared_bytes / shared_bytes(problem, config));
  const double latency = std::ceil(busiest / resident) * (kEnds + turns * (4 * (multiplies + softmax) + kWaits));
  const double throughput =
      kEnds + busiest * turns * std::max(config.warps * (multiplies + softmax), bytes / kCacheRate);
  return (kLaunch + soft_maximum({latency, throughput})) / kCyclesPerMicrosecond;
}

}  // namespace

bool has_mma_tactic(const AttentionProblem& problem, const plan::Target& target) {
  return !configs_for(problem, target).empty();
}

std::vector<Tactic> mma_tactics(const lower::StoredAttention& stored, const AttentionProblem& problem,
                                const plan::Target& target, Generation generation) {
  const ScoreSource score = score_source(stored);
  std::vector<Tactic> tactics;
  for (const Config& config : configs_for(problem, target)) {
    tactics.push_back({source_of(problem, config, generation, score),
                       {formatted("attention_mma_{}x{}_warps{}", config.queries(), config.keys, config.warps),
                        call_of(stored, problem, config), [=](std::span<const int64_t> symbols) {
                          return microseconds(problem, config, target, symbols);
                        }}});
  }
  return tactics;
}

}  // namespace trivet::cuda
