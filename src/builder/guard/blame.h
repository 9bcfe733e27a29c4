// Finds few and cheap layers to raise, in few trials. It knows layers only by their numbers.
#pragma once

#include <functional>
#include <span>
#include <vector>

namespace trivet::builder {

struct Suspect {
  double cost;       // Of raising it, in any unit. It is positive.
  double own_error;  // Squared, and before the network has passed it on. It only guides the search.
};

// Positions among the suspects.
using Group = std::vector<size_t>;

// The squared error, in units of the most that is allowed, with this group low and the other suspects raised.
using Measure = std::function<double(const Group& low)>;

// Those to raise so that `exact` is at most 1, given that raising all does that and raising none does not. `rough` is
// a quicker measure that need only be about proportional.
Group choose_raised(std::span<const Suspect> suspects, const Measure& rough, const Measure& exact);

}  // namespace trivet::builder
