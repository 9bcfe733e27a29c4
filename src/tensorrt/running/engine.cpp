#include <algorithm>

#include "runtime/engine.h"
#include "tensorrt/annotations.h"
#include "tensorrt/conversions.h"
#include "tensorrt/objects.h"
#include "tensorrt/running/loaded_engine.h"

namespace trivet::tensorrt {
namespace {

namespace nv = nvinfer1;
using Strategy = nv::ExecutionContextAllocationStrategy;

nv::TensorFormat format_of(const Port& port) {
  using enum nv::TensorFormat;
  constexpr nv::TensorFormat kFormats[] = {kLINEAR, kCHW2,   kHWC8, kCHW4,  kCHW16, kCHW32,
                                           kDHWC8,  kCDHW32, kHWC,  kHWC16, kDHWC};
  return kFormats[static_cast<int>(port.layout.format)];
}

int32_t lanes_of(const Port& port) {
  if (port.layout.format == TensorFormat::Linear) return 1;
  return static_cast<int32_t>(builder::arrangement_of(port.layout.format).lanes);
}

const Dims& corner_of(const ShapeRange& range, nv::OptProfileSelector select) {
  return *std::array{&range.min, &range.opt, &range.max}[index_of(select)];
}

class SerializationConfig final : public nv::ISerializationConfig {
 public:
  explicit SerializationConfig(uint32_t flags) : flags_(flags) {}
  bool setFlags(uint32_t flags) noexcept override { return flags_ = flags, true; }
  uint32_t getFlags() const noexcept override { return flags_; }

 private:
  uint32_t flags_;
};

class RuntimeConfig final : public nv::IRuntimeConfig {
 public:
  TRIVET_KEEPS(Strategy, ExecutionContextAllocationStrategy, strategy_)

 private:
  Strategy strategy_ = Strategy::kSTATIC;
};

class CudaEngine final : public Reporting<nv::ICudaEngine> {
 public:
  CudaEngine(const Reporter& reporter, std::shared_ptr<LoadedEngine> engine)
      : Reporting(reporter), engine_(std::move(engine)) {}
  ~CudaEngine() override {
    if (engine_->face == this) engine_->face = nullptr;
  }

  const std::shared_ptr<LoadedEngine>& loaded() const { return engine_; }

  const char* getName() const noexcept override {
    const char* const name = engine_->text(keys::kName);
    return name != nullptr ? name : "Unnamed Network 0";
  }
  int32_t getNbLayers() const noexcept override { return static_cast<int32_t>(engine_->layer_names().size()); }
  bool isRefittable() const noexcept override { return engine_->is_refittable(); }
  nv::ProfilingVerbosity getProfilingVerbosity() const noexcept override { return engine_->verbosity(); }
  nv::HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept override {
    const bool is_portable = engine_->inner()->plan().source.has_value();
    return static_cast<nv::HardwareCompatibilityLevel>(engine_->number(keys::kCompatibility, is_portable ? 1 : 0));
  }
  nv::EngineCapability getEngineCapability() const noexcept override {
    return engine_->native().is_safe() ? nv::EngineCapability::kSAFETY : nv::EngineCapability::kSTANDARD;
  }
  uint32_t getTacticSources() const noexcept override { return engine_->number(keys::kTacticSources, 0); }
  bool hasImplicitBatchDimension() const noexcept override { return engine_->has_implicit_batch(); }
  int32_t getMaxBatchSize() const noexcept override { return engine_->max_batch(); }
  int32_t getNbOptimizationProfiles() const noexcept override { return engine_->profiles(); }

