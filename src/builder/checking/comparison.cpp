#include "builder/checking/comparison.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/dtype.h"
#include "base/error.h"
#include "builder/guard/output_error.h"
#include "builder/tensor_elements.h"
#include "plan/joined_steps.h"
#include "runtime/context.h"

namespace trivet::builder {
namespace {

using plan::BufferId;

Dims index_of(int64_t position, const Dims& shape) {
  Dims index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) index[axis] = position % shape[axis];
  return index;
}

// The view's elements in row-major order, from a copy of its whole buffer.
Tensor gather(const lower::View& view, std::span<const std::byte> buffer, std::span<const int64_t> symbols) {
  Tensor tensor{{.type = view.type, .shape = evaluate(view.shape, symbols)}};
  const Dims strides = evaluate(view.strides, symbols);
  const size_t width = size_of(view.type);
  tensor.data.resize(element_count(to_shape(tensor.shape)).value() * width);
  Dims index(strides.size());
  int64_t position = view.offset.evaluate(symbols);
  for (size_t to = 0; to < tensor.data.size(); to += width) {
    std::memcpy(&tensor.data[to], &buffer[position * width], width);
    for (size_t axis = index.size(); axis-- > 0;) {
      position += strides[axis];
      if (++index[axis] < tensor.shape[axis]) break;
      position -= std::exchange(index[axis], 0) * strides[axis];
    }
  }
  return tensor;
}

Tensor dequantized(const Tensor& stored, const Levels& levels) {
  Tensor real{TensorInfo{.shape = stored.shape}, std::vector<std::byte>(length_of(stored) * sizeof(float))};
  for (int64_t i = 0; i < length_of(stored); ++i) {
    const double level = read_real(stored.type, stored.data.data(), i);
    write_real(real.type, real.data.data(), i, (level - levels.zero_point) * levels.scale);
  }
  return real;
}

CheckedTensor compared(const std::string& name, DType stored_as, const Tensor& actual, const Tensor& expected) {
  CheckedTensor result{name, actual.shape, expected.shape, stored_as};
  result.error = OutputError(actual, expected).value();
  if (actual.shape != expected.shape) {
    result.error = INFINITY;
    return result;
  }
  double most = -1;
  int64_t worst = 0;
  for (int64_t i = 0; i < length_of(expected); ++i) {
    const double got = read_real(actual.type, actual.data.data(), i);
    const double wanted = read_real(expected.type, expected.data.data(), i);
    result.expected_nans += std::isnan(wanted) ? 1 : 0;
    if (std::isfinite(wanted)) {
      result.lost_elements += std::isfinite(got) ? 0 : 1;
      result.largest_expected = std::max(result.largest_expected, std::abs(wanted));
    } else if (std::isnan(wanted) || !std::isnan(got)) {
      continue;
    }
    const double difference = std::isfinite(got) ? std::abs(got - wanted) : INFINITY;
    if (difference <= most) continue;
    most = difference;
    worst = i;
    result.worst = got;
    result.worst_expected = wanted;
  }
  if (most >= 0) result.worst_index = index_of(worst, expected.shape);
  return result;
}

// Traces a step's operands back to the last tensors that are compared.
class Feeders {
 public:
  Feeders(const plan::Plan& plan, std::span<const Probe> probes)
      : named_(plan.steps.size()), first_(plan.buffers.size(), -1), last_(first_), is_compared_(plan.buffers.size()) {
    for (int step = 0; step < std::ssize(plan.steps); ++step) {
      for (const plan::Variant& variant : plan.steps[step].variants) {
        for (const BufferId id : plan::buffers_of(variant.action)) {
          const plan::BufferKind kind = plan.buffers[id].kind;
          if (kind == plan::BufferKind::Activation || kind == plan::BufferKind::Output) named_[step].insert(id);
        }
      }
    }
    for (const plan::Command& command : plan.script) {
      if (const auto* copy = std::get_if<plan::Copy>(&command)) copied_from_.emplace(copy->to, copy->from);
    }
    for (int step = 0; step < std::ssize(named_); ++step) {
      for (const BufferId id : named_[step]) note_use(plan, id, step);
    }
    for (const Probe& probe : probes) is_compared_[probe.view.buffer] = true;
    for (const BufferId id : plan.outputs) is_compared_[id] = true;
  }

