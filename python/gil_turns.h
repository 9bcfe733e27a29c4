// Lets many threads that each need the GIL for a few microseconds pass it on without sleeping.
//
// A thread that finds the GIL taken sleeps, and waking it takes longer than its work does. Once a few sleep, each waits
// for the wakings of all before it, which holds 64 callers of a pool to a quarter of a GPU's rate. So those that return
// from the pool spin until the last one has called it again. This only advises: the GIL is still the lock.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <optional>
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
    while (most_spinners > 0 && !take_turn() && Clock::now() < deadline) {
      const bool may_spin = ++spinners_ <= most_spinners;
      while (may_spin && Clock::now() < std::min(turn_ends_.load(), deadline)) {
      }
      --spinners_;
      if (!may_spin) std::this_thread::sleep_for(longest_turn);
    }
  }

  // A thread that keeps the GIL longer has other work than the pool's.
  static inline std::chrono::microseconds longest_turn{50};
  static inline int most_spinners = static_cast<int>(std::thread::hardware_concurrency()) / 2 - 1;

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kLongestWait{2};

  static bool take_turn() {
    const auto now = Clock::now();
    auto end = turn_ends_.load();
    return now >= end && turn_ends_.compare_exchange_strong(end, now + longest_turn);
  }

  static inline std::atomic<Clock::time_point> turn_ends_;
  static inline std::atomic<int> spinners_ = 0;
  GilReleased released_;
};

}  // namespace trivet
