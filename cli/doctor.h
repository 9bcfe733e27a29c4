#pragma once

#include "subcommands.h"

namespace trivet::cli {

// `trivet doctor`: what this machine offers. Fails if something is broken, but not if it is only absent.
void doctor(Arguments arguments);

}  // namespace trivet::cli
