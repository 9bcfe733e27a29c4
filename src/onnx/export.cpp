// The field numbers are those of onnx.proto.
#include "onnx/export.h"

#include <algorithm>
#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "base/overloaded.h"
#include "onnx/ports.h"

namespace trivet::onnx {
namespace {

using network::TensorId;

// Protocol Buffers' wire format.
class Message {
 public:
  Message& integer(int field, int64_t value) {
    varint(field << 3);
    varint(value);
    return *this;
  }
  Message& real(int field, float value) {
    varint(field << 3 | 5);
    return append(std::as_bytes(std::span(&value, 1)));
  }
  Message& bytes(int field, std::span<const std::byte> value) {
    varint(field << 3 | 2);
    varint(value.size());
    return append(value);
  }
  Message& text(int field, std::string_view value) { return bytes(field, std::as_bytes(std::span(value))); }
  Message& message(int field, const Message& value) { return bytes(field, value.bytes_); }

  std::vector<std::byte> take() && { return std::move(bytes_); }

 private:
  void varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_.push_back(static_cast<std::byte>(value | 0x80));
    bytes_.push_back(static_cast<std::byte>(value));
  }
  Message& append(std::span<const std::byte> more) {
    if (bytes_.size() + more.size() > INT32_MAX) fail("an ONNX file cannot hold more than 2 GiB");
    bytes_.insert(bytes_.end(), more.begin(), more.end());
    return *this;
  }

  std::vector<std::byte> bytes_;
};

Message tensor_message(std::string_view name, const network::Array& array) {
  enum : uint8_t { kSize = 1, kType = 2, kName = 8, kRaw = 9 };
  Message tensor;
  for (const int64_t size : array.shape) tensor.integer(kSize, size);
  tensor.integer(kType, static_cast<int>(array.type)).text(kName, name);
  const size_t bits = array.type == DType::Bool ? 8 : bits_of(array.type);
  if (bits >= 8) return tensor.bytes(kRaw, array.data.span());
  std::vector<std::byte> packed((array.data.size() * bits + 7) / 8);
  const auto mask = static_cast<std::byte>((1U << bits) - 1);
  for (size_t i = 0; i < array.data.size(); ++i)
    packed[i * bits / 8] |= (array.data.data()[i] & mask) << (i * bits % 8);
  return tensor.bytes(kRaw, packed);
}

Message type_message(const network::Tensor& tensor) {
  enum : uint8_t { kTensor = 1, kSequence = 4, kOptional = 9 };
  enum : uint8_t { kContent = 1, kShape = 2, kAxis = 1, kSize = 1, kName = 2 };
  Message content;
  if (tensor.type) content.integer(kContent, static_cast<int>(*tensor.type));
  if (tensor.shape) {
    Message shape;
    for (const auto& [size, name] : *tensor.shape) {
      Message axis;
      if (size >= 0) axis.integer(kSize, size);
      if (size < 0 && !name.empty()) axis.text(kName, name);
      shape.message(kAxis, axis);
    }
    content.message(kShape, shape);
  }
  Message type = Message().message(kTensor, content);
  if (tensor.is_sequence) type = Message().message(kSequence, Message().message(kContent, type));
  if (tensor.is_optional) type = Message().message(kOptional, Message().message(kContent, type));
  return type;
}

// The oldest that has the opset's types.
int ir_version_for(int opset) { return opset <= 20 ? 9 : std::clamp(opset - 12, 10, 13); }

class Exporter {
 public:
  explicit Exporter(const network::Network& network) : network_(network) {}

  std::vector<std::byte> run() && {
    enum : uint8_t { kIrVersion = 1, kProducer = 2, kGraph = 7, kOpset = 8 };
    enum : uint8_t { kInitializer = 5, kDomain = 1, kVersion = 2 };
    Message graph = graph_message(network_);
    for (const TensorId id : constants_) {
      const network::Tensor& tensor = network_.tensors[id];
      network::Array array{.type = tensor.type.value(), .data = tensor.data.value()};
      for (const network::Axis& axis : tensor.shape.value()) array.shape.push_back(axis.size);
      graph.message(kInitializer, tensor_message(tensor.name, array));
    }
    constexpr int kAnyOpset = 18;
    const int opset = opsets_.try_emplace("", kAnyOpset).first->second;
    Message model;
    model.integer(kIrVersion, ir_version_for(opset)).text(kProducer, "Trivet").message(kGraph, graph);
    for (const auto& [domain, version] : opsets_) {
      model.message(kOpset, Message().text(kDomain, domain).integer(kVersion, version));
    }
    return std::move(model).take();
  }

