#include "base/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/error.h"

namespace trivet {
namespace {

using Task = std::function<void(int64_t, int)>;
using namespace std::chrono_literals;

constexpr int kMostThreads = 1024;

// A waiting thread first spins, then offers its core to others, and then sleeps. Waking a sleeper takes longer than a
// small layer does, so the first two stages outlast the gap between the steps of a run.
constexpr auto kSpinTime = 30us;
constexpr auto kYieldTime = 400us;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Lets threads wait for a condition on sequentially consistent atomics.
class Signal {
 public:
  template <class Condition>
  void wait(Condition holds) {
    if (holds()) return;
    const auto start = std::chrono::steady_clock::now();
    for (auto waited = 0ns; waited < kYieldTime; waited = std::chrono::steady_clock::now() - start) {
      if (waited > kSpinTime) std::this_thread::yield();
      for (int i = 0; i < 32; ++i) {
        if (holds()) return;
        relax();
      }
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, holds);
    --sleepers_;
  }

  // Call it after making the condition true.
  void notify() {
    if (sleepers_ == 0) return;
    mutex_.lock();  // A thread that has tested the condition is asleep by the time this succeeds.
    mutex_.unlock();
    changed_.notify_all();
  }

 private:
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

// How many times this process and its ancestors have forked since the first call.
int fork_count() {
  static std::atomic<int> count = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++count; });
  return count;
}

// The worker threads. Each starts on its own share of the indices, which keeps its data in its cache from one call to
// the next, and then takes from the others' shares. So a call never waits for a worker that has no core to start on.
class Crew {
 public:
  explicit Crew(int threads) : shares_(threads) {
    workers_.reserve(threads - 1);
    try {
      for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): those that did start take the other shares.
    }
  }

  ~Crew() {
    stopping_ = true;
    posted_.notify();
    for (std::thread& worker : workers_) worker.join();
  }

  // Threads do not survive a fork.
  bool alive() const { return forks_ == fork_count(); }

  void run(int64_t count, const Task& task) {
    const auto threads = static_cast<int64_t>(shares_.size());
    int64_t next = 0;
    for (int64_t thread = 0; thread < threads; ++thread) {
      shares_[thread].next.store(next, std::memory_order_relaxed);
      next += count / threads + (thread < count % threads ? 1 : 0);
      shares_[thread].end = next;
    }
    task_ = &task;
    failed_.store(false, std::memory_order_relaxed);

    open_job_ = ++jobs_;
    posted_.notify();
    work(0);
    open_job_ = 0;
    left_.wait([this] { return inside_ == 0; });
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  struct alignas(128) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  void serve(int thread) {
    for (uint64_t done = 0;;) {
      uint64_t job = 0;
      posted_.wait([&] { return (job = open_job_) > done || stopping_; });
      if (stopping_) return;
      ++inside_;
      if (open_job_ == job) work(thread);
      done = job;
      if (--inside_ == 0) left_.notify();
    }
  }

  void work(int thread) {
    try {
      for (size_t i = 0; i < shares_.size(); ++i) {
        Share& share = shares_[(thread + i) % shares_.size()];
        while (share.next.load(std::memory_order_relaxed) < share.end && !failed_.load(std::memory_order_relaxed)) {
          const int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
          if (index < share.end) (*task_)(index, thread);
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  alignas(128) std::atomic<uint64_t> open_job_ = 0;  // The job that workers may join, or 0
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> failed_ = false;
  const Task* task_ = nullptr;
  uint64_t jobs_ = 0;
  std::vector<Share> shares_;
  alignas(128) std::atomic<int> inside_ = 0;  // Workers that may be looking at the job
  alignas(128) Signal posted_;
  Signal left_;
  std::exception_ptr error_;
  int forks_ = fork_count();
  std::vector<std::thread> workers_;
};

// Workers, which start when they are first needed, and whether a caller has them.
class Team {
 public:
  explicit Team(int threads) : threads_(threads) {}
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() { abandon_dead_crew(); }

  int threads() const { return threads_; }

  // False if the workers are taken. Whoever had them at a fork does not exist in the child.
  bool try_run(int64_t count, const Task& task) {
    const int generation = fork_count();
    if (taken_in_.exchange(generation) == generation) return false;
    const auto release = [](Team* held) { held->taken_in_ = kFree; };
    const std::unique_ptr<Team, decltype(release)> hold(this);
    abandon_dead_crew();
    if (!crew_) crew_ = std::make_unique<Crew>(threads_);
    crew_->run(count, task);
    return true;
  }

 private:
  static constexpr int kFree = -1;

  // A forked child can neither join its parent's workers nor destroy what they were waiting on.
  void abandon_dead_crew() {
    if (crew_ && !crew_->alive()) std::ignore = crew_.release();
  }

  int threads_;
  std::atomic<int> taken_in_ = kFree;
  std::unique_ptr<Crew> crew_;
};

// Pools that each want every core share their workers, so that several models do not start more than there are cores.
std::shared_ptr<Team> team_for(int threads) {
  if (threads != allowed_cores()) return std::make_shared<Team>(threads);
  static std::mutex mutex;
  static auto& shared = *new std::weak_ptr<Team>;  // Pools may be made while the process ends.
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  const std::lock_guard lock(mutex);
  std::shared_ptr<Team> team = shared.lock();
  if (!team || team->threads() != threads) shared = team = std::make_shared<Team>(threads);
  return team;
}

}  // namespace

struct ThreadPool::State {
  std::shared_ptr<Team> team;
};

ThreadPool::ThreadPool(int threads) : state_(std::make_unique<State>()) {
  if (threads < 0 || threads > kMostThreads) {
    fail("cannot use {} CPU threads: choose from 1 to {}, or 0 for every allowed core", threads, kMostThreads);
  }
  state_->team = team_for(threads == 0 ? std::min(allowed_cores(), kMostThreads) : threads);
}

ThreadPool::~ThreadPool() = default;

int ThreadPool::threads() const { return state_->team->threads(); }

void ThreadPool::parallel_for(int64_t count, const Task& task) {
  // A nested or concurrent caller finds the workers taken, and does its own work.
  if (count > 1 && threads() > 1 && state_->team->try_run(count, task)) return;
  for (int64_t index = 0; index < count; ++index) task(index, 0);
}

}  // namespace trivet
