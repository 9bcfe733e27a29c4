#include "tensorrt/running/refitter.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "api/runtime/internals.h"
#include "tensorrt/annotations.h"
#include "tensorrt/conversions.h"
#include "tensorrt/objects.h"
#include "tensorrt/running/loaded_engine.h"
#include "trivet/tensorrt/NvInferBuilderConfig.h"

namespace trivet::tensorrt {
namespace {

namespace nv = nvinfer1;
using Names = std::set<std::string>;

nv::Weights prototype_of(const WeightInfo& weight) {
  const Dims& shape = weight.shape;
  return {from_native(weight.type), nullptr, std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies())};
}

class EngineRefitter final : public Reporting<nv::IRefitter> {
 public:
  EngineRefitter(const Reporter& reporter, std::shared_ptr<LoadedEngine> engine)
      : Reporting(reporter), engine_(std::move(engine)) {
    if (!engine_->is_refittable()) fail("the engine was built without BuilderFlag::kREFIT or one of its kin");
    const bool only_marked = has_flag(engine_->number(keys::kFlags, 0), nv::BuilderFlag::kREFIT_INDIVIDUAL) &&
                             engine_->native().has_weights();
    for (const WeightInfo& weight : engine_->native().weights()) {
      weights_[weight.name].info = weight;
      const bool is_marked = engine_->text(keys::kRefittable + weight.name) != nullptr;
      if (!only_marked || is_marked) listed_.insert(weight.name);
    }
    // The rest of a key is one digit, a slash and the layer.
    const std::string_view prefix = keys::kWeights;
    Names in_layers;
    for (const auto& [key, name] : engine_->native().annotations()) {
      if (!key.starts_with(prefix) || key.size() < prefix.size() + 2 || !weights_.contains(name)) continue;
      uses_[{key.substr(prefix.size() + 2), static_cast<nv::WeightsRole>(key[prefix.size()] - '0')}] = name;
      in_layers.insert(name);
    }
    // Or a program that goes by roles could not give what a refit lacks, such as a BatchNormalization's statistics.
    for (const auto& [name, weight] : weights_) {
      if (!in_layers.contains(name)) uses_.try_emplace({name, nv::WeightsRole::kCONSTANT}, name);
    }
  }

  void take_model(const std::function<Status(Refitter&)>& set) {
    Refitter model = checked(Refitter::create(engine_->native()));
    checked(set(model));
    model_ = std::move(model);
    for (auto& [name, weight] : weights_) weight.given.reset();
  }

  bool setNamedWeights(const char* name, nv::Weights weights, nv::TensorLocation location) noexcept override {
    return reporter_.attempt("IRefitter::setNamedWeights", [&] { set(name, weights, location); });
  }
  bool setWeights(const char* layer, nv::WeightsRole role, nv::Weights weights) noexcept override {
    return reporter_.attempt("IRefitter::setWeights", [&] {
      const auto use = uses_.find({std::string(text_of(layer)), role});
      if (use == uses_.end()) {
        fail("the engine has no weights of role {} in a layer \"{}\". getAll() lists them.", index_of(role), layer);
      }
      set(use->second.c_str(), weights, nv::TensorLocation::kHOST);
    });
  }
  bool unsetNamedWeights(const char* name) noexcept override {
    return reporter_.attempt("IRefitter::unsetNamedWeights", false,
                             [&] { return std::exchange(find(name).given, std::nullopt).has_value(); });
  }
  nv::Weights getNamedWeights(const char* name) const noexcept override {
    return reporter_.attempt("IRefitter::getNamedWeights", {}, [&] {
      if (!find(name).given) fail("\"{}\" has not been set", name);
      return find(name).given.value();
    });
  }
  nv::TensorLocation getWeightsLocation(const char* name) const noexcept override {
    return reporter_.attempt("IRefitter::getWeightsLocation", nv::TensorLocation::kHOST,
                             [&] { return find(name).location; });
  }
  nv::Weights getWeightsPrototype(const char* name) const noexcept override {
    return reporter_.attempt("IRefitter::getWeightsPrototype", {nv::DataType::kFLOAT, nullptr, -1},
                             [&] { return prototype_of(find(name).info); });
  }

