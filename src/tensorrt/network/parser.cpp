#include <algorithm>

#include "base/file.h"
#include "formats/onnx_model.h"
#include "network/failures.h"
#include "network/order.h"
#include "onnx/import.h"
#include "onnx/topics.h"
#include "tensorrt/conversions.h"
#include "tensorrt/network/node_settings.h"
#include "tensorrt/network/parser_errors.h"
#include "tensorrt/network/shapes.h"
#include "tensorrt/plugins/layers.h"

namespace trivet::tensorrt {
namespace {

using nvonnxparser::ErrorCode;

// Moves an imported network into a Model, after what that holds already.
class Adoption {
 public:
  Adoption(Model& model, const network::Network& imported, const network::Order& order)
      : model_(model),
        first_tensor_(static_cast<TensorId>(model.tensors.size())),
        first_body_(static_cast<int>(model.parsed.bodies.size())) {
    for (TensorId id = 0; id < std::ssize(imported.tensors); ++id) add_tensor(imported, id, order.is_read[id]);
    for (network::Body body : imported.bodies) {
      shift(body.inputs);
      shift(body.outputs);
      for (network::Node& node : body.nodes) node = shifted(std::move(node));
      model.parsed.bodies.push_back(std::move(body));
    }
    for (const TensorId id : imported.inputs) {
      Tensor& input = model.tensors[first_tensor_ + id];
      input.record = imported.tensors[id];
      input.is_input = input.declares_batch = true;
      model.inputs.push_back(input.id);
    }
    for (const network::Node& node : imported.nodes) add_node(shifted(node), node_name(imported, node));
    for (const TensorId id : imported.outputs) {
      show_constant(first_tensor_ + id);
      model.tensors[first_tensor_ + id].is_output = true;
      model.outputs.push_back(first_tensor_ + id);
    }
    for (Layer* layer : layers) {
      std::set<TensorId> captured;
      list_captured(layer->node, captured);
      layer->captured = layer->named_in_bodies = {captured.begin(), captured.end()};
    }
    if (!imported.inputs.empty()) {
      const auto& shape = imported.tensors[imported.inputs[0]].shape;
      model.exported_batch = shape && !shape->empty() ? shape->front().size : -1;
    }

    // With two models in one network, no one file is the network that a refit must match.
    model.parsed.fingerprints = model.parsed.source.empty() ? imported.fingerprints : std::vector<uint64_t>();
    model.parsed.source = imported.source.empty() ? "the ONNX model" : imported.source;
    std::ranges::copy(imported.constants, std::back_inserter(model.parsed.constants));
  }

  std::vector<Layer*> layers;  // One for each of the imported nodes

 private:
  // What a model declares of an output would go stale with the first edit.
  void add_tensor(const network::Network& imported, TensorId id, bool is_read) {
    network::Tensor record = imported.tensors[id];
    if (!record.data) record.type.reset();
    Tensor& tensor = model_.add_tensor(std::move(record));
    tensor.is_used = is_read;
    if (tensor.record.data) tensor.weight_name = tensor.record.name;
  }

  void shift(std::vector<TensorId>& ids) const {
    for (TensorId& id : ids) id += id != kNoTensor ? first_tensor_ : 0;
  }

  network::Node shifted(network::Node node) const {
    shift(node.inputs);
    shift(node.outputs);
    for (auto& [name, attribute] : node.attributes) {
      if (auto* body = std::get_if<network::BodyId>(&attribute)) body->index += first_body_;
    }
    return node;
  }

  Layer& add_layer(network::Node node) {
    const std::optional<PluginLayer> plugin = plugin_layer(node, model_.reporter);
    Layer& layer = model_.layers.emplace_back(model_, static_cast<int>(model_.layers.size()),
                                              plugin ? plugin->typed : class_of(node));
    if (plugin) layer.companion_object = plugin->companion;
    layer.is_parsed = true;
    layer.node = std::move(node);
    for (const TensorId id : layer.node.outputs) {
      if (id != kNoTensor) model_.tensors[id].producer = &layer;
    }
    return layer;
  }

  void show_constant(TensorId id) {
    if (id == kNoTensor || !model_.tensors[id].record.data || model_.tensors[id].producer != nullptr) return;
    add_layer({.kind = "Constant", .name = model_.tensors[id].record.name, .outputs = {id}});
  }

  void add_node(network::Node node, std::string name) {
    node.name = std::move(name);
    while (!node.outputs.empty() && node.outputs.back() == kNoTensor) node.outputs.pop_back();
    const int first_setting = first_setting_input(node);
    for (int i = 0; i < std::min<int64_t>(std::ssize(node.inputs), first_setting); ++i) show_constant(node.inputs[i]);
    layers.push_back(&add_layer(std::move(node)));
    layers.back()->first_setting_input = first_setting;
  }

