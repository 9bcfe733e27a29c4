#pragma once

#include <optional>

#include "builder/checking/reference.h"
#include "builder/timings.h"
#include "trivet/checking.h"

namespace trivet::builder {

// Builds parts of the network round a tensor on `device`, gives them the reference's values, and returns the smallest
// that it finds in which that tensor is still the first to depart. The timings keep the parts' tactics the engine's.
std::optional<FailingPart> find_failing_part(const Subject& subject, const std::string& tensor, double tolerance,
                                             const std::shared_ptr<runtime::Device>& device, SharedTimings& timings,
                                             const Logger& logger);

}  // namespace trivet::builder
