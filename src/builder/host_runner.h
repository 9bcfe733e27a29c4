#pragma once

#include <memory>
#include <vector>

#include "plan/plan.h"
#include "runtime/device.h"
#include "trivet/calibration.h"

namespace trivet::runtime {
class Context;
}

namespace trivet::builder {

// Where a build runs its samples: on its device, which must outlive the result, or on the CPU if that is only a target.
std::shared_ptr<runtime::Device> device_for_samples(runtime::Device& device);

// Runs a plan on batches in host memory.
class HostRunner {
 public:
  HostRunner(plan::Plan plan, std::shared_ptr<runtime::Device> device);

  // The outputs, in the plan's order. Errors name the batch's source.
  std::vector<Tensor> run(const Batch& batch);

 private:
  std::shared_ptr<runtime::Context> context_;
};

}  // namespace trivet::builder
