// Names steps for Nsight Systems and the like.
#pragma once

#include <map>
#include <string>

#include "plan/plan.h"

namespace trivet::runtime {

// Whether a tool started this process to hear of its ranges. Never, in a build that lacked NVTX's header.
bool nvtx_is_heard();

// Lasts as long as the object. With no name it does nothing.
class NvtxRange {
 public:
  explicit NvtxRange(const char* name);
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange();

 private:
  bool is_open_;
};

// The plan must outlive it.
class RangeNames {
 public:
  explicit RangeNames(const plan::Plan& plan);

  // Its step's name, or null if no tool listens.
  const char* of(const plan::Action* action) const;

 private:
  std::map<const plan::Action*, const char*> names_;
};

}  // namespace trivet::runtime
