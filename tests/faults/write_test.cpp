// Fails in turn each call that writes a file, in everything that the library saves.
#include <fstream>
#include <map>
#include <set>

#include "base/file.h"
#include "builder/timings.h"
#include "cuda/jit/nvrtc.h"
#include "faults/failing_disk.h"
#include "faults/support.h"

namespace trivet::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::IsSupersetOf;

// Contents, by the path inside a folder.
using Files = std::map<std::string, std::string>;

constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;

Files files_in(const fs::path& folder) {
  Files files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_directory() || entry.path().extension() == ".lock") continue;
    files[entry.path().lexically_relative(folder)] = text_of(map_file(entry.path()));
  }
  return files;
}

Status status_of(const Result<Engine>& engine) { return engine ? Status() : Status::failure(engine.message()); }

class WriteFailure : public ::testing::Test {
 protected:
  enum Report : uint8_t { AsError, AsWarning };
  using Act = std::function<Status(const fs::path& folder)>;

  struct Case {
    std::string name;  // That the message must hold
    Files old;
    Report report = AsError;
    // Of: one that fails once, one that stays broken, and those two without O_TMPFILE. A slow act takes the first only,
    // and is not repeated.
    int kinds_of_disk = 4;
  };

  static void SetUpTestSuite() { keep_scratch_folders_in_memory(); }

  // Calls `act` on a folder of the old files, with each call failing in turn, and then again on a sound disk.
  void fail_each_call(const Case& c, const Act& act) {
    const ScratchFolder sound;
    fill(sound, c.old);
    ASSERT_EQ(act(sound.path()).message(), "");
    const Files expected = files_in(sound.path());
    ASSERT_NE(expected, c.old);
    for (int kind = 0; kind < c.kinds_of_disk; ++kind) {
      DiskFault fault{.turn = 1, .stays_broken = kind % 2 == 1, .has_unnamed_files = kind < 2};
      while (!HasFailure() && trial(c, act, fault, expected)) ++fault.turn;
    }
    EXPECT_THAT(failed_calls_, IsSupersetOf({"open", "write", "close", "rename"}));
  }

  static void fill(const ScratchFolder& folder, const Files& files) {
    for (const auto& [name, text] : files) {
      std::ofstream(folder / name) << text;
      fs::permissions(folder / name, kPrivate);
    }
  }

  // Whether the fault's turn came.
  bool trial(const Case& c, const Act& act, DiskFault fault, const Files& expected) {
    const ScratchFolder folder;
    fill(folder, c.old);
    warnings_.clear();
    const auto descriptors = open_descriptors();
    break_disk(folder.path().c_str(), fault);
    const Status status = act(folder.path());
    const char* const call = mend_disk();
    SCOPED_TRACE(formatted("call {} ({}), stays broken: {}, unnamed files: {}", fault.turn, call ? call : "none",
                           fault.stays_broken, fault.has_unnamed_files));

    EXPECT_EQ(open_descriptors(), descriptors);
    EXPECT_TRUE(c.report == AsError ? warnings_.empty() : static_cast<bool>(status)) << warnings_ << status.message();
    if (const std::string message = c.report == AsError ? status.message() : warnings_; !message.empty()) {
      EXPECT_NE(call, nullptr);
      EXPECT_THAT(message, AllOf(HasSubstr(folder / c.name), HasSubstr("No space left on device")));
      EXPECT_EQ(files_in(folder.path()), c.old);
      if (c.kinds_of_disk > 1) {
        EXPECT_EQ(act(folder.path()).message(), "");
        EXPECT_EQ(files_in(folder.path()), expected);
      }
    } else {
      EXPECT_EQ(files_in(folder.path()), expected);
    }
    for (const auto& [name, text] : c.old) EXPECT_EQ(fs::status(folder / name).permissions(), kPrivate);
    if (call != nullptr) failed_calls_.insert(call);
    return call != nullptr;
  }

  std::set<std::string> failed_calls_;
  std::string warnings_;
  const Logger logger_ = [this](Severity severity, std::string_view text) {
    if (severity == Severity::Warning) warnings_ += text;
  };
  const Device cpu_ = checked(Device::open({.name = "cpu", .cpu_threads = 1, .logger = logger_}));
  const Network network_ = checked(Network::from_onnx_file(stored("pools.onnx")));
};

