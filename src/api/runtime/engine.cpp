#include "trivet/engine.h"

#include <algorithm>

#include "api/runtime/internals.h"
#include "base/file.h"
#include "plan/file_format.h"
#include "plan/safe.h"
#include "runtime/context.h"
#include "runtime/inspection.h"
#include "runtime/refit.h"

namespace trivet {

using api::guarded;

struct Context::State {
  static constexpr std::string_view kName = "Context";
  runtime::Context context;
};

namespace {

const std::vector<TensorInfo> kNoTensors;
const std::vector<Profile> kNoProfiles;
const Annotations kNoAnnotations;

std::vector<Bytes> pieces_of(const Engine& handle, const SaveOptions& options) {
  const plan::Plan& plan = Internals::state(handle).engine->plan();
  return options.strip_weights ? plan::write(runtime::without_weights(plan)) : plan::write(plan);
}

runtime::Context& context_of(const Context& handle) { return Internals::state(handle).context; }

}  // namespace

Status Engine::save(const std::filesystem::path& file, const SaveOptions& options) const {
  return guarded([&] {
    const std::vector<Bytes> pieces = pieces_of(*this, options);
    std::vector<std::span<const std::byte>> spans(pieces.size());
    std::ranges::transform(pieces, spans.begin(), &Bytes::span);
    write_file(file, spans);
  });
}

Result<std::vector<std::byte>> Engine::serialize(const SaveOptions& options) const {
  return guarded([&] { return plan::concatenate(pieces_of(*this, options)); });
}

Result<size_t> Engine::serialized_bytes(const SaveOptions& options) const {
  return guarded([&] {
    size_t bytes = 0;
    for (const Bytes& piece : pieces_of(*this, options)) bytes += piece.size();
    return bytes;
  });
}

const std::vector<TensorInfo>& Engine::inputs() const { return state_ ? state_->engine->inputs() : kNoTensors; }

const std::vector<TensorInfo>& Engine::outputs() const { return state_ ? state_->engine->outputs() : kNoTensors; }

const std::vector<Profile>& Engine::profiles() const { return state_ ? state_->engine->profiles() : kNoProfiles; }

Result<ShapeRange> Engine::input_range(std::string_view name, size_t profile) const {
  return guarded([&] {
    const runtime::Engine& engine = *Internals::state(*this).engine;
    return engine.input_range(engine.input_index(name), profile);
  });
}

std::vector<StepInfo> Engine::steps() const {
  auto steps = guarded([&] { return Internals::state(*this).engine->steps(); });
  return steps ? *std::move(steps) : std::vector<StepInfo>();
}

const Annotations& Engine::annotations() const { return state_ ? state_->engine->plan().annotations : kNoAnnotations; }

Result<size_t> Engine::most_activation_bytes(size_t profile) const {
  return guarded([&] {
    const runtime::Engine& engine = *Internals::state(*this).engine;
    return runtime::most_activation_bytes(engine.plan(), engine.script_layout(), engine.profile(profile));
  });
}

bool Engine::has_placeholder_scales() const {
  return state_ && state_->engine->plan().scales == plan::Scales::Placeholders;
}

bool Engine::is_safe() const { return state_ && plan::is_safe(state_->engine->plan()); }

bool Engine::has_weights() const { return state_ && state_->engine->has_weights(); }

Result<Context> Engine::create_context() const {
  return guarded([&] {
    const auto& engine = Internals::state(*this).engine;
    if (!engine->device().is_present()) runtime::fail_as_absent(engine->device());
    return Internals::make<Context>(runtime::Context(engine));
  });
}

Result<std::vector<Tensor>> Context::run(std::span<const TensorView> inputs) {
  return guarded([&] { return context_of(*this).run(inputs); });
}

Status Context::select_profile(std::optional<size_t> profile) {
  return guarded([&] { context_of(*this).select_profile(profile); });
}

Status Context::set_input_shape(std::string_view name, const Dims& shape) {
  return guarded([&] { context_of(*this).set_input_shape(name, shape); });
}

Status Context::set_input_values(std::string_view name, std::span<const std::byte> values) {
  return guarded([&] { context_of(*this).set_input_values(name, values); });
}

Result<Dims> Context::shape(std::string_view name) {
  return guarded([&] { return context_of(*this).shape(name); });
}

Status Context::set_address(std::string_view name, void* address) {
  return guarded([&] { context_of(*this).set_address(name, address); });
}

Status Context::set_output_allocator(std::string_view name, OutputAllocator allocator) {
  return guarded([&] { context_of(*this).set_output_allocator(name, std::move(allocator)); });
}

Status Context::enqueue(StreamHandle stream) {
  return guarded([&] { context_of(*this).enqueue(stream); });
}

Result<size_t> Context::activation_bytes() {
  return guarded([&] { return context_of(*this).activation_bytes(); });
}

Status Context::lend_activation_memory(void* address, size_t bytes) {
  return guarded([&] { context_of(*this).executor().lend_arena({static_cast<std::byte*>(address), bytes}); });
}

Status Context::time_steps(bool on) {
  return guarded([&] { context_of(*this).executor().time_steps(on); });
}

Result<std::vector<double>> Context::step_milliseconds() {
  return guarded([&] { return context_of(*this).executor().step_milliseconds(); });
}

Result<std::vector<StepWork>> step_work(const Context& context) {
  return guarded([&] { return context_of(context).executor().step_work(); });
}

}  // namespace trivet
