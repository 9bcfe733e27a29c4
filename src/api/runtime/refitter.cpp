#include "trivet/refitter.h"

#include <algorithm>

#include "api/runtime/internals.h"
#include "base/aligned.h"
#include "base/file.h"
#include "formats/onnx_tensor.h"
#include "runtime/refit.h"

namespace trivet {

using api::guarded;
using Types = runtime::Refitter::Types;

struct Refitter::State {
  static constexpr std::string_view kName = "Refitter";
  std::shared_ptr<runtime::Engine> engine;
  runtime::Refitter refitter;
  Logger logger;
};

namespace {

using Copier = std::function<void(std::byte* to, const void* from, size_t bytes)>;

// Nothing is copied until a tensor's name, type and shape have passed.
std::vector<formats::StoredTensor> to_be_copied(std::span<const TensorView> views, const Copier& copy) {
  std::vector<formats::StoredTensor> tensors;
  for (const TensorView& view : views) {
    const auto read = [&view, copy] {
      const size_t bytes = formats::tensor_bytes(view.type, view.shape);
      if (bytes > 0 && !view.data) fail("its address is null");
      const std::shared_ptr<std::byte> memory = allocate_zeroed(bytes);
      if (bytes > 0) copy(memory.get(), view.data, bytes);
      return Bytes(memory, {memory.get(), bytes});
    };
    tensors.push_back({view.name, view.type, formats::onnx_type_name(view.type), view.shape, read});
  }
  return tensors;
}

void set_from(runtime::Refitter& refitter, const Bytes& bytes, const std::string& source,
              const std::filesystem::path& model_file) {
  const bool is_zip = formats::is_zip(bytes);
  if (is_zip || formats::is_safetensors(bytes)) {
    return within(source, [&] {
      refitter.set(is_zip ? formats::read_npz(bytes) : formats::read_safetensors(bytes), Types::MayBeNarrower);
    });
  }
  if (formats::starts_with(bytes, "\x93NUMPY")) {
    fail("{}: an .npy file does not name its weight. Write an .npz file with numpy.savez.", source);
  }
  const formats::OnnxModel model = formats::read_onnx(bytes, source, model_file);
  within(source, [&] { refitter.set(model); });
}

// A file, or a model's external data, may be overwritten before the commit.
void set_and_copy(runtime::Refitter& refitter, const Bytes& bytes, const std::string& source,
                  const std::filesystem::path& model_file) {
  const runtime::Refitter earlier = refitter;
  set_from(refitter, bytes, source, model_file);
  refitter.own_values_since(earlier);
}

// It formats nothing, since running out of memory must not fail a refit that has been made.
void warn_of_kept_scales(const runtime::Engine& engine, const Logger& logger) {
  if (!logger || engine.plan().scales != plan::Scales::Calibrated) return;
  logger(Severity::Warning,
         "The refit has recomputed the weights' scales, but keeps the calibrated scales of the activations. If these "
         "weights are far from those that were calibrated, calibrate and build again.");
}

}  // namespace

Result<Refitter> Refitter::create(const Engine& engine) {
  return guarded([&] {
    const std::shared_ptr<runtime::Engine>& inner = Internals::state(engine).engine;
    return Internals::make<Refitter>(inner, runtime::Refitter(*inner), Internals::state(engine).logger);
  });
}

Refitter api::fork_of(const Refitter& refitter) { return Internals::make<Refitter>(Internals::state(refitter)); }

Status Refitter::set(std::span<const TensorView> weights) {
  return guarded([&] {
    const auto copy = [](std::byte* to, const void* from, size_t bytes) {
      std::copy_n(static_cast<const std::byte*>(from), bytes, to);
    };
    Internals::state(*this).refitter.set(to_be_copied(weights, copy), Types::Exact);
  });
}

Status Refitter::set_from_device(std::span<const TensorView> weights, StreamHandle stream) {
  return guarded([&] {
    State& state = Internals::state(*this);
    runtime::Device& device = state.engine->device();
    if (device.is_capturing(stream)) fail("a refit waits for its stream, so it cannot be captured in a CUDA graph");
    // Here, since a handle such as cudaStreamPerThread names another stream on the threads that copy.
    device.synchronize(stream);
    const std::shared_ptr<void> own_stream = device.create_stream();
    const auto copy = [&](std::byte* to, const void* from, size_t bytes) {
      device.copy(to, from, bytes, own_stream.get());
      device.synchronize(own_stream.get());
    };
    state.refitter.set(to_be_copied(weights, copy), Types::Exact);
  });
}

Status Refitter::set_from_file(const std::filesystem::path& file) {
  return guarded([&] { set_and_copy(Internals::state(*this).refitter, map_file(file), file.string(), file); });
}

Status Refitter::set_from_bytes(std::span<const std::byte> bytes, const std::filesystem::path& model_file) {
  return guarded(
      [&] { set_and_copy(Internals::state(*this).refitter, Bytes::copy_of(bytes), "the bytes", model_file); });
}

Result<std::vector<std::string>> Refitter::missing() const {
  return guarded([&] { return Internals::state(*this).refitter.missing(); });
}

Status Refitter::commit() {
  return guarded([&] {
    State& state = Internals::state(*this);
    state.refitter.commit();
    warn_of_kept_scales(*state.engine, state.logger);
  });
}

Status Engine::refit(const std::filesystem::path& file) {
  return guarded([&] {
    const State& state = Internals::state(*this);
    runtime::Refitter refitter(*state.engine);
    set_from(refitter, map_file(file), file.string(), file);
    within(file.native(), [&] { refitter.commit(); });
    warn_of_kept_scales(*state.engine, state.logger);
  });
}

std::vector<WeightInfo> Engine::weights() const {
  auto weights = guarded([&] { return runtime::weights_of(Internals::state(*this).engine->plan()); });
  return weights ? *std::move(weights) : std::vector<WeightInfo>();
}

}  // namespace trivet
