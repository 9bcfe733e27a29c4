#include "cuda/tactics/mma_convolution.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/text.h"
#include "cuda/tactics/convolution_call.h"
#include "cuda/tactics/scalar_source.h"
#include "cuda/tactics/tuned_source.h"

namespace trivet::cuda {
namespace {

using Term = lower::StoredProduct::Term;

constexpr int kPiece = kRowAlignment;
// A larger filter would push out of the cache what the kernel needs first.
constexpr int64_t kMostPrefetchedLines = (5 << 20) / 128;

struct Config {
  int warps_down, warps_across;
  int warp_rows, warp_columns;
  int step_bytes;            // Of depth
  int stages;                // At most
  int blocks;                // On one multiprocessor, at most
  bool keeps_in_l1 = false;  // If it has a window: a narrow tile's time goes in fetching each pixel for each tap.
  int warps_deep = 1;        // That share each step's depth

  int rows() const { return warps_down * warp_rows; }
  int columns() const { return warps_across * warp_columns; }
  int warps() const { return warps_down * warps_across * warps_deep; }
  int stage_bytes() const { return (rows() + columns()) * step_bytes; }
  std::string name() const {
    return formatted("mma_{}x{}x{}_warps{}_stages{}{}", rows(), columns(), step_bytes, warps(), stages,
                     keeps_in_l1 ? "_l1" : "");
  }
};

constexpr Config kAmpereConfigs[] = {
    // Large problems: the larger a warp's tile, the less it reads from shared memory for each product.
    {2, 4, 64, 64, 128, 3, 1},
    {4, 2, 48, 64, 128, 4, 1},
    {2, 2, 64, 64, 128, 3, 2},
    {2, 2, 64, 64, 64, 4, 2},
    {2, 2, 48, 64, 128, 3, 2},
    {4, 1, 48, 64, 128, 3, 2, true},
    // One block's loads and epilogue overlap another's multiplies.
    {4, 1, 32, 64, 128, 3, 3},
    {4, 1, 32, 64, 64, 3, 3},
    {2, 2, 32, 64, 128, 3, 3},
    // Short depths, whose time goes in moving the residual and the result.
    {2, 2, 32, 64, 64, 2, 4},
    {2, 2, 32, 32, 64, 2, 6},
    // Narrow results, and groups.
    {4, 1, 64, 32, 64, 3, 3, true},
    {4, 1, 32, 32, 64, 3, 4, true},
    // About one tile for each multiprocessor, where two blocks on the same one would leave another idle.
    {2, 2, 32, 64, 128, 5, 1},
    // The same with two warps for each tensor core, so that one multiplies while the other waits.
    {2, 2, 48, 64, 128, 5, 1, false, 2},
    {2, 2, 32, 64, 256, 3, 1, false, 2},
    // Small problems, which wait for memory.
    {2, 2, 32, 32, 128, 4, 3},
    {2, 1, 16, 32, 128, 6, 2},
    {2, 2, 32, 32, 256, 4, 1, false, 2},
    {1, 1, 32, 32, 256, 6, 2, false, 4},
};

// A step's operands pass through registers, which leaves fewer for sums.
constexpr Config kTuringConfigs[] = {
    {4, 2, 48, 64, 64, 2, 1}, {2, 2, 48, 64, 64, 2, 2},  {4, 2, 32, 64, 64, 2, 1},  {4, 1, 32, 64, 64, 2, 2},
    {4, 1, 32, 32, 64, 2, 3}, {2, 2, 32, 32, 128, 2, 3}, {2, 1, 16, 32, 128, 2, 4},
};

// All that the configs and their estimates need to know.
struct Problem {
  explicit Problem(const ConvolutionOperands& operands)
      : product(operands.problem),
        matrices(product.matrices.value_or(1)),
        rows(product.matrices ? product.matrix_rows : product.pixels),
        group_channels(product.channels) {
    const lower::StoredProduct& stored = operands.stored;
    if (stored.group_outputs != 0) {
      groups = ceil_div(product.channels, stored.group_outputs);
      group_channels = stored.group_outputs;
    }
    for (const Term& term : stored.terms) {
      const Dim bytes =
          (stored.group_inputs != 0 ? stored.group_inputs : term.image.shape[3]) * size_of(term.image.type);
      const Dim tap_pieces = floor_div(round_up(bytes, product.row_bytes), kPiece);
      depths.push_back({bytes, tap_pieces, tap_pieces * term.window[0].size * term.window[1].size});
      is_ragged |= !provably_multiple(term.image.shape[3] * size_of(term.image.type), kPiece);
      has_window |= std::ranges::any_of(term.window, [](const graph::WindowAxis& axis) {
        return axis.size > 1 || axis.pad_before != 0 || axis.pad_after != 0;
      });
    }
  }

