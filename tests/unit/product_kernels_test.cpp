// Each instruction set's products against plain loops and the interpreter's arithmetic. The code for VNNI and AMX
// is also compiled here with portable instructions, so that it is tested on any processor.
#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "base/dtype.h"
#include "base/error.h"
#include "cpu/runtime/direct.h"
#include "cpu/runtime/integer.h"
#include "cpu/runtime/integer_epilogue.h"
#include "cpu/runtime/integer_winograd.h"
#include "cpu/runtime/windows.h"
#include "loop/builder.h"
#include "unit/kernel_support.h"

#pragma GCC diagnostic ignored "-Wpsabi"
#define TRIVET_EMULATE_VNNI
#include "cpu/kernels/amx.h"
#include "cpu/kernels/integer_table.h"

namespace trivet::cpu {
namespace {

using loop::Op;
using loop::ValueId;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::vector<IntegerInstructionSet> instruction_sets() {
  std::vector sets = {integer_kernel_table("emulated VNNI"),
                      integer_kernel_table("emulated AMX", multiply_matrices<Dot::Levels>)};
  const IntegerIsa best = claim(allowed_integer_isa());
  for (int i = 0; i <= static_cast<int>(best); ++i) {
    const auto isa = static_cast<IntegerIsa>(i);
    // AVX-512 came first.
    if (isa != IntegerIsa::AvxVnni || best == isa || best == IntegerIsa::Amx) sets.push_back(instructions_of(isa));
  }
  return sets;
}

// A seeded call, with its operands in memory. Floats that are multiplied are small integers, so their sums are exact.
class RandomProduct {
 public:
  // `family` is Int8, BFloat16 or Float32.
  explicit RandomProduct(int seed, DType family = DType::Int8) : random_(seed), family_(family) {
    const bool depthwise = family != DType::BFloat16 && pick({0, 0, 0, 1}) == 1;
    const Kernel of_floats =
        depthwise ? Kernel::Depthwise : (family == DType::Float32 ? Kernel::Direct : Kernel::BFloat16Direct);
    const Kernel kernel = is_float(family) ? of_floats : (depthwise ? Kernel::IntegerDepthwise : Kernel::IntegerDirect);
    call.kernel = static_cast<int>(kernel);
    const int groups = depthwise ? 1 : pick({1, 1, 3});
    const int channels = groups * pick({1, 7, 16, 24, 41, 64, 83});
    sizes_ = {pick({1, 2}), pick({1, 4, 7}), pick({1, 5, 8}), channels, channels, groups};
    const DType image = is_float(family) ? family : pick({DType::Int8, DType::UInt8});
    call.operands.resize(kFirstImageOperand);
    for (int terms = pick({1, 1, 2}); terms > 0; --terms)
      add_term(depthwise ? channels : pick({1, 3, 8, 21, 36, 64, 70, 132}), image);
    depth_ = divide_up(depth_, depth_run(kernel)) * depth_run(kernel);
    call.operands[kFilterOperand] =
        add_buffer(family, groups * divide_up(channels / groups, kPanel) * kPanel * depth_, true);
    write_epilogue();
    call.operands[kResultOperand] = add_buffer(call.epilogue.operands.back(), rows() * channels);
    for (const int64_t* field : sizes_.fields()) call.parameters.emplace_back(*field);
  }

  // A 3x3 convolution of 6x6 images, whose levels and weights are all at the ends of their ranges. Image i and column i
  // take the bits of i as signs along both axes, which is how a transform's values grow most.
  RandomProduct(DType image, int images, int channels) : family_(DType::Int8), depth_(9L * channels) {
    const auto extreme = [](DType type, int signs, int64_t y, int64_t x) {
      const bool is_high = ((signs >> 1 >> y ^ signs >> 1 >> x ^ signs) & 1) != 0;
      return static_cast<std::byte>((is_high ? 255 : 0) - (type == DType::Int8 ? 128 : 0));
    };
    const Problem::Axis down{6, 6L * channels, 3, 1, 1, 0}, across{6, channels, 3, 1, 1, 0};
    sizes_ = {images, 4, 4, kPanel, kPanel, 1, {{channels, 36L * channels, down, across}}};
    call = {static_cast<int>(Kernel::IntegerDirect), {{}, add_buffer(DType::Int8, kPanel * depth_)}};
    for (int64_t i = 0; i < kPanel * depth_; ++i) {
      const int64_t tap = i / kPanel / channels;
      addresses_.back()[i] = extreme(DType::Int8, static_cast<int>(i / kQuad % kPanel), tap / 3, tap % 3);
    }
    call.operands.push_back(add_buffer(image, 36L * images * channels));
    for (int i = 0; i < 36 * images; ++i) {
      std::fill_n(addresses_.back() + i * channels, channels, extreme(image, i / 36, i / 6 % 6, i % 6));
    }
    const ValueId sum = builder_.load(builder_.add_operand(DType::Int32), 0);
    builder_.store(builder_.add_operand(DType::Int32), 0, sum);
    call.epilogue = builder_.program();
    call.operands[kResultOperand] = add_buffer(DType::Int32, rows() * kPanel);
    for (const int64_t* field : sizes_.fields()) call.parameters.emplace_back(*field);
  }

