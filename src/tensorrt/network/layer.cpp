#include <algorithm>

#include "base/dtype.h"
#include "base/overloaded.h"
#include "tensorrt/conversions.h"
#include "tensorrt/network/model.h"
#include "tensorrt/network/parsed_layers.h"

namespace trivet::tensorrt {
namespace {

bool is_weights(const layers::Kind& kind, std::string_view setting) {
  return std::ranges::count(kind.weights, setting, &layers::WeightsSlot::setting) != 0;
}

template <class T, class Stored = T>
std::vector<Stored> list_of(const Value& value) {
  if (value.count < 0) fail("its length is not valid");
  if (value.count > 0 && value.values == nullptr) fail("its address is null");
  const auto* first = static_cast<const T*>(value.values);
  return {first, first + value.count};
}

network::Attribute like(const network::Attribute& usual, const Value& value) {
  if (value.kind == Value::Kind::kREAL && std::holds_alternative<network::Array>(usual)) {
    return layers::double_setting(value.real);
  }
  return attribute_of(value.kind == Value::Kind::kINTEGER && std::holds_alternative<float>(usual) ? value.real : value);
}

int rank_of_first_input(const Layer& layer) {
  const std::vector<TensorId>& inputs = layer.node.inputs;
  return inputs.empty() || inputs[0] == kNoTensor ? -1
                                                  : static_cast<int>(layer.model.tensors[inputs[0]].shape().size());
}

}  // namespace

Value value_of(const network::Attribute& attribute) {
  return std::visit(Overloaded{[](int64_t x) { return Value(x); }, [](float x) { return Value(double{x}); },
                               [](const std::string& x) { return Value(x.c_str()); },
                               [](const std::vector<int64_t>& x) { return Value(x.data(), std::ssize(x)); },
                               [](const std::vector<float>& x) { return Value(x.data(), std::ssize(x)); },
                               [](const network::Array& x) { return Value(read_real(x.type, x.data.data(), 0)); },
                               [](const auto&) { return Value(); }},
                    attribute);
}

network::Attribute attribute_of(const Value& value) {
  switch (value.kind) {
    case Value::Kind::kINTEGER: return value.integer;
    case Value::Kind::kREAL: return static_cast<float>(value.real);
    case Value::Kind::kTEXT: return std::string(text_of(static_cast<const char*>(value.values), "the text"));
    case Value::Kind::kINTEGERS: return list_of<int64_t>(value);
    case Value::Kind::kREALS: return list_of<float>(value);
    case Value::Kind::kPERMUTATION: return list_of<int32_t, int64_t>(value);
    default: fail("it cannot take this kind of value");
  }
}

nvinfer1::Weights checked_weights(const Value& value) {
  constexpr int64_t kMostWeights = int64_t{1} << 40;
  if (value.kind == Value::Kind::kNONE) return {};
  if (value.kind != Value::Kind::kWEIGHTS) fail("it takes Weights");
  if (value.count < 0 || value.count > kMostWeights) fail("the count of the weights is {}", value.count);
  if (value.count > 0 && value.values == nullptr) fail("there are {} weights, but their address is null", value.count);
  to_native(value.type);
  return {value.type, value.values, value.count};
}

Bytes bytes_of(const nvinfer1::Weights& weights) {
  const DType type = to_native(weights.type);
  const auto* data = static_cast<const std::byte*>(weights.values);
  if (bits_of(type) != 4) return {nullptr, {data, static_cast<size_t>(weights.count * size_of(type))}};
  std::vector<std::byte> unpacked(weights.count);
  for (size_t i = 0; i < unpacked.size(); ++i) unpacked[i] = data[i / 2] >> (i % 2 * 4) & std::byte{0xF};
  return Bytes(std::move(unpacked));
}

Layer::Layer(Model& owner, int position, const layers::LayerClass& typed)
    : model(owner), position(position), object(typed.make()), type_(typed.type) {
  object->state_ = this;
}

template <class Work>
bool Layer::attempt(std::string_view call, Work work) const {
  return model.reporter.attempt(call, [&] { within(describe(), work); });
}

std::string Layer::describe() const { return formatted(R"(layer "{}")", node.name); }

std::vector<TensorId> Layer::reads() const {
  std::vector<TensorId> ids = captured;
  std::ranges::copy_if(node.inputs, std::back_inserter(ids), [](TensorId id) { return id != kNoTensor; });
  return ids;
}

void Layer::set_name(const char* name) noexcept {
  attempt("ILayer::setName", [&] {
    if (text_of(name).empty()) fail("the name is empty");
    node.name = name;
  });
}

void Layer::set_metadata(const char* text) noexcept {
  attempt("ILayer::setMetadata", [&] { metadata_ = text_of(text, "the metadata"); });
}

bool Layer::shows_input(int index) const {
  const TensorId id = node.inputs[index];
  return id != kNoTensor && (index < first_setting_input || model.tensors[id].weight_name.empty());
}

int32_t Layer::input_count() const noexcept {
  auto count = static_cast<int32_t>(node.inputs.size());
  if (!captured.empty()) return count + static_cast<int32_t>(captured.size());
  while (count > 0 && !shows_input(count - 1)) --count;
  return count;
}

nvinfer1::ITensor* Layer::input(int32_t index) const noexcept {
  if (index < 0 || index >= input_count()) return nullptr;
  if (index >= std::ssize(node.inputs)) return &model.tensors[captured[index - node.inputs.size()]];
  return shows_input(index) ? &model.tensors[node.inputs[index]] : nullptr;
}

Tensor& Layer::output_tensor(int index) const {
  if (index < 0 || index >= output_count() || node.outputs[index] == kNoTensor) fail("it has no output {}", index);
  return model.tensors[node.outputs[index]];
}

nvinfer1::ITensor* Layer::output(int32_t index) const noexcept {
  nvinfer1::ITensor* tensor = nullptr;
  attempt("ILayer::getOutput", [&] { tensor = &output_tensor(index); });
  return tensor;
}

void Layer::set_input(int32_t index, nvinfer1::ITensor& tensor) noexcept {
  attempt("ILayer::setInput", [&] {
    const TensorId id = model.own(tensor).id;
    if (index >= std::ssize(node.inputs) && index < input_count()) {
      captured[index - node.inputs.size()] = id;
      return model.changed(*this);
    }
    if (kind == nullptr && index >= 0) prepare_parsed_input(*this, index);
    const auto count = std::max<int64_t>(std::ssize(node.inputs), kind != nullptr ? kind->most_inputs : 0);
    if (index < 0 || index >= count) fail("it has no input {}", index);
    if (index >= std::ssize(node.inputs)) node.inputs.resize(index + 1, kNoTensor);
    node.inputs[index] = id;
    model.changed(*this);
  });
}

void Layer::set_precision(const nvinfer1::DataType* type) noexcept {
  attempt("ILayer::setPrecision", [&] {
    if (type != nullptr && model.is_strongly_typed()) fail("in a strongly typed network, its inputs decide that");
    asked_precision = type != nullptr ? std::optional(to_native(*type)) : std::nullopt;
  });
}

nvinfer1::DataType Layer::precision() const noexcept { return from_native(asked_precision.value_or(DType::Float32)); }

bool Layer::convert_output(std::optional<nvinfer1::DataType> type) {
  if (is_parsed || kind->output_type.empty()) return false;
  // A layer that was added with a type keeps the last one that it was given.
  if (type || type_ == nvinfer1::LayerType::kIDENTITY) change(std::string(kind->output_type), type ? *type : Value());
  return true;
}

bool Layer::has_ranged_int8() const {
  using enum nvinfer1::LayerType;
  if (is_parsed || model.is_strongly_typed() || (type_ != kIDENTITY && type_ != kCAST && type_ != kFILL)) return false;
  try {
    // An Int8 input may yet be given a range.
    const DType own = output_tensor(0).type();
    return is_float(own) || own == DType::Int8;
  } catch (const Error&) {
    return true;  // Its inputs are still to come.
  }
}

void Layer::set_output_type(int32_t index, const nvinfer1::DataType* type) noexcept {
  attempt("ILayer::setOutputType", [&] {
    output_tensor(index);
    const bool is_ranged = type != nullptr && *type == nvinfer1::DataType::kINT8 && has_ranged_int8();
    const bool converts =
        index == 0 && !is_ranged && convert_output(type != nullptr ? std::optional(*type) : std::nullopt);
    if (type == nullptr) {
      output_types.erase(index);
    } else if (converts || !model.is_strongly_typed() || to_native(*type) == output_tensor(index).type()) {
      output_types[index] = to_native(*type);
    } else {
      fail("a strongly typed network changes types only by a cast layer");
    }
  });
}

nvinfer1::DataType Layer::output_type(int32_t index) const noexcept {
  if (has_output_type(index)) return from_native(output_types.at(index));
  const nvinfer1::ITensor* tensor = output(index);
  return tensor != nullptr ? tensor->getType() : nvinfer1::DataType::kFLOAT;
}

void Layer::change(const std::string& setting, const Value& value) {
  within(setting, [&] {
    if (replace_parsed_weights(*this, setting, value) || (kind == nullptr && set_parsed(*this, setting, value))) return;
    if (is_weights(*kind, setting)) {
      weights[setting] = checked_weights(value);
    } else if (value.kind == Value::Kind::kNONE) {
      node.attributes.erase(setting);
    } else {
      const auto usual = kind->defaults.find(setting);
      node.attributes[setting] = usual != kind->defaults.end() ? like(usual->second, value) : attribute_of(value);
      if (kind->changed != nullptr) kind->changed(node.attributes, setting);
    }
  });
  model.changed(*this);
}

bool Layer::set(const char* setting, const Value& value) noexcept {
  return attempt("ILayer's setter", [&] { change(std::string(text_of(setting)), value); });
}

Value Layer::get(const char* setting) const noexcept {
  Value value;
  attempt("ILayer's getter", [&] {
    const std::string key(text_of(setting));
    if (const Tensor* constant = parsed_weights(*this, key)) {
      value = weights_of(*constant);
    } else if (kind == nullptr) {
      value = within(key, [&] { return get_parsed(*this, key); });
    } else if (is_weights(*kind, key)) {
      value = weights.contains(key) ? weights.at(key) : nvinfer1::Weights{};
    } else if (const auto found = node.attributes.find(key); found != node.attributes.end()) {
      value = value_of(found->second);
    } else if (kind->complete != nullptr) {
      // A default that follows the input's rank, which was not known when the layer was added.
      worked_out = node.attributes;
      kind->complete(worked_out, [&] { return rank_of_first_input(*this); });
      if (worked_out.contains(key)) value = value_of(worked_out.at(key));
    }
  });
  return value;
}

}  // namespace trivet::tensorrt
