// What only C++ can show of building and running: that each name is there in C++11, and that objects may be released in
// any order. test_tensorrt_programs.py compiles it, and runs it on the CPU.
#include <NvInfer.h>
#include <NvInferLegacyDims.h>
#include <NvInferRuntime.h>
#include <NvInferRuntimeCommon.h>
#include <NvInferVersion.h>
#include <NvUtils.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

using namespace nvinfer1;

#define CHECK(condition) ((condition) ? void() : (std::printf("line %d: %s\n", __LINE__, #condition), std::exit(1)))

// Whether the values count from 0, and are all that the enum has.
template <class Enum>
constexpr bool counts_from(int number, Enum last) {
  return static_cast<int>(last) == number && EnumMax<Enum>() == number + 1;
}
template <class Enum, class... Rest>
constexpr bool counts_from(int number, Enum first, Rest... rest) {
  return static_cast<int>(first) == number && counts_from(number + 1, rest...);
}
#define ORDER(Enum, ...)                            \
  namespace order_of_##Enum {                       \
    using E = Enum;                                 \
    static_assert(counts_from(0, __VA_ARGS__), ""); \
  }

using Severity = ILogger::Severity;
ORDER(Severity, E::kINTERNAL_ERROR, E::kERROR, E::kWARNING, E::kINFO, E::kVERBOSE)
ORDER(DataType, E::kFLOAT, E::kHALF, E::kINT8, E::kINT32, E::kBOOL, E::kUINT8, E::kFP8, E::kBF16, E::kINT64, E::kINT4,
      E::kFP4, E::kE8M0)
ORDER(BuilderFlag, E::kFP16, E::kINT8, E::kDEBUG, E::kGPU_FALLBACK, E::kREFIT, E::kDISABLE_TIMING_CACHE, E::kTF32,
      E::kSPARSE_WEIGHTS, E::kSAFETY_SCOPE, E::kOBEY_PRECISION_CONSTRAINTS, E::kPREFER_PRECISION_CONSTRAINTS,
      E::kDIRECT_IO, E::kREJECT_EMPTY_ALGORITHMS, E::kVERSION_COMPATIBLE, E::kEXCLUDE_LEAN_RUNTIME, E::kFP8,
      E::kERROR_ON_TIMING_CACHE_MISS, E::kBF16, E::kDISABLE_COMPILATION_CACHE, E::kSTRIP_PLAN, E::kREFIT_IDENTICAL,
      E::kWEIGHT_STREAMING, E::kINT4, E::kREFIT_INDIVIDUAL, E::kSTRICT_NANS, E::kMONITOR_MEMORY, E::kFP4,
      E::kEDITABLE_TIMING_CACHE, E::kDISTRIBUTIVE_INDEPENDENCE)
ORDER(MemoryPoolType, E::kWORKSPACE, E::kDLA_MANAGED_SRAM, E::kDLA_LOCAL_DRAM, E::kDLA_GLOBAL_DRAM, E::kTACTIC_DRAM,
      E::kTACTIC_SHARED_MEMORY)
ORDER(PluginFormat, E::kLINEAR, E::kCHW2, E::kHWC8, E::kCHW4, E::kCHW16, E::kCHW32, E::kDHWC8, E::kCDHW32, E::kHWC,
      E::kDLA_LINEAR, E::kDLA_HWC4, E::kHWC16, E::kDHWC)
ORDER(TensorIOMode, E::kNONE, E::kINPUT, E::kOUTPUT)
ORDER(TensorLocation, E::kDEVICE, E::kHOST)
ORDER(OptProfileSelector, E::kMIN, E::kOPT, E::kMAX)
ORDER(DeviceType, E::kGPU, E::kDLA)
ORDER(EngineCapability, E::kSTANDARD, E::kSAFETY, E::kDLA_STANDALONE)
ORDER(ProfilingVerbosity, E::kLAYER_NAMES_ONLY, E::kNONE, E::kDETAILED)
ORDER(LayerInformationFormat, E::kONELINE, E::kJSON)
ORDER(ExecutionContextAllocationStrategy, E::kSTATIC, E::kON_PROFILE_CHANGE, E::kUSER_MANAGED)
ORDER(WeightsRole, E::kKERNEL, E::kBIAS, E::kSHIFT, E::kSCALE, E::kCONSTANT, E::kANY)
ORDER(HardwareCompatibilityLevel, E::kNONE, E::kAMPERE_PLUS, E::kSAME_COMPUTE_CAPABILITY)
ORDER(TacticSource, E::kCUBLAS, E::kCUBLAS_LT, E::kCUDNN, E::kEDGE_MASK_CONVOLUTIONS, E::kJIT_CONVOLUTIONS)
ORDER(PreviewFeature, E::kPROFILE_SHARING_0806, E::kALIASED_PLUGIN_IO_10_03, E::kRUNTIME_ACTIVATION_RESIZE_10_10,
      E::kMULTIDEVICE_RUNTIME_10_16)
