#include "cpu/runtime/vector_loop.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "base/dtype.h"
#include "loop/builder.h"
#include "loop/interpreter.h"
#include "unit/kernel_support.h"

namespace trivet::cpu {
namespace {

using loop::Op;
using loop::ValueId;

// A program over [2, rows, columns] with its operands, of which the last is its result.
class Case {
 public:
  Case(int64_t rows, int64_t columns, int seed)
      : builder(Shape{2, rows, columns}), rows_(rows), columns_(columns), random_(seed) {}

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  Dim position(int64_t pitch) const {
    return (builder.point()[0] * rows_ + builder.point()[1]) * pitch + builder.point()[2];
  }

  Dim transposed_position(int64_t step) const {
    return ((builder.point()[0] * columns_ + builder.point()[2]) * rows_ + builder.point()[1]) * step;
  }

  int add_operand(DType type, int64_t count, const std::function<float(int64_t)>& element) {
    call_.operands.push_back(static_cast<int>(addresses_.size()));
    std::byte* data = addresses_.emplace_back(memory_.emplace_back(fenced(count * size_of(type))).get());
    for (int64_t i = 0; i < count; ++i) write_real(type, data, i, element(i));
    return builder.add_operand(type);
  }

  // Quarters, whose sums are exact in any order.
  ValueId load(const Dim& index, bool has_specials) {
    const DType type =
        pick({DType::Float32, DType::Float32, DType::Float32, DType::BFloat16, DType::Int8, DType::UInt8});
    const int operand = add_operand(type, index.range().max + 1, [&](int64_t) {
      if (!is_float(type)) return static_cast<float>(random_() % 9);
      return has_specials && random_() % 40 == 0 ? pick({NAN, INFINITY, -INFINITY})
                                                 : static_cast<float>(random_() % 33) / 4 - 4;
    });
    return builder.apply(Op::Cast, DType::Float32, std::array{builder.load(operand, index)});
  }

  void store(ValueId value, DType type) {
    type_ = type;
    if (size_of(type) == 1) value = builder.apply(Op::Saturate, type, std::array{value});
    builder.store(add_operand(type, 2 * rows_ * columns_, [](int64_t) { return 0.0F; }), position(columns_), value);
    call_.program = builder.program();
  }

  // Empty if the step does not take the program.
  std::vector<double> run(Processor& processor) const {
    const std::unique_ptr<Step> step = vector_loop_step(call_, {}, processor);
    if (!step) return {};
    std::fill_n(addresses_.back(), 2 * rows_ * columns_ * size_of(type_), std::byte{0x55});
    step->run(addresses_, Workspace(step->workspace_size(), processor.pool.threads()));
    return result();
  }

  std::vector<double> interpret(ThreadPool& pool) const {
    loop::Interpreter(call_.program, {}, pool).run(addresses_);
    return result();
  }

  loop::Builder builder;

 private:
  std::vector<double> result() const {
    std::vector<double> values(2 * rows_ * columns_);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      values[i] = read_real(type_, addresses_.back(), i);
      if (std::isnan(values[i])) values[i] = 1e300;  // So that they compare equal.
    }
    return values;
  }

