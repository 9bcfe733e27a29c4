#include "cuda/tactics/expanded_depthwise.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/text.h"
#include "cuda/tactics/convolution_call.h"
#include "cuda/tactics/paired_epilogue.h"
#include "cuda/tactics/scalar_source.h"
#include "cuda/tactics/tuned_source.h"
#include "cuda/tactics/whole_parts.h"

namespace trivet::cuda {
namespace {

constexpr int kPiece = 16, kThreadColumns = 4, kWarpGroups = 8, kWarpChannels = 16, kWideWarps = 8;
constexpr int kMostTaps = 5, kMostLines = 4, kMostProjectedChannels = 192, kMostDepthBytes = 512, kMostRegisters = 248;

bool suits_strips(const std::array<graph::WindowAxis, 2>& window) {
  const graph::WindowAxis &down = window[0], &across = window[1];
  const auto is_short = [&](const graph::WindowAxis& axis) {
    return axis.stride == down.stride && axis.dilation == 1 && axis.size >= 2 && axis.size <= kMostTaps;
  };
  return down.stride <= 2 && std::ranges::all_of(window, is_short) && across.pad_before.is_constant() &&
         across.pad_before.value() >= 0 && across.pad_after.range().min >= 0 &&
         provably_less(across.pad_before + across.pad_after, across.size);
}

bool reads_result_of(const ConvolutionOperands& reader, const ConvolutionOperands& writer) {
  const lower::View& result = writer.stored.result;
  return reader.stored.terms.size() == 1 && is_same_image(reader.stored.terms.front().image, result) &&
         result.type == writer.problem.element_type;
}

bool can_join(const ConvolutionOperands& product, const ConvolutionOperands& depthwise) {
  const lower::StoredProduct& stored = product.stored;
  if (stored.is_batched || stored.terms.size() != 1 || stored.group_inputs != 0 || depthwise.stored.group_inputs != 1)
    return false;
  const lower::StoredProduct::Term& first = stored.terms.front();
  return reads_result_of(depthwise, product) && provably_multiple(product.problem.channels, 8) &&
         suits_paired_epilogue(product) && suits_paired_epilogue(depthwise) && reads_own_column(first) &&
         suits_strips(depthwise.stored.terms.front().window) && first.window[0].size <= kMostLines &&
         first.window[0].size * first.image.shape[3].value() * size_of(first.image.type) <= kMostDepthBytes;
}

bool can_project(const ExpandedSteps& steps, const ConvolutionOperands& projection) {
  const ConvolutionOperands& depthwise = steps.depthwise;
  // The depthwise result is never stored, so none of these may share its buffer.
  const std::array named{steps.product.stored.terms.front().image.buffer, residual_or_result(projection).buffer,
                         projection.stored.result.buffer};
  const ConvolutionProblem& problem = projection.problem;
  const int64_t channels = depthwise.problem.channels.value();
  return reads_result_of(projection, depthwise) && problem.plain_images && projection.stored.group_inputs == 0 &&
         projection.constant_filters && std::ranges::count(projection.roles, OperandRole::Strided) == 0 &&
         size_of(problem.result_type) == 2 && problem.residual_size() <= 2 &&
         std::ranges::count(named, depthwise.stored.result.buffer) == 0 && channels % kWarpChannels == 0 &&
         channels <= kMostProjectedChannels;
}

// The kernel's constants, which follow from the two steps.
struct Config {
  explicit Config(const ExpandedSteps& steps) {
    const auto& [product, depthwise, projection] = steps;
    const auto narrow = [](int64_t size) { return static_cast<int>(size); };
    const lower::StoredProduct::Term& term = product.stored.terms.front();
    const auto& [down, across] = depthwise.stored.terms.front().window;
    lines = narrow(term.window[0].size), line_bytes = narrow(term.image.shape[3].value()) * size_of(term.image.type);
    taps_down = narrow(down.size), taps_across = narrow(across.size);
    stride = narrow(across.stride), pad = narrow(across.pad_before.value());
    vectors = product.problem.vectors + depthwise.problem.vectors;

    const int64_t widest = product.stored.result.shape[2].range().max;
    while (team < kWarpGroups && strip_pixels() < widest) team *= 2;
    if (stride == 1 && widest != strip_pixels()) shift = pad % 2;
    // Four, unless that would leave many of the last block's warps without channels.
    const int wanted = whole_parts(product.problem.channels.value(), kWarpChannels);
    const auto is_wasteful = [&](int count) { return 14 * rounded_up(wanted, count) > 15 * wanted; };
    warps = wanted <= 5 ? wanted : is_wasteful(4) && !is_wasteful(3) ? 3 : 4;
    if (projection == nullptr) return;
    const int tiles = whole_parts(projection->problem.channels.value(), 8);
    warps = wanted;
    for (const int count : {2, 4}) {
      projecting_warps = count;
      projected_tiles = (2 * tiles + count - 1) / count;
      projection_registers = 40 + projected_tiles * (2 * warps + 6 + 2 * projection->problem.vectors);
      if (blocks() > 0) break;
    }
  }

