#pragma once

#include <functional>
#include <span>
#include <string>

#include "bindings.h"
#include "shapes.h"
#include "values.h"

namespace trivet::cli {

// Fails if a file is of the wrong size or shape for its input.
void check_input_files(std::span<const TensorInfo> inputs, const ByName<std::string>& files);

// Binds each input, and fills its host memory from its file or its given values. Others get random values that are
// the same in every run, or ones if they are shape tensors.
std::vector<Binding> bind_inputs(const Device& device, Context& context, std::span<const RunInput> inputs,
                                 const ByName<std::string>& files);

// Random integers are seldom valid as tokens or indices, which is no fault of the model. So while `run` throws, they
// become zeros and ones, and then zeros.
void run_on_valid_integers(std::span<const Binding> bindings, std::span<const RunInput> inputs,
                           const ByName<std::string>& files, const std::function<void()>& run);

}  // namespace trivet::cli