  int32_t getAllWeights(int32_t size, const char** names) noexcept override {
    return reporter_.attempt("IRefitter::getAllWeights", -1, [&] { return list(listed_, size, names); });
  }
  int32_t getMissingWeights(int32_t size, const char** names) noexcept override {
    return reporter_.attempt("IRefitter::getMissingWeights", -1, [&] { return list(missing(), size, names); });
  }
  int32_t getAll(int32_t size, const char** layers, nv::WeightsRole* roles) noexcept override {
    return reporter_.attempt("IRefitter::getAll", -1, [&] { return list_uses(listed_, size, layers, roles); });
  }
  int32_t getMissing(int32_t size, const char** layers, nv::WeightsRole* roles) noexcept override {
    return reporter_.attempt("IRefitter::getMissing", -1, [&] { return list_uses(missing(), size, layers, roles); });
  }

  bool refitCudaEngineAsync(cudaStream_t stream) noexcept override {
    return reporter_.attempt("IRefitter::refitCudaEngine", [&] {
      checked(filled(stream).commit());
      model_.reset();
    });
  }

  nv::ILogger* getLogger() const noexcept override { return &reporter_.logger(); }
  bool setMaxThreads(int32_t threads) noexcept override { return threads > 0 && (threads_ = threads, true); }
  int32_t getMaxThreads() const noexcept override { return threads_; }
  TRIVET_KEEPS(bool, WeightsValidation, validates_)

 private:
  struct Weight {
    WeightInfo info;
    std::optional<nv::Weights> given;
    nv::TensorLocation location = nv::TensorLocation::kHOST;
  };

  Weight& find(const char* name) const {
    const auto found = weights_.find(text_of(name));
    if (found == weights_.end()) fail("the engine has no weights \"{}\". getAllWeights() lists them.", name);
    return found->second;
  }

  void set(const char* name, nv::Weights weights, nv::TensorLocation location) {
    Weight& weight = find(name);
    const nv::Weights wanted = prototype_of(weight.info);
    if (weights.type != wanted.type || weights.count != wanted.count) {
      fail("\"{}\" has {} elements of {}, but is given {} of {}", name, wanted.count, name_of(weight.info.type),
           weights.count, name_of(to_native(weights.type)));
    }
    if (weights.values == nullptr && weights.count > 0) fail("the values of \"{}\" are null", name);
    weight.given = weights;
    weight.location = location;
  }

  // With the values as they are now.
  Refitter filled(cudaStream_t stream) {
    Refitter refitter = model_ ? api::fork_of(*model_) : checked(Refitter::create(engine_->native()));
    std::vector<TensorView> on_host, on_device;
    for (const auto& [name, weight] : weights_) {
      if (!weight.given) continue;
      (weight.location == nv::TensorLocation::kHOST ? on_host : on_device)
          .push_back({name, weight.info.type, weight.info.shape, weight.given->values});
    }
    checked(refitter.set(on_host));
    if (!on_device.empty()) checked(refitter.set_from_device(on_device, stream));
    return refitter;
  }

  Names missing() {
    const std::vector<std::string> names = checked(filled(nullptr).missing());
    return {names.begin(), names.end()};
  }

  int32_t list(const Names& wanted, int32_t size, const char** names) const {
    int32_t count = 0;
    for (const auto& [name, weight] : weights_) {
      if (!wanted.contains(name)) continue;
      if (count < size && names != nullptr) names[count] = name.c_str();
      ++count;
    }
    return count;
  }

  int32_t list_uses(const Names& wanted, int32_t size, const char** layers, nv::WeightsRole* roles) const {
    int32_t count = 0;
    for (const auto& [use, name] : uses_) {
      if (!wanted.contains(name)) continue;
      if (count < size && layers != nullptr) layers[count] = use.first.c_str();
      if (count < size && roles != nullptr) roles[count] = use.second;
      ++count;
    }
    return count;
  }

  std::shared_ptr<LoadedEngine> engine_;
  std::optional<Refitter> model_;  // With the weights that the parser gave, until they are committed
  mutable std::map<std::string, Weight, std::less<>> weights_;
  Names listed_;
  std::map<std::pair<std::string, nv::WeightsRole>, std::string> uses_;
  int32_t threads_ = 1;
  bool validates_ = true;
};

}  // namespace

void give_model(nv::IRefitter& refitter, const std::function<Status(Refitter&)>& set) {
  dynamic_cast<EngineRefitter&>(refitter).take_model(set);
}

}  // namespace trivet::tensorrt

nvinfer1::IRefitter* nvinfer1::createInferRefitter(ICudaEngine& engine, ILogger& logger) noexcept {
  using namespace trivet::tensorrt;
  Reporter reporter(logger);
  reporter.set_recorder(engine.getErrorRecorder());
  return reporter.attempt("createInferRefitter", nullptr,
                          [&] { return new EngineRefitter(reporter, loaded_engine_of(engine)); });
}
