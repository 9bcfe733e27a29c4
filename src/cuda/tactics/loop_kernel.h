// Any loop program as a CUDA kernel.
#pragma once

#include <string>

#include "cuda/tactics/loop_forms.h"
#include "cuda/tactics/loop_schedule.h"
#include "plan/plan.h"

namespace trivet::cuda {

struct LoopKernel {
  std::string source;
  plan::CudaCall call;  // Without its kernel's number
};

LoopKernel generate_loop_kernel(const plan::LoopCall& call, const LoopSchedule& schedule);

// A struct whose operator()(i0, i1, ..., Element* to) computes `lanes` neighbouring points, which the last variable
// counts, for another kernel. The program has one store and no reduction. An exact quotient branches, which holds up
// the loads after it; the other kind may be wrong in its last two bits.
struct LoopFunction {
  FunctionSource source;
  std::vector<plan::CudaArgument> arguments;  // For its parameters
};

LoopFunction generate_loop_function(std::string_view name, const plan::LoopCall& call, int lanes,
                                    bool may_round_quotients);

}  // namespace trivet::cuda
