#include "cuda/tactics/pooled_stem.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/text.h"
#include "cuda/tactics/convolution_call.h"
#include "cuda/tactics/scalar_source.h"
#include "cuda/tactics/tuned_source.h"
#include "graph/build.h"
#include "lower/loop_emitter.h"

namespace trivet::cuda {
namespace {

using graph::Value;

constexpr int kWarps = 4, kPiece = 16;
constexpr int64_t kMostFilterRegisters = 128;

// Each of its windows has a pixel, whatever the image's size.
bool is_halving(const graph::WindowAxis& axis, int64_t size) {
  const auto is_below_size = [&](const Dim& pad) {
    return pad.is_constant() && pad.value() >= 0 && pad.value() < size;
  };
  return axis.size == size && axis.stride == 2 && axis.dilation == 1 && is_below_size(axis.pad_before) &&
         is_below_size(axis.pad_after);
}

int64_t line_bytes(const lower::View& cells) { return cells.shape[3].value() * size_of(cells.type); }
int64_t chunks(const lower::StoredProduct::Term& term) {
  return term.window[0].size * ceil_div(line_bytes(term.image), 64).value();
}

// As store_operands leaves an image of few channels: each row of a view whose rows overlap is one line of a window.
bool reads_cells(const lower::StoredProduct::Term& term) {
  return reads_own_column(term) && line_bytes(term.image) % kPiece == 0;
}

bool can_pool(const ConvolutionOperands& product, const StoredPool& pool) {
  const lower::StoredProduct& stored = product.stored;
  const lower::View& between = stored.result;
  if (stored.is_batched || stored.terms.size() != 1 || stored.group_inputs != 0 || !has_only_channel_constants(product))
    return false;
  const loop::Program& epilogue = stored.epilogue;
  const loop::Node& last = epilogue.nodes[vector_store(epilogue, epilogue.stores.front(), 4).value];
  return is_same_image(pool.image, between) && size_of(between.type) <= 2 &&
         size_of(product.problem.element_type) <= 2 && widened(last.type) == DType::Float32 &&
         provably_multiple(between.shape[3], 8) && reads_cells(stored.terms.front()) &&
         16 * chunks(stored.terms.front()) <= kMostFilterRegisters;
}

std::string stem_source(const ConvolutionOperands& product, const StoredPool& pool) {
  const lower::StoredProduct::Term& term = product.stored.terms.front();
  const auto [definition, parameters, vectors, arguments] =
      epilogue_source(product.problem, product.stored.epilogue, product.roles);
  return formatted(R"(#include "pooled_stem.cuh"
struct Config {{
  using Element = {};
  using Sum = {};
{}}};
{}
extern "C" __global__ void __launch_bounds__({})
{}(const uint4* cells, const uint4* filter, void* result, const __grid_constant__ StemGeometry geometry{}) {{
  const StemTensors tensors{{cells, filter, result, {{{}}}}};
  PooledStem<Config, Epilogue>(tensors, geometry).compute({{{}}});
}}
)",
                   element_type(term.image.type), is_float(term.image.type) ? "float" : "int",
                   constant_members({{"kTaps", static_cast<int>(term.window[0].size)},
                                     {"kLineBytes", static_cast<int>(line_bytes(term.image))},
                                     {"kWindow", static_cast<int>(pool.window[0].size)},
                                     {"kWarps", kWarps}}),
                   definition, 32 * kWarps, plan::kKernelEntry, parameters, vectors, arguments);
}

plan::CudaCall stem_call(const ConvolutionOperands& product, const StoredPool& pool, int band_lines) {
  const lower::StoredProduct::Term& term = product.stored.terms.front();
  const Shape &between = pool.image.shape, &pooled = pool.result.shape;
  const Dim spans = ceil_div(pooled[3], 32), strips = ceil_div(pooled[2], pool.window[1].size == 3 ? 7 : 8);
  const Dim bands = ceil_div(pooled[1], band_lines), tasks = pooled[0] * bands * strips * spans;
  const auto pieces = [&](const Dim& elements) { return floor_div(elements, kPiece / size_of(term.image.type)); };
  const Dim filter_line = channel_blocks(term.image, product.problem.row_bytes) * (product.problem.row_bytes / kPiece);
  plan::Int32s geometry{{tasks, spans, strips, bands, band_lines, pooled[3], between[1], between[2], pooled[1],
                         pooled[2], pool.window[0].pad_before, pool.window[1].pad_before, pieces(term.image.strides[0]),
                         pieces(term.image.strides[1]), pieces(term.image.strides[2]),
                         filter_line * term.window[0].size, filter_line}};
  geometry.values.insert(geometry.values.end(), pool.result.strides.begin(), pool.result.strides.end());
  plan::CudaCall call{
      .blocks = ceil_div(tasks, kWarps),
      .threads = 32 * kWarps,
      .shared_bytes = 32 * kWarps * kPiece,
      .arguments = {term.image.address(), plan::Address{term.filter, 0}, pool.result.address(), geometry}};
  add_epilogue_arguments(call, product);
  return call;
}

}  // namespace

