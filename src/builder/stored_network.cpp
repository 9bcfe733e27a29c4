#include "builder/stored_network.h"

#include <algorithm>

#include "formats/weight_file.h"
#include "layers/kinds.h"
#include "network/order.h"
#include "onnx/ports.h"
#include "onnx/topics.h"
#include "plan/decoder.h"
#include "plan/encoder.h"
#include "plugins/built_in.h"
#include "trivet/version.h"

// The fields of format kNetworkRecords. The bindings stop compiling when a record gains one, which must then be stored
// in a new format.
namespace trivet::network {

using plan::Is;

auto fields(Is<Axis> auto& axis) {
  auto& [size, name] = axis;
  return std::tie(size, name);
}
auto fields(Is<Tensor> auto& tensor) {
  auto& [name, type, shape, data, is_sequence, is_optional] = tensor;
  return std::tie(name, type, shape, data, is_sequence, is_optional);
}
auto fields(Is<Array> auto& array) {
  auto& [type, shape, data] = array;
  return std::tie(type, shape, data);
}
auto fields(Is<BodyId> auto& body) { return std::tie(body.index); }
auto fields(Is<Node> auto& node) {
  auto& [kind, version, name, attributes, inputs, outputs, expander, refusal, plugin] = node;
  return std::tie(kind, version, name, attributes, inputs, outputs, refusal);
}
auto fields(Is<Body> auto& body) {
  auto& [nodes, inputs, outputs] = body;
  return std::tie(nodes, inputs, outputs);
}
auto fields(Is<NamedConstant> auto& constant) {
  auto& [name, is_node, original] = constant;
  return std::tie(name, is_node, original);
}
// The source may be a path on the builder's machine, and the plan has the fingerprints.
auto fields(Is<Network> auto& network) {
  auto& [source, tensors, nodes, inputs, outputs, bodies, constants, fingerprints] = network;
  return std::tie(tensors, nodes, inputs, outputs, bodies, constants);
}

}  // namespace trivet::network

namespace trivet {

static bool is_known(Precision precision) { return precision <= Precision::FP8; }
static bool is_known(PrecisionConstraints constraints) { return constraints <= PrecisionConstraints::Obey; }

static auto fields(plan::Is<IoFormat> auto& io) {
  auto& [type, format] = io;
  return std::tie(type, format);
}

// Calibration and the accuracy guard have left their results in the ranges and the layers' precisions.
static auto fields(plan::Is<BuildOptions> auto& options) {
  return std::tie(options.precision, options.fallback, options.strongly_typed, options.layer_precisions,
                  options.layer_output_types, options.precision_constraints, options.input_formats,
                  options.output_formats, options.tensor_ranges, options.optimization_level, options.shapes,
                  options.profiles);
}

}  // namespace trivet

namespace trivet::builder {
namespace {

void check_tensors(const network::Network& network, std::span<const network::TensorId> ids, network::TensorId least) {
  for (const network::TensorId id : ids) {
    if (id < least || id >= std::ssize(network.tensors)) fail("there is no tensor {}", id);
  }
}

void check_data(DType type, const Dims& shape, const Bytes& data) {
  if (data.size() != formats::tensor_bytes(type, shape)) {
    fail("a constant of {} {} holds {} bytes", name_of(type), to_string(shape), data.size());
  }
}

// One that is not fixed has no bytes.
void check_constant(const network::Tensor& tensor) {
  if (!tensor.data || !tensor.type) return;
  if (!tensor.shape) fail("constant \"{}\" has no shape", tensor.name);
  Dims shape;
  for (const network::Axis& axis : *tensor.shape) shape.push_back(axis.size);
  if (!tensor.data->empty()) check_data(*tensor.type, shape, *tensor.data);
}

// Each body belongs to one attribute, so a walk of them ends, and not too deep for the stack.
void check_nesting(const network::Network& network, std::span<const network::Node> nodes, int depth,
                   std::vector<bool>& is_owned) {
  constexpr int kDeepest = 256;
  for (const network::Node& node : nodes) {
    for (const network::BodyId body : bodies_of(node)) {
      if (is_owned[body.index] || depth == kDeepest) fail("a subgraph is used twice, or lies too deep");
      is_owned[body.index] = true;
      check_nesting(network, network.bodies[body.index].nodes, depth + 1, is_owned);
    }
  }
}

void restore_nodes(const network::Network& network, std::vector<network::Node>& nodes) {
  for (network::Node& node : nodes) {
    check_tensors(network, node.inputs, network::kNoTensor);
    check_tensors(network, node.outputs, network::kNoTensor);
    for (const auto& [name, attribute] : node.attributes) {
      const auto* body = std::get_if<network::BodyId>(&attribute);
      if (body && (body->index < 0 || body->index >= std::ssize(network.bodies))) fail("a subgraph is missing");
      if (const auto* array = std::get_if<network::Array>(&attribute))
        check_data(array->type, array->shape, array->data);
    }
    const onnx::Operator* entry = onnx::find_operator(node.kind);
    node.expander = entry != nullptr ? entry->expander : onnx::port_expander(node.kind);
    if (node.expander == nullptr) node.expander = layers::find_expander(node.kind);
    const plugins::BuiltIn* plugin = node.expander == nullptr ? plugins::find_built_in(node.kind) : nullptr;
    if (plugin != nullptr) node.expander = plugin->expander;
  }
}

// Checks the references and the constants, and finds the expanders.
void restore(network::Network& network) {
  const auto restore_graph = [&](auto& graph) {
    check_tensors(network, graph.inputs, 0);
    check_tensors(network, graph.outputs, 0);
    restore_nodes(network, graph.nodes);
  };
  restore_graph(network);
  for (network::Body& body : network.bodies) restore_graph(body);
  std::ranges::for_each(network.tensors, check_constant);
  std::vector<bool> is_owned(network.bodies.size());
  check_nesting(network, network.nodes, 0, is_owned);
}

}  // namespace

Bytes write_network(const network::Network& network, const BuildOptions& options) {
  plan::WireWriter out;
  plan::DimTableWriter no_dims;
  plan::Encoder encoder(out, no_dims);
  encoder.put(options);
  encoder.put(network);
  return Bytes(out.bytes());
}

StoredNetwork read_network(const plan::Source& source) {
  if (source.format != kNetworkRecords) {
    fail("its network is from a newer Trivet: it has format {}, and Trivet {} reads format {}. Update Trivet.",
         source.format, kVersion, kNetworkRecords);
  }
  return within("its network is damaged", [&] {
    StoredNetwork stored;
    plan::WireReader in(source.network.span());
    plan::Decoder decoder(in);
    decoder.get(stored.options);
    decoder.get(stored.network);
    if (!in.at_end()) fail("it has bytes that belong to nothing");
    restore(stored.network);
    return stored;
  });
}

}  // namespace trivet::builder
