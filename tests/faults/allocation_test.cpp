// Fails each call of operator new in turn, through the whole life of a CPU engine.
#include <cstdlib>
#include <fstream>
#include <new>

#include "trivet/trivet.h"
#include "unit/engine_support.h"

namespace {

constexpr int64_t kNever = -1;

// Only the test's own thread allocates: the device has no others.
struct Heap {
  int64_t until_failure = kNever;  // Allocations
  bool stays_full = false;         // Whether all those after a failure fail too
  bool has_failed = false;
  int64_t blocks = 0;
} heap;

void* allocate(size_t bytes, size_t alignment) noexcept {
  if (heap.until_failure == 0) {
    heap.has_failed = true;
    if (!heap.stays_full) heap.until_failure = kNever;
    return nullptr;
  }
  if (heap.until_failure > 0) --heap.until_failure;
  ++heap.blocks;
  void* memory = nullptr;
  return posix_memalign(&memory, alignment, bytes) == 0 ? memory : nullptr;
}

void* or_throw(void* memory) { return memory != nullptr ? memory : throw std::bad_alloc(); }

void release(void* memory) {
  if (memory != nullptr) --heap.blocks;
  std::free(memory);
}

}  // namespace

void* operator new(size_t bytes) { return or_throw(allocate(bytes, alignof(std::max_align_t))); }
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return allocate(bytes, alignof(std::max_align_t));
}
void* operator new(size_t bytes, std::align_val_t alignment) {
  return or_throw(allocate(bytes, static_cast<size_t>(alignment)));
}
void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { release(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { release(memory); }
void operator delete(void* memory, size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept { release(memory); }

namespace trivet::testing {
namespace {

namespace fs = std::filesystem;

template <class T>
T checked(Result<T> result) {
  if (!result) fail("{}", result.message());
  return *std::move(result);
}

// For n = 0, 1, 2 and so on: makes a subject, and calls `act` on it while its allocation number n fails. That must be
// reported, or do no harm. `check` then gets the subject and the result. In the end all memory must have been freed.
template <class Make, class Act, class Check>
void fail_each_allocation(Make make, Act act, Check check) {
  const auto trial = [&](int64_t allocation, bool stays_full) {
    auto subject = make();
    heap = {.until_failure = allocation, .stays_full = stays_full, .blocks = heap.blocks};
    auto result = act(subject);
    heap.until_failure = kNever;
    if (!result && (!heap.has_failed || result.message().find("out of memory") == std::string::npos)) {
      ADD_FAILURE() << "allocation " << allocation << ": " << result.message();
    }
    check(subject, result);
    return heap.has_failed;
  };
  trial(kNever, false);  // Tables that are made once, and kept, are no leak.
  const int64_t blocks = heap.blocks;
  int64_t allocation = 0;
  for (; trial(allocation, false) && trial(allocation, true); ++allocation) {
    if (heap.blocks != blocks || ::testing::Test::HasFailure()) FAIL() << "leak or error at allocation " << allocation;
  }
  EXPECT_GT(allocation, 0);
}

// Pools, a loop and a convolution, whose filter "w" is packed by a recipe.
class AllocationFailure : public ::testing::Test {
 protected:
  using Values = std::vector<std::byte>;

  Engine loaded(const std::vector<std::byte>& bytes) const { return checked(Engine::deserialize(bytes, cpu_)); }
  Values output_of(Context& context) const { return checked(context.run(inputs_))[0].data; }
  Values output_of(const Engine& engine) const {
    Context context = checked(engine.create_context());
    return output_of(context);
  }

  const fs::path model_ = fs::path(TRIVET_STORED_ENGINES) / "1" / "pools.onnx";
  const std::vector<float> image_ = std::vector<float>(100, 2);
  const std::vector<TensorView> inputs_ = {{"x", DType::Float32, {1, 4, 5, 5}, image_.data()}};
  const Device cpu_ = checked(Device::open({.name = "cpu", .cpu_threads = 1}));
  const Network network_ = checked(Network::from_onnx_file(model_));
  const Engine engine_ = checked(build(network_, cpu_));
  const std::vector<std::byte> saved_ = checked(engine_.serialize());
  const Values expected_ = output_of(engine_);
};

TEST_F(AllocationFailure, InReadingAModel) {
  fail_each_allocation([&] { return model_; }, Network::from_onnx_file,
                       [&](const fs::path&, const Result<Network>& network) {
                         if (!network) return;
                         EXPECT_EQ(checked(checked(build(*network, cpu_)).serialize()), saved_);
                       });
}

TEST_F(AllocationFailure, InABuild) {
  const BuildOptions options;
  fail_each_allocation([&] { return network_; }, [&](const Network& network) { return build(network, cpu_, options); },
                       [&](const Network&, const Result<Engine>& engine) {
                         if (!engine) return;
                         EXPECT_EQ(checked(engine->serialize()), saved_);
                       });
}

TEST_F(AllocationFailure, InASaveLeavesTheOldFileAndNoOther) {
  const ScratchFolder folder;
  const fs::path file = folder / "engine";
  fail_each_allocation(
      [&] {
        std::ofstream(file) << "old";
        return engine_;
      },
      [&](const Engine& engine) { return engine.save(file); },
      [&](const Engine&, const Status& status) {
        EXPECT_EQ(fs::file_size(file), status ? saved_.size() : 3);
        EXPECT_EQ(folder.entries(), 1);
      });
}

TEST_F(AllocationFailure, InALoad) {
  const ScratchFolder folder;
  ASSERT_TRUE(engine_.save(folder / "engine"));
  const auto open_files = [] { return std::distance(fs::directory_iterator("/proc/self/fd"), {}); };
  const auto before = open_files();
  fail_each_allocation([&] { return folder / "engine"; },
                       [&](const fs::path& file) { return Engine::load(file, cpu_); },
                       [&](const fs::path&, const Result<Engine>& engine) {
                         if (!engine) return;
                         EXPECT_EQ(output_of(*engine), expected_);
                       });
  EXPECT_EQ(open_files(), before);
}

TEST_F(AllocationFailure, InRefittingAStrippedEngineLeavesItStripped) {
  const std::vector<std::byte> stripped = checked(engine_.serialize({.strip_weights = true}));
  fail_each_allocation([&] { return loaded(stripped); }, [&](Engine& engine) { return engine.refit(model_); },
                       [&](Engine& engine, const Status& status) {
                         EXPECT_EQ(engine.has_weights(), static_cast<bool>(status));
                         ASSERT_TRUE(status || engine.refit(model_));
                         EXPECT_EQ(output_of(engine), expected_);
                       });
}

TEST_F(AllocationFailure, InARefitLeavesTheOldWeights) {
  const std::vector<float> zeros(24);
  const std::vector<TensorView> weights = {{"w", DType::Float32, {6, 4, 1, 1}, zeros.data()}};
  const auto refit = [&](const Engine& engine) {
    Result<Refitter> refitter = Refitter::create(engine);
    if (!refitter) return Status::failure(refitter.message());
    const Status status = refitter->set(weights);
    return status ? refitter->commit() : status;
  };
  ASSERT_NE(expected_, Values(expected_.size()));
  fail_each_allocation([&] { return loaded(saved_); }, refit,
                       [&](const Engine& engine, const Status& status) {
                         EXPECT_EQ(output_of(engine), status ? Values(expected_.size()) : expected_);
                       });
}

TEST_F(AllocationFailure, InMakingAContext) {
  fail_each_allocation([&] { return engine_; }, [](const Engine& engine) { return engine.create_context(); },
                       [&](const Engine& engine, Result<Context>& context) {
                         EXPECT_EQ(context ? output_of(*context) : output_of(engine), expected_);
                       });
}

TEST_F(AllocationFailure, InARunLeavesAContextThatWorks) {
  fail_each_allocation([&] { return checked(engine_.create_context()); },
                       [&](Context& context) { return context.run(inputs_); },
                       [&](Context& context, const Result<std::vector<Tensor>>& outputs) {
                         EXPECT_TRUE(!outputs || (*outputs)[0].data == expected_);
                         EXPECT_EQ(output_of(context), expected_);
                       });
}

}  // namespace
}  // namespace trivet::testing