  int slices() const { return lines * ((line_bytes + 31) / 32); }
  int open_rows() const { return (taps_down + stride - 1) / stride; }
  int first_pair() const { return -((pad - shift + 1) / 2); }
  int window_pairs() const { return (shift - pad + stride + taps_across - 1) / 2 - first_pair() + 1; }
  int strip_pixels() const { return team * kThreadColumns * stride; }
  // Of a strip's results, the first whose window lies within it, and how many such there are.
  int strip_lead() const { return (pad - shift + stride - 1) / stride; }
  int strip_step() const {
    return std::max((strip_pixels() - taps_across + pad - shift) / stride - strip_lead() + 1, 1);
  }

  // Short pixels share their sectors, and the rows of an image of cells overlap.
  bool keeps_in_l1() const { return slices() <= 4 || lines > 1; }
  int all_warps() const { return warps + projecting_warps; }
  int registers() const {
    const int others = projecting_warps > 0 ? 16 : 32;
    const int own = others + 16 * (open_rows() + stride) + 4 * (slices() + taps_down * window_pairs() + vectors);
    return std::max(own, projection_registers);
  }
  // Of each multiprocessor. None if one is too many.
  int blocks() const {
    return (registers() <= 128 ? 16 : registers() <= 168 ? 12 : registers() <= kMostRegisters ? 8 : 0) / all_warps();
  }
  int shared_bytes() const {
    const int pieces = 2 * slices() / lines;
    return stages * 4 * stride * kPiece * (8 * (pieces + 1) + std::min(pieces, warps)) +
           2 * (32 * 32 * (warps | 1) + 128);
  }

  int lines, line_bytes, taps_down, taps_across, stride, pad, vectors, warps;
  int team = 1, shift = 0, stages = 7;
  int projecting_warps = 0, projected_tiles = 0, projection_registers = 0;
};

std::string source_of(const ExpandedSteps& steps, const Config& config) {
  const PairedEpilogueSource first = paired_epilogue_source(steps.product, "product");
  const PairedEpilogueSource second = paired_epilogue_source(steps.depthwise, "depthwise");
  std::string definitions = first.definition + second.definition, parameters = first.parameters + second.parameters;
  std::string projecting;
  if (const ConvolutionOperands* projection = steps.projection) {
    const EpilogueSource third = epilogue_source(projection->problem, projection->stored.epilogue, projection->roles);
    definitions += third.definition;
    parameters += ",\n    const u32* last_filter, const void* residual, const __grid_constant__ ProjectionSizes sizes" +
                  third.parameters;
    projecting = formatted(R"(  if (threadIdx.x >= 32 * Config::kWarps)
    return kernel.project({{last_filter, residual, result, {{{}}}}}, sizes, Epilogue{{{}}});
)",
                           third.vectors, third.arguments);
  }
  return formatted(R"(#include "expanded_depthwise.cuh"
struct Config {{
  using Element = {};
  using Sum = float;
{}}};
{}
extern "C" __global__ void __launch_bounds__({}, {})
{}(const uint4* image, const u32* filter, const void* taps, void* result,
    const __grid_constant__ ExpandedGeometry geometry{}) {{
  const ExpandedTensors tensors{{image, filter, taps, result}};
  const ExpandedDepthwise<Config> kernel(tensors, geometry);
{}  kernel.compute({}, {});
}}
)",
                   element_type(steps.product.problem.element_type),
                   constant_members({{"kIsTuring", 0},
                                     {"kIsRagged", config.line_bytes % kPiece != 0},
                                     {"kKeepsInL1", config.keeps_in_l1()},
                                     {"kLines", config.lines},
                                     {"kLineBytes", config.line_bytes},
                                     {"kTapsDown", config.taps_down},
                                     {"kTapsAcross", config.taps_across},
                                     {"kStride", config.stride},
                                     {"kPadAcross", config.pad},
                                     {"kShift", config.shift},
                                     {"kFirstPair", config.first_pair()},
                                     {"kWindowPairs", config.window_pairs()},
                                     {"kTeam", config.team},
                                     {"kStripLead", config.strip_lead()},
                                     {"kStripStep", config.strip_step()},
                                     {"kWarps", config.warps},
                                     {"kProjectedTiles", config.projected_tiles},
                                     {"kStages", config.stages},
                                     {"kSharedBytes", config.shared_bytes()}}),
                   definitions, 32 * config.all_warps(), config.blocks(), plan::kKernelEntry, parameters, projecting,
                   first.expression, second.expression);
}

void add_projection_arguments(plan::CudaCall& call, const ExpandedSteps& steps, const ConvolutionOperands& projection) {
  const ConvolutionProblem& problem = projection.problem;
  const lower::View& residual = residual_or_result(projection);
  const plan::Int32s sizes{{problem.channels, problem.steps * (problem.row_bytes / 4), row_pitch(residual).value(),
                            row_pitch(projection.stored.result).value()}};
  call.arguments.insert(call.arguments.end(),
                        {plan::Address{projection.stored.terms.front().filter, 0}, residual.address(), sizes});
  add_epilogue_arguments(call, projection);
  // Other blocks read the pixels round a band.
  if (residual.buffer == steps.product.stored.terms.front().image.buffer) call.in_place.clear();
}