  Dim steps(size_t term, const Config& config) const {
    return ceil_div(depths[term].pieces, config.step_bytes / kPiece);
  }
  Dim tiles(const Config& config) const {
    return matrices * ceil_div(rows, config.rows()) * groups * ceil_div(group_channels, config.columns());
  }

  struct Depth {
    Dim group_bytes, tap_pieces, pieces;
  };

  ConvolutionProblem product;
  Dim matrices, rows;
  Dim groups = 1, group_channels;
  std::vector<Depth> depths;  // By term
  bool is_ragged = false, has_window = false;
};

// For a thread's sums, two slices of operands, its rows' addresses, and the rest.
int registers(const Problem& problem, const Config& config) {
  const int addresses = (config.rows() * (problem.has_window ? 3 : 1) + config.columns()) * config.step_bytes / kPiece;
  const int others = problem.product.element_type == DType::Float32 || problem.depths.size() > 1 ? 44 : 36;
  return config.warp_rows * config.warp_columns / 32 + (config.warp_rows + config.warp_columns) / 2 +
         addresses / (32 * config.warps()) + others;
}

std::vector<Config> configs_for(const Problem& problem, const plan::Target& target, Generation generation) {
  using Configs = std::span<const Config>;
  const bool is_turing = generation == Generation::Turing;
  std::vector<Config> configs;
  for (Config config : is_turing ? Configs(kTuringConfigs) : Configs(kAmpereConfigs)) {
    if (config.columns() > 32 && config.columns() / 2 >= problem.group_channels.range().max) continue;
    if (config.warps_deep > 1 && problem.steps(0, config).range().max < 2) continue;
    config.keeps_in_l1 &= problem.has_window;
    constexpr int kMostRegisters = 248;
    const int needed = (registers(problem, config) + 7) / 8 * 8;
    if (needed > kMostRegisters) continue;
    config.blocks = std::min(config.blocks, 4 * kLaneRegisters / config.warps() / needed);
    const int fitting = shared_room(target, config.blocks) / config.stage_bytes();
    config.stages = std::clamp(fitting, std::min(config.stages, 3), config.stages);
    const bool is_new = std::ranges::count(configs, config.name(), &Config::name) == 0;
    if (is_new && config.stages * config.stage_bytes() <= target.shared_bytes) configs.push_back(config);
  }
  return configs;
}

std::string source_of(const Problem& problem, const Config& config, Generation generation,
                      const EpilogueSource& epilogue) {
  const DType type = problem.product.element_type;
  return formatted(R"(#include "mma_convolution.cuh"
struct Config {{
  using Element = {};
  using Sum = {};
{}}};
{}
extern "C" __global__ void __launch_bounds__({}, {})
{}(const uint4* image0, const uint4* image1, const uint4* filter0, const uint4* filter1, const void* residual,
    void* result, const __grid_constant__ MmaGeometry geometry{}) {{
  const MmaTensors tensors{{{{image0, image1}}, {{filter0, filter1}}, residual, result, {{{}}}}};
  MmaConvolution<Config, Epilogue>(tensors, geometry).compute({{{}}});
}}
)",
                   element_type(type), is_float(type) ? "float" : "int",
                   constant_members({{"kWarpsDown", config.warps_down},
                                     {"kWarpsAcross", config.warps_across},
                                     {"kWarpsDeep", config.warps_deep},
                                     {"kWarpRows", config.warp_rows},
                                     {"kWarpColumns", config.warp_columns},
                                     {"kStepBytes", config.step_bytes},
                                     {"kStages", config.stages},
                                     {"kTerms", static_cast<int>(problem.depths.size())},
                                     {"kIsTuring", generation == Generation::Turing ? 1 : 0},
                                     {"kIsRagged", problem.is_ragged ? 1 : 0},
                                     {"kHasWindow", problem.has_window ? 1 : 0},
                                     {"kKeepsInL1", config.keeps_in_l1 ? 1 : 0},
                                     {"kIsBatched", problem.product.matrices ? 1 : 0},
                                     {"kIsGrouped", problem.groups != 1 ? 1 : 0}}),
                   epilogue.definition, 32 * config.warps(), config.blocks, plan::kKernelEntry, epilogue.parameters,
                   epilogue.vectors, epilogue.arguments);
}

// The fields of MmaTerm, in order.
std::vector<Dim> term_fields(const Term& term, const Problem& problem, size_t which, const Config& config) {
  const lower::View& image = term.image;
  const auto pieces = [&](const Dim& elements) { return floor_div(elements * size_of(image.type), kPiece); };
  const auto& [down, across] = term.window;
  const Problem::Depth& depth = problem.depths[which];
  const int step_pieces = config.step_bytes / kPiece;
  const Dim step_taps = problem.has_window ? floor_div(step_pieces, depth.tap_pieces) : 0;
  const bool is_plain = !problem.has_window && is_plain_matrix(term);
  const Dim filter_lines =
      problem.product.matrices ? 0 : floor_div(problem.groups * filter_rows(problem.group_channels) * depth.pieces, 8);
  const Shape padded{image.shape[0], image.shape[1] + down.pad_before + down.pad_after,
                     image.shape[2] + across.pad_before + across.pad_after};
  std::vector<Dim> fields{problem.steps(which, config),
                          depth.pieces,
                          depth.tap_pieces,
                          floor_div(step_taps, across.size),
                          mod(step_taps, across.size),
                          step_pieces - step_taps * depth.tap_pieces,
                          image.shape[3] * size_of(image.type),
                          depth.group_bytes,
                          is_plain ? 1 : 0,
                          filter_lines.range().max <= kMostPrefetchedLines ? filter_lines : 0,
                          pieces(image.strides[0]),
                          pieces(dot(padded, std::span(image.strides).first(3)))};
  fields.insert(fields.end(), {down.size, down.stride, down.dilation, down.pad_before, image.shape[1],
                               pieces(image.strides[1]), across.size, across.stride, across.dilation, across.pad_before,
                               image.shape[2], pieces(is_plain ? row_pitch(image).value() : image.strides[2])});
  return fields;
}

plan::CudaCall call_of(const ConvolutionOperands& operands, const Problem& problem, const Config& config,
                       bool backwards) {
  const lower::View &result = operands.stored.result, &residual = residual_or_result(operands);
  const std::vector<Term>& terms = operands.stored.terms;
  const Dim rows = filter_rows(problem.group_channels);
  const auto& [images, lines] = operands.filter_counts;
  plan::Int32s geometry{{problem.rows, images == 1 ? 0 : lines * rows, lines == 1 ? 0 : rows, result.shape[1],
                         result.shape[2], result.shape[3], problem.groups, problem.group_channels, rows,
                         row_pitch(result).value(), row_pitch(residual).value(), backwards ? 1 : 0}};
  // A second term that is absent repeats the first.
  for (const size_t which : {size_t{0}, terms.size() - 1}) {
    const std::vector<Dim> fields = term_fields(terms[which], problem, which, config);
    geometry.values.insert(geometry.values.end(), fields.begin(), fields.end());
  }
  plan::CudaCall call{
      .blocks = problem.tiles(config),
      .threads = 32 * config.warps(),
      .shared_bytes = config.stages * config.stage_bytes(),
      .arguments = {terms.front().image.address(), terms.back().image.address(), plan::Address{terms.front().filter, 0},
                    plan::Address{terms.back().filter, 0}, residual.address(), result.address(), geometry}};
  add_epilogue_arguments(call, operands);
  return call;
}

double microseconds(const Problem& problem, const Config& config, const plan::Target& target,
                    std::span<const int64_t> symbols) {
  constexpr double kSharedRate = 128, kBarrier = 100, kEnds = 2400;  // In the units of hopper.h
  const auto value = [&](const Dim& size) { return static_cast<double>(size.evaluate(symbols)); };
  double steps = 0;
  for (size_t term = 0; term < problem.depths.size(); ++term) steps += value(problem.steps(term, config));
  const double sums = config.rows() * config.columns(), bytes = config.stage_bytes();
  constexpr int kResultCost = 3;  // They are less likely than operands to be in the cache.
  const double result_bytes =
      kResultCost * sums * (size_of(problem.product.result_type) + problem.product.residual_size());
  const double multiplies = sums * config.step_bytes / mma_product_rate(target);
  const double reads =
      (config.warps_down * config.warps_across * (config.warp_rows + config.warp_columns) * config.step_bytes + bytes) /
      kSharedRate;
  const double step = soft_maximum({multiplies, reads}), epilogue = sums / 16;

  const double tiles = value(problem.tiles(config)), busiest = std::ceil(tiles / target.multiprocessors);
  const int resident = std::clamp(target.shared_bytes / (config.stages * config.stage_bytes()), 1, config.blocks);
  const double body = soft_maximum({
      std::ceil(busiest / resident) * (kEnds + epilogue + steps * (step + kBarrier)),
      busiest * (steps * step + epilogue),
      busiest * (steps * bytes + result_bytes) / kCacheRate,
  });
  return (kLaunch + body) / kCyclesPerMicrosecond;
}

}  // namespace

std::vector<Tactic> mma_tactics(const ConvolutionOperands& operands, const plan::Target& target, Generation generation,
                                bool backwards) {
  const auto problem = std::make_shared<const Problem>(operands);
  const EpilogueSource epilogue = epilogue_source(operands.problem, operands.stored.epilogue, operands.roles);
  std::vector<Tactic> tactics;
  for (const Config& config : configs_for(*problem, target, generation)) {
    tactics.push_back(
        {source_of(*problem, config, generation, epilogue),
         {config.name(), call_of(operands, *problem, config, backwards),
          [=](std::span<const int64_t> symbols) { return microseconds(*problem, config, target, symbols); }}});
  }
  return tactics;
}

}  // namespace trivet::cuda