  void list_captured(const network::Node& node, std::set<TensorId>& captured) const {
    const auto is_outside = [&](TensorId id) {
      return id != kNoTensor && (model_.tensors[id].producer != nullptr || model_.tensors[id].is_input);
    };
    for (const network::BodyId id : bodies_of(node)) {
      const network::Body& body = model_.parsed.bodies[id.index];
      std::ranges::copy_if(body.outputs, std::inserter(captured, captured.end()), is_outside);
      for (const network::Node& inner : body.nodes) {
        std::ranges::copy_if(inner.inputs, std::inserter(captured, captured.end()), is_outside);
        list_captured(inner, captured);
      }
    }
  }

  Model& model_;
  TensorId first_tensor_;
  int first_body_;
};

// The nodes that are known to be refused without any shapes: the node itself, and those that its bodies need.
void list_refusals(const network::Node& node, const network::Order& order, std::vector<const network::Node*>& refused) {
  if (!network::refusal_of(node).empty()) refused.push_back(&node);
  for (const network::BodyId body : bodies_of(node)) {
    for (const network::Node* inner : order.bodies[body.index]) list_refusals(*inner, order, refused);
  }
}

ErrorCode code_of(std::string_view reason) {
  reason = reason.substr(0, reason.find(" (inputs: "));
  const auto has = [&](std::string_view word) { return reason.find(word) != std::string_view::npos; };
  if (!has("supported")) return ErrorCode::kINVALID_NODE;
  if (has("attribute")) return ErrorCode::kUNSUPPORTED_NODE_ATTR;
  return has("the type") || has("only floats") ? ErrorCode::kUNSUPPORTED_NODE_DATATYPE : ErrorCode::kUNSUPPORTED_NODE;
}

// It maps no file: programs write over theirs before they build, and write into the Weights that a layer shows.
formats::OnnxModel read_copy(std::span<const std::byte> bytes, const char* path) {
  const Bytes copy = Bytes::copy_of(bytes);
  formats::OnnxModel model =
      path_of(path).empty() ? formats::read_onnx_bytes(copy) : formats::read_onnx(copy, path, path);
  for (formats::OnnxTensor& constant : model.constants) {
    if (constant.data.owner() != copy.owner()) constant.data = Bytes::copy_of(constant.data.span());
  }
  return model;
}

class Parser final : public KeepsErrors<nvonnxparser::IParser> {
 public:
  Parser(std::shared_ptr<Model> model, nvinfer1::ILogger& logger) : KeepsErrors(logger), model_(std::move(model)) {}

  bool parse(const void* bytes, size_t size, const char* path) noexcept override {
    return load("IParser::parse", bytes, size, path) && parse_loaded("IParser::parse");
  }

  bool parseFromFile(const char* file, int32_t) noexcept override {
    constexpr const char* kCall = "IParser::parseFromFile";
    return attempt(kCall, ErrorCode::kMODEL_DESERIALIZE_FAILED, file,
                   [&] { loaded_ = read_copy(map_file(text_of(file, "the file's name")).span(), file); }) &&
           parse_loaded(kCall);
  }

  bool loadModelProto(const void* bytes, size_t size, const char* path) noexcept override {
    return load("IParser::loadModelProto", bytes, size, path);
  }

  bool loadInitializer(const char* name, const void* data, size_t size) noexcept override {
    return attempt("IParser::loadInitializer", ErrorCode::kINVALID_VALUE, nullptr, [&] {
      if (!loaded_) fail("no model is loaded; call loadModelProto first");
      const auto constant = std::ranges::find(loaded_->constants, text_of(name), &formats::OnnxTensor::name);
      if (constant == loaded_->constants.end()) fail(R"(the model has no initializer "{}")", name);
      if (data == nullptr || size != constant->data.size()) {
        fail(R"("{}" takes {} bytes, but is given {})", name, constant->data.size(), data != nullptr ? size : 0);
      }
      constant->data = Bytes::copy_of({static_cast<const std::byte*>(data), size});
    });
  }

  bool parseModelProto() noexcept override { return parse_loaded("IParser::parseModelProto"); }

  bool supportsOperator(const char* name) const noexcept override {
    return name != nullptr && (onnx::find_operator(name) != nullptr || std::string_view(name) == "Constant" ||
                               getPluginRegistry()->getCreator(name, "1") != nullptr);
  }

  int64_t getNbSubgraphs() noexcept override { return std::ssize(subgraphs_); }
  bool isSubgraphSupported(int64_t index) noexcept override { return has_subgraph(index) && subgraphs_[index].second; }
  int64_t* getSubgraphNodes(int64_t index, int64_t& length) noexcept override {
    length = has_subgraph(index) ? std::ssize(subgraphs_[index].first) : 0;
    return length > 0 ? subgraphs_[index].first.data() : nullptr;
  }

  const nvinfer1::ITensor* getLayerOutputTensor(const char* name, int64_t index) noexcept override {
    const auto found = name != nullptr ? by_name_.find(name) : by_name_.end();
    if (found == by_name_.end() || index < 0 || index >= found->second->output_count()) return nullptr;
    return found->second->output(static_cast<int32_t>(index));
  }

  void setFlags(uint32_t flags) noexcept override { flags_ = flags; }
  uint32_t getFlags() const noexcept override { return flags_; }

