// An engine's shapes are those in memory. But as in trtexec, flags and printed results have the model's, whatever the
// format of an input or an output.
#pragma once

#include <span>
#include <vector>

#include "bindings.h"

namespace trivet::cli {

Dims shape_in_model(const Engine& engine, const TensorInfo& port, const Dims& in_memory);
Dims shape_in_memory(const Engine& engine, const TensorInfo& port, const Dims& in_model);

// With their host memory row-major in the model's shapes, and so without padding.
std::vector<Binding> in_model_order(const Engine& engine, std::span<const Binding> outputs);

}  // namespace trivet::cli
