// The field numbers are those of onnx.proto.
#include "formats/onnx_graph.h"

#include <cstring>

#include "formats/onnx_sparse.h"
#include "formats/protobuf.h"

namespace trivet::formats {
namespace {

std::string domain_of(const Field& field) {
  const std::string domain = field.text();
  return domain == "ai.onnx" ? "" : domain;
}

void append_floats(const Bytes& run, std::vector<float>& values) {
  if (run.empty()) return;
  const size_t before = values.size();
  values.resize(before + run.size() / sizeof(float));
  std::memcpy(&values[before], run.data(), run.size());
}

std::vector<OnnxAxis> read_shape(const Bytes& message) {
  enum : uint8_t { kAxis = 1 };
  enum : uint8_t { kSize = 1, kName = 2 };
  std::vector<OnnxAxis> shape;
  for (MessageReader axes(message); const auto entry = axes.next();) {
    if (entry->number() != kAxis) continue;
    OnnxAxis& axis = shape.emplace_back();
    for (MessageReader reader(entry->bytes()); const auto field = reader.next();) {
      if (field->number() == kSize) axis = {.size = std::max<int64_t>(field->integer(), -1)};
      if (field->number() == kName) axis = {.name = field->text()};
    }
  }
  return shape;
}

void read_tensor_type(const Bytes& message, OnnxPort& port) {
  enum : uint8_t { kElement = 1, kShape = 2 };
  for (MessageReader reader(message); const auto field = reader.next();) {
    if (field->number() == kElement) port.type = onnx_type(field->integer());
    if (field->number() == kShape) port.shape = read_shape(field->bytes());
  }
}

void read_type(const Bytes& message, OnnxPort& port) {
  enum : uint8_t { kTensor = 1, kSequence = 4, kDenotation = 6, kOptional = 9 };
  enum : uint8_t { kContent = 1 };
  const auto read_content = [&](const Field& container) {
    for (MessageReader reader(container.bytes()); const auto field = reader.next();) {
      if (field->number() == kContent) read_type(field->bytes(), port);
    }
  };
  for (MessageReader reader(message); const auto field = reader.next();) {
    if (field->number() == kTensor) {
      read_tensor_type(field->bytes(), port);
    } else if (field->number() == kSequence && !port.is_sequence) {
      port.is_sequence = true;
      read_content(*field);
    } else if (field->number() == kOptional && !port.is_sequence && !port.is_optional) {
      port.is_optional = true;
      read_content(*field);
    } else if (field->number() != kDenotation) {
      port.is_exotic = true;
    }
  }
}

OnnxPort read_port(const Bytes& message) {
  enum : uint8_t { kName = 1, kType = 2 };
  OnnxPort port;
  for (MessageReader reader(message); const auto field = reader.next();) {
    if (field->number() == kName) port.name = field->text();
    if (field->number() == kType) read_type(field->bytes(), port);
  }
  return port;
}

struct Attribute {
  std::string name;
  std::string reference;
  OnnxAttribute value;
};

// `depth` is that of the graph that it is in.
Attribute read_attribute(const Bytes& message, ExternalFiles& files, int depth) {
  enum : uint8_t { kName = 1, kKind = 20, kReference = 21 };
  enum : uint8_t { kReal = 2, kInteger = 3, kText = 4, kTensor = 5, kGraph = 6, kType = 14, kSparse = 22 };
  enum : uint8_t { kReals = 7, kIntegers = 8, kTexts = 9 };
  enum : uint8_t { kIsReal = 1, kIsInteger = 2, kIsText = 3, kIsTensor = 4, kIsGraph = 5 };
  enum : uint8_t { kIsReals = 6, kIsIntegers = 7, kIsTexts = 8, kIsSparse = 11, kIsType = 13 };
  Attribute attribute;
  int64_t kind = 0;
  // A writer may leave out a value that is zero or empty, so only `kind` tells which of these is meant.
  float real = 0;
  int64_t integer = 0;
  std::string text;
  OnnxTensor tensor;
  Bytes graph;
  OnnxPort type;
  std::vector<float> reals;
  std::vector<int64_t> integers;
  std::vector<std::string> texts;
  for (MessageReader reader(message); const auto field = reader.next();) {
    switch (field->number()) {
      case kName: attribute.name = field->text(); break;
      case kKind: kind = field->integer(); break;
      case kReference: attribute.reference = field->text(); break;
      case kReal: real = field->real(); break;
      case kInteger: integer = field->integer(); break;
      case kText: text = field->text(); break;
      case kTensor: tensor = read_tensor(field->bytes(), files); break;
      case kSparse: tensor = read_sparse_tensor(field->bytes(), files); break;
      case kGraph: graph = field->bytes(); break;
      case kType: read_type(field->bytes(), type); break;
      case kReals: append_floats(field->float_bytes(), reals); break;
      case kIntegers: field->append_to(integers); break;
      case kTexts: texts.push_back(field->text()); break;
      default: break;
    }
  }
  switch (kind) {
    case kIsReal: attribute.value = real; break;
    case kIsInteger: attribute.value = integer; break;
    case kIsText: attribute.value = std::move(text); break;
    case kIsTensor:
    case kIsSparse: attribute.value = std::move(tensor); break;
    case kIsGraph: attribute.value = std::make_shared<const OnnxGraph>(read_graph(graph, files, depth + 1)); break;
    case kIsType: attribute.value = std::move(type); break;
    case kIsReals: attribute.value = std::move(reals); break;
    case kIsIntegers: attribute.value = std::move(integers); break;
    case kIsTexts: attribute.value = std::move(texts); break;
    default: break;
  }
  return attribute;
}

void add_attribute(OnnxNode& node, Attribute attribute) {
  if (node.attributes.contains(attribute.name) || node.references.contains(attribute.name)) {
    fail(R"(node "{}" ({}) has the attribute "{}" twice)", node_name(node), node.op, attribute.name);
  }
  if (attribute.reference.empty()) {
    node.attributes.emplace(attribute.name, std::move(attribute.value));
  } else {
    node.references.emplace(attribute.name, attribute.reference);
  }
}

OnnxNode read_node(const Bytes& message, ExternalFiles& files, int depth) {
  enum : uint8_t { kInput = 1, kOutput = 2, kName = 3, kOp = 4, kAttribute = 5, kDomain = 7, kOverload = 8 };
  OnnxNode node;
  for (MessageReader reader(message); const auto field = reader.next();) {
    switch (field->number()) {
      case kInput: node.inputs.push_back(field->text()); break;
      case kOutput: node.outputs.push_back(field->text()); break;
      case kName: node.name = field->text(); break;
      case kOp: node.op = field->text(); break;
      case kAttribute: add_attribute(node, read_attribute(field->bytes(), files, depth)); break;
      case kDomain: node.domain = domain_of(*field); break;
      case kOverload: node.overload = field->text(); break;
      default: break;
    }
  }
  return node;
}

// A node takes a hundred times more memory than its bytes may, so they are counted before they are read.
void count_nodes(const Bytes& message, int node_field) {
  size_t count = 0;
  for (MessageReader reader(message); const auto field = reader.next();) count += field->number() == node_field ? 1 : 0;
  check_node_count(count);
}

}  // namespace

void check_nesting(int depth) {
  if (depth <= kDeepestNesting) return;
  fail("subgraphs and function calls are nested too deeply: the limit is {} levels", kDeepestNesting);
}

void check_node_count(size_t count) {
  constexpr size_t kMostNodes = 1'000'000;
  if (count > kMostNodes) fail("the model has too many nodes: the limit is {}", kMostNodes);
}

OnnxGraph read_graph(const Bytes& message, ExternalFiles& files, int depth) {
  enum : uint8_t { kNode = 1, kInitializer = 5, kInput = 11, kOutput = 12, kSparseInitializer = 15 };
  check_nesting(depth);
  count_nodes(message, kNode);
  OnnxGraph graph;
  for (MessageReader reader(message); const auto field = reader.next();) {
    switch (field->number()) {
      case kNode: graph.nodes.push_back(read_node(field->bytes(), files, depth)); break;
      case kInitializer: graph.initializers.push_back(read_tensor(field->bytes(), files)); break;
      case kSparseInitializer: graph.initializers.push_back(read_sparse_tensor(field->bytes(), files)); break;
      case kInput: graph.inputs.push_back(read_port(field->bytes())); break;
      case kOutput: graph.outputs.push_back(read_port(field->bytes())); break;
      default: break;
    }
  }
  return graph;
}

OnnxFunction read_function(const Bytes& message, ExternalFiles& files) {
  enum : uint8_t { kName = 1, kInput = 4, kOutput = 5, kAttribute = 6, kNode = 7 };
  enum : uint8_t { kOpset = 9, kDomain = 10, kDefault = 11, kOverload = 13 };
  count_nodes(message, kNode);
  OnnxFunction function;
  for (MessageReader reader(message); const auto field = reader.next();) {
    switch (field->number()) {
      case kName: function.name = field->text(); break;
      case kDomain: function.domain = domain_of(*field); break;
      case kOverload: function.overload = field->text(); break;
      case kInput: function.inputs.push_back(field->text()); break;
      case kOutput: function.outputs.push_back(field->text()); break;
      case kNode: function.nodes.push_back(read_node(field->bytes(), files, 0)); break;
      case kOpset: read_opset(field->bytes(), function.opsets); break;
      case kAttribute: function.attributes.emplace(field->text(), std::nullopt); break;
      case kDefault: {
        Attribute attribute = read_attribute(field->bytes(), files, 0);
        function.attributes[attribute.name] = std::move(attribute.value);
        break;
      }
      default: break;
    }
  }
  return function;
}

void read_opset(const Bytes& message, Opsets& opsets) {
  enum : uint8_t { kDomain = 1, kVersion = 2 };
  std::string domain;
  int64_t version = 0;
  for (MessageReader reader(message); const auto field = reader.next();) {
    if (field->number() == kDomain) domain = domain_of(*field);
    if (field->number() == kVersion) version = field->integer();
  }
  opsets[domain] = std::max(opsets[domain], version);
}

}  // namespace trivet::formats
