#include "cuda/tactics/pooled_patches.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/text.h"
#include "cuda/tactics/convolution_call.h"
#include "cuda/tactics/tensor_maps.h"
#include "cuda/tactics/tuned_source.h"
#include "cuda/tactics/whole_parts.h"

namespace trivet::cuda {
namespace {

struct Config {
  int groups;   // Warpgroups
  int columns;  // Channels that a block makes
  int blocks;   // That fit on one multiprocessor
};

constexpr Config kConfigs[] = {{4, 64, 1}, {4, 32, 1}};

class PooledPatches {
 public:
  PooledPatches(const ConvolutionOperands& product, const StoredPool& pool, const Config& config)
      : product_(product),
        pool_(pool),
        config_(config),
        cells_(product.stored.terms.front().image),
        row_bytes_(product.problem.row_bytes),
        taps_(static_cast<int>(product.stored.terms.front().window[0].size)),
        boxes_(static_cast<int>(channel_blocks(cells_, row_bytes_).value())),
        depth_bytes_(rounded_up(cells_.shape[3].value() * size_of(cells_.type), 32)),
        column_tiles_(ceil_div(product.problem.channels, config.columns).value()) {}

  int shared_bytes() const {
    const int box_pitch = rounded_up(int64_t{8} * box_lines() * row_bytes_, 1024);
    const int edge_bytes = config_.columns * 128;
    return taps_ * boxes_ * config_.columns * row_bytes_ + config_.groups * (2 * boxes_ * box_pitch + edge_bytes) +
           product_.problem.vectors * config_.columns * 4 + kBarrierBytes;
  }

  Tactic tactic(const plan::Target& target) const {
    const int64_t walkers = std::max<int64_t>(int64_t{target.multiprocessors} * config_.blocks / column_tiles_, 1);
    const Dim patches = element_count(patch_counts());
    // In cycles, for a patch. Its multiplies are bound by shared memory.
    const double multiplies = 4.6 * taps_ * depth_bytes_ * (64 + config_.columns) / 128;
    const double epilogues = 1000.0 + 16 * config_.columns;
    const auto microseconds = [=, config = config_](std::span<const int64_t> symbols) {
      const double for_block = std::ceil(static_cast<double>(patches.evaluate(symbols)) / static_cast<double>(walkers));
      const double cycles = soft_maximum(
          {for_block * config.blocks * multiplies, std::ceil(for_block / config.groups) * (multiplies + epilogues)});
      return (kLaunch + cycles) / kCyclesPerMicrosecond;
    };
    return {source(),
            {formatted("pooled_stem_wgmma_{}_groups{}_blocks{}", config_.columns, config_.groups, config_.blocks),
             call(column_tiles_ * min(patches, walkers)), microseconds}};
  }

 private:
  int box_lines() const { return 15 + taps_; }

  std::array<Dim, 3> patch_counts() const {
    const Shape& pooled = pool_.result.shape;
    const int64_t side = pool_.window[0].size == 3 ? 7 : 8;
    return {pooled[0], ceil_div(pooled[1], side), ceil_div(pooled[2], side)};
  }

  std::string source() const {
    const auto [definition, parameters, vectors, arguments] =
        epilogue_source(product_.problem, product_.stored.epilogue, product_.roles);
    const std::string constants = constant_members({{"kElementBytes", size_of(cells_.type)},
                                                    {"kRowBytes", row_bytes_},
                                                    {"kBoxes", boxes_},
                                                    {"kDepthBytes", depth_bytes_},
                                                    {"kTaps", taps_},
                                                    {"kWindow", static_cast<int>(pool_.window[0].size)},
                                                    {"kGroups", config_.groups},
                                                    {"kColumns", config_.columns},
                                                    {"kSharedBytes", shared_bytes()}});
    return formatted(R"(#include "pooled_patches.cuh"
struct Config {{
  using Sum = {};
{}{}}};
{}
extern "C" __global__ void __launch_bounds__({}, {})
{}(const __grid_constant__ TensorMap first_columns, const __grid_constant__ TensorMap second_columns,
    const __grid_constant__ TensorMap filter, const __grid_constant__ PooledGeometry geometry,
    Epilogue::Result* result, const LayerGeometry layer{}) {{
  extern __shared__ __align__(1024) char shared[];
  PooledPatches<Config, RegisterEpilogue<Epilogue, false>>(shared, first_columns, second_columns, geometry)
      .run(filter, {{result, nullptr, layer, {{{}}}, {{{}}}}});
}}
)",
                     is_float(cells_.type) ? "float" : "int", constants,
                     multiply_function("multiply", cells_.type, config_.columns, LeftOperand::InSharedMemory),
                     definition, 128 * config_.groups, config_.blocks, plan::kKernelEntry, parameters, vectors,
                     arguments);
  }

  // Of the pixels that are in this column of their windows.
  plan::TensorMap column_map(int column) const {
    const int64_t first = (column + pool_.window[1].pad_before.value()) % 2;
    lower::View view = cells_;
    view.offset += first * view.strides[2];
    view.shape[2] = ceil_div(view.shape[2] - first, 2);
    view.strides[2] *= 2;
    plan::TensorMap map = batch_map(view, 8, row_bytes_);
    map.box[2] = box_lines();
    return map;
  }

  plan::CudaCall call(const Dim& blocks) const {
    const Shape &between = pool_.image.shape, &pooled = pool_.result.shape;
    const int depth = taps_ * boxes_ * row_bytes_ / size_of(cells_.type);
    const plan::TensorMap filter = matrix_map({product_.stored.terms.front().filter, 0}, cells_.type,
                                              filter_rows(pooled[3]), depth, depth, config_.columns, row_bytes_);
    const std::array<Dim, 3> counts = patch_counts();
    const plan::Int32s geometry{{element_count(counts), counts[1], counts[2], column_tiles_, between[1], between[2],
                                 pooled[0], pooled[1], pooled[2], pool_.window[0].pad_before,
                                 pool_.window[1].pad_before}};
    const std::vector<Dim>& strides = pool_.result.strides;
    const plan::Int32s layer{{pooled[3], strides[0], strides[1], strides[2], strides[3], 0, 0, 0, 0}};
    plan::CudaCall call{.blocks = blocks,
                        .threads = 128 * config_.groups,
                        .shared_bytes = shared_bytes(),
                        .arguments = {column_map(0), column_map(1), filter, geometry, pool_.result.address(), layer}};
    add_epilogue_arguments(call, product_);
    return call;
  }

  const ConvolutionOperands& product_;
  const StoredPool& pool_;
  Config config_;
  const lower::View& cells_;
  int row_bytes_, taps_, boxes_, depth_bytes_;
  int64_t column_tiles_;
};

}  // namespace

std::vector<Tactic> pooled_patch_tactics(const ConvolutionOperands& product, const StoredPool& pool,
                                         const plan::Target& target) {
  using enum DType;
  std::vector<Tactic> tactics;
  const DType type = pool.result.type;
  const bool compares_in_pairs = type == Float16 || type == BFloat16 || type == Int8 || type == UInt8;
  if (!compares_in_pairs || type != pool.image.type || !has_aligned_rows(pool.result, kRowAlignment) ||
      !provably_less(1, pool.image.shape[2])) {
    return tactics;
  }
  for (const Config& config : kConfigs) {
    const PooledPatches kernel(product, pool, config);
    if (provably_multiple(filter_rows(product.problem.channels), config.columns) &&
        kernel.shared_bytes() <= shared_room(target, config.blocks)) {
      tactics.push_back(kernel.tactic(target));
    }
  }
  return tactics;
}

}  // namespace trivet::cuda
