// The files of --loadInputs: raw values, a .npy, or an .npz that holds an array under the input's name.
#pragma once

#include <optional>
#include <string>

#include "bindings.h"

namespace trivet::cli {

// Of a NumPy array. A raw file has none, and a pipe is not looked into.
std::optional<Dims> stored_shape(const TensorInfo& input, const std::string& file);

// Fails if the file's size or shape is not the input's.
void check_input_file(const TensorInfo& input, const std::string& file);

void fill_from_file(const Binding& input, const std::string& file);

}  // namespace trivet::cli
