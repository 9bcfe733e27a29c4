#include "cuda/tactics/pointwise_joints.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/dtype.h"
#include "base/text.h"
#include "cuda/tactics/convolution_call.h"
#include "cuda/tactics/scalar_source.h"
#include "cuda/tactics/tensor_maps.h"
#include "cuda/tactics/tuned_source.h"
#include "cuda/tactics/whole_parts.h"

namespace trivet::cuda {
namespace {

constexpr int kMostMeanPixels = 64;
// The kernels index a filter with 32 bits.
constexpr int64_t kMostFilterElements = 1 << 28;
// In cycles: a block's own start and end, and its trip to the cache or to memory.
constexpr double kEnds = 600, kTrip = 900;

struct Problem {
  const ConvolutionOperands& product;
  const Prologue* prologue;
  const Mean* mean;
  Rows image, filter;
  Dim image_rows;

  int channels() const { return static_cast<int>(filter.count.value()); }
  int depth() const { return static_cast<int>(image.length); }
  const Rows* gate() const { return prologue != nullptr && prologue->gate ? &*prologue->gate : nullptr; }
  int input_vectors() const { return prologue != nullptr ? static_cast<int>(prologue->vectors.size()) : 0; }
  // A tile has this many rows, or with a mean, an image for each 64 of them.
  Dim bands(int rows) const {
    return mean != nullptr ? ceil_div(mean->result.count, rows / kMostMeanPixels) : ceil_div(image.count, rows);
  }
  Dim tiles(int rows, int columns) const { return bands(rows) * whole_parts(channels(), columns); }
  int result_bytes() const {
    return (mean != nullptr ? 0 : size_of(product.problem.result_type)) + product.problem.residual_size();
  }
  // Those that must cross to or from memory, if the problem is large.
  Dim bytes() const { return image.count * (2 * depth() + result_bytes() * channels()); }
};

std::optional<Problem> problem_of(const ConvolutionOperands& product) {
  const ConvolutionProblem& problem = product.problem;
  const lower::StoredProduct& stored = product.stored;
  if (!problem.plain_images || stored.terms.size() != 1 || stored.group_inputs != 0 || !product.constant_filters ||
      size_of(problem.element_type) != 2 || !as_rows(stored.result)) {
    return std::nullopt;
  }
  const std::optional<Rows> image = as_rows(stored.terms.front().image);
  const Dim pitch = problem.steps * (problem.row_bytes / 2);
  if (!image || (pitch * problem.channels).value() > kMostFilterElements) return std::nullopt;
  const Rows filter{{stored.terms.front().filter, 0}, image->type, problem.channels, pitch, pitch.value()};
  return Problem{product, nullptr, nullptr, *image, filter, image->count};
}

struct Kernel {
  std::string header, config, parameters, construction;
  int threads, blocks;
};

std::string source_of(const Problem& problem, const Kernel& kernel) {
  const ConvolutionOperands& product = problem.product;
  const EpilogueSource epilogue = epilogue_source(product.problem, product.stored.epilogue, product.roles);
  const FunctionSource prologue =
      problem.prologue != nullptr ? problem.prologue->source : FunctionSource{"using Prologue = NoPrologue;\n"};
  const FunctionSource mean = problem.mean != nullptr ? problem.mean->source : FunctionSource{"using Mean = NoMean;\n"};
  std::string vector_parameters, vectors;
  for (int i = 0; i < problem.input_vectors(); ++i) {
    vector_parameters += formatted(", const void* vector{}", i);
    vectors += formatted("vector{}, ", i);
  }
  return formatted(R"(#include "{}"
struct Config {{
  using Element = {};
  using Sum = float;
{}}};
{}{}{}
extern "C" __global__ void __launch_bounds__({}, {})
{}({}const void* image, const void* filter, const void* gate, const void* residual, void* result,
    const __grid_constant__ PointwiseSizes sizes{}{}{}{}) {{
  const PointwiseTensors tensors{{image, filter, gate, residual, result, {{{}}}, {{{}}}}};
  {}.compute({{{}}}, {{{}}}, {{{}}});
}}
)",
                   kernel.header, element_type(problem.image.type), kernel.config, prologue.definition,
                   epilogue.definition, mean.definition, kernel.threads, kernel.blocks, plan::kKernelEntry,
                   kernel.parameters, vector_parameters, prologue.parameters, mean.parameters, epilogue.parameters,
                   vectors, epilogue.vectors, kernel.construction, prologue.arguments, epilogue.arguments,
                   mean.arguments);
}

// Those that follow the kernel's own. Where there is no gate or residual, a neighbour stands in.
void add_arguments(plan::CudaCall& call, const Problem& problem) {
  const ConvolutionOperands& product = problem.product;
  const Rows result = problem.mean != nullptr ? problem.mean->result : as_rows(product.stored.result).value();
  const lower::View& residual = residual_or_result(product);
  const Rows& gate = problem.gate() != nullptr ? *problem.gate() : problem.image;
  const Shape& shape = product.stored.result.shape;
  std::vector<plan::CudaArgument>& arguments = call.arguments;
  arguments.insert(arguments.end(),
                   {problem.image.address, problem.filter.address, gate.address,
                    product.problem.residual_type ? residual.address() : result.address, result.address,
                    plan::Int32s{{problem.image.count, problem.depth(), problem.channels(), shape[1], shape[2],
                                  problem.image_rows, problem.image.pitch, problem.filter.pitch, gate.pitch,
                                  row_pitch(residual).value(), result.pitch}}});
  if (const Prologue* prologue = problem.prologue) {
    arguments.insert(arguments.end(), prologue->vectors.begin(), prologue->vectors.end());
    arguments.insert(arguments.end(), prologue->scalars.begin(), prologue->scalars.end());
  }
  if (problem.mean != nullptr && problem.mean->scalar) arguments.emplace_back(*problem.mean->scalar);
  add_epilogue_arguments(call, product);
  const bool is_read_again = residual.buffer == problem.image.address.buffer || residual.buffer == gate.address.buffer;
  if (problem.mean != nullptr || is_read_again) call.in_place.clear();
}

// What a config's time rests on.
struct Cost {
  Dim tiles, bytes;
  int resident;       // Tiles on one multiprocessor at once
  double alone;       // A tile's cycles if nothing competes
  double multiplies;  // Its cycles on the tensor cores
  double tile_bytes;  // From the cache
};

auto estimate_of(const Cost& cost, int multiprocessors) {
  return [=](std::span<const int64_t> symbols) {
    const double busiest = std::ceil(static_cast<double>(cost.tiles.evaluate(symbols)) / multiprocessors);
    const double body =
        soft_maximum({std::ceil(busiest / cost.resident) * cost.alone, busiest * cost.multiplies,
                      busiest * cost.tile_bytes / kCacheRate,
                      static_cast<double>(cost.bytes.evaluate(symbols)) / multiprocessors / kMemoryRate});
    return (kLaunch + body) / kCyclesPerMicrosecond;
  };
}

double tile_bytes(const Problem& problem, int rows, int columns) {
  return 2.0 * (rows + columns) * problem.depth() + static_cast<double>(rows) * columns * problem.result_bytes();
}

struct MmaConfig {
  int warps_down, warps_deep;
  int slabs, strips;  // Of 16 rows and of 32 columns, for a warp
  int ahead;          // Turns of 32 channels that a warp loads at once, at most

