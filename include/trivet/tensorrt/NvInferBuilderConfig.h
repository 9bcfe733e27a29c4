// How to build: flags, the shapes to accept, and the timings to share. docs/tensorrt.md says what each setting does.
#pragma once

#include "NvInferCalibrators.h"
#include "NvInferEngine.h"

namespace nvinfer1 {

class ILayer;

enum class BuilderFlag : int32_t {
  kFP16,
  kINT8,
  kDEBUG,
  kGPU_FALLBACK,
  kREFIT,
  kDISABLE_TIMING_CACHE,
  kTF32,
  kSPARSE_WEIGHTS,
  kSAFETY_SCOPE,
  kOBEY_PRECISION_CONSTRAINTS,
  kPREFER_PRECISION_CONSTRAINTS,
  kDIRECT_IO,
  kREJECT_EMPTY_ALGORITHMS,
  kVERSION_COMPATIBLE,
  kEXCLUDE_LEAN_RUNTIME,
  kFP8,
  kERROR_ON_TIMING_CACHE_MISS,
  kBF16,
  kDISABLE_COMPILATION_CACHE,
  kSTRIP_PLAN,
  kREFIT_IDENTICAL,
  kWEIGHT_STREAMING,
  kINT4,
  kREFIT_INDIVIDUAL,
  kSTRICT_NANS,
  kMONITOR_MEMORY,
  kFP4,
  kEDITABLE_TIMING_CACHE,
  kDISTRIBUTIVE_INDEPENDENCE,
  kWEIGHTLESS = kSTRIP_PLAN,
  kSTRICT_TYPES = kPREFER_PRECISION_CONSTRAINTS,
  kENABLE_TACTIC_HEURISTIC = kMONITOR_MEMORY,  // Of version 8. Like that one, it changes nothing.
};
TRIVET_LAST_OF_ENUM(BuilderFlag, kDISTRIBUTIVE_INDEPENDENCE)
using BuilderFlags = uint32_t;

enum class MemoryPoolType : int32_t {
  kWORKSPACE,
  kDLA_MANAGED_SRAM,
  kDLA_LOCAL_DRAM,
  kDLA_GLOBAL_DRAM,
  kTACTIC_DRAM,
  kTACTIC_SHARED_MEMORY,
};
TRIVET_LAST_OF_ENUM(MemoryPoolType, kTACTIC_SHARED_MEMORY)

enum class PreviewFeature : int32_t {
  kPROFILE_SHARING_0806,
  kALIASED_PLUGIN_IO_10_03,
  kRUNTIME_ACTIVATION_RESIZE_10_10,
  kMULTIDEVICE_RUNTIME_10_16,
  // Of version 8
  kFASTER_DYNAMIC_SHAPES_0805,
  kDISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805,
};
TRIVET_LAST_OF_ENUM(PreviewFeature, kMULTIDEVICE_RUNTIME_10_16)

enum class DeviceType : int32_t { kGPU, kDLA };
TRIVET_LAST_OF_ENUM(DeviceType, kDLA)

enum class QuantizationFlag : int32_t { kCALIBRATE_BEFORE_FUSION };
TRIVET_LAST_OF_ENUM(QuantizationFlag, kCALIBRATE_BEFORE_FUSION)
using QuantizationFlags = uint32_t;

enum class TilingOptimizationLevel : int32_t { kNONE, kFAST, kMODERATE, kFULL };
TRIVET_LAST_OF_ENUM(TilingOptimizationLevel, kFULL)

// It belongs to its builder, and to each config that it is added to.
class IOptimizationProfile : public INoCopy {
 public:
  virtual bool setDimensions(char const* inputName, OptProfileSelector select, Dims const& dims) noexcept = 0;
  virtual Dims getDimensions(char const* inputName, OptProfileSelector select) const noexcept = 0;
  virtual bool setShapeValues(char const* inputName, OptProfileSelector select, int32_t const* values,
                              int32_t nbValues) noexcept = 0;
  virtual bool setShapeValuesV2(char const* inputName, OptProfileSelector select, int64_t const* values,
                                int32_t nbValues) noexcept = 0;
  virtual int32_t getNbShapeValues(char const* inputName) const noexcept = 0;
  virtual int32_t const* getShapeValues(char const* inputName, OptProfileSelector select) const noexcept = 0;
  virtual int64_t const* getShapeValuesV2(char const* inputName, OptProfileSelector select) const noexcept = 0;
  // Whether each input has all three, of one rank and in order.
  virtual bool isValid() const noexcept = 0;

  // A hint
  virtual bool setExtraMemoryTarget(float target) noexcept = 0;
  virtual float getExtraMemoryTarget() const noexcept = 0;

 protected:
  ~IOptimizationProfile() override = default;
};

class ITimingCache : public IOwnedByCaller {
 public:
  virtual IHostMemory* serialize() const noexcept = 0;
  virtual bool combine(ITimingCache const& inputCache, bool ignoreMismatch) noexcept = 0;
  virtual bool reset() noexcept = 0;
};

class IBuilderConfig : public IOwnedByCaller {
 public:
  virtual void reset() noexcept = 0;

  virtual void setFlags(BuilderFlags builderFlags) noexcept = 0;
  virtual BuilderFlags getFlags() const noexcept = 0;
  void setFlag(BuilderFlag flag) noexcept { setFlags(getFlags() | bitOf(flag)); }
  void clearFlag(BuilderFlag flag) noexcept { setFlags(getFlags() & ~bitOf(flag)); }
  bool getFlag(BuilderFlag flag) const noexcept { return (getFlags() & bitOf(flag)) != 0; }

