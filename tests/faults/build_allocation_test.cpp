// Fails calls of operator new while a GPU engine is built, on the fake driver and with the fake NVRTC. A build makes
// too many to fail each, so this takes the first from each call site: a sample, or with TRIVET_CHECK_TACTICS set, all.
#include <atomic>
#include <fstream>
#include <random>

#include "base/thread_pool.h"
#include "builder/timings.h"
#include "cuda/runtime/toolkit_library.h"
#include "faults/failing_heap.h"

namespace trivet::testing {
namespace {

namespace fs = std::filesystem;

const bool kTakesAll = std::getenv("TRIVET_CHECK_TACTICS") != nullptr;

std::vector<int64_t> sample_of(std::vector<int64_t> allocations, size_t count) {
  if (kTakesAll) return allocations;
  std::vector<int64_t> sample;
  std::ranges::sample(allocations, std::back_inserter(sample), count, std::mt19937(1));
  return sample;
}

// For code below the API. The messages are short enough to need no allocation.
template <class Succeeds>
Status status_of(Succeeds succeeds) {
  try {
    return succeeds() ? Status() : Status::failure("wrong result");
  } catch (const std::bad_alloc&) {
    return Status::failure("out of memory");
  }
}

std::string timings_with(const char* problem) {
  return builder::write_timings({{{90, "Fake H100", 132}, {{problem, "a tactic with a long name"}}}});
}

class GpuBuildAllocationFailure : public ::testing::Test {
 protected:
  struct Case {
    fs::path model;
    BuildOptions options;
    size_t samples = 8;
    DeviceOptions device = {.name = "cuda", .cpu_threads = 1};
    bool keeps_kernels = false;  // In their cache, from one trial to the next
  };

  static void SetUpTestSuite() { keep_scratch_folders_in_memory(); }

  void SetUp() override {
    watch_fake_driver();
    unsetenv("TRIVET_CHECK_TACTICS");  // Or each build would time every config.
    for (const char* library : {"TRIVET_CUDA_DRIVER", "TRIVET_CUBLAS_LT", "TRIVET_CUDNN"}) {
      setenv(library, TRIVET_FAKE_DRIVER, 1);
    }
    setenv("TRIVET_NVRTC", TRIVET_FAKE_NVRTC, 1);
    setenv("TRIVET_CACHE_DIR", folder_.path().c_str(), 1);
  }

  // After a failure, the same device must build the same engine from whatever is left in the kernel cache.
  void fail_in_builds(Case c) {
    const Network network = checked(Network::from_onnx_file(c.model));
    c.options.timing_cache_file = timings_;
    c.options.strict_timing_cache = true;
    const auto descriptors = open_descriptors();
    const auto act = [&](const Device& device) { return build(network, device, c.options); };
    const auto make = [&] {
      if (!c.keeps_kernels) fs::remove_all(folder_ / "kernels");
      rewind_timings();
      return checked(Device::open(c.device));
    };
    const std::vector<std::byte> expected = checked(checked(act(make())).serialize());
    AllocationTrials trials(make, act, [&](const Device& device, const Result<Engine>& engine) {
      expect_nothing_left_over();
      EXPECT_EQ(open_descriptors(), descriptors);
      rewind_timings();
      EXPECT_TRUE(checked((engine ? *engine : checked(act(device))).serialize()) == expected);
    });
    const std::vector<int64_t> allocations = sample_of(trials.at_new_call_sites(), c.samples);
    EXPECT_FALSE(allocations.empty());
    for (const int64_t allocation : allocations) {
      trials.fail(allocation);
      if (HasFailure()) return;
    }
  }

  void rewind_timings() const {
    of_fake_driver<void()>("fake_forget_calls")();
    std::ofstream(timings_) << timings_with("old");
  }

  void expect_nothing_left_over() const {
    EXPECT_STREQ(of_fake_driver<const char*()>("fake_faults")(), "");
    EXPECT_EQ(of_library<int64_t()>(TRIVET_FAKE_NVRTC, "fake_live_programs")(), 0);
    EXPECT_GT(checked(TimingCache::load(timings_, {.strict = true})).size(), 0);
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder_.path())) {
      EXPECT_NE(entry.path().extension(), ".tmp");
    }
  }

  const ScratchFolder folder_;
  const fs::path timings_ = folder_ / "timings";
};

TEST_F(GpuBuildAllocationFailure, InTuningAndRehearsing) {
  fail_in_builds({stored("pools.onnx"), {.precision = Precision::FP16, .dump_kernels = folder_ / "sources"}, 16});
}

TEST_F(GpuBuildAllocationFailure, WithCachedKernels) {
  fail_in_builds({.model = stored("pools.onnx"), .keeps_kernels = true});
}

