#include "fuzz/budget.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "cpu/runtime/attention.h"
#include "cpu/runtime/cpu_device.h"
#include "cpu/runtime/irregular.h"
#include "cpu/runtime/problem.h"
#include "runtime/context.h"

namespace trivet::fuzz {
namespace {

constexpr double kMostOperations = 4e6;
constexpr double kProductsInAnOperation = 16;  // The tuned kernels are that much faster than a loop.
constexpr size_t kMostDeviceBytes = size_t{4} << 20;
constexpr double kMostInputElements = 256 * 1024;

double at_least_one(int64_t size) { return std::max(static_cast<double>(size), 1.0); }

double operations(const loop::Program& program, std::span<const int64_t> extents) {
  std::vector<double> turns = {1};  // Of each loop that is open
  for (const int64_t extent : extents.first(program.rank)) turns[0] *= at_least_one(extent);
  double total = turns[0] * static_cast<double>(program.stores.size());
  for (const loop::Node& node : program.nodes) {
    if (node.op == loop::Op::Loop) turns.push_back(turns.back() * at_least_one(extents[node.integer]));
    total += turns.back();
    if (node.op == loop::Op::Reduce) turns.pop_back();
  }
  return total;
}

double operations(const plan::CpuCall& call, const plan::Plan& plan, std::span<const int64_t> symbols) {
  const auto product_of = [&](std::initializer_list<int> parameters) {
    double product = 1;
    for (const int i : parameters) product *= at_least_one(call.parameters[i].evaluate(symbols));
    return product;
  };
  if (call.kernel == cpu::kAttentionKernel) {
    return product_of({0, 1, 3, 4}) * (1 + (product_of({5}) + product_of({6})) / kProductsInAnOperation);
  }
  if (call.kernel == static_cast<int>(cpu::IrregularKernel::Suppress)) return product_of({0, 1, 1});
  if (cpu::is_irregular(call)) return product_of({0, 1, 2});

  const cpu::Problem problem = cpu::make_problem(call, plan.buffers, symbols);
  double depth = 0;
  for (const cpu::Problem::Term& term : problem.terms) {
    depth += at_least_one(cpu::is_depthwise(problem.kernel) ? 1 : term.channels) * at_least_one(term.down.taps) *
             at_least_one(term.across.taps);
  }
  return product_of({0, 1, 2, 3}) * (1 + depth / kProductsInAnOperation);
}

void require_few(double operations) {
  if (operations > kMostOperations) fail("it would take {} operations", operations);
}

class SmallModule final : public runtime::Module {
 public:
  SmallModule(std::unique_ptr<runtime::Module> module, const plan::Plan& plan)
      : module_(std::move(module)), plan_(plan) {}

  std::unique_ptr<runtime::Sequence> prepare(std::span<const plan::Action* const> actions,
                                             std::span<const int64_t> symbols) const override {
    double total = 0;
    for (const plan::Action* action : actions) {
      if (const auto* loop = std::get_if<plan::LoopCall>(action)) {
        total += operations(loop->program, evaluate(loop->program.extents, symbols));
      } else if (const auto* call = std::get_if<plan::CpuCall>(action)) {
        total += operations(*call, plan_, symbols);
      }
    }
    require_few(total);
    return module_->prepare(actions, symbols);
  }

 private:
  std::unique_ptr<runtime::Module> module_;
  const plan::Plan& plan_;
};

class SmallCpu final : public runtime::Device {
 public:
  const plan::Target& target() const override { return cpu_->target(); }
  std::string description() const override { return cpu_->description(); }
  ThreadPool& pool() override { return cpu_->pool(); }
  Memory allocate(size_t bytes, MemoryKind kind) override {
    if (bytes > kMostDeviceBytes) fail("it would take {} bytes", bytes);
    return cpu_->allocate(bytes, kind);
  }
  void copy(void* to, const void* from, size_t bytes, StreamHandle stream) override {
    cpu_->copy(to, from, bytes, stream);
  }
  std::shared_ptr<void> create_stream() override { return cpu_->create_stream(); }
  void synchronize(StreamHandle stream) override { cpu_->synchronize(stream); }
  bool is_capturing(StreamHandle stream) override { return cpu_->is_capturing(stream); }
  void synchronize_all() override { cpu_->synchronize_all(); }
  std::unique_ptr<runtime::Event> create_event() override { return cpu_->create_event(); }
  std::unique_ptr<runtime::Module> load(const plan::Plan& plan) override {
    return std::make_unique<SmallModule>(cpu_->load(plan), plan);
  }

 private:
  std::shared_ptr<runtime::Device> cpu_ = cpu::open_device(1);
};

// Integers are from 0 to 2, which suit indices and sizes.
std::vector<std::byte> small_values(DType type, const Dims& shape, int turn) {
  double count = 1;
  for (const int64_t size : shape) count *= at_least_one(size);
  if (count > kMostInputElements) fail("an input has {} elements", count);
  const int64_t elements = element_count(to_shape(shape)).value();
  std::vector<std::byte> bytes(elements * size_of(type));
  const int levels = type == DType::Bool || bits_of(type) == 2 ? 2 : 3;
  for (int64_t i = 0; i < elements; ++i) {
    write_real(type, bytes.data(), i, static_cast<double>((i + turn + 1) % levels) - (is_float(type) ? 0.5 : 0));
  }
  return bytes;
}

}  // namespace

std::shared_ptr<runtime::Device> small_cpu() {
  static const std::shared_ptr<runtime::Device> device = std::make_shared<SmallCpu>();
  return device;
}

void require_cheap_host_work(const plan::Plan& plan) {
  double total = 0;
  const auto add = [&](const plan::LoopCall& call) {
    Dims longest;
    for (const Dim& extent : call.program.extents) longest.push_back(extent.range().max);
    total += operations(call.program, longest);
  };
  std::ranges::for_each(plan.recipes, add);
  for (const auto* commands : {&plan.sizing, &plan.script}) {
    for (const plan::Command& command : *commands) {
      if (const auto* sizes = std::get_if<plan::ComputeSizes>(&command)) std::ranges::for_each(sizes->calls, add);
    }
  }
  require_few(total);
}

void run_small_inputs(const std::shared_ptr<runtime::Engine>& engine) {
  runtime::Context context(engine);
  for (int turn = 0; turn < 2; ++turn) {
    std::vector<std::vector<std::byte>> values;
    std::vector<TensorView> inputs;
    for (const TensorInfo& input : engine->inputs()) {
      const ShapeRange range = engine->input_range(inputs.size(), 0);
      Dims shape = range.min;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        shape[axis] = std::clamp<int64_t>(turn == 0 ? 3 : 10, range.min[axis], range.max[axis]);
      }
      values.push_back(small_values(input.type, shape, turn));
      inputs.push_back({input.name, input.type, shape, values.back().data()});
    }
    succeeds([&] { context.run(inputs); });
  }
}

InterruptCheck deadline() {
  // It is asked at once, and then every 50 ms.
  return InterruptCheck([questions = 0]() mutable { return ++questions > 4; });
}

}  // namespace trivet::fuzz
