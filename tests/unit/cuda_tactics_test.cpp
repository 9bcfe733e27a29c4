// What can be checked of the CUDA back end without a GPU.
#include <gtest/gtest.h>

#include "base/dtype.h"
#include "base/error.h"
#include "builder/trial.h"
#include "cuda/tactics/attention_source.h"
#include "cuda/tactics/convolution_source.h"
#include "cuda/tactics/cuda_backend.h"
#include "cuda/tactics/loop_kernel.h"
#include "loop/builder.h"
#include "loop/interpreter.h"
#include "ops/statistics.h"
#include "passes/passes.h"
#include "unit/graph_harness.h"
#include "unit/host_library.h"
#include "unit/nvrtc_test.h"
#include "unit/random_program.h"

namespace trivet::testing {
namespace {

using graph::Graph;
using graph::Value;
using loop::Op;

const plan::Target kH100{DeviceKind::Cuda, "H100", 90, 132, 232448};
const graph::WindowAxis kThree{3, 1, 1, 1, 1};

struct Case {
  const char* why;
  MakeGraph make;
  int tuned_steps = 1;
};

class WithNvrtc : public NvrtcTest {
 protected:
  plan::Plan lower_for_h100(const MakeGraph& make, bool fp16) {
    const std::unique_ptr<Graph> graph = make_graph(make);
    passes::optimize(*graph, {.precisions = {.products = fp16 ? Precision::FP16 : Precision::FP32}}, {});
    return lower_to_loops(*graph, cuda::make_backend({kH100, graph->symbols}, pool_, {}).get());
  }

