#include "tensorrt/network/records.h"

#include <algorithm>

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

void add_cast(network::Network& network, TensorId from, TensorId to, DType type) {
  constexpr int kOpset = 21;
  network.nodes.push_back({.kind = "Cast",
                           .version = kOpset,
                           .name = "cast to " + network.tensors[to].name,
                           .attributes = {{"to", static_cast<int64_t>(type)}},
                           .inputs = {from},
                           .outputs = {to},
                           .expander = onnx::find_operator("Cast")->expander});
}

// One input or output. What the builder cannot convert, a node does.
void add_port(Records& records, const Tensor& tensor, bool is_input, BuildOptions& options) {
  network::Network& network = records.network;
  const std::string& name = tensor.record.name;
  const DType own = is_input ? tensor.record.type.value_or(DType::Float32)
                             : records.model.shapes(records.implicit_batch).value(tensor)->type;
  const DType held = tensor.port_type.value_or(own == DType::Float64 ? DType::Float32 : own);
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
  std::string name = wanted;
  while (claims_[name]++ > 0) name = formatted("{}_{}", wanted, claims_[wanted]++ / 2);
  return name;
}

TensorId Records::add_tensor(network::Tensor tensor) {
  if (purpose_ == Purpose::Build) tensor.name = (tensor.data ? weight_names_ : tensor_names_).claim(tensor.name);
  network.tensors.push_back(std::move(tensor));
  return static_cast<TensorId>(network.tensors.size()) - 1;
}

TensorId Records::add_constant(network::Tensor constant, const std::string& usual_name) {
  int64_t count = 1;
  for (const network::Axis& axis : *constant.shape) count *= axis.size;
  const auto named = model.weight_names.find({constant.data->data(), count, *constant.type});
  constant.name = named != model.weight_names.end() ? named->second : usual_name;
  if (purpose_ == Purpose::Build && !constant.data->owner()) constant.data = Bytes::copy_of(constant.data->span());
  return add_tensor(std::move(constant));
}

TensorId Records::id_of(TensorId tensor) {
  if (tensor == kNoTensor) return kNoTensor;
  if (const auto found = ids_.find(tensor); found != ids_.end()) return found->second;
  const Tensor& own = model.tensors[tensor];
  return ids_[tensor] = own.record.data ? add_constant(own.record, own.weight_name) : add_tensor(own.record);
}

const std::string& Records::name_of(const Layer& layer) {
  const auto [entry, is_new] = layer_names.try_emplace(layer.position);
  if (is_new) entry->second = node_names_.claim(layer.node.name);
  return entry->second;
}

network::Node Records::translated(network::Node node) {
  const auto translate = [&](std::vector<TensorId>& ids) {
    for (TensorId& id : ids) id = id_of(id);
  };
  translate(node.inputs);
  translate(node.outputs);
  for (auto& [name, attribute] : node.attributes) {
    auto* id = std::get_if<network::BodyId>(&attribute);
    if (id == nullptr) continue;
    network::Body body = model.parsed.bodies[id->index];
    translate(body.inputs);
    translate(body.outputs);
    for (network::Node& inner : body.nodes) inner = translated(std::move(inner));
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
    // Only weights that were named are shared, as the others are refitted layer by layer.
    const Model::WeightsKey key{given.values, given.count, to_native(given.type)};
    const auto named = model.weight_names.find(key);
    TensorId& id = node.inputs[slot.input];
    if (const auto shared = borrowed_.find(key); shared != borrowed_.end()) {
      id = shared->second;
    } else if (named != model.weight_names.end()) {
      id = borrowed_[key] = add_constant(vector_of(std::get<DType>(key), given.count, bytes_of(given)), named->second);
    } else {
      id = add_constant(vector_of(std::get<DType>(key), given.count, bytes_of(given)),
                        formatted("{} {}", node.name, kRoles[static_cast<int>(slot.role)]));
    }
    weights.push_back({network.tensors[id].name, node.name, slot.role});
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
  sizes[0] = std::ranges::count(sizes, -1) == 0 ? -1 : 0;
  node.attributes.erase("allowzero");
  const Bytes data = Bytes::copy_of(std::as_bytes(std::span(sizes)));
  node.inputs[1] = add_constant(vector_of(DType::Int64, std::ssize(sizes), data), node.name + " target");
}

network::Node Records::node_of(const Layer& layer) {
  network::Node node = translated(layer.node);
  node.name = name_of(layer);
  if (layer.kind != nullptr) add_weights(layer, node);
  if (!layer.is_parsed) {
    if (implicit_batch) node.attributes[layers::kImplicitBatch] = 1;
    return node;
  }
  if (implicit_batch && node.kind == "Reshape") free_batch_of_reshape(layer, node);
  for (size_t i = 0; i < layer.node.inputs.size(); ++i) {
    if (layer.node.inputs[i] == kNoTensor || !network.tensors[node.inputs[i]].data) continue;
    const std::string& name = network.tensors[node.inputs[i]].name;
    if (const std::optional<nvinfer1::WeightsRole> role = parsed_role(layer, static_cast<int>(i))) {
      weights.push_back({name, node.name, *role});
    } else if (const Layer* constant = model.tensors[layer.node.inputs[i]].producer) {
      weights.push_back({name, constant->node.name, nvinfer1::WeightsRole::kCONSTANT});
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

DefinedNetwork define(const nvinfer1::INetworkDefinition& network, bool implicit_batch, BuildOptions& options) {
  Model& model = *model_of(network);
  check_ports(model);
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

  DefinedNetwork defined{.marked_refittable = model.marked_refittable};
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
