// Keeps a loop program inside its buffers, whatever the engine's file says.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "plan/plan.h"

namespace trivet::runtime {

// Nothing if every index is proved to be inside at these symbols, as is usual. Otherwise, a call to run in its place,
// in which each doubtful load has a guard and each doubtful store is clamped. Throws if a store is surely outside.
std::optional<plan::LoopCall> confined(const plan::LoopCall& call, std::span<const plan::Buffer> buffers,
                                       std::span<const int64_t> symbols);

}  // namespace trivet::runtime