 private:
  std::string_view use(TensorId id) {
    if (id == network::kNoTensor) return {};
    if (network_.tensors[id].data) constants_.insert(id);
    return network_.tensors[id].name;
  }

  Message port_message(TensorId id) {
    enum : uint8_t { kName = 1, kType = 2 };
    Message port = Message().text(kName, use(id));
    return network_.tensors[id].type ? port.message(kType, type_message(network_.tensors[id])) : port;
  }

  // Of the network or of a body.
  template <class Graph>
  Message graph_message(const Graph& graph) {
    enum : uint8_t { kNode = 1, kName = 2, kInput = 11, kOutput = 12 };
    Message message;
    for (const network::Node& node : graph.nodes) message.message(kNode, node_message(node));
    message.text(kName, "graph");
    for (const TensorId id : graph.inputs) message.message(kInput, port_message(id));
    for (const TensorId id : graph.outputs) message.message(kOutput, port_message(id));
    return message;
  }

  Message node_message(const network::Node& node) {
    enum : uint8_t { kInput = 1, kOutput = 2, kName = 3, kOp = 4, kAttribute = 5, kDomain = 7 };
    if (node.kind.starts_with("tensorrt.") || port_expander(node.kind) != nullptr) {
      fail("{} cannot be written as ONNX", describe(network_, node));
    }
    const size_t dot = node.kind.rfind('.');
    const std::string domain = dot == std::string::npos ? "" : node.kind.substr(0, dot);
    opsets_[domain] = std::max(opsets_[domain], node.version);
    Message message;
    for (const TensorId id : node.inputs) message.text(kInput, use(id));
    for (const TensorId id : node.outputs) message.text(kOutput, use(id));
    message.text(kName, node_name(network_, node)).text(kOp, node.kind.substr(dot + 1)).text(kDomain, domain);
    for (const auto& [name, value] : node.attributes) message.message(kAttribute, attribute_message(name, value));
    return message;
  }

  Message attribute_message(const std::string& name, const network::Attribute& attribute) {
    enum : uint8_t { kName = 1, kKind = 20 };
    enum : uint8_t { kReal = 2, kInteger = 3, kText = 4, kTensor = 5, kGraph = 6, kType = 14 };
    enum : uint8_t { kReals = 7, kIntegers = 8, kTexts = 9 };
    enum : uint8_t { kIsReal = 1, kIsInteger = 2, kIsText = 3, kIsTensor = 4, kIsGraph = 5 };
    enum : uint8_t { kIsReals = 6, kIsIntegers = 7, kIsTexts = 8, kIsType = 13 };
    Message message = Message().text(kName, name);
    const auto of_kind = [&](int kind) -> Message& { return message.integer(kKind, kind); };
    const Overloaded write{
        [&](float value) { of_kind(kIsReal).real(kReal, value); },
        [&](int64_t value) { of_kind(kIsInteger).integer(kInteger, value); },
        [&](const std::string& value) { of_kind(kIsText).text(kText, value); },
        [&](const network::Array& value) { of_kind(kIsTensor).message(kTensor, tensor_message("", value)); },
        [&](network::BodyId id) { of_kind(kIsGraph).message(kGraph, graph_message(network_.bodies[id.index])); },
        [&](const network::Tensor& value) { of_kind(kIsType).message(kType, type_message(value)); },
        [&](const std::vector<float>& values) {
          for (const float value : values) message.real(kReals, value);
          of_kind(kIsReals);
        },
        [&](const std::vector<int64_t>& values) {
          for (const int64_t value : values) message.integer(kIntegers, value);
          of_kind(kIsIntegers);
        },
        [&](const std::vector<std::string>& values) {
          for (const std::string& value : values) message.text(kTexts, value);
          of_kind(kIsTexts);
        },
    };
    std::visit(write, attribute);
    return message;
  }

  const network::Network& network_;
  std::set<TensorId> constants_;
  std::map<std::string, int> opsets_;  // By domain
};

}  // namespace

std::vector<std::byte> export_network(const network::Network& network) { return Exporter(network).run(); }

}  // namespace trivet::onnx
