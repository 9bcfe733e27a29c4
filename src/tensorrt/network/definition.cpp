#include "tensorrt/network/definition.h"

#include <algorithm>

#include "tensorrt/conversions.h"
#include "tensorrt/network/model.h"
#include "trivet/tensorrt/NvInferNetwork.h"

namespace trivet::tensorrt {
namespace {

using nvinfer1::ITensor;

class Definition final : public nvinfer1::INetworkDefinition {
 public:
  explicit Definition(std::shared_ptr<Model> model) : model_(std::move(model)) {}
  const std::shared_ptr<Model>& model() const { return model_; }

  ITensor* addInput(const char* name, nvinfer1::DataType type, const nvinfer1::Dims& dimensions) noexcept override {
    return attempt("addInput", nullptr, [&]() -> ITensor* {
      if (text_of(name).empty()) fail("the name is empty");
      const auto has_name = [&](TensorId id) { return model_->tensors[id].record.name == name; };
      if (std::ranges::any_of(model_->inputs, has_name)) fail(R"(there is an input named "{}" already)", name);
      Tensor& tensor = model_->add_tensor({name, to_native(type)});
      within(formatted(R"(input "{}")", name), [&] { tensor.set_shape(dimensions); });
      tensor.is_input = true;
      model_->inputs.push_back(tensor.id);
      return &tensor;
    });
  }

  void markOutput(ITensor& tensor) noexcept override { mark("markOutput", tensor); }
  void unmarkOutput(ITensor& tensor) noexcept override { unmark("unmarkOutput", tensor); }
  bool markOutputForShapes(ITensor& tensor) noexcept override { return mark("markOutputForShapes", tensor); }
  bool unmarkOutputForShapes(ITensor& tensor) noexcept override { return unmark("unmarkOutputForShapes", tensor); }

  void removeTensor(ITensor& tensor) noexcept override {
    attempt("removeTensor", false, [&] {
      Tensor& own = model_->own(tensor);
      const auto reads_it = [&](const Layer& layer) { return std::ranges::count(layer.reads(), own.id) != 0; };
      if (!own.is_input || own.is_output || std::ranges::any_of(model_->layers, reads_it)) {
        fail(R"("{}" is not an input that nothing reads)", own.record.name);
      }
      own.is_input = false;
      std::erase(model_->inputs, own.id);
      model_->changed(own);
      return true;
    });
  }

  nvinfer1::ILoop* addLoop() noexcept override {
    return attempt("addLoop", nullptr, [&] { return add_loop(*model_); });
  }
  nvinfer1::IIfConditional* addIfConditional() noexcept override {
    return attempt("addIfConditional", nullptr, [&] { return add_conditional(*model_); });
  }

  nvinfer1::ILayer* addLayer(const char* kind, ITensor* const* inputs, int32_t input_count,
                             const nvinfer1::detail::Setting* settings, int32_t setting_count) noexcept override {
    return attempt(formatted("add{}", kind != nullptr ? kind : "Layer"), nullptr, [&] {
      const layers::Kind* found = layers::find_kind(text_of(kind, "the kind"));
      if (found == nullptr) fail("Trivet does not support this layer");
      if (input_count < 0 || (input_count > 0 && inputs == nullptr)) fail("the list of inputs is not valid");
      return model_->add_layer(*found, std::span(inputs, input_count), std::span(settings, setting_count)).object.get();
    });
  }

  int32_t getNbInputs() const noexcept override { return static_cast<int32_t>(model_->inputs.size()); }
  int32_t getNbOutputs() const noexcept override { return static_cast<int32_t>(model_->outputs.size()); }
  int32_t getNbLayers() const noexcept override { return static_cast<int32_t>(model_->layers.size()); }
  ITensor* getInput(int32_t index) const noexcept override {
    return has("getInput", index, getNbInputs()) ? &model_->tensors[model_->inputs[index]] : nullptr;
  }
  ITensor* getOutput(int32_t index) const noexcept override {
    return has("getOutput", index, getNbOutputs()) ? &model_->tensors[model_->outputs[index]] : nullptr;
  }
  nvinfer1::ILayer* getLayer(int32_t index) const noexcept override {
    return has("getLayer", index, getNbLayers()) ? model_->layers[index].object.get() : nullptr;
  }

