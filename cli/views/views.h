// The subcommands that read what --exportTimes and --exportProfile wrote, here or in trtexec.
#pragma once

#include <span>
#include <string_view>

namespace trivet::cli {

void show_trace(std::span<const std::string_view> arguments);
void show_profile(std::span<const std::string_view> arguments);

}  // namespace trivet::cli