  int rows() const { return 16 * slabs * warps_down; }
  int columns() const { return 32 * strips; }
  int warps() const { return warps_down * warps_deep; }
};

constexpr MmaConfig kMmaConfigs[] = {
    // Small problems, which wait for memory just once.
    {1, 16, 1, 1, 2},
    {1, 8, 1, 1, 4},
    {1, 4, 1, 1, 4},
    {2, 4, 1, 1, 2},
    {4, 1, 1, 1, 3},
    // Large ones.
    {4, 1, 2, 1, 2},
    {4, 1, 2, 2, 1},
};
// An image is one tile.
constexpr MmaConfig kMeanConfigs[] = {{2, 8, 2, 1, 2}, {4, 4, 1, 1, 4}, {4, 1, 1, 2, 2}};

int registers(const Problem& problem, const MmaConfig& config) {
  const ConvolutionProblem& product = problem.product.problem;
  const int gate = problem.gate() != nullptr ? 2 * size_of(problem.gate()->type) : 0;
  const int turn = 16 * config.strips + 8 * problem.input_vectors() + 2 * config.slabs * (4 + gate);
  const int items = whole_parts(int64_t{2} * config.slabs * config.strips, config.warps_deep);
  const int finishing = 8 * product.vectors * std::min(items, 2) + 2 * product.residual_size() * items;
  constexpr int kOthers = 36;
  return 16 * config.slabs * config.strips + 4 * config.slabs + kOthers +
         (config.warps_deep > 1 ? config.ahead * turn + finishing : std::max(config.ahead * turn, finishing));
}

bool is_worth_trying(const Problem& problem, const MmaConfig& config, const plan::Target& target,
                     Generation generation) {
  constexpr int64_t kFewWarps = 48, kNarrow = 64;  // The first for each multiprocessor
  const Range warps = (problem.tiles(config.rows(), config.columns()) * config.warps()).range();
  const bool may_be_small = warps.min <= kFewWarps * target.multiprocessors;
  if (config.warps_deep > 1) return may_be_small && problem.depth() > 16 * config.warps_deep;
  if (config.strips > 1 && problem.channels() <= 32) return false;
  if (config.slabs * config.strips == 1) return may_be_small || problem.channels() <= kNarrow;
  return warps.max >= 4L * target.multiprocessors &&
         (generation != Generation::Hopper || problem.channels() <= kNarrow);
}

void add_mma_tactics(std::vector<Tactic>& tactics, const Problem& problem, const plan::Target& target,
                     Generation generation) {
  using Configs = std::span<const MmaConfig>;
  for (MmaConfig config : problem.mean != nullptr ? Configs(kMeanConfigs) : Configs(kMmaConfigs)) {
    if (!is_worth_trying(problem, config, target, generation)) continue;
    const int turns = whole_parts(problem.depth(), 32L * config.warps_deep);
    const int most_registers = std::min(248, 4 * kLaneRegisters / config.warps());
    config.ahead = std::min(config.ahead, turns);
    while (config.ahead > 1 && registers(problem, config) > most_registers) --config.ahead;
    if (registers(problem, config) > most_registers) continue;

    const int sums_bytes = config.warps_deep > 1 ? 4 * config.warps_deep * config.rows() * config.columns() : 0;
    plan::CudaCall call{
        .blocks = problem.tiles(config.rows(), config.columns()),
        .threads = 32 * config.warps(),
        .shared_bytes = sums_bytes + (problem.mean != nullptr ? config.rows() * config.columns() / 2 : 0)};
    if (call.shared_bytes > target.shared_bytes) continue;
    add_arguments(call, problem);
    const int resident = 4 * kLaneRegisters / config.warps() / registers(problem, config);
    const Cost cost{call.blocks,
                    problem.bytes(),
                    resident,
                    kEnds + kTrip * whole_parts(turns, config.ahead),
                    3.0 * config.rows() * config.columns() * problem.depth() / mma_product_rate(target),
                    tile_bytes(problem, config.rows(), config.columns())};
    const Kernel kernel{"mma_pointwise.cuh",
                        constant_members({{"kWarpsDown", config.warps_down},
                                          {"kWarpsDeep", config.warps_deep},
                                          {"kSlabs", config.slabs},
                                          {"kStrips", config.strips},
                                          {"kAhead", config.ahead},
                                          {"kIsTuring", generation == Generation::Turing ? 1 : 0}}),
                        "",
                        "MmaPointwise<Config, Prologue, Epilogue, Mean>(tensors, sizes)",
                        call.threads,
                        1};
    tactics.push_back({source_of(problem, kernel),
                       {formatted("{}_mma_{}x{}_split{}", problem.mean != nullptr ? "averaging" : "prologue",
                                  config.rows(), config.columns(), config.warps_deep),
                        std::move(call), estimate_of(cost, target.multiprocessors)}});
  }
}

plan::TensorMap map_of(const Rows& rows, const Dim& count, int box_rows) {
  return matrix_map(rows.address, rows.type, count, rows.length, rows.pitch, box_rows, 128);
}

// As many as 64 neighbouring pixels may need.
int gate_rows(const Problem& problem) {
  if (problem.gate() == nullptr) return 0;
  return problem.image_rows.range().min >= 9 || problem.gate()->count.range().max <= 8 ? 8 : 64;
}

struct WgmmaConfig {
  int groups, columns;
  int blocks;  // That fit on one multiprocessor
};

void add_wgmma_tactic(std::vector<Tactic>& tactics, const Problem& problem, const WgmmaConfig& config,
                      const plan::Target& target) {
  constexpr int kMostStages = 8, kOtherRegisters = 60;
  const ConvolutionProblem& product = problem.product.problem;
  const auto [groups, columns, blocks] = config;
  const int rows = 64 * groups, steps = whole_parts(problem.depth(), 64);
  const int needed = columns / 2 + columns * product.residual_size() / 8 + kOtherRegisters +
                     (problem.gate() != nullptr ? 16 : 0) + 16 * problem.input_vectors();
  if (needed > std::min(248, kLaneRegisters / whole_parts(blocks * (4L * groups + 1), 4))) return;
  const int stage_bytes = 128 * (rows + groups * gate_rows(problem) + columns);
  const int other_bytes =
      kBarrierBytes + (problem.mean != nullptr ? 16 * groups * columns : 0) +
      4 * (product.vectors * rounded_up(problem.channels(), columns) + problem.input_vectors() * 64 * steps);
  const int stages = std::min((shared_room(target, blocks) - other_bytes) / stage_bytes, kMostStages);
  if (stages < 3) return;

  const Dim tiles = problem.tiles(rows, columns);
  const Rows& gate = problem.gate() != nullptr ? *problem.gate() : problem.image;
  plan::CudaCall call{.blocks = min(tiles, blocks * target.multiprocessors),
                      .threads = 128 * groups + 32,
                      .shared_bytes = stages * stage_bytes + other_bytes,
                      .arguments = {map_of(problem.image, problem.image.count, 64),
                                    map_of(problem.filter, filter_rows(problem.channels()), columns),
                                    map_of(gate, gate.count, std::max(gate_rows(problem), 8))}};
  add_arguments(call, problem);
  const double multiplies = 128.0 * steps * rows * columns / kProductRate;
  const Cost cost{tiles,      problem.bytes(),
                  blocks,     kEnds + 250.0 * steps + multiplies / groups + 4.0 * columns,
                  multiplies, tile_bytes(problem, rows, columns)};
  const Kernel kernel{
      "wgmma_pointwise.cuh",
      constant_members(
          {{"kGroups", groups}, {"kColumns", columns}, {"kStages", stages}, {"kGateRows", gate_rows(problem)}}) +
          multiply_function("multiply", problem.image.type, columns, LeftOperand::InRegistersByRows),
      "const __grid_constant__ TensorMap image_map, const __grid_constant__ TensorMap filter_map,\n"
      "    const __grid_constant__ TensorMap gate_map, ",
      "extern __shared__ __align__(1024) char shared[];\n"
      "  WgmmaPointwise<Config, Prologue, Epilogue, Mean>(shared, {image_map, filter_map, gate_map}, tensors, sizes)",
      call.threads,
      blocks};
  const auto estimate = [own = estimate_of(cost, target.multiprocessors)](std::span<const int64_t> symbols) {
    return own(symbols) + kTrip / kCyclesPerMicrosecond;
  };
  tactics.push_back(
      {source_of(problem, kernel),
       {formatted("{}_wgmma_{}x{}_blocks{}", problem.mean != nullptr ? "averaging" : "prologue", rows, columns, blocks),
        std::move(call), estimate}});
}

// The widest tiles apply the prologue least often. Narrower ones are for where those would leave multiprocessors idle.
void add_wgmma_tactics(std::vector<Tactic>& tactics, const Problem& problem, const plan::Target& target) {
  if (problem.gate() != nullptr && problem.gate()->type != problem.image.type) return;
  const auto even_width = [&](int most) {
    return 32 * whole_parts(problem.channels(), 32L * whole_parts(problem.channels(), most));
  };
  for (const int columns : std::set{even_width(192), even_width(128), even_width(64), 32}) {
    const Range tiles = problem.tiles(64, columns).range();
    const bool is_wide = columns >= even_width(128), is_narrowest = columns == 32;
    if (!is_wide && tiles.min > 3L * target.multiprocessors) continue;
    if (!is_narrowest && tiles.max < target.multiprocessors / 4) continue;
    add_wgmma_tactic(tactics, problem, {1, columns, 2}, target);
    if (tiles.max <= target.multiprocessors) continue;
    add_wgmma_tactic(tactics, problem, {2, columns, 1}, target);
    if (tiles.max > 2L * target.multiprocessors) add_wgmma_tactic(tactics, problem, {3, columns, 1}, target);
  }
}

std::vector<Tactic> tactics_for(const Problem& problem, const plan::Target& target, Generation generation) {
  std::vector<Tactic> tactics;
  add_mma_tactics(tactics, problem, target, generation);
  if (generation == Generation::Hopper) add_wgmma_tactics(tactics, problem, target);
  return tactics;
}

bool reads(const ConvolutionOperands& product, plan::BufferId buffer) {
  return std::ranges::count(product.stored.operands, buffer, &lower::View::buffer) > 0;
}

}  // namespace

