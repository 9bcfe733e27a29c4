// Which tuned kernels a GPU gets.
#pragma once

#include "plan/plan.h"

namespace trivet::cuda {

enum class Generation : uint8_t {
  Turing,  // mma.sync of FP16 and INT8
  Ampere,  // mma.sync and cp.async: every later GPU but Hopper, known or not
  Hopper,  // wgmma and the copy engine
};

// TRIVET_CUDA_KERNELS may ask for an older one than the GPU's own. It throws for a GPU that is older than all.
Generation generation_of(const plan::Target& target);

// FP32 means TF32. For FP8, ask has_fp8 too.
bool has_tensor_cores(Generation generation, DType operands);
bool has_fp8(const plan::Target& target);

// What mma.sync can do, in the units of hopper.h's kProductRate.
double mma_product_rate(const plan::Target& target);

}  // namespace trivet::cuda