ORDER(CalibrationAlgoType, E::kLEGACY_CALIBRATION, E::kENTROPY_CALIBRATION, E::kENTROPY_CALIBRATION_2,
      E::kMINMAX_CALIBRATION)
ORDER(ErrorCode, E::kSUCCESS, E::kUNSPECIFIED_ERROR, E::kINTERNAL_ERROR, E::kINVALID_ARGUMENT, E::kINVALID_CONFIG,
      E::kFAILED_ALLOCATION, E::kFAILED_INITIALIZATION, E::kFAILED_EXECUTION, E::kFAILED_COMPUTATION, E::kINVALID_STATE,
      E::kUNSUPPORTED_STATE)
static_assert(BuilderFlag::kWEIGHTLESS == BuilderFlag::kSTRIP_PLAN && BuilderFlag::kSTRICT_TYPES != BuilderFlag::kREFIT,
              "");
static_assert(EngineCapability::kDEFAULT == EngineCapability::kSTANDARD, "");
static_assert(ProfilingVerbosity::kDEFAULT == ProfilingVerbosity::kLAYER_NAMES_ONLY, "");
static_assert(ProfilingVerbosity::kVERBOSE == ProfilingVerbosity::kDETAILED, "");
static_assert(NV_TENSORRT_VERSION == 101600 && NV_TENSORRT_BUILD == 72 && Dims::MAX_DIMS == 8, "");

