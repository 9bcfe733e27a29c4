// What each step has to do and what a device can do, which together give the least time that the step could take.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "trivet/engine.h"

namespace trivet {

// A step's part in one run. The counts add up over a loop's turns.
struct StepWork {
  size_t turns = 0;       // 0 in a branch that was not taken
  std::string tactic;     // At the sizes of its last turn
  std::string precision;  // Of its product's operands, as StepInfo spells it; empty if it has no product.
  // As the model defines them, so Winograd saves none. A multiply-add is two. Sorts, scans, scatters and plugins
  // count none.
  double operations = 0;
  double bytes = 0;  // Each element that it reads or writes, once
};

// Of the last run that Context::time_steps() timed, for each of Engine::steps().
Result<std::vector<StepWork>> step_work(const Context& context);

struct PeakRates {
  double bytes_per_second = 0;  // Of main memory
  // By StepWork::precision. "float32" is always there, and serves for any that is not.
  std::map<std::string, double> operations_per_second;
};

// A GPU's follow from its clocks and its architecture. A CPU's are measured, which takes a few tenths of a second.
Result<PeakRates> peak_rates(const Device& device);

}  // namespace trivet
