// The tuner on a CPU, with loop programs as rival tactics.
#include "builder/tuner.h"

#include <gmock/gmock.h>

#include <cmath>

#include "cpu/runtime/cpu_device.h"
#include "cpu/tactics/cpu_backend.h"
#include "unit/graph_harness.h"

namespace trivet::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Tuner : public ::testing::Test {
 protected:
  // A matrix product, with a tactic for each name. "short" skips the last row, and "shallow" the last term of each sum.
  std::string choose(const std::vector<std::string>& tactics) {
    const auto graph = make_graph([](graph::Graph& g) { return matmul(image(g, {400, 8}), image(g, {8, 32}, "w")); });
    lower::Lowered lowered{lower_to_loops(*graph)};
    std::vector<plan::Variant>& variants = lowered.plan.steps.front().variants;
    lower::Choice choice{.reference = std::get<plan::LoopCall>(variants.front().action), .work = 400};
    variants.clear();
    for (const std::string& tactic : tactics) {
      plan::LoopCall call = choice.reference;
      if (tactic == "short") call.program.extents.front() = 399;
      if (tactic == "shallow") call.program.extents.back() = 7;
      choice.candidates.push_back({tactic, call, [](auto) { return 1.0; }});
      if (tactic == "library") {
        // With operands of its own, it cannot match the choice's reference.
        call.operands.front() = static_cast<plan::BufferId>(lowered.plan.buffers.size());
        lowered.plan.buffers.push_back(lowered.plan.buffers[choice.reference.operands.front()]);
        choice.candidates.back() = {tactic, call, [](auto) { return HUGE_VAL; }, call};
      }
    }
    lowered.open_steps.push_back({0, choice});

    warnings_.clear();
    const Logger logger = [&](Severity severity, std::string_view text) {
      if (severity == Severity::Warning) warnings_.emplace_back(text);
    };
    const auto device = cpu::open_device(1);
    builder::BuildTimings timings(*device, {}, &cache_, logger);
    builder::tune(lowered, *cpu::make_backend(), *device, timings, {}, logger);
    return variants.back().tactic;
  }

  builder::SharedTimings cache_;
  std::vector<std::string> warnings_;
};

TEST_F(Tuner, NeverChoosesAWrongTactic) { EXPECT_EQ(choose({"short", "shallow", "right"}), "right"); }

TEST_F(Tuner, ChecksALibraryAgainstItsOwnReference) { EXPECT_EQ(choose({"short", "library"}), "library"); }

TEST_F(Tuner, FallsBackOnTheReferenceAndRemembers) {
  for (const std::string tactic : {"short", "shallow"}) {
    EXPECT_EQ(choose({tactic}), "loop");
    EXPECT_THAT(warnings_, ElementsAre(HasSubstr(tactic + " did not match")));
    EXPECT_EQ(choose({tactic}), "loop");
    EXPECT_THAT(warnings_, ElementsAre());
  }
}

}  // namespace
}  // namespace trivet::testing
