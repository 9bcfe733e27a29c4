#include "cuda/tactics/convolution_config.h"

#include "base/text.h"

namespace trivet::cuda {
namespace {

constexpr int kMostStages = 10;
constexpr int kBarrierBytes = 256;
// The system keeps this much of each block's shared memory.
constexpr int kReservedBytes = 1024;

constexpr ConvolutionConfig kConfigs[] = {
    // groups, group_rows, columns, slots, split, blocks
    // Large problems: the larger the tile, the less is loaded for each product.
    {2, 64, 256, 1, 1, 1},
    {2, 64, 256, 2, 1, 1},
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

}  // namespace

std::string ConvolutionConfig::name() const {
  return formatted("wgmma_{}x{}_groups{}_stages{}_slots{}_split{}_blocks{}", rows(), columns, groups, stages, slots,
                   split, blocks);
}

int shared_bytes(const ConvolutionProblem& problem, const ConvolutionConfig& config) {
  const int tile = config.rows() * config.columns;
  const int result_size = size_of(problem.result_type);
  const int slot_size = result_size + (problem.residual_size() == result_size ? 0 : problem.residual_size());
  return config.stages * (config.rows() + config.columns) * problem.row_bytes +
         config.slots * (tile * slot_size + problem.vectors * config.columns * 4) + (config.split - 1) * tile * 4 +
         kBarrierBytes;
}

std::vector<ConvolutionConfig> candidates(const ConvolutionProblem& problem, const plan::Target& target) {
  std::vector<ConvolutionConfig> configs;
  for (ConvolutionConfig config : kConfigs) {
    const bool half_empty = config.columns > 32 && config.columns >= 2 * problem.channels;
    if (half_empty || config.split > problem.steps) continue;
    const int room = (target.shared_bytes + kReservedBytes) / config.blocks - kReservedBytes;
    config.stages = kMostStages;
    while (config.stages >= 2 && shared_bytes(problem, config) > room) --config.stages;
    if (config.stages >= 2) configs.push_back(config);
  }
  return configs;
}

Dim tile_count(const ConvolutionProblem& problem, const ConvolutionConfig& config) {
  return ceil_div(problem.pixels, config.rows()) * ceil_div(problem.channels, config.columns);
}

Dim block_count(const ConvolutionProblem& problem, const ConvolutionConfig& config, const plan::Target& target) {
  const Dim tiles = tile_count(problem, config);
  return config.split > 1 ? tiles * config.split : min(tiles, int64_t{target.multiprocessors} * config.blocks);
}

}  // namespace trivet::cuda
