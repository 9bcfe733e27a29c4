// Filters as the CPU's kernels read them; see cpu/runtime/product_call.h.
#pragma once

#include "cpu/runtime/product_call.h"
#include "lower/backend.h"

namespace trivet::cpu {

plan::BufferId pack_filter(Kernel kernel, const lower::Product& product, lower::StepBuilder& builder);

// Where that puts a batch's filters: the distances from image to image, and from line to line.
std::array<Dim, 2> batch_pitches(graph::Value filters);

}  // namespace trivet::cpu
