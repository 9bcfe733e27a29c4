// What new values for some of a plan's weights do to its packed buffers.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "plan/plan.h"

namespace trivet::runtime {

using BufferData = std::map<plan::BufferId, Bytes>;

struct WeightUpdate {
  BufferData data;                              // Of the Packed buffers and the named Literals that change
  std::vector<uint64_t> checksums;              // For Plan::weight_checksums
  std::map<std::string, Bytes> source_weights;  // All those of a portable plan
};

// The Weight buffers without which the `given` ones cannot be packed, in order. The values do not matter.
std::vector<plan::BufferId> missing_weights(const plan::Plan& plan, const BufferData& given, ThreadPool& pool);

// Runs the recipes of those weights whose values are new. None may be missing. Throws if a result breaks an assumption.
WeightUpdate repack(const plan::Plan& plan, const BufferData& given, ThreadPool& pool);

}  // namespace trivet::runtime
