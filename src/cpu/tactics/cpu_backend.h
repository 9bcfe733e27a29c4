#pragma once

#include <memory>

#include "lower/backend.h"
#include "passes/precision.h"

namespace trivet::cpu {

inline constexpr passes::NarrowKernels kNarrowKernels{.int8 = true, .grouped_int8 = true};

std::unique_ptr<lower::Backend> make_backend();

// Whether this processor multiplies BF16 faster than FP32.
bool has_bfloat16_products();

}  // namespace trivet::cpu
