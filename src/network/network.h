// A model as its author wrote it: plain records that may be walked and edited until a build expands them into a graph.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "trivet/types.h"

namespace trivet::graph {
struct Node;
}

namespace trivet::plugins {
class Source;
}

namespace trivet::network {

// A position in Network::tensors.
using TensorId = int;
// An optional input or output that is left out.
inline constexpr TensorId kNoTensor = -1;

struct Axis {
  int64_t size = -1;  // -1 if it is chosen at run time
  std::string name;   // Such axes have one size if they have one name.
};

// The type and shape are as declared; those of most tensors are only known once the network is expanded.
struct Tensor {
  std::string name;
  std::optional<DType> type;
  std::optional<std::vector<Axis>> shape;
  std::optional<Bytes> data;  // Makes it a constant, which has a type and a fixed shape.
  bool is_sequence = false;   // Then the type and shape are those of its elements.
  bool is_optional = false;
};

// A tensor that is the value of an attribute.
struct Array {
  DType type = DType::Float32;
  Dims shape;
  Bytes data;
};

// A position in Network::bodies.
struct BodyId {
  int index = 0;
};

// A Tensor stands for a type, as it would be declared.
using Attribute = std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>,
                               std::vector<std::string>, Array, BodyId, Tensor>;

class NodeContext;
// Composes a node from graph ops, and returns its first output, or null if it has set that itself. Each front end
// supplies those of its own kinds of node.
using Expander = const graph::Node* (*)(NodeContext&);

struct Node {
  std::string kind;  // Such as "Conv" or "com.microsoft.Gelu".
  int version = 0;   // Of the kind's meaning: for ONNX, the opset of its domain.
  std::string name;
  std::map<std::string, Attribute> attributes;
  std::vector<TensorId> inputs, outputs;
  Expander expander = nullptr;  // Null if its kind is unknown.
  std::string refusal;          // Why the front end already knows that it cannot be built, if it does.
  std::shared_ptr<const plugins::Source> plugin;  // The user's code that it stands for, if any
};

// The nodes of a branch or a loop, which may also read the tensors round them. It belongs to one attribute.
struct Body {
  std::vector<Node> nodes;  // In any order.
  std::vector<TensorId> inputs, outputs;
};

// A constant as the model's file lists it, whether or not anything reads it.
struct NamedConstant {
  std::string name;
  bool is_node = false;  // As opposed to an initializer
  std::string original;  // Of the constant that it is a copy of, if any
};

struct Network {
  std::string source;           // What messages call it, such as its file's name.
  std::vector<Tensor> tensors;  // Those of the bodies too.
  std::vector<Node> nodes;      // In any order.
  std::vector<TensorId> inputs, outputs;
  std::vector<Body> bodies;
  std::vector<NamedConstant> constants;
  std::vector<uint64_t> fingerprints;  // Of the ONNX model that it was read from, for plan::Plan::fingerprints.
};

// The node's own name or, if it has none, one made from its first output.
std::string node_name(const Network& network, const Node& node);
// Such as `node "stem/conv" (Conv)`.
std::string describe(const Network& network, const Node& node);

// An input that declares no shape at all has no axes here.
std::vector<TensorInfo> input_infos(const Network& network);

}  // namespace trivet::network
