#pragma once

#include <set>

#include "loop/program.h"

namespace trivet::loop {

// A row is the points that differ only in the innermost variable. These are the Loops that have a turn for each of
// them, and give all the same result, as a norm's mean does. None lies in a Loop of another kind.
std::set<ValueId> row_reductions(const Program& program);

}  // namespace trivet::loop
