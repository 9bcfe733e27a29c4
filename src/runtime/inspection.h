#pragma once

#include "plan/plan.h"
#include "runtime/script_layout.h"
#include "trivet/inspect.h"

namespace trivet::runtime {

EngineInfo inspect(const plan::Plan& plan);

// As Engine::most_activation_bytes.
size_t most_activation_bytes(const plan::Plan& plan, const ScriptLayout& layout, const Profile& profile);

}  // namespace trivet::runtime
