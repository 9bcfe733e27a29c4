#include "tensorrt/building/config.h"

#include <algorithm>

#include "builder/timings.h"
#include "runtime/device.h"
#include "tensorrt/objects.h"

namespace trivet::tensorrt {
namespace {

namespace nv = nvinfer1;

class CallersTimingCache final : public nv::ITimingCache {
 public:
  CallersTimingCache(const Reporter& reporter, DeviceChoice device, TimingCache cache)
      : reporter_(reporter), device_(std::move(device)), cache_(std::move(cache)) {}

  // Throws if it has timings, and all are of other devices.
  static const TimingCache& native_of(const nv::ITimingCache& cache, const DeviceChoice& device, bool ignore_mismatch) {
    const TimingCache& native = dynamic_cast<const CallersTimingCache&>(cache).cache_;
    const std::vector<std::string> gpus = native.gpus();
    if (ignore_mismatch || gpus.empty()) return native;
    const plan::Target target = processor_of(device.open({})).target();
    const std::string own = builder::GpuModel{target.architecture, target.name, target.multiprocessors}.description();
    if (std::ranges::count(gpus, own) == 0) {
      fail("the timing cache is for {}, and not for {}. To keep it all the same, ignore the mismatch.",
           join(gpus, " and "), device.is_cpu() ? "the CPU" : own);
    }
    return native;
  }

  nv::IHostMemory* serialize() const noexcept override {
    return reporter_.attempt("ITimingCache::serialize", nullptr,
                             [&] { return new HostMemory(checked(cache_.serialize())); });
  }
  bool combine(const nv::ITimingCache& other, bool ignore_mismatch) noexcept override {
    return reporter_.attempt("ITimingCache::combine",
                             [&] { checked(cache_.merge(native_of(other, device_, ignore_mismatch))); });
  }
  bool reset() noexcept override {
    return reporter_.attempt("ITimingCache::reset", [&] { checked(cache_.clear()); });
  }

 private:
  Reporter reporter_;
  DeviceChoice device_;
  TimingCache cache_;
};

std::shared_ptr<const OptimizationProfile> valid_profile(const nv::IOptimizationProfile* profile) {
  if (profile == nullptr) fail("the profile is null");
  const auto& own = dynamic_cast<const OptimizationProfile&>(*profile);
  own.native();
  return own.shared_from_this();
}

template <class Key, class Value>
Value value_or(const std::map<Key, Value>& map, const Key& key, std::type_identity_t<Value> otherwise) {
  const auto found = map.find(key);
  return found != map.end() ? found->second : otherwise;
}

class BuilderConfig final : public nv::IBuilderConfig {
 public:
  BuilderConfig(const Reporter& reporter, DeviceChoice device) : reporter_(reporter), device_(std::move(device)) {}

  const Settings& settings() const { return settings_; }
  void reset() noexcept override { settings_ = {}; }

  TRIVET_KEEPS(uint32_t, Flags, settings_.flags)
  TRIVET_KEEPS(nv::IInt8Calibrator*, Int8Calibrator, settings_.calibrator)
  TRIVET_KEEPS(nv::IProgressMonitor*, ProgressMonitor, settings_.monitor)
  TRIVET_KEEPS(int32_t, BuilderOptimizationLevel, settings_.optimization_level)
  TRIVET_KEEPS(nv::ProfilingVerbosity, ProfilingVerbosity, settings_.verbosity)
  TRIVET_KEEPS(nv::HardwareCompatibilityLevel, HardwareCompatibilityLevel, settings_.compatibility)
  TRIVET_KEEPS(nv::EngineCapability, EngineCapability, settings_.capability)
  TRIVET_KEEPS(nv::DeviceType, DefaultDeviceType, settings_.default_device)
  TRIVET_KEEPS(int32_t, DLACore, settings_.dla_core)
  TRIVET_KEEPS(cudaStream_t, ProfileStream, settings_.stream)
  TRIVET_KEEPS(int32_t, AvgTimingIterations, settings_.average_timings)
  TRIVET_KEEPS(int32_t, MinTimingIterations, settings_.least_timings)
  TRIVET_KEEPS(int32_t, MaxAuxStreams, settings_.aux_streams)
  TRIVET_KEEPS(int32_t, MaxNbTactics, settings_.most_tactics)
  TRIVET_KEEPS(uint32_t, QuantizationFlags, settings_.quantization_flags)

