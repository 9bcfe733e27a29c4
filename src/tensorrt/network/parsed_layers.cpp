#include "tensorrt/network/parsed_layers.h"

#include <algorithm>

#include "base/dtype.h"
#include "tensorrt/conversions.h"
#include "tensorrt/network/node_settings.h"

namespace trivet::tensorrt {
namespace {

using layers::Attributes;
using nvinfer1::WeightsRole;

void become_layer(Layer& layer) {
  auto [settings, kind, inputs] = settings_of(layer);
  if (kind == nullptr || kind->outputs != layer.output_count()) {
    fail(
        "it was parsed from ONNX's {}, and no layer does just what this node does, so it cannot be changed. Add layers "
        "in its place, and connect them with setInput.",
        layer.node.kind);
  }
  settings.merge(Attributes(kind->defaults));
  network::Node& node = layer.node;
  node.attributes = std::move(settings);
  node.inputs.resize(std::min(node.inputs.size(), inputs));
  node.kind = formatted("{}{}", layers::kPrefix, kind->name);
  node.expander = layers::find_expander(node.kind);
  layer.kind = kind;
  layer.model.changed(layer);
}

bool is_filter(const Layer& layer) {
  return layer.is_parsed &&
         (layer.type() == nvinfer1::LayerType::kCONVOLUTION || layer.type() == nvinfer1::LayerType::kDECONVOLUTION);
}

int weights_input(const Layer& layer, std::string_view setting) {
  if (!is_filter(layer)) return -1;
  return setting == "kernel" ? 1 : setting == "bias" ? 2 : -1;
}

bool is_same(const network::Attribute& own, const Value& given) {
  if (const auto* list = std::get_if<Dims>(&own)) {
    return given.kind == Value::Kind::kINTEGERS && *list == std::get<Dims>(attribute_of(given));
  }
  if (const auto* real = std::get_if<float>(&own)) {
    return given.kind == Value::Kind::kREAL && *real == static_cast<float>(given.real);
  }
  const auto* integer = std::get_if<int64_t>(&own);
  return integer != nullptr && given.kind == Value::Kind::kINTEGER && *integer == given.integer;
}

void set_constant(Layer& layer, const std::string& setting, const Value& value) {
  Tensor& constant = layer.model.tensors[layer.node.outputs.at(0)];
  if (setting == "weights") {
    const nvinfer1::Weights weights = checked_weights(value);
    Bytes& data = constant.record.data.value();
    // Under its old name, a refit from the file would undo this.
    if (weights.values != data.data()) constant.weight_name = layer.node.name + " CONSTANT";
    constant.record.type = to_native(weights.type);
    layer.model.replaced_constants.push_back(std::exchange(data, bytes_of(weights)));
  } else if (setting == "shape" && value.kind == Value::Kind::kINTEGERS) {
    const Dims sizes = std::get<Dims>(attribute_of(value));
    if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; })) fail("a constant's sizes are fixed");
    constant.record.shape.emplace();
    for (const int64_t size : sizes) constant.record.shape->push_back({size});
  } else {
    fail("a constant has no such setting");
  }
}

}  // namespace

std::optional<WeightsRole> parsed_role(const Layer& layer, int input) {
  if (!is_filter(layer) || input < 1 || input > 2) return std::nullopt;
  return input == 1 ? WeightsRole::kKERNEL : WeightsRole::kBIAS;
}

nvinfer1::Weights weights_of(const Tensor& constant) {
  const DType type = *constant.record.type;
  if (bits_of(type) == 4) fail("parsed weights of 4 bits cannot be read");
  const Bytes& data = *constant.record.data;
  return {from_native(type), data.data(), static_cast<int64_t>(data.size()) / size_of(type)};
}

const Tensor* parsed_weights(const Layer& layer, std::string_view setting) {
  const int input = weights_input(layer, setting);
  if (input < 1 || input >= std::ssize(layer.node.inputs) || layer.node.inputs[input] == kNoTensor) return nullptr;
  const Tensor& tensor = layer.model.tensors[layer.node.inputs[input]];
  return tensor.weight_name.empty() ? nullptr : &tensor;
}

bool replace_parsed_weights(Layer& layer, std::string_view setting, const Value& value) {
  const Tensor* old = parsed_weights(layer, setting);
  if (old == nullptr) return false;
  const nvinfer1::Weights weights = checked_weights(value);
  const int input = weights_input(layer, setting);
  if (to_native(weights.type) != old->record.type || weights.count != weights_of(*old).count) {
    if (layer.kind == nullptr) become_layer(layer);
    layer.node.inputs[input] = kNoTensor;
    return false;
  }
  network::Tensor record = old->record;
  record.data = bytes_of(weights);
  Tensor& fresh = layer.model.add_tensor(std::move(record));
  fresh.weight_name = layer.node.name + (input == 1 ? " KERNEL" : " BIAS");
  layer.node.inputs[input] = fresh.id;
  return true;
}

Value get_parsed(const Layer& layer, const std::string& setting) {
  if (weights_input(layer, setting) > 0) return nvinfer1::Weights{};
  Attributes settings;
  if (layer.node.kind == "Constant") {
    const Tensor& constant = layer.model.tensors[layer.node.outputs.at(0)];
    if (setting == "weights") return weights_of(constant);
    Dims sizes;
    for (const network::Axis& axis : constant.record.shape.value()) sizes.push_back(axis.size);
    settings["shape"] = sizes;
  } else {
    settings = settings_of(layer).settings;
  }
  const auto found = settings.find(setting);
  if (found == settings.end()) {
    // These are optional in a layer too.
    if (setting == "reshape_dims" || setting == "scales" || setting == "shape" || setting == "block_shape") return {};
    if (layer.type() == nvinfer1::LayerType::kSLICE && setting == "axes") return {};
    fail("it was parsed from ONNX's {}, which has no such setting", layer.node.kind);
  }
  // Weights that were handed out must stay where they are.
  const bool is_weights = std::holds_alternative<network::Array>(found->second);
  if (!is_weights || !layer.worked_out.contains(setting)) layer.worked_out[setting] = found->second;
  const network::Attribute& kept = layer.worked_out[setting];
  if (!is_weights) return value_of(kept);
  const Bytes& floats = std::get<network::Array>(kept).data;
  return nvinfer1::Weights{nvinfer1::DataType::kFLOAT, floats.data(), static_cast<int64_t>(floats.size() / 4)};
}

bool set_parsed(Layer& layer, const std::string& setting, const Value& value) {
  if (layer.node.kind == "Constant") {
    set_constant(layer, setting, value);
    return true;
  }
  const Attributes settings = settings_of(layer).settings;
  const bool is_one_of_two_sides = setting == "padding_nd";
  if (settings.contains(setting) && !is_one_of_two_sides && is_same(settings.at(setting), value)) return true;
  become_layer(layer);
  return false;
}

void prepare_parsed_input(Layer& layer, int index) {
  const bool is_setting = index >= layer.first_setting_input && !is_filter(layer) && layer.node.kind != "Reshape";
  if (is_setting || index >= std::ssize(layer.node.inputs)) become_layer(layer);
}

}  // namespace trivet::tensorrt
