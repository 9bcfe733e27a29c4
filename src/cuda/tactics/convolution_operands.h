// Puts a product's operands in memory as kernels/convolution.cuh reads them.
#pragma once

#include <vector>

#include "cuda/tactics/convolution_source.h"
#include "cuda/tactics/hopper.h"
#include "lower/backend.h"

namespace trivet::cuda {

struct ConvolutionOperands {
  ConvolutionProblem problem;
  lower::StoredProduct stored;  // Its terms' padding is constant, and within the copy engine's reach.
  std::vector<OperandRole> roles;
  bool constant_filters = true;
  std::array<Dim, 2> filter_counts{1, 1};  // Along the first two axes of a batch
};

// Whether the copy engine can slide its windows, after store_operands has rearranged them, and it is worth a tile.
bool is_within_reach(const lower::Product& product);

// Whether each result reads just its own pixel, and the pixels are evenly spaced.
bool is_plain_matrix(const lower::StoredProduct::Term& term);

ConvolutionOperands store_operands(const lower::Product& product, const lower::View& result,
                                   lower::StepBuilder& builder);

// A packed filter is a matrix with a row for each output channel, and for each tap whole blocks of input channels.
Dim channel_blocks(const lower::View& image, int row_bytes);
Dim step_count(const lower::View& image, std::span<const graph::WindowAxis, 2> window, int row_bytes);
Dim filter_rows(const Dim& channels);

}  // namespace trivet::cuda
