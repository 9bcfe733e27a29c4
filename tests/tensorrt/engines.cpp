// What only C++ can show of building and running: the calls that Python does not reach, in C++11, and that objects may
// be released in any order. test_tensorrt_programs.py runs it on the CPU, on a model of y = x + b with x [n, 2].
#include <NvInfer.h>
#include <NvInferLegacyDims.h>
#include <NvInferRuntime.h>
#include <NvInferRuntimeCommon.h>
#include <NvInferVersion.h>
#include <NvOnnxConfig.h>
#include <NvOnnxParser.h>
#include <NvUtils.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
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
static_assert(NV_TENSORRT_VERSION_INT(NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR, NV_TENSORRT_PATCH) == 101600, "");
static_assert(std::is_same<Dims32, Dims>::value && std::is_same<Dims64, Dims>::value, "");
static_assert(std::is_same<BuilderFlags, uint32_t>::value && std::is_same<TensorFormats, uint32_t>::value, "");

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

struct TENSORRTAPI TRT_DEPRECATED Log : ILogger {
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

template <class Object>
std::unique_ptr<Object> owned(Object* object) {
  CHECK(object != nullptr);
  return std::unique_ptr<Object>(object);
}

bool same(const Dims& a, const Dims& b) { return a.nbDims == b.nbDims && std::equal(a.d, a.d + a.nbDims, b.d); }
bool same(const char* a, const char* b) { return a != nullptr && std::string(a) == b; }

// Gives one batch.
struct Calibrator : IInt8MinMaxCalibrator {
  float batch[4] = {1, -127, 2, 3};
  int asked = 0;
  std::string cache;
  int getBatchSize() const override { return 2; }
  bool getBatch(void* bindings[], const char* names[], int count) override {
    bindings[0] = batch;
    return count == 1 && same(names[0], "x") && asked++ == 0;
  }
  const void* readCalibrationCache(size_t&) override { return nullptr; }
  void writeCalibrationCache(const void* text, size_t size) override {
    cache.assign(static_cast<const char*>(text), size);
  }
};

void check_version_5() {
  Log log;
  Calibrator calibrator;
  const auto builder = owned(createInferBuilder(log));
  const auto network = owned(builder->createNetwork());
  const float kernel[] = {1, 0, 0, -1};
  ITensor* x = network->addInput("x", DataType::kFLOAT, DimsCHW(2, 1, 1));
  ITensor* y = network->addFullyConnected(*x, 2, Weights{DataType::kFLOAT, kernel, 4}, Weights{})->getOutput(0);
  y->setName("y");
  CHECK(!y->dynamicRangeIsSet() && y->setDynamicRange(-127, 127) && y->dynamicRangeIsSet());
  network->markOutput(*y);

  CHECK(!builder->getFp16Mode() && !builder->getInt8Mode() && builder->getMaxBatchSize() == 1);
  builder->setMaxBatchSize(3);
  builder->setMaxWorkspaceSize(1 << 20);
  builder->setFp16Mode(true);
  builder->setInt8Mode(true);
  builder->setInt8Calibrator(&calibrator);
  CHECK(builder->getFp16Mode() && builder->getInt8Mode() && builder->getMaxWorkspaceSize() == 1 << 20);
  const auto engine = owned(builder->buildCudaEngine(*network));
  CHECK(calibrator.cache.find("\nx: 3f800000\n") != std::string::npos);

  CHECK(engine->getMaxBatchSize() == 3 && engine->getBindingIndex("y") == 1 && same(engine->getBindingName(0), "x"));
  CHECK(engine->bindingIsInput(0) && !engine->bindingIsInput(1) && engine->getBindingDataType(1) == DataType::kFLOAT);
  CHECK(same(engine->getBindingDimensions(1), Dims3(2, 1, 1)));
  CHECK(engine->getBindingVectorizedDim(0) == -1 && engine->getBindingComponentsPerElement(0) == 1);
  float in[] = {1, 2, 3.2F, 4}, out[4] = {};
  void* bindings[] = {in, out};
  const auto context = owned(engine->createExecutionContext());
  CHECK(context->execute(1, bindings) && std::abs(out[1] + 2) < 0.01 && out[2] == 0);
  CHECK(context->enqueue(2, bindings, nullptr, nullptr) && std::abs(out[2] - 3) < 0.01 && log.errors.empty());
}

// As samples do, it overrides the config and destroys that through the base.
void check_onnx_config() {
  struct Config : nvonnxparser::IOnnxConfig {
    explicit Config(bool& flag) : destroyed(flag) {}
    ~Config() override { destroyed = true; }
    Verbosity getVerbosityLevel() const noexcept override { return 7; }
    bool& destroyed;
  };
  bool destroyed = false;
  nvonnxparser::IOnnxConfig *own = new Config(destroyed), *plain = nvonnxparser::createONNXConfig();
  plain->setModelFileName("model.onnx");
  CHECK(own->getVerbosityLevel() == 7 && same(plain->getModelFileName(), "model.onnx"));
  own->destroy();
  plain->destroy();
  CHECK(destroyed);
}

void check_parsing_and_refitting(const char* model) {
  using nvonnxparser::OnnxParserFlag;
  Log log;
  const auto builder = owned(createInferBuilder(log));
  const auto network = owned(builder->createNetworkV2(0));
  const auto parser = owned(nvonnxparser::createParser(*network, log));
  parser->setFlag(OnnxParserFlag::kNATIVE_INSTANCENORM);
  CHECK(parser->getFlag(OnnxParserFlag::kNATIVE_INSTANCENORM));
  CHECK(!parser->parse("no model", 8) && parser->getNbErrors() == 1);
  CHECK(parser->getError(0)->code() == nvonnxparser::ErrorCode::kMODEL_DESERIALIZE_FAILED);
  CHECK(parser->parseFromFile(model, 0));

  const auto config = owned(builder->createBuilderConfig());
  for (const int batch : {1, 2}) {
    IOptimizationProfile* profile = builder->createOptimizationProfile();
    for (int i = 0; i < 3; ++i) profile->setDimensions("x", static_cast<OptProfileSelector>(i), Dims2(batch, 2));
    CHECK(config->addOptimizationProfile(profile) == batch - 1);
    CHECK(config->setCalibrationProfile(profile) && config->getCalibrationProfile() == profile);
  }
  config->setInt8Calibrator(&an_Old);
  config->setProgressMonitor(&an_New);
  config->setMaxWorkspaceSize(5);
  config->setFlag(BuilderFlag::kSTRIP_PLAN);
  CHECK(config->getInt8Calibrator() == &an_Old && config->getProgressMonitor() == &an_New);
  CHECK(config->getMemoryPoolLimit(MemoryPoolType::kWORKSPACE) == 5 && config->getMaxWorkspaceSize() == 5);
  const auto plan = owned(builder->buildSerializedNetwork(*network, *config));
  const auto engine = owned(owned(createInferRuntime(log))->deserializeCudaEngine(plan->data(), plan->size()));
  CHECK(same(engine->getProfileDimensions(2, 1, OptProfileSelector::kMAX), Dims2(2, 2)));

  const auto refitter = owned(createInferRefitter(*engine, log));
  const char* name = nullptr;
  WeightsRole role = WeightsRole::kANY;
  CHECK(refitter->getAllWeights(0, nullptr) == 1 && refitter->getMissingWeights(1, &name) == 1 && same(name, "b"));
  CHECK(refitter->getAll(0, nullptr, nullptr) == 1 && refitter->getMissing(1, &name, &role) == 1);
  CHECK(role == WeightsRole::kCONSTANT && !refitter->refitCudaEngine());
  const auto weights = owned(nvonnxparser::createParserRefitter(*refitter, log));
  CHECK(weights->refitFromFile(model) && refitter->refitCudaEngine());

  const auto context = owned(engine->createExecutionContext());
  const float in[] = {1, 2, 3, 4};
  float out[4] = {};
  context->setProfiler(&an_Old);
  CHECK(context->getProfiler() == &an_Old && context->inferShapes(1, &name) == 1 && same(name, "x"));
  CHECK(context->setOptimizationProfile(1) && !context->allInputDimensionsSpecified());
  CHECK(context->setBindingDimensions(2, Dims2(2, 2)) && context->allInputDimensionsSpecified());
  CHECK(!context->setInputTensorAddress("y", in) && !context->setOutputTensorAddress("x", out));
  CHECK(context->setInputTensorAddress("x", in) && context->setOutputTensorAddress("y", out));
  CHECK(context->getTensorAddress("x") == in && context->enqueueV3(nullptr) && out[0] == 11 && out[3] == 24);
  float again[4] = {};
  void* bindings[] = {nullptr, nullptr, out, again};
  CHECK(context->enqueueV2(bindings, nullptr, nullptr) && again[3] == 44);
}

void check_shape_values() {
  Log log;
  const auto builder = owned(createInferBuilder(log));
  IOptimizationProfile* profile = builder->createOptimizationProfile();
  const int32_t narrow[] = {3, 4};
  const int64_t wide[] = {5, 6};
  CHECK(profile->setShapeValues("s", OptProfileSelector::kMIN, narrow, 2) && !profile->isValid());
  CHECK(profile->setShapeValuesV2("s", OptProfileSelector::kOPT, wide, 2));
  CHECK(profile->setShapeValuesV2("s", OptProfileSelector::kMAX, wide, 2) && profile->isValid());
  CHECK(profile->getShapeValuesV2("s", OptProfileSelector::kMIN)[1] == 4);
  CHECK(profile->getShapeValues("s", OptProfileSelector::kMAX)[1] == 6);
}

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

int main(int argc, char** argv) {
  CHECK(argc == 2 && getInferLibVersion() == NV_TENSORRT_VERSION);
  check_version_5();
  check_onnx_config();
  check_parsing_and_refitting(argv[1]);
  check_shape_values();
  for (size_t first = 0; first < 7; ++first) {
    for (const bool backwards : {false, true}) release_in_turn(first, backwards);
  }
}