  // -1 if none does, as for an empty output.
  int step_that_finishes(BufferId output) const { return last_[output]; }

  // In order, and ending with `last`, which finishes `made`.
  std::vector<int> steps_behind(BufferId made, int last) const {
    if (last < 0) return {};
    std::set<int> steps{last};
    std::set<BufferId> seen;
    for (std::vector pending(named_[last].begin(), named_[last].end()); !pending.empty();) {
      const BufferId id = pending.back();
      pending.pop_back();
      if ((is_compared_[id] && id != made) || !seen.insert(id).second) continue;
      for (auto [copy, end] = copied_from_.equal_range(id); copy != end; ++copy) pending.push_back(copy->second);
      const int writer = first_[id];
      if (writer < 0 || writer > last || !steps.insert(writer).second) continue;
      pending.insert(pending.end(), named_[writer].begin(), named_[writer].end());
    }
    return {steps.begin(), steps.end()};
  }

 private:
  // An action does not say which buffers it writes. But the first step to name one does, unless commands fill it; and
  // a kernel of several launches gives them one name.
  void note_use(const plan::Plan& plan, BufferId id, int step) {
    if (copied_from_.contains(id)) return;
    if (first_[id] < 0) first_[id] = last_[id] = step;
    if (last_[id] == step - 1 && plan.steps[step].name == plan.steps[step - 1].name) last_[id] = step;
  }

  std::vector<std::set<BufferId>> named_;  // By step
  std::multimap<BufferId, BufferId> copied_from_;
  std::vector<int> first_, last_;  // By buffer: the steps that write it
  std::vector<bool> is_compared_;
};

// The mean of a centred tensor is all noise, on both sides. So a sum's relative error counts only if it spreads.
void drop_harmless_sums(std::vector<CheckedTensor>& tensors, const std::set<int>& steps_of_sums, double tolerance) {
  for (size_t i = tensors.size(); i-- > 0;) {
    const CheckedTensor& tensor = tensors[i];
    if (tensor.is_output || !steps_of_sums.contains(tensor.steps.back())) continue;
    const bool spreads = i + 1 < tensors.size() && tensors[i + 1].error > tolerance;
    if (tensor.error > tolerance && std::isfinite(tensor.error) && !spreads) {
      tensors.erase(tensors.begin() + static_cast<ptrdiff_t>(i));
    }
  }
}

// A kernel that does two steps at once may keep what lies between them to itself.
bool is_skipped(const plan::Plan& plan, const Probe& probe, std::span<const int64_t> symbols) {
  const plan::Variant& variant = plan::select_variant(plan.steps[probe.step], symbols);
  return plan::joined_step(plan, plan.steps[probe.step], symbols) != nullptr &&
         std::ranges::count(plan::buffers_of(variant.action), probe.view.buffer) == 0;
}

bool counts_runs(const plan::Plan& plan) {
  return std::ranges::count(plan.buffers, plan::BufferKind::State, &plan::Buffer::kind) > 0;
}

// On a GPU the second run is a CUDA graph, whose kernels overlap. Random operators agree only in the first.
std::vector<Tensor> run_as_users_do(const std::shared_ptr<runtime::Engine>& engine,
                                    std::span<const TensorView> inputs) {
  runtime::Context context(engine);
  if (!counts_runs(engine->plan())) context.run(inputs);
  return context.run(inputs);
}

}  // namespace

