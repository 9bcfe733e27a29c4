// Hand-made plans with branches, loops and sizes that come at run time, each run after a trip through its file.
#include "base/interrupt.h"
#include "builder/tuning_points.h"
#include "cpu/runtime/cpu_device.h"
#include "plan/check.h"
#include "plan/file_format.h"
#include "runtime/context.h"
#include "trivet/interrupt.h"
#include "unit/engine_support.h"

namespace trivet::testing {
namespace {

using namespace plan;
using enum BufferKind;
using Integers = std::vector<int64_t>;

// Makes plans whose buffers are all Int64 vectors.
class Script : public ::testing::Test {
 protected:
  Dim symbol(const std::string& name, Range range = {0, 1000}, int64_t opt = 1) {
    plan_.symbols.push_back({name, range.min, opt, range.max});
    return Dim::symbol(static_cast<int>(plan_.symbols.size()) - 1, name, range);
  }
  static int id(const Dim& symbol) { return symbol.as_atom()->id; }

  BufferId buffer(BufferKind kind, const Dim& size, const std::string& name = "") {
    const auto added = static_cast<BufferId>(plan_.buffers.size());
    plan_.buffers.push_back({kind, DType::Int64, {size}, name});
    if (kind == Input) plan_.inputs.push_back(added);
    if (kind == Output) plan_.outputs.push_back(added);
    return added;
  }

  // to[i] = from[i % its size] + plus
  LoopCall add(BufferId from, const Dim& plus, BufferId to) const {
    loop::Builder builder({plan_.buffers[to].shape[0]});
    const Dim i = builder.point()[0];
    const loop::ValueId x =
        builder.load(builder.add_operand(DType::Int64), mod(i, max(plan_.buffers[from].shape[0], 1)));
    builder.store(builder.add_operand(plan_.buffers[to].type), i, builder.apply(loop::Op::Add, x, builder.index(plus)));
    return {builder.program(), {from, to}};
  }

  RunSteps steps(std::initializer_list<LoopCall> calls) {
    const auto first = static_cast<int>(plan_.steps.size());
    for (const LoopCall& call : calls) plan_.steps.push_back({"add", {{0, "loop", call}}});
    return {first, static_cast<int>(plan_.steps.size())};
  }

  // Each turn adds 1 to what it carries, and stacks the sum plus `offset`, which is made before the loop.
  void make_loop() {
    const Dim n = symbol("n"), turns = symbol("turns", {-5, 1000}), turn = symbol("turn");
    const BufferId x = buffer(Input, n, "x"), count = buffer(Input, 1, "count"), host = buffer(Host, 1);
    const BufferId initial = buffer(Activation, n), carried = buffer(Activation, n), next = buffer(Activation, n);
    const BufferId outside = buffer(Activation, n), row = buffer(Activation, n), late = buffer(Activation, n);
    const BufferId stack = buffer(Activation, turn * n);
    plan_.sizing = {ComputeSizes{{add(count, 0, host)}, host, id(turns)}};
    plan_.script = {
        steps({add(x, 0, initial), add(x, 100, outside)}),
        Copy{initial, carried},
        SetSizes{{id(turn)}, {0}},
        JumpUnless{turns - turn, 10},
        steps({add(outside, 0, row), add(carried, 1, next)}),
        Copy{row, stack, turn * n},
        steps({add(next, 0, late)}),  // Would take `outside`'s memory, if that were not needed again.
        Copy{late, carried},
        SetSizes{{id(turn)}, {turn + 1}},
        JumpUnless{0, 3},
        steps({add(carried, 0, buffer(Output, n, "last")), add(stack, 0, buffer(Output, turn * n, "all"))})};
  }

  // y is x[0] + 1, x[0] times.
  void make_read() {
    const Dim count = symbol("count", {-10, 10});
    const BufferId x = buffer(Input, 1, "x"), read = buffer(Activation, 1);
    plan_.script = {steps({add(x, 0, read)}), ReadSizes{read, id(count)}, Requirement{0, count, false, "a count"},
                    steps({add(x, 1, buffer(Output, count, "y"))})};
  }

  std::shared_ptr<runtime::Engine> engine() const {
    return std::make_shared<runtime::Engine>(read(Bytes(concatenate(write(plan_)))), device_);
  }

