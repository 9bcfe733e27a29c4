// A short kernel that is timed alone finds its weights in the cache and has the GPU to itself. In a network it has
// neither, and another tactic is often the better one.
#pragma once

#include <span>
#include <vector>

#include "runtime/device.h"
#include "trivet/types.h"

namespace trivet::builder {

// Steps with one problem, whose variants are the same tactics in the same order.
struct Contest {
  std::vector<size_t> steps;
  size_t winner = 0;                 // Among the variants
  std::vector<double> milliseconds;  // Of the whole plan with each variant, if it was timed
};

// Settles the contests one after another by timing the whole plan, unless it is too slow for such differences to show.
void rehearse(const plan::Plan& plan, std::span<const int64_t> symbols, std::span<Contest> contests,
              runtime::Device& device, const Progress& progress);

}  // namespace trivet::builder
