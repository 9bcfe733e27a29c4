#pragma once

#include <span>
#include <string_view>

namespace trivet::cli {

// `trivet shim`, given what follows that: offers this installation under TensorRT's names.
void shim(std::span<const std::string_view> arguments);

}  // namespace trivet::cli
