#pragma once

#include "cpu/runtime/step.h"
#include "trivet/roofline.h"

namespace trivet::cpu {

// On all of the processor's threads.
PeakRates measure_peak_rates(Processor& processor);

}  // namespace trivet::cpu
