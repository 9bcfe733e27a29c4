#pragma once

#include <span>
#include <string_view>

namespace trivet::cli {

// The name that was probably meant, whatever the case of its letters. Empty if none is close.
std::string_view nearest_name(std::string_view typed, std::span<const std::string_view> names);

}  // namespace trivet::cli
