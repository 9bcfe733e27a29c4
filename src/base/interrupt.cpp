#include "base/interrupt.h"

#include <utility>

#include "trivet/interrupt.h"

namespace trivet {
namespace {

thread_local InterruptCheck* innermost = nullptr;

}  // namespace

InterruptCheck::InterruptCheck(std::function<bool()> wants_to_stop)
    : wants_to_stop_(std::move(wants_to_stop)), outer_(std::exchange(innermost, this)) {}

InterruptCheck::~InterruptCheck() { innermost = outer_; }

void stop_if_interrupted() {
  using Clock = std::chrono::steady_clock;
  InterruptCheck* const check = innermost;
  if (check == nullptr || !check->wants_to_stop_) return;
  if (!check->stops_ && Clock::now() >= check->next_question_) {
    check->stops_ = check->wants_to_stop_();
    // The question may take a while: Python's must wait for the GIL.
    check->next_question_ = Clock::now() + std::chrono::milliseconds(50);
  }
  if (check->stops_) throw Interrupted();
}

}  // namespace trivet
