#include "cuda/tactics/convolution_operands.h"

#include <algorithm>
#include <numeric>

#include "base/dtype.h"
#include "graph/build.h"
#include "graph/indexing.h"

namespace trivet::cuda {
namespace {

using graph::Value;
using graph::WindowAxis;
using Window = std::array<WindowAxis, 2>;

// Limits of a four-dimensional im2col tensor map.
constexpr int64_t kMostStride = 8;
constexpr int64_t kMostCorner = 127;

// A term whose image is in memory.
struct Operand {
  lower::View image;
  Value filter;
  Window window;
};

Value pad_with_zeros(Value x, const std::vector<Dim>& before, const Shape& shape) {
  std::vector<Dim> after;
  for (size_t axis = 0; axis < shape.size(); ++axis) after.push_back(shape[axis] - x->shape[axis] - before[axis]);
  return pad(x, before, after, scalar_like(x, 0));
}

// Rows of a few channels would leave the tensor cores multiplying mostly padding.
bool wants_space_to_depth(const lower::Product::Term& term) {
  const auto& [down, across] = term.window;
  const bool narrow = down.size * across.size > 1 && term.image->shape[3].value() * size_of(term.image->type) < 32;
  const bool no_gaps = down.stride <= down.size && across.stride <= across.size;
  return down.dilation == 1 && across.dilation == 1 && narrow && no_gaps;
}

bool needs_space_to_depth(const lower::Product::Term& term) {
  const auto& [down, across] = term.window;
  return down.dilation == 1 && across.dilation == 1 && std::max(down.stride, across.stride) > kMostStride;
}

// Pads [N, H, W, C] to `height` by `width` cells of one stride each, and makes each cell's pixels its channels.
Value space_to_depth(Value x, const Window& window, const Dim& top, const Dim& left, const Dim& height,
                     const Dim& width) {
  const int64_t down = window[0].stride;
  const int64_t across = window[1].stride;
  const int64_t row = kRowAlignment / size_of(x->type);
  const Dim channels = round_up(x->shape[3], row / std::gcd(row, down * across));
  const Dim& images = x->shape[0];
  x = pad_with_zeros(x, {0, top, left, 0}, {images, height * down, width * across, channels});
  x = permute(reshape(x, {images, height, down, width, across, channels}), {0, 1, 3, 2, 4, 5});
  return reshape(x, {images, height, width, channels * down * across});
}

// The same sums with stride 1 and no padding. A 7x7 stride-2 filter over 3 channels becomes 4x4 over 16, and then 4x1
// over 64: neighbouring cells are adjacent in memory, so a view whose rows overlap reads a row of taps as channels.
Operand store_as_cells(const lower::Product::Term& term, const Shape& result, lower::StepBuilder& builder) {
  const auto& [down, across] = term.window;
  const int64_t taps_down = ceil_div(down.size, down.stride).value();
  const int64_t taps_across = ceil_div(across.size, across.stride).value();
  Operand operand{builder.rows(space_to_depth(term.image, term.window, down.pad_before, across.pad_before,
                                              result[1] + taps_down - 1, result[2] + taps_across - 1)),
                  space_to_depth(term.filter, term.window, 0, 0, taps_down, taps_across),
                  {WindowAxis{taps_down}, WindowAxis{taps_across}}};
  Shape& shape = operand.image.shape;
  if (operand.image.strides[2] == shape[3]) {
    shape = {shape[0], shape[1], result[2], shape[3] * taps_across};
    operand.filter = reshape(operand.filter, {result[3], taps_down, 1, shape[3]});
    operand.window[1].size = 1;
  }
  return operand;
}

bool copy_engine_can_pad(const WindowAxis& axis) {
  const auto near = [](const Dim& corner) { return corner.is_constant() && std::abs(corner.value()) <= kMostCorner; };
  return near(axis.pad_before) && near(axis.pad_after - (axis.span() - 1));
}

bool can_slide(const lower::Product::Term& term) {
  return std::all_of(term.window.begin(), term.window.end(), [&](const WindowAxis& axis) {
    // Cells of a long stride that skips pixels would be mostly zeros.
    if (axis.stride > std::max(kMostStride, axis.size)) return false;
    if (wants_space_to_depth(term) || needs_space_to_depth(term)) return (axis.size - 1) / axis.stride <= kMostCorner;
    return axis.stride <= kMostStride && axis.span() - 1 <= kMostCorner;
  });
}

// A thread keeps a whole line of its window in registers.
bool suits_depthwise_kernel(const lower::Product& product) {
  constexpr int64_t kMostTapsAcross = 32, kLongestStride = 4, kWidestSpan = 1 << 16;
  const lower::Product::Term& term = product.terms.front();
  const auto is_short = [](const WindowAxis& axis) {
    return axis.stride <= kLongestStride && axis.span() <= kWidestSpan;
  };
  return product.groups > 1 && product.shape[3] == product.groups && term.image->shape[3] == product.groups &&
         term.window[1].size <= kMostTapsAcross && std::ranges::all_of(term.window, is_short);
}

Operand store_image(const lower::Product& product, const lower::Product::Term& term, ProductKernel kernel,
                    lower::StepBuilder& builder) {
  const bool by_copy_engine = kernel == ProductKernel::Wgmma;
  if (product.groups == 1 && (wants_space_to_depth(term) || (by_copy_engine && needs_space_to_depth(term))))
    return store_as_cells(term, product.shape, builder);
  if (!by_copy_engine) return {builder.rows(term.image), term.filter, term.window};
  Value image = term.image;
  Window window = term.window;
  // An image that may be empty has no memory to describe, though its padding has sums.
  const bool may_be_empty = !provably_less(0, image->shape[1]) || !provably_less(0, image->shape[2]);
  if (!copy_engine_can_pad(window[0]) || !copy_engine_can_pad(window[1]) || may_be_empty) {
    image = pad(image, {0, window[0].pad_before, window[1].pad_before, 0},
                {0, window[0].pad_after, window[1].pad_after, 0}, scalar_like(image, 0));
    for (WindowAxis& axis : window) axis.pad_before = axis.pad_after = 0;
  }
  return {builder.rows(image), term.filter, window};
}

// Long rows take fewer steps, and short ones less padding.
int choose_row_bytes(const std::vector<Operand>& operands) {
  constexpr int kStepOverhead = 64;  // In bytes of depth
  const auto cost = [&](int row_bytes) {
    int64_t steps = 0;
    for (const Operand& operand : operands) steps += step_count(operand.image, operand.window, row_bytes).range().max;
    return steps * (row_bytes + kStepOverhead);
  };
  return std::min({128, 64, 32}, [&](int a, int b) { return cost(a) < cost(b); });
}

// Within each 32 channels, the row whose sums a thread's accumulators hold as that channel; see finish_tile.
Dim filter_row(const Dim& channel) {
  return floor_div(channel, 32) * 32 + mod(floor_div(channel, 2), 4) * 8 + mod(floor_div(channel, 8), 4) * 2 +
         mod(channel, 2);
}

lower::StoredProduct::Term store_filter(const Operand& operand, const ConvolutionProblem& problem,
                                        lower::StepBuilder& builder) {
  const int row_bytes = problem.row_bytes;
  const int outputs = problem.matrices ? 2 : 0;
  Shape shape = operand.filter->shape;
  shape[outputs] = filter_rows(shape[outputs]);
  shape[3] = channel_blocks(operand.image, row_bytes) * (row_bytes / size_of(operand.image.type));
  const lower::Placement placement = [shape, outputs](std::span<const Dim> index) {
    graph::Index place = graph::broadcast_source(shape, index);
    place[outputs] = filter_row(place[outputs]);
    return dot(place, row_major_strides(shape));
  };
  const Value padded = pad_with_zeros(operand.filter, {0, 0, 0, 0}, shape);
  return {operand.image, builder.pack(padded, element_count(shape), placement), placement, operand.window};
}

// Joins groups until their inputs are whole pieces of 16 bytes, and their outputs whole eights that about fill a strip
// of 32. The filter is a constant, so the weights between one group and another are zero.
lower::StoredProduct::Term store_grouped_filter(const Operand& operand, int64_t groups, lower::StoredProduct& stored,
                                                lower::StepBuilder& builder) {
  const Shape& shape = operand.filter->shape;
  const int64_t inputs = shape[3].value(), outputs = shape[0].value() / groups;
  const int64_t piece = kRowAlignment / size_of(operand.image.type);
  const int64_t fewest = std::lcm(piece / std::gcd(piece, inputs), 8 / std::gcd(8, outputs));
  const int64_t joined = std::min(fewest * std::max<int64_t>(32 / (fewest * outputs), 1), groups);
  stored.group_inputs = joined * inputs;
  stored.group_outputs = joined * outputs;

  const Shape packed{ceil_div(groups, joined), filter_rows(joined * outputs), shape[1], shape[2],
                     round_up(joined * inputs, piece)};
  const lower::Placement placement = [packed, width = joined * outputs](std::span<const Dim> index) {
    return dot(std::array{floor_div(index[0], width), filter_row(mod(index[0], width)), index[1], index[2], index[3]},
               row_major_strides(packed));
  };
  const auto in_own_group = [&](std::span<const Dim> index) {
    return placement(index) + mod(floor_div(index[0], outputs), joined) * inputs;
  };
  return {operand.image, builder.pack(operand.filter, element_count(packed), in_own_group), placement, operand.window};
}

lower::StoredProduct::Term store_depthwise_filter(const Operand& operand, lower::StoredProduct& stored,
                                                  lower::StepBuilder& builder) {
  stored.group_inputs = stored.group_outputs = 1;
  const Shape& shape = operand.filter->shape;
  const Shape packed{shape[1], shape[2], depthwise_filter_pitch(shape[0])};
  const lower::Placement placement = [packed](std::span<const Dim> index) {
    return dot(std::array{index[1], index[2], index[0]}, row_major_strides(packed));
  };
  return {operand.image, builder.pack(operand.filter, element_count(packed), placement), placement, operand.window};
}

lower::View store_vector(Value operand, const Shape& result, lower::StepBuilder& builder) {
  const DType type = is_float(operand->type) ? DType::Float32 : DType::Int32;
  // A tile's slice of it is copied whole.
  const plan::BufferId buffer =
      builder.pack(broadcast(cast(operand, type), {1, 1, 1, result[3]}), round_up(result[3], 32) + kWidestTile,
                   [](std::span<const Dim> index) { return index[3]; });
  return {buffer, type, result, {0, 0, 0, 1}};
}

OperandRole role_of(Value operand, const Shape& result, const ConvolutionProblem& problem,
                    lower::StepBuilder& builder) {
  if (operand->constant) {
    if (element_count(operand->shape) == 1) return OperandRole::Scalar;
    const bool per_channel = element_count(std::span(operand->shape).first(3)) == 1;
    const bool fits = (is_float(operand->type) || operand->type == DType::Int32) && problem.vectors < int{kMostVectors};
    return per_channel && fits ? OperandRole::Vector : OperandRole::Strided;
  }
  if (problem.residual_type || operand->shape != result || size_of(operand->type) > 4) return OperandRole::Strided;
  const lower::View view = builder.view(operand);
  return has_aligned_rows(view, kRowAlignment) && row_pitch(view) ? OperandRole::Residual : OperandRole::Strided;
}

void store_epilogue(const lower::Product& product, ConvolutionOperands& operands, lower::StepBuilder& builder) {
  for (const Value operand : product.operands) {
    const OperandRole role = operands.roles.emplace_back(role_of(operand, product.shape, operands.problem, builder));
    if (role == OperandRole::Vector) {
      ++operands.problem.vectors;
      operands.stored.operands.push_back(store_vector(operand, product.shape, builder));
    } else if (role == OperandRole::Residual) {
      operands.problem.residual_type = operand->type;
      operands.stored.operands.push_back(builder.rows(operand));
    } else {
      builder.view(operand);  // So that it is not stored in its broadcast form
      operands.stored.operands.push_back(builder.view(broadcast(operand, product.shape)));
    }
  }
}

}  // namespace

Dim channel_blocks(const lower::View& image, int row_bytes) {
  return ceil_div(image.shape[3], row_bytes / size_of(image.type));
}

Dim step_count(const lower::View& image, std::span<const WindowAxis, 2> window, int row_bytes) {
  return window[0].size * window[1].size * channel_blocks(image, row_bytes);
}

Dim filter_rows(const Dim& channels) { return round_up(channels, 32); }

Dim depthwise_filter_pitch(const Dim& channels) { return round_up(channels, 64); }

bool is_plain_matrix(const lower::StoredProduct::Term& term) {
  return row_pitch(term.image) && std::all_of(term.window.begin(), term.window.end(), [](const auto& axis) {
           return axis.size == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.pad_after == 0;
         });
}

bool reads_own_column(const lower::StoredProduct::Term& term) {
  const auto is_dense = [](const WindowAxis& axis) {
    return axis.stride == 1 && axis.dilation == 1 && axis.pad_before == 0 && axis.pad_after == 0;
  };
  return std::ranges::all_of(term.window, is_dense) && term.window[1].size == 1;
}

bool is_same_image(const lower::View& a, const lower::View& b) {
  return a.buffer == b.buffer && a.type == b.type && a.offset == b.offset && a.shape == b.shape &&
         a.strides == b.strides;
}

bool reads_rows_of(const ConvolutionOperands& reader, const ConvolutionOperands& writer) {
  const lower::View &image = reader.stored.terms.front().image, &result = writer.stored.result;
  return reader.problem.plain_images && reader.stored.terms.size() == 1 && image.buffer == result.buffer &&
         image.type == result.type && image.offset == result.offset && image.shape[3] == result.shape[3] &&
         reader.problem.pixels == writer.problem.pixels && row_pitch(image) == row_pitch(result);
}

bool has_only_channel_constants(const ConvolutionOperands& operands) {
  return operands.constant_filters && std::ranges::all_of(operands.roles, [](OperandRole role) {
           return role == OperandRole::Scalar || role == OperandRole::Vector;
         });
}

bool is_within_reach(const lower::Product& product, ProductKernel kernel) {
  if (kernel == ProductKernel::Depthwise) return suits_depthwise_kernel(product);
  if (product.groups > 1) return kernel == ProductKernel::Mma && product.terms.front().filter->constant;
  if (!product.is_batched) return kernel == ProductKernel::Mma || std::ranges::all_of(product.terms, can_slide);
  constexpr int64_t kLeastSide = 16;
  const Dim& depth = product.terms.front().image->shape[3];
  return provably_less(0, depth) &&
         std::min({depth.range().max, product.shape[2].range().max, product.shape[3].range().max}) >= kLeastSide;
}

ConvolutionOperands store_operands(const lower::Product& product, ProductKernel kernel, const lower::View& result,
                                   lower::StepBuilder& builder) {
  std::vector<Operand> terms;
  terms.reserve(product.terms.size());
  for (const lower::Product::Term& term : product.terms) terms.push_back(store_image(product, term, kernel, builder));

  ConvolutionOperands operands{
      .problem =
          ConvolutionProblem{.element_type = terms.front().image.type,
                             .result_type = product.type,
                             .row_bytes = kernel == ProductKernel::Wgmma ? choose_row_bytes(terms) : kRowAlignment,
                             .channels = product.shape[3],
                             .pixels = element_count(std::span(product.shape).first(3))},
      .stored = {.epilogue = product.epilogue, .result = result, .is_batched = product.is_batched}};
  ConvolutionProblem& problem = operands.problem;
  if (product.is_batched) {
    problem.matrices = product.shape[0] * product.shape[1];
    problem.matrix_rows = product.shape[2];
    operands.filter_counts = {terms.front().filter->shape[0], terms.front().filter->shape[1]};
  }
  for (const Operand& term : terms) {
    if (kernel == ProductKernel::Depthwise) {
      operands.stored.terms.push_back(store_depthwise_filter(term, operands.stored, builder));
    } else if (product.groups > 1) {
      operands.stored.terms.push_back(store_grouped_filter(term, product.groups, operands.stored, builder));
    } else {
      operands.stored.terms.push_back(store_filter(term, problem, builder));
    }
    problem.plain_images &= !product.is_batched && is_plain_matrix(operands.stored.terms.back());
    operands.constant_filters &= term.filter->constant;
    problem.steps += step_count(term.image, term.window, problem.row_bytes);
  }
  for (const lower::Product::Term& term : product.terms) {
    problem.image_bytes += element_count(term.image->shape) * size_of(problem.element_type);
  }
  store_epilogue(product, operands, builder);
  return operands;
}

}  // namespace trivet::cuda
