// The mark of a safe engine; see docs/safe.md.
#pragma once

#include "plan/plan.h"

namespace trivet::plan {

// An annotation, since it does not change what the steps do.
inline constexpr const char* kSafeKey = "safe";

inline bool is_safe(const Plan& plan) { return plan.annotations.contains(kSafeKey); }
inline void mark_safe(Plan& plan) { plan.annotations.emplace(kSafeKey, ""); }

// Throws if the plan could not keep what the mark promises.
void check_safe(const Plan& plan);

}  // namespace trivet::plan