bool may_follow_stem(Value pool) {
  const auto& [function, axes] = std::get<graph::Pool>(pool->op);
  const int64_t size = axes[0].size;
  Value source = pool->inputs[0];
  if (function != loop::Op::Max || size < 2 || size > 3 || !is_halving(axes[0], size) || !is_halving(axes[1], size) ||
      size_of(pool->type) > 2 || !provably_less(0, source->shape[2]) || !provably_less(0, source->shape[3])) {
    return false;
  }
  constexpr int kMostSteps = 24;
  for (int step = 0; step < kMostSteps && source->is<graph::Map>(); ++step) {
    source = *std::ranges::min_element(source->inputs, {}, &graph::Node::constant);
  }
  return source->is<graph::Conv>() && provably_less(source->inputs[0]->shape[1] * size_of(source->inputs[0]->type), 32);
}

StoredPool store_pool(Value pool, const lower::View& result, lower::StepBuilder& builder) {
  const std::vector<graph::WindowAxis>& axes = std::get<graph::Pool>(pool->op).axes;
  return {builder.rows(graph::permute(pool->inputs[0], {0, 2, 3, 1})), result, {axes[0], axes[1]}};
}

plan::LoopCall pool_loop(const StoredPool& pool) {
  lower::CallBuilder builder(pool.result.shape);
  const std::vector<Dim> point = builder.point();
  const Shape taps{pool.window[0].size, pool.window[1].size};
  const loop::ValueId largest = builder.reduce(loop::Op::Max, taps, [&](std::span<const Dim> tap) {
    std::vector<Dim> pixel = point;
    for (int axis = 0; axis < 2; ++axis) {
      // In place of padding, the nearest pixel is met twice.
      const Dim position = 2 * point[axis + 1] + tap[axis] - pool.window[axis].pad_before;
      pixel[axis + 1] = min(max(position, 0), pool.image.shape[axis + 1] - 1);
    }
    return builder.load_from(pool.image, pixel);
  });
  builder.store_to(pool.result, point, largest);
  return builder.call();
}

std::function<double(std::span<const int64_t>)> pool_estimate(const StoredPool& pool, const plan::Target& target) {
  const Dim bytes = (element_count(pool.image.shape) + element_count(pool.result.shape)) * size_of(pool.image.type);
  return [bytes, rate = target.multiprocessors * kMemoryRate](std::span<const int64_t> symbols) {
    return (kLaunch + static_cast<double>(bytes.evaluate(symbols)) / rate) / kCyclesPerMicrosecond;
  };
}

std::vector<Tactic> pooled_stem_tactics(const ConvolutionOperands& product, const StoredPool& pool,
                                        const plan::Target& target) {
  if (!can_pool(product, pool)) return {};
  std::vector<Tactic> tactics;
  const double turn = 400.0 + 200.0 * static_cast<double>(chunks(product.stored.terms.front()));  // In cycles
  for (const int band_lines : {1, 2, 4, 8, 14, 28, 56}) {
    plan::CudaCall call = stem_call(product, pool, band_lines);
    const auto microseconds = [=, blocks = call.blocks](std::span<const int64_t> symbols) {
      const double waves = std::ceil(static_cast<double>(blocks.evaluate(symbols)) / (2 * target.multiprocessors));
      return (kLaunch + waves * (band_lines + 2) * turn) / kCyclesPerMicrosecond;
    };
    tactics.push_back(
        {stem_source(product, pool), {formatted("pooled_stem_lines{}", band_lines), std::move(call), microseconds}});
  }
  return tactics;
}

}  // namespace trivet::cuda
