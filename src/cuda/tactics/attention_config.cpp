#include "cuda/tactics/attention_config.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "base/text.h"
#include "cuda/tactics/hopper.h"
#include "cuda/tactics/whole_parts.h"

namespace trivet::cuda {
namespace {

constexpr int kMostFeatures = 256, kMostKeys = 256;  // The widest wgmma
constexpr int kMostStages = 4;

int boxes(int64_t bytes) { return whole_parts(bytes, 128); }

int stage_bytes(const AttentionProblem& problem, int keys) {
  const int features = chunk_features(problem);
  const int values = problem.element_type == DType::Float32 ? boxes(4L * keys) * features : boxes(2L * features) * keys;
  return 128 * (boxes(depth_bytes(problem)) * keys + values);
}

// The usual sizes, and those that divide a fixed number of keys with little left over.
std::set<int> key_block_sizes(const AttentionProblem& problem, int shares) {
  std::set<int> sizes{64, 128};
  if (stage_bytes(problem, 64) > 48 << 10) sizes = {32, 64};
  if (!problem.keys.is_constant() || problem.keys == 0) return sizes;
  std::set<int> fitted;
  sizes.insert(problem.keys.value() <= int64_t{kMostKeys} * shares ? kMostKeys : 96);
  for (const int most : sizes) {
    const Dim even_share = ceil_div(problem.keys, round_up(ceil_div(problem.keys, most), shares));
    fitted.insert(static_cast<int>(round_up(even_share, problem.element_type == DType::Float32 ? 32 : 16).value()));
  }
  return fitted;
}

// With as many blocks on a multiprocessor as registers and shared memory allow, and then as many stages.
std::optional<AttentionConfig> fit(const AttentionProblem& problem, const plan::Target& target,
                                   AttentionConfig config) {
  const int others = 24 + config.keys / 16;  // Beside a thread's scores and sums
  const int registers = (config.keys + chunk_features(problem)) / 2 + others;
  const int64_t turns =
      std::max<int64_t>(ceil_div(problem.keys, int64_t{config.keys} * config.shares()).range().max, 1);
  const int most_stages = config.shares_keys ? 2 : kMostStages;
  for (; config.blocks > 0; --config.blocks) {
    if (registers > std::min(kLaneRegisters / (config.groups * config.blocks), 255) / 8 * 8) continue;
    config.stages = static_cast<int>(std::min<int64_t>(turns, most_stages));
    for (; config.stages >= std::min<int64_t>(turns, 2); --config.stages) {
      if (shared_bytes(problem, config) <= shared_room(target, config.blocks)) return config;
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

bool is_within_reach(const AttentionProblem& problem) {
  constexpr int64_t kMostDepth = 1024;
  return problem.depth >= 1 && problem.depth <= kMostDepth && problem.features >= 1;
}

std::string AttentionConfig::name() const {
  return formatted("attention_{}x{}_stages{}_shares{}_blocks{}", queries(), keys, stages, shares(), blocks);
}

int chunk_count(const AttentionProblem& problem) { return whole_parts(problem.features, kMostFeatures); }

// Chunks are whole boxes, so that none is stored over its neighbour.
int chunk_features(const AttentionProblem& problem) {
  const int chunks = chunk_count(problem);
  return rounded_up(whole_parts(problem.features, chunks), chunks > 1 ? 64 : 8);
}

int depth_bytes(const AttentionProblem& problem) {
  return rounded_up(problem.depth * size_of(problem.element_type), 32);
}

int shared_bytes(const AttentionProblem& problem, const AttentionConfig& config) {
  const int row_bytes = std::max(depth_bytes(problem), chunk_features(problem) * size_of(problem.result_type));
  const int partial_bytes = config.shares_keys ? 128 * 4 * (chunk_features(problem) / 2 + 4) : 0;
  return config.queries() * boxes(row_bytes) * 128 +
         config.shares() * std::max(config.stages * stage_bytes(problem, config.keys), partial_bytes) + kBarrierBytes;
}

Dim block_count(const AttentionProblem& problem, const AttentionConfig& config) {
  return problem.heads * ceil_div(problem.queries, config.queries()) * chunk_count(problem);
}

std::vector<AttentionConfig> candidates(const AttentionProblem& problem, const plan::Target& target) {
  std::vector<AttentionConfig> configs;
  if (!is_within_reach(problem)) return configs;
  for (const auto& [groups, most_blocks] : {std::pair{1, 4}, {2, 2}, {3, 1}, {4, 1}}) {
    for (const bool shares_keys : {false, true}) {
      AttentionConfig config{.groups = groups, .blocks = most_blocks, .shares_keys = shares_keys};
      const Dim& shared = shares_keys ? problem.keys : problem.queries;
      if (groups == 1 ? shares_keys : shared.range().max <= 64L * (groups - 1)) continue;
      for (const int keys : key_block_sizes(problem, config.shares())) {
        config.keys = keys;
        if (const auto fitted = fit(problem, target, config)) configs.push_back(*fitted);
      }
    }
  }
  return configs;
}

double estimate(const AttentionProblem& problem, const AttentionConfig& config, const plan::Target& target,
                std::span<const int64_t> symbols) {
  // In cycles, for one warpgroup and one block of keys.
  const double row_bytes = depth_bytes(problem) + chunk_features(problem) * size_of(problem.element_type);
  const double multiplies = 64 * config.keys * row_bytes / kProductRate;
  const double softmax = 6.0 * config.keys + 100;
  const double loads = config.keys * row_bytes * 64 / config.queries() / kCacheRate;
  constexpr double kWaits = 700, kEnds = 2000, kShareCost = 150;

  const double turns = std::ceil(static_cast<double>(problem.keys.evaluate(symbols)) / config.keys / config.shares());
  const auto blocks = static_cast<double>(block_count(problem, config).evaluate(symbols));
  // Sharing keys gains nothing once every multiprocessor has several blocks.
  if (config.shares_keys && blocks > 3.0 * target.multiprocessors) return std::numeric_limits<double>::infinity();
  const double busiest = std::ceil(blocks / target.multiprocessors);
  const double latency = std::ceil(busiest / config.blocks) *
                         (kEnds + kShareCost * config.shares() + turns * (multiplies + softmax + kWaits));
  const double throughput = kEnds + busiest * config.groups * turns * std::max({multiplies, softmax, loads});
  return (kLaunch + soft_maximum({latency, throughput})) / kCyclesPerMicrosecond;
}

std::string describe(const AttentionProblem& problem, std::span<const int64_t> symbols) {
  return formatted("heads={} queries={} keys={} depth={} features={}", problem.heads.evaluate(symbols),
                   problem.queries.evaluate(symbols), problem.keys.evaluate(symbols), problem.depth, problem.features);
}

}  // namespace trivet::cuda