  // Returns the profile's index, or -1 if it is not valid.
  virtual int32_t addOptimizationProfile(IOptimizationProfile const* profile) noexcept = 0;
  virtual int32_t getNbOptimizationProfiles() const noexcept = 0;

  virtual void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept = 0;
  virtual IInt8Calibrator* getInt8Calibrator() const noexcept = 0;
  // Batches have its optimum shapes, or with none those of the first profile.
  virtual bool setCalibrationProfile(IOptimizationProfile const* profile) noexcept = 0;
  virtual IOptimizationProfile const* getCalibrationProfile() noexcept = 0;

  virtual ITimingCache* createTimingCache(void const* blob, std::size_t size) const noexcept = 0;
  virtual bool setTimingCache(ITimingCache const& cache, bool ignoreMismatch) noexcept = 0;
  virtual ITimingCache const* getTimingCache() const noexcept = 0;

  // Refused unless there are none: an engine holds no library.
  virtual void setPluginsToSerialize(char const* const* paths, int32_t nbPaths) noexcept = 0;
  int32_t getNbPluginsToSerialize() const noexcept { return 0; }
  char const* getPluginToSerialize(int32_t /*index*/) const noexcept { return nullptr; }

  virtual void setProgressMonitor(IProgressMonitor* monitor) noexcept = 0;
  virtual IProgressMonitor* getProgressMonitor() const noexcept = 0;
  virtual void setBuilderOptimizationLevel(int32_t level) noexcept = 0;
  virtual int32_t getBuilderOptimizationLevel() const noexcept = 0;
  virtual void setProfilingVerbosity(ProfilingVerbosity verbosity) noexcept = 0;
  virtual ProfilingVerbosity getProfilingVerbosity() const noexcept = 0;
  virtual void setHardwareCompatibilityLevel(HardwareCompatibilityLevel level) noexcept = 0;
  virtual HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept = 0;
  virtual void setEngineCapability(EngineCapability capability) noexcept = 0;
  virtual EngineCapability getEngineCapability() const noexcept = 0;

  // There is no DLA: a build that asks for it needs kGPU_FALLBACK.
  virtual void setDefaultDeviceType(DeviceType deviceType) noexcept = 0;
  virtual DeviceType getDefaultDeviceType() const noexcept = 0;
  virtual void setDeviceType(ILayer const* layer, DeviceType deviceType) noexcept = 0;
  virtual DeviceType getDeviceType(ILayer const* layer) const noexcept = 0;
  virtual bool isDeviceTypeSet(ILayer const* layer) const noexcept = 0;
  virtual void resetDeviceType(ILayer const* layer) noexcept = 0;
  bool canRunOnDLA(ILayer const* /*layer*/) const noexcept { return false; }
  virtual void setDLACore(int32_t dlaCore) noexcept = 0;
  virtual int32_t getDLACore() const noexcept = 0;

  // Hints
  virtual void setMemoryPoolLimit(MemoryPoolType pool, std::size_t poolSize) noexcept = 0;
  virtual std::size_t getMemoryPoolLimit(MemoryPoolType pool) const noexcept = 0;
  void setMaxWorkspaceSize(std::size_t size) noexcept { setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, size); }
  std::size_t getMaxWorkspaceSize() const noexcept { return getMemoryPoolLimit(MemoryPoolType::kWORKSPACE); }
  virtual void setPreviewFeature(PreviewFeature feature, bool enable) noexcept = 0;
  virtual bool getPreviewFeature(PreviewFeature feature) const noexcept = 0;
  virtual void setProfileStream(cudaStream_t stream) noexcept = 0;
  virtual cudaStream_t getProfileStream() const noexcept = 0;
  virtual void setAvgTimingIterations(int32_t avgTiming) noexcept = 0;
  virtual int32_t getAvgTimingIterations() const noexcept = 0;
  virtual void setMinTimingIterations(int32_t minTiming) noexcept = 0;
  virtual int32_t getMinTimingIterations() const noexcept = 0;
  virtual bool setTacticSources(TacticSources tacticSources) noexcept = 0;
  virtual TacticSources getTacticSources() const noexcept = 0;
  virtual void setMaxAuxStreams(int32_t nbStreams) noexcept = 0;
  virtual int32_t getMaxAuxStreams() const noexcept = 0;
  virtual void setMaxNbTactics(int32_t maxNbTactics) noexcept = 0;
  virtual int32_t getMaxNbTactics() const noexcept = 0;
  virtual bool setTilingOptimizationLevel(TilingOptimizationLevel level) noexcept = 0;
  virtual TilingOptimizationLevel getTilingOptimizationLevel() const noexcept = 0;
  virtual bool setL2LimitForTiling(int64_t size) noexcept = 0;
  virtual int64_t getL2LimitForTiling() const noexcept = 0;
  virtual void setQuantizationFlags(QuantizationFlags flags) noexcept = 0;
  virtual QuantizationFlags getQuantizationFlags() const noexcept = 0;
  void setQuantizationFlag(QuantizationFlag f) noexcept { setQuantizationFlags(getQuantizationFlags() | bitOf(f)); }
  void clearQuantizationFlag(QuantizationFlag f) noexcept { setQuantizationFlags(getQuantizationFlags() & ~bitOf(f)); }
  bool getQuantizationFlag(QuantizationFlag f) const noexcept { return (getQuantizationFlags() & bitOf(f)) != 0; }

 private:
  template <class Flag>
  static uint32_t bitOf(Flag flag) noexcept {
    return 1U << (static_cast<uint32_t>(flag) % 32);
  }
};

}  // namespace nvinfer1
