#pragma once

#include <string>

#include "lower/backend.h"

namespace trivet::cuda {

// One config of a tuned kernel, for one step.
struct Tactic {
  std::string source;
  lower::Candidate candidate;  // Its call has no kernel yet.
};

}  // namespace trivet::cuda
