// Puts a product's operands in memory as the tuned kernels read them.
#pragma once

#include <vector>

#include "cuda/tactics/convolution_source.h"
#include "cuda/tactics/hopper.h"
#include "lower/backend.h"

namespace trivet::cuda {

enum class ProductKernel : uint8_t {
  Wgmma,      // kernels/convolution.cuh. The terms' padding becomes constant, and within the copy engine's reach.
  Mma,        // kernels/mma_convolution.cuh. Narrow groups are joined, with zeros between them in the filter.
  Depthwise,  // kernels/depthwise.cuh
};

struct ConvolutionOperands {
  ConvolutionProblem problem;
  lower::StoredProduct stored;
  std::vector<OperandRole> roles;
  bool constant_filters = true;
  std::array<Dim, 2> filter_counts{1, 1};  // Along the first two axes of a batch
};

// Whether the kernel can do the product, after store_operands has rearranged it, and it is worth a tile.
bool is_within_reach(const lower::Product& product, ProductKernel kernel);

// Whether each result reads just its own pixel, and the pixels are evenly spaced.
bool is_plain_matrix(const lower::StoredProduct::Term& term);
// Whether each result reads just its own column of pixels, in one line or in several. An image of cells is read so.
bool reads_own_column(const lower::StoredProduct::Term& term);

// Whether they are the same elements of one buffer, in the same shape.
bool is_same_image(const lower::View& a, const lower::View& b);
// Whether the reader has one term, a plain matrix that is the writer's whole result, perhaps reshaped.
bool reads_rows_of(const ConvolutionOperands& reader, const ConvolutionOperands& writer);

// Whether its filters are constant, and its epilogue reads nothing but constants that are the same for all pixels.
bool has_only_channel_constants(const ConvolutionOperands& operands);

ConvolutionOperands store_operands(const lower::Product& product, ProductKernel kernel, const lower::View& result,
                                   lower::StepBuilder& builder);

// A packed filter is a matrix with a row for each output channel, and for each tap whole blocks of input channels.
Dim channel_blocks(const lower::View& image, int row_bytes);
Dim step_count(const lower::View& image, std::span<const graph::WindowAxis, 2> window, int row_bytes);
Dim filter_rows(const Dim& channels);
// For the depthwise kernel it has a row of this many channels for each tap instead.
Dim depthwise_filter_pitch(const Dim& channels);

}  // namespace trivet::cuda