std::vector<CheckedTensor> compare_with_reference(const Subject& subject,
                                                  const std::shared_ptr<runtime::Engine>& engine,
                                                  std::span<const Probe> probes, double tolerance) {
  const plan::Plan& plan = engine->plan();
  std::set<std::string> names;
  for (const Probe& probe : probes) names.insert(probe.tensor);
  const Reference reference = run_reference(subject, names, /*with_outputs=*/true);
  const Feeders feeders(plan, probes);

  std::vector<CheckedTensor> tensors;
  std::set<int> steps_of_sums;
  const auto look = [&](int step, std::span<std::byte* const> buffers, std::span<const int64_t> symbols,
                        StreamHandle stream) {
    const auto first = std::ranges::lower_bound(probes, step, {}, &Probe::step);
    for (const Probe& probe : std::span(first, std::ranges::upper_bound(probes, step, {}, &Probe::step))) {
      const lower::View& view = probe.view;
      if (is_skipped(plan, probe, symbols)) continue;
      std::vector<std::byte> buffer(byte_size(plan.buffers[view.buffer]).evaluate(symbols));
      if (!buffer.empty()) engine->device().copy(buffer.data(), buffers[view.buffer], buffer.size(), stream);
      engine->device().synchronize(stream);
      const Tensor& expected = reference.tensors.at(probe.tensor);
      Tensor actual = gather(view, buffer, symbols);
      if (probe.levels) actual = dequantized(actual, *probe.levels);
      if (length_of(actual) == length_of(expected)) actual.shape = expected.shape;
      tensors.push_back(compared(probe.tensor, view.type, actual, expected));
      tensors.back().steps = feeders.steps_behind(view.buffer, step);
      if (probe.is_sum) steps_of_sums.insert(step);
    }
  };
  const auto compared_output = [&](const std::vector<Tensor>& outputs, size_t i) {
    CheckedTensor output = compared(outputs[i].name, outputs[i].type, outputs[i], reference.outputs[i]);
    output.is_output = true;
    return output;
  };
  {
    runtime::Context context(engine);
    context.executor().watch_steps(look);
    const std::vector<Tensor> outputs = context.run(subject.inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const BufferId id = plan.outputs[i];
      tensors.push_back(compared_output(outputs, i));
      tensors.back().steps = feeders.steps_behind(id, feeders.step_that_finishes(id));
    }
  }
  std::ranges::stable_sort(
      tensors, {}, [](const CheckedTensor& tensor) { return tensor.steps.empty() ? INT32_MAX : tensor.steps.back(); });
  drop_harmless_sums(tensors, steps_of_sums, tolerance);
  if (std::ranges::any_of(tensors, [&](const CheckedTensor& tensor) { return tensor.error > tolerance; }))
    return tensors;

  const std::vector<Tensor> outputs = run_as_users_do(engine, subject.inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (CheckedTensor output = compared_output(outputs, i); output.error > tolerance) tensors.push_back(output);
  }
  return tensors;
}

void require_same_memory(const plan::Plan& loaded, const plan::Plan& rebuilt) {
  // The tuner empties a constant that only losing tactics would read.
  const auto is_dropped = [](const plan::Buffer& buffer, const plan::Buffer& other) {
    return other.kind == plan::BufferKind::Packed && buffer.shape == Shape{0};
  };
  const auto same_buffer = [&](const plan::Buffer& a, const plan::Buffer& b) {
    return (a.type == b.type && to_string(a.shape) == to_string(b.shape)) || is_dropped(a, b) || is_dropped(b, a);
  };
  const auto same_step = [](const plan::Step& a, const plan::Step& b) { return a.name == b.name; };
  if (std::ranges::equal(loaded.buffers, rebuilt.buffers, same_buffer) &&
      std::ranges::equal(loaded.steps, rebuilt.steps, same_step) && loaded.symbols.size() == rebuilt.symbols.size()) {
    return;
  }
  fail(
      "the engine has other steps or buffers than a build of this model has. Give the shapes, the precisions, the "
      "tactic sources and the calibration that it was built with, and use the Trivet that built it.");
}

}  // namespace trivet::builder
