// On a GPU, kernels that need nothing from each other may run side by side.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runtime/arena.h"
#include "runtime/device.h"
#include "runtime/script_layout.h"

namespace trivet::runtime {

// For each kernel that has blocks, in order: the earlier ones that must have ended before it touches any memory. It
// leaves out those that follow from the others. All descend from the first.
using Parents = std::vector<std::vector<size_t>>;

class BranchingSequence : public Sequence {
 public:
  // Before its first run. Without this call, its kernels take turns.
  virtual void follow(Parents parents) = 0;
};

// Those that the segment's steps run at these symbols.
std::vector<const plan::Action*> actions_of(const plan::Plan& plan, const Segment& segment,
                                            std::span<const int64_t> symbols);

struct Schedule {
  ArenaLayout arena;  // Of Segment::local. Kernels that may run side by side share no more of it than they name.
  Parents parents;    // Empty if the steps take turns
};

// `actions` are those of the segment's steps at these symbols. If taking turns fits the `room` that the caller has
// lent for the arena, so does the schedule.
Schedule schedule_of(const plan::Plan& plan, const plan::WriteLimits& limits, const Segment& segment,
                     std::span<const plan::Action* const> actions, std::span<const int64_t> symbols, size_t room = 0);

}  // namespace trivet::runtime
