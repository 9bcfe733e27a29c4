// Kernels that do a loop along with the products beside it: where they are offered, and their answers on the host.
#include <gtest/gtest.h>

#include <cstdlib>
#include <set>

#include "base/error.h"
#include "cuda/tactics/cuda_backend.h"
#include "ops/statistics.h"
#include "passes/passes.h"
#include "unit/graph_harness.h"
#include "unit/host_library.h"
#include "unit/nvrtc_test.h"
#include "unit/warp_launch.h"

namespace trivet::testing {
namespace {

using graph::Graph;
using graph::Value;

// With few multiprocessors, problems are large sooner.
const plan::Target kTuring{DeviceKind::Cuda, "Turing", 75, 4, 64 << 10};
const plan::Target kAmpere{DeviceKind::Cuda, "Ampere", 80, 2, 163 << 10};
const plan::Target kHopper{DeviceKind::Cuda, "Hopper", 90, 1, 227 << 10};
const graph::WindowAxis kThree{3, 1, 1, 1, 1};

struct Case {
  const char* why;
  const char* tactic;  // How the names of its candidates start
  MakeGraph make;
  Precision precision = Precision::FP16;
};

Value per_channel(Value x, const char* name) { return random_weight(*x->graph, name, {x->shape[1].value(), 1, 1}); }
Value biased(Value x, const char* name) { return add(x, per_channel(x, name)); }
Value activated(Value x) { return relu(biased(multiply(x, per_channel(x, "scale")), "shift")); }
Value averaged(Value x) { return ops::mean(x, {2, 3}); }

// Some channels of an image of 16 bits, so that what follows is no epilogue.
Value source(Graph& g, Shape shape) {
  const int64_t channels = std::exchange(shape[1], 8).value();
  return slice_axis(convolve(image(g, shape), "first", channels + 16), 1, 8, channels);
}

Value gate_of(Value x, int64_t units) {
  const Value hidden = relu(biased(convolve(averaged(x), "squeeze", units), "a"));
  return graph::map(loop::Op::Tanh, {biased(convolve(hidden, "excite", x->shape[1].value()), "b")});
}

Value slice_of(Value x, int64_t first, int64_t count) { return slice_axis(x, 1, first, count); }

std::vector<Case> cases() {
  return {
      {"a norm of a slice", "prologue",
       [](Graph& g) {
         return relu(biased(convolve(activated(source(g, {2, 72, 11, 13})), "w", 40), "bias"));
       }},
      {"a deep quotient, which is NaN past the depth", "prologue",
       [](Graph& g) {
         const Value x = source(g, {1, 1064, 1, 3});
         return convolve(divide(x, add(per_channel(x, "divisor"), scalar_like(x, 2))), "w", 8);
       },
       Precision::BF16},
      {"a gate and a residual", "prologue",
       [](Graph& g) {
         const Value x = source(g, {g.add_symbol({"batch", 1, 3, 40}), 24, 3, 5});
         return add(convolve(multiply(x, gate_of(x, 6)), "w", 24), x);
       }},
      {"odd units", "gate",
       [](Graph& g) {
         return gate_of(source(g, {2, 40, 5, 7}), 11);
       }},
      {"sums of lines", "gate",
       [](Graph& g) {
         return gate_of(source(g, {1, 8, 33, 32}), 2);
       },
       Precision::BF16},
      {"a residual", "averaging",
       [](Graph& g) {
         const Value x = source(g, {2, 136, 7, 7});
         return averaged(relu(add(biased(convolve(x, "w", 72), "bias"), slice_of(x, 0, 72))));
       }},
      {"a size that varies", "channel_means",
       [](Graph& g) {
         return averaged(source(g, {2, 88, g.add_symbol({"height", 1, 9, 20}), 5}));
       }},
  };
}

std::vector<Case> near_misses() {
  const auto of = [](auto function) { return [=](Graph& g) { return function(source(g, {2, 24, 6, 6})); }; };
  return {
      {"a window", "prologue", of([](Value x) { return convolve(activated(x), "w", 8, kThree); })},
      {"a stride", "prologue", of([](Value x) {
         return convolve(activated(x), "w", 8, {1, 2});
       })},
      {"groups", "prologue", of([](Value x) { return convolve(activated(x), "w", 16, {}, {}, 2); })},
      {"odd results", "prologue", of([](Value x) { return convolve(activated(x), "w", 12); })},
      {"a slice that is not aligned", "prologue",
       of([](Value x) { return convolve(activated(slice_of(x, 4, 16)), "w", 8); })},
      {"a value for each pixel", "prologue", of([](Value x) {
         return convolve(multiply(x, random_weight(*x->graph, "mask", {6, 6})), "w", 8);
       })},
      {"two images", "prologue",
       of([](Value x) { return convolve(add(slice_of(x, 0, 8), slice_of(x, 8, 8)), "w", 8); })},
      {"the prologue is also the residual", "prologue",
       of([](Value x) { return add(convolve(activated(x), "w", 24), activated(x)); })},
      {"other channels come out", "gate",
       of([](Value x) { return convolve(relu(convolve(averaged(x), "a", 8)), "b", 16); })},
      {"the mean is added", "gate",
       of([](Value x) { return add(convolve(relu(convolve(averaged(x), "a", 8)), "b", 24), averaged(x)); })},
      {"a mean of some channels", "averaging",
       of([](Value x) { return averaged(slice_of(convolve(x, "w", 16), 0, 8)); })},
      {"a mean down the columns", "averaging", of([](Value x) { return ops::mean(convolve(x, "w", 16), {2}); })},
      {"65 pixels", "averaging",
       [](Graph& g) {
         return averaged(convolve(source(g, {2, 24, 5, 13}), "w", 16));
       }},
      {"the largest", "channel_means", of([](Value x) {
         return reduce(loop::Op::Max, x, {2, 3});
       })},
  };
}

// One candidate in its plan.
struct Trial {
  std::string name, tactic, source;
  plan::Plan plan;
  std::vector<double> wanted;
};

class LoopJoints : public NvrtcTest {
 protected:
  std::vector<Trial> trials_of(const Case& c, const plan::Target& target) {
    const std::unique_ptr<Graph> graph = make_graph(c.make);
    const passes::Precisions precisions{.products = c.precision};
    passes::optimize(*graph, {.precisions = precisions, .has_many_threads = true}, {});
    const auto backend = cuda::make_backend({target, graph->symbols, precisions}, pool_, {});
    lower::Lowered lowered = lower_with(*graph, backend.get(), /*opens_loops=*/true);
    for (const auto& [step, choice] : lowered.open_steps)
      lowered.plan.steps[step].variants = {{0, "", choice.reference}};

    std::vector<Trial> trials;
    const auto add_trials = [&](std::span<const lower::Candidate> candidates, ptrdiff_t last, int earlier) {
      for (const lower::Candidate& candidate : candidates) {
        if (!candidate.tactic.starts_with(c.tactic)) continue;
        plan::Plan plan = lowered.plan;
        plan.steps[last].variants = {{0, candidate.tactic, candidate.action}};
        const std::string text = backend->sources({.steps = {plan.steps[last]}}).front().text;
        plan.steps.erase(plan.steps.begin() + last - earlier, plan.steps.begin() + last);
        trials.push_back(
            {formatted("{}: {} on {}", c.why, candidate.tactic, target.name), candidate.tactic, text, plan});
      }
    };
    for (const auto& [step, choice] : lowered.open_steps) {
      add_trials(choice.candidates, static_cast<ptrdiff_t>(step), 0);
      add_trials(choice.with_previous.candidates, static_cast<ptrdiff_t>(step), choice.with_previous.earlier_steps());
    }
    const std::vector<double> wanted = trials.empty() ? std::vector<double>() : run_plan(lowered.plan);
    for (Trial& trial : trials) trial.wanted = wanted;
    return trials;
  }

