#include <algorithm>
#include <cstring>
#include <limits>
#include <random>

#include "base/hash.h"
#include "plan/check.h"
#include "plan/dim_table.h"
#include "plan/file_format.h"
#include "plan/header.h"
#include "unit/engine_support.h"

namespace trivet::testing {
namespace {

using namespace plan;
using namespace sample;

Plan cpu_plan() {
  Plan plan = sample_plan();
  plan.buffers[kPacked].data = floats({3, 6, 0});
  plan.stripped = false;
  plan.fixed_weights = {{"axes", 0xfedcba9876543210}};
  plan.fingerprints = {0x8123456789abcdef};
  const CpuCall call{.kernel = 1, .operands = {{kX, 1}}, .parameters = {-7}, .epilogue = plan.recipes[0].program};
  plan.steps.push_back({"tuned", {{0, "call", call}}});
  return plan;
}

Plan cuda_plan() {
  Plan plan = cpu_plan();
  const Dim batch = plan.buffers[kX].shape[0];
  plan.target = {DeviceKind::Cuda, "NVIDIA H100", 90, 132, 232448};
  plan.kernels = {bytes_of(std::string(50, 'c')), bytes_of("another")};
  const TensorMap tiled{{kPacked, 0}, true, {64, batch}, {256}, {32, 8}, 128};
  const TensorMap im2col{{kScaled, 4}, false, {8, 5, batch}, {32, 160}, {8, 64}, 32, {-1}, {-2}, {2}};
  const std::vector<CudaArgument> arguments = {Address{kY, batch}, Int32s{{1, batch}},
                                               Int64{std::numeric_limits<int64_t>::min()}, tiled, im2col};
  plan.steps = {{"conv", {{0, "wgmma", CudaCall{1, ceil_div(batch, 3), 384, 2, 4096, arguments}}}}};
  plan.script = {RunSteps{0, 1}};
  return plan;
}

std::vector<std::byte> file_of(const Plan& plan) { return concatenate(write(plan)); }
std::string read_error(std::span<const std::byte> file) {
  return error_of([&] { read(Bytes::copy_of(file)); });
}
CudaCall& cuda_call(Plan& plan) { return std::get<CudaCall>(plan.steps[0].variants[0].action); }

TEST(Plan, ListsTheBuffersOfEachAction) {
  EXPECT_THAT(buffers_of(cpu_plan().steps[0].variants[0].action), ElementsAre(kX, kPacked, kScaled));
  EXPECT_THAT(buffers_of(cpu_plan().steps[2].variants[0].action), ElementsAre(kX));
  EXPECT_THAT(buffers_of(cuda_plan().steps[0].variants[0].action), ElementsAre(kY, kPacked, kScaled));
}

TEST(Plan, SelectsTheFirstVariantThatAppliesOrElseTheLast) {
  Step step = sample_plan().steps[0];
  step.variants.back().guard = -1;
  EXPECT_EQ(select_variant(step, Dims{2}).tactic, "few");
  EXPECT_EQ(select_variant(step, Dims{3}).tactic, "many");
}

TEST(PlanFile, ReadsBackWhatWasWritten) {
  for (const Plan& plan : {sample_plan(), cpu_plan(), cuda_plan()}) {
    const Bytes file(file_of(plan));
    EXPECT_EQ(text_of(file.slice(0, 12)), std::string("TRIVETEN\1\0\0\0", 12));
    const Plan again = read(file);
    EXPECT_EQ(text_of(Bytes(file_of(again))), text_of(file));
    EXPECT_EQ(read_summary(file).target.name, plan.target.name);
    EXPECT_EQ(again.stripped, plan.stripped);
    EXPECT_EQ(again.buffers[kX].shape, plan.buffers[kX].shape);
    EXPECT_EQ(std::get<Requirement>(again.sizing[0]).message, std::get<Requirement>(plan.sizing[0]).message);
    EXPECT_EQ(loop::to_string(again.recipes[1].program), loop::to_string(plan.recipes[1].program));
    EXPECT_EQ(text_of(again.buffers[kLiteral].data), text_of(plan.buffers[kLiteral].data));
    EXPECT_TRUE(again.buffers[kWeight].data.empty());
  }
}

TEST(PlanFile, KeepsAKernelsArguments) {
  Plan plan = read(Bytes(file_of(cuda_plan())));
  const CudaCall& call = cuda_call(plan);
  EXPECT_EQ(text_of(plan.kernels[call.kernel]), "another");
  EXPECT_THAT((Dims{call.blocks.evaluate(Dims{7}), call.threads, call.cluster, call.shared_bytes}),
              ElementsAre(3, 384, 2, 4096));
  EXPECT_EQ(std::get<Int64>(call.arguments[2]).value.value(), std::numeric_limits<int64_t>::min());
  EXPECT_TRUE(std::get<TensorMap>(call.arguments[3]).round_to_tf32);
  const auto& map = std::get<TensorMap>(call.arguments[4]);
  EXPECT_THAT((Dims{map.address.offset.value(), map.strides[1].value(), map.box[1], map.swizzle_bytes,
                    map.lower_corner[0], map.upper_corner[0], map.steps[0]}),
              ElementsAre(4, 160, 64, 32, -1, -2, 2));
}

TEST(PlanFile, KernelsShareTheirInstructions) {
  std::mt19937 random(1);
  Plan plan = cuda_plan();
  const size_t before = file_of(plan).size();
  size_t added = 0;
  for (size_t tail = 0; tail < 16; ++tail) {
    std::string code;
    for (int i = 0; i < 500; ++i) code += formatted("instruction {:04}", random() % 200);
    plan.kernels.push_back(bytes_of(code + std::string(tail, 't')));
    added += plan.kernels.back().size();
  }
  const Bytes file(file_of(plan));
  EXPECT_LT(file.size(), before + added / 6);
  EXPECT_TRUE(std::ranges::equal(read(file).kernels, plan.kernels, {}, text_of, text_of));
}

TEST(PlanFile, WeightsAreAlignedAndUsedInPlace) {
  const Bytes file(file_of(cuda_plan()));
  const Bytes packed = read(file).buffers[kPacked].data;
  EXPECT_EQ(text_of(packed), text_of(floats({3, 6, 0})));
  EXPECT_EQ(packed.data() + packed.size(), file.data() + file.size());
  EXPECT_EQ((packed.data() - file.data()) % kBlockAlignment, 0);
}

TEST(PlanFile, RandomDimsKeepTheirValues) {
  const std::vector<Symbol> symbols = {{"n", 0, 1, 20}, {"h", 1, 1, 300}};
  const Dim n = Dim::symbol(0, "n", {0, 20});
  const Dim h = Dim::symbol(1, "h", {1, 300});
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<Dim> dims = {n, h, Dim::variable(0, h), Dim::variable(1, 12), Dim::variable(1, 7), -5};
    for (int i = 0; i < 6; ++i) {
      const Dim a = dims[random() % dims.size()];
      const Dim b = dims[random() % dims.size()];
      const Dim divisor = random() % 4 == 0 ? h : Dim(2 + random() % 7);
      const Dim choices[] = {a + b * 3, a * dims[random() % 4], floor_div(a, divisor), mod(a, divisor), min(a, b),
                             max(a, b)};
      dims.push_back(choices[random() % std::size(choices)]);
    }
    DimTableWriter table;
    std::vector<uint64_t> positions;
    for (const Dim& dim : dims) positions.push_back(table.position_of(dim));
    WireWriter out;
    table.write(out);
    WireReader in(out.bytes());
    const std::vector<Dim> again = read_dim_table(in, symbols);
    for (size_t i = 0; i < dims.size(); ++i) {
      ASSERT_EQ(again[positions[i]].to_string(), dims[i].to_string());
      ASSERT_EQ(again[positions[i]].range().max, dims[i].range().max);
    }
  }
}

TEST(PlanFile, RefusesADimThatDoublesWithEachEntry) {
  constexpr int kEntries = 200;
  WireWriter out;
  out.varint(kEntries + 1);
  out.varint(1 + static_cast<int>(Atom::Kind::Symbol));
  out.varint(0);
  for (int i = 0; i < kEntries; ++i) {
    for (const int number : {1 + static_cast<int>(Atom::Kind::Max), i, i}) out.varint(number);
  }
  WireReader in(out.bytes());
  EXPECT_THAT(error_of([&] { read_dim_table(in, sample_plan().symbols); }), HasSubstr("too complex"));
}

TEST(PlanFile, SaysWhatAFileIsInstead) {
  std::string newer = text_of(Bytes(file_of(cpu_plan())));
  const std::string longer = newer + "x";
  newer[offsetof(Header, version)] = 3;
  const std::pair<std::string, const char*> cases[] = {
      {"", "empty"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"\x08\x09\x12\x07pytorch", "ONNX model"},
      {"ftrt", "TensorRT engine"},
      {"<!DOCTYPE html>", "not a Trivet engine"},
      {newer, "format version 3"},
      {longer, "damaged"},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT(read_error(bytes_of(text).span()), HasSubstr(message));
}

TEST(PlanFile, NoticesEveryTruncationAndEveryFlippedByte) {
  std::vector<std::byte> file = file_of(cuda_plan());
  for (size_t size = 1; size < file.size(); ++size) {
    ASSERT_THAT(read_error(std::span(file).first(size)), HasSubstr("truncated")) << size;
  }
  for (size_t i = 0; i < file.size(); ++i) {
    file[i] ^= std::byte{0x10};
    ASSERT_THAT(read_error(file), HasSubstr("engine")) << i;
    file[i] ^= std::byte{0x10};
  }
}

// Anything but an Error, such as a crash or a bad_alloc, fails the test.
TEST(PlanFile, SurvivesDamageBehindARepairedChecksum) {
  for (const Plan& plan : {sample_plan(), cpu_plan(), cuda_plan()}) {
    const std::vector<std::byte> whole = file_of(plan);
    const size_t end = sizeof(Header) + WireReader(whole).fixed<Header>().description_bytes;
    size_t refused = 0;
    for (size_t i = sizeof(Header); i < end; ++i) {
      for (const int flip : {0x01, 0x02, 0x04, 0x40, 0x80, 0xff}) {
        std::vector<std::byte> file = whole;
        file[i] ^= static_cast<std::byte>(flip);
        const uint64_t sum = checksum(std::span(file).first(end).subspan(kChecksummedFrom));
        std::memcpy(&file[offsetof(Header, checksum)], &sum, sizeof sum);
        const std::string message = read_error(file);
        if (message == "no error") continue;
        ASSERT_THAT(message, ::testing::StartsWith("the engine is damaged"));
        ++refused;
      }
    }
    EXPECT_GT(refused, end);
  }
}

TEST(PlanCheck, RefusesEachKindOfFault) {
  const struct {
    const char* message;
    void (*damage)(Plan&);
  } cases[] = {
      {"there is no buffer 99", [](Plan& p) { p.outputs[0] = 99; }},
      {"is listed as an input", [](Plan& p) { p.inputs[0] = kY; }},
      {"listed twice", [](Plan& p) { p.inputs.push_back(kX); }},
      {"an output is not listed", [](Plan& p) { p.outputs.clear(); }},
      {"negative size", [](Plan& p) { p.buffers[kStaging].shape = {-1}; }},
      {"65 axes", [](Plan& p) { p.buffers[kStaging].shape = Shape(65, 1); }},
      {"the limit is", [](Plan& p) { p.buffers[kStaging].shape = {int64_t{1} << 50}; }},
      {"its shape is not", [](Plan& p) { p.buffers[kWeight].shape = p.buffers[kX].shape; }},
      {"holds 4 bytes", [](Plan& p) { p.buffers[kPacked].data = floats({1}); }},
      {"computed size", [](Plan& p) { p.buffers[kX].shape[0] += 1; }},
      {"\"batch\" has no value here", [](Plan& p) { p.buffers[kX].shape[0] = 1; }},
      {"out of order", [](Plan& p) { p.symbols[0].opt = 65; }},
      {"loop variable", [](Plan& p) { std::get<Requirement>(p.sizing[0]).left = Dim::variable(0, 4); }},
      {"assumed of \"w\" is out of order",
       [](Plan& p) {
         p.assumptions = {{"w", 1, 0}};
       }},
      {"order of their names",
       [](Plan& p) {
         p.assumptions = {{"w", 0, 1}, {"w", 0, 1}};
       }},
      {"two weights are named \"w\"", [](Plan& p) { p.buffers[kLiteral].name = "w"; }},
      {"nothing to run", [](Plan& p) { p.steps[0].variants.clear(); }},
      {"another kind of device", [](Plan& p) { p.target.kind = DeviceKind::Cpu; }},
      {"there is no kernel 2", [](Plan& p) { cuda_call(p).kernel = 2; }},
      {"2048 threads", [](Plan& p) { cuda_call(p).threads = 2048; }},
      {"only for recipes", [](Plan& p) { cuda_call(p).arguments[0] = Address{kWeight}; }},
      {"tensor map", [](Plan& p) { std::get<TensorMap>(cuda_call(p).arguments[4]).steps.clear(); }},
      {"read-only", [](Plan& p) { p.recipes[0].operands[2] = kLiteral; }},
      {"is not constant", [](Plan& p) { p.recipes[0].operands[0] = kX; }},
      {"wrong type", [](Plan& p) { p.buffers[kStaging].type = DType::Int8; }},
      {"has no value here", [](Plan& p) { p.recipes[0].program.extents[0] = p.buffers[kX].shape[0]; }},
      {"malformed", [](Plan& p) { p.recipes[0].program.stores[0].value = 99; }},
  };
  for (const auto& c : cases) {
    Plan plan = cuda_plan();
    c.damage(plan);
    EXPECT_THAT(error_of([&] { check(plan); }), HasSubstr(c.message));
  }
}

}  // namespace
}  // namespace trivet::testing