  Problem problem() const {
    check_call(call);
    return make_problem(call, buffers, {});
  }

  std::vector<std::byte> run(const IntegerInstructionSet& kernels, Processor& processor) const {
    return run(*integer_step(problem(), call.epilogue, kernels, processor), processor);
  }

  std::vector<std::byte> run(Step& step, const Processor& processor) const {
    std::ranges::fill(result(), std::byte{0x55});
    step.run(addresses_, Workspace(step.workspace_size(), processor.pool.threads()));
    return comparable_result();
  }

  std::vector<std::byte> expected() const {
    const Problem p = problem();
    std::vector<float> sums(rows() * p.channels);
    for (size_t i = 0; i < sums.size(); ++i) {
      const int32_t sum = sum_at(p, i / p.channels, i % p.channels);
      sums[i] = is_float(family_) ? static_cast<float>(sum) : std::bit_cast<float>(sum);
    }
    Epilogue epilogue(call.epilogue, p, Isa::Baseline);
    std::vector<float> scratch(epilogue.scratch_size());
    epilogue.bind(addresses_);
    epilogue.apply(sums.data(), {0, rows(), 0, p.channels}, scratch.data());
    return comparable_result();
  }

  plan::CpuCall call;
  std::vector<plan::Buffer> buffers;
  bool has_only_stages = true;

 private:
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }
  int64_t rows() const { return sizes_.batch * sizes_.height * sizes_.width; }
  std::span<std::byte> result() const {
    return {addresses_.back(), static_cast<size_t>(rows() * sizes_.channels * size_of(buffers.back().type))};
  }

  // Which NaN an operation gives depends on the order of its operands.
  std::vector<std::byte> comparable_result() const {
    std::vector<std::byte> bytes(result().begin(), result().end());
    const DType type = buffers.back().type;
    for (int64_t i = 0; i < rows() * sizes_.channels && is_float(type) && size_of(type) > 1; ++i) {
      if (std::isnan(read_real(type, bytes.data(), i))) write_real(type, bytes.data(), i, NAN);
    }
    return bytes;
  }

  plan::Address add_buffer(DType type, int64_t elements, bool is_whole = false) {
    buffers.push_back({.type = type, .shape = {elements}});
    std::byte* data = addresses_.emplace_back(memory_.emplace_back(fenced(elements * size_of(type))).get());
    std::generate_n(data, elements * size_of(type), [&] { return static_cast<std::byte>(random_()); });
    for (int64_t i = 0; i < elements && is_whole && is_float(type); ++i) {
      write_real(type, data, i, static_cast<int>(random_() % 31) - 15);
    }
    for (int64_t i = 0; i < elements && !is_whole && type == DType::Float32; ++i) {
      const float usual = static_cast<float>(random_() % 4001) / pick({1000.0F, 16.0F}) - 2;
      write(data + i * sizeof(float), random_() % 50 != 0 ? usual : pick({NAN, INFINITY, -0.0F, 0.0F, -1e30F}));
    }
    return {static_cast<int>(buffers.size()) - 1};
  }

