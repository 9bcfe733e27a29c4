// What the tuned kernels' configs and estimates know of the GPU.
#pragma once

#include <cmath>
#include <initializer_list>

#include "plan/plan.h"

namespace trivet::cuda {

// The copy engine's rule for addresses and strides.
inline constexpr int kRowAlignment = 16;
inline constexpr int kBarrierBytes = 256;
// One thread from each warpgroup on a multiprocessor shares these.
inline constexpr int kLaneRegisters = 512;

// For each of the blocks that share a multiprocessor.
inline int shared_room(const plan::Target& target, int blocks) {
  constexpr int kReservedBytes = 1024;  // The system keeps this much for each.
  return (target.shared_bytes + kReservedBytes) / blocks - kReservedBytes;
}

// An H100 SXM under load. Times are in cycles, and rates are for one cycle and one multiprocessor.
inline constexpr double kCyclesPerMicrosecond = 1700;
inline constexpr double kProductRate = 4096;  // Sums, times bytes of depth
inline constexpr double kCacheRate = 43;      // When all load at once
inline constexpr double kMemoryRate = 12.5;   // Likewise
inline constexpr double kLaunch = 2200;

// Limits overlap, but not perfectly: of two configs that are bound alike, the one with more slack elsewhere wins.
inline double soft_maximum(std::initializer_list<double> limits) {
  constexpr double kSharpness = 6;
  double sum = 0;
  for (const double limit : limits) sum += std::pow(limit, kSharpness);
  return std::pow(sum, 1 / kSharpness);
}

}  // namespace trivet::cuda
