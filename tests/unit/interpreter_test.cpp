#include "loop/interpreter.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/dtype.h"
#include "base/element_formats.h"
#include "loop/builder.h"
#include "unit/random_program.h"

namespace trivet::loop {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Scalar {
  double real = 0;
  int64_t integer = 0;
};

// The conversions themselves are held against ml_dtypes, in the Python tests.
void write(std::byte* element, DType type, Scalar x, DType from) {
  if (is_float(from)) return write_real(type, element, 0, x.real);
  element::with_format(type, [&]<class Format>(Format) {
    const auto bits =
        from == DType::UInt64 ? Format::narrow(static_cast<uint64_t>(x.integer)) : Format::narrow(x.integer);
    std::memcpy(element, &bits, sizeof(bits));
  });
}

Scalar read(const std::byte* elements, DType type, int64_t index) {
  if (is_float(type)) return {.real = read_real(type, elements, index)};
  return {.integer = read_integer(type, elements, index)};
}

Scalar convert(Scalar x, DType from, DType written_as, DType read_as) {
  std::byte element[8];
  write(element, written_as, x, from);
  return read(element, read_as, 0);
}

Scalar saturate(double x, DType type) {
  if (is_float(type)) return convert({std::isnan(x) ? x : std::clamp(x, -448.0, 448.0)}, DType::Float32, type, type);
  const auto [lowest, largest] = integer_limits(type);
  return {.integer = std::isnan(x) ? 0
                                   : std::llrint(std::clamp<double>(x, static_cast<double>(lowest),
                                                                    static_cast<double>(largest)))};
}

template <class T>
Scalar apply_to_floats(Op op, T a, T b) {
  switch (op) {
    case Op::Add: return {a + b};
    case Op::Sub: return {a - b};
    case Op::Mul: return {a * b};
    case Op::Div: return {a / b};
    case Op::Rem: return {std::fmod(a, b)};
    case Op::Min: return {std::isunordered(a, b) ? a + b : std::min(b, a)};
    case Op::Max: return {std::isunordered(a, b) ? a + b : std::max(b, a)};
    case Op::Less: return {.integer = a < b};
    case Op::Equal: return {.integer = a == b};
    case Op::Neg: return {-a};
    case Op::Abs: return {std::abs(a)};
    case Op::Pow: return {std::pow(a, b)};
    case Op::Sqrt: return {std::sqrt(a)};
    case Op::Exp: return {std::exp(a)};
    case Op::Log: return {std::log(a)};
    case Op::Tanh: return {std::tanh(a)};
    case Op::Erf: return {std::erf(a)};
    case Op::Floor: return {std::floor(a)};
    case Op::Round: return {std::rint(a)};
    case Op::Expm1: return {std::expm1(a)};
    case Op::Log1p: return {std::log1p(a)};
    case Op::Sin: return {std::sin(a)};
    case Op::Cos: return {std::cos(a)};
    case Op::Tan: return {std::tan(a)};
    case Op::Asin: return {std::asin(a)};
    case Op::Acos: return {std::acos(a)};
    default: return {std::atan(a)};
  }
}

__uint128_t apply_to_integers(Op op, __int128_t a, __int128_t b) {
  const int shift = b < 0 || b > 64 ? 64 : static_cast<int>(b);
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return static_cast<__uint128_t>(a) * b;
    case Op::Div: return b == 0 ? 0 : a / b;
    case Op::Rem: return b == 0 ? 0 : a % b;
    case Op::Min: return std::min(a, b);
    case Op::Max: return std::max(a, b);
    case Op::Less: return a < b;
    case Op::Equal: return a == b;
    case Op::Neg: return -a;
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::ShiftLeft: return a << shift;
    case Op::ShiftRight: return a >> shift;
    default: return a < 0 ? -a : a;
  }
}

Scalar apply(Op op, DType type, Scalar a, Scalar b) {
  if (type == DType::Float64) return apply_to_floats(op, a.real, b.real);
  if (is_float(type)) return apply_to_floats(op, static_cast<float>(a.real), static_cast<float>(b.real));
  const auto whole = [&](Scalar x) {
    return type == DType::UInt64 ? __int128_t{static_cast<uint64_t>(x.integer)} : x.integer;
  };
  return {.integer = static_cast<int64_t>(apply_to_integers(op, whole(a), whole(b)))};
}

