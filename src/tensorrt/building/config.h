#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "tensorrt/building/profile.h"
#include "tensorrt/device_choice.h"
#include "trivet/timing_cache.h"

namespace trivet::tensorrt {

// All that an IBuilderConfig holds.
struct Settings {
  uint32_t flags = 1U << static_cast<int>(nvinfer1::BuilderFlag::kTF32);
  std::vector<std::shared_ptr<const OptimizationProfile>> profiles;
  nvinfer1::IInt8Calibrator* calibrator = nullptr;
  std::shared_ptr<const OptimizationProfile> calibration_profile;
  // Shares its timings with the caller's object, which may be released first.
  std::optional<TimingCache> timing_cache;
  const nvinfer1::ITimingCache* callers_timing_cache = nullptr;
  nvinfer1::IProgressMonitor* monitor = nullptr;
  int32_t optimization_level = 3;
  nvinfer1::ProfilingVerbosity verbosity{};
  nvinfer1::HardwareCompatibilityLevel compatibility{};
  nvinfer1::EngineCapability capability{};
  nvinfer1::DeviceType default_device{};
  std::map<const nvinfer1::ILayer*, nvinfer1::DeviceType> layer_devices;
  int32_t dla_core = -1;

  // Hints
  std::map<nvinfer1::MemoryPoolType, size_t> pool_limits;
  std::map<nvinfer1::PreviewFeature, bool> previews;
  cudaStream_t stream = nullptr;
  int32_t average_timings = 1, least_timings = 1, aux_streams = -1, most_tactics = -1;
  uint32_t tactic_sources = 1U << static_cast<int>(nvinfer1::TacticSource::kEDGE_MASK_CONVOLUTIONS) |
                            1U << static_cast<int>(nvinfer1::TacticSource::kJIT_CONVOLUTIONS);
  uint32_t quantization_flags = 0;
  nvinfer1::TilingOptimizationLevel tiling{};
  int64_t tiling_limit = -1;
};

nvinfer1::IBuilderConfig* make_config(const Reporter& reporter, const DeviceChoice& device);
const Settings& settings_of(const nvinfer1::IBuilderConfig& config);

}  // namespace trivet::tensorrt