  int32_t getNbIOTensors() const noexcept override { return static_cast<int32_t>(engine_->ports().size()); }
  const char* getIOTensorName(int32_t index) const noexcept override {
    return reporter_.attempt("ICudaEngine::getIOTensorName", nullptr, [&] {
      if (index < 0 || index >= getNbIOTensors()) {
        fail("there is no tensor {}: the engine has {}, numbered from 0", index, getNbIOTensors());
      }
      return engine_->binding_name(index).c_str();
    });
  }
  int32_t getBindingIndex(const char* name) const noexcept override {
    return reporter_.attempt("ICudaEngine::getBindingIndex", -1, [&] {
      engine_->note_old_call(reporter_);
      return name != nullptr ? engine_->find_binding(name) : -1;
    });
  }
  const char* getBindingName(int32_t binding) const noexcept override {
    return reporter_.attempt("ICudaEngine::getBindingName", nullptr, [&] {
      engine_->note_old_call(reporter_);
      return engine_->binding_name(binding).c_str();
    });
  }

  nv::TensorIOMode getTensorIOMode(const char* name) const noexcept override {
    if (name == nullptr || engine_->find_binding(name) < 0) return nv::TensorIOMode::kNONE;
    return port(name).is_input ? nv::TensorIOMode::kINPUT : nv::TensorIOMode::kOUTPUT;
  }
  nv::Dims getTensorShape(const char* name) const noexcept override {
    return reporter_.attempt("ICudaEngine::getTensorShape", kNoDims, [&] { return from_native(port(name).shown); });
  }
  nv::DataType getTensorDataType(const char* name) const noexcept override {
    return reporter_.attempt("ICudaEngine::getTensorDataType", {}, [&] { return from_native(port(name).info.type); });
  }
  nv::TensorLocation getTensorLocation(const char* name) const noexcept override {
    return isShapeInferenceIO(name) ? nv::TensorLocation::kHOST : nv::TensorLocation::kDEVICE;
  }
  bool isShapeInferenceIO(const char* name) const noexcept override {
    return reporter_.attempt("ICudaEngine::isShapeInferenceIO", false, [&] { return port(name).info.is_shape_tensor; });
  }
  nv::TensorFormat getTensorFormat(const char* name, int32_t profile) const noexcept override {
    return reporter_.attempt("ICudaEngine::getTensorFormat", {}, [&] { return format_of(port(name, profile)); });
  }
  const char* getTensorFormatDesc(const char* name, int32_t profile) const noexcept override {
    return reporter_.attempt("ICudaEngine::getTensorFormatDesc", nullptr,
                             [&] { return port(name, profile).description.c_str(); });
  }
  int32_t getTensorVectorizedDim(const char* name, int32_t profile) const noexcept override {
    return reporter_.attempt("ICudaEngine::getTensorVectorizedDim", -1, [&] {
      const Port& tensor = port(name, profile);
      if (lanes_of(tensor) == 1) return -1;
      return builder::arrangement_of(tensor.layout.format).channel_axis(tensor.shown.size());
    });
  }
  int32_t getTensorComponentsPerElement(const char* name, int32_t profile) const noexcept override {
    return reporter_.attempt("ICudaEngine::getTensorComponentsPerElement", -1,
                             [&] { return lanes_of(port(name, profile)); });
  }
  int32_t getTensorBytesPerComponent(const char* name, int32_t profile) const noexcept override {
    return reporter_.attempt("ICudaEngine::getTensorBytesPerComponent", -1,
                             [&] { return size_of(port(name, profile).info.type); });
  }

