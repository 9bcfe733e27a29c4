#include "cuda/tactics/convolution_call.h"

#include <algorithm>
#include <numeric>

#include "cuda/tactics/tensor_maps.h"

namespace trivet::cuda {
namespace {

using Term = lower::StoredProduct::Term;

// A larger filter would push out of the cache what the kernel needs first.
constexpr int64_t kMostPrefetchedBytes = 12 << 20;

// A row for each pixel.
plan::TensorMap pixel_map(const lower::View& view, const ConvolutionProblem& problem, int box_rows, int box_bytes) {
  if (problem.matrices) return batch_map(view, box_rows, box_bytes);
  return matrix_map(view.address(), view.type, element_count(std::span(view.shape).first(3)), view.shape[3],
                    row_pitch(view).value(), box_rows, box_bytes);
}

plan::TensorMap tile_map(const lower::View& view, const ConvolutionProblem& problem, const ConvolutionConfig& config) {
  return pixel_map(view, problem, config.rows(), std::gcd(128, config.columns * size_of(view.type)));
}

plan::TensorMap im2col_map(const Term& term, int pixels, int row_bytes) {
  const lower::View& image = term.image;
  const int size = size_of(image.type);
  plan::TensorMap map{.address = image.address(),
                      .sizes = {image.shape.rbegin(), image.shape.rend()},
                      .strides = {image.strides[2] * size, image.strides[1] * size, image.strides[0] * size},
                      .box = {row_bytes / size, pixels},
                      .swizzle_bytes = row_bytes};
  // The corners bound where a window's first tap may lie.
  for (const graph::WindowAxis& axis : {term.window[1], term.window[0]}) {
    map.lower_corner.push_back(static_cast<int>(-axis.pad_before.value()));
    map.upper_corner.push_back(static_cast<int>(axis.pad_after.value() - (axis.span() - 1)));
    map.steps.push_back(static_cast<int>(axis.stride));
  }
  return map;
}

plan::TensorMap image_map(const Term& term, const ConvolutionProblem& problem, const ConvolutionConfig& config) {
  const int rows = config.rows() / (config.pairing == Pairing::SameImage ? 2 : 1);
  return for_tensor_cores(problem.matrices || is_plain_matrix(term)
                              ? pixel_map(term.image, problem, rows, problem.row_bytes)
                              : im2col_map(term, rows, problem.row_bytes),
                          problem.element_type);
}

plan::TensorMap filter_map(const Term& term, const ConvolutionOperands& operands, const ConvolutionConfig& config) {
  const ConvolutionProblem& problem = operands.problem;
  const Dim depth =
      step_count(term.image, term.window, problem.row_bytes) * (problem.row_bytes / size_of(problem.element_type));
  const int rows = config.columns / (config.pairing == Pairing::SameFilter ? 2 : 1);
  return for_tensor_cores(matrix_map({term.filter, 0}, problem.element_type,
                                     element_count(operands.filter_counts) * filter_rows(problem.channels), depth,
                                     depth, rows, problem.row_bytes),
                          problem.element_type);
}

// The fields of Geometry, in order.
plan::Int32s geometry(const ConvolutionOperands& operands, const ConvolutionConfig& config, bool backwards) {
  const ConvolutionProblem& problem = operands.problem;
  const Shape& shape = operands.stored.result.shape;
  const Dim width = problem.matrices ? padded_rows(problem, config) : shape[2];
  const Dim rows = filter_rows(problem.channels);
  const auto& [images, lines] = operands.filter_counts;
  plan::Int32s fields{{problem.matrices ? *problem.matrices * width : problem.pixels, problem.channels, shape[1], width,
                       shape[2], images == 1 ? 0 : lines * rows, lines == 1 ? 0 : rows,
                       operands.constant_filters ? 1 : 0, backwards ? 1 : 0}};
  for (size_t which = 0; which < 2; ++which) {
    const bool present = which < operands.stored.terms.size();
    const Term& term = operands.stored.terms[present ? which : 0];
    const auto& [down, across] = term.window;
    const bool plain = problem.matrices || is_plain_matrix(term);
    const Dim steps = step_count(term.image, term.window, problem.row_bytes);
    const Dim filter_bytes = images * lines * rows * steps * problem.row_bytes;
    const bool prefetches = present && operands.constant_filters && filter_bytes.range().max <= kMostPrefetchedBytes;
    fields.values.insert(fields.values.end(),
                         {present ? steps : 0, channel_blocks(term.image, problem.row_bytes), across.size,
                          plain ? 0 : across.stride, plain ? 0 : down.stride, across.pad_before, down.pad_before,
                          across.dilation, down.dilation, prefetches ? filter_bytes : 0});
  }
  return fields;
}

// A block loads a tile of the residual before it stores that tile of the result, and no other block touches it.
bool can_overwrite(const lower::View& residual, const lower::StoredProduct& stored) {
  int readers = 0;
  for (const Term& term : stored.terms) readers += term.image.buffer == residual.buffer ? 1 : 0;
  for (const lower::View& operand : stored.operands) readers += operand.buffer == residual.buffer ? 1 : 0;
  return readers == 1 && size_of(residual.type) == size_of(stored.result.type) &&
         residual.offset == stored.result.offset && row_pitch(residual) == row_pitch(stored.result);
}

}  // namespace

const lower::View& residual_or_result(const ConvolutionOperands& operands) {
  const auto role = std::ranges::find(operands.roles, OperandRole::Residual);
  return role != operands.roles.end() ? operands.stored.operands[role - operands.roles.begin()]
                                      : operands.stored.result;
}

void add_epilogue_arguments(plan::CudaCall& call, const ConvolutionOperands& operands) {
  const lower::StoredProduct& stored = operands.stored;
  for (size_t i = 0; i < operands.roles.size(); ++i) {
    const lower::View& operand = stored.operands[i];
    if (operands.roles[i] != OperandRole::Residual) {
      call.arguments.emplace_back(operand.address());
    } else if (can_overwrite(operand, stored)) {
      call.in_place = {{operand.buffer, stored.result.buffer}};
    }
    if (operands.roles[i] == OperandRole::Strided) call.arguments.emplace_back(plan::Int32s{operand.strides});
  }
}

plan::CudaCall convolution_call(const ConvolutionOperands& operands, const ConvolutionConfig& config,
                                const plan::Target& target, bool backwards) {
  const ConvolutionProblem& problem = operands.problem;
  const lower::StoredProduct& stored = operands.stored;

  // Parameters that this product has no use for repeat a neighbour.
  plan::CudaCall call{.blocks = block_count(problem, config, target),
                      .threads = config.threads(),
                      .cluster = config.cluster(),
                      .shared_bytes = shared_bytes(problem, config),
                      .arguments = {
                          image_map(stored.terms.front(), problem, config),
                          image_map(stored.terms.back(), problem, config),
                          filter_map(stored.terms.front(), operands, config),
                          filter_map(stored.terms.back(), operands, config),
                          tile_map(residual_or_result(operands), problem, config),
                          tile_map(stored.result, problem, config),
                          plan::Address{stored.terms.front().filter, 0},
                          plan::Address{stored.terms.back().filter, 0},
                          geometry(operands, config, backwards),
                      }};
  add_epilogue_arguments(call, operands);
  return call;
}

void add_tail_arguments(plan::CudaCall& call, const ConvolutionOperands& tail, const ConvolutionConfig& config) {
  const ConvolutionProblem& problem = tail.problem;
  const int size = size_of(problem.element_type);
  const Dim depth = problem.steps * (problem.row_bytes / size);
  ConvolutionConfig own = config;
  own.columns = static_cast<int>(filter_rows(problem.channels).value());
  call.arguments.emplace_back(matrix_map({tail.stored.terms.front().filter, 0}, problem.element_type, own.columns,
                                         depth, depth, own.columns, std::gcd(128, config.columns * size)));
  call.arguments.emplace_back(tile_map(tail.stored.result, problem, own));
  add_epilogue_arguments(call, tail);
}

}  // namespace trivet::cuda
