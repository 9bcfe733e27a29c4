// Lets many threads that each need the GIL for a few microseconds pass it on without sleeping.
//
// While any thread sleeps on the GIL, each release of it includes a waking, which takes longer than the work between
// two calls of a pool. That holds 64 callers to a quarter of a GPU's rate. So threads that keep coming straight back to
// the pool take turns: the next few spin, and the rest sleep where waking them holds no one up. This only advises:
// the GIL is still the lock, and no thread waits for its turn longer than kLongestWait.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "gil.h"

namespace trivet {

class GilReleasedInTurn {
 public:
  GilReleasedInTurn() {
    quick_returns_ = Clock::now() - left_at_ < kQuick ? std::min(quick_returns_ + 1, kTrusted) : 0;
    released_.emplace();
    end_turn();
  }
  GilReleasedInTurn(const GilReleasedInTurn&) = delete;
  GilReleasedInTurn& operator=(const GilReleasedInTurn&) = delete;

  ~GilReleasedInTurn() {
    if (quick_returns_ == kTrusted && most_spinners_ > 1) wait_for_turn();
    ++line().asking;
    released_.reset();
    --line().asking;
    left_at_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int kTrusted = 3;
  static constexpr std::chrono::milliseconds kLongestWait{20};
  // A thread that is away for longer has other work, during which it may not even hold the GIL.
  static constexpr std::chrono::microseconds kQuick{100};
  // Too few on a small machine for any turns, since they would take the core of the thread that they wait for.
  static inline const int most_spinners_ = [] {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? std::min(CPU_COUNT(&cores) / 4, 3) : 0;
  }();

  struct Line {
    std::atomic<Clock::time_point> turn_ends;
    std::atomic<int> asking = 0;  // For the GIL, with a turn or without
    std::atomic<int> spinning = 0, sleeping = 0;
    std::mutex mutex;
    std::condition_variable has_moved;
  };

  // Never destroyed, since daemon threads may be in it while the process exits. A forked child starts another, or it
  // would wait for threads that it does not have.
  static Line& line() {
    static Line* current = new Line;
    [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { current = new Line; });
    return *current;
  }

  static void end_turn() {
    line().turn_ends = Clock::time_point();
    wake_one();
  }

  static void wake_one() {
    if (line().sleeping == 0) return;
    line().mutex.lock();  // A thread that has counted itself is asleep by the time this succeeds.
    line().mutex.unlock();
    line().has_moved.notify_one();
  }

  static void wait_for_turn() {
    Line& all = line();
    const auto deadline = Clock::now() + kLongestWait;
    if (all.spinning >= most_spinners_) {
      std::unique_lock lock(all.mutex);
      ++all.sleeping;
      all.has_moved.wait_until(lock, deadline);
      --all.sleeping;
    }
    ++all.spinning;
    const auto start = Clock::now();
    bool has_expired = false;
    for (auto now = start; now < deadline; now = Clock::now()) {
      auto end = all.turn_ends.load();
      if (all.asking == 0 && now >= end && all.turn_ends.compare_exchange_strong(end, now + 3 * kQuick)) {
        has_expired = end != Clock::time_point();
        break;
      }
      if (now - start > kQuick) std::this_thread::yield();                 // The turn's thread may have no core.
      if (now - start > 10 * kQuick) std::this_thread::sleep_for(kQuick);  // Another thread keeps the GIL.
    }
    --all.spinning;
    if (has_expired) wake_one();  // In place of the thread that did not come back
  }

  static inline thread_local Clock::time_point left_at_;
  static inline thread_local int quick_returns_ = 0;
  std::optional<GilReleased> released_;
};

}  // namespace trivet