  nv::Dims getProfileShape(const char* name, int32_t profile, nv::OptProfileSelector select) const noexcept override {
    return reporter_.attempt("ICudaEngine::getProfileShape", kNoDims, [&] {
      const Port& input = port(name, profile);
      const ShapeRange range = checked(engine_->native().input_range(input.info.name, profile));
      return from_native(engine_->shown(input, corner_of(range, select)));
    });
  }
  nv::Dims getProfileDimensions(int32_t binding, int32_t profile,
                                nv::OptProfileSelector select) const noexcept override {
    const char* const name = getBindingName(binding);
    return name != nullptr ? getProfileShape(name, profile, select) : kNoDims;
  }
  const int64_t* getProfileTensorValuesV2(const char* name, int32_t profile,
                                          nv::OptProfileSelector select) const noexcept override {
    return reporter_.attempt("ICudaEngine::getProfileTensorValuesV2", nullptr,
                             [&] { return profile_values(name, profile, select).data(); });
  }
  const int32_t* getProfileTensorValues(const char* name, int32_t profile,
                                        nv::OptProfileSelector select) const noexcept override {
    return reporter_.attempt("ICudaEngine::getProfileTensorValues", nullptr, [&]() -> const int32_t* {
      const Dims& values = profile_values(name, profile, select);
      if (!std::ranges::all_of(values, std::in_range<int32_t, int64_t>))
        fail("a value needs 64 bits: call the V2 form");
      const std::lock_guard lock(narrowing_);
      return narrow_values_.try_emplace(&values, values.begin(), values.end()).first->second.data();
    });
  }

  int64_t getDeviceMemorySizeV2() const noexcept override {
    return reporter_.attempt("ICudaEngine::getDeviceMemorySize", 0,
                             [&] { return static_cast<int64_t>(engine_->most_activation_bytes()); });
  }
  int64_t getDeviceMemorySizeForProfileV2(int32_t profile) const noexcept override {
    return reporter_.attempt("ICudaEngine::getDeviceMemorySizeForProfile", 0,
                             [&] { return static_cast<int64_t>(engine_->most_activation_bytes(profile)); });
  }

  nv::IExecutionContext* createExecutionContext(Strategy strategy) noexcept override {
    return reporter_.attempt(
        "ICudaEngine::createExecutionContext", nullptr, [&] { return make_context(reporter_, engine_, strategy); },
        nv::ErrorCode::kFAILED_INITIALIZATION);
  }
  nv::IRuntimeConfig* createRuntimeConfig() noexcept override { return new (std::nothrow) RuntimeConfig; }
  nv::IEngineInspector* createEngineInspector() const noexcept override {
    return reporter_.attempt("ICudaEngine::createEngineInspector", nullptr,
                             [&] { return make_inspector(reporter_, engine_); });
  }

  nv::IHostMemory* serialize() const noexcept override {
    SerializationConfig whole(0);
    return serializeWithConfig(whole);
  }
  nv::ISerializationConfig* createSerializationConfig() noexcept override {
    return new (std::nothrow) SerializationConfig(0);
  }
  nv::IHostMemory* serializeWithConfig(nv::ISerializationConfig& config) const noexcept override {
    return reporter_.attempt("ICudaEngine::serialize", nullptr, [&] {
      const bool strips = config.getFlag(nv::SerializationFlag::kEXCLUDE_WEIGHTS);
      return new HostMemory(checked(engine_->native().serialize({.strip_weights = strips})));
    });
  }

 private:
  const Port& port(const char* name, int32_t profile = 0) const {
    engine_->inner()->profile(profile);
    return engine_->ports()[engine_->port_named(name)];
  }

  const Dims& profile_values(const char* name, int32_t profile, nv::OptProfileSelector select) const {
    const std::string& input = port(name, profile).info.name;
    const auto& ranges = engine_->native().profiles()[profile].values;
    if (!ranges.contains(input)) fail("profile {} gives no range to the values of \"{}\"", profile, input);
    return corner_of(ranges.at(input), select);
  }

  std::shared_ptr<LoadedEngine> engine_;
  mutable std::mutex narrowing_;
  mutable std::map<const Dims*, std::vector<int32_t>> narrow_values_;
};

}  // namespace

nv::ICudaEngine* make_engine(const Reporter& reporter, std::shared_ptr<LoadedEngine> engine) {
  auto* const face = new CudaEngine(reporter, std::move(engine));
  face->loaded()->face = face;
  return face;
}

std::shared_ptr<LoadedEngine> loaded_engine_of(const nv::ICudaEngine& engine) {
  return dynamic_cast<const CudaEngine&>(engine).loaded();
}

}  // namespace trivet::tensorrt