  void add_term(int64_t channels, DType type) {
    const int dense_taps = pick({0, 0, 1, 3, 3});
    const auto axis = [&](int64_t places, int64_t pitch) -> Problem::Axis {
      if (dense_taps > 0) return {places, pitch, dense_taps, 1, 1, dense_taps / 2};
      return {
          places + pick({0, 3}), pitch,           pick({1, 2, 3, is_float(family_) ? 5 : 3, is_float(family_) ? 7 : 1}),
          pick({1, 2}),          pick({1, 1, 2}), pick({-1, 0, 1, 2})};
    };
    const Problem::Axis across = axis(sizes_.width, channels * sizes_.groups);
    const Problem::Axis down = axis(sizes_.height, across.extent * across.pitch);
    sizes_.terms.push_back({channels, down.extent * down.pitch, down, across});
    call.operands.push_back(add_buffer(type, sizes_.batch * down.extent * down.pitch, true));
    depth_ += down.taps * across.taps * (is_depthwise(static_cast<Kernel>(call.kernel)) ? 1 : channels);
  }

  ValueId load(DType type, std::array<int64_t, 4> strides, bool is_whole = false) {
    sizes_.operand_strides.push_back(strides);
    call.operands.push_back(
        add_buffer(type, strides[3] == 0 ? 1 : sizes_.channels * (strides[2] == 0 ? 1 : rows()), is_whole));
    return builder_.load(builder_.add_operand(type), 0);
  }
  ValueId per_column(DType type = DType::Float32) { return load(type, {0, 0, 0, pick({0, 1})}); }
  ValueId convert(Op op, DType type, ValueId x) { return builder_.apply(op, type, std::array{x}); }
  ValueId to_float(ValueId x) { return convert(Op::Cast, DType::Float32, x); }

  ValueId residual() {
    const int64_t line = sizes_.width * sizes_.channels;
    const DType type = pick({DType::Int8, DType::UInt8, DType::Float32});
    ValueId x = to_float(load(type, {sizes_.height * line, line, sizes_.channels, 1}));
    if (pick({0, 1}) == 1) x = builder_.apply(Op::Sub, x, to_float(load(type, {})));
    return pick({0, 1}) == 1 ? builder_.apply(Op::Mul, x, per_column()) : x;
  }

  // With zero points that are levels, or only nearly.
  ValueId requantize(ValueId x) {
    const auto zero = [&] { return builder_.real(pick({0.0, 3.0, 122.0, 255.0, 255.0, 2.5, 300.0})); };
    x = builder_.apply(Op::Add, convert(Op::Round, DType::Float32, x), zero());
    return builder_.apply(Op::Sub, to_float(convert(Op::Saturate, pick({DType::UInt8, DType::UInt8, DType::Int8}), x)),
                          zero());
  }

  // What a kernel for floats does in its registers.
  ValueId add_usual(ValueId x) {
    const int64_t line = sizes_.width * sizes_.channels;
    if (pick({0, 1}) == 1) x = builder_.apply(Op::Add, x, load(DType::Float32, {0, 0, 0, 1}, true));
    if (pick({0, 1}) == 1) {
      x = builder_.apply(Op::Add, x, load(DType::Float32, {sizes_.height * line, line, sizes_.channels, 1}, true));
    }
    return pick({0, 1}) == 1 ? builder_.apply(Op::Max, x, builder_.real(-7)) : x;
  }

  // The list that a residual block's last product has.
  ValueId add_residual_stages(ValueId x) {
    x = builder_.apply(Op::Mul, requantize(builder_.apply(Op::Add, x, per_column())), per_column());
    return builder_.apply(Op::Div, builder_.apply(Op::Add, x, residual()), per_column());
  }

  ValueId add_stage(ValueId x) {
    switch (pick({0, 0, 0, 0, 1, 1, 2, 3, 4, 5})) {
      case 0: return builder_.apply(pick({Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Min, Op::Max}), x, per_column());
      case 1: return builder_.apply(Op::Add, x, residual());
      case 2: return convert(Op::Round, DType::Float32, x);
      case 3: return to_float(convert(Op::Saturate, pick({DType::Int8, DType::UInt8}), x));
      case 4: return requantize(x);
      default: has_only_stages = false; return builder_.apply(Op::Mul, x, convert(Op::Abs, DType::Float32, x));
    }
  }

