#pragma once

#include "subcommands.h"

namespace trivet::cli {

// `trivet tune`: finds the precision, batch and number of streams with the most throughput within a latency.
void tune(Arguments arguments);

}  // namespace trivet::cli
