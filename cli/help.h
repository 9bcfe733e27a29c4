#pragma once

#include <string>

namespace trivet::cli {

std::string help_text();

}  // namespace trivet::cli
