#pragma once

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

// Refills the inputs that got random integers with zeros and ones. Returns whether there are any.
bool narrow_random_integers(std::span<const Binding> bindings, std::span<const RunInput> inputs,
                            const ByName<std::string>& files);

}  // namespace trivet::cli