  void write_epilogue() {
    const bool floats = is_float(family_);
    const DType sum = floats ? DType::Float32 : DType::Int32;
    ValueId x = builder_.load(builder_.add_operand(sum), 0);
    const DType type =
        pick({sum, DType::Float32, DType::Int8, DType::UInt8, floats ? DType::BFloat16 : DType::Float8E4M3FN});
    has_only_stages = type != DType::Float8E4M3FN;
    if (floats) x = add_usual(x);
    if (!floats && pick({0, 0, 1}) == 1)
      x = builder_.apply(pick({Op::Add, Op::Sub}), DType::Int32, std::array{x, per_column(DType::Int32)});
    if (type != DType::Int32 && (!floats || pick({0, 1}) == 1)) {
      x = builder_.apply(Op::Mul, to_float(x), builder_.real(0x1p-10));
      const int count = pick({-1, 0, 1, 3, 6});
      if (count < 0) x = add_residual_stages(x);
      for (int stage = 0; stage < count; ++stage) x = add_stage(x);
    }
    if (size_of(type) == 1) x = convert(Op::Saturate, type, x);
    builder_.store(builder_.add_operand(type), 0, x);
    call.epilogue = builder_.program();
  }

  int32_t sum_at(const Problem& p, int64_t row, int64_t column) const {
    const bool depthwise = is_depthwise(p.kernel);
    const int64_t run = depth_run(p.kernel);
    const int64_t columns = p.channels / p.groups;
    const int64_t panel = column / columns * divide_up(columns, kPanel) + column % columns / kPanel;
    const int64_t weights = panel * depth_ * kPanel + column % columns % kPanel * run;
    const auto number = [&](DType type, int operand, int64_t at) {
      const std::byte* data = p.address(operand, addresses_);
      return static_cast<int32_t>(is_float(type) ? static_cast<int64_t>(read_real(type, data, at))
                                                 : read_integer(type, data, at));
    };
    int32_t sum = 0;
    int64_t k = 0;
    for (int i = 0; i < std::ssize(p.terms); ++i) {
      const auto& [channels, image_pitch, down, across] = p.terms[i];
      const int64_t image = row / p.width / p.height * image_pitch + (depthwise ? column : column / columns * channels);
      for (int64_t tap = 0; tap < down.taps * across.taps; ++tap) {
        const int64_t y = row / p.width % p.height * down.stride + tap / across.taps * down.dilation - down.pad_before;
        const int64_t x = row % p.width * across.stride + tap % across.taps * across.dilation - across.pad_before;
        for (int64_t c = 0; c < (depthwise ? 1 : channels); ++c, ++k) {
          if (y < 0 || y >= down.extent || x < 0 || x >= across.extent) continue;
          sum += number(p.image_type, kFirstImageOperand + i, image + y * down.pitch + x * across.pitch + c) *
                 number(family_, kFilterOperand, weights + k / run * run * kPanel + k % run);
        }
      }
    }
    return sum;
  }

