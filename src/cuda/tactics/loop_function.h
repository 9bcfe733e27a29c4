// A loop program as a function that a tuned kernel calls.
#pragma once

#include <string_view>
#include <vector>

#include "cuda/tactics/loop_forms.h"
#include "plan/plan.h"

namespace trivet::cuda {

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
