// Reads ONNX models into networks, and their weights into refitters.
#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "NvInfer.h"

#define NV_ONNX_PARSER_MAJOR 0
#define NV_ONNX_PARSER_MINOR 1
#define NV_ONNX_PARSER_PATCH 0
#define NV_ONNX_PARSER_VERSION 100

// The positions of some nodes in the model, and whether they are supported.
using SubGraph_t = std::pair<std::vector<size_t>, bool>;
using SubGraphCollection_t = std::vector<SubGraph_t>;

namespace nvonnxparser {

enum class ErrorCode : int32_t {
  kSUCCESS,
  kINTERNAL_ERROR,
  kMEM_ALLOC_FAILED,
  kMODEL_DESERIALIZE_FAILED,
  kINVALID_VALUE,
  kINVALID_GRAPH,
  kINVALID_NODE,
  kUNSUPPORTED_GRAPH,
  kUNSUPPORTED_NODE,
  kUNSUPPORTED_NODE_ATTR,
  kUNSUPPORTED_NODE_INPUT,
  kUNSUPPORTED_NODE_DATATYPE,
  kUNSUPPORTED_NODE_DYNAMIC,
  kUNSUPPORTED_NODE_SHAPE,
  kREFIT_FAILED,
};

// All are hints.
enum class OnnxParserFlag : int32_t {
  kNATIVE_INSTANCENORM,
  kENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA,
  kREPORT_CAPABILITY_DLA,
  kENABLE_PLUGIN_OVERRIDE,
  kADJUST_FOR_DLA,
};
using OnnxParserFlags = uint32_t;

template <class Enum>
constexpr int32_t EnumMax() noexcept;
TRIVET_LAST_OF_ENUM(ErrorCode, kREFIT_FAILED)
TRIVET_LAST_OF_ENUM(OnnxParserFlag, kADJUST_FOR_DLA)

class IParserError {
 public:
  virtual ErrorCode code() const noexcept = 0;
  virtual char const* desc() const noexcept = 0;
  // The model's file, 0, and the call that failed.
  virtual char const* file() const noexcept = 0;
  virtual int32_t line() const noexcept = 0;
  virtual char const* func() const noexcept = 0;
  // The node's position in the model, or -1.
  virtual int32_t node() const noexcept = 0;
  virtual char const* nodeName() const noexcept = 0;
  virtual char const* nodeOperator() const noexcept = 0;
  char const* const* localFunctionStack() const noexcept { return nullptr; }
  int32_t localFunctionStackSize() const noexcept { return 0; }

 protected:
  virtual ~IParserError() = default;
};

namespace detail {

class IKeepsErrors : public nvinfer1::IOwnedByCaller {
 public:
  virtual int32_t getNbErrors() const noexcept = 0;
  // It lasts until clearErrors().
  virtual IParserError const* getError(int32_t index) const noexcept = 0;
  virtual void clearErrors() noexcept = 0;
};

}  // namespace detail

// A model's bytes are copied. Its external data is looked for beside `modelPath`.
class IParser : public detail::IKeepsErrors {
 public:
  virtual bool parse(void const* model, size_t size, char const* modelPath = nullptr) noexcept = 0;
  virtual bool parseFromFile(char const* modelFile, int32_t verbosity) noexcept = 0;
  bool parseWithWeightDescriptors(void const* model, size_t size) noexcept { return parse(model, size); }

  // parse() in steps, between which initializers may be given other values.
  virtual bool loadModelProto(void const* model, size_t size, char const* modelPath = nullptr) noexcept = 0;
  virtual bool loadInitializer(char const* name, void const* data, size_t size) noexcept = 0;
  virtual bool parseModelProto() noexcept = 0;

  virtual bool supportsOperator(char const* name) const noexcept = 0;
  // It parses the model. The subgraphs are then the runs of nodes that are all supported, or all not.
  bool supportsModelV2(void const* model, size_t size, char const* modelPath = nullptr) noexcept {
    return parse(model, size, modelPath);
  }
  virtual int64_t getNbSubgraphs() noexcept = 0;
  virtual bool isSubgraphSupported(int64_t index) noexcept = 0;
  virtual int64_t* getSubgraphNodes(int64_t index, int64_t& length) noexcept = 0;
  bool supportsModel(void const* model, size_t size, SubGraphCollection_t& subgraphs,
                     char const* modelPath = nullptr) noexcept {
    bool const isSupported = supportsModelV2(model, size, modelPath);
    for (int64_t i = 0, length = 0; i < getNbSubgraphs(); ++i) {
      int64_t const* nodes = getSubgraphNodes(i, length);
      subgraphs.emplace_back(std::vector<size_t>(nodes, nodes + length), isSubgraphSupported(i));
    }
    return isSupported;
  }

  // By the node's name in the model.
  virtual nvinfer1::ITensor const* getLayerOutputTensor(char const* name, int64_t index) noexcept = 0;
  // An engine never loads a library, so there are none.
  char const* const* getUsedVCPluginLibraries(int64_t& count) const noexcept { return count = 0, nullptr; }

  virtual void setFlags(OnnxParserFlags flags) noexcept = 0;
  virtual OnnxParserFlags getFlags() const noexcept = 0;
  void setFlag(OnnxParserFlag flag) noexcept { setFlags(getFlags() | bit(flag)); }
  void clearFlag(OnnxParserFlag flag) noexcept { setFlags(getFlags() & ~bit(flag)); }
  bool getFlag(OnnxParserFlag flag) const noexcept { return (getFlags() & bit(flag)) != 0; }
  bool setBuilderConfig(nvinfer1::IBuilderConfig const*) noexcept { return true; }  // It matters only to a DLA.

 private:
  static OnnxParserFlags bit(OnnxParserFlag flag) noexcept { return 1U << (static_cast<uint32_t>(flag) & 31U); }
};

// Gives a refitter all of a model's weights. IRefitter::refitCudaEngine() then puts them into the engine.
class IParserRefitter : public detail::IKeepsErrors {
 public:
  virtual bool refitFromBytes(void const* model, size_t size, char const* modelPath = nullptr) noexcept = 0;
  virtual bool refitFromFile(char const* modelFile) noexcept = 0;
};

IParser* createParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) noexcept;
inline IParser* createParser(nvinfer1::INetworkDefinition* network, nvinfer1::ILogger& logger) noexcept {
  return network != nullptr ? createParser(*network, logger) : nullptr;
}
IParserRefitter* createParserRefitter(nvinfer1::IRefitter& refitter, nvinfer1::ILogger& logger) noexcept;

}  // namespace nvonnxparser

extern "C" int32_t getNvOnnxParserVersion() noexcept;