  int32_t addOptimizationProfile(const nv::IOptimizationProfile* profile) noexcept override {
    return reporter_.attempt("IBuilderConfig::addOptimizationProfile", -1, [&] {
      settings_.profiles.push_back(valid_profile(profile));
      return getNbOptimizationProfiles() - 1;
    });
  }
  int32_t getNbOptimizationProfiles() const noexcept override {
    return static_cast<int32_t>(settings_.profiles.size());
  }
  bool setCalibrationProfile(const nv::IOptimizationProfile* profile) noexcept override {
    return reporter_.attempt("IBuilderConfig::setCalibrationProfile",
                             [&] { settings_.calibration_profile = valid_profile(profile); });
  }
  const nv::IOptimizationProfile* getCalibrationProfile() noexcept override {
    return settings_.calibration_profile.get();
  }

  nv::ITimingCache* createTimingCache(const void* blob, size_t size) const noexcept override {
    return reporter_.attempt("IBuilderConfig::createTimingCache", nullptr, [&] {
      const std::span bytes(static_cast<const std::byte*>(blob), blob != nullptr ? size : 0);
      TimingCache cache = checked(TimingCache::deserialize(bytes, {.logger = reporter_.native_logger()}));
      return new CallersTimingCache(reporter_, device_, std::move(cache));
    });
  }
  bool setTimingCache(const nv::ITimingCache& cache, bool ignore_mismatch) noexcept override {
    return reporter_.attempt("IBuilderConfig::setTimingCache", [&] {
      settings_.timing_cache = CallersTimingCache::native_of(cache, device_, ignore_mismatch);
      settings_.callers_timing_cache = &cache;
    });
  }
  const nv::ITimingCache* getTimingCache() const noexcept override { return settings_.callers_timing_cache; }

  void setDeviceType(const nv::ILayer* layer, nv::DeviceType type) noexcept override {
    settings_.layer_devices[layer] = type;
  }
  nv::DeviceType getDeviceType(const nv::ILayer* layer) const noexcept override {
    return value_or(settings_.layer_devices, layer, settings_.default_device);
  }
  bool isDeviceTypeSet(const nv::ILayer* layer) const noexcept override {
    return settings_.layer_devices.contains(layer);
  }
  void resetDeviceType(const nv::ILayer* layer) noexcept override { settings_.layer_devices.erase(layer); }

  void setPluginsToSerialize(const char* const* /*paths*/, int32_t count) noexcept override {
    reporter_.attempt("IBuilderConfig::setPluginsToSerialize", [&] {
      if (count != 0) fail("an engine holds no library. Call loadLibrary before building it, and before loading it.");
    });
  }

  void setMemoryPoolLimit(nv::MemoryPoolType pool, size_t size) noexcept override {
    settings_.pool_limits[pool] = size;
  }
  size_t getMemoryPoolLimit(nv::MemoryPoolType pool) const noexcept override {
    constexpr size_t kMoreThanAnyGpu = size_t{1} << 40;
    return value_or(settings_.pool_limits, pool, kMoreThanAnyGpu);
  }
  void setPreviewFeature(nv::PreviewFeature feature, bool on) noexcept override { settings_.previews[feature] = on; }
  bool getPreviewFeature(nv::PreviewFeature feature) const noexcept override {
    return value_or(settings_.previews, feature, feature == nv::PreviewFeature::kPROFILE_SHARING_0806);
  }
  bool setTacticSources(uint32_t sources) noexcept override { return settings_.tactic_sources = sources, true; }
  uint32_t getTacticSources() const noexcept override { return settings_.tactic_sources; }
  bool setTilingOptimizationLevel(nv::TilingOptimizationLevel level) noexcept override {
    return settings_.tiling = level, true;
  }
  nv::TilingOptimizationLevel getTilingOptimizationLevel() const noexcept override { return settings_.tiling; }
  bool setL2LimitForTiling(int64_t size) noexcept override { return settings_.tiling_limit = size, true; }
  int64_t getL2LimitForTiling() const noexcept override { return settings_.tiling_limit; }

 private:
  Reporter reporter_;
  DeviceChoice device_;
  Settings settings_;
};

}  // namespace

nv::IBuilderConfig* make_config(const Reporter& reporter, const DeviceChoice& device) {
  return new BuilderConfig(reporter, device);
}

const Settings& settings_of(const nv::IBuilderConfig& config) {
  return dynamic_cast<const BuilderConfig&>(config).settings();
}

}  // namespace trivet::tensorrt
