#pragma once

#include "subcommands.h"

namespace trivet::cli {

// trivet check: fails, saying where, if a tensor of the engine departs from the reference's.
void check_model(Arguments arguments);

}  // namespace trivet::cli