  // Each is a name and a source.
  void expect_no_warnings(const std::vector<std::pair<std::string, std::string>>& kernels) {
    pool_.parallel_for(std::ssize(kernels), [&](int64_t i, int) {
      EXPECT_EQ(nvrtc_->compile(kernels[i].second, 90).warnings, "") << kernels[i].first;
    });
  }
};

Dim batch(Graph& graph) { return graph.add_symbol({"batch", 1, 3, 16}); }

std::vector<Case> product_cases() {
  return {
      {"a stem",
       [](Graph& g) {
         return convolve(image(g, {batch(g), 3, 13, 16}), "w", 8, {7, 2, 1, 3, 3});
       }},
      {"one channel",
       [](Graph& g) {
         return convolve(image(g, {1, 1, 6, 5}), "w", 3, {5, 1, 1, 2, 2}, {2, 1, 1, 0, 1});
       }},
      {"patches",
       [](Graph& g) {
         return convolve(image(g, {2, 17, 21, 30}), "w", 5, {10, 10});
       }},
      {"a long stride that skips",
       [](Graph& g) {
         return convolve(image(g, {1, 3, 20, 20}), "w", 5, {2, 9});
       }},
      {"odd channels",
       [](Graph& g) {
         return convolve(image(g, {2, 67, 5, 4}), "w", 35, {3, 2, 2, 2, 1}, kThree);
       }},
      {"padding out of reach",
       [](Graph& g) {
         return convolve(image(g, {1, 17, 2, 2}), "w", 2, {2, 8, 1, 130, 0}, {});
       }},
      {"a dynamic image",
       [](Graph& g) {
         const Dim size = g.add_symbol({"size", 3, 9, 64});
         return convolve(convolve(image(g, {1, 3, size, size}), "v", 16, {3, 2, 1, 1, 1}), "w", 4,
                         {3, 2, 1, mod(size, 2), 1});
       },
       2},
      {"a shortcut and a residual",
       [](Graph& g) {
         const Value x = image(g, {batch(g), 16, 6, 6});
         const Value y = relu(add(convolve(x, "a", 40, {3, 2, 1, 1, 1}), convolve(x, "b", 40, {1, 2})));
         return relu(add(add(convolve(y, "c", 40), random_weight(g, "bias", {40, 1, 1})), y));
       },
       2},
      {"operands of every role",
       [](Graph& g) {
         Value y = convolve(image(g, {2, 16, 3, 3}), "w", 8);
         for (const char* name : {"a", "b", "c", "d", "e"}) y = maximum(relu(y), random_weight(g, name, {8, 1, 1}));
         y = add(multiply(y, image(g, {2, 8, 1, 1}, "gate")), image(g, {2, 8, 3, 3}, "planar"));
         return add(y, random_weight(g, "position", {3, 3}));
       }},
      {"a filter from an input",
       [](Graph& g) {
         return conv(image(g, {1, 20, 4, 4}), image(g, {5, 20, 3, 3}, "w"), {kThree, kThree}, 1);
       }},
      {"one dimension",
       [](Graph& g) {
         return conv(image(g, {2, 20, 9}), random_weight(g, "w", {6, 20, 3}), {kThree}, 1);
       }},
      {"a matrix product",
       [](Graph& g) {
         return matmul(image(g, {batch(g), 5, 33}), random_weight(g, "w", {33, 12}));
       }},
      {"a constant times an input",
       [](Graph& g) {
         return matmul(random_weight(g, "w", {7, 9}), image(g, {9, 10}));
       }},
      {"a batch of products, with heads as strides",
       [](Graph& g) {
         const Dim count = batch(g);
         const Value product =
             matmul(permute(image(g, {count, 20, 2, 16}), {0, 2, 1, 3}), image(g, {count, 2, 16, 35}, "z"));
         return add(product, image(g, {count, 1, 20, 35}, "bias"));
       }},
      {"each side of a batch broadcasts",
       [](Graph& g) {
         return matmul(image(g, {3, 1, 17, 18}), random_weight(g, "w", {1, 2, 18, 19}));
       }},
      {"every size of a product varies",
       [](Graph& g) {
         const Dim size = g.add_symbol({"size", 1, 21, 99});
         return matmul(image(g, {2, size, size}), image(g, {size, size}, "z"));
       }},
      {"a batch of small matrices has no tactic",
       [](Graph& g) {
         return matmul(image(g, {40, 3, 20}), image(g, {40, 20, 20}, "z"));
       },
       0},
      {"groups",
       [](Graph& g) {
         return convolve(image(g, {1, 8, 4, 4}), "w", 8, kThree, kThree, 4);
       }},
  };
}

TEST_F(WithNvrtc, LayoutsAndRecipesKeepTheResult) {
  for (const Case& c : product_cases()) {
    const std::vector<double> wanted = run_plainly(c.make);
    for (const bool fp16 : {false, true}) {
      SCOPED_TRACE(std::string(c.why) + (fp16 ? " in FP16" : " in TF32"));
      const plan::Plan plan = lower_for_h100(c.make, fp16);
      const auto tuned = [](const plan::Step& step) { return step.variants.front().tactic == "tuned"; };
      EXPECT_EQ(std::count_if(plan.steps.begin(), plan.steps.end(), tuned), c.tuned_steps);
      EXPECT_LT(relative_error(run_plan(plan), wanted), fp16 ? 1e-3 : 1e-5);
    }
  }
}

TEST_F(WithNvrtc, TheCheckOfATacticSeesBothEndsOfItsResult) {
  plan::Plan plan = lower_for_h100(
      [](Graph& g) {
        return matmul(image(g, {300, 8}), random_weight(g, "w", {8, 64}));
      },
      false);
  const std::vector<double> result = run_plan(plan);
  plan.outputs = {static_cast<plan::BufferId>(plan.buffers.size())};
  plan.buffers.push_back({plan::BufferKind::Output, DType::Float32, {2 * builder::kSampledOutputs}});
  const auto reference = std::get<plan::LoopCall>(plan.steps.back().variants.front().action);
  plan.steps.push_back({"check", {{0, "", builder::sampling_loop(reference, {}, plan.outputs.front())}}});

  const std::vector<double> samples = run_plan(plan);
  const auto middle = samples.begin() + builder::kSampledOutputs;
  EXPECT_LT(relative_error({samples.begin(), middle}, {middle, samples.end()}), 1e-6);
  EXPECT_EQ(middle[1], result.back());
  EXPECT_EQ(middle[builder::kSampledOutputs / 4 + 1], result[1]);
}

// A scale, a bias, a residual and a ReLU.
loop::Program usual_epilogue(DType image, DType residual, DType result) {
  loop::Builder builder({});
  const auto next = [&](DType type) {
    return builder.apply(Op::Cast, DType::Float32, std::array{builder.load(builder.add_operand(type), 0)});
  };
  loop::ValueId value = next(is_float(image) ? DType::Float32 : DType::Int32);
  value = builder.apply(Op::Mul, value, next(DType::Float32));
  value = builder.apply(Op::Add, value, next(DType::Float32));
  value = builder.apply(Op::Max, builder.apply(Op::Add, value, next(residual)), builder.real(0));
  if (is_narrow_operand(result)) value = builder.apply(Op::Saturate, result, std::array{value});
  builder.store(builder.add_operand(result), 0, value);
  return builder.program();
}

// A spill, or a wgmma that ptxas had to serialise, is only a warning, and costs a kernel much of its speed.
TEST_F(WithNvrtc, EveryConvolutionConfigCompilesWithoutAWarning) {
  using cuda::OperandRole;
  struct Types {
    DType image, residual, result;
    size_t config_stride = 1;  // Types whose code is much like another's try only some.
    std::optional<Dim> matrices;
  };
  std::vector<std::pair<std::string, std::string>> kernels;
  for (const Types& types :
       {Types{DType::Float16, DType::Float16, DType::Float16}, Types{DType::Float32, DType::Float32, DType::Float32},
        Types{DType::UInt8, DType::Int8, DType::UInt8}, Types{DType::Int8, DType::UInt8, DType::Float32, 7},
        Types{DType::BFloat16, DType::Float32, DType::BFloat16, 7},
        Types{DType::Float8E4M3FN, DType::Float8E4M3FN, DType::Float8E4M3FN, 7},
        Types{DType::Float16, DType::Float16, DType::Float16, 5, 2}}) {
    const cuda::ConvolutionProblem problem{types.image,     types.result,   128, 2, 16, 256, 4096, 0, types.residual,
                                           !types.matrices, types.matrices, 2048};
    const std::vector<cuda::ConvolutionConfig> configs = candidates(problem, kH100);
    for (size_t i = 0; i < configs.size(); i += types.config_stride) {
      kernels.emplace_back(
          std::string(name_of(types.image)) + " " + configs[i].name(),
          convolution_source(problem, configs[i], usual_epilogue(types.image, types.residual, types.result),
                             {OperandRole::Vector, OperandRole::Vector, OperandRole::Residual}));
    }
  }
  EXPECT_GE(kernels.size(), 30);
  expect_no_warnings(kernels);
}

// A scale, and a bias for each key.
lower::StoredAttention usual_attention(DType type) {
  loop::Builder builder({});
  const loop::ValueId scaled =
      builder.apply(Op::Mul, builder.load(builder.add_operand(DType::Float32), 0), builder.real(0.1));
  const loop::ValueId bias = builder.load(builder.add_operand(type), 0);
  builder.store(builder.add_operand(DType::Float32), 0, builder.apply(Op::Add, scaled, bias));
  return {.score = builder.program(), .operands = {{.type = type, .strides = {512, 0, 0, 1}}}, .zeros_for_nan = true};
}

TEST_F(WithNvrtc, EveryAttentionConfigCompilesWithoutAWarning) {
  using enum DType;
  std::vector<std::pair<std::string, std::string>> kernels;
  for (const cuda::AttentionProblem& problem : {
           cuda::AttentionProblem{Float16, Float16, 64, 64, 12, 197, 197},
           cuda::AttentionProblem{Float16, Float16, 64, 64, 12, 128, 512},
           cuda::AttentionProblem{BFloat16, Float32, 160, 160, 8, 64, 512},
           cuda::AttentionProblem{Float32, Float32, 40, 40, 8, 64, 77},
           cuda::AttentionProblem{Float16, Float16, 512, 512, 1, 4096, 4096},
       }) {
    const std::vector<cuda::AttentionConfig> configs = candidates(problem, kH100);
    EXPECT_FALSE(configs.empty()) << describe(problem, {});
    for (size_t i = 0; i < configs.size(); i += problem.queries == 197 ? 1 : 2) {
      const cuda::AttentionConfig& config = configs[i];
      kernels.emplace_back(describe(problem, {}) + " " + config.name(),
                           attention_source(problem, config, usual_attention(problem.element_type)));
    }
  }
  expect_no_warnings(kernels);
}

std::vector<Case> loop_cases() {
  const auto integers = [](Graph& g) { return input(g, "n", DType::Int8, {4, 16}); };
  return {
      {"a padded pool",
       [](Graph& g) {
         return pool(Op::Max, convolve(image(g, {batch(g), 3, 9, 9}), "w", 16, kThree), {{3, 2, 1, 1, 1}, kThree});
       }},
      {"depthwise",
       [](Graph& g) {
         return convolve(relu(image(g, {1, 8, 5, 5})), "w", 16, kThree, kThree, 8);
       }},
      {"groups",
       [](Graph& g) {
         return convolve(image(g, {1, 14, 3, 3}), "w", 4, kThree, kThree, 2);
       }},
      {"reductions",
       [](Graph& g) {
         return softmax(reduce(Op::Add, image(g, {2, 3, 7, 24}), {1, 2}), 3);
       }},
      {"a concatenation, read backwards",
       [](Graph& g) {
         const Dim rows = batch(g);
         const Value both = graph::concat({image(g, {rows, 5}), image(g, {rows, 19}, "z")}, 1);
         return slice(both, {0, 23}, {1, -1}, both->shape);
       }},
      {"integers",
       [&](Graph& g) {
         const Value n = integers(g);
         const Value ratio = divide(multiply(n, n), graph::map(Op::Abs, {subtract(n, scalar_like(n, 3))}));
         return graph::map(Op::Select, {graph::map(Op::Less, {n, ratio}), ratio, graph::map(Op::Neg, {n})});
       }},
      {"quantising",
       [](Graph& g) {
         const Value steps = multiply(image(g, {2, 16, 4, 4}), scalar(g, DType::Float32, 200));
         Value sum = steps;
         for (const DType type : {DType::Int8, DType::UInt8, DType::Float8E4M3FN}) {
           sum = add(sum, cast(pool(Op::Max, saturate(steps, type), {kThree, kThree}), DType::Float32));
         }
         return sum;
       }},
      {"casts and sizes",
       [](Graph& g) {
         const Dim rows = batch(g);
         const Value large = multiply(image(g, {rows, 2}), scalar(g, DType::Float32, 300));
         const Value sum = add(cast(large, DType::Int64), sizes(g, {rows * 2, 7}, {2}));
         return cast(cast(sum, DType::UInt8), DType::Float16);
       }},
      {"functions of floats",
       [](Graph& g) {
         Value x = image(g, {16});
         for (const Op op : {Op::Erf, Op::Tanh, Op::Exp, Op::Sqrt, Op::Log, Op::Abs}) x = graph::map(op, {x});
         return graph::map(Op::Pow, {x, minimum(x, scalar_like(x, 0.1))});
       }},
  };
}

// The plainest schedule, and the widest that the program allows with each kind of team, and as for a transpose.
std::array<cuda::LoopSchedule, 4> schedules_for(const loop::Program& program) {
  int lanes = 8;
  while (lanes > 1 && (program.rank == 0 || !provably_multiple(program.extents[program.rank - 1], lanes))) lanes /= 2;
  const std::optional<int> across = program.rank > 1 ? std::optional(program.rank / 2 - 1) : std::nullopt;
  return {{{}, {lanes, 2, false}, {lanes, 4, true}, {.lanes = lanes, .across = across}}};
}

// Generated kernels, compiled by the host's compiler into one library.
class HostKernels {
 public:
  void add(const std::string& source) { library_.add(source); }

