#pragma once

#include <filesystem>

#include "flag_table.h"
#include "options.h"
#include "subcommands.h"

namespace trivet::cli {

// Applies the flags to `options`, which holds a subcommand's defaults. The first argument that is no flag goes to
// `operand`, if there is one. Warns of flags that can have no effect beside the others.
Options parse_arguments(Arguments arguments, Options options = {}, std::filesystem::path Options::*operand = nullptr);

}  // namespace trivet::cli
