#include "builder/guard/judge.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>
#include <limits>
#include <numeric>

#include "base/dtype.h"
#include "base/error.h"
#include "builder/tensor_elements.h"

namespace trivet::builder {
namespace {

constexpr size_t kMostBytes = size_t{256} << 20;
constexpr size_t kMostSamples = 1024;
constexpr size_t kLeastTelling = 8, kMostTelling = 32;

std::vector<OutputError> pooled(const Verdict& verdict) {
  std::vector<OutputError> sums(verdict.errors.front().size());
  for (const std::vector<OutputError>& sample : verdict.errors) {
    for (size_t output = 0; output < sums.size(); ++output) sums[output] += sample[output];
  }
  return sums;
}

double largest(std::span<const OutputError> errors, double (OutputError::*measure)() const) {
  double most = 0;
  for (const OutputError& error : errors) most = std::max(most, (error.*measure)());
  return most;
}

Tensor copy_of(const TensorView& view) {
  const auto* data = static_cast<const std::byte*>(view.data);
  const int64_t bytes =
      std::accumulate(view.shape.begin(), view.shape.end(), int64_t{size_of(view.type)}, std::multiplies<>());
  return {TensorInfo{view.name, view.type, view.shape}, {data, data + bytes}};
}

// A sample as an engine takes it, which may be in other floats than the network's.
class Inputs {
 public:
  Inputs(std::span<const Tensor> sample, const runtime::Engine& engine) {
    for (const Tensor& tensor : sample) {
      const DType type = engine.inputs()[engine.input_index(tensor.name)].type;
      const Tensor& held = type == tensor.type ? tensor : converted_.emplace_back(converted(tensor, type));
      tensors.push_back(&held);
      views.push_back({held.name, held.type, held.shape, held.data.data()});
    }
  }

  std::vector<const Tensor*> tensors;
  std::vector<TensorView> views;

 private:
  std::deque<Tensor> converted_;
};

// Runs an engine on one sample, which stays on the device.
class Runner {
 public:
  Runner(const std::shared_ptr<const runtime::Engine>& engine, std::span<const Tensor> sample)
      : device_(engine->device()), stream_(device_.create_stream()), context_(engine) {
    const Inputs inputs(sample, *engine);
    for (const Tensor* input : inputs.tensors) {
      void* address = inputs_.emplace_back(allocate(input->data.size())).get();
      if (!input->data.empty()) device_.copy(address, input->data.data(), input->data.size(), stream_.get());
      context_.set_input_shape(input->name, input->shape);
      context_.set_address(input->name, address);
    }
    device_.synchronize(stream_.get());
    for (const TensorInfo& output : engine->outputs()) {
      context_.set_output_allocator(
          output.name, [this, memory = Memory(), capacity = size_t{0}](const Dims&, size_t bytes) mutable -> void* {
            if (bytes > capacity) memory = allocate(capacity = bytes);
            return memory.get();
          });
    }
  }