TEST_F(WriteFailure, InASave) {
  const Engine engine = checked(build(network_, cpu_));
  for (const Files& old : {Files{}, Files{{"engine", "old"}}}) {
    fail_each_call({"engine", old}, [&](const fs::path& folder) { return engine.save(folder / "engine"); });
  }
  EXPECT_THAT(failed_calls_, IsSupersetOf({"fchmod", "fdatasync"}));
}

// The engine still maps the file that it replaces.
TEST_F(WriteFailure, InSavingARefittedEngineOverItsOwnFile) {
  const std::vector<std::byte> stripped = checked(checked(build(network_, cpu_)).serialize({.strip_weights = true}));
  const std::vector<float> image(100, 2);
  const std::vector<TensorView> inputs = {{"x", DType::Float32, {1, 4, 5, 5}, image.data()}};
  const auto output_of = [&](const Engine& engine) {
    return checked(checked(engine.create_context()).run(inputs))[0].data;
  };
  const std::vector<std::byte> expected = output_of(checked(build(network_, cpu_)));
  fail_each_call({"engine", {{"engine", text_of(Bytes(stripped))}}}, [&](const fs::path& folder) {
    Engine engine = checked(Engine::load(folder / "engine", cpu_));
    EXPECT_TRUE(engine.refit(stored("pools.onnx")));
    Status status = engine.save(folder / "engine");
    EXPECT_EQ(output_of(engine), expected);
    return status;
  });
}

TEST_F(WriteFailure, InACalibrationCache) {
  const std::vector<float> image(100, 2);
  fail_each_call({"ranges"}, [&](const fs::path& folder) {
    BuildOptions options = calibrated_on({{"x", DType::Float32, {1, 4, 5, 5}, image.data()}});
    options.calibration.cache_file = folder / "ranges";
    return status_of(build(network_, cpu_, options));
  });
}

TEST_F(WriteFailure, InTheCacheOfPortableEngines) {
  fail_each_call({.name = "engines", .report = AsWarning, .kinds_of_disk = 1}, [&](const fs::path& folder) {
    setenv("TRIVET_CACHE_DIR", folder.c_str(), 1);
    return status_of(Engine::load(stored("control.cuda.engine"), cpu_));
  });
}

TEST_F(WriteFailure, InSavingATimingCache) {
  const auto cache_of = [](const char* problem) {
    return builder::write_timings({{{90, "GPU", 1}, {{problem, "t"}}}});
  };
  const TimingCache cache = checked(TimingCache::deserialize(bytes_of(cache_of("new")).span()));
  for (const Files& old : {Files{}, Files{{"timings", ""}}, Files{{"timings", cache_of("old")}}}) {
    fail_each_call({"timings", old}, [&](const fs::path& folder) { return cache.save(folder / "timings"); });
  }
}

class GpuWriteFailure : public WriteFailure {
 protected:
  void SetUp() override {
    try {
      cuda::Nvrtc();
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  const Network one_kernel_ = checked(Network::from_onnx_file(stored("batches.onnx")));
  const std::map<std::string, ShapeRange> shapes_ = {{"a", {{2, 1, 8}, {2, 1, 8}, {2, 1, 8}}}};
};

TEST_F(GpuWriteFailure, InABuildsTimingCache) {
  const ScratchFolder kernels;
  setenv("TRIVET_CACHE_DIR", kernels.path().c_str(), 1);
  for (const Report report : {AsWarning, AsError}) {
    fail_each_call({.name = "timings", .report = report, .kinds_of_disk = 2}, [&](const fs::path& folder) {
      of_fake_driver<void()>("fake_reset")();  // So that it gives the same times again
      return status_of(build(
          one_kernel_, open_fake_gpu(logger_),
          {.shapes = shapes_, .timing_cache_file = folder / "timings", .strict_timing_cache = report == AsError}));
    });
  }
}

TEST_F(GpuWriteFailure, InTheKernelCache) {
  const Device target = checked(Device::open({.cpu_threads = 1, .logger = logger_, .target = "sm_90"}));
  fail_each_call({.name = "kernels", .report = AsWarning, .kinds_of_disk = 1}, [&](const fs::path& folder) {
    setenv("TRIVET_CACHE_DIR", folder.c_str(), 1);
    return status_of(build(one_kernel_, target, {.shapes = shapes_}));
  });
  EXPECT_TRUE(failed_calls_.contains("mkdir"));
}

}  // namespace
}  // namespace trivet::testing
