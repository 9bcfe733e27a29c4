#include "loop/gelu_match.h"

#include <gtest/gtest.h>

#include "loop/builder.h"

namespace trivet::loop {
namespace {

using enum Op;

class GeluMatch : public ::testing::Test {
 protected:
  ValueId input() { return builder_.load(builder_.add_operand(DType::Float32), 0); }
  ValueId real(double value) { return builder_.real(value, DType::Float32); }
  ValueId apply(Op op, ValueId a, ValueId b) { return builder_.apply(op, a, b); }
  ValueId erf(ValueId a) { return builder_.apply(Erf, DType::Float32, std::array{a}); }
  std::optional<Gelu> match(ValueId a, ValueId b) {
    const ValueId product = apply(Mul, a, b);
    return match_gelu(builder_.program(), product);
  }

  Builder builder_{Shape()};
  ValueId x_ = input();
};

TEST_F(GeluMatch, TakesItsFactorsInAnyOrder) {
  const ValueId curve = erf(apply(Div, x_, real(1.25)));
  const ValueId raised = apply(Add, real(1), curve);
  const ValueId halved = apply(Add, apply(Mul, curve, real(0.5)), real(0.5));
  for (const auto& [gelu, scale] :
       {std::pair(match(x_, halved), 1), std::pair(match(raised, x_), 2),
        std::pair(match(apply(Mul, real(0.5), x_), raised), 1), std::pair(match(x_, apply(Div, raised, real(2))), 1)}) {
    const Gelu found = gelu.value_or(Gelu{-1, 0, 0});
    EXPECT_EQ(found.argument, x_);
    EXPECT_DOUBLE_EQ(found.slope, 0.8);
    EXPECT_EQ(found.scale, scale);
  }
}

TEST_F(GeluMatch, LeavesNearMissesAlone) {
  EXPECT_FALSE(match(input(), apply(Add, erf(x_), real(1))));
  EXPECT_FALSE(match(x_, apply(Add, erf(x_), real(0.5))));
  EXPECT_FALSE(match(x_, apply(Sub, erf(x_), real(1))));
  EXPECT_FALSE(match(x_, apply(Add, erf(apply(Mul, x_, real(-0.7))), real(1))));
  EXPECT_FALSE(match(x_, apply(Add, erf(apply(Div, real(1), x_)), real(1))));
  EXPECT_FALSE(match(x_, apply(Add, erf(apply(Add, x_, real(1))), real(1))));
}

}  // namespace
}  // namespace trivet::loop
