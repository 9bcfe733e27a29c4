#pragma once

#include <memory>
#include <vector>

#include "base/thread_pool.h"
#include "lower/backend.h"
#include "passes/precision.h"

namespace trivet::cuda {

struct BackendOptions {
  plan::Target target;
  std::vector<Symbol> symbols;    // Generated kernels are laid out for their optimum values.
  bool allow_tf32 = true;         // Lets FP32 products use the tensor cores.
  passes::Precisions precisions;  // A layer that is named for FP32 or TF32 has its own way.
};

// Kernels compile on `pool`. It needs NVRTC, but no GPU.
std::unique_ptr<lower::Backend> make_backend(BackendOptions options, ThreadPool& pool, const Logger& logger);

passes::NarrowKernels narrow_kernels(const plan::Target& target);

}  // namespace trivet::cuda
