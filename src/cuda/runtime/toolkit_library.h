// Finds the libraries of NVIDIA's toolkit, which Trivet loads only when it needs them. None is ever closed.
#pragma once

#include <filesystem>
#include <string_view>

namespace trivet::cuda {

// A driver runs the code of its own major version and of older ones.
int newest_usable_cuda();

// The newest usable `stem`.so on the loader's path, in the toolkit, or in NVIDIA's wheels, which for CUDA 12 keep it
// in nvidia/`wheel_folder`. Null if there is none.
void* open_toolkit_library(std::string_view stem, std::string_view wheel_folder);

void* open_library_file(const std::filesystem::path& file);

}  // namespace trivet::cuda