// What program.h says, one element at a time.
struct Oracle {
  const Program& program;
  std::vector<int64_t> symbols;
  Memory memory;
  std::vector<int64_t> variables = std::vector<int64_t>(program.extents.size());
  std::vector<Scalar> values = std::vector<Scalar>(program.nodes.size());

  int64_t at(const Dim& index) const { return index.evaluate(symbols, variables); }
  bool inside(const Node& node) const {
    return std::ranges::all_of(node.bounds, [&](auto& b) { return at(b.index) >= 0 && at(b.index) < at(b.extent); });
  }

  int reduce(int begin) {
    int end = begin;
    while (program.nodes[end].op != Op::Reduce || program.nodes[end].args[1] != begin) ++end;
    const Node& node = program.nodes[end];
    const auto op = static_cast<Op>(node.integer);
    Scalar total = op == Op::Mul ? Scalar{1, 1} : Scalar{};
    if (op == Op::Min) total = {kInfinity, node.type == DType::UInt64 ? -1 : INT64_MAX};
    if (op == Op::Max) total = {-kInfinity, node.type == DType::UInt64 ? 0 : INT64_MIN};
    const int64_t variable = program.nodes[begin].integer;
    for (variables[variable] = 0; variables[variable] < at(program.extents[variable]); ++variables[variable]) {
      evaluate(begin + 1, end);
      total = apply(op, node.type, total, values[node.args[0]]);
    }
    values[end] = total;
    return end;
  }

  void evaluate(int begin, int end) {
    for (int id = begin; id < end; ++id) {
      const Node& node = program.nodes[id];
      const auto arg = [&](int i) { return node.args[i] < 0 ? Scalar{} : values[node.args[i]]; };
      const DType from = node.args[0] < 0 ? node.type : program.nodes[node.args[0]].type;
      Scalar& value = values[id];
      switch (node.op) {
        case Op::Constant: value = {node.real, node.integer}; break;
        case Op::Index: value.integer = at(node.index); break;
        case Op::InBounds: value.integer = inside(node); break;
        case Op::Load:
          value = inside(node) ? read(memory[node.integer].data(), node.type, at(node.index)) : Scalar{};
          break;
        case Op::Loop: id = reduce(id); break;
        case Op::Bind:
          variables[node.integer] =
              std::max<int64_t>(std::min(arg(0).integer, at(program.extents[node.integer]) - 1), 0);
          break;
        case Op::Cast: value = convert(arg(0), from, node.type, node.type); break;
        case Op::Saturate: value = saturate(arg(0).real, node.type); break;
        case Op::Reinterpret: value = convert(arg(0), from, static_cast<DType>(node.integer), node.type); break;
        case Op::Select: value = arg(arg(0).integer != 0 ? 1 : 2); break;
        default: value = apply(node.op, from, arg(0), arg(1));
      }
    }
  }

  void run(int axis = 0) {
    if (axis < program.rank) {
      for (variables[axis] = 0; variables[axis] < at(program.extents[axis]); ++variables[axis]) run(axis + 1);
      return;
    }
    evaluate(0, static_cast<int>(program.nodes.size()));
    for (const Store& store : program.stores) {
      const DType type = program.operands[store.operand];
      write(&memory[store.operand].at(at(store.index) * size_of(type)), type, values[store.value], type);
    }
  }
};

Memory interpret(const Program& program, std::span<const int64_t> symbols, Memory memory, ThreadPool& pool, Isa isa) {
  std::vector<std::byte*> operands;
  for (auto& operand : memory) operands.push_back(operand.data());
  Interpreter(program, symbols, pool, isa).run(operands);
  return memory;
}

TEST(Interpreter, AgreesWithAnOracleOnRandomPrograms) {
  ThreadPool pool(3);
  for (int seed = 0; seed < 800; ++seed) {
    const RandomProgram random(seed);
    const Program& program = random.program;
    verify(program);
    Oracle oracle{program, random.symbols, random.memory};
    oracle.run();
    const Isa isa = std::min(static_cast<Isa>(seed % 3), allowed_isa());
    const Memory memory = interpret(program, random.symbols, random.memory, pool, isa);
    ASSERT_EQ(first_difference(program, memory, oracle.memory), "") << "seed " << seed;
  }
}

