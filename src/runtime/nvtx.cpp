#include "runtime/nvtx.h"

#include <cstdlib>

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#endif

namespace trivet::runtime {

#ifdef NVTX_VERSION

bool nvtx_is_heard() {
  static const bool is_heard = [] {
    const char* tool = std::getenv("NVTX_INJECTION64_PATH");
    return tool != nullptr && *tool != '\0';
  }();
  return is_heard;
}

NvtxRange::NvtxRange(const char* name) : is_open_(name != nullptr) {
  if (is_open_) nvtxRangePushA(name);
}

NvtxRange::~NvtxRange() {
  if (is_open_) nvtxRangePop();
}

#else

bool nvtx_is_heard() { return false; }
NvtxRange::NvtxRange(const char* /*name*/) : is_open_(false) {}
NvtxRange::~NvtxRange() = default;

#endif

RangeNames::RangeNames(const plan::Plan& plan) {
  if (!nvtx_is_heard()) return;
  for (const plan::Step& step : plan.steps) {
    for (const plan::Variant& variant : step.variants) names_[&variant.action] = step.name.c_str();
  }
}

const char* RangeNames::of(const plan::Action* action) const {
  const auto found = names_.find(action);
  return found == names_.end() ? nullptr : found->second;
}

}  // namespace trivet::runtime