  void setName(const char* name) noexcept override {
    attempt("setName", false, [&] { return model_->name = text_of(name), true; });
  }
  const char* getName() const noexcept override { return model_->name.c_str(); }
  uint32_t getFlags() const noexcept override { return model_->flags; }
  bool hasImplicitBatchDimension() const noexcept override { return model_->has_implicit_batch(); }

  bool setWeightsName(nvinfer1::Weights weights, const char* name) noexcept override {
    return attempt("setWeightsName", false, [&] {
      if (checked_weights(weights).count == 0) fail(R"(the weights to be named "{}" are empty)", text_of(name));
      const Model::WeightsKey key{weights.values, weights.count, to_native(weights.type)};
      const auto owner = keys_.find(std::string(text_of(name)));
      if (owner != keys_.end() && owner->second != key) fail(R"(other weights are named "{}" already)", name);
      keys_.erase(std::exchange(model_->weight_names[key], name));
      keys_[name] = key;
      return true;
    });
  }

  bool markWeightsRefittable(const char* name) noexcept override {
    return attempt("markWeightsRefittable", false, [&] {
      const std::vector<network::NamedConstant>& parsed = model_->parsed.constants;
      if (!keys_.contains(std::string(text_of(name))) &&
          std::ranges::find(parsed, name, &network::NamedConstant::name) == parsed.end()) {
        fail(R"(no weights are named "{}"; name them with setWeightsName)", name);
      }
      model_->marked_refittable.insert(name);
      return true;
    });
  }
  bool unmarkWeightsRefittable(const char* name) noexcept override {
    return name != nullptr && model_->marked_refittable.erase(name) != 0;
  }
  bool areWeightsMarkedRefittable(const char* name) const noexcept override {
    return name != nullptr && model_->marked_refittable.contains(name);
  }

  bool markDebug(ITensor& tensor) noexcept override {
    return attempt("markDebug", false, [&]() -> bool {
      fail(R"(debug tensors are not supported; mark "{}" as an output instead)", tensor.getName());
    });
  }

  void setErrorRecorder(nvinfer1::IErrorRecorder* recorder) noexcept override {
    model_->reporter.set_recorder(recorder);
  }
  nvinfer1::IErrorRecorder* getErrorRecorder() const noexcept override { return model_->reporter.recorder(); }

 private:
  template <class Work, class Result = std::invoke_result_t<Work>>
  Result attempt(std::string_view call, std::type_identity_t<Result> on_failure, Work work) const {
    return model_->reporter.attempt(formatted("INetworkDefinition::{}", call), on_failure, work);
  }

  bool has(std::string_view call, int32_t index, int32_t count) const {
    return (index >= 0 && index < count) ||
           attempt(call, false, [&]() -> bool { fail("the index is {}, but there are {}", index, count); });
  }

  bool mark(std::string_view call, ITensor& tensor) {
    return attempt(call, false, [&] {
      Tensor& own = model_->own(tensor);
      if (own.is_output) return true;
      if (own.is_input) fail(R"("{}" is an input; put an identity layer after it, and mark that)", own.record.name);
      model_->outputs.push_back(own.id);
      return own.is_output = true;
    });
  }

  bool unmark(std::string_view call, ITensor& tensor) {
    return attempt(call, false, [&] {
      Tensor& own = model_->own(tensor);
      std::erase(model_->outputs, own.id);
      return std::exchange(own.is_output, false);
    });
  }

  std::shared_ptr<Model> model_;
  std::map<std::string, Model::WeightsKey> keys_;  // Of the weights that were named
};

}  // namespace

nvinfer1::INetworkDefinition* make_network(const Reporter& reporter, uint32_t flags,
                                           std::function<bool()> has_implicit_batch) {
  if (flags >> nvinfer1::EnumMax<nvinfer1::NetworkDefinitionCreationFlag>() != 0) {
    fail("the flags {:#x} have a bit that is not a NetworkDefinitionCreationFlag's", flags);
  }
  return new Definition(std::make_shared<Model>(reporter, flags, std::move(has_implicit_batch)));
}

const std::shared_ptr<Model>& model_of(const nvinfer1::INetworkDefinition& network) {
  const auto* definition = dynamic_cast<const Definition*>(&network);
  if (definition == nullptr) fail("the network was not made by a builder");
  return definition->model();
}

}  // namespace trivet::tensorrt