 private:
  bool has_subgraph(int64_t index) const { return index >= 0 && index < std::ssize(subgraphs_); }

  void report(ParserFault fault) override {
    if (model_->parse_failure.empty()) model_->parse_failure = fault.description;
    KeepsErrors::report(std::move(fault));
  }

  bool load(const char* call, const void* bytes, size_t size, const char* path) {
    return attempt(call, ErrorCode::kMODEL_DESERIALIZE_FAILED, path,
                   [&] { loaded_ = read_copy(model_bytes(bytes, size), path); });
  }

  bool parse_loaded(const char* call) {
    const std::optional<formats::OnnxModel> onnx = std::exchange(loaded_, std::nullopt);
    return attempt(call, ErrorCode::kINVALID_GRAPH, onnx ? onnx->source.c_str() : nullptr, [&] {
      if (!onnx) fail("no model is loaded; call loadModelProto first");
      const network::Network imported = onnx::import_model(*onnx);
      const network::Order order = within(imported.source, [&] { return needed_nodes(imported); });
      // A failure that left nothing in the network is made good by this model.
      if (model_->parsed.source.empty()) model_->parse_failure.clear();
      const Adoption adoption(*model_, imported, order);
      for (const Layer* layer : adoption.layers) by_name_.emplace(layer->node.name, layer);
      check_nodes(call, *onnx, imported, order, adoption.layers);
    });
  }

  void check_nodes(const char* call, const formats::OnnxModel& onnx, const network::Network& imported,
                   const network::Order& order, const std::vector<Layer*>& layers) {
    std::set<int> failed;
    for (const network::Node* node : order.nodes) {
      const size_t index = node - imported.nodes.data();
      const int position = index < onnx.graph.nodes.size() ? onnx.graph.nodes[index].position : -1;
      const auto blame = [&](const network::Node& culprit, ErrorCode code, std::string_view reason) {
        failed.insert(position);
        report({code, formatted("{}: {}: {}", imported.source, describe(imported, culprit), reason), imported.source,
                call, position, node_name(imported, culprit), culprit.kind.substr(culprit.kind.rfind('.') + 1)});
      };
      std::vector<const network::Node*> refused;
      list_refusals(*node, order, refused);
      for (const network::Node* culprit : refused) {
        blame(*culprit, ErrorCode::kUNSUPPORTED_NODE,
              culprit->expander != nullptr ? culprit->refusal
                                           : "the operator is not supported. Plugin not found: none that is registered "
                                             "has its name, version and namespace.");
      }
      const ShapeFailure* failure = refused.empty() ? own_failure(*layers[index]) : nullptr;
      if (failure != nullptr) blame(*node, code_of(failure->reason), failure->reason);
    }
    subgraphs_.clear();
    for (int position = 0; position < onnx.node_count; ++position) {
      const bool is_supported = !failed.contains(position);
      if (subgraphs_.empty() || subgraphs_.back().second != is_supported) subgraphs_.push_back({{}, is_supported});
      subgraphs_.back().first.push_back(position);
    }
  }

  // Not one that it inherits, nor one that a profile could mend by fixing a dynamic size.
  const ShapeFailure* own_failure(const Layer& layer) {
    for (const TensorId id : layer.node.outputs) {
      if (id == kNoTensor || !model_->tensors[id].is_used) continue;
      const ShapeFailure* failure = model_->shapes(model_->has_implicit_batch()).failure(model_->tensors[id]);
      if (failure == nullptr || failure->layer != &layer) continue;
      if (!has_dynamic_input() || !needs_fixed_size(failure->reason)) return failure;
      reporter.log(Severity::Warning, failure->message + ". A profile must fix the sizes that it depends on.");
    }
    return nullptr;
  }

  static bool needs_fixed_size(std::string_view reason) {
    return std::ranges::any_of(std::array{"fixed", "must be constant", "must be known", "dynamic"},
                               [&](const char* words) { return reason.find(words) != std::string_view::npos; });
  }

  bool has_dynamic_input() const {
    return std::ranges::any_of(model_->inputs, [&](TensorId id) {
      const auto& shape = model_->tensors[id].record.shape;
      return shape && std::ranges::count(*shape, -1, &network::Axis::size) != 0;
    });
  }

  std::shared_ptr<Model> model_;
  std::optional<formats::OnnxModel> loaded_;
  std::map<std::string, const Layer*> by_name_;
  std::vector<std::pair<std::vector<int64_t>, bool>> subgraphs_;
  uint32_t flags_ = 1U << static_cast<int>(nvonnxparser::OnnxParserFlag::kNATIVE_INSTANCENORM);
};

}  // namespace
}  // namespace trivet::tensorrt

nvonnxparser::IParser* nvonnxparser::createParser(nvinfer1::INetworkDefinition& network,
                                                  nvinfer1::ILogger& logger) noexcept {
  using namespace trivet::tensorrt;
  return Reporter(logger).attempt("createParser", nullptr, [&] { return new Parser(model_of(network), logger); });
}

int32_t getNvOnnxParserVersion() noexcept { return NV_ONNX_PARSER_VERSION; }
