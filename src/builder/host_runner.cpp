#include "builder/host_runner.h"

#include "base/error.h"
#include "cpu/runtime/cpu_device.h"
#include "runtime/context.h"

namespace trivet::builder {

std::shared_ptr<runtime::Device> device_for_samples(runtime::Device& device) {
  if (!device.is_present()) return cpu::open_device(device.pool().threads());
  return {std::shared_ptr<void>(), &device};
}

HostRunner::HostRunner(plan::Plan plan, std::shared_ptr<runtime::Device> device)
    : context_(
          std::make_shared<runtime::Context>(std::make_shared<runtime::Engine>(std::move(plan), std::move(device)))) {}

std::vector<Tensor> HostRunner::run(const Batch& batch) {
  return within(batch.source, [&] { return context_->run(batch.inputs); });
}

}  // namespace trivet::builder
