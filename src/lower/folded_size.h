#pragma once

#include <span>

#include "plan/plan.h"

namespace trivet::lower {

// A few bytes of a model can stand for constants of any size. This fails if the buffers that a build would compute are
// out of all proportion to those that the model holds.
void check_folded_size(std::span<const plan::Buffer> buffers);

}  // namespace trivet::lower
