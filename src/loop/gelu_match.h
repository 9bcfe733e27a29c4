#pragma once

#include <optional>

#include "loop/program.h"

namespace trivet::loop {

// scale * argument * (1 + erf(slope * argument)) / 2, with a slope from 0.5 to 2.
struct Gelu {
  ValueId argument;
  double slope, scale;
};

// Whether the FP32 node is that, with its constant factors in any order and nothing rounded on the way.
std::optional<Gelu> match_gelu(const Program& program, ValueId id);

}  // namespace trivet::loop
