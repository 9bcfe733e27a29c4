#include "cuda/tactics/pooled_patches.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/text.h"
#include "cuda/tactics/convolution_call.h"
#include "cuda/tactics/stem_cells.h"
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
  PooledPatches(const ConvolutionOperands& product, const StoredPool& pool, const StemCells& patches,
                const Config& config)
      : product_(product),
        pool_(pool),
        patches_(patches),
        config_(config),
        cells_(product.stored.terms.front().image),
        row_bytes_(product.problem.row_bytes),
        taps_(static_cast<int>(product.stored.terms.front().window[0].size)),
        boxes_(static_cast<int>(channel_blocks(cells_, row_bytes_).value())),
        depth_bytes_(rounded_up(cells_.shape[3].value() * size_of(cells_.type), 32)),
        column_tiles_(ceil_div(product.problem.channels, config.columns).value()) {}

  int shared_bytes() const {
    const int edge_bytes = config_.columns * 128;
    return taps_ * boxes_ * config_.columns * row_bytes_ + config_.groups * (patches_.shared_bytes + edge_bytes) +
           product_.problem.vectors * config_.columns * 4 + kBarrierBytes;
  }

  Tactic tactic(std::string_view kind, const plan::Target& target) const {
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
            {formatted("{}_wgmma_{}_groups{}_blocks{}", kind, config_.columns, config_.groups, config_.blocks),
             call(column_tiles_ * min(patches, walkers)), microseconds}};
  }

 private:
  std::array<Dim, 3> patch_counts() const {
    const Shape& pooled = pool_.result.shape;
    const int64_t side = pool_.window[0].size == 3 ? 7 : 8;
    return {pooled[0], ceil_div(pooled[1], side), ceil_div(pooled[2], side)};
  }

  std::string source() const {
    const auto [definition, parameters, vectors, arguments] =
        epilogue_source(product_.problem, product_.stored.epilogue, product_.roles);
    const FunctionSource& cells = patches_.function.source;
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
{}{}{}}};
{}{}
extern "C" __global__ void __launch_bounds__({}, {})
{}(const __grid_constant__ TensorMap filter, const __grid_constant__ PooledGeometry geometry,
    Epilogue::Result* result, const LayerGeometry layer{}{}) {{
  extern __shared__ __align__(1024) char shared[];
  PooledPatches<Config, {}, RegisterEpilogue<Epilogue, false>>(shared, {{{}}}, geometry)
      .run(filter, {{result, nullptr, layer, {{{}}}, {{{}}}}});
}}
)",
                     is_float(cells_.type) ? "float" : "int", constants, patches_.constants,
                     multiply_function("multiply", cells_.type, config_.columns, LeftOperand::InSharedMemory),
                     definition, cells.definition, 128 * config_.groups, config_.blocks, plan::kKernelEntry, parameters,
                     cells.parameters, patches_.type, cells.arguments, vectors, arguments);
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
                        .arguments = {filter, geometry, pool_.result.address(), layer}};
    add_epilogue_arguments(call, product_);
    std::ranges::copy(patches_.function.arguments, std::back_inserter(call.arguments));
    return call;
  }

  const ConvolutionOperands& product_;
  const StoredPool& pool_;
  const StemCells& patches_;
  Config config_;
  const lower::View& cells_;
  int row_bytes_, taps_, boxes_, depth_bytes_;
  int64_t column_tiles_;
};

bool suits_kernel(const StoredPool& pool) {
  using enum DType;
  const DType type = pool.result.type;
  const bool compares_in_pairs = is_short_float(type) || type == Int8 || type == UInt8;
  return compares_in_pairs && type == pool.image.type && has_aligned_rows(pool.result, kRowAlignment) &&
         provably_less(1, pool.image.shape[2]);
}

std::vector<Tactic> tactics_for(std::string_view kind, const ConvolutionOperands& product, const StoredPool& pool,
                                const StemCells& cells, const plan::Target& target) {
  std::vector<Tactic> tactics;
  for (const Config& config : kConfigs) {
    const PooledPatches kernel(product, pool, cells, config);
    if (provably_multiple(filter_rows(product.problem.channels), config.columns) &&
        kernel.shared_bytes() <= shared_room(target, config.blocks)) {
      tactics.push_back(kernel.tactic(kind, target));
    }
  }
  return tactics;
}

}  // namespace

std::vector<Tactic> pooled_patch_tactics(const ConvolutionOperands& product, const StoredPool& pool,
                                         const plan::Target& target) {
  if (!suits_kernel(pool)) return {};
  return tactics_for("pooled_stem", product, pool, copied_cells(product, pool), target);
}

std::vector<Tactic> converting_stem_tactics(const plan::LoopCall& conversion, const ConvolutionOperands& product,
                                            const StoredPool& pool, const plan::Target& target) {
  const std::optional<StemCells> cells = computed_cells(product, conversion);
  if (!cells || !suits_kernel(pool)) return {};
  return tactics_for("converting_stem", product, pool, *cells, target);
}

}  // namespace trivet::cuda
