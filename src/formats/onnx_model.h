// An ONNX file as plain data. Tensors point into the file's bytes wherever their encoding allows it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "trivet/types.h"

namespace trivet::formats {

// A tensor of a type that Trivet lacks keeps ONNX's number in `type`, and has no data.
struct OnnxTensor {
  std::string name;
  DType type{};
  Dims shape;
  Bytes data;            // Row-major, exactly as long as the type and shape need, and not necessarily aligned.
  bool is_node = false;  // A Constant node's value
  std::string original;  // Of the constant that the model wrote it as an Identity of
};

struct OnnxAxis {
  int64_t size = -1;  // -1 if it is not fixed
  std::string name;
};

// An input or an output of a graph. For a sequence, the type and shape are those of its elements.
struct OnnxPort {
  std::string name;
  DType type{};  // ONNX's number; 0 if the file does not say.
  std::optional<std::vector<OnnxAxis>> shape;
  bool is_sequence = false, is_optional = false;
  bool is_exotic = false;  // Such as a map, or a sequence of sequences
};

struct OnnxGraph;
using OnnxSubgraph = std::shared_ptr<const OnnxGraph>;

// A port stands for a type. Lists of anything but numbers and strings are not read: they give std::monostate.
using OnnxAttribute = std::variant<std::monostate, int64_t, float, std::string, std::vector<int64_t>,
                                   std::vector<float>, OnnxTensor, std::vector<std::string>, OnnxSubgraph, OnnxPort>;

struct OnnxNode {
  std::string op;
  std::string domain;   // Empty for ONNX's own operators.
  int64_t version = 0;  // The opset of its domain; 0 if the model does not say.
  std::string name;
  std::vector<std::string> inputs, outputs;  // An optional one that is left out is empty.
  std::map<std::string, OnnxAttribute> attributes;
  int position = 0;  // Among the file's nodes in its graph: its own, or that of the call which it came from

  // Only before flattening; see formats/onnx_flatten.h.
  std::string overload;
  std::map<std::string, std::string> references;  // The attributes that are those of the function round it
};

struct OnnxGraph {
  std::vector<OnnxNode> nodes;
  std::vector<OnnxPort> inputs, outputs;
  std::vector<OnnxTensor> initializers;  // Only before flattening
};

// Each call of a function is replaced by its nodes, and no two tensors have one name, even in different subgraphs.
struct OnnxModel {
  std::string source;  // What messages call it: the file's name, if it has one.
  OnnxGraph graph;
  // Of all graphs: the initializers, and the values of Constant nodes and of constants' Identity nodes under the names
  // of their outputs. Those nodes are in no graph, and no constant is among a graph's inputs.
  std::vector<OnnxTensor> constants;
  int node_count = 0;  // In the file's main graph
};

// Of subgraphs and of calls, together.
inline constexpr int kDeepestNesting = 64;

// The node's own name or, if it has none, one made from its first output.
std::string node_name(const OnnxNode& node);

// Errors name the file. External data is looked for in the file's folder.
OnnxModel read_onnx_file(const std::filesystem::path& file);
// Refuses external data, since there is no folder to look in.
OnnxModel read_onnx_bytes(const Bytes& bytes);
// Errors name the source. External data is looked for beside `file`, and refused if that is empty.
OnnxModel read_onnx(const Bytes& bytes, const std::string& source, const std::filesystem::path& file);

// Such as "float32" or "bfloat16", for any of ONNX's numbers.
std::string onnx_type_name(DType type);

}  // namespace trivet::formats
