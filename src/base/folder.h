#pragma once

#include <filesystem>
#include <system_error>
#include <vector>

namespace trivet {

// The paths of what a folder holds, in no order. Use it for std::filesystem::directory_iterator, which in libstdc++
// ends the process if an allocation fails.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder, std::error_code& error);

}  // namespace trivet
