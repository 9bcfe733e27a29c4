// A plan's tensors and steps, as the API describes them.
#pragma once

#include <span>
#include <vector>

#include "plan/plan.h"
#include "trivet/engine.h"

namespace trivet::runtime {

std::vector<TensorInfo> infos_of(const plan::Plan& plan, std::span<const plan::BufferId> ids);

// Of each step, the one that runs at the optimum shapes.
std::vector<const plan::Variant*> likely_variants(const plan::Plan& plan);
// As StepInfo spells it.
std::string_view precision_of(const plan::Plan& plan, const plan::Step& step, const plan::Action& action);
std::vector<StepInfo> step_infos(const plan::Plan& plan);

}  // namespace trivet::runtime
