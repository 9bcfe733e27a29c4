#include "cuda/tactics/feed_forward.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/text.h"
#include "cuda/tactics/convolution_call.h"
#include "cuda/tactics/paired_epilogue.h"
#include "cuda/tactics/scalar_source.h"
#include "cuda/tactics/tensor_maps.h"
#include "cuda/tactics/tuned_source.h"
#include "cuda/tactics/whole_parts.h"

namespace trivet::cuda {
namespace {

constexpr int kChunk = 64, kElementBytes = 2, kMostChannels = 256, kMostHidden = 4096, kLoaderRegisters = 32;

bool can_join(const ConvolutionOperands& first, const ConvolutionOperands& second) {
  if (!first.problem.plain_images || first.stored.terms.size() != 1 || !suits_paired_epilogue(first) ||
      !reads_rows_of(second, first) || !second.constant_filters ||
      std::ranges::count(second.roles, OperandRole::Strided) > 0) {
    return false;
  }
  const lower::View& between = first.stored.result;
  const int64_t hidden = first.problem.channels.value();
  const int64_t widest = std::max(first.stored.terms.front().image.shape[3].value(), second.problem.channels.value());
  return residual_or_result(second).buffer != between.buffer && between.type == first.problem.element_type &&
         size_of(second.problem.result_type) == kElementBytes && second.problem.residual_size() <= kElementBytes &&
         hidden % kChunk == 0 && hidden <= kMostHidden && widest < hidden && widest <= kMostChannels;
}

struct Config {
  Config(const ConvolutionOperands& first, const ConvolutionOperands& second, int warpgroups)
      : groups(warpgroups),
        hidden(static_cast<int>(first.problem.channels.value())),
        columns(static_cast<int>(filter_rows(second.problem.channels).value())),
        hidden_vectors(first.problem.vectors),
        vectors(second.problem.vectors),
        depth_bytes(rounded_up(first.stored.terms.front().image.shape[3].value(), 32) * kElementBytes) {}

  int rows() const { return 64 * groups; }
  int box_bytes() const { return depth_bytes % 128 == 0 ? 128 : 64; }
  int stage_bytes() const { return kChunk * (depth_bytes + columns * kElementBytes); }
  int fixed_bytes() const {
    return rows() * depth_bytes + stages * stage_bytes() + kBarrierBytes + 4 * vectors * columns;
  }
  int shared_bytes() const { return fixed_bytes() + 4 * hidden_vectors * hidden; }

  // For each thread that multiplies. Its residuals take the place of its inputs.
  int registers() const { return groups == 3 ? 160 : 232; }
  int needed_registers() const {
    constexpr int kOthers = 32;
    return kOthers + columns / 2 + std::max(depth_bytes / 8, columns / 4) + kChunk / 2 + kChunk / 4;
  }

