#include "cuda/tactics/channel_means.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "base/dtype.h"
#include "base/text.h"
#include "cuda/tactics/convolution_call.h"
#include "cuda/tactics/scalar_source.h"
#include "cuda/tactics/tuned_source.h"
#include "cuda/tactics/whole_parts.h"

namespace trivet::cuda {
namespace {

// A slice has whole sectors of memory.
constexpr int64_t kSliceChannels = 16;

// How the blocks divide an image.
struct Division {
  Division(const Mean& mean, int64_t most_slice, int block_threads)
      : threads(block_threads),
        slice(std::min<int64_t>(mean.result.length, rounded_up(most_slice, kSliceChannels))),
        slices(whole_parts(mean.result.length, slice)),
        lines(std::min(8 * int64_t{threads} / slice, std::max<int64_t>(mean.pixels.range().max, 1))) {}

  int64_t shared_bytes() const { return 4 * lines * (slice + 4); }

  int threads;
  int64_t slice, slices;
  int64_t lines;  // 0 if the slice is too wide
};

// The fields of MeanSizes, in order.
plan::Int32s sizes_of(const Mean& mean, const Division& division) {
  const int64_t lanes = std::clamp<int64_t>(std::min(division.threads / division.slice, division.lines), 1, 32);
  return {{mean.pixels, mean.result.length, division.slice, division.slices, division.lines,
           static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(lanes))), floor_div(mean.first_pixels.pitch, 8),
           floor_div(mean.pixel_pitch, 8), mean.result.pitch}};
}

// `more_cycles` and `more_bytes` are for each block.
auto estimate_of(const Mean& mean, const Division& division, const plan::Target& target, double more_cycles = 0,
                 double more_bytes = 0) {
  return [=, pixels = mean.pixels, images = mean.result.count, size = size_of(mean.first_pixels.type),
          multiprocessors = target.multiprocessors](std::span<const int64_t> symbols) {
    constexpr double kTrip = 900, kAhead = 8;
    const auto count = static_cast<double>(pixels.evaluate(symbols));
    const double blocks = static_cast<double>(images.evaluate(symbols) * division.slices) / multiprocessors;
    const double bytes = count * static_cast<double>(division.slice * size);
    const double alone = more_cycles + kTrip * std::ceil(count / static_cast<double>(division.lines) / kAhead);
    const double body = soft_maximum({std::ceil(blocks * division.threads / 1024) * alone, blocks * bytes / kMemoryRate,
                                      std::ceil(blocks) * (bytes + more_bytes) / kCacheRate});
    return (kLaunch + body) / kCyclesPerMicrosecond;
  };
}

std::string mean_source(const Mean& mean, int threads) {
  return formatted(R"(#include "channel_means.cuh"
struct Config {{
  using Source = {};
{}}};
{}
extern "C" __global__ void __launch_bounds__({}, {})
{}(const Config::Source* images, Mean::Result* means, const __grid_constant__ MeanSizes sizes{}) {{
  store_means<Config>(images, means, sizes, Mean{{{}}});
}}
)",
                   element_type(mean.first_pixels.type), constant_members({{"kThreads", threads}}),
                   mean.source.definition, threads, 1024 / threads, plan::kKernelEntry, mean.source.parameters,
                   mean.source.arguments);
}

bool is_gate_layer(const ConvolutionOperands& layer, DType type) {
  const ConvolutionProblem& problem = layer.problem;
  return problem.plain_images && problem.element_type == type && layer.stored.terms.size() == 1 &&
         layer.stored.group_inputs == 0 && has_only_channel_constants(layer) &&
         widened(problem.result_type) == DType::Float32 && size_of(problem.result_type) >= 2;
}

bool is_gate(const Mean& mean, const ConvolutionOperands& first, const ConvolutionOperands& second) {
  const DType type = mean.result.type;
  if (size_of(type) != 2 || !is_gate_layer(first, type) || !is_gate_layer(second, type)) return false;
  return is_same(mean.result, first.stored.terms.front().image) && reads_rows_of(second, first) &&
         second.problem.channels == mean.result.length;
}

std::string gate_source(const Mean& mean, const ConvolutionOperands& first, const ConvolutionOperands& second,
                        const Division& division, Generation generation) {
  const auto source = [](const ConvolutionOperands& layer, std::string_view prefix) {
    return epilogue_source(layer.problem, layer.stored.epilogue, layer.roles, prefix);
  };
  const EpilogueSource of_first = source(first, "first_"), of_second = source(second, "second_");
  const bool is_cluster = division.slices > 1;
  return formatted(
      R"(#include "channel_means.cuh"
{}struct Config {{
  using Source = {};
  using Element = {};
  using Sum = float;
{}}};
{}namespace first {{
{}}}
namespace second {{
{}}}

extern "C" __global__ void __launch_bounds__({}, {})
{}(const Config::Source* images, Config::Element* means, const __grid_constant__ MeanSizes of_means,
    const __grid_constant__ GateSizes sizes{},
    const void* first_filter, void* units{}, const void* second_filter, void* gates{}) {{
  const GateLayer layers[] = {{{{first_filter, units, {{{}}}}}, {{second_filter, gates, {{{}}}}}}};
  Gate<Config, {}>(of_means, sizes, layers)
      .compute(images, means, Mean{{{}}}, first::Epilogue{{{}}}, second::Epilogue{{{}}});
}}
)",
      is_cluster ? "#include \"cluster_exchange.cuh\"\n" : "", element_type(mean.first_pixels.type),
      element_type(mean.result.type),
      constant_members(
          {{"kThreads", division.threads}, {"kIsTuring", generation == Generation::Turing ? 1 : 0}, {"kIsRagged", 0}}),
      mean.source.definition, of_first.definition, of_second.definition, division.threads, 1024 / division.threads,
      plan::kKernelEntry, mean.source.parameters, of_first.parameters, of_second.parameters, of_first.vectors,
      of_second.vectors, is_cluster ? "WithinCluster" : "WithinBlock", mean.source.arguments, of_first.arguments,
      of_second.arguments);
}