  void compile() {
    library_.compile({"narrow.cuh"},
                     "void start(const uint64_t* a, unsigned b, unsigned t, unsigned n, unsigned s) { "
                     "launch(run, a, b, t, n, s); }");
  }

  void run(const plan::LoopCall& call, const cuda::LoopSchedule& schedule, std::span<std::byte* const> operands,
           std::span<const int64_t> symbols) const {
    const cuda::LoopKernel kernel = generate_loop_kernel(call, schedule);
    std::vector<uint64_t> arguments;
    for (std::byte* const operand : operands) arguments.push_back(reinterpret_cast<uintptr_t>(operand));
    for (const plan::CudaArgument& argument : std::span(kernel.call.arguments).subspan(operands.size())) {
      arguments.push_back(std::get<plan::Int64>(argument).value.evaluate(symbols));
    }
    library_.launcher_of<void(const uint64_t*, unsigned, unsigned, unsigned, unsigned)>(kernel.source)(
        arguments.data(), kernel.call.blocks.evaluate(symbols), kernel.call.threads, schedule.team,
        schedule.spread ? 32 / schedule.team : 1);
  }

 private:
  HostLibrary library_;
};

TEST_F(WithNvrtc, GeneratedKernelsMatchTheInterpreterAndCompileForEachArchitecture) {
  HostKernels host;
  std::vector<std::pair<const char*, plan::Plan>> plans;
  std::vector<std::string> sources;
  for (const Case& c : loop_cases()) {
    for (const plan::Step& step : plans.emplace_back(c.why, lower_for_h100(c.make, true)).second.steps) {
      const auto& call = std::get<plan::LoopCall>(step.variants.front().action);
      for (const cuda::LoopSchedule& schedule : schedules_for(call.program))
        host.add(generate_loop_kernel(call, schedule).source);
      sources.push_back(generate_loop_kernel(call, schedules_for(call.program).back()).source);
    }
  }
  host.compile();
  for (const auto& [why, plan] : plans) {
    for (const int schedule : {0, 1, 2, 3}) {
      const auto run_loop = [&](const plan::LoopCall& call, auto operands, auto symbols) {
        host.run(call, schedules_for(call.program)[schedule], operands, symbols);
      };
      EXPECT_LT(relative_error(run_plan(plan, run_loop), run_plan(plan)), 1e-5) << why << ", schedule " << schedule;
    }
  }
  pool_.parallel_for(std::ssize(sources), [&](int64_t i, int) {
    for (const int architecture : {75, 80, 90}) EXPECT_FALSE(nvrtc_->compile(sources[i], architecture).cubin.empty());
  });
}

Value standardized(Value x, int axis) {
  const Value centered = subtract(x, ops::mean(x, {axis}));
  const Value deviation = graph::map(Op::Sqrt, {ops::mean(multiply(centered, centered), {axis})});
  return divide(centered, deviation);
}

TEST_F(WithNvrtc, RowsAreReducedInTheKernelThatUsesTheirStatistics) {
  const auto length = [](Graph& g) { return g.add_symbol({"length", 1, 37, 70}); };
  const struct {
    const char* why;
    MakeGraph make;
    size_t steps = 1;
  } cases[] = {
      {"a norm with scales",
       [](Graph& g) {
         return multiply(standardized(image(g, {3, 24}), 1), random_weight(g, "w", {1, 24}));
       }},
      {"two warps, not full",
       [](Graph& g) {
         return softmax(image(g, {2, 45}), 1);
       }},
      {"a length that varies",
       [&](Graph& g) {
         return softmax(image(g, {2, length(g)}), 1);
       }},
      {"one row", [](Graph& g) { return standardized(image(g, {12}), 0); }},
      {"two in a row, reshaped between",
       [](Graph& g) {
         return softmax(reshape(standardized(image(g, {2, 3, 8}), 2), {6, 8}), 1);
       }},
      {"an axis that ends up last",
       [](Graph& g) {
         return permute(standardized(image(g, {6, 5}), 0), {1, 0});
       }},
      {"not the innermost axis",
       [](Graph& g) {
         return softmax(image(g, {6, 6}), 0);
       },
       4},
      {"a square, transposed",
       [](Graph& g) {
         const Value x = image(g, {6, 6});
         return subtract(x, permute(ops::mean(x, {1}), {1, 0}));
       },
       2},
      {"rows of another length",
       [](Graph& g) {
         return subtract(image(g, {3, 8}), ops::mean(image(g, {3, 6}, "z"), {1}));
       },
       2},
      {"too long for registers",
       [](Graph& g) {
         return softmax(image(g, {1, cuda::kLongestRow + 1}), 1);
       },
       4},
  };
  const auto schedule_of = [](const plan::LoopCall& call, const plan::Plan& plan) {
    std::vector<int64_t> symbols(plan.symbols.size());
    std::ranges::transform(plan.symbols, symbols.begin(), &Symbol::opt);
    return cuda::choose_schedule(call.program, symbols, kH100);
  };
  // The chosen one, and one with several runs.
  const auto schedules = [&](const plan::LoopCall& call, const plan::Plan& plan) {
    const cuda::LoopSchedule chosen = schedule_of(call, plan);
    return std::array{chosen, cuda::LoopSchedule{chosen.lanes, 2, false, (chosen.team * chosen.runs + 1) / 2}};
  };
  HostKernels host;
  std::vector<std::pair<MakeGraph, plan::Plan>> fused;
  for (const auto& c : cases) {
    const plan::Plan plan = lower_for_h100(c.make, false);
    EXPECT_EQ(plan.steps.size(), c.steps) << c.why;
    EXPECT_LT(relative_error(run_plan(plan), run_plainly(c.make)), 1e-5) << c.why;
    if (plan.steps.size() > 1) continue;
    const auto& call = std::get<plan::LoopCall>(plan.steps[0].variants[0].action);
    ASSERT_GT(schedule_of(call, plan).runs, 0) << c.why;
    for (const cuda::LoopSchedule& schedule : schedules(call, plan))
      host.add(generate_loop_kernel(call, schedule).source);
    EXPECT_EQ(nvrtc_->compile(generate_loop_kernel(call, schedule_of(call, plan)).source, 75).warnings, "") << c.why;
    fused.emplace_back(c.make, plan);
  }
  host.compile();
  for (const auto& each : fused) {
    for (const int schedule : {0, 1}) {
      const auto run_loop = [&](const plan::LoopCall& call, auto operands, auto symbols) {
        host.run(call, schedules(call, each.second)[schedule], operands, symbols);
      };
      EXPECT_LT(relative_error(run_plan(each.second, run_loop), run_plainly(each.first)), 1e-5);
    }
  }
}

plan::LoopCall call_of(const loop::Program& program) {
  return {program, std::vector<plan::BufferId>(program.operands.size())};
}

std::vector<std::byte*> addresses(loop::Memory& memory) {
  std::vector<std::byte*> operands;
  for (auto& operand : memory) operands.push_back(operand.data());
  return operands;
}

TEST_F(WithNvrtc, RandomProgramsOfEveryTypeMatchTheInterpreterAndCompile) {
  constexpr int kPrograms = 90;
  HostKernels host;
  std::vector<loop::RandomProgram> randoms;
  std::vector<std::string> sources;
  for (int seed = 0; seed < kPrograms; ++seed) {
    const loop::Program& program = randoms.emplace_back(seed).program;
    host.add(sources.emplace_back(generate_loop_kernel(call_of(program), schedules_for(program)[seed % 4]).source));
  }
  host.compile();
  for (int seed = 0; seed < kPrograms; ++seed) {
    loop::RandomProgram& random = randoms[seed];
    loop::Memory wanted = random.memory;
    loop::Interpreter(random.program, random.symbols, pool_).run(addresses(wanted));
    host.run(call_of(random.program), schedules_for(random.program)[seed % 4], addresses(random.memory),
             random.symbols);
    ASSERT_EQ(first_difference(random.program, random.memory, wanted), "") << "seed " << seed;
  }
  pool_.parallel_for(kPrograms / 5, [&](int64_t i, int) {
    EXPECT_FALSE(nvrtc_->compile(sources[i], i % 2 == 0 ? 75 : 90).cubin.empty());
  });
}

TEST(GeneratedKernels, LookUpARowOnceAndIndexALargeTableIn64Bits) {
  for (const int64_t rows : {1000, 100'000'000}) {
    loop::Builder builder({16, 64});
    const std::vector<Dim>& point = builder.point();
    const Dim row = builder.bind(builder.load(builder.add_operand(DType::Int64), point[0]), rows);
    const loop::ValueId value = builder.load(builder.add_operand(DType::Float32), row * 64 + point[1]);
    builder.store(builder.add_operand(DType::Float32), point[0] * 64 + point[1], value);
    const std::string source = cuda::generate_loop_kernel(call_of(builder.program()), {.lanes = 4}).source;
    EXPECT_NE(source.find("Vector<float, 4>::load(operand1"), std::string::npos) << source;
    EXPECT_EQ(source.find("using Index = i64") != std::string::npos, rows > 1000) << source;
  }
}

}  // namespace
}  // namespace trivet::testing