  int64_t rows_, columns_;
  std::mt19937 random_;
  plan::LoopCall call_;
  DType type_ = DType::Float32;
  std::vector<std::shared_ptr<std::byte>> memory_;
  std::vector<std::byte*> addresses_;
};

void write_random_program(Case& c, int64_t columns) {
  loop::Builder& b = c.builder;
  const auto leaf = [&] {
    const int64_t turns = c.pick({5, 70, 4200}) / (columns > 20 ? 30 : 1) + 4;
    const auto terms = [&](std::span<const Dim> turn) {
      const ValueId x =
          c.load(c.pick({0, 1}) == 0 ? b.point()[2] * turns + turn[0] : turn[0] * columns + b.point()[2], turns < 9);
      return c.pick({0, 1}) == 0 ? x : b.apply(Op::Mul, x, x);
    };
    if (c.pick({0, 0, 0, 0, 0, 0, 1}) == 1) return b.reduce(c.pick({Op::Add, Op::Min, Op::Max}), Shape{turns}, terms);
    if (c.pick({0, 0, 0, 0, 0, 0, 0, 1}) == 1) return c.load(c.transposed_position(c.pick({1, 1, 2})), true);
    return c.load(c.pick({c.position(columns), c.position(columns + 3), b.point()[2], b.point()[1], Dim(0)}), true);
  };
  std::vector<ValueId> values = {leaf(), b.real(c.pick({0.0, 1.0, -2.5}))};
  const auto any = [&] {
    return c.pick({0, 0, 1}) == 1 ? leaf() : values[c.pick({0, 1, 2, 3, 4, 5, 6}) % values.size()];
  };
  for (int count = c.pick({1, 3, 8}); count > 0; --count) {
    const ValueId x = c.pick({0, 1}) == 0 ? values.back() : any(), y = any();
    const int kind = c.pick({0, 0, 0, 0, 1, 2, 3});
    if (kind == 0) values.push_back(b.apply(c.pick({Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Min, Op::Max}), x, y));
    if (kind == 1)
      values.push_back(b.apply(c.pick({Op::Neg, Op::Abs, Op::Sqrt, Op::Round}), DType::Float32, std::array{x}));
    if (kind == 2) values.push_back(b.apply(Op::Cast, DType::BFloat16, std::array{x}));
    if (kind != 3) continue;
    // A leaky ReLU, or nearly one.
    const ValueId test = b.apply(Op::Less, DType::Bool, std::array{c.pick({x, x, y}), b.real(c.pick({0.0, 0.0, 1.0}))});
    values.push_back(b.apply(Op::Select, DType::Float32, std::array{test, b.apply(Op::Mul, x, y), c.pick({x, x, y})}));
  }
  c.store(b.apply(Op::Sub, values.back(), any()),
          c.pick({DType::Float32, DType::Float32, DType::BFloat16, DType::Int8, DType::UInt8}));
}

TEST(VectorLoop, GivesTheInterpretersValuesAndTouchesNothingPastItsOperands) {
  const auto processors = each_processor(3);
  constexpr int kCases = 400;
  int taken = 0;
  for (int seed = 0; seed < kCases; ++seed) {
    const int64_t columns = std::array{1, 5, 16, 19, 64, 85, 200}[seed % 7];
    const int64_t rows = std::array{1, 3, 13}[seed % 3];
    Case c(rows, columns, seed);
    write_random_program(c, columns);
    const std::vector<double> expected = c.interpret(processors[0]->pool);
    for (const auto& processor : processors) {
      const std::vector<double> got = c.run(*processor);
      taken += !got.empty() && processor == processors[0] ? 1 : 0;
      ASSERT_TRUE(got.empty() || got == expected) << processor->instructions.name << ", seed " << seed << "\n"
                                                  << to_string(c.builder.program());
    }
  }
  EXPECT_GT(taken, kCases / 2);
}

TEST(VectorLoop, TransposesWithAndWithoutArithmetic) {
  const auto processors = each_processor(3);
  for (const auto& [rows, columns] : {std::pair{1500, 3}, {7, 2}, {70, 130}, {9, 13}}) {
    for (const DType type : {DType::Float32, DType::UInt8}) {
      for (const int step : {1, 2}) {
        Case c(rows, columns, 0);
        const auto load = [&](const Dim& index) {
          const auto element = [](int64_t i) { return static_cast<float>(i % 251); };
          return c.builder.load(c.add_operand(DType::Float32, index.range().max + 1, element), index);
        };
        const ValueId x = load(c.transposed_position(step));
        c.store(step == 1 ? x : c.builder.apply(Op::Sub, x, load(c.builder.point()[2])), type);
        const std::vector<double> expected = c.interpret(processors[0]->pool);
        for (const auto& processor : processors) EXPECT_EQ(c.run(*processor), expected) << rows << " by " << columns;
      }
    }
  }
}

TEST(VectorLoop, AnExtremeIsNanWhereverInItsRowOneIs) {
  constexpr int64_t kCount = 200;
  const auto processors = each_processor(1);
  for (const Op function : {Op::Min, Op::Max}) {
    Case c(1, kCount, 0);
    const int terms = c.add_operand(DType::Float32, kCount * kCount * 2, [](int64_t i) {
      return i % kCount == i / kCount / 2 ? NAN : static_cast<float>(i % 7);
    });
    const auto term = [&](std::span<const Dim> i) { return c.builder.load(terms, c.position(kCount) * kCount + i[0]); };
    c.store(c.builder.reduce(function, Shape{kCount}, term), DType::Float32);
    for (const auto& processor : processors) EXPECT_EQ(c.run(*processor), std::vector(2 * kCount, 1e300));
  }
}

TEST(VectorLoop, ThreadsShareALongReduction) {
  constexpr int64_t kCount = 70'001;
  for (const Op function : {Op::Add, Op::Min, Op::Max}) {
    loop::Builder b{Shape()};
    const int terms = b.add_operand(DType::Float32);
    const ValueId total =
        b.reduce(function, Shape{kCount}, [&](std::span<const Dim> i) { return b.load(terms, i[0]); });
    b.store(b.add_operand(DType::Float32), 0, total);
    std::vector<float> values(kCount, 1);
    values[30'000] = -4;
    values.back() = 7;
    for (const auto& processor : each_processor(3)) {
      float result = 0;
      const auto step = vector_loop_step({b.program(), {0, 1}}, {}, *processor);
      ASSERT_NE(step, nullptr);
      step->run(std::array{reinterpret_cast<std::byte*>(values.data()), reinterpret_cast<std::byte*>(&result)},
                Workspace(step->workspace_size(), 3));
      EXPECT_EQ(result, function == Op::Add ? kCount + 1 : (function == Op::Min ? -4 : 7));
    }
  }
}

TEST(VectorLoop, ItsFunctionsAreWithinAFewUnitsOfTheLastPlace) {
  const auto of = [](loop::Builder& b, Op op, ValueId x) { return b.apply(op, DType::Float32, std::array{x}); };
  const auto logistic = [&](loop::Builder& b, ValueId x, double above, double below) {
    return b.apply(Op::Div, b.real(above), b.apply(Op::Add, of(b, Op::Exp, of(b, Op::Neg, x)), b.real(below)));
  };
  const struct {
    const char* name;
    std::function<ValueId(loop::Builder&, ValueId)> write;
    double (*exact)(double);
  } functions[] = {
      {"exp", [&](auto& b, ValueId x) { return of(b, Op::Exp, x); }, [](double x) { return std::exp(x); }},
      {"erf", [&](auto& b, ValueId x) { return of(b, Op::Erf, x); }, [](double x) { return std::erf(x); }},
      {"erf of a third", [&](auto& b, ValueId x) { return of(b, Op::Erf, b.apply(Op::Div, x, b.real(3))); },
       [](double x) { return std::erf(x / 3); }},
      {"tanh", [&](auto& b, ValueId x) { return of(b, Op::Tanh, x); }, [](double x) { return std::tanh(x); }},
      {"sigmoid", [&](auto& b, ValueId x) { return logistic(b, x, 1, 1); },
       [](double x) { return 1 / (std::exp(-x) + 1); }},
      {"twice that", [&](auto& b, ValueId x) { return logistic(b, x, 2, 1); },
       [](double x) { return 2 / (std::exp(-x) + 1); }},
      {"nearly that", [&](auto& b, ValueId x) { return logistic(b, x, 1, 2); },
       [](double x) { return 1 / (std::exp(-x) + 2); }},
      {"swish", [&](auto& b, ValueId x) { return b.apply(Op::Mul, logistic(b, x, 1, 1), x); },
       [](double x) { return x / (std::exp(-x) + 1); }},
  };
  constexpr int kCount = 4000;
  const auto argument = [](int64_t i) {
    constexpr std::array kSpecials = {0.0F, NAN, INFINITY, 1e30F, 88.7F, 1e-30F};
    const int64_t step = i / 2;
    const float size =
        step < std::ssize(kSpecials) ? kSpecials[step] : 120 * std::pow(0.997F, static_cast<float>(step));
    return i % 2 == 0 ? size : -size;
  };
  for (const auto& processor : each_processor(1)) {
    for (const auto& function : functions) {
      Case c(1, kCount, 0);
      c.store(function.write(c.builder,
                             c.builder.load(c.add_operand(DType::Float32, 2 * kCount, argument), c.position(kCount))),
              DType::Float32);
      const std::vector<double> got = c.run(*processor);
      ASSERT_EQ(got.size(), 2 * kCount) << function.name;
      for (int i = 0; i < 2 * kCount; ++i) {
        const auto exact = static_cast<float>(function.exact(argument(i)));
        const bool is_right = std::isnan(exact)
                                  ? got[i] == 1e300
                                  : got[i] == exact || std::abs(got[i] - exact) <= 4.5e-7 * std::abs(exact) + 1e-36;
        ASSERT_TRUE(is_right) << processor->instructions.name << ": " << function.name << " of " << argument(i)
                              << " is " << exact << ", not " << got[i];
      }
    }
  }
}

}  // namespace
}  // namespace trivet::cpu
