#include "loop/boxes.h"

#include <gtest/gtest.h>

#include "loop/builder.h"
#include "loop/interpreter.h"
#include "unit/random_program.h"

namespace trivet::loop {
namespace {

Memory after(std::span<const Program> programs, std::span<const int64_t> symbols, Memory memory) {
  ThreadPool pool(1);
  std::vector<std::byte*> operands;
  for (std::vector<std::byte>& operand : memory) operands.push_back(operand.data());
  for (const Program& program : programs) {
    verify(program);
    Interpreter(program, symbols, pool).run(operands);
  }
  return memory;
}

// Over 10 by 12 points: a load inside the bounds, and 7 outside them.
Program padded(const std::function<std::vector<Bound>(const Dim& y, const Dim& x)>& bounds_at) {
  Builder b(Shape{10, 12});
  const Dim position = b.point()[0] * 12 + b.point()[1];
  const std::vector<Bound> bounds = bounds_at(b.point()[0], b.point()[1]);
  const int input = b.add_operand(DType::Float32);
  const ValueId value = b.choose(
      bounds, [&] { return b.load(input, position, bounds); }, [&] { return b.real(7); });
  b.store(b.add_operand(DType::Float32), position, value);
  return b.program();
}

TEST(Boxes, APaddedImageIsALoadAndFourConstants) {
  const Program program = padded([](auto& y, auto& x) { return std::vector<Bound>{{y - 2, 7}, {x * 2 - 3, 16}}; });
  const std::vector<Program> boxes = split_at_bounds(program, {}, 5);
  ASSERT_EQ(boxes.size(), 5);
  for (const Program& box : boxes) {
    ASSERT_EQ(box.nodes.size(), 1) << to_string(box);
    EXPECT_TRUE(box.nodes[0].bounds.empty());
    EXPECT_EQ(box.nodes[0].op, (box.extents == Shape{7, 8} ? Op::Load : Op::Constant));
  }
  const Memory memory = {std::vector(480, std::byte{0x42}), std::vector(480, std::byte{1})};
  EXPECT_EQ(after(boxes, {}, memory), after({&program, 1}, {}, memory));
  EXPECT_TRUE(split_at_bounds(program, {}, 4).empty());
}

TEST(Boxes, BoundsThatCutNoVariableInTwoAreLeftAlone) {
  EXPECT_TRUE(split_at_bounds(padded([](auto& y, auto& x) { return std::vector<Bound>{{x - y, 3}}; }), {}, 99).empty());
  EXPECT_TRUE(split_at_bounds(padded([](auto&, auto& x) {
                                return std::vector<Bound>{{mod(x, 4), 3}};
                              }),
                              {}, 99)
                  .empty());
}

TEST(Boxes, TogetherTheyDoWhatARandomProgramDoes) {
  int split = 0;
  for (int seed = 0; seed < 1500; ++seed) {
    const RandomProgram random(seed, /*is_plain=*/seed % 8 != 0);
    const std::vector<Program> boxes = split_at_bounds(random.program, random.symbols, 16);
    if (boxes.empty()) continue;
    ++split;
    const Memory expected = after({&random.program, 1}, random.symbols, random.memory);
    ASSERT_EQ(first_difference(random.program, after(boxes, {}, random.memory), expected), "") << "seed " << seed;
  }
  EXPECT_GT(split, 100);
}

}  // namespace
}  // namespace trivet::loop