  int groups, hidden, columns, hidden_vectors, vectors, depth_bytes;
  int stages = 7;
};

std::string source_of(const ConvolutionOperands& first, const ConvolutionOperands& second, const Config& config) {
  const EpilogueSource of_first = epilogue_source(first.problem, first.stored.epilogue, first.roles, "hidden_");
  const EpilogueSource of_second = epilogue_source(second.problem, second.stored.epilogue, second.roles);
  const DType type = first.problem.element_type;
  return formatted(R"(#include "feed_forward.cuh"
struct Config {{
  using Element = {};
  using Sum = float;
{}{}{}}};
namespace hidden {{
{}}}
{}
extern "C" __global__ void __launch_bounds__({}, 1)
{}(const __grid_constant__ TensorMap image, const __grid_constant__ TensorMap first_filter,
    const __grid_constant__ TensorMap second_filter, const void* residual, void* result,
    const __grid_constant__ FeedForwardSizes sizes{}{}) {{
  extern __shared__ __align__(1024) char shared[];
  const FeedForwardTensors tensors{{image, first_filter, second_filter, residual, result, {{{}}}, {{{}}}}};
  FeedForward<Config, hidden::Epilogue, Epilogue>(shared, tensors, sizes).compute({{{}}}, {{{}}});
}}
)",
                   element_type(type),
                   constant_members({{"kBoxBytes", config.box_bytes()},
                                     {"kBoxes", config.depth_bytes / config.box_bytes()},
                                     {"kColumns", config.columns},
                                     {"kGroups", config.groups},
                                     {"kStages", config.stages},
                                     {"kRegisters", config.registers()},
                                     {"kHelperRegisters", kLoaderRegisters},
                                     {"kFixedBytes", config.fixed_bytes()}}),
                   multiply_function("multiply_first", type, kChunk, LeftOperand::InRegistersByRows),
                   multiply_function("multiply_second", type, config.columns, LeftOperand::InRegistersByRows),
                   of_first.definition, of_second.definition, 128 * (config.groups + 1), plan::kKernelEntry,
                   of_first.parameters, of_second.parameters, of_first.vectors, of_second.vectors, of_first.arguments,
                   of_second.arguments);
}

plan::CudaCall call_of(const ConvolutionOperands& first, const ConvolutionOperands& second, const Config& config,
                       const plan::Target& target, bool backwards) {
  const lower::View &image = first.stored.terms.front().image, &result = second.stored.result;
  const lower::View& residual = residual_or_result(second);
  const Dim& rows = first.problem.pixels;
  const Dim first_pitch = first.problem.steps * first.problem.row_bytes;
  const int box = config.box_bytes() / kElementBytes;
  const plan::TensorMap of_image = matrix_map(image.address(), image.type, rows, image.shape[3],
                                              row_pitch(image).value(), config.rows(), config.box_bytes());
  // Of each 32 channels, 8 * a + 2 * b + c is in row 8 * b + 2 * a + c. The last axis goes on to the next 32.
  const plan::TensorMap of_first{.address = {first.stored.terms.front().filter, 0},
                                 .sizes = {image.shape[3], 2, 4, config.hidden / 2 - 12},
                                 .strides = {first_pitch, 8 * first_pitch, 2 * first_pitch},
                                 .box = {box, 2, 4, 4},
                                 .swizzle_bytes = config.box_bytes()};
  const Dim second_pitch = second.problem.steps * (second.problem.row_bytes / kElementBytes);
  const plan::TensorMap of_second = matrix_map({second.stored.terms.front().filter, 0}, image.type, config.columns,
                                               config.hidden, second_pitch, config.columns, kChunk * kElementBytes);
  const plan::Int32s sizes{{rows, config.hidden, second.problem.channels, row_pitch(residual).value(),
                            row_pitch(result).value(), backwards ? 1 : 0}};
  plan::CudaCall call{.blocks = min(ceil_div(rows, config.rows()), target.multiprocessors),
                      .threads = 128 * (config.groups + 1),
                      .shared_bytes = config.shared_bytes(),
                      .arguments = {of_image, of_first, of_second, residual.address(), result.address(), sizes}};
  add_epilogue_arguments(call, first);
  add_epilogue_arguments(call, second);
  // Another block may have yet to read those rows.
  if (residual.buffer == image.buffer) call.in_place.clear();
  return call;
}

double microseconds(const Config& config, double rows, const plan::Target& target) {
  constexpr double kActivation = 200, kLatency = 550, kTile = 1500;
  const double multiplies = 64.0 * config.stage_bytes() / kProductRate;
  const double chunk = kLatency + config.groups * (multiplies + kActivation);
  const double waves = std::ceil(rows / config.rows() / target.multiprocessors);
  return (kLaunch + waves * (kTile + chunk * config.hidden / kChunk)) / kCyclesPerMicrosecond;
}

}  // namespace

std::vector<Tactic> feed_forward_tactics(const ConvolutionOperands& first, const ConvolutionOperands& second,
                                         const plan::Target& target, bool backwards) {
  std::vector<Tactic> tactics;
  if (!can_join(first, second)) return tactics;
  for (const int groups : {1, 2, 3}) {
    Config config(first, second, groups);
    while (config.stages > 2 && config.shared_bytes() > target.shared_bytes) --config.stages;
    if (config.shared_bytes() > target.shared_bytes || config.needed_registers() > config.registers()) continue;
    const auto estimate = [=, rows = first.problem.pixels](std::span<const int64_t> symbols) {
      return microseconds(config, static_cast<double>(rows.evaluate(symbols)), target);
    };
    tactics.push_back(
        {source_of(first, second, config),
         {formatted("feed_forward_groups{}", groups), call_of(first, second, config, target, backwards), estimate}});
  }
  return tactics;
}

}  // namespace trivet::cuda
