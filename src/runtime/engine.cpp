#include "runtime/engine.h"

#include <algorithm>
#include <utility>

#include "base/aligned.h"
#include "base/error.h"
#include "plan/commands.h"
#include "plan/safe.h"
#include "runtime/fit.h"
#include "runtime/infos.h"

namespace trivet::runtime {
namespace {

bool is_packed(const plan::Buffer& buffer) { return buffer.kind == plan::BufferKind::Packed; }

bool can_read_in_place(const plan::Plan& plan) {
  constexpr size_t kCacheLineBytes = 64;
  return plan.target.kind == DeviceKind::Cpu && std::ranges::all_of(plan.buffers, [](const plan::Buffer& buffer) {
           return !is_packed(buffer) || is_aligned(buffer.data.data(), kCacheLineBytes);
         });
}

}  // namespace

std::string quoted_names(std::span<const TensorInfo> tensors) {
  if (tensors.empty()) return "none";
  return join(tensors, ", ", [](const TensorInfo& tensor) { return formatted("\"{}\"", tensor.name); });
}

Engine::Engine(plan::Plan plan, std::shared_ptr<Device> device)
    : device_(std::move(device)),
      plan_(std::move(plan)),
      inputs_(infos_of(plan_, plan_.inputs)),
      outputs_(infos_of(plan_, plan_.outputs)),
      profiles_(plan::profiles_of(plan_)),
      script_layout_(lay_out_script(plan_)),
      weight_addresses_(plan_.buffers.size()) {
  if (plan::is_safe(plan_)) plan::check_safe(plan_);
  if (const std::optional<Misfit> found = misfit(plan_.target, device_->target())) {
    fail("{}. {}.{}", found->problem, found->remedy,
         plan::is_safe(plan_) ? "" : " An engine that is built with --portable loads on any device.");
  }
  module_ = device_->load(plan_);
  plugins_.load(plan_, device_);
  if (has_weights()) place_weights();
}

size_t Engine::input_index(std::string_view name) const {
  const auto found = std::ranges::find(inputs_, name, &TensorInfo::name);
  if (found == inputs_.end()) fail("there is no input \"{}\". The inputs are: {}.", name, quoted_names(inputs_));
  return found - inputs_.begin();
}

const Profile& Engine::profile(size_t index) const {
  if (index >= profiles_.size())
    fail("there is no profile {}: the engine has {}, numbered from 0", index, profiles_.size());
  return profiles_[index];
}

ShapeRange Engine::input_range(size_t input, size_t profile_index) const {
  const TensorInfo& info = inputs_[input];
  const auto& ranges = profile(profile_index).shapes;
  const auto listed = ranges.find(info.name);
  return listed != ranges.end() ? listed->second : ShapeRange{info.shape, info.shape, info.shape};
}

std::vector<StepInfo> Engine::steps() const { return step_infos(plan_); }

void Engine::require_weights() const {
  if (has_weights()) return;
  fail(
      "the engine was stripped of its weights, and cannot run until it is refitted. Run `trivet refit ENGINE "
      "--onnx=MODEL --saveEngine=OUT`, or call refit() on the engine.");
}

std::shared_lock<std::shared_mutex> Engine::hold_weights() const {
  const std::lock_guard turn(turnstile_);
  return std::shared_lock(weights_mutex_);
}

void Engine::replace_weights(WeightUpdate update) {
  const std::lock_guard turn(turnstile_);
  const std::lock_guard alone(weights_mutex_);
  const auto exchange_data = [&] {
    for (auto& [id, data] : update.data) std::swap(plan_.buffers[id].data, data);
    std::swap(plan_.weight_checksums, update.checksums);
    if (plan_.source) std::swap(plan_.source->weights, update.source_weights);
  };
  device_->synchronize_all();
  const uint64_t version = weights_version_;
  exchange_data();
  try {
    place_weights(&update.data);
  } catch (...) {
    // The device may hold some of each. Should putting the old ones back fail too, the engine stays stripped.
    exchange_data();
    if (weights_version_ != version && !std::exchange(plan_.stripped, true)) {
      place_weights(&update.data);
      plan_.stripped = false;
    }
    throw;
  }
  plan_.stripped = false;
}

// On a GPU the addresses never change, so graphs that were captured before a refit stay valid.
void Engine::place_weights(const BufferData* changed) {
  const bool is_copied = device_->is_present() && !can_read_in_place(plan_);
  // Before anything changes: without memory for a stream, the old weights could not be put back either.
  const std::shared_ptr<void> stream = is_copied ? device_->create_stream() : nullptr;
  ++weights_version_;
  if (!device_->is_present()) return;
  if (!is_copied) {
    for (size_t id = 0; id < plan_.buffers.size(); ++id) {
      // Steps only read Packed buffers.
      if (is_packed(plan_.buffers[id])) weight_addresses_[id] = const_cast<std::byte*>(plan_.buffers[id].data.data());
    }
    weight_memory_.reset();
    return;
  }

  if (!weight_memory_) {
    changed = nullptr;
    size_t bytes = kAllocationAlignment;
    for (const plan::Buffer& buffer : plan_.buffers) bytes += is_packed(buffer) ? align_up(buffer.data.size()) : 0;
    weight_memory_ = device_->allocate(bytes, MemoryKind::Device);
  }
  std::byte* next = weight_memory_.get();
  for (size_t id = 0; id < plan_.buffers.size(); ++id) {
    if (!is_packed(plan_.buffers[id])) continue;
    const Bytes& data = plan_.buffers[id].data;
    const bool is_new = !changed || changed->contains(static_cast<plan::BufferId>(id));
    if (is_new && !data.empty()) device_->copy(next, data.data(), data.size(), stream.get());
    weight_addresses_[id] = next;
    next += align_up(data.size());
  }
  device_->synchronize(stream.get());
}

}  // namespace trivet::runtime
