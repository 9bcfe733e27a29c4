#pragma once

#include "cuda/runtime/gpu.h"
#include "trivet/roofline.h"

namespace trivet::cuda {

// At the GPU's highest clocks, for dense operands.
PeakRates peak_rates(const Gpu& gpu);

}  // namespace trivet::cuda
