// Holds weights, and what recipes make of them, against what a plan's steps assume.
#pragma once

#include <string>

#include "plan/plan.h"

namespace trivet::runtime {

// Throws, naming the weight, if an element is outside the range.
void check_assumption(const plan::Assumption& assumption, DType type, const Bytes& value);

// The same for the new data of a Packed buffer, if the plan assumes anything of it.
void check_packed(const plan::Plan& plan, const plan::Buffer& buffer, const Bytes& data);

// Null if there is none.
const plan::Assumption* find_assumption(const plan::Plan& plan, const std::string& name);

}  // namespace trivet::runtime
