// Stopping a build, as for Ctrl-C.
#pragma once

#include <chrono>
#include <functional>

namespace trivet {

// While it exists, builds on this thread ask `wants_to_stop` up to 20 times a second. Once it has said yes, they fail
// with the message "interrupted". Keep it on the stack; an inner one takes the place of an outer one.
class InterruptCheck {
 public:
  explicit InterruptCheck(std::function<bool()> wants_to_stop);
  InterruptCheck(const InterruptCheck&) = delete;
  InterruptCheck& operator=(const InterruptCheck&) = delete;
  ~InterruptCheck();

 private:
  friend void stop_if_interrupted();

  std::function<bool()> wants_to_stop_;
  InterruptCheck* outer_;
  std::chrono::steady_clock::time_point next_question_;
  bool stops_ = false;
};

}  // namespace trivet
