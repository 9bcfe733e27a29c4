#include "cuda/tactics/convolution_config.h"

#include <algorithm>
#include <span>

#include "base/text.h"
#include "cuda/tactics/hopper.h"

namespace trivet::cuda {
namespace {

constexpr int kMostStages = 10;

using enum Pairing;

constexpr ConvolutionConfig kConfigs[] = {
    // groups, group_rows, columns, slots, split, blocks, pairing, takes_turns
    // Large problems: the larger the tile, the less is loaded for each product.
    {2, 64, 256, 1, 1, 1},
    {2, 64, 256, 2, 1, 1},
    {2, 64, 256, 1, 1, 1, SameFilter},
    {2, 64, 192, 1, 1, 1},
    {2, 64, 192, 2, 1, 1},
    {2, 64, 192, 2, 1, 1, SameFilter},
    {2, 64, 192, 1, 1, 1, SameFilter},
    {2, 64, 192, 1, 1, 1, SameImage},
    {2, 64, 224, 1, 1, 1},
    {3, 64, 128, 1, 1, 1},
    {3, 64, 128, 1, 1, 1, SameImage},
    {3, 64, 192, 1, 1, 1},
    {3, 64, 192, 1, 1, 1, SameImage},
    {2, 128, 128, 1, 1, 1, Alone, true},
    {2, 128, 128, 2, 1, 1, Alone, true},
    {2, 128, 128, 1, 1, 1, SameFilter, true},
    {2, 128, 128, 2, 1, 1, SameFilter, true},
    {2, 128, 128, 1, 1, 1},
    {2, 64, 128, 2, 1, 1},
    {2, 128, 64, 2, 1, 1},
    {2, 128, 32, 2, 1, 2},
    // One block's epilogue overlaps another's multiplies.
    {2, 64, 64, 2, 1, 2},
    {1, 128, 64, 1, 1, 2},
    {1, 64, 128, 2, 1, 2},
    {1, 64, 128, 1, 1, 2},
    {1, 64, 64, 2, 1, 3},
    // About one tile for each multiprocessor, where two blocks on the same one would leave another idle.
    {1, 64, 128, 1, 1, 1},
    {2, 64, 64, 1, 1, 1},
    {1, 64, 64, 1, 1, 1},
    {2, 64, 128, 1, 2, 1},
    {1, 64, 128, 1, 2, 1},
    {1, 64, 128, 1, 4, 1},
    {1, 64, 64, 1, 2, 1},
    // Small problems, which leave room for the next kernel to start.
    {1, 64, 64, 1, 1, 2},
    {1, 64, 32, 1, 1, 2},
    {1, 64, 64, 1, 2, 2},
    {1, 64, 64, 1, 4, 2},
    {1, 64, 32, 1, 2, 2},
    {1, 64, 32, 1, 4, 2},
    {1, 64, 32, 1, 8, 2},
};

constexpr ConvolutionConfig kConfigsWithTail[] = {
    {2, 64, 64, 2, 1, 2},  {2, 64, 64, 3, 1, 2}, {2, 64, 128, 2, 1, 1}, {2, 64, 128, 3, 1, 1},
    {2, 64, 128, 4, 1, 1}, {1, 64, 64, 2, 1, 3}, {1, 64, 128, 3, 1, 1},
};

// Columns past the result's end hold anything, which the tail must not multiply. Its part of the filter takes a stage,
// and its result a slot.
bool suits_tail(const ConvolutionConfig& config, const ConvolutionProblem& problem) {
  return provably_multiple(problem.channels, config.columns) && problem.tail_columns <= config.columns &&
         problem.tail_columns * config.columns * size_of(problem.result_type) <=
             (config.rows() + config.columns) * problem.row_bytes;
}

bool suits(const ConvolutionConfig& config, const ConvolutionProblem& problem) {
  const bool half_empty = config.columns > 32 && config.columns / 2 >= problem.channels.range().max;
  const bool has_partners = problem.plain_images && provably_multiple(ceil_div(problem.channels, config.columns), 2);
  return !half_empty && (config.split == 1 || config.split <= problem.steps.range().min) &&
         (config.pairing != SameImage || has_partners);
}

}  // namespace

int ConvolutionConfig::registers() const {
  const bool is_short = groups > 2 || takes_turns;
  return is_short ? (kLaneRegisters - kHelperRegisters) / groups / 8 * 8 : 0;
}

std::string ConvolutionConfig::name() const {
  constexpr const char* kPairings[] = {"", "_same_image", "_same_filter"};
  return formatted("wgmma_{}x{}_{}{}_stages{}_slots{}_split{}_blocks{}{}", rows(), columns,
                   takes_turns ? "turns" : "groups", groups, stages, slots, split, blocks,
                   kPairings[static_cast<int>(pairing)]);
}

int shared_bytes(const ConvolutionProblem& problem, const ConvolutionConfig& config) {
  const int tile = config.rows() * config.columns;
  const int result_size = size_of(problem.result_type);
  const int slot_size = result_size + (problem.residual_size() == result_size ? 0 : problem.residual_size());
  return config.stages * (config.rows() + config.columns) * problem.row_bytes +
         config.slots * (tile * slot_size + std::max(problem.vectors, problem.tail_vectors) * config.columns * 4) +
         (config.split - 1) * tile * 4 + kBarrierBytes;
}

std::vector<ConvolutionConfig> candidates(const ConvolutionProblem& problem, const plan::Target& target) {
  std::vector<ConvolutionConfig> configs;
  using Configs = std::span<const ConvolutionConfig>;
  const bool has_tail = problem.tail_columns > 0;
  for (ConvolutionConfig config : has_tail ? Configs(kConfigsWithTail) : Configs(kConfigs)) {
    if (!(has_tail ? suits_tail : suits)(config, problem)) continue;
    const int room = shared_room(target, config.blocks);
    config.stages = kMostStages;
    while (config.stages >= 2 && shared_bytes(problem, config) > room) --config.stages;
    if (config.stages >= 2) configs.push_back(config);
  }
  return configs;
}

Dim padded_rows(const ConvolutionProblem& problem, const ConvolutionConfig& config) {
  const int64_t stack = config.pairing == SameFilter ? 2 : 1;
  return round_up(problem.matrices ? problem.matrix_rows : problem.pixels, stack * config.rows());
}

Dim tile_count(const ConvolutionProblem& problem, const ConvolutionConfig& config) {
  return problem.matrices.value_or(1) * floor_div(padded_rows(problem, config), config.rows()) *
         ceil_div(problem.channels, config.columns);
}

Dim block_count(const ConvolutionProblem& problem, const ConvolutionConfig& config, const plan::Target& target) {
  const Dim tiles = problem.tail_columns > 0 ? ceil_div(problem.pixels, config.rows()) : tile_count(problem, config);
  if (config.split > 1) return tiles * config.split;
  return min(tiles, int64_t{target.multiprocessors} / config.cluster() * config.cluster() * config.blocks);
}

}  // namespace trivet::cuda