std::vector<Tactic> prologue_tactics(const Prologue& prologue, const ConvolutionOperands& product,
                                     const plan::Target& target, Generation generation) {
  std::optional<Problem> problem = problem_of(product);
  if (!problem || !is_same(prologue.result, product.stored.terms.front().image) ||
      reads(product, prologue.result.address.buffer)) {
    return {};
  }
  problem->prologue = &prologue;
  problem->image = prologue.image;
  problem->image_rows = prologue.image_rows;
  return tactics_for(*problem, target, generation);
}

std::vector<Tactic> averaging_tactics(const ConvolutionOperands& product, const Mean& mean, const plan::Target& target,
                                      Generation generation) {
  std::optional<Problem> problem = problem_of(product);
  const Range pixels = mean.pixels.range();
  Rows all = mean.first_pixels;
  const bool is_dense = all.count == 1 || all.pitch == mean.pixels * mean.pixel_pitch;
  all.count = all.count * mean.pixels;
  all.pitch = mean.pixel_pitch;
  if (!problem || pixels.min < 1 || pixels.max > kMostMeanPixels || !is_dense || !is_same(all, product.stored.result))
    return {};
  if (mean.scalar && mean.scalar->buffer == product.stored.result.buffer) return {};
  problem->mean = &mean;
  problem->image_rows = mean.pixels;
  return tactics_for(*problem, target, generation);
}

}  // namespace trivet::cuda
