#include "runtime/assumptions.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"

namespace trivet::runtime {

void check_assumption(const plan::Assumption& assumption, DType type, const Bytes& value) {
  const auto& [name, least, most] = assumption;
  if (all_within(type, value.span(), least, most)) return;
  int64_t index = 0;
  double element = read_real(type, value.data(), index);
  while (element >= least && element <= most) element = read_real(type, value.data(), ++index);
  fail(
      "weight \"{}\" holds {:g} at element {}, but the engine's precision rests on its values being {}. Build a new "
      "engine from these weights.",
      name, element, index, least == most ? formatted("{:g}", least) : formatted("from {:g} to {:g}", least, most));
}

void check_packed(const plan::Plan& plan, const plan::Buffer& buffer, const Bytes& data) {
  const plan::Assumption* assumption =
      buffer.kind == plan::BufferKind::Packed ? find_assumption(plan, buffer.name) : nullptr;
  if (assumption == nullptr || all_within(buffer.type, data.span(), assumption->least, assumption->most)) return;
  fail(
      "{} would be infinite or NaN once their scales are folded in: FP16 ends at 65504. Build a new engine from these "
      "weights, which keeps that layer in FP32.",
      buffer.name);
}

const plan::Assumption* find_assumption(const plan::Plan& plan, const std::string& name) {
  const auto found = std::ranges::lower_bound(plan.assumptions, name, {}, &plan::Assumption::name);
  return found != plan.assumptions.end() && found->name == name ? &*found : nullptr;
}

}  // namespace trivet::runtime
