// The caller's calibrator and progress monitor, as the native builder calls them.
#pragma once

#include <string>

#include "tensorrt/building/options.h"

namespace trivet::tensorrt {

// Asks the calibrator for its cache at once, and for batches as the build goes.
Calibration calibration_for(const Settings& settings, const Job& job, bool implicit_batch, const Device& device);

// The native phases, one after another, inside one for the whole build. It finishes whichever are still open.
class Phases {
 public:
  explicit Phases(nvinfer1::IProgressMonitor& monitor);
  Phases(const Phases&) = delete;
  Phases& operator=(const Phases&) = delete;
  ~Phases();

  // Both throw if the monitor cancels the build.
  void advance(std::string_view phase, size_t done, size_t total);
  void complete();

 private:
  void complete_step(const char* phase, size_t step);
  void finish_phase();

  nvinfer1::IProgressMonitor& monitor_;
  std::string phase_;  // Empty between two
  size_t done_ = 0, steps_ = 0;
  bool cancelled_ = false;
};

}  // namespace trivet::tensorrt
