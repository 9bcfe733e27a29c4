#include "cpu/runtime/cpu_device.h"

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "cpu/runtime/instruction_set.h"
#include "cpu/runtime/product_call.h"

namespace trivet::cpu {
namespace {

using loop::Op;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kSide = 5;

// Floats that end where an unreadable page begins.
std::shared_ptr<float> fenced(size_t count, float value) {
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t bytes = (count * sizeof(float) / page + 1) * page;
  auto* start = static_cast<char*>(mmap(nullptr, bytes + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0));
  mprotect(start + bytes, page, PROT_NONE);
  float* floats = reinterpret_cast<float*>(start + bytes) - count;
  std::fill_n(floats, count, value);
  return {floats, [=](float*) { munmap(start, bytes + page); }};
}

// A padded 3x3 convolution that keeps its channels, plus a bias and a residual.
struct Convolution {
  Convolution(Kernel kernel, int64_t channels) {
    const int patch = winograd_side(kernel) == 0 ? 3 : winograd_side(kernel) + 2;
    const Dim image = kSide * kSide * channels;
    const Dim filter = round_up(channels, kPanel) * patch * patch * (kernel == Kernel::Depthwise ? 1 : channels);
    for (const Dim& elements : {image, filter, image, Dim(channels), image}) {
      call.operands.push_back({static_cast<int>(plan.buffers.size())});
      plan.buffers.push_back({.shape = {elements}});
    }
    ProductSizes<Dim> sizes{1, kSide, kSide, channels, channels, 1};
    sizes.terms = {{channels, image, {kSide, kSide * channels, 3, 1, 1, 1}, {kSide, channels, 3, 1, 1, 1}}};
    sizes.operand_strides = {{0, 0, 0, 1}, {image, kSide * channels, channels, 1}};
    for (const Dim* field : sizes.fields()) call.parameters.push_back(*field);
    call.kernel = static_cast<int>(kernel);
    call.epilogue = {.operands = std::vector(4, DType::Float32),
                     .nodes = {{.op = Op::Load},
                               {.op = Op::Load, .integer = 1},
                               {.op = Op::Load, .integer = 2},
                               {.op = Op::Add, .args = {0, 1, -1}},
                               {.op = Op::Add, .args = {3, 2, -1}}},
                     .stores = {{3, 0, 4}}};
  }

  // With a filter of zeros, a bias of 3 and a residual of 4.
  std::vector<float> run() const {
    const float fills[] = {-1, 0, 1, 3, 4};
    std::vector<std::shared_ptr<float>> memory;
    std::vector<std::byte*> addresses;
    for (const plan::Buffer& buffer : plan.buffers) {
      memory.push_back(fenced(buffer.shape[0].value(), fills[memory.size()]));
      addresses.push_back(reinterpret_cast<std::byte*>(memory.back().get()));
    }
    const plan::Action action = call;
    const auto module = open_device(2)->load(plan);
    module->prepare(std::array{&action}, {})->run(addresses, nullptr);
    return {memory[0].get(), memory[0].get() + plan.buffers[0].shape[0].value()};
  }

  plan::Plan plan;
  plan::CpuCall call;
};

TEST(CpuDevice, KernelsTouchNothingPastTheirOperands) {
  const char* const before = std::getenv("TRIVET_CPU_ISA");
  const std::string restored = before == nullptr ? "" : before;
  for (const char* isa : {"baseline", "avx2", "avx512"}) {
    setenv("TRIVET_CPU_ISA", isa, 1);
    for (const Kernel kernel : {Kernel::Direct, Kernel::Depthwise, Kernel::Winograd2, Kernel::Winograd4}) {
      for (const int channels : {1, 2, 3, 9, 16, 17, 47, 67}) {
        EXPECT_THAT(Convolution(kernel, channels).run(), testing::Each(7.0F))
            << isa << ", kernel " << static_cast<int>(kernel) << ", " << channels << " channels";
      }
    }
  }
  setenv("TRIVET_CPU_ISA", restored.c_str(), 1);
}

TEST(CpuDevice, RefusesMalformedCalls) {
  enum Parameter { kImagePitch = 7, kStrideDown = 11, kPaddingAbove = 13 };
  const struct {
    const char* message;
    void (*damage)(plan::CpuCall&);
  } cases[] = {
      {"there is no CPU kernel 0", [](plan::CpuCall& call) { call.kernel = 0; }},
      {"there is no CPU kernel 257", [](plan::CpuCall& call) { call.kernel = 257; }},
      {"wrong number of operands", [](plan::CpuCall& call) { call.operands.pop_back(); }},
      {"wrong number of operands", [](plan::CpuCall& call) { call.epilogue = {}; }},
      {"wrong number of parameters", [](plan::CpuCall& call) { call.parameters.pop_back(); }},
      {"not a function of the sum", [](plan::CpuCall& call) { call.epilogue.nodes[1].index = 1; }},
      {"a size of its result", [](plan::CpuCall& call) { call.parameters[3] = 0; }},
      {"outside a buffer", [](plan::CpuCall& call) { call.parameters[0] = 2; }},
      {"outside a buffer", [](plan::CpuCall& call) { call.operands[kFilterOperand].offset = 1; }},
      {"outside a buffer", [](plan::CpuCall& call) { call.operands[kFirstImageOperand].offset = -1; }},
      {"outside a buffer", [](plan::CpuCall& call) { call.parameters[kImagePitch] = INT64_MAX; }},
      {"too far beyond its image", [](plan::CpuCall& call) { call.parameters[kStrideDown] = INT64_MAX; }},
      {"too far beyond its image", [](plan::CpuCall& call) { call.parameters[kPaddingAbove] = INT64_MIN; }},
  };
  for (const auto& c : cases) {
    Convolution convolution(Kernel::Direct, 4);
    c.damage(convolution.call);
    EXPECT_THAT([&] { convolution.run(); }, ThrowsMessage<Error>(HasSubstr(c.message)));
  }
}

TEST(CpuDevice, RefusesAKernelThatWritesToAnInputOrAWeight) {
  for (const plan::BufferKind kind : {plan::BufferKind::Input, plan::BufferKind::Packed}) {
    Convolution convolution(Kernel::Direct, 4);
    convolution.plan.buffers[kResultOperand].kind = kind;
    EXPECT_THAT([&] { convolution.run(); }, ThrowsMessage<Error>(HasSubstr("read-only")));
  }
}

}  // namespace
}  // namespace trivet::cpu
