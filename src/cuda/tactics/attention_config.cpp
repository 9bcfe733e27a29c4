#include "cuda/tactics/attention_config.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.h"
#include "cuda/tactics/hopper.h"

namespace trivet::cuda {
namespace {

constexpr int kMostFeatures = 256, kMostKeys = 256;  // The widest wgmma
constexpr int64_t kMostDepth = 1024;
constexpr int kMostStages = 4;
constexpr int kOtherRegisters = 40;  // Beside a thread's scores and sums

int boxes(int64_t bytes) { return static_cast<int>(ceil_div(bytes, 128).value()); }

int stage_bytes(const AttentionProblem& problem, int keys) {
  const int features = chunk_features(problem);
  const int values = problem.element_type == DType::Float32 ? boxes(4L * keys) * features : boxes(2L * features) * keys;
  return 128 * (boxes(depth_bytes(problem)) * keys + values);
}

// The usual sizes, and those that divide a fixed number of keys with little left over.
std::set<int> key_block_sizes(const AttentionProblem& problem) {
  std::set<int> sizes{64, 128};
  if (stage_bytes(problem, 64) > 48 << 10) sizes = {32, 64};
  if (!problem.keys.is_constant() || problem.keys == 0) return sizes;
  std::set<int> fitted;
  sizes.insert(problem.keys.value() <= kMostKeys ? kMostKeys : 96);
  for (const int most : sizes) {
    const Dim even_share = ceil_div(problem.keys, ceil_div(problem.keys, most));
    fitted.insert(static_cast<int>(round_up(even_share, problem.element_type == DType::Float32 ? 32 : 16).value()));
  }
  return fitted;
}

// With as many blocks on a multiprocessor as registers and shared memory allow, and then as many stages.
std::optional<AttentionConfig> fit(const AttentionProblem& problem, const plan::Target& target, int groups, int keys,
                                   int most_blocks) {
  const int registers = (keys + chunk_features(problem)) / 2 + kOtherRegisters;
  const int64_t turns = std::max<int64_t>(ceil_div(problem.keys, keys).range().max, 1);
  for (int blocks = most_blocks; blocks > 0; --blocks) {
    if (registers > std::min(kLaneRegisters / (groups * blocks), 255) / 8 * 8) continue;
    AttentionConfig config{groups, keys, blocks, static_cast<int>(std::min<int64_t>(turns, kMostStages))};
    for (; config.stages >= std::min<int64_t>(turns, 2); --config.stages) {
      if (shared_bytes(problem, config) <= shared_room(target, blocks)) return config;
    }
  }
  return std::nullopt;
}

}  // namespace

AttentionProblem problem_of(const lower::Attention& attention) {
  const Shape& queries = attention.queries->shape;
  return {.element_type = attention.queries->type,
          .result_type = attention.type,
          .depth = queries[3].value(),
          .features = attention.values->shape[3].value(),
          .heads = queries[0] * queries[1],
          .queries = queries[2],
          .keys = attention.keys->shape[2]};
}

std::string AttentionConfig::name() const {
  return formatted("attention_{}x{}_stages{}_blocks{}", 64 * groups, keys, stages, blocks);
}

int chunk_count(const AttentionProblem& problem) {
  return static_cast<int>(ceil_div(problem.features, kMostFeatures).value());
}

// Chunks are whole boxes, so that none is stored over its neighbour.
int chunk_features(const AttentionProblem& problem) {
  const int chunks = chunk_count(problem);
  return static_cast<int>(round_up(ceil_div(problem.features, chunks), chunks > 1 ? 64 : 8).value());
}

int depth_bytes(const AttentionProblem& problem) {
  return static_cast<int>(round_up(problem.depth * size_of(problem.element_type), 32).value());
}

int shared_bytes(const AttentionProblem& problem, const AttentionConfig& config) {
  const int row_bytes = std::max(depth_bytes(problem), chunk_features(problem) * size_of(problem.result_type));
  return config.groups * boxes(row_bytes) * 64 * 128 + config.stages * stage_bytes(problem, config.keys) +
         kBarrierBytes;
}

Dim block_count(const AttentionProblem& problem, const AttentionConfig& config) {
  return problem.heads * ceil_div(problem.queries, 64L * config.groups) * chunk_count(problem);
}

std::vector<AttentionConfig> candidates(const AttentionProblem& problem, const plan::Target& target) {
  std::vector<AttentionConfig> configs;
  if (problem.depth < 1 || problem.depth > kMostDepth || problem.features < 1) return configs;
  for (const int keys : key_block_sizes(problem)) {
    for (const auto& [groups, most_blocks] : {std::pair{1, 4}, {2, 2}, {3, 1}, {4, 1}}) {
      if (groups > 1 && problem.queries.range().max <= 64L * (groups - 1)) continue;
      if (const auto config = fit(problem, target, groups, keys, most_blocks)) configs.push_back(*config);
    }
  }
  return configs;
}

double estimate(const AttentionProblem& problem, const AttentionConfig& config, const plan::Target& target,
                std::span<const int64_t> symbols) {
  // In cycles, for one warpgroup and one block of keys.
  const double row_bytes = depth_bytes(problem) + chunk_features(problem) * size_of(problem.element_type);
  const double multiplies = 64 * config.keys * row_bytes / kProductRate;
  const double softmax = 5.0 * config.keys + 100;
  const double loads = config.keys * row_bytes / config.groups / kCacheRate;
  constexpr double kWaits = 250, kEnds = 2500;

  const double turns = std::ceil(static_cast<double>(problem.keys.evaluate(symbols)) / config.keys);
  const auto blocks = static_cast<double>(block_count(problem, config).evaluate(symbols));
  const double busiest = std::ceil(blocks / target.multiprocessors);
  const double latency = std::ceil(busiest / config.blocks) * (kEnds + turns * (multiplies + softmax + kWaits));
  const double throughput = kEnds + busiest * config.groups * turns * std::max({multiplies, softmax, loads});
  return (kLaunch + soft_maximum({latency, throughput})) / kCyclesPerMicrosecond;
}

std::string describe(const AttentionProblem& problem, std::span<const int64_t> symbols) {
  return formatted("heads={} queries={} keys={} depth={} features={}", problem.heads.evaluate(symbols),
                   problem.queries.evaluate(symbols), problem.keys.evaluate(symbols), problem.depth, problem.features);
}

}  // namespace trivet::cuda
