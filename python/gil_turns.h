// Helps many threads that each need the GIL for a few microseconds to pass it on without sleeping.
//
// A thread that finds the GIL taken sleeps, and waking it takes longer than its work does. So a few of those that
// return from a pool spin until the last one has called it again. This only advises: the GIL is still the lock.
#pragma once

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "gil.h"

namespace trivet {

class GilReleasedInTurn {
 public:
  GilReleasedInTurn() { turn_ends_ = Clock::time_point(); }
  GilReleasedInTurn(const GilReleasedInTurn&) = delete;
  GilReleasedInTurn& operator=(const GilReleasedInTurn&) = delete;

  ~GilReleasedInTurn() {
    const auto deadline = Clock::now() + kLongestWait;
    while (most_spinners_ > 0 && !take_turn() && Clock::now() < deadline) {
      const bool may_spin = ++spinners_ <= most_spinners_;
      while (may_spin && Clock::now() < std::min(turn_ends_.load(), deadline)) {
      }
      --spinners_;
      if (!may_spin) std::this_thread::sleep_for(kLongestTurn);
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kLongestWait{2};
  // A thread that keeps the GIL longer has other work than the pool's.
  static constexpr std::chrono::microseconds kLongestTurn{50};
  // None on a small machine, where they would take the core of the thread that they wait for.
  static inline const int most_spinners_ = [] {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? std::min(CPU_COUNT(&cores) / 4, 3) : 0;
  }();

  static bool take_turn() {
    const auto now = Clock::now();
    auto end = turn_ends_.load();
    return now >= end && turn_ends_.compare_exchange_strong(end, now + kLongestTurn);
  }

  static inline std::atomic<Clock::time_point> turn_ends_;
  static inline std::atomic<int> spinners_ = 0;
  GilReleased released_;
};

}  // namespace trivet
