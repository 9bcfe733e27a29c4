#include <algorithm>

#include "api/runtime/internals.h"
#include "api/runtime/rebuild.h"
#include "base/aligned.h"
#include "base/file.h"
#include "base/log.h"
#include "plan/file_format.h"
#include "plan/foreign.h"
#include "plan/safe.h"
#include "runtime/fit.h"

namespace trivet {

using api::guarded;

namespace {

void check_safety(const plan::Plan& plan, const LoadOptions& options) {
  if (!options.safe || *options.safe == plan::is_safe(plan)) return;
  if (*options.safe)
    fail("this is not a safe engine. Build it again with --safe, or load it without (safe= in the API).");
  fail("this is a safe engine, and loads only as one: give --safe (safe= in the API)");
}

Engine load_bytes(const Bytes& bytes, const Device& device, const LoadOptions& options) {
  const auto& opened = Internals::state(device);
  plan::Plan plan = plan::read(bytes);
  check_safety(plan, options);
  if (const auto misfit = runtime::misfit(plan.target, opened.device->target()); misfit && plan.source) {
    try {
      plan = api::rebuild(plan, *opened.device, opened.logger);
    } catch (const Error& error) {
      fail("{}. {}", misfit->problem, error.what());
    }
  }
  auto engine = std::make_shared<runtime::Engine>(std::move(plan), opened.device);
  const std::string& built_on = engine->plan().target.name;
  if (opened.device->is_present() && built_on != opened.device->target().name) {
    log(opened.logger, Severity::Warning, "The engine was tuned for {}. One built on this GPU may be faster.",
        built_on);
  }
  if (engine->plan().scales == plan::Scales::Placeholders) {
    log(opened.logger, Severity::Warning,
        "The engine was built with placeholder scales: it can be timed, but its results mean nothing.");
  }
  return Internals::make<Engine>(std::move(engine), opened.logger);
}

Device open_for(const plan::Summary& engine, DeviceOptions options) {
  const bool for_cpu = engine.target.kind == DeviceKind::Cpu;
  if (options.name == "auto" && (for_cpu || !engine.portable)) options.name = for_cpu ? "cpu" : "cuda";
  Result<Device> device = Device::open(options);
  if (device) return *std::move(device);
  const bool lacks_its_gpu = !for_cpu && !engine.portable && options.name == "cuda" && options.target.empty();
  fail("the engine was built for {}, but {}{}", runtime::describe(engine.target), device.message(),
       lacks_its_gpu ? ". The CPU needs an engine that is built for it, or with --portable. To refit or strip it "
                       "without a GPU, give --target."
                     : "");
}

}  // namespace

Result<Engine> Engine::load(const std::filesystem::path& file, const Device& device, const LoadOptions& options) {
  return guarded([&] {
    const Bytes bytes = map_file(file);
    return within(file.native(), [&] { return load_bytes(bytes, device, options); });
  });
}

Result<Engine> Engine::deserialize(std::span<const std::byte> bytes, const Device& device, const LoadOptions& options) {
  return guarded([&] {
    // Aligned like a mapped file, so that a CPU needs no second copy of the weights.
    const Bytes engine = plan::without_prefix(Bytes(nullptr, bytes));
    const std::shared_ptr<std::byte> copy = allocate_zeroed(engine.size());
    std::ranges::copy(engine.span(), copy.get());
    return load_bytes(Bytes(copy, {copy.get(), engine.size()}), device, options);
  });
}

Result<Device> Engine::open_device_for(const std::filesystem::path& file, const DeviceOptions& options) {
  if (is_pipe(file)) return Device::open(options);
  return guarded([&] {
    const Bytes bytes = map_file(file);
    return within(file.native(), [&] { return open_for(plan::read_summary(bytes), options); });
  });
}

}  // namespace trivet
