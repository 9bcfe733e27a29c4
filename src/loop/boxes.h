#pragma once

#include <span>
#include <vector>

#include "loop/program.h"

namespace trivet::loop {

// Padding and concatenation test each point against bounds. This gives programs without symbols that together do the
// same, each in a box of the points where such a test has one answer, and so is gone. There are none if the program has
// a Loop or a Bind, no bound that cuts one variable in two, or more than `most` boxes.
std::vector<Program> split_at_bounds(const Program& program, std::span<const int64_t> symbols, size_t most);

}  // namespace trivet::loop