// The operands are mapped, but only the pages that are touched take memory.
TEST(Interpreter, IndexesPastTwoToThe32) {
  constexpr int64_t kRows = 5;
  constexpr int64_t kPitch = int64_t{1} << 30;
  void* const mapping =
      mmap(nullptr, 2 * kRows * kPitch, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) GTEST_SKIP() << "there is too little address space";
  auto* const table = static_cast<std::byte*>(mapping);
  std::byte* const result = table + kRows * kPitch;
  for (int64_t row = 0; row < kRows; ++row) table[row * kPitch] = static_cast<std::byte>(kRows - 1 - row);

  Builder builder({kRows});
  const int source = builder.add_operand(DType::UInt8);
  const Dim place = builder.point()[0] * kPitch;
  const Dim mirrored = builder.bind(builder.load(source, place), kRows);
  builder.store(builder.add_operand(DType::UInt8), place, builder.load(source, mirrored * kPitch));
  ThreadPool pool(1);
  Interpreter(builder.program(), {}, pool).run(std::array{table, result});
  for (int64_t row = 0; row < kRows; ++row) EXPECT_EQ(result[row * kPitch], static_cast<std::byte>(row));
  munmap(mapping, 2 * kRows * kPitch);
}

// Runs a program whose operands are one FP32 input, which it misaligns, and one FP32 output.
std::vector<float> run_on_floats(const Program& program, const std::vector<float>& input, size_t outputs, int threads) {
  std::vector<std::byte> shifted(input.size() * sizeof(float) + 1);
  std::memcpy(&shifted[1], input.data(), input.size() * sizeof(float));
  std::vector<float> output(outputs);
  ThreadPool pool(threads);
  Interpreter(program, {}, pool).run(std::array{&shifted[1], reinterpret_cast<std::byte*>(output.data())});
  return output;
}

TEST(Interpreter, ItsOwnFunctionsAreWithinTwoUnitsOfTheLastPlace) {
  std::vector<float> x = {-kInfinity, -1e30F, -0.0F, 1e-40F, 1e-20F, 88.72283F, 88.72284F, 1e30F, kInfinity, NAN};
  for (int i = -110'000; i < 90'000; i += 3)
    x.insert(x.end(), {static_cast<float>(i) / 1000, static_cast<float>(i) / 50'000});
  const Dim i = Dim::variable(0, std::ssize(x));
  for (const Op op : {Op::Exp, Op::Tanh, Op::Erf}) {
    const Program program{.operands = {DType::Float32, DType::Float32},
                          .extents = {std::ssize(x)},
                          .rank = 1,
                          .nodes = {{.op = Op::Load, .index = i}, {.op = op, .args = {0, -1, -1}}},
                          .stores = {{1, i, 1}}};
    const std::vector<float> y = run_on_floats(program, x, x.size(), 2);
    for (size_t k = 0; k < x.size(); ++k) {
      const auto want = static_cast<float>(apply_to_floats<double>(op, x[k], 0).real);
      if (std::isfinite(want)) {
        ASSERT_NEAR(y[k], want, 2 * (std::abs(want) - std::nextafter(std::abs(want), -1.0F))) << name_of(op) << x[k];
      } else {
        ASSERT_TRUE(std::isnan(want) ? std::isnan(y[k]) : y[k] == want) << name_of(op) << x[k];
      }
    }
  }
}

TEST(Interpreter, LongSumsAreAccurateAndIndependentOfTheThreads) {
  constexpr int kElements = 1 << 22;
  const std::vector<float> tenths(kElements, 0.1F);
  for (const int columns : {1, 4, 512}) {
    const Dim column = Dim::variable(0, columns);
    const int rows = kElements / columns;
    const Program program{.operands = {DType::Float32, DType::Float32},
                          .extents = {columns, rows},
                          .rank = 1,
                          .nodes = {{.op = Op::Loop, .integer = 1},
                                    {.op = Op::Load, .index = Dim::variable(1, rows) * columns + column},
                                    {.op = Op::Reduce, .args = {1, 0, -1}, .integer = static_cast<int>(Op::Add)}},
                          .stores = {{1, column, 2}}};
    const std::vector<float> sums = run_on_floats(program, tenths, columns, 1);
    for (const float sum : sums) ASSERT_FLOAT_EQ(sum, 0.1F * static_cast<float>(rows));
    EXPECT_EQ(run_on_floats(program, tenths, columns, 3), sums);
  }
}

}  // namespace
}  // namespace trivet::loop
