#include "trivet/builder.h"

#include "api/network.h"
#include "api/timing_cache.h"
#include "builder/builder.h"
#include "builder/safe_subset.h"
#include "network/failures.h"
#include "onnx/import.h"

namespace trivet {

using api::guarded;

Result<Network> Network::from_onnx_file(const std::filesystem::path& file) {
  return guarded([&] { return Internals::make<Network>(onnx::import_file(file)); });
}

Result<Network> Network::from_onnx_bytes(std::span<const std::byte> bytes) {
  return guarded([&] { return Internals::make<Network>(onnx::import_bytes(Bytes::copy_of(bytes))); });
}

std::vector<TensorInfo> Network::inputs() const {
  auto inputs = guarded([&] { return network::input_infos(Internals::state(*this).network); });
  return inputs ? *std::move(inputs) : std::vector<TensorInfo>();
}

std::vector<std::string> Network::output_names() const {
  std::vector<std::string> names;
  if (!state_) return names;
  for (const network::TensorId id : state_->network.outputs) names.push_back(state_->network.tensors[id].name);
  return names;
}

Status Network::check_operators() const {
  return guarded([&] {
    const network::Network& model = Internals::state(*this).network;
    within(model.source, [&] { network::check_operators(model); });
  });
}

Result<Engine> build(const Network& network, const Device& device, const BuildOptions& options) {
  return guarded([&] {
    const network::Network& model = Internals::state(network).network;
    const auto& opened = Internals::state(device);
    return within(model.source, [&] {
      builder::SharedTimings* timings =
          options.timing_cache ? &Internals::state(*options.timing_cache).timings : nullptr;
      plan::Plan plan = builder::build_plan(model, *opened.device, options, opened.logger, {.timing_cache = timings});
      return Internals::make<Engine>(std::make_shared<runtime::Engine>(std::move(plan), opened.device), opened.logger);
    });
  });
}

Status check_safe_subset(const Network& network, const BuildOptions& options) {
  return guarded([&] {
    const network::Network& model = Internals::state(network).network;
    within(model.source, [&] { builder::require_safe_subset(model, options); });
  });
}

}  // namespace trivet
