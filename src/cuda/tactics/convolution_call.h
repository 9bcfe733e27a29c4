#pragma once

#include "cuda/tactics/convolution_operands.h"

namespace trivet::cuda {

// The result stands in where the epilogue has no residual.
const lower::View& residual_or_result(const ConvolutionOperands& operands);

// Those of EpilogueSource::parameters. The kernel must read each residual before it writes that result.
void add_epilogue_arguments(plan::CudaCall& call, const ConvolutionOperands& operands);

// The launch of convolution_source's kernel, without the kernel's number. `backwards` is as in its Geometry.
plan::CudaCall convolution_call(const ConvolutionOperands& operands, const ConvolutionConfig& config,
                                const plan::Target& target, bool backwards);

// What follows those for a kernel with a tail.
void add_tail_arguments(plan::CudaCall& call, const ConvolutionOperands& tail, const ConvolutionConfig& config);

}  // namespace trivet::cuda