plan::CudaCall call_of(const ExpandedSteps& steps, const Config& config, int band_rows, bool backwards) {
  const auto& [product, depthwise, projection] = steps;
  const lower::StoredProduct::Term &first = product.stored.terms.front(), &second = depthwise.stored.terms.front();
  const lower::View &image = first.image, &result = (projection != nullptr ? *projection : depthwise).stored.result;
  const Shape &between = second.image.shape, &shape = depthwise.stored.result.shape;
  const Dim spans = ceil_div(shape[3], kWarpChannels * config.warps), bands = ceil_div(shape[1], band_rows);
  const Dim strips =
      1 + ceil_div(max(between[2] + config.shift - config.strip_pixels(), 0), config.strip_step() * config.stride);
  const auto pieces = [&](const Dim& elements) { return floor_div(elements, kPiece / size_of(image.type)); };
  const Dim line_words = channel_blocks(image, product.problem.row_bytes) * (product.problem.row_bytes / 4);
  // The fields of ExpandedGeometry, in order.
  const plan::Int32s geometry{{shape[0], shape[3], between[1], between[2], shape[1], shape[2],
                               second.window[0].pad_before, spans, bands, band_rows, strips, pieces(image.strides[0]),
                               pieces(image.strides[1]), pieces(image.strides[2]), line_words * config.lines,
                               line_words, depthwise_filter_pitch(shape[3]), row_pitch(result).value(),
                               backwards ? 1 : 0}};
  plan::CudaCall call{.blocks = ceil_div(shape[0] * strips, kWarpGroups / config.team) * bands * spans,
                      .threads = 32 * config.all_warps(),
                      .shared_bytes = config.shared_bytes(),
                      .arguments = {image.address(), plan::Address{first.filter, 0}, plan::Address{second.filter, 0},
                                    result.address(), geometry}};
  add_epilogue_arguments(call, product);
  add_epilogue_arguments(call, depthwise);
  if (projection != nullptr) add_projection_arguments(call, steps, *projection);
  return call;
}

// Each quarter of a multiprocessor spends about as long on a line for each of its warps as one warp alone would.
double microseconds(const Config& config, int band_rows, double blocks, const plan::Target& target) {
  const double lines = (band_rows - 1) * config.stride + config.taps_down;
  const double line = config.stride * (100 + 45 * config.slices()) + 18.0 * config.open_rows() * config.window_pairs();
  const double warp = 500 + lines * line;
  const double warps = std::ceil(blocks / target.multiprocessors) * config.all_warps() / 4;
  return (kLaunch + soft_maximum({1000 + 1.5 * warp, warps * warp})) / kCyclesPerMicrosecond;
}

std::vector<Config> configs_for(const ExpandedSteps& steps, const plan::Target& target) {
  std::vector<Config> configs{Config(steps)};
  // A deep product's image is worth sharing among more warps.
  if (steps.projection == nullptr && configs.front().slices() >= 5 && steps.product.problem.channels.value() >= 256)
    configs.emplace_back(steps).warps = kWideWarps;
  std::erase_if(configs, [](const Config& config) { return config.blocks() == 0; });
  for (Config& config : configs) {
    const int room = shared_room(target, config.blocks());
    while (config.stages > config.lines + 2 && config.shared_bytes() > room) --config.stages;
  }
  std::erase_if(configs, [&](const Config& config) { return config.shared_bytes() > target.shared_bytes; });
  return configs;
}

}  // namespace

std::vector<Tactic> expanded_depthwise_tactics(const ExpandedSteps& steps, const plan::Target& target, bool backwards) {
  std::vector<Tactic> tactics;
  const auto& [product, depthwise, projection] = steps;
  if (!can_join(product, depthwise) || (projection != nullptr && !can_project(steps, *projection))) return tactics;
  for (const Config& config : configs_for(steps, target)) {
    const std::string source = source_of(steps, config);
    for (const int band_rows : {1, 2, 4, 5, 7, 14, 19, 28, 56}) {
      plan::CudaCall call = call_of(steps, config, band_rows, backwards);
      const auto estimate = [=, blocks = call.blocks](std::span<const int64_t> symbols) {
        return microseconds(config, band_rows, static_cast<double>(blocks.evaluate(symbols)), target);
      };
      const char* const kind = projection != nullptr ? "_projected" : config.warps == kWideWarps ? "_wide" : "";
      const std::string name = formatted("expanded_depthwise{}_rows{}", kind, band_rows);
      tactics.push_back({source, {name, std::move(call), estimate}});
      if (band_rows >= depthwise.stored.result.shape[1].range().max) break;
    }
  }
  return tactics;
}

}  // namespace trivet::cuda
