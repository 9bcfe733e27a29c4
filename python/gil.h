// Scopes with and without the GIL. Python ends a daemon thread that asks for it during shutdown by unwinding its
// stack, and that would abort the process at the first noexcept function. With these, such a thread sleeps instead.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace trivet {

[[noreturn]] inline void sleep_until_exit() {
  while (true) pause();
}

class GilReleased {
 public:
  GilReleased() : state_(PyEval_SaveThread()) {}
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      sleep_until_exit();
    }
  }

 private:
  PyThreadState* state_;
};

// For any thread.
class GilHeld {
 public:
  GilHeld() {
    try {
      state_ = PyGILState_Ensure();
    } catch (...) {
      sleep_until_exit();
    }
  }
  GilHeld(const GilHeld&) = delete;
  GilHeld& operator=(const GilHeld&) = delete;
  ~GilHeld() {
    // If the shutdown began within this scope, then this thread is being ended.
    if (was_running_ && !Py_IsInitialized()) sleep_until_exit();
    PyGILState_Release(state_);
  }

 private:
  bool was_running_ = Py_IsInitialized() != 0;
  PyGILState_STATE state_{};
};

}  // namespace trivet
