// What the tuners of single steps and of joint kernels both ask of their candidates.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

#include "base/text.h"
#include "lower/backend.h"

namespace trivet::builder {

// Null if there is none.
inline const lower::Candidate* find_candidate(std::span<const lower::Candidate> candidates, std::string_view tactic) {
  const auto found = std::ranges::find(candidates, tactic, &lower::Candidate::tactic);
  return found != candidates.end() ? &*found : nullptr;
}

// For a timing cache's key: it changes with their names or their code.
inline std::string version_of(std::span<const lower::Candidate> candidates, const lower::Backend& backend) {
  return backend.code_version(candidates) + join(candidates, ",", [](const auto& each) { return each.tactic; });
}

// Whether the step is open only for a joint's sake, and so has nothing of its own to time or to check.
inline bool is_plain_loop(const lower::Choice& choice) {
  return choice.candidates.size() == 1 && choice.candidates.front().tactic == lower::kLoopTactic;
}

}  // namespace trivet::builder
