// How a loop program's points are dealt to GPU threads. Every schedule is right for every shape.
#pragma once

#include <optional>
#include <set>
#include <span>

#include "plan/plan.h"

namespace trivet::cuda {

inline constexpr int kWarp = 32;
inline constexpr int64_t kLongestRow = 8192;  // That a team keeps in its registers

struct LoopSchedule {
  int lanes = 1;  // Neighbouring points of the innermost loop that one thread computes; it divides that loop.
  int team = 1;   // Threads that share each outermost reduction; a power of two up to a warp.
  // Whether a team's members are spread over their warp, which puts neighbouring points on neighbouring threads.
  bool spread = false;
  // If not 0, a team has a whole row instead, and each member this many runs of `lanes` points. It then shares only
  // loop::row_reductions, is not spread, and may also be several warps.
  int runs = 0;
  // For a transpose, the outer loop along which its input lies. Neighbouring threads then follow that, in short runs
  // along the result.
  std::optional<int> across;
};

// The one that suits these symbols.
LoopSchedule choose_schedule(const loop::Program& program, std::span<const int64_t> symbols,
                             const plan::Target& target);

// For each outermost reduction, the Loop whose turns a team divides: the longest among those that fold straight into it
// with the same function, as a convolution's channels do into its taps.
std::set<loop::ValueId> shared_loops(const loop::Program& program);

}  // namespace trivet::cuda
