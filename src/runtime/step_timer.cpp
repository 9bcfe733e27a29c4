#include "runtime/step_timer.h"

#include <algorithm>

namespace trivet::runtime {

void StepTimer::start_run() {
  marks_.clear();
  std::ranges::fill(totals_, 0);
  has_run_ = true;
}

void StepTimer::mark(int step, StreamHandle stream) {
  // So that a long loop reuses its events.
  constexpr size_t kMostPending = 4096;
  if (step == kNoStep && marks_.size() >= kMostPending) milliseconds();
  if (events_.size() == marks_.size()) events_.push_back(device_.create_event());
  events_[marks_.size()]->record(stream);
  marks_.push_back(step);
}

const std::vector<double>& StepTimer::milliseconds() {
  if (!marks_.empty()) events_[marks_.size() - 1]->synchronize();
  for (size_t i = 1; i < marks_.size(); ++i) {
    if (marks_[i] != kNoStep) totals_[marks_[i]] += events_[i]->milliseconds_since(*events_[i - 1]);
  }
  marks_.clear();
  return totals_;
}

}  // namespace trivet::runtime
