#include "cuda/tactics/patch_config.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "cuda/tactics/hopper.h"
#include "cuda/tactics/whole_parts.h"

namespace trivet::cuda {
namespace {

constexpr int kMostStages = 4;
constexpr int64_t kPatchSide = 8;
constexpr int kLongestFlatPatch = 192;
constexpr double kPatchPixels = kPatchSide * kPatchSide;

constexpr PatchConfig kConfigs[] = {
    // groups, columns, blocks, takes_turns, chunk, is_flat
    {4, 32, 1, true},
    {4, 64, 1},
    {3, 64, 1, true},
    {3, 96, 1, true},
    {3, 128, 1, true},
    // These leave room for the next kernel to start.
    {1, 32, 2},
    {3, 32, 2},
    {2, 64, 2},
    // Flat patches.
    {4, 32, 1, true, 0, true},
    {3, 32, 2, false, 0, true},
    {1, 32, 2, false, 0, true},
    {3, 64, 1, true, 0, true},
    {2, 64, 1, true, 0, true},
    {3, 128, 1, true, 0, true},
};

// Their columns are the problem's.
constexpr PatchConfig kConfigsWithLinks[] = {
    {3, 0, 1, false, 64}, {3, 0, 1, false, 128}, {4, 0, 1, false, 32}, {2, 0, 1, false, 128}};

int taps(const PatchProblem& problem) { return static_cast<int>(problem.window[0].size * problem.window[1].size); }
int box_count(const PatchProblem& problem) {
  return rounded_up(problem.depth_bytes, problem.row_bytes()) / problem.row_bytes();
}
int box_bytes(const PatchProblem& problem, const PatchConfig& config) {
  const auto [down, across] = patch_size(problem, config);
  return down * across * problem.row_bytes();
}

int filter_bytes(const PatchProblem& problem, const PatchConfig& config) {
  int bytes = taps(problem) * box_count(problem) * config.columns * problem.row_bytes();
  for (size_t i = 0; i < problem.links.size(); ++i) {
    const LinkProblem& link = problem.links[i];
    bytes += link_columns(problem, config, i) * (link.depth + link.side_depth) * size_of(link.product.element_type);
  }
  return bytes;
}

// Roughly, the most that a thread holds at once.
int registers(const PatchProblem& problem, const PatchConfig& config) {
  constexpr int kForAddresses = 40, kForVector = 16;
  const auto of_tile = [](const ConvolutionProblem& product, int columns) {
    return columns * (4 + product.residual_size()) / 8 + kForVector * std::clamp(product.vectors - 1, 0, 1);
  };
  if (problem.links.empty()) return kForAddresses + of_tile(problem.product, config.columns);
  const LinkProblem& link = problem.links.front();
  return kForAddresses + (link.depth + link.side_depth) * size_of(link.product.element_type) / 8 +
         of_tile(link.product, link_chunk(problem, config, 0)) +
         (problem.links.size() > 1 ? link_columns(problem, config, 1) / 2 : 0);
}

bool suits(const PatchConfig& config, const PatchProblem& problem) {
  if (registers(problem, config) > kLaneRegisters / (config.groups * config.blocks) / 8 * 8) return false;
  if (config.is_flat && (problem.padded_width == 0 || patch_size(problem, config)[1] > kLongestFlatPatch)) return false;
  if (problem.group_outputs != 0) return config.columns == rounded_up(problem.group_outputs, 32);
  // The last link must not multiply columns past the end of the one before.
  if (problem.links.size() > 1) return link_columns(problem, config, 0) == problem.links[1].depth;
  const int channels = rounded_up(problem.product.channels.value(), 32);
  return channels % config.columns == 0;
}

// For one patch, on a multiprocessor.
struct PatchCost {
  PatchCost(const PatchProblem& problem, const PatchConfig& config) {
    constexpr double kSharedRate = 128, kEpilogueRate = 24;
    const auto add_layer = [&](const ConvolutionProblem& product, double columns, bool is_stored) {
      epilogue += kPatchPixels * columns / kEpilogueRate;
      moved_bytes += is_stored ? kPatchPixels * columns * (size_of(product.result_type) + product.residual_size()) : 0;
    };
    // Each wgmma reads both its operands from shared memory, which bounds those of few columns.
    multiplies = taps(problem) * problem.depth_bytes *
                 std::max(64 * config.columns / kProductRate, (64 + config.columns) / kSharedRate);
    add_layer(problem.product, config.columns, problem.links.empty());
    for (size_t i = 0; i < problem.links.size(); ++i) {
      const LinkProblem& link = problem.links[i];
      const double columns = link_columns(problem, config, i), size = size_of(link.product.element_type);
      multiplies += kPatchPixels * columns * (link.depth + link.side_depth) * size / kProductRate;
      moved_bytes += kPatchPixels * link.side_depth * size;
      add_layer(link.product, columns, true);
    }
    loaded_bytes = box_count(problem) * box_bytes(problem, config);
    multiplies += (loaded_bytes + moved_bytes) / kSharedRate;
  }

