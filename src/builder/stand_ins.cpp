#include "builder/stand_ins.h"

#include <algorithm>
#include <limits>

#include "base/aligned.h"
#include "base/dtype.h"
#include "base/error.h"
#include "passes/magnitudes.h"
#include "runtime/assumptions.h"

namespace trivet::builder {

StandIns::StandIns(const plan::Plan& original)
    : original_(original),
      original_has_fp16_(std::ranges::count(original.steps, DType::Float16, &plan::Step::operand_type) > 0) {}

Bytes StandIns::value_for(const network::Tensor& tensor) const {
  const DType type = tensor.type.value();
  int64_t bytes = size_of(type);
  for (const network::Axis& axis : tensor.shape.value()) {
    if (axis.size < 0 || __builtin_mul_overflow(bytes, axis.size, &bytes)) fail("\"{}\" is too large", tensor.name);
  }
  const std::shared_ptr<std::byte> memory = allocate_zeroed(bytes);
  if (const double number = number_for(tensor.name, type); number != 0 && bytes > 0) {
    write_real(type, memory.get(), 0, number);
    for (int64_t i = size_of(type); i < bytes; ++i) memory.get()[i] = memory.get()[i - size_of(type)];
  }
  return {memory, {memory.get(), static_cast<size_t>(bytes)}};
}

double StandIns::number_for(const std::string& name, DType type) const {
  if (const auto broken = ruled_out_.find(name); broken != ruled_out_.end()) {
    if (is_float(type)) return std::numeric_limits<double>::quiet_NaN();
    return broken->second.least > 0 ? broken->second.least - 1 : broken->second.most + 1;
  }
  // Zeros take no memory, but a zero point of 0 would be dropped.
  const double usual = is_narrow_operand(type) ? 1 : 0;
  const plan::Assumption* assumed = runtime::find_assumption(original_, name);
  if (assumed == nullptr || (usual >= assumed->least && usual <= assumed->most)) return usual;
  return std::clamp(1.0, assumed->least, assumed->most);
}

bool StandIns::may_assume(const plan::Assumption& assumption) const {
  const plan::Assumption* known = runtime::find_assumption(original_, assumption.name);
  if (known != nullptr && assumption.least <= known->least && known->most <= assumption.most) return true;
  // An original without FP16 never asked. Refusing would leave every layer in FP32, and the refit checks it.
  return !original_has_fp16_ && assumption.least <= -passes::kLargestHalf && assumption.most >= passes::kLargestHalf;
}

}  // namespace trivet::builder
