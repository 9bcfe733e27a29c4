#include "trivet/checking.h"

#include <algorithm>
#include <cmath>

#include "api/network.h"
#include "api/timing_cache.h"
#include "builder/builder.h"
#include "builder/checking/comparison.h"
#include "builder/checking/failing_part.h"

namespace trivet {

using api::guarded;

struct Checker::State {
  static constexpr std::string_view kName = "Checker";
  Network network;
  Engine engine;
  builder::Probes probes;
  TimingCache timings;  // Of the engine's build, so that a part of it chooses the same tactics

  const network::Network& model() const { return Internals::state(network).network; }
  std::shared_ptr<runtime::Device> device() const {
    const std::shared_ptr<runtime::Engine>& owner = Internals::state(engine).engine;
    return {owner, &owner->device()};
  }

  builder::Subject subject(std::span<const TensorView> inputs, const CheckOptions& options) const {
    return {model(), probes.settled, inputs,
            options.reference_device ? Internals::state(*options.reference_device).device : device()};
  }
};

namespace {

struct ProbedPlan {
  plan::Plan plan;
  builder::Probes probes;
  TimingCache timings;
};

ProbedPlan build_probed(const network::Network& model, runtime::Device& device, BuildOptions options,
                        const Logger& logger, bool is_trial) {
  if (!device.is_present()) fail("a check runs the engine, so it needs the GPU itself, and not only a target");
  options.strip_weights = false;
  ProbedPlan result{.timings = options.timing_cache.value_or(TimingCache())};
  builder::CompileExtras extras{.is_trial = is_trial, .timing_cache = &Internals::state(result.timings).timings};
  builder::find_probes(extras, device.target().kind == DeviceKind::Cuda, result.probes);
  result.plan = builder::build_plan(model, device, options, logger, extras);
  return result;
}

}  // namespace

const CheckedTensor* CheckReport::first_departure() const {
  const auto found = std::ranges::find_if(tensors, [&](const CheckedTensor& tensor) { return departs(tensor); });
  return found != tensors.end() ? &*found : nullptr;
}

Result<Checker> Checker::build(const Network& network, const Device& device, const BuildOptions& options) {
  return guarded([&] {
    const network::Network& model = Internals::state(network).network;
    const auto& opened = Internals::state(device);
    return within(model.source, [&] {
      ProbedPlan built = build_probed(model, *opened.device, options, opened.logger, /*is_trial=*/false);
      const auto engine = std::make_shared<runtime::Engine>(std::move(built.plan), opened.device);
      return Internals::make<Checker>(network, Internals::make<Engine>(engine, opened.logger), std::move(built.probes),
                                      built.timings);
    });
  });
}

Result<Checker> Checker::for_engine(const Engine& engine, const Network& network, const BuildOptions& options) {
  return guarded([&] {
    const network::Network& model = Internals::state(network).network;
    const auto& loaded = Internals::state(engine);
    loaded.engine->require_weights();
    return within(model.source, [&] {
      ProbedPlan built = build_probed(model, loaded.engine->device(), options, loaded.logger, /*is_trial=*/true);
      builder::require_same_memory(loaded.engine->plan(), built.plan);
      return Internals::make<Checker>(network, engine, std::move(built.probes), built.timings);
    });
  });
}

Engine Checker::engine() const { return state_ ? state_->engine : Engine(); }

Result<CheckReport> Checker::compare(std::span<const TensorView> inputs, const CheckOptions& options) const {
  return guarded([&] {
    const State& state = Internals::state(*this);
    const double tolerance = options.tolerance.value_or(state.probes.default_tolerance);
    if (!std::isfinite(tolerance) || tolerance < 0) fail("the tolerance is {}, but must be 0 or more", tolerance);
    return within(state.model().source, [&] {
      return CheckReport{tolerance, builder::compare_with_reference(state.subject(inputs, options),
                                                                    Internals::state(state.engine).engine,
                                                                    state.probes.tensors, tolerance)};
    });
  });
}

Result<std::optional<FailingPart>> Checker::shrink(const CheckReport& report, std::span<const TensorView> inputs,
                                                   const CheckOptions& options) const {
  return guarded([&] {
    const State& state = Internals::state(*this);
    const CheckedTensor* first = report.first_departure();
    if (first == nullptr) fail("no tensor departs, so there is nothing to shrink");
    const auto& loaded = Internals::state(state.engine);
    return within(state.model().source, [&] {
      return builder::find_failing_part(state.subject(inputs, options), first->name, report.tolerance, state.device(),
                                        Internals::state(state.timings).timings, loaded.logger);
    });
  });
}

}  // namespace trivet
