// The mma.sync and depthwise kernels, run on the host with stand-ins for a warp's instructions.
#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <set>

#include "base/error.h"
#include "cuda/tactics/cuda_backend.h"
#include "passes/passes.h"
#include "unit/graph_harness.h"
#include "unit/host_library.h"
#include "unit/nvrtc_test.h"
#include "unit/warp_launch.h"

namespace trivet::testing {
namespace {

using graph::Graph;
using graph::Value;

const plan::Target kTuring{DeviceKind::Cuda, "T4", 75, 40, 64 << 10};
const plan::Target kAmpere{DeviceKind::Cuda, "A100", 80, 108, 163 << 10};
const plan::Target kAda{DeviceKind::Cuda, "L4", 89, 58, 99 << 10};
const graph::WindowAxis kThree{3, 1, 1, 1, 1};

// A graph with one tuned step.
struct Case {
  const char* why;
  const char* tactic;  // How the names of its candidates start
  MakeGraph make;
  Precision precision = Precision::FP16;
};

Value with_epilogue(Value y) {
  Graph& g = *y->graph;
  const Value residual = pool(loop::Op::Max, image(g, y->shape, "r"), {kThree, kThree});
  return relu(add(add(y, random_weight(g, "bias", {y->shape[1].value(), 1, 1})), residual));
}

Value levels(Value x, DType type) { return saturate(multiply(x, scalar_like(x, 100)), type); }

Value attend(Graph& g, const Dim& queries, const Dim& keys, int64_t depth, int64_t features) {
  const Value products = matmul(permute(image(g, {1, queries, 2, depth}, "q"), {0, 2, 1, 3}),
                                permute(image(g, {1, 2, keys, depth}, "k"), {0, 1, 3, 2}));
  return matmul(softmax(add(products, image(g, {1, 1, 1, keys}, "mask")), 3), image(g, {1, 2, keys, features}, "v"));
}

std::vector<Case> cases() {
  return {
      {"ragged tiles, and stages that wrap round", "mma",
       [](Graph& g) {
         return with_epilogue(convolve(image(g, {2, 27, 9, 15}), "w", 139, {3, 2, 2, 2, 1}, kThree));
       }},
      {"two terms in TF32", "mma",
       [](Graph& g) {
         const Value x = image(g, {2, 12, 6, 6});
         return add(convolve(x, "a", 20, {3, 2, 1, 1, 1}), convolve(x, "b", 20, {1, 2}));
       },
       Precision::TF32},
      {"a stem", "mma",
       [](Graph& g) {
         return convolve(image(g, {g.add_symbol({"batch", 1, 2, 9}), 3, 13, 16}), "w", 8, {7, 2, 1, 3, 3});
       }},
      {"a matrix product with a gate", "mma",
       [](Graph& g) {
         return multiply(matmul(image(g, {3, 50, 75}), random_weight(g, "w", {75, 12})), image(g, {3, 1, 12}, "gate"));
       },
       Precision::BF16},
      {"a batch whose sizes vary", "mma",
       [](Graph& g) {
         const Dim size = g.add_symbol({"size", 1, 21, 32});
         return matmul(image(g, {2, 1, size, size}), image(g, {1, 2, size, size}, "z"));
       }},
      {"bytes", "mma",
       [](Graph& g) {
         const Value sums = conv(levels(image(g, {1, 21, 5, 5}), DType::UInt8),
                                 levels(random_weight(g, "w", {24, 21, 3, 3}), DType::Int8), {kThree, kThree}, 1);
         return saturate(multiply(cast(sums, DType::Float32), scalar(g, DType::Float32, 1.0 / 1024)), DType::Int8);
       },
       Precision::TF32},
      {"narrow groups, the last of them alone", "mma",
       [](Graph& g) {
         return with_epilogue(convolve(image(g, {1, 36, 5, 6}), "w", 36, kThree, kThree, 9));
       }},
      {"odd groups", "mma",
       [](Graph& g) {
         return convolve(image(g, {1, 30, 4, 4}), "w", 50, kThree, {}, 10);
       }},
      {"wide groups", "mma",
       [](Graph& g) {
         return convolve(image(g, {1, 32, 4, 4}), "w", 80, {}, {}, 2);
       }},
      {"depthwise", "depthwise",
       [](Graph& g) {
         return with_epilogue(convolve(image(g, {2, 19, 9, 10}), "w", 19, kThree, kThree, 19));
       }},
      {"depthwise, strided and dilated", "depthwise",
       [](Graph& g) {
         return convolve(image(g, {1, 6, 17, 23}), "w", 6, {2, 2, 3, 4, 0}, {5, 1, 2, 1, 3}, 6);
       },
       Precision::FP32},
      {"attention", "attention_mma", [](Graph& g) { return attend(g, 70, 139, 20, 27); }},
      {"attention in TF32", "attention_mma",
       [](Graph& g) {
         return attend(g, 5, g.add_symbol({"keys", 1, 43, 60}), 9, 18);
       },
       Precision::TF32},
      {"a wide head", "attention_mma", [](Graph& g) { return attend(g, 3, 19, 300, 270); }},
  };
}

Value biased(Value x, const std::string& name) {
  return add(x, random_weight(*x->graph, name, {x->shape[1].value(), 1, 1}));
}

// The product has a bias, so that padding is not what its epilogue makes of zero.
Case expanded(const char* why, const Dims& shape, int64_t channels, graph::WindowAxis down, graph::WindowAxis across,
              graph::WindowAxis of_product = {}, int64_t projected = 0) {
  return {why, projected > 0 ? "expanded_depthwise_projected" : "expanded_depthwise_rows", [=](Graph& g) {
            const Value x = image(g, to_shape(shape));
            const Value sums = biased(convolve(x, "w", channels, of_product), "a");
            const Value wide = minimum(relu(sums), scalar_like(sums, 0.75));
            const Value y = biased(convolve(wide, "taps", channels, down, across, channels), "b");
            Value last = maximum(y, scalar_like(y, -0.5));
            if (projected > 0) last = biased(convolve(last, "p", projected), "c");
            if (projected == shape[1]) last = add(last, pool(loop::Op::Max, cast(x, DType::Float16), {kThree, kThree}));
            return cast(last, DType::Float16);
          }};
}

std::vector<Case> tensor_core_depthwise_cases() {
  const graph::WindowAxis halving{5, 2, 1, 2, 2}, seven{7, 1, 1, 3, 3};
  return {
      expanded("strips that overlap", {1, 24, 5, 62}, 24, kThree, kThree),
      expanded("four images in a warp, and a stride", {5, 35, 9, 14}, 88, halving, halving),
      expanded("a full strip, and even taps", {5, 16, 4, 8}, 32, {2, 1, 1, 3, 0}, {4, 1, 1, 1, 2}),
      expanded("a stem", {1, 3, 12, 140}, 32, {4, 2, 1, 1, 1}, {3, 2, 1, 1, 1}, {3, 2, 1, 1, 1}),
      expanded("a projection with a residual", {2, 24, 4, 33}, 48, kThree, kThree, {}, 24),
      expanded("a wide projection after a stride", {3, 8, 7, 13}, 96, {3, 2, 1, 1, 1}, {3, 2, 1, 1, 1}, {}, 56),
      {"a block's strips end within an image", "depthwise_toeplitz",
       [=](Graph& g) {
         return cast(biased(convolve(image(g, {4, 24, 6, 35}), "w", 24, seven, seven, 24), "b"), DType::Float16);
       }},
      {"uneven padding", "depthwise_toeplitz",
       [](Graph& g) {
         const Value x = image(g, {1, 8, 5, g.add_symbol({"width", 9, 16, 40})});
         return cast(relu(convolve(x, "w", 8, {2, 1, 1, 3, 4}, {9, 1, 1, 4, 1}, 8)), DType::BFloat16);
       },
       Precision::BF16},
  };
}

// One candidate in its plan.
struct Trial {
  std::string name, source;
  int architecture;
  plan::Plan plan;
  std::vector<double> wanted;
};

class MmaKernels : public NvrtcTest {
 protected:
  std::vector<Trial> trials_of(const Case& c, const plan::Target& target) {
    const std::unique_ptr<Graph> graph = make_graph(c.make);
    const passes::Precisions precisions{.products = c.precision};
    passes::optimize(*graph, {.precisions = precisions, .has_attention_kernel = [](Value) { return true; }}, {});
    const auto backend = cuda::make_backend({target, graph->symbols, precisions}, pool_, {});
    lower::Lowered lowered = lower_with(*graph, backend.get());
    const bool is_joint = std::string_view(c.tactic).starts_with("expanded_depthwise");
    EXPECT_EQ(lowered.open_steps.size() > 1, is_joint) << c.why;
    for (const lower::OpenStep& open : lowered.open_steps)
      lowered.plan.steps[open.step].variants = {{0, "", open.choice.reference}};
    const auto& [step, choice] = lowered.open_steps.at(lowered.open_steps.size() - 1);
    std::vector<plan::Variant>& variants = lowered.plan.steps[step].variants;
    const std::vector<double> wanted = run_plan(lowered.plan);
    EXPECT_LT(relative_error(wanted, run_plainly(c.make)), c.precision == Precision::BF16 ? 1e-2 : 3e-3) << c.why;

    std::vector<Trial> trials;
    for (const lower::Candidate& candidate : is_joint ? choice.with_previous.candidates : choice.candidates) {
      if (std::string_view(c.tactic) == "depthwise_toeplitz" && !candidate.tactic.starts_with(c.tactic)) continue;
      EXPECT_TRUE(candidate.tactic.starts_with(c.tactic)) << c.why << ": " << candidate.tactic;
      EXPECT_LE(std::get<plan::CudaCall>(candidate.action).shared_bytes, target.shared_bytes);
      variants = {{0, candidate.tactic, candidate.action}};
      const std::string source = backend->sources({.steps = {lowered.plan.steps[step]}}).front().text;
      trials.push_back({formatted("{}: {} on sm_{}", c.why, candidate.tactic, target.architecture), source,
                        target.architecture, lowered.plan, wanted});
    }
    return trials;
  }

