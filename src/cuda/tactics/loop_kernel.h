// Any loop program as a CUDA kernel.
#pragma once

#include <string>

#include "cuda/tactics/loop_schedule.h"
#include "plan/plan.h"

namespace trivet::cuda {

struct LoopKernel {
  std::string source;
  plan::CudaCall call;  // Without its kernel's number
};

LoopKernel generate_loop_kernel(const plan::LoopCall& call, const LoopSchedule& schedule);

}  // namespace trivet::cuda