  static bool tries_all() { return std::getenv("TRIVET_CHECK_TACTICS") != nullptr; }
};

// Each case's first candidate, and any that no earlier case has.
TEST_F(LoopJoints, MatchTheirStepsOnTheHost) {
  std::vector<Trial> trials;
  std::set<std::string> seen;
  for (const plan::Target& target : {kAmpere, kTuring}) {
    for (const Case& c : cases()) {
      if (target.architecture == kTuring.architecture && c.precision != Precision::FP16) continue;
      std::vector<Trial> all = trials_of(c, target);
      EXPECT_FALSE(all.empty()) << c.why;
      for (Trial& trial : all) {
        if (seen.insert(trial.tactic).second || &trial == all.data() || tries_all()) trials.push_back(std::move(trial));
      }
    }
  }
  HostLibrary library;
  for (const Trial& trial : trials) library.add(trial.source);
  library.compile(
      {"mma_pointwise.cuh", "channel_means.cuh"},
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

// Each case's last candidate.
TEST_F(LoopJoints, CompileForHopperWithoutAWarning) {
  std::vector<Trial> trials;
  for (const Case& c : cases()) {
    std::vector<Trial> all = trials_of(c, kHopper);
    ASSERT_FALSE(all.empty()) << c.why;
    std::move(tries_all() ? all.begin() : all.end() - 1, all.end(), std::back_inserter(trials));
  }
  pool_.parallel_for(std::ssize(trials), [&](int64_t i, int) {
    EXPECT_EQ(nvrtc_->compile(trials[i].source, kHopper.architecture).warnings, "") << trials[i].name;
  });
}

TEST_F(LoopJoints, LeaveNearMissesAlone) {
  for (const Case& c : near_misses()) EXPECT_TRUE(trials_of(c, kHopper).empty()) << c.why;
}

}  // namespace
}  // namespace trivet::testing