  double milliseconds() {
    const auto start = std::chrono::steady_clock::now();
    context_.enqueue(stream_.get());
    device_.synchronize(stream_.get());
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  Memory allocate(size_t bytes) { return device_.allocate(std::max<size_t>(bytes, 1), MemoryKind::Device); }

  runtime::Device& device_;
  std::shared_ptr<void> stream_;
  std::vector<Memory> inputs_;
  runtime::Context context_;
};

}  // namespace

double Verdict::error() const { return largest(pooled(*this), &OutputError::value); }

double Verdict::bound() const { return largest(pooled(*this), &OutputError::bound); }

double Verdict::unnoticed() const { return largest(pooled(*this), &OutputError::unnoticed); }

size_t Verdict::worst_output() const {
  const std::vector<OutputError> sums = pooled(*this);
  return std::ranges::max_element(sums, {}, &OutputError::value) - sums.begin();
}

SampleIds Verdict::telling_samples() const {
  SampleIds worst_first(errors.size());
  std::iota(worst_first.begin(), worst_first.end(), 0);
  std::ranges::stable_sort(worst_first, std::greater<>(),
                           [&](size_t sample) { return largest(errors[sample], &OutputError::value); });
  const size_t count = std::min(errors.size(), std::clamp(errors.size() / 4, kLeastTelling, kMostTelling));
  // Only those that overflow tell where.
  const size_t among = std::isfinite(error()) ? errors.size() : count;
  SampleIds chosen(count);
  for (size_t i = 0; i < count; ++i) chosen[i] = worst_first[i * among / count];
  std::ranges::sort(chosen);
  return chosen;
}

Verdict Verdict::on(const SampleIds& samples) const {
  Verdict part;
  for (const size_t sample : samples) part.errors.push_back(errors[sample]);
  return part;
}

Judge::Judge(runtime::Device& device, plan::Plan exact)
    : device_(device), exact_(std::make_unique<runtime::Context>(load(std::move(exact)))) {}

std::shared_ptr<const runtime::Engine> Judge::load(plan::Plan plan) const {
  // The device outlives the build, so the engine need not own it.
  return std::make_shared<runtime::Engine>(std::move(plan),
                                           std::shared_ptr<runtime::Device>(std::shared_ptr<void>(), &device_));
}

void Judge::add(const Batch& batch) {
  ++offered_;
  if (bytes_ >= kMostBytes || samples_.size() == kMostSamples) return;
  Sample sample;
  for (const TensorView& input : batch.inputs) sample.inputs.push_back(copy_of(input));
  sample.expected = within(batch.source, [&] { return exact_->run(batch.inputs); });
  for (const Tensor& tensor : sample.inputs) bytes_ += tensor.data.size();
  for (const Tensor& tensor : sample.expected) bytes_ += tensor.data.size();
  samples_.push_back(std::move(sample));
}

SampleIds Judge::all_samples() const {
  SampleIds all(samples_.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

Verdict Judge::judge(plan::Plan plan, const SampleIds& samples) const {
  const std::shared_ptr<const runtime::Engine> engine = load(std::move(plan));
  runtime::Context context(engine);
  Verdict verdict;
  for (const size_t id : samples) {
    const Sample& sample = samples_[id];
    std::vector<OutputError>& errors = verdict.errors.emplace_back(sample.expected.size(), OutputError::infinite());
    try {
      const std::vector<Tensor> outputs = context.run(Inputs(sample.inputs, *engine).views);
      for (size_t i = 0; i < errors.size(); ++i) errors[i] = OutputError(outputs[i], sample.expected[i]);
    } catch (const Error&) {
      // FP32 ran, so rounding has led to a bad index or size. If the device has failed instead, this throws.
      device_.synchronize_all();
    }
  }
  return verdict;
}

void Judge::run(plan::Plan plan, const SampleIds& samples,
                const std::function<void(std::span<const Tensor>)>& visit) const {
  const std::shared_ptr<const runtime::Engine> engine = load(std::move(plan));
  runtime::Context context(engine);
  for (const size_t id : samples) visit(context.run(Inputs(samples_[id].inputs, *engine).views));
}

std::vector<double> Judge::milliseconds(std::vector<plan::Plan> plans) const {
  // A GPU's first two runs prepare. The plans take turns, so that other work on the machine favours none.
  constexpr int kLeastRounds = 4, kMostRounds = 50;
  constexpr double kEnoughMilliseconds = 500;
  std::deque<Runner> runners;
  for (plan::Plan& plan : plans) runners.emplace_back(load(std::move(plan)), samples_.front().inputs);
  std::vector<double> least(runners.size(), std::numeric_limits<double>::infinity());
  double spent = 0;
  for (int round = 0; round < (spent < kEnoughMilliseconds ? kMostRounds : kLeastRounds); ++round) {
    for (size_t i = 0; i < runners.size(); ++i) {
      const double taken = runners[i].milliseconds();
      least[i] = std::min(least[i], taken);
      spent += taken;
    }
  }
  return least;
}

}  // namespace trivet::builder