  // Each case's first and last candidates, and any that no earlier case has; or with TRIVET_CHECK_TACTICS set, all.
  std::vector<Trial> trials_on(const plan::Target& target) {
    std::vector<Trial> trials;
    std::set<std::string> seen;
    for (const Case& c : cases()) {
      const bool is_half = c.precision == Precision::FP16 || std::string_view(c.why) == "bytes";
      if (target.architecture == kTuring.architecture && !is_half) continue;
      std::vector<Trial> all = trials_of(c, target);
      for (Trial& trial : all) {
        const bool is_new = seen.insert(trial.name.substr(std::strlen(c.why))).second;
        if (is_new || &trial == &all.back() || std::getenv("TRIVET_CHECK_TACTICS") != nullptr)
          trials.push_back(std::move(trial));
      }
    }
    return trials;
  }
};

void check_on_the_host(const std::vector<Trial>& trials, const std::vector<std::string>& headers) {
  HostLibrary library;
  for (const Trial& trial : trials) library.add(trial.source);
  library.compile(
      headers,
      "bool start(void* const* a, unsigned b, unsigned t, int s, bool r) { return launch_warps(run, a, b, t, s, r); }");
  bool rising = false;
  for (const Trial& trial : trials) {
    SCOPED_TRACE(trial.name);
    const auto run_kernel = [&](const plan::CudaCall& call, auto buffers, auto symbols) {
      launch(library.launcher_of<Launcher>(trial.source), trial.plan, call, buffers, symbols, rising = !rising);
    };
    EXPECT_LT(relative_error(run_plan(trial.plan, {}, run_kernel), trial.wanted), 1e-3);
  }
}

TEST_F(MmaKernels, MatchTheirReferencesOnTheHost) {
  std::vector<Trial> trials = trials_on(kAmpere);
  std::ranges::move(trials_on(kTuring), std::back_inserter(trials));
  check_on_the_host(trials, {"mma_convolution.cuh", "mma_attention.cuh", "depthwise.cuh"});
}

TEST_F(MmaKernels, DoDepthwiseSumsOnTheHost) {
  std::vector<Trial> trials;
  for (const Case& c : tensor_core_depthwise_cases()) {
    const std::vector<Trial> all = trials_of(c, kAmpere);
    ASSERT_GE(all.size(), 2) << c.why;
    trials.insert(trials.end(), {all.front(), all.back()});
  }
  check_on_the_host(trials, {"expanded_depthwise.cuh", "toeplitz_depthwise.cuh"});
}

// Each takes most of a second, so it tries a sample.
TEST_F(MmaKernels, CompileWithoutASpill) {
  const size_t stride = std::getenv("TRIVET_CHECK_TACTICS") != nullptr ? 1 : 13;
  std::vector<Trial> trials;
  for (const plan::Target& target : {kTuring, kAmpere, kAda})
    std::ranges::move(trials_on(target), std::back_inserter(trials));
  pool_.parallel_for(static_cast<int64_t>(trials.size() / stride), [&](int64_t i, int) {
    const Trial& trial = trials[i * stride];
    EXPECT_EQ(nvrtc_->compile(trial.source, trial.architecture).warnings, "") << trial.name;
  });
}

TEST_F(MmaKernels, ServeAGpuThatIsNewerThanTheCompilerAsPtx) {
  const Trial trial = trials_of(cases()[2], {DeviceKind::Cuda, "unknown", 990, 100, 99 << 10}).back();
  const Bytes code = nvrtc_->compile(trial.source, trial.architecture).cubin;
  const std::string_view text(reinterpret_cast<const char*>(code.data()), code.size());
  EXPECT_NE(text.find(formatted(".target sm_{}\n", nvrtc_->nearest_known(990))), text.npos);
  EXPECT_NE(text.find("cp.async"), text.npos);
  EXPECT_EQ(text.back(), '\0');
}

}  // namespace
}  // namespace trivet::testing
