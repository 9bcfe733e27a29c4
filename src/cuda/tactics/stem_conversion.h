// The loop that makes a stem's cells from a model's input, as the stem's own kernel can run it.
#pragma once

#include <optional>
#include <span>

#include "plan/plan.h"

namespace trivet::cuda {

// Whether it only adds, multiplies and divides, and stores 16-bit floats, so that FP32's last bits cannot matter.
bool is_smooth(const loop::Program& program);

// Nothing unless it is a short loop with no reduction or gather, that fills a dense image of at most 64 bytes for each
// pixel. The result has four axes, and lets the points of a thread share their work on constants:
// - A constant is loaded without a guard, if padding replaces the result wherever that guard fails.
// - A division by it becomes a product with its reciprocal, if the loop is smooth.
std::optional<plan::LoopCall> as_conversion(const plan::LoopCall& call, std::span<const plan::Buffer> buffers);

}  // namespace trivet::cuda