// Never called. Python's tests show what these do.
void names(IBuilder& b, INetworkDefinition& n, IBuilderConfig& c, IOptimizationProfile& p, ITimingCache& t, IRuntime& r,
           ICudaEngine& e, IExecutionContext& x, IRefitter& f, IStreamReader& s, IStreamReaderV2& s2) {
  const auto opt = OptProfileSelector::kOPT;
  const char* name = "";
  const char* list[1];
  void* bindings[1] = {};
  int32_t narrow[1] = {};
  int64_t wide[1] = {};
  WeightsRole roles[1];
  cudaStream_t stream = nullptr;
  cudaEvent_t event = nullptr;

  b.platformHasFastFp16(), b.platformHasFastInt8(), b.platformHasTf32(), b.getNbDLACores(), b.isNetworkSupported(n, c);
  b.buildSerializedNetwork(n, c)->type(), b.buildEngineWithConfig(n, c), b.setGpuAllocator(nullptr);
  b.createNetwork(), b.buildCudaEngine(n), b.setMaxBatchSize(b.getMaxBatchSize()), b.setInt8Calibrator(nullptr);
  b.setMaxWorkspaceSize(b.getMaxWorkspaceSize()), b.setFp16Mode(b.getFp16Mode()), b.setInt8Mode(b.getInt8Mode());

  c.setFlag(BuilderFlag::kFP16), c.getFlag(BuilderFlag::kFP16), c.clearFlag(BuilderFlag::kFP16);
  c.setFlags(BuilderFlags{c.getFlags()}), c.addOptimizationProfile(&p), c.setMaxWorkspaceSize(c.getMaxWorkspaceSize());
  c.setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, c.getMemoryPoolLimit(MemoryPoolType::kWORKSPACE));
  c.setProfileStream(c.getProfileStream()), c.setInt8Calibrator(c.getInt8Calibrator());
  c.setCalibrationProfile(c.getCalibrationProfile()), c.setTimingCache(*c.getTimingCache(), false);
  c.setDefaultDeviceType(c.getDefaultDeviceType()), c.setDLACore(c.getDLACore());
  c.setProfilingVerbosity(c.getProfilingVerbosity()), c.setBuilderOptimizationLevel(c.getBuilderOptimizationLevel());
  c.setAvgTimingIterations(c.getAvgTimingIterations()), c.setTacticSources(c.getTacticSources());
  c.setPreviewFeature(PreviewFeature{}, c.getPreviewFeature(PreviewFeature{})),
      c.setMaxAuxStreams(c.getMaxAuxStreams());
  c.setHardwareCompatibilityLevel(c.getHardwareCompatibilityLevel()), c.setEngineCapability(c.getEngineCapability());
  c.setProgressMonitor(c.getProgressMonitor()), t.serialize(), t.combine(t, true), t.reset();

  p.setDimensions(name, opt, p.getDimensions(name, opt)), p.isValid();
  p.setShapeValues(name, opt, narrow, 1), p.getShapeValues(name, opt);
  p.setShapeValuesV2(name, opt, wide, 1), p.getShapeValuesV2(name, opt);

  r.deserializeCudaEngine(name, 0), r.deserializeCudaEngine(name, 0, nullptr), r.setDLACore(r.getDLACore());
  r.deserializeCudaEngine(s), r.deserializeCudaEngine(s2), r.setGpuAllocator(nullptr);

  e.getIOTensorName(e.getNbIOTensors()), e.getTensorShape(name), e.getTensorDataType(name), e.getTensorIOMode(name);
  e.getTensorLocation(name), e.getTensorFormat(name), e.getTensorVectorizedDim(name), e.isShapeInferenceIO(name);
  e.getTensorComponentsPerElement(name), e.getTensorBytesPerComponent(name), e.getNbLayers(), e.isRefittable();
  e.getProfileShape(name, e.getNbOptimizationProfiles(), opt), e.getDeviceMemorySize(), e.getDeviceMemorySizeV2();
  e.createExecutionContext(ExecutionContextAllocationStrategy::kSTATIC), e.createExecutionContextWithoutDeviceMemory();
  e.createEngineInspector()->getLayerInformation(0, LayerInformationFormat::kJSON);
  e.createEngineInspector()->getEngineInformation(LayerInformationFormat::kONELINE);
  e.getNbBindings(), e.getBindingIndex(name), e.getBindingName(0), e.getBindingDimensions(0), e.getBindingDataType(0);
  e.getBindingVectorizedDim(0), e.getBindingComponentsPerElement(0), e.bindingIsInput(0), e.getMaxBatchSize();
  e.getProfileDimensions(0, 0, opt), e.hasImplicitBatchDimension();

  x.setInputShape(name, x.getTensorShape(name)), x.setTensorAddress(name, bindings), x.getTensorAddress(name);
  x.setInputTensorAddress(name, name), x.setOutputTensorAddress(name, bindings), x.enqueueV3(stream);
  x.executeV2(bindings), x.allInputDimensionsSpecified(), x.setOptimizationProfileAsync(0, stream);
  x.setProfiler(x.getProfiler()), x.setOutputAllocator(name, x.getOutputAllocator(name)), x.getMaxOutputSize(name);
  x.inferShapes(1, list), x.setDeviceMemory(bindings), x.setDeviceMemoryV2(bindings, 0);
  x.execute(1, bindings), x.enqueue(1, bindings, stream, &event), x.enqueueV2(bindings, stream, nullptr);
  x.setBindingDimensions(0, x.getBindingDimensions(0)), x.setOptimizationProfile(0);

  f.setNamedWeights(name, f.getWeightsPrototype(name)), f.setNamedWeights(name, Weights{}, TensorLocation::kDEVICE);
  f.setWeights(name, WeightsRole::kBIAS, Weights{}), f.getAllWeights(0, nullptr), f.getMissingWeights(1, list);
  f.getAll(1, list, roles), f.getMissing(1, list, roles), f.refitCudaEngine(), f.refitCudaEngineAsync(stream);
}

// Overrides of version 7 have no noexcept, and later ones do.
#define OVERRIDES(Name, NOEXCEPT)                                                                                \
  struct Name : IInt8EntropyCalibrator2, IProfiler, IGpuAllocator, IOutputAllocator, IProgressMonitor {          \
    int getBatchSize() const NOEXCEPT override { return 1; }                                                     \
    bool getBatch(void*[], const char*[], int) NOEXCEPT override { return false; }                               \
    const void* readCalibrationCache(size_t&) NOEXCEPT override { return nullptr; }                              \
    void writeCalibrationCache(const void*, size_t) NOEXCEPT override {}                                         \
    void reportLayerTime(const char*, float) NOEXCEPT override {}                                                \
    void* allocate(uint64_t, uint64_t, uint32_t) NOEXCEPT override { return nullptr; }                           \
    void free(void*) NOEXCEPT override {}                                                                        \
    void* reallocateOutput(const char*, void* current, uint64_t, uint64_t) NOEXCEPT override { return current; } \
    void notifyShape(const char*, const Dims&) NOEXCEPT override {}                                              \
    void phaseStart(const char*, const char*, int32_t) NOEXCEPT override {}                                      \
    bool stepComplete(const char*, int32_t) NOEXCEPT override { return true; }                                   \
    void phaseFinish(const char*) NOEXCEPT override {}                                                           \
  } an_##Name;
