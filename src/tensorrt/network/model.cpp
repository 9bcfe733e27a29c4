#include "tensorrt/network/model.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "base/dtype.h"
#include "tensorrt/conversions.h"
#include "tensorrt/network/records.h"
#include "tensorrt/network/shapes.h"

namespace trivet::tensorrt {
namespace {

// The program may not have revealed an implicit batch yet. If a tensor makes more sense with one, it is shown so.
bool is_shown_with_implicit_batch(const Tensor& tensor) {
  Model& model = tensor.model;
  if (model.has_implicit_batch()) return true;
  return model.may_have_implicit_batch() && model.parsed.source.empty() &&
         (model.seems_to_lack_batch() || model.shapes(false).failure(tensor)) && !model.shapes(true).failure(tensor);
}

void check_is_input(const Tensor& tensor) {
  if (!tensor.is_input) fail(R"("{}" is not an input of the network; its layer decides that)", tensor.record.name);
}

// Whether a dequantize layer reads these very elements, however they are moved about first.
bool is_dequantized(const Tensor& input) {
  using enum nvinfer1::LayerType;
  const Model& model = input.model;
  std::vector<TensorId> pending;
  for (const Layer& layer : model.layers) {
    if (layer.type() == kDEQUANTIZE && !layer.node.inputs.empty()) pending.push_back(layer.node.inputs[0]);
  }
  std::set<TensorId> seen;
  while (!pending.empty()) {
    const TensorId id = pending.back();
    pending.pop_back();
    if (id == kNoTensor || !seen.insert(id).second) continue;
    const Layer* const producer = model.tensors[id].producer;
    if (producer == nullptr || std::set{kQUANTIZE, kDYNAMIC_QUANTIZE, kSHAPE}.contains(producer->type())) continue;
    std::ranges::copy(producer->reads(), std::back_inserter(pending));
  }
  return seen.contains(input.id);
}

}  // namespace

Model::Model(const Reporter& maker, uint32_t creation_flags, std::function<bool()> has_implicit_batch)
    : reporter(maker), flags(creation_flags), has_implicit_batch_(std::move(has_implicit_batch)) {}

Model::~Model() = default;

bool Model::is_strongly_typed() const {
  return (flags >> static_cast<int>(nvinfer1::NetworkDefinitionCreationFlag::kSTRONGLY_TYPED) & 1U) != 0;
}

bool Model::seems_to_lack_batch() const {
  if (!has_unsettled_shapes() || !parsed.source.empty()) return false;
  size_t rank = 0;
  for (const TensorId id : inputs) {
    const std::vector<network::Axis> axes = tensors[id].axes(false);
    if (std::ranges::count(axes, -1, &network::Axis::size) > 0) return false;
    rank = std::max(rank, axes.size());
  }
  return rank == 3;
}

Tensor& Model::own(nvinfer1::ITensor& tensor) {
  auto* ours = dynamic_cast<Tensor*>(&tensor);
  if (ours == nullptr || &ours->model != this) fail(R"(tensor "{}" belongs to another network)", tensor.getName());
  return *ours;
}

Tensor& Model::add_tensor(network::Tensor record) {
  return tensors.emplace_back(*this, static_cast<TensorId>(tensors.size()), std::move(record));
}

Layer& Model::add_layer(const layers::Kind& kind, std::span<nvinfer1::ITensor* const> given,
                        std::span<const nvinfer1::detail::Setting> settings, std::optional<int> output_count) {
  network::Node node{.kind = formatted("{}{}", layers::kPrefix, kind.name),
                     .name = formatted("(Unnamed Layer* {}) [{}]", layers.size(), kind.name),
                     .attributes = kind.defaults};
  node.expander = layers::find_expander(node.kind);
  for (nvinfer1::ITensor* input : given) node.inputs.push_back(input != nullptr ? own(*input).id : kNoTensor);

  Layer& layer = layers.emplace_back(*this, static_cast<int>(layers.size()), kind.object);
  layer.kind = &kind;
  layer.node = std::move(node);
  const auto rank = [&] {
    if (given.empty() || given[0] == nullptr || has_unsettled_shapes()) return -1;
    const Tensor& first = own(*given[0]);
    return shapes(is_shown_with_implicit_batch(first)).failure(first) ? -1 : static_cast<int>(first.shape().size());
  };
  try {
    for (const auto& [setting, value] : settings) layer.change(std::string(text_of(setting)), value);
    if (kind.complete != nullptr) kind.complete(layer.node.attributes, rank);
  } catch (...) {
    layers.pop_back();
    throw;
  }
  for (int i = 0; i < output_count.value_or(kind.outputs); ++i) {
    Tensor& output = add_tensor({layer.node.name + (i == 0 ? "_output" : formatted("_output_{}", i))});
    output.producer = &layer;
    layer.node.outputs.push_back(output.id);
  }
  return layer;
}

Shapes& Model::shapes(bool implicit_batch) {
  std::unique_ptr<Shapes>& known = shapes_[implicit_batch ? 1 : 0];
  if (!known) known = std::make_unique<Shapes>(*this, implicit_batch);
  return *known;
}

void Model::changed(const Layer& layer) {
  for (const std::unique_ptr<Shapes>& known : shapes_) {
    if (known) known->forget(layer.node.outputs);
  }
}

void Model::changed(const Tensor& input) {
  for (const std::unique_ptr<Shapes>& known : shapes_) {
    if (known) known->forget({input.id});
  }
}

std::vector<network::Axis> Tensor::axes(bool implicit_batch) const {
  if (!record.shape) fail(R"(input "{}" has no dimensions in the model; set them)", record.name);
  std::vector<network::Axis> all = *record.shape;
  if (!implicit_batch) return all;
  if (declares_batch && all.empty()) fail(R"(input "{}" is a scalar, so it has no batch to leave out)", record.name);
  if (!declares_batch) all.emplace(all.begin());
  all[0] = is_broadcast ? network::Axis{1} : network::Axis{-1, kImplicitBatchAxis};
  return all;
}

Dims Tensor::shape() const {
  const bool implicit_batch = is_shown_with_implicit_batch(*this);
  const graph::Value value = model.shapes(implicit_batch).value(*this);
  Dims sizes;
  for (const Dim& size : value->shape) sizes.push_back(size.is_constant() ? size.value() : -1);
  const bool is_parsed_constant = value->constant && producer != nullptr && producer->is_parsed;
  if (implicit_batch && !is_parsed_constant && !sizes.empty()) sizes.erase(sizes.begin());
  return sizes;
}

DType Tensor::type() const {
  return record.type ? *record.type : model.shapes(is_shown_with_implicit_batch(*this)).value(*this)->type;
}

std::optional<DType> Tensor::held_type() const {
  if (port_type || producer == nullptr || !producer->has_output_type(0)) return port_type;
  const bool is_ranged = producer->output_types.at(0) == DType::Int8 && producer->has_ranged_int8();
  return is_ranged ? std::optional(DType::Int8) : std::nullopt;
}

void Tensor::set_shape(const nvinfer1::Dims& dimensions) {
  const Dims sizes = to_native(dimensions);
  std::vector<network::Axis> shape;
  for (const int64_t size : sizes) {
    if (size < -1) fail("the dimensions are {}, but each must be a size, or -1 for a dynamic one", to_string(sizes));
    const bool keeps_name = size == -1 && record.shape && record.shape->size() == sizes.size();
    shape.push_back({size, keeps_name ? (*record.shape)[shape.size()].name : ""});
  }
  // A parsed input keeps its batch if it is given as many dimensions as the file has.
  declares_batch = declares_batch && record.shape && record.shape->size() == shape.size();
  record.shape = std::move(shape);
  model.changed(*this);
}

size_t Tensor::declared_axis(int32_t index) const {
  check_is_input(*this);
  const size_t axis = static_cast<size_t>(index) + (declares_batch && model.has_implicit_batch() ? 1 : 0);
  if (index < 0 || !record.shape || axis >= record.shape->size()) {
    fail(R"(input "{}" has no dimension {})", record.name, index);
  }
  return axis;
}

void Tensor::setName(const char* name) noexcept {
  model.reporter.attempt("ITensor::setName", [&] {
    if (text_of(name).empty()) fail("the name is empty");
    record.name = name;
  });
}

void Tensor::setDimensions(const nvinfer1::Dims& dimensions) noexcept {
  model.reporter.attempt("ITensor::setDimensions", [&] {
    check_is_input(*this);
    set_shape(dimensions);
  });
}

nvinfer1::Dims Tensor::getDimensions() const noexcept {
  return model.reporter.attempt("ITensor::getDimensions", kNoDims, [&] { return from_native(shape()); });
}

void Tensor::setDimensionName(int32_t index, const char* name) noexcept {
  model.reporter.attempt("ITensor::setDimensionName", [&] {
    const size_t axis = declared_axis(index);
    (*record.shape)[axis].name = name != nullptr ? name : "";
    model.changed(*this);
  });
}

const char* Tensor::getDimensionName(int32_t index) const noexcept {
  if (!is_input) return nullptr;
  return model.reporter.attempt("ITensor::getDimensionName", nullptr, [&]() -> const char* {
    const size_t axis = declared_axis(index);
    const std::string& name = (*record.shape)[axis].name;
    return name.empty() ? nullptr : name.c_str();
  });
}

void Tensor::setType(nvinfer1::DataType type) noexcept {
  model.reporter.attempt("ITensor::setType", [&] {
    const DType wanted = to_native(type);
    if (is_input) {
      // The builder converts at the port if it can, so that the layers keep the types that their weights have.
      const bool converts = !model.is_strongly_typed() && record.type && port_converts(*record.type, wanted);
      port_type = converts ? std::optional(wanted) : std::nullopt;
      if (!converts) record.type = wanted;
      model.changed(*this);
    } else if (model.is_strongly_typed()) {
      if (wanted != this->type()) {
        fail(R"("{}" is {}, and a strongly typed network changes types only by a cast layer)", record.name,
             name_of(this->type()));
      }
    } else {
      port_type = wanted;
      if (wanted == DType::Int8 || producer == nullptr || producer->node.outputs[0] != id) return;
      // A conversion that was asked of the layer stands, and the port's comes after it.
      if (producer->type() != nvinfer1::LayerType::kCAST && !producer->has_output_type(0))
        producer->convert_output(type);
    }
  });
}

nvinfer1::DataType Tensor::getType() const noexcept {
  return model.reporter.attempt("ITensor::getType", nvinfer1::DataType::kFLOAT, [&] {
    const std::optional<DType> chosen = held_type();
    const DType held = chosen ? *chosen : type();
    return from_native(held == DType::Float64 ? DType::Float32 : held);
  });
}

void Tensor::setAllowedFormats(nvinfer1::TensorFormats allowed) noexcept {
  model.reporter.attempt("ITensor::setAllowedFormats", [&] {
    chosen_format(allowed);
    formats = allowed;
  });
}

void Tensor::setLocation(nvinfer1::TensorLocation location) noexcept {
  model.reporter.attempt("ITensor::setLocation", [&] {
    if (location != nvinfer1::TensorLocation::kDEVICE && location != getLocation()) {
      fail(R"("{}" cannot be on the host: only inputs that are shape tensors are)", record.name);
    }
  });
}

nvinfer1::TensorLocation Tensor::getLocation() const noexcept {
  return is_input && isShapeTensor() ? nvinfer1::TensorLocation::kHOST : nvinfer1::TensorLocation::kDEVICE;
}

void Tensor::setBroadcastAcrossBatch(bool broadcast) noexcept {
  model.reporter.attempt("ITensor::setBroadcastAcrossBatch", [&] {
    if (broadcast == is_broadcast) return;
    check_is_input(*this);
    if (!model.may_have_implicit_batch()) fail("the network has no implicit batch");
    is_broadcast = broadcast;
    model.changed(*this);
  });
}

bool Tensor::setDynamicRange(float min, float max) noexcept {
  return model.reporter.attempt("ITensor::setDynamicRange", [&] {
    if (!std::isfinite(min) || !std::isfinite(max) || min > max) {
      fail(R"(the range of "{}" is from {} to {}, but must be finite and in order)", record.name, min, max);
    }
    if (model.is_strongly_typed()) fail("a strongly typed network takes no ranges; add quantize and dequantize layers");
    range = {min, max};
    settle_int8_input();
  });
}

void Tensor::settle_int8_input() {
  if (!is_input || (port_type ? port_type : record.type) != DType::Int8) return;
  const bool holds_levels = is_dequantized(*this);
  if (holds_levels == (record.type == DType::Int8)) return;
  record.type = holds_levels ? DType::Int8 : DType::Float32;
  port_type = DType::Int8;
  model.changed(*this);
}

float Tensor::getDynamicRangeMin() const noexcept {
  return range ? range->first : std::numeric_limits<float>::quiet_NaN();
}

float Tensor::getDynamicRangeMax() const noexcept {
  return range ? range->second : std::numeric_limits<float>::quiet_NaN();
}

bool Tensor::isShapeTensor() const noexcept {
  if (record.type && is_float(*record.type)) return false;
  return model.reporter.attempt("ITensor::isShapeTensor", false,
                                [&] { return model.shapes(model.has_implicit_batch()).is_shape_tensor(*this); });
}

bool Tensor::isExecutionTensor() const noexcept { return is_output || !isShapeTensor(); }

}  // namespace trivet::tensorrt
