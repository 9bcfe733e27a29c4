// Loop programs whose indices leave their buffers, and valid ones that must not be slowed by a guard.
#include "runtime/confine.h"

#include "cpu/runtime/cpu_device.h"
#include "runtime/context.h"
#include "runtime/recipes.h"
#include "unit/engine_support.h"

namespace trivet::testing {
namespace {

using namespace sample;

const Dim kRow = Dim::variable(0, 30), kColumn = Dim::variable(1, 40);

struct Copying {
  const char* why;
  Dim from, to = kRow * 40 + kColumn;
  std::vector<loop::Bound> bounds;

  // Over 30 by 40 points, between two buffers of that many elements.
  std::optional<plan::LoopCall> confined() const {
    const std::vector<plan::Buffer> buffers(2, {.shape = {30, 40}});
    const loop::Program program{.operands = {DType::Float32, DType::Float32},
                                .extents = {30, 40},
                                .rank = 2,
                                .nodes = {{.op = loop::Op::Load, .index = from, .bounds = bounds}},
                                .stores = {{1, to, 0}}};
    return runtime::confined({program, {0, 1}}, buffers, {});
  }
};

TEST(Confine, LeavesValidProgramsAlone) {
  const Dim flat = kRow * 40 + kColumn, bounced = mod(kColumn + 70, 78);
  const Copying cases[] = {
      {"transposed", kColumn * 30 + kRow},
      {"reversed", 1199 - flat},
      {"reshaped", floor_div(flat, 24) + mod(flat, 24) * 50},
      {"padded", (kRow - 1) * 40 + kColumn - 2, flat, {{kRow - 1, 30}, {kColumn - 2, 40}}},
      {"padded after a reshape", floor_div(kColumn - 7, 3) + mod(kColumn - 7, 3) * 400, flat, {{kColumn - 7, 30}}},
      {"reflected", kRow * 40 + min(bounced, 78 - bounced)},
      {"never loaded", 5000, flat, {{kRow + 1, 1}}},
  };
  for (const Copying& c : cases) EXPECT_FALSE(c.confined()) << c.why;
}

TEST(Confine, GuardsALoadThatMayBeOutside) {
  const Dim flat = kRow * 40 + kColumn;
  const Copying cases[] = {
      {"one past the end", flat + 1},
      {"one before the start", flat - 1},
      {"its own guard is too wide", flat + 40, flat, {{kRow + 1, 31}}},
      {"a variable claims too short a range", Dim::variable(0, 2) * 100},
  };
  for (const Copying& c : cases) {
    const std::optional<plan::LoopCall> guarded = c.confined();
    ASSERT_TRUE(guarded) << c.why;
    EXPECT_EQ(guarded->program.nodes[0].bounds.back(), (loop::Bound{c.from, 1200})) << c.why;
  }
}

TEST(Confine, RefusesWhatNoGuardMends) {
  const Copying cases[] = {
      {"stores outside buffer 1", 0, kRow * 41 + kColumn},
      {"stores outside buffer 1", 0, mod(kColumn, 7) - 1},
      {"too large", kRow * (int64_t{1} << 57)},
      {"overflows", kRow * INT64_MAX},
      {"divided by -1", floor_div(kRow, kColumn - 1)},
  };
  for (const Copying& c : cases) EXPECT_THAT(error_of([&] { c.confined(); }), HasSubstr(c.why));
}

TEST(Confine, ClampsAStoreThatItCannotJudge) {
  const Dim i = Dim::variable(0, 1 << 20),
            index = mod(i, 3) - mod(i * 4, 3) + mod(i * i, 3) - mod(i * i * 4 + i * 3, 3);
  const loop::Program program{{DType::Float32}, {1 << 20}, 1, {{}}, {{0, index, 0}}};
  const std::vector<plan::Buffer> buffers = {{.shape = {1}}};
  const std::optional<plan::LoopCall> clamped = runtime::confined({program, {0}}, buffers, {});
  ASSERT_TRUE(clamped);
  EXPECT_EQ(clamped->program.stores[0].index, 0);
}

TEST(Confine, HoldsStepsRecipesAndSizesOfAnEngine) {
  const std::shared_ptr<runtime::Device> cpu = cpu::open_device(1);
  const auto output_of = [&](void (*damage)(plan::Plan&)) {
    plan::Plan plan = sample_plan();
    damage(plan);
    runtime::run_recipes(plan, cpu->pool());
    runtime::Context context(std::make_shared<runtime::Engine>(plan, cpu));
    const float x[] = {1, 2};
    return text_of(Bytes(context.run(std::vector<TensorView>{{"x", DType::Float32, {1, 2}, x}})[0].data));
  };
  static constexpr int64_t kFar = int64_t{1} << 40;
  EXPECT_EQ(output_of([](plan::Plan& p) {
              std::get<plan::LoopCall>(p.steps[1].variants[0].action).program.nodes[0].index += kFar;
            }),
            text_of(floats({1, 2})));
  EXPECT_EQ(output_of([](plan::Plan& p) { p.recipes[1].program.nodes[0].index += -kFar; }), text_of(floats({2, 6})));
  const auto compute_too_much = [](plan::Plan& p) {
    const auto host = static_cast<plan::BufferId>(p.buffers.size());
    p.buffers.push_back({plan::BufferKind::Host, DType::Float32, {1}});
    p.sizing.emplace_back(plan::ComputeSizes{{elementwise(loop::Op::Add, 2, kLiteral, kLiteral, 1, host)}, host});
  };
  EXPECT_THAT(error_of([&] { output_of(compute_too_much); }), HasSubstr("stores outside"));
}

}  // namespace
}  // namespace trivet::testing
