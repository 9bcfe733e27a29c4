#include "tensorrt/network/records.h"

#include <algorithm>
#include <numeric>

#include "api/network.h"
#include "base/dtype.h"
#include "graph/known_values.h"
#include "layers/batch.h"
#include "onnx/topics.h"
#include "tensorrt/conversions.h"
#include "tensorrt/network/parsed_layers.h"
#include "tensorrt/network/shapes.h"

namespace trivet::tensorrt {
namespace {

constexpr std::string_view kRoles[] = {"KERNEL", "BIAS", "SHIFT", "SCALE", "CONSTANT", "ANY"};

network::Tensor vector_of(DType type, int64_t count, Bytes data) {
  return {.type = type, .shape = std::vector<network::Axis>{{count}}, .data = std::move(data)};
}

std::optional<Precision> precision_of(DType type, const BuildOptions& options) {
  const bool is_exact = options.precision == Precision::FP32 || options.fallback == Precision::FP32;
  switch (type) {
    case DType::Float32: return is_exact ? Precision::FP32 : Precision::TF32;
    case DType::Float16: return Precision::FP16;
    case DType::BFloat16: return Precision::BF16;
    case DType::Int8: return Precision::INT8;
    case DType::Float8E4M3FN: return Precision::FP8;
    default: return std::nullopt;  // Integers are computed exactly, whatever their width.
  }
}

Dims sizes_of(const std::vector<network::Axis>& shape) {
  Dims sizes;
  for (const network::Axis& axis : shape) sizes.push_back(axis.size);
  return sizes;
}

void add_onnx_node(network::Network& network, const char* kind, std::string name,
                   std::map<std::string, network::Attribute> attributes, std::vector<TensorId> inputs,
                   TensorId output) {
  constexpr int kOpset = 21;
  network.nodes.push_back({.kind = kind,
                           .version = kOpset,
                           .name = std::move(name),
                           .attributes = std::move(attributes),
                           .inputs = std::move(inputs),
                           .outputs = {output},
                           .expander = onnx::find_operator(kind)->expander});
}

void add_cast(network::Network& network, TensorId from, TensorId to, DType type) {
  add_onnx_node(network, "Cast", "cast to " + network.tensors[to].name, {{"to", static_cast<int64_t>(type)}}, {from},
                to);
}

// The shape that the file was exported with, if the batch is its one open size.
std::optional<Dims> at_batch(const Shape& shape, int64_t batch) {
  std::vector<int> symbols;
  for (const Dim& size : shape) size.list_symbols(symbols);
  if (batch < 1 || std::ranges::min(symbols) != std::ranges::max(symbols)) return std::nullopt;
  return evaluate(shape, std::vector<int64_t>(symbols[0] + 1, batch));
}

// Gives the target's -1 the size that it has for this input, if there is one.
void fill_open_size(Dims& target, const Dims& from) {
  int64_t rest = std::reduce(from.begin(), from.end(), int64_t{1}, std::multiplies());
  for (size_t axis = 0; axis < target.size(); ++axis) {
    const int64_t size = target[axis] == 0 && axis < from.size() ? from[axis] : target[axis];
    if (size == -1) continue;
    if (size <= 0 || rest % size != 0) return;
    rest /= size;
  }
  std::ranges::replace(target, -1, rest);
}

// One input or output. What the builder cannot convert, a node does.
void add_port(Records& records, const Tensor& tensor, bool is_input, BuildOptions& options) {
  network::Network& network = records.network;
  const std::string& name = tensor.record.name;
  const DType own = is_input ? tensor.record.type.value_or(DType::Float32)
                             : records.model.shapes(records.implicit_batch).value(tensor)->type;
  const DType held = tensor.held_type().value_or(own == DType::Float64 ? DType::Float32 : own);
  const bool converts = !options.strongly_typed && port_converts(own, held);
  TensorId port = records.id_of(tensor.id);
  if (is_input) network.tensors[port].shape = tensor.axes(records.implicit_batch);
  if ((own != held && !converts) || tensor.record.data) {
    const TensorId inner = port;
    network.tensors.push_back({name, held, network.tensors[inner].shape});
    port = static_cast<TensorId>(network.tensors.size()) - 1;
    if (!tensor.record.data) network.tensors[inner].name += formatted(" as {}", name_of(own));
    is_input ? add_cast(network, port, inner, own) : add_cast(network, inner, port, held);
  }
  (is_input ? network.inputs : network.outputs).push_back(port);

  IoFormat format{.format = chosen_format(tensor.formats)};
  if (own != held && converts) format.type = held;
  if (format.type || format.format != TensorFormat::Linear) {
    (is_input ? options.input_formats : options.output_formats)[name] = format;
  }
}

void add_requests(Records& records, const Layer& layer, BuildOptions& options) {
  const std::string& name = records.name_of(layer);
  if (const auto precision = layer.asked_precision ? precision_of(*layer.asked_precision, options) : std::nullopt) {
    options.layer_precisions[name] = *precision;
  }
  if (layer.output_types.empty() || options.strongly_typed) return;
  Shapes& shapes = records.model.shapes(records.implicit_batch);
  std::vector<DType>& types = options.layer_output_types[name];
  for (const TensorId id : layer.node.outputs) {
    const auto asked = layer.output_types.find(static_cast<int>(types.size()));
    const bool is_valid = id != kNoTensor && shapes.failure(records.model.tensors[id]) == nullptr;
    const DType own = is_valid ? shapes.value(records.model.tensors[id])->type : DType::Float32;
    types.push_back(asked != layer.output_types.end() ? asked->second : own);
  }
}

// The caller sizes its buffers as if axis 0 were the batch.
void check_follows_batch(const Tensor& output) {
  if (output.producer == nullptr || !output.producer->is_parsed) return;
  const Shape shape = output.model.shapes(true).value(output)->shape;
  if (!shape.empty() && !shape[0].is_constant()) return;
  fail(R"(output "{}" has the shape {}, which does not start with the implicit batch. Use an explicit batch.)",
       output.record.name, to_string(shape));
}

void check_ports(const Model& model) {
  if (!model.parse_failure.empty()) fail("the network is not whole, as parsing failed: {}", model.parse_failure);
  if (model.outputs.empty()) fail("the network has no outputs; mark a tensor as one");
  std::map<std::string_view, TensorId> names;
  for (const std::vector<TensorId>* ports : {&model.inputs, &model.outputs}) {
    for (const TensorId id : *ports) {
      const std::string& name = model.tensors[id].record.name;
      if (names.try_emplace(name, id).first->second != id) fail(R"(two inputs or outputs are named "{}")", name);
    }
  }
}

}  // namespace

std::string UniqueNames::claim(const std::string& wanted) {
  int& claims = claims_[wanted];
  if (claims++ == 0) return wanted;
  for (;; ++claims) {
    std::string name = formatted("{}_{}", wanted, claims - 1);
    if (claims_.try_emplace(name, 1).second) return name;
  }
}

Records::Records(Model& source, bool has_implicit_batch, Purpose purpose)
    : model(source), implicit_batch(has_implicit_batch), purpose_(purpose) {
  if (purpose != Purpose::Build) return;
  for (const Layer& layer : model.layers) node_names_.reserve(layer.node.name);
  for (const Tensor& tensor : model.tensors) {
    tensor.record.data ? weight_names_.reserve(tensor.weight_name) : tensor_names_.reserve(tensor.record.name);
  }
  for (const auto& [key, name] : model.weight_names) weight_names_.reserve(name);
}

TensorId Records::add_tensor(network::Tensor tensor) {
  if (purpose_ == Purpose::Build) tensor.name = (tensor.data ? weight_names_ : tensor_names_).claim(tensor.name);
  network.tensors.push_back(std::move(tensor));
  return static_cast<TensorId>(network.tensors.size()) - 1;
}

TensorId Records::add_constant(network::Tensor constant, const Model::WeightsKey& key, const std::string& usual_name) {
  const auto named = model.weight_names.find(key);
  const bool is_named = named != model.weight_names.end();
  // Only weights that were named are shared, as the others are refitted layer by layer.
  if (is_named && named_.contains(key)) return add_reshaped(named_[key], constant.shape.value());
  constant.name = is_named ? named->second : usual_name;
  if (purpose_ == Purpose::Build && !constant.data->owner()) constant.data = Bytes::copy_of(constant.data->span());
  const TensorId id = add_tensor(std::move(constant));
  if (is_named && purpose_ == Purpose::Build) named_[key] = id;
  return id;
}

// A parsed node takes weights in their shape, and a layer takes them flat.
TensorId Records::add_reshaped(TensorId constant, const std::vector<network::Axis>& shape) {
  const Dims sizes = sizes_of(shape);
  if (sizes == sizes_of(network.tensors[constant].shape.value())) return constant;
  const std::string name = formatted("{} as {}", network.tensors[constant].name, to_string(sizes));
  const TensorId target = add_sizes(sizes, name), reshaped = add_tensor({name});
  add_onnx_node(network, "Reshape", node_names_.claim(name), {}, {constant, target}, reshaped);
  reshaped_from_[reshaped] = constant;
  return reshaped;
}

TensorId Records::add_sizes(const Dims& sizes, const std::string& user) {
  const Bytes data = Bytes::copy_of(std::as_bytes(std::span(sizes)));
  return add_constant(vector_of(DType::Int64, std::ssize(sizes), data), {}, user + " target");
}

void Records::note_use(TensorId tensor, const std::string& layer, nvinfer1::WeightsRole role) {
  if (const auto source = reshaped_from_.find(tensor); source != reshaped_from_.end()) tensor = source->second;
  if (network.tensors[tensor].data) weights.push_back({network.tensors[tensor].name, layer, role});
}

TensorId Records::id_of(TensorId tensor) {
  if (tensor == kNoTensor) return kNoTensor;
  if (const auto found = ids_.find(tensor); found != ids_.end()) return found->second;
  const Tensor& own = model.tensors[tensor];
  if (!own.record.data) return ids_[tensor] = add_tensor(own.record);
  const Dims sizes = sizes_of(own.record.shape.value());
  const int64_t count = std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
  return ids_[tensor] =
             add_constant(own.record, {own.record.data->data(), count, own.record.type.value()}, own.weight_name);
}

const std::string& Records::name_of(const Layer& layer) {
  const auto [entry, is_new] = layer_names.try_emplace(layer.position);
  if (is_new) entry->second = node_names_.claim(layer.node.name);
  return entry->second;
}

network::Node Records::translated(network::Node node, const Redirections& in_node, const Redirections& in_bodies) {
  const auto translate = [&](std::vector<TensorId>& ids, const Redirections& redirections) {
    for (TensorId& id : ids) id = id_of(redirections.contains(id) ? redirections.at(id) : id);
  };
  translate(node.inputs, in_node);
  translate(node.outputs, {});
  for (auto& [name, attribute] : node.attributes) {
    auto* id = std::get_if<network::BodyId>(&attribute);
    if (id == nullptr) continue;
    network::Body body = model.parsed.bodies[id->index];
    translate(body.inputs, {});
    translate(body.outputs, in_bodies);
    for (network::Node& inner : body.nodes) inner = translated(std::move(inner), in_bodies, in_bodies);
    id->index = static_cast<int>(network.bodies.size());
    network.bodies.push_back(std::move(body));
  }
  return node;
}

void Records::add_weights(const Layer& layer, network::Node& node) {
  for (const layers::WeightsSlot& slot : layer.kind->weights) {
    const auto found = layer.weights.find(slot.setting);
    if (found == layer.weights.end()) continue;
    const nvinfer1::Weights& given = found->second;
    node.attributes[formatted("{}.type", slot.setting)] = static_cast<int64_t>(given.type);
    if (given.count == 0) continue;
    if (slot.input >= std::ssize(node.inputs)) node.inputs.resize(slot.input + 1, kNoTensor);
    if (node.inputs[slot.input] != kNoTensor) {
      fail("its {} is given both as weights and as input {}; leave the weights empty", slot.setting, slot.input);
    }
    const DType type = to_native(given.type);
    node.inputs[slot.input] =
        add_constant(vector_of(type, given.count, bytes_of(given)), {given.values, given.count, type},
                     formatted("{} {}", node.name, kRoles[static_cast<int>(slot.role)]));
    note_use(node.inputs[slot.input], node.name, slot.role);
  }
}

// A model that was exported for one batch has that number in its Reshapes' targets.
void Records::free_batch_of_reshape(const Layer& layer, network::Node& node) {
  if (node.inputs.size() != 2 || std::ranges::count(node.inputs, kNoTensor) != 0) return;
  Shapes& shapes = model.shapes(true);
  const Shape from = shapes.value(model.tensors[layer.node.inputs[0]])->shape;
  const auto target = graph::known_sizes(shapes.value(model.tensors[layer.node.inputs[1]]));
  if (from.empty() || from[0].is_constant() || !target || target->empty() || !is_static(*target)) return;
  Dims sizes = evaluate(*target, {});
  if (sizes[0] <= 0) return;
  // Axis 0 may hold more than the batch, as it does for [4, -1] at a batch of 1.
  const std::optional<Dims> exported = at_batch(from, model.exported_batch);
  if (exported && exported->front() != sizes[0]) fill_open_size(sizes, *exported);
  sizes[0] = std::ranges::count(sizes, -1) == 0 ? -1 : 0;
  node.attributes.erase("allowzero");
  node.inputs[1] = add_sizes(sizes, node.name);
}

network::Node Records::node_of(const Layer& layer) {
  Redirections in_bodies;
  for (size_t i = 0; i < layer.captured.size(); ++i) in_bodies[layer.named_in_bodies[i]] = layer.captured[i];
  network::Node node = translated(layer.node, {}, in_bodies);
  node.name = name_of(layer);
  if (layer.kind != nullptr) add_weights(layer, node);
  if (!layer.is_parsed) {
    if (implicit_batch) node.attributes[layers::kImplicitBatch] = 1;
    return node;
  }
  if (implicit_batch && node.kind == "Reshape") free_batch_of_reshape(layer, node);
  for (size_t i = 0; i < layer.node.inputs.size(); ++i) {
    if (layer.node.inputs[i] == kNoTensor) continue;
    if (const std::optional<nvinfer1::WeightsRole> role = parsed_role(layer, static_cast<int>(i))) {
      note_use(node.inputs[i], node.name, *role);
    } else if (const Layer* constant = model.tensors[layer.node.inputs[i]].producer) {
      note_use(node.inputs[i], constant->node.name, nvinfer1::WeightsRole::kCONSTANT);
    }
  }
  return node;
}

bool port_converts(DType model, DType port) {
  const auto is_wide_float = [](DType type) { return is_float(type) && bits_of(type) >= 16; };
  const auto is_index = [](DType type) { return type == DType::Int32 || type == DType::Int64; };
  return is_wide_float(model) ? is_wide_float(port) || port == DType::Int8 : is_index(model) && is_index(port);
}

TensorFormat chosen_format(nvinfer1::TensorFormats allowed) {
  using Theirs = nvinfer1::TensorFormat;
  for (int bit = 0; bit < nvinfer1::EnumMax<Theirs>(); ++bit) {
    const auto format = static_cast<Theirs>(bit);
    if ((allowed >> bit & 1U) == 0 || format == Theirs::kDLA_LINEAR || format == Theirs::kDLA_HWC4) continue;
    // The native formats are in the same order, without the DLA's two.
    return static_cast<TensorFormat>(format > Theirs::kDLA_HWC4 ? bit - 2 : bit);
  }
  fail("the formats {:#x} allow none that Trivet has: it has all but the DLA's", allowed);
}

DefinedNetwork define(const nvinfer1::INetworkDefinition& network, bool implicit_batch, bool calibrates,
                      BuildOptions& options) {
  Model& model = *model_of(network);
  check_ports(model);
  // A file's Int8 inputs are whole numbers, which a calibrator gives as they are.
  const bool ranges_int8 = calibrates && model.parsed.source.empty() && !model.is_strongly_typed();
  for (const TensorId id : model.inputs) {
    if (model.tensors[id].range || ranges_int8) model.tensors[id].settle_int8_input();
  }
  if (model.seems_to_lack_batch()) {
    model.reporter.log(Severity::Warning,
                       "The batch is explicit, so plugins of the older kinds take axis 0 for it. If the network was "
                       "written for an implicit batch, call setMaxBatchSize first.");
  }
  for (const TensorId id : model.outputs) {
    if (implicit_batch) check_follows_batch(model.tensors[id]);
  }
  options.strongly_typed = model.is_strongly_typed();
  Records records(model, implicit_batch, Records::Purpose::Build);
  for (const TensorId id : model.inputs) records.id_of(id);
  for (const TensorId id : model.outputs) records.id_of(id);
  write_layers(records, model.outputs);
  for (const TensorId id : model.inputs) add_port(records, model.tensors[id], true, options);
  for (const TensorId id : model.outputs) add_port(records, model.tensors[id], false, options);

  DefinedNetwork defined{.marked_refittable = model.marked_refittable, .is_parsed = !model.parsed.source.empty()};
  for (const auto& [position, name] : records.layer_names) {
    const Layer& layer = model.layers[position];
    add_requests(records, layer, options);
    if (*layer.metadata() != '\0') defined.metadata[name] = layer.metadata();
  }
  for (const Tensor& tensor : model.tensors) {
    if (!tensor.range || !records.has(tensor.id) || tensor.record.data) continue;
    const std::string& name = records.network.tensors[records.id_of(tensor.id)].name;
    options.tensor_ranges[name] = std::max(std::abs(tensor.range->first), std::abs(tensor.range->second));
  }
  std::set<std::tuple<std::string, std::string, nvinfer1::WeightsRole>> listed;
  std::ranges::copy_if(records.weights, std::back_inserter(defined.weights),
                       [&](const WeightsUse& use) { return listed.emplace(use.name, use.layer, use.role).second; });

  records.network.source = model.parsed.source.empty() ? formatted(R"(network "{}")", model.name) : model.parsed.source;
  records.network.constants = model.parsed.constants;
  records.network.fingerprints = model.parsed.fingerprints;
  defined.network = Internals::make<Network>(std::move(records.network));
  return defined;
}

}  // namespace trivet::tensorrt