TEST_F(GpuBuildAllocationFailure, ForAGpuThatIsOnlyATarget) {
  fail_in_builds({.model = stored("pools.onnx"), .device = {.cpu_threads = 1, .target = "sm_90"}});
}

TEST_F(GpuBuildAllocationFailure, OnSeveralThreads) {
  fail_in_builds({.model = stored("pools.onnx"), .device = {.name = "cuda", .cpu_threads = 3}});
}

TEST_F(GpuBuildAllocationFailure, InCalibrating) {
  const ScratchFolder samples;
  fs::copy(stored("pools.0.npz"), samples.path());
  BuildOptions options{.precision = Precision::INT8, .max_error = 1};
  options.calibration.data = {samples.path()};
  options.calibration.method = CalibrationMethod::MinMax;
  fail_in_builds({stored("pools.onnx"), options, 4});
}

TEST_F(GpuBuildAllocationFailure, OfAQuantizedModel) { fail_in_builds({stored("quantized.onnx"), {}, 4}); }

TEST_F(GpuBuildAllocationFailure, OfAttentionAtSeveralSizes) {
  const Profile profile{{{"q", {{1, 2, 1, 4}, {1, 2, 8, 4}, {1, 2, 256, 4}}}, {"mask", {{1, 3}, {8, 3}, {256, 3}}}}};
  fail_in_builds({stored("attention.onnx"), {.precision = Precision::FP16, .profiles = {profile}}, 4});
}

TEST_F(GpuBuildAllocationFailure, OfAPortableEngineWithBranchesAndLoops) {
  const Profile profile{.shapes = {{"x", {{3}, {4}, {9}}}}, .values = {{"size", {{1}, {2}, {5}}}}};
  fail_in_builds({stored("control.onnx"), {.profiles = {profile}, .portable = true}, 4});
}

// A stem and its pool, a 1x1 and a depthwise convolution, a global pool and a linear layer.
TEST_F(GpuBuildAllocationFailure, WhereJointKernelsAndLibrariesCompete) {
  const int64_t largest_batch = kTakesAll ? 2 : 1;  // A size that varies makes the build several times as long.
  const BuildOptions options{.precision = Precision::FP16,
                             .shapes = {{"x", {{1, 3, 32, 32}, {1, 3, 32, 32}, {largest_batch, 3, 32, 32}}}},
                             .cublas_lt = true,
                             .cudnn = true};
  fail_in_builds({fs::path(TRIVET_STORED_ENGINES).parent_path() / "joints.onnx", options, 2});
}

// The parts of a build that are small enough for each of their allocations to fail.

TEST_F(GpuBuildAllocationFailure, InReadingAndSavingATimingCache) {
  std::ofstream(folder_ / "other") << timings_with("new");
  const fs::path other = folder_ / "other";
  fail_each_allocation(
      [&] {
        rewind_timings();
        return timings_;
      },
      [&](const fs::path& file) {
        const Result<TimingCache> cache = TimingCache::load(other);
        return cache ? cache->save(file) : Status::failure(cache.message());
      },
      [&](const fs::path& file, const Status& status) {
        EXPECT_EQ(checked(TimingCache::load(file, {.strict = true})).size(), status ? 2 : 1);
        EXPECT_EQ(folder_.entries(), 2);
      });
}

TEST_F(GpuBuildAllocationFailure, InLookingForALibraryInAWheel) {
  const fs::path wheel = folder_ / "lib/python3.12/site-packages/nvidia/wheel/lib";
  fs::create_directories(wheel);
  fs::create_symlink(TRIVET_FAKE_NVRTC, wheel / "libfake.so.1");
  setenv("VIRTUAL_ENV", folder_.path().c_str(), 1);
  const cuda::ToolkitLibrary library{.stem = "libfake", .wheel_folder = "wheel", .own_version = 1};
  const auto descriptors = open_descriptors();
  fail_each_allocation(
      [&] { return library; },
      [](const auto& wanted) { return status_of([&] { return open_toolkit_library(wanted) != nullptr; }); },
      [&](const auto&, const Status&) { EXPECT_EQ(open_descriptors(), descriptors); });
}

TEST_F(GpuBuildAllocationFailure, InStartingThreads) {
  constexpr int kTasks = 8;
  const auto run_tasks = [](const std::unique_ptr<ThreadPool>& pool) {
    return status_of([&] {
      std::atomic<int> done = 0;
      pool->parallel_for(kTasks, [&](int64_t, int) { ++done; });
      return done == kTasks;
    });
  };
  fail_each_allocation([] { return std::make_unique<ThreadPool>(5); }, run_tasks,
                       [&](const std::unique_ptr<ThreadPool>& pool, const Status&) { EXPECT_TRUE(run_tasks(pool)); });
}

}  // namespace
}  // namespace trivet::testing