  double multiplies = 0, epilogue = 150;     // Cycles
  double loaded_bytes = 0, moved_bytes = 0;  // By the copy engine, and by the threads
};

}  // namespace

int PatchProblem::row_bytes() const { return depth_bytes % 128 == 0 ? 128 : (depth_bytes > 32 ? 64 : 32); }

std::string PatchConfig::name() const {
  return formatted("wgmma_patch_{}x{}_{}{}_stages{}_blocks{}{}", is_flat ? "64" : "8x8", columns,
                   takes_turns ? "turns" : "groups", groups, stages, blocks,
                   chunk != 0 ? formatted("_chunk{}_chained", chunk) : "");
}

std::array<int, 2> patch_size(const PatchProblem& problem, const PatchConfig& config) {
  if (config.is_flat) {
    const int64_t halo =
        (problem.window[0].span() - 1) * problem.padded_width.range().max + problem.window[1].span() - 1;
    return {1, static_cast<int>(kPatchSide * kPatchSide + halo)};
  }
  return {static_cast<int>(kPatchSide + problem.window[0].span() - 1),
          static_cast<int>(kPatchSide + problem.window[1].span() - 1)};
}

int tile_outputs(const PatchProblem& problem, const PatchConfig& config) {
  return problem.group_outputs != 0 ? problem.group_outputs : config.columns;
}

int64_t column_tiles(const PatchProblem& problem, const PatchConfig& config) {
  return ceil_div(problem.product.channels, tile_outputs(problem, config)).value();
}

int link_chunk(const PatchProblem& problem, const PatchConfig& config, size_t link) {
  const int columns = rounded_up(problem.links[link].product.channels.value(), 32);
  return link == 0 ? std::min(config.chunk, columns) : columns;
}

int link_columns(const PatchProblem& problem, const PatchConfig& config, size_t link) {
  return rounded_up(problem.links[link].product.channels.value(), link_chunk(problem, config, link));
}

int shared_bytes(const PatchProblem& problem, const PatchConfig& config) {
  int vector_columns = problem.product.vectors * config.columns;
  for (size_t i = 0; i < problem.links.size(); ++i) {
    vector_columns += problem.links[i].product.vectors * link_columns(problem, config, i);
  }
  const int patch_bytes = box_count(problem) * rounded_up(box_bytes(problem, config), 1024);
  return filter_bytes(problem, config) + config.groups * config.stages * patch_bytes + 4 * vector_columns +
         kBarrierBytes;
}

std::vector<PatchConfig> candidates(const PatchProblem& problem, const plan::Target& target) {
  std::vector<PatchConfig> configs;
  using Configs = std::span<const PatchConfig>;
  for (PatchConfig config : problem.links.empty() ? Configs(kConfigs) : Configs(kConfigsWithLinks)) {
    if (!problem.links.empty()) config.columns = problem.links.front().depth;
    if (!suits(config, problem)) continue;
    config.stages = problem.links.empty() ? kMostStages : 1;
    while (config.stages > 0 && shared_bytes(problem, config) > shared_room(target, config.blocks)) --config.stages;
    if (config.stages > 0) configs.push_back(config);
  }
  return configs;
}

std::array<Dim, 3> patch_counts(const PatchProblem& problem, const PatchConfig& config) {
  if (config.is_flat) {
    return {ceil_div(problem.images * problem.padded_height * problem.padded_width, kPatchSide * kPatchSide), 1, 1};
  }
  return {problem.images, ceil_div(problem.height, kPatchSide), ceil_div(problem.width, kPatchSide)};
}

Dim block_count(const PatchProblem& problem, const PatchConfig& config, const plan::Target& target) {
  const int64_t tiles = column_tiles(problem, config);
  const int64_t walkers = std::max<int64_t>(int64_t{target.multiprocessors} * config.blocks / tiles, 1);
  return tiles * min(element_count(patch_counts(problem, config)), walkers);
}

double estimate(const PatchProblem& problem, const PatchConfig& config, const plan::Target& target,
                std::span<const int64_t> symbols) {
  constexpr double kLatencies = 1600, kCachedBytes = 20e6;
  const PatchCost cost(problem, config);
  const auto at = [&](const Dim& size) { return static_cast<double>(size.evaluate(symbols)); };
  const double patches = at(element_count(patch_counts(problem, config)));
  // Flat patches have longer halos, and so must be fewer.
  if (config.is_flat && patches > 0.95 * at(element_count(patch_counts(problem, {})))) return HUGE_VAL;
  const double processors = target.multiprocessors;
  const auto tiles = static_cast<double>(column_tiles(problem, config));
  const double blocks = std::max(at(block_count(problem, config, target)), 1.0);
  const double for_block = std::ceil(patches * tiles / blocks);
  const double for_processor = for_block * std::ceil(blocks / processors);
  const double for_group = std::ceil(for_block / config.groups);

  const double activations =
      at(problem.product.image_bytes) + at(problem.product.pixels) / kPatchPixels * tiles * cost.moved_bytes;
  const double body = soft_maximum({
      for_processor * cost.multiplies,
      for_group * cost.multiplies + (for_group - 1) * (cost.epilogue + (config.stages > 1 ? 0 : kLatencies)),
      for_processor * (cost.loaded_bytes + cost.moved_bytes) / kCacheRate,
      std::max(activations - kCachedBytes, 0.0) / processors / kMemoryRate,
  });
  // Filters arrive while the kernel before still runs, if the two fit side by side.
  const double filters = (config.blocks > 1 ? 0.3 : 0.7) * filter_bytes(problem, config) / kCacheRate;
  return (kLaunch + filters + body + cost.epilogue) / kCyclesPerMicrosecond;
}

}  // namespace trivet::cuda