std::optional<plan::CudaCall> gate_call(const Mean& mean, const ConvolutionOperands& first,
                                        const ConvolutionOperands& second, const Division& division,
                                        const plan::Target& target) {
  const int64_t units = first.problem.channels.value(), row_pieces = whole_parts(units, 8) | 1;
  if (division.lines == 0 || units > division.threads) return std::nullopt;
  // The fields of GateSizes, in order.
  plan::Int32s sizes{{units, row_pieces}};
  for (const auto* layer : {&first, &second})
    sizes.values.push_back(layer->problem.steps * (layer->problem.row_bytes / 2));
  for (const auto* layer : {&first, &second}) sizes.values.push_back(row_pitch(layer->stored.result).value());
  int64_t end = division.shared_bytes();
  for (const int64_t bytes : {2 * units * division.slice, 16 * row_pieces * division.slice, 2 * division.slice,
                              4 * units * division.slices, 16 * row_pieces, int64_t{8}}) {
    sizes.values.emplace_back(end);
    end += rounded_up(bytes, 16);
  }
  if (end > target.shared_bytes) return std::nullopt;

  plan::CudaCall call{.blocks = mean.result.count * division.slices,
                      .threads = division.threads,
                      .cluster = static_cast<int>(division.slices),
                      .shared_bytes = static_cast<int>(end),
                      .arguments = {mean.first_pixels.address, mean.result.address, sizes_of(mean, division), sizes}};
  if (mean.scalar) call.arguments.emplace_back(*mean.scalar);
  for (const auto* layer : {&first, &second}) {
    call.arguments.emplace_back(plan::Address{layer->stored.terms.front().filter, 0});
    call.arguments.emplace_back(layer->stored.result.address());
    add_epilogue_arguments(call, *layer);
  }
  return call;
}

}  // namespace

Dim bytes_read(const Mean& mean) {
  return mean.result.count * mean.pixels * mean.result.length * size_of(mean.first_pixels.type);
}

std::vector<Tactic> mean_tactics(const Mean& mean, const plan::Target& target) {
  constexpr int kThreads = 256;
  std::vector<Tactic> tactics;
  std::set<int64_t> slices;
  for (const int64_t widest : {16, 64, 256, 1024}) {
    const int64_t channels = mean.result.length;
    const Division division(mean, whole_parts(channels, whole_parts(channels, widest)), kThreads);
    if (!slices.insert(division.slice).second) continue;
    plan::CudaCall call{.blocks = mean.result.count * division.slices,
                        .threads = kThreads,
                        .shared_bytes = static_cast<int>(division.shared_bytes()),
                        .arguments = {mean.first_pixels.address, mean.result.address, sizes_of(mean, division)}};
    if (mean.scalar) call.arguments.emplace_back(*mean.scalar);
    tactics.push_back({mean_source(mean, kThreads),
                       {formatted("channel_means_{}", division.slice), call, estimate_of(mean, division, target)}});
  }
  return tactics;
}

std::vector<Tactic> gate_tactics(const Mean& mean, const ConvolutionOperands& first, const ConvolutionOperands& second,
                                 const plan::Target& target, Generation generation) {
  constexpr double kProductCycles = 1200;
  std::vector<Tactic> tactics;
  if (!is_gate(mean, first, second)) return tactics;
  std::set<std::string> names;
  for (const auto& [blocks, threads] :
       {std::pair(1, 1024), {2, 1024}, {2, 512}, {4, 512}, {4, 256}, {8, 512}, {8, 256}}) {
    if (blocks > 1 && generation != Generation::Hopper) continue;
    const Division division(mean, whole_parts(mean.result.length, blocks), threads);
    const std::optional<plan::CudaCall> call = gate_call(mean, first, second, division, target);
    const std::string name = formatted("gate_blocks{}_warps{}", division.slices, threads / 32);
    if (!call || !names.insert(name).second) continue;
    const auto filter_bytes = static_cast<double>(4 * first.problem.channels.value() * division.slice);
    tactics.push_back({gate_source(mean, first, second, division, generation),
                       {name, *call, estimate_of(mean, division, target, kProductCycles, filter_bytes)}});
  }
  return tactics;
}

}  // namespace trivet::cuda