OVERRIDES(Old, )
OVERRIDES(New, TRTNOEXCEPT)

struct Log : ILogger {
  std::string errors;
  void log(Severity severity, const char* message) override { errors += severity <= Severity::kERROR ? message : ""; }
};

struct Recorder : IErrorRecorder {
  std::vector<std::pair<ErrorCode, std::string>> errors;
  RefCount users = 0;
  int32_t getNbErrors() const noexcept override { return static_cast<int32_t>(errors.size()); }
  ErrorCode getErrorCode(int32_t i) const noexcept override { return errors[i].first; }
  ErrorDesc getErrorDesc(int32_t i) const noexcept override { return errors[i].second.c_str(); }
  bool hasOverflowed() const noexcept override { return false; }
  void clear() noexcept override { errors.clear(); }
  bool reportError(ErrorCode code, ErrorDesc text) noexcept override { return errors.emplace_back(code, text), true; }
  RefCount incRefCount() noexcept override { return ++users; }
  RefCount decRefCount() noexcept override { return --users; }
};

// Releases the objects from the `first` on, and uses those that are left after each.
void release_in_turn(size_t first, bool backwards) {
  Log log;
  Recorder recorder;
  IBuilder* builder = createInferBuilder(log);
  CHECK(builder != nullptr);
  builder->setErrorRecorder(&recorder);
  INetworkDefinition* network = builder->createNetworkV2(0);
  ITensor* x = network->addInput("x", DataType::kFLOAT, Dims2(-1, 2));
  network->markOutput(*network->addIdentity(*x)->getOutput(0));
  IBuilderConfig* config = builder->createBuilderConfig();
  IOptimizationProfile* profile = builder->createOptimizationProfile();
  for (int i = 0; i < 3; ++i) profile->setDimensions("x", static_cast<OptProfileSelector>(i), Dims2(i + 1, 2));
  CHECK(config->addOptimizationProfile(profile) == 0);
  config->setFlag(BuilderFlag::kREFIT);
  ITimingCache* cache = config->createTimingCache(nullptr, 0);
  CHECK(config->setTimingCache(*cache, false) && config->getTimingCache() == cache);
  delete cache;
  ICudaEngine* engine = builder->buildEngineWithConfig(*network, *config);
  CHECK(engine != nullptr);
  IExecutionContext* context = engine->createExecutionContext();
  IEngineInspector* inspector = engine->createEngineInspector();
  IRefitter* refitter = createInferRefitter(*engine, log);
  CHECK(&context->getEngine() == engine && context->getErrorRecorder() == &recorder);
  CHECK(!context->setInputShape(nullptr, Dims2(1, 2)) && !context->executeV2(nullptr));
  CHECK(recorder.getNbErrors() == 2 && recorder.getErrorCode(1) == ErrorCode::kFAILED_EXECUTION);

  float in[2] = {1, 2}, out[2] = {};
  void* bindings[] = {in, out};
  std::vector<std::pair<IOwnedByCaller*, std::function<bool()>>> objects = {
      {builder, [&] { return builder->getNbDLACores() == 0; }},
      {network, [&] { return network->getInput(0) == x; }},
      {config, [&] { return config->getNbOptimizationProfiles() == 1 && profile->isValid(); }},
      {engine, [&] { return engine->getNbIOTensors() == 2; }},
      {inspector, [&] { return inspector->getEngineInformation(LayerInformationFormat::kJSON) != nullptr; }},
      {refitter, [&] { return refitter->refitCudaEngine(); }},
      {context, [&] {
         return context->getEngine().getNbBindings() == 2 && context->setInputShape("x", Dims2(1, 2)) &&
                (++in[1], context->executeV2(bindings)) && out[1] == in[1];
       }}};
  std::rotate(objects.begin(), objects.begin() + first, objects.end());
  if (backwards) std::reverse(objects.begin(), objects.end());
  while (!objects.empty()) {
    backwards ? objects.back().first->destroy() : delete objects.back().first;
    objects.pop_back();
    for (const auto& object : objects) CHECK(object.second());
  }
  CHECK(recorder.users == 0 && recorder.getNbErrors() == 2 && log.errors.empty());
}

int main() {
  CHECK(getInferLibVersion() == NV_TENSORRT_VERSION);
  for (size_t first = 0; first < 7; ++first) {
    for (const bool backwards : {false, true}) release_in_turn(first, backwards);
  }
}
