#pragma once

#include "lower/backend.h"

namespace trivet::cuda {

// Lets cuBLASLt compete for a matrix product of 16-bit floats with constant weights, whose sides are multiples of 8
// and whose epilogue adds at most a bias and a residual. Its own activations differ from ONNX's, in value or for NaN.
void add_cublas_candidates(const lower::Product& product, const lower::StoredProduct& stored,
                           lower::StepBuilder& builder, lower::Choice& choice);

}  // namespace trivet::cuda
