// Fails each call of operator new in turn, through the whole life of a CPU engine, and a GPU engine's from its load on.
#include <fstream>

#include "api/runtime/internals.h"
#include "faults/failing_heap.h"
#include "formats/weight_file.h"
#include "runtime/inspection.h"
#include "runtime/spelling.h"

namespace trivet::testing {
namespace {

namespace fs = std::filesystem;

Status refit_with(const Engine& engine, std::span<const TensorView> weights) {
  Result<Refitter> refitter = Refitter::create(engine);
  if (!refitter) return Status::failure(refitter.message());
  const Status status = refitter->set(weights);
  return status ? refitter->commit() : status;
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

  const fs::path model_ = stored("pools.onnx");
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
  const auto before = open_descriptors();
  fail_each_allocation([&] { return folder / "engine"; },
                       [&](const fs::path& file) { return Engine::load(file, cpu_); },
                       [&](const fs::path&, const Result<Engine>& engine) {
                         if (!engine) return;
                         EXPECT_EQ(output_of(*engine), expected_);
                       });
  EXPECT_EQ(open_descriptors(), before);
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
  const auto refit = [&](const Engine& engine) { return refit_with(engine, weights); };
  ASSERT_NE(expected_, Values(expected_.size()));
  fail_each_allocation([&] { return loaded(saved_); }, refit,
                       [&](const Engine& engine, const Status& status) {
                         EXPECT_EQ(output_of(engine), status ? Values(expected_.size()) : expected_);
                       });
}

TEST_F(AllocationFailure, InARefitThatWarnsOfItsScalesLeavesTheOldWeights) {
  int warnings = 0;
  const Device device = checked(Device::open({.name = "cpu", .cpu_threads = 1, .logger = [&](Severity severity, auto) {
                                                warnings += severity == Severity::Warning;
                                              }}));
  const std::vector<std::byte> saved = checked(checked(build(network_, cpu_, calibrated_on(inputs_))).serialize());
  const std::vector<TensorView> weights = {{"w", DType::Float32, {6, 4, 1, 1}, image_.data()}};
  Engine engine = checked(Engine::deserialize(saved, device));
  fail_each_allocation([&] { return &engine; }, [&](Engine*) { return refit_with(engine, weights); },
                       [&](Engine*, const Status& status) {
                         EXPECT_EQ(checked(engine.serialize()) != saved, static_cast<bool>(status));
                         if (status) engine = checked(Engine::deserialize(saved, device));
                       });
  EXPECT_GT(warnings, 0);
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

TEST_F(AllocationFailure, InDescribingAnEngine) {
  // Its GPU's name is too long for a string to hold in place.
  plan::Plan plan = sample_plan();
  plan.target.name = "NVIDIA H100 80GB HBM3";
  fail_each_allocation(
      [&] { return &plan; },
      [](const plan::Plan* each) { return api::guarded([&] { return runtime::as_json(runtime::inspect(*each)); }); },
      [&](const plan::Plan*, const Result<std::string>& json) {
        EXPECT_TRUE(!json || *json == runtime::as_json(runtime::inspect(plan)));
      });
}

TEST_F(AllocationFailure, InReadingSafetensors) {
  const std::string header = R"({"w": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}})";
  Bytes file = bytes_of(static_cast<char>(header.size()) + std::string(7, '\0') + header + "ab");
  fail_each_allocation(
      [&] { return file; },
      [](const Bytes& bytes) { return api::guarded([&] { return formats::read_safetensors(bytes); }); },
      [](const Bytes&, const auto& tensors) { EXPECT_TRUE(!tensors || text_of(tensors->at(0).read()) == "ab"); });
}

// The fake runs no kernel, so an engine is judged by what it puts in the GPU's memory, and by the fake's own checks.
class GpuAllocationFailure : public ::testing::Test {
 protected:
  void SetUp() override {
    watch_fake_driver();
    gpu_ = open_fake_gpu();
  }

  void TearDown() override {
    gpu_ = {};
    EXPECT_STREQ(of_fake_driver<const char*()>("fake_faults")(), "");
    EXPECT_EQ(held_memory().driver_objects, 0);
  }

  Engine loaded(const char* name = "pools.cuda.engine") const { return checked(Engine::load(stored(name), gpu_)); }

  // Of the GPU's memory while it holds only this engine.
  uint64_t hash_with(const Engine& /*engine*/) const { return memory_hash_(); }

  void expect_to_run(const Engine& engine) const { checked(checked(engine.create_context()).run(image_inputs_)); }

  // The first run launches kernels, the second records a graph, and the third launches that.
  static void fail_each_in_three_runs(const Engine& engine, std::span<const TensorView> inputs) {
    const std::vector<Tensor> expected = checked(checked(engine.create_context()).run(inputs));
    for (int earlier = 0; earlier < 3; ++earlier) {
      SCOPED_TRACE(formatted("after {} runs", earlier));
      fail_each_allocation(
          [&] {
            Context context = checked(engine.create_context());
            for (int run = 0; run < earlier; ++run) checked(context.run(inputs));
            return context;
          },
          [&](Context& context) { return context.run(inputs); },
          [&](Context& context, const Result<std::vector<Tensor>>&) {
            EXPECT_TRUE(std::ranges::equal(checked(context.run(inputs)), expected, {}, &Tensor::shape, &Tensor::shape));
          });
    }
  }

  uint64_t (*const memory_hash_)() = of_fake_driver<uint64_t()>("fake_memory_hash");
  const std::vector<float> values_ = std::vector<float>(100, 2);
  const std::vector<TensorView> image_inputs_ = {{"x", DType::Float32, {1, 4, 5, 5}, values_.data()}};
  Device gpu_;
};

TEST_F(GpuAllocationFailure, InOpeningTheDevice) {
  fail_each_allocation(
      [] { return DeviceOptions{.name = "cuda", .cpu_threads = 1}; }, Device::open,
      [](const DeviceOptions&, const Result<Device>& device) { EXPECT_TRUE(!device || device->create_stream()); });
}

TEST_F(GpuAllocationFailure, InALoad) {
  const uint64_t expected = hash_with(loaded());
  fail_each_allocation([] { return stored("pools.cuda.engine"); },
                       [&](const fs::path& file) { return Engine::load(file, gpu_); },
                       [&](const fs::path&, const Result<Engine>& engine) {
                         if (!engine) return;
                         EXPECT_EQ(hash_with(*engine), expected);
                         expect_to_run(*engine);
                       });
}

// A refit for a GPU makes thousands of allocations, so here and below one engine serves until a refit succeeds.
TEST_F(GpuAllocationFailure, InRefittingAStrippedEngineLeavesItStripped) {
  const fs::path model = stored("pools.onnx");
  const uint64_t expected = hash_with(loaded());
  const std::vector<std::byte> stripped = checked(loaded().serialize({.strip_weights = true}));
  Engine engine = checked(Engine::deserialize(stripped, gpu_));
  fail_each_allocation([&] { return &engine; }, [&](Engine*) { return engine.refit(model); },
                       [&](Engine*, const Status& status) {
                         ASSERT_EQ(engine.has_weights(), static_cast<bool>(status));
                         if (!status) return;
                         EXPECT_EQ(hash_with(engine), expected);
                         expect_to_run(engine);
                         engine = checked(Engine::deserialize(stripped, gpu_));
                       });
}

TEST_F(GpuAllocationFailure, InARefitLeavesTheOldWeights) {
  const std::vector<TensorView> weights = {{"w", DType::Float32, {6, 4, 1, 1}, values_.data()}};
  Engine engine = loaded();
  const uint64_t before = hash_with(engine);
  ASSERT_TRUE(refit_with(engine, weights));
  const uint64_t after = hash_with(engine);
  ASSERT_NE(before, after);
  engine = loaded();
  fail_each_allocation([&] { return &engine; }, [&](Engine*) { return refit_with(engine, weights); },
                       [&](Engine*, const Status& status) {
                         ASSERT_TRUE(engine.has_weights());
                         EXPECT_EQ(hash_with(engine), status ? after : before);
                         if (!status) return;
                         expect_to_run(engine);
                         engine = loaded();
                       });
}

TEST_F(GpuAllocationFailure, InMakingAContext) {
  fail_each_allocation([&] { return loaded(); }, [](const Engine& engine) { return engine.create_context(); },
                       [&](const Engine& engine, Result<Context>& context) {
                         EXPECT_TRUE(!context || context->run(image_inputs_));
                         expect_to_run(engine);
                       });
}

TEST_F(GpuAllocationFailure, InARunLeavesAContextThatWorks) { fail_each_in_three_runs(loaded(), image_inputs_); }

TEST_F(GpuAllocationFailure, InARunWithBranchesAndLoops) {
  of_fake_driver<void(const char*, int64_t)>("fake_set")("kernel_result", 1);  // So the checks of indices pass.
  const int64_t size = 2, at[] = {2, 0};
  const std::vector<TensorView> inputs = {{"x", DType::Float32, {3}, values_.data()},
                                          {"size", DType::Int64, {1}, &size},
                                          {"at", DType::Int64, {2}, at},
                                          {"boxes", DType::Float32, {1, 3, 4}, values_.data()}};
  fail_each_in_three_runs(loaded("control.cuda.engine"), inputs);
}

}  // namespace
}  // namespace trivet::testing