  static std::vector<Integers> run(runtime::Context& context, const std::map<std::string, Integers>& inputs) {
    std::vector<TensorView> views;
    for (const auto& [name, values] : inputs)
      views.push_back({name, DType::Int64, {std::ssize(values)}, values.data()});
    std::vector<Integers> outputs;
    for (const Tensor& tensor : context.run(views)) {
      const auto* first = reinterpret_cast<const int64_t*>(tensor.data.data());
      outputs.emplace_back(first, first + tensor.shape[0]);
    }
    return outputs;
  }

  Plan plan_;
  std::shared_ptr<runtime::Device> device_ = cpu::open_device(1);
};

TEST_F(Script, ALoopCarriesAndStacks) {
  make_loop();
  runtime::Context context(engine());
  for (const int64_t turns : {3, 0, 500, -2, 1}) {
    Integers all;
    for (int turn = 0; turn < turns; ++turn) all.insert(all.end(), {110, 120});
    const int64_t done = std::max<int64_t>(turns, 0);
    EXPECT_THAT(run(context, {{"x", {10, 20}}, {"count", {turns}}}), ElementsAre(Integers{10 + done, 20 + done}, all));
  }
  EXPECT_THAT(run(context, {{"x", {}}, {"count", {2}}}), ElementsAre(Integers{}, Integers{}));
}

TEST_F(Script, TheStepsOfALoopDoNotDependOnItsTurn) {
  make_loop();
  const auto built = engine();
  EXPECT_THAT(built->script_layout().segments[4].symbols, ElementsAre(0));
  EXPECT_TRUE(built->inputs()[1].is_shape_tensor && !built->inputs()[0].is_shape_tensor);
  EXPECT_TRUE(built->outputs()[1].depends_on_data && !built->outputs()[0].depends_on_data);
}

TEST_F(Script, BranchesMayDifferInSize) {
  const Dim n = symbol("n"), size = symbol("size");
  const BufferId x = buffer(Input, n, "x"), result = buffer(Activation, size);
  const BufferId twice = buffer(Activation, 2 * n), one = buffer(Activation, 1);
  plan_.script = {JumpUnless{n - 1, 5},
                  steps({add(x, 1, twice)}),
                  Copy{twice, result},
                  SetSizes{{id(size)}, {2 * n}},
                  JumpUnless{0, 8},
                  steps({add(x, -1, one)}),
                  Copy{one, result},
                  SetSizes{{id(size)}, {1}},
                  steps({add(result, 0, buffer(Output, size, "y"))})};
  runtime::Context context(engine());
  EXPECT_THAT(run(context, {{"x", {5}}}), ElementsAre(Integers{4}));
  EXPECT_THAT(run(context, {{"x", {5, 7}}}), ElementsAre(Integers{6, 8, 6, 8}));
  EXPECT_THAT(run(context, {{"x", {1}}}), ElementsAre(Integers{0}));
}

TEST_F(Script, AFailedRunLeavesTheContextUsable) {
  make_read();
  runtime::Context context(engine());
  for (const auto& [x, message] : {std::pair(-1, "a count (0 is more than -1)"), {11, "must be from -10 to 10"}}) {
    EXPECT_THAT(error_of([&, x = x] { run(context, {{"x", {x}}}); }), HasSubstr(message));
    EXPECT_THAT(error_of([&] { context.shape("y"); }), HasSubstr("only after a run"));
    EXPECT_THAT(run(context, {{"x", {2}}}), ElementsAre(Integers{3, 3}));
    EXPECT_THAT(context.shape("y"), ElementsAre(2));
  }
}

TEST_F(Script, AnOutputThatDependsOnDataNeedsAnAllocator) {
  make_read();
  runtime::Context context(engine());
  int64_t x = 3;
  context.set_address("x", &x);
  EXPECT_THAT(error_of([&] { context.enqueue(nullptr); }), HasSubstr("call set_output_allocator"));
  context.set_output_allocator("y", [](const Dims&, size_t) { return nullptr; });
  EXPECT_THAT(error_of([&] { context.enqueue(nullptr); }), HasSubstr("did not give 24 bytes"));
  alignas(16) std::array<int64_t, 5> memory{};
  context.set_output_allocator("y", [&](const Dims&, size_t) { return &memory[1]; });
  context.enqueue(nullptr);
  EXPECT_THAT(memory, ElementsAre(0, 4, 4, 4, 0));
  EXPECT_THAT(context.shape("y"), ElementsAre(3));
}

TEST_F(Script, AShapeTensorComesFromTheHostOrItsAddress) {
  const Dim size = symbol("size");
  const BufferId x = buffer(Input, 1, "x"), host = buffer(Host, 1);
  plan_.sizing = {ComputeSizes{{add(x, 0, host)}, host, id(size)}};
  plan_.script = {steps({add(x, 0, buffer(Output, size, "y"))})};
  plan_.profiles = {{.values = {{"x", {{1}, {2}, {3}}}}}};
  runtime::Context context(engine());
  const auto give = [&](const Integers& values) { context.set_input_values("x", std::as_bytes(std::span(values))); };
  EXPECT_THAT(error_of([&] { context.shape("y"); }), HasSubstr("call set_input_values"));
  EXPECT_THAT(error_of([&] { give({1, 2}); }), HasSubstr("takes 8 bytes, not 16"));
  give({4});
  EXPECT_THAT(error_of([&] { context.shape("y"); }), HasSubstr("has the values [4], outside [1] to [3]"));

  std::array<int64_t, 3> y{};
  context.set_address("y", y.data());
  give({3});
  EXPECT_THAT(context.shape("y"), ElementsAre(3));
  context.enqueue(nullptr);
  EXPECT_THAT(y, ElementsAre(3, 3, 3));
  int64_t fetched = 0;
  context.set_address("x", &fetched);
  for (fetched = 2; fetched > 0; --fetched) context.enqueue(nullptr);
  EXPECT_THAT(y, ElementsAre(1, 2, 3));
}

TEST_F(Script, EachContextHasItsOwnState) {
  const BufferId state = buffer(State, 1), y = buffer(Output, 1, "y");
  plan_.script = {steps({add(state, 0, y), add(y, 1, state)})};
  const auto built = engine();
  runtime::Context first(built), second(built);
  for (const int64_t count : {0, 1, 2}) EXPECT_THAT(run(first, {}), ElementsAre(Integers{count}));
  EXPECT_THAT(run(second, {}), ElementsAre(Integers{0}));
}

TEST_F(Script, DataIsCheckedInOrder) {
  const BufferId x = buffer(Input, 2, "x"), holds = buffer(Activation, 2);
  plan_.buffers[holds].type = DType::Bool;
  plan_.script = {steps({add(x, 0, buffer(Output, 2, "y"))}), CheckData{steps({add(x, 0, holds)}), holds, {"a", "b"}}};
  runtime::Context context(engine());
  EXPECT_THAT(error_of([&] { run(context, {{"x", {0, 0}}}); }), ::testing::EndsWith(": a"));
  EXPECT_THAT(error_of([&] { run(context, {{"x", {1, 0}}}); }), ::testing::EndsWith(": b"));
  EXPECT_THAT(run(context, {{"x", {1, 2}}}), ElementsAre(Integers{1, 2}));
}

TEST_F(Script, ALongChainOfSegmentsTakesTwoSlots) {
  BufferId last = buffer(Input, 1, "x");
  for (int i = 0; i <= 5000; ++i) {
    const BufferId next = buffer(i < 5000 ? Activation : Output, 1);
    plan_.script.emplace_back(steps({add(std::exchange(last, next), 1, next)}));
  }
  const auto built = engine();
  EXPECT_EQ(built->script_layout().slots, 2);
  runtime::Context context(built);
  EXPECT_THAT(run(context, {{"x", {0}}}), ElementsAre(Integers{5001}));
}

TEST_F(Script, InputsMustFitOneProfileTogether) {
  buffer(Input, symbol("m"), "a");
  buffer(Input, symbol("n"), "b");
  const ShapeRange few{{1}, {1}, {2}}, many{{4}, {4}, {5}};
  plan_.profiles = {{{{"a", few}, {"b", few}}}, {{{"a", many}, {"b", many}}}};
  runtime::Context context(engine());
  const auto error = [&](size_t a, size_t b) {
    return error_of([&] { run(context, {{"a", Integers(a)}, {"b", Integers(b)}}); });
  };
  EXPECT_EQ(error(1, 2) + error(5, 4), "no errorno error");
  EXPECT_THAT(error(3, 1), HasSubstr("outside the engine's profiles of [1] to [2] and [4] to [5]"));
  EXPECT_THAT(error(1, 4), HasSubstr("in profile 0, input \"b\" has shape [4], outside [1] to [2]; in profile 1"));
  context.select_profile(1);
  EXPECT_THAT(error(1, 4), HasSubstr("do not fit the selected profile"));
  EXPECT_THAT(error(2, 2), HasSubstr("outside the selected profile 1"));
  EXPECT_EQ(error(4, 4), "no error");
  EXPECT_THAT(error_of([&] { context.select_profile(2); }), HasSubstr("there is no profile 2"));
}

TEST_F(Script, ACommandThatIsNotWellFormedIsRefused) {
  make_loop();
  const std::pair<const char*, void (*)(Plan&)> cases[] = {
      {"there are no steps",
       [](Plan& p) {
         p.script[0] = RunSteps{0, 99};
       }},
      {"earlier command", [](Plan& p) { p.script[4] = p.script[0]; }},
      {"there is no command 12",
       [](Plan& p) {
         p.script[9] = JumpUnless{0, 12};
       }},
      {"belongs in the script", [](Plan& p) { p.sizing.push_back(p.script[1]); }},
      {"\"n\" already has a value",
       [](Plan& p) {
         p.script[2] = SetSizes{{0}, {1}};
       }},
      {"there is no symbol 7",
       [](Plan& p) {
         p.script[2] = SetSizes{{7}, {1}};
       }},
      {"wrong number of values",
       [](Plan& p) {
         p.script[2] = SetSizes{{2}, {}};
       }},
      {"\"turns\" has no value here", [](Plan& p) { p.sizing.clear(); }},
      {"cannot be copied",
       [](Plan& p) {
         p.script[1] = Copy{0, 4};
       }},
      {"wrong kind, type or shape",
       [](Plan& p) {
         p.script[1] = ReadSizes{3, 2};
       }},
      {"no 1 symbols from 3 on", [](Plan& p) { std::get<ComputeSizes>(p.sizing[0]).first_symbol = 3; }},
      {"the host cannot read", [](Plan& p) { std::get<ComputeSizes>(p.sizing[0]).calls[0].operands[0] = 0; }},
      {"it has no range", [](Plan& p) { p.profiles = {{}}; }},
      {"too wide",
       [](Plan& p) {
         p.profiles = {{{{"x", {{0}, {1}, {1001}}}}}};
       }},
      {"wrong length",
       [](Plan& p) {
         p.profiles = {{{{"x", {{0}, {1}, {}}}}}};
       }},
  };
  for (const auto& [message, damage] : cases) {
    Plan plan = plan_;
    damage(plan);
    EXPECT_THAT(error_of([&] { check(plan); }), HasSubstr(message));
  }
}

TEST_F(Script, AnOutputIsWrittenOnceInEveryRunAtItsLastShape) {
  make_loop();
  const Plan whole = plan_;
  const std::pair<const char*, void (*)(Plan&)> cases[] = {
      {"skipped", [](Plan& p) { std::get<JumpUnless>(p.script[3]).target = 11; }},
      {"repeated",
       [](Plan& p) {
         p.script.emplace_back(JumpUnless{1, 10});
       }},
      {"resized", [](Plan& p) { p.script.push_back(p.script[8]); }},
  };
  for (const auto& [why, damage] : cases) {
    damage(plan_ = whole);
    EXPECT_THAT(error_of([&] { engine(); }), HasSubstr("is written in a branch or a loop, or before")) << why;
  }
}

TEST_F(Script, ABufferWhoseShapeGrowsAfterItIsWrittenGetsMoreMemory) {
  constexpr int64_t kLong = 1 << 20;
  const Dim size = symbol("size", {0, kLong});
  const BufferId x = buffer(Input, 1, "x"), passed = buffer(Activation, size);
  plan_.script = {SetSizes{{id(size)}, {1}}, steps({add(x, 0, passed)}), SetSizes{{id(size)}, {kLong}},
                  steps({add(x, 1, passed), add(passed, 0, buffer(Output, size, "y"))})};
  runtime::Context context(engine());
  EXPECT_EQ(run(context, {{"x", {6}}})[0], Integers(kLong, 7));
}

TEST_F(Script, AnEndlessLoopCanBeInterrupted) {
  plan_.script = {JumpUnless{0, 0}};
  runtime::Context context(engine());
  const InterruptCheck check([] { return true; });
  EXPECT_THROW(run(context, {}), Interrupted);
}

class Tuning : public Script {
 protected:
  // The first symbol's value at each point where the step would be timed.
  Integers sizes_timed(size_t step, double microseconds_for_each = 0) {
    const auto& call = std::get<LoopCall>(plan_.steps[step].variants[0].action);
    builder::TuningPoints points(plan_, device_->pool());
    const auto estimate = [&](std::span<const int64_t> symbols) {
      return microseconds_for_each * static_cast<double>(symbols[0]);
    };
    Integers sizes;
    for (const builder::Point* point :
         points.of_step({step, {{{"only", call, estimate}}, call, call.program.extents[0]}})) {
      sizes.push_back(point->symbols[0]);
    }
    return sizes;
  }
};

TEST_F(Tuning, AnAxisOfAnySizeIsTimedWhereTheModelAcceptsItAndNeverHuge) {
  const Dim n = symbol("n", {0, kLongestAxis}, 224);
  plan_.script = {steps({add(buffer(Input, n, "x"), 0, buffer(Output, n, "y"))})};
  plan_.sizing = {Requirement{mod(n, 64), 0}};
  plan_.profiles = {{{{"x", {{0}, {224}, {kLongestAxis}}}}}};
  EXPECT_THAT(sizes_timed(0), ElementsAre(256, 1 << 23));
  EXPECT_THAT(sizes_timed(0, 1), ElementsAre(256, 1024));
  EXPECT_THAT(sizes_timed(0, 1000), ElementsAre());
  EXPECT_THAT(plan_.profiles[0].shapes["x"].opt, ElementsAre(256));
  plan_.sizing.emplace_back(Requirement{int64_t{1} << 30, n, false});
  EXPECT_THAT(sizes_timed(0), ElementsAre());
}

TEST_F(Tuning, EachProfileHasItsPoints) {
  const Dim n = symbol("n", {1, 1000}, 4);
  plan_.script = {steps({add(buffer(Input, n, "x"), 0, buffer(Output, n, "y"))})};
  plan_.profiles = {{{{"x", {{1}, {4}, {5}}}}}, {{{"x", {{90}, {100}, {1000}}}}}};
  EXPECT_THAT(sizes_timed(0), ElementsAre(1, 2, 4, 100, 200, 400, 1000));
  EXPECT_THAT(sizes_timed(0, 1), ElementsAre(1, 2, 4, 100, 1000));
}

TEST_F(Tuning, AGuessServesOnlyTheShapesThatItWasMadeFor) {
  const Dim n = symbol("n", {1, 1000}, 10), count = symbol("count", {0, 1000}, 5), twice = symbol("twice", {0, 2000});
  const BufferId x = buffer(Input, n, "x"), read = buffer(Activation, 1);
  plan_.script = {steps({add(x, 0, read)}),
                  ReadSizes{read, id(count)},
                  JumpUnless{count, 5},
                  Requirement{n, 100, false},
                  steps({add(x, 0, buffer(Activation, n))}),
                  SetSizes{{id(twice)}, {2 * count}},
                  steps({add(x, 0, buffer(Output, twice * n, "y")), add(x, 0, buffer(Output, n, "z"))})};
  EXPECT_THAT(sizes_timed(1), ElementsAre(1, 2, 5, 10, 20, 62));
  EXPECT_THAT(sizes_timed(2), ElementsAre(10));
  EXPECT_THAT(sizes_timed(3), ElementsAre(1, 2, 5, 10, 20, 40, 80, 1000));
}

}  // namespace
}  // namespace trivet::testing
