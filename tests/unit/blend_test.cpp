#include "cpu/runtime/blend.h"

#include <gtest/gtest.h>

#include <array>
#include <vector>

#include "cpu/runtime/step.h"

namespace trivet::cpu {
namespace {

using Kind = Stage::Kind;

// The end of a residual block with these scales.
class Tail {
 public:
  Tail(float own, float other, float result) {
    for (const auto& [kind, operand] :
         {std::pair{Kind::Requantize, 121.0F}, {Kind::Multiply, own}, {Kind::AddRows, other}, {Kind::Divide, result}}) {
      operands_[stages.size()].fill(operand);
      stages.push_back({.kind = kind,
                        .operand = {reinterpret_cast<const std::byte*>(operands_[stages.size()].data())},
                        .element = Element::UInt8,
                        .zero = kind == Kind::Requantize ? 121.0F : 0});
    }
  }

  bool blends(Element element = Element::UInt8) const {
    return find_blend(stages, element, instructions_of(allowed_integer_isa())).has_value();
  }

  std::vector<Stage> stages;

 private:
  std::array<std::array<float, kStripColumns>, 4> operands_;
};

TEST(Blend, IsFoundForUsualScales) {
  EXPECT_TRUE(Tail(0.0371F, 0.0213F, 0.0457F).blends());
  EXPECT_TRUE(Tail(1, 0.5F, 1).blends());
}

TEST(Blend, LeavesNearMissesAlone) {
  // Its ties fall either way, as the products happen to round.
  EXPECT_FALSE(Tail(0.1F, 0.1F, 0.2F).blends());
  EXPECT_FALSE(Tail(1, 1, 0).blends());
  EXPECT_FALSE(Tail(1, 0.5F, 1).blends(Element::Word));
  for (void (*change)(std::vector<Stage>&) : {
           +[](std::vector<Stage>& stages) { stages[1].operand.step = 1; },
           +[](std::vector<Stage>& stages) { stages[2].element = Element::Word; },
           +[](std::vector<Stage>& stages) { stages[3].kind = Kind::Max; },
           +[](std::vector<Stage>& stages) { stages.push_back({.kind = Kind::Round}); },
       }) {
    Tail tail(1, 0.5F, 1);
    change(tail.stages);
    EXPECT_FALSE(tail.blends());
  }
}

}  // namespace
}  // namespace trivet::cpu
