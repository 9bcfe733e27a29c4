#include "base/thread_pool.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/cpu_quota.h"
#include "base/error.h"

namespace trivet {
namespace {

int64_t sum_below(ThreadPool& pool, int64_t count) {
  std::atomic<int64_t> sum = 0;
  pool.parallel_for(count, [&](int64_t index, int /*thread*/) { sum += index; });
  return sum;
}

TEST(ThreadPool, RunsEachIndexOnceAndNeverSharesAThreadNumber) {
  ThreadPool pool(4);
  for (const int count : {0, 1, 2, 3, 5, 64, 1000}) {
    std::vector<std::atomic<int>> visits(count);
    std::vector<std::atomic<int>> users(pool.threads());
    pool.parallel_for(count, [&](int64_t index, int thread) {
      EXPECT_EQ(++users.at(thread), 1);
      ++visits[index];
      --users[thread];
    });
    for (const auto& times : visits) EXPECT_EQ(times, 1);
  }
}

TEST(ThreadPool, WakesSleepingWorkers) {
  ThreadPool pool(3);
  for (int round = 0; round < 3; ++round) {
    std::atomic<int> arrived = 0;
    pool.parallel_for(3, [&](int64_t /*index*/, int /*thread*/) {
      for (++arrived; arrived < 3;) std::this_thread::yield();
    });
    EXPECT_EQ(arrived, 3);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

TEST(ThreadPool, RethrowsAndStaysUsable) {
  ThreadPool pool(3);
  EXPECT_THROW(pool.parallel_for(100, [](int64_t index, int /*thread*/) { fail("task {}", index); }), Error);
  EXPECT_EQ(sum_below(pool, 100), 4950);
}

TEST(ThreadPool, TakesNestedAndConcurrentCalls) {
  ThreadPool pool(3);
  std::atomic<int64_t> total = 0;
  const auto caller = [&] {
    for (int i = 0; i < 50; ++i) pool.parallel_for(4, [&](int64_t, int) { total += sum_below(pool, 10); });
  };
  std::thread other(caller);
  caller();
  other.join();
  EXPECT_EQ(total, 2 * 50 * 4 * 45);
}

TEST(ThreadPool, WorksInAForkedChild) {
  auto pool = std::make_unique<ThreadPool>(3);
  ASSERT_EQ(sum_below(*pool, 100), 4950);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    const bool right = sum_below(*pool, 100) == 4950;
    pool.reset();
    _exit(right ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST(ThreadPool, SharesItsWorkersWithOthersThatWantEveryCore) {
  const auto count_threads = [] { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); };
  const auto before = count_threads();
  std::array<ThreadPool, 4> pools = {ThreadPool(), ThreadPool(), ThreadPool(), ThreadPool()};
  for (ThreadPool& pool : pools) EXPECT_EQ(sum_below(pool, 100), 4950);
  EXPECT_LT(count_threads() - before, allowed_cores());
}

TEST(ThreadPool, UsesNoProcessorTimeWhenIdle) {
  ThreadPool pool(4);
  ASSERT_EQ(sum_below(pool, 100), 4950);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const std::clock_t start = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC / 50);
}

TEST(ThreadPool, RefusesAnAbsurdSize) {
  EXPECT_THROW(ThreadPool(-1), Error);
  EXPECT_THROW(ThreadPool(1'000'000), Error);
}

TEST(AllowedCores, FollowsTheAffinityMask) {
  std::thread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(allowed_cores(), 1);
  }).join();
}

TEST(CpuQuota, IsTheTightestOnTheWayToTheProcessGroup) {
  const std::string v2 = "30 20 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n";
  const struct {
    const char* why;
    std::string mounts, groups;
    std::vector<std::pair<std::string, std::string>> files;
    std::optional<double> cores;
  } cases[] = {
      {"no cgroups", "", "", {}, std::nullopt},
      {"unlimited", v2, "0::/\n", {{"cg/cpu.max", "max 100000"}}, std::nullopt},
      {"a container's own root", v2, "0::/\n", {{"cg/cpu.max", "250000 100000"}}, 2.5},
      {"a tighter parent", v2, "0::/a/b\n", {{"cg/a/cpu.max", "100 100"}, {"cg/a/b/cpu.max", "400 100"}}, 1},
      {"v1, mounted at the process's group",
       "31 20 0:27 /box/7 /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n",
       "5:cpuset:/other\n4:cpu,cpuacct:/box/7\n",
       {{"cg/cpu/cpu.cfs_quota_us", "300000"}, {"cg/cpu/cpu.cfs_period_us", "100000"}},
       3},
      {"v1, unlimited",
       "31 20 0:27 / /cg rw - cgroup cgroup rw,cpu\n",
       "4:cpu:/\n",
       {{"cg/cpu.cfs_quota_us", "-1"}, {"cg/cpu.cfs_period_us", "100000"}},
       std::nullopt},
  };
  const auto root = std::filesystem::temp_directory_path() / formatted("trivet-quota-{}", getpid());
  for (auto c : cases) {
    c.files.insert(c.files.end(), {{"proc/self/mountinfo", c.mounts}, {"proc/self/cgroup", c.groups}});
    for (const auto& [name, text] : c.files) {
      std::filesystem::create_directories((root / name).parent_path());
      std::ofstream(root / name) << text;
    }
    EXPECT_EQ(cpu_quota(root), c.cores) << c.why;
    std::filesystem::remove_all(root);
  }
}

}  // namespace
}  // namespace trivet