  std::mt19937 random_;
  DType family_;
  ProductSizes<int64_t> sizes_;
  int64_t depth_ = 0;
  loop::Builder builder_{Shape()};
  std::vector<std::shared_ptr<std::byte>> memory_;
  std::vector<std::byte*> addresses_;
};

TEST(IntegerKernels, GiveTheInterpretersBitsAndTouchNothingPastTheirOperands) {
  Processor alone(1);
  Processor several(3);
  for (int seed = 0; seed < 250; ++seed) {
    const RandomProduct product(seed);
    const std::vector<std::byte> expected = product.expected();
    for (const IntegerInstructionSet& kernels : instruction_sets()) {
      ASSERT_TRUE(product.run(kernels, seed % 4 == 0 ? several : alone) == expected)
          << kernels.name << ", seed " << seed << "\n"
          << to_string(product.call.epilogue);
    }
    const Problem problem = product.problem();
    EXPECT_EQ(IntegerEpilogue(product.call.epilogue, problem, kIntegerBaseline, Isa::Baseline).stays_in_registers(),
              product.has_only_stages)
        << to_string(product.call.epilogue);
  }
}

// With either tile, whether or not that is the fastest way. Returns whether the product can be done so.
bool check_winograd(const RandomProduct& product, Processor& processor) {
  if (!has_exact_winograd(product.problem())) return false;
  const std::vector<std::byte> expected = product.expected();
  for (const IntegerInstructionSet& kernels : instruction_sets()) {
    for (const int side : {2, 4}) {
      if ((side == 2 ? kernels.winograd2 : kernels.winograd4).multiply == nullptr) continue;
      const auto step = integer_winograd_step(product.problem(), side, product.call.epilogue, kernels, processor);
      EXPECT_TRUE(product.run(*step, processor) == expected) << kernels.name << ", tiles of " << side;
    }
  }
  return true;
}

TEST(IntegerWinograd, GivesTheInterpretersBitsAndTouchesNothingPastItsOperands) {
  Processor processor(3);
  int checked = 0;
  for (int seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    checked += check_winograd(RandomProduct(seed), processor) ? 1 : 0;
  }
  EXPECT_GT(checked, 20);
}

TEST(IntegerWinograd, IsExactAtTheEndsOfTheRangesOrElseNotUsed) {
  Processor processor(1);
  for (const DType image : {DType::Int8, DType::UInt8}) {
    EXPECT_TRUE(check_winograd(RandomProduct(image, 128, 4), processor));
    EXPECT_TRUE(check_winograd(RandomProduct(image, 2, 1824), processor));
    EXPECT_FALSE(check_winograd(RandomProduct(image, 2, 1828), processor));
  }
}

TEST(BFloat16Kernels, GiveTheInterpretersBitsAndTouchNothingPastTheirOperands) {
  Processor processor(3);
  const IntegerIsa best = claim(allowed_integer_isa());
  std::vector sets = {bfloat16_kernel_table("emulated AMX", multiply_matrices<Dot::BFloat16>)};
  for (const IntegerIsa isa : {IntegerIsa::Baseline, IntegerIsa::Avx2, IntegerIsa::Avx512Vnni, IntegerIsa::Amx}) {
    if (isa <= best) sets.push_back(bfloat16_instructions_of(isa));
  }
  for (int seed = 0; seed < 60; ++seed) {
    const RandomProduct product(seed, DType::BFloat16);
    const std::vector<std::byte> expected = product.expected();
    for (const IntegerInstructionSet& kernels : sets) {
      ASSERT_TRUE(product.run(kernels, processor) == expected) << kernels.name << ", seed " << seed;
    }
  }
}

TEST(FloatKernels, GiveTheInterpretersBitsAndTouchNothingPastTheirOperands) {
  const auto processors = each_processor(3);
  for (int seed = 0; seed < 120; ++seed) {
    const RandomProduct product(seed, DType::Float32);
    const std::vector<std::byte> expected = product.expected();
    const Problem problem = product.problem();
    for (const auto& processor : processors) {
      const std::unique_ptr<Step> step = suits_window_step(problem)
                                             ? window_step(problem, product.call.epilogue, *processor)
                                             : direct_step(problem, product.call.epilogue, *processor);
      ASSERT_TRUE(product.run(*step, *processor) == expected)
          << processor->instructions.name << ", seed " << seed << "\n"
          << to_string(product.call.epilogue);
    }
  }
}

TEST(IntegerKernels, RefuseMalformedCalls) {
  using Product = RandomProduct;
  const struct {
    const char* message;
    void (*damage)(Product&);
  } cases[] = {
      {"not a function of the sum", [](Product& p) { p.call.kernel = static_cast<int>(Kernel::Direct); }},
      {"wrong number of", [](Product& p) { p.call.kernel = static_cast<int>(Kernel::IntegerMaxPool); }},
      {"wrong type", [](Product& p) { p.buffers[p.call.operands[kFilterOperand].buffer].type = DType::UInt8; }},
      {"wrong type", [](Product& p) { p.buffers[p.call.operands[kFirstImageOperand].buffer].type = DType::Bool; }},
      {"wrong type", [](Product& p) { p.call.operands[kFirstImageOperand].buffer = -1; }},
      {"outside a buffer", [](Product& p) { p.call.operands[kResultOperand].offset = 1; }},
      {"outside a buffer", [](Product& p) { p.call.operands[kFilterOperand].offset = 1; }},
      {"outside a buffer", [](Product& p) { p.call.operands[kFirstImageOperand].offset = 1; }},
  };
  for (int seed = 0; seed < 10; ++seed) {
    for (const auto& c : cases) {
      Product product(seed);
      c.damage(product);
      EXPECT_THAT([&] { product.problem(); }, ThrowsMessage<Error>(HasSubstr(c.message)));
    }
  }
}

}  // namespace
}  // namespace trivet::cpu
