#pragma once

#include <memory>

#include "builder/checking/probes.h"
#include "builder/checking/reference.h"
#include "runtime/engine.h"
#include "trivet/checking.h"

namespace trivet::builder {

// Runs the engine a step at a time, and then as its users do, and holds what it stores against the reference.
std::vector<CheckedTensor> compare_with_reference(const Subject& subject,
                                                  const std::shared_ptr<runtime::Engine>& engine,
                                                  std::span<const Probe> probes, double tolerance);

// Throws unless probes of the one plan are right for the other too. Their tactics may differ.
void require_same_memory(const plan::Plan& loaded, const plan::Plan& rebuilt);

}  // namespace trivet::builder
