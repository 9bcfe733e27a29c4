#include "cuda/tactics/few_rows.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "base/text.h"
#include "cuda/tactics/scalar_source.h"
#include "cuda/tactics/tuned_source.h"

namespace trivet::cuda {
namespace {

constexpr int kTile = 8;       // Rows, and channels
constexpr int kMostRows = 16;  // Each further tile of rows reads the whole filter again.
constexpr int kWarpBytes = 64;

const char* instruction_for(DType image) {
  switch (image) {
    case DType::Float16: return "k16.row.col.f32.f16.f16.f32";
    case DType::BFloat16: return "k16.row.col.f32.bf16.bf16.f32";
    case DType::Float8E4M3FN: return "k32.row.col.f32.e4m3.e4m3.f32";
    case DType::Int8: return "k32.row.col.s32.s8.s8.s32";
    default: return "k32.row.col.s32.u8.s8.s32";
  }
}

// The instruction has 16 rows, of which the last 8 are zeros.
std::string config_struct(const ConvolutionOperands& operands, int depth_bytes, int warps) {
  const DType type = operands.problem.element_type;
  return formatted(
      R"(struct Config {{
  using Sum = {0};
{1}  static __forceinline__ void multiply(Sum (&sums)[4], u32 left0, u32 left1, u32 right0, u32 right1) {{
    asm("mma.sync.aligned.m16n8{2} {{%0, %1, %2, %3}}, {{%4, %8, %5, %8}}, {{%6, %7}}, {{%0, %1, %2, %3}};"
        : "+{3}"(sums[0]), "+{3}"(sums[1]), "+{3}"(sums[2]), "+{3}"(sums[3])
        : "r"(left0), "r"(left1), "r"(right0), "r"(right1), "r"(0));
  }}
}};
)",
      is_float(type) ? "float" : "int",
      constant_members(
          {{"kDepthBytes", depth_bytes}, {"kWarps", warps}, {"kHasConstantFilter", operands.constant_filters ? 1 : 0}}),
      instruction_for(type), is_float(type) ? 'f' : 'r');
}

// The Epilogue, and the kernel.
std::string kernel_source(const lower::StoredProduct& stored, int warps) {
  std::string members, values, prefetches, loads, parameters, arguments;
  for (size_t i = 1; i <= stored.operands.size(); ++i) {
    const DType type = stored.operands[i - 1].type;
    const std::string element = formatted("operand{0}[strides{0}.at(pixel, channel)]", i);
    members += formatted("  const {0}* operand{1};\n  Strides strides{1};\n", element_type(type), i);
    values += formatted("  {} value{};\n", register_type(type), i);
    // All blocks would ask for a scalar's one line, and wait for each other.
    if (stored.operands[i - 1].strides.back() != 0) prefetches += formatted("    prefetch_to_cache(&{});\n", element);
    loads += formatted("    value{} = widen({});\n", i, element);
    parameters += formatted(", const {0}* operand{1}, const Strides strides{1}", element_type(type), i);
    arguments += formatted(", operand{0}, strides{0}", i);
  }
  const auto load = [](const loop::Node& node) {
    return node.integer == 0 ? "sum" : formatted("value{}", node.integer);
  };
  return formatted(R"(struct Epilogue {{
  {0}* result;
  Strides strides;
{1}{2}
  __forceinline__ void prefetch(Pixel pixel, int channel) const {{
{3}  }}
  __forceinline__ void load(Pixel pixel, int channel) {{
{4}  }}
  __forceinline__ void finish(Config::Sum sum, Pixel pixel, int channel) const {{
{5}    store(result[strides.at(pixel, channel)], v{6});
  }}
}};

extern "C" __global__ void __launch_bounds__({7})
{8}(const char* image, const char* filter, const Sizes sizes, {0}* result, const Strides strides{9}) {{
  FewRows<Config>::run(image, filter, sizes, Epilogue{{result, strides{10}}});
}}
)",
                   element_type(stored.result.type), members, values, prefetches, loads,
                   scalar_statements(stored.epilogue, load), stored.epilogue.stores.front().value, 32 * warps,
                   plan::kKernelEntry, parameters, arguments);
}

plan::CudaCall call_of(const ConvolutionOperands& operands, int warps) {
  const ConvolutionProblem& problem = operands.problem;
  const lower::View &image = operands.stored.terms.front().image, &result = operands.stored.result;
  plan::CudaCall call{
      .blocks = ceil_div(problem.pixels, kTile) * ceil_div(problem.channels, kTile),
      .threads = 32 * warps,
      .arguments = {image.address(), plan::Address{operands.stored.terms.front().filter, 0},
                    plan::Int32s{{problem.pixels, problem.channels, result.shape[1], result.shape[2],
                                  row_pitch(image).value() * size_of(image.type), problem.steps * problem.row_bytes}},
                    result.address(), plan::Int32s{result.strides}}};
  for (const lower::View& operand : operands.stored.operands) {
    call.arguments.emplace_back(operand.address());
    call.arguments.emplace_back(plan::Int32s{operand.strides});
  }
  return call;
}

double microseconds(int64_t rows, double channels, int depth_bytes, int warps, const plan::Target& target) {
  constexpr double kLeast = 2500, kTurn = 60;  // In cycles
  if (rows > kMostRows) return std::numeric_limits<double>::infinity();
  const double bytes = std::ceil(static_cast<double>(rows) / kTile) * channels * depth_bytes;
  const double turns = std::ceil(static_cast<double>(depth_bytes) / (kWarpBytes * warps));
  return (kLeast + turns * kTurn + bytes / target.multiprocessors / kMemoryRate) / kCyclesPerMicrosecond;
}

}  // namespace

std::vector<Tactic> few_rows_tactics(const ConvolutionOperands& operands, const plan::Target& target) {
  constexpr int64_t kMostDepthBytes = 1 << 20;
  const ConvolutionProblem& problem = operands.problem;
  std::vector<Tactic> tactics;
  if (!problem.plain_images || operands.stored.terms.size() > 1 || problem.pixels.range().min > kMostRows)
    return tactics;
  if (problem.element_type == DType::Float32 || operands.stored.group_inputs != 0) return tactics;
  // The padding after a row may hold anything.
  const int64_t bytes = operands.stored.terms.front().image.shape[3].value() * size_of(problem.element_type);
  if (bytes % kRowAlignment != 0 || bytes > kMostDepthBytes) return tactics;
  const auto depth_bytes = static_cast<int>(bytes);
  for (const int warps : {4, 8, 16}) {
    if (warps > 4 && depth_bytes <= kWarpBytes * warps / 2) break;
    const auto estimate = [=](std::span<const int64_t> symbols) {
      return microseconds(problem.pixels.evaluate(symbols), static_cast<double>(problem.channels.value()), depth_bytes,
                          warps, target);
    };
    tactics.push_back({"#include \"few_rows.cuh\"\n" + config_struct(operands, depth_bytes, warps) +
                           kernel_source(operands.stored, warps),
                       {formatted("few_rows_warps{}", warps), call_of(operands, warps), estimate}});
  }
  return tactics;
}

}  // namespace trivet::cuda
