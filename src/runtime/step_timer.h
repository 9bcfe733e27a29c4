#pragma once

#include <memory>
#include <vector>

#include "runtime/device.h"

namespace trivet::runtime {

// Adds up the time that one run spends in each step, by events on its stream.
class StepTimer {
 public:
  static constexpr int kNoStep = -1;

  StepTimer(Device& device, size_t steps) : device_(device), totals_(steps) {}

  void start_run();
  bool has_run() const { return has_run_; }
  // What was queued since the last mark is this step's. Each range of steps starts with a mark of kNoStep.
  void mark(int step, StreamHandle stream);
  // Waits for the run.
  const std::vector<double>& milliseconds();

 private:
  Device& device_;
  std::vector<std::unique_ptr<Event>> events_;
  std::vector<int> marks_;  // A step for each event that is recorded and not yet counted
  std::vector<double> totals_;
  bool has_run_ = false;
};

}  // namespace trivet::runtime
