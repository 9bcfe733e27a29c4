// What lies behind an INetworkDefinition: its tensors and layers, which stay where they are for as long as it lives.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "layers/kinds.h"
#include "network/item.h"
#include "network/network.h"
#include "tensorrt/reporter.h"
#include "trivet/tensorrt/NvInferNetworkBase.h"

namespace nvinfer1 {
class INetworkDefinition;
}

namespace trivet::tensorrt {

using network::kNoTensor;
using network::TensorId;
using nvinfer1::detail::Value;

inline constexpr const char* kImplicitBatchAxis = "implicit batch";

class Model;
class Shapes;

class Tensor final : public nvinfer1::ITensor {
 public:
  Tensor(Model& owner, TensorId position, network::Tensor declared)
      : model(owner), id(position), record(std::move(declared)) {}

  void setName(const char* name) noexcept override;
  const char* getName() const noexcept override { return record.name.c_str(); }
  void setDimensions(const nvinfer1::Dims& dimensions) noexcept override;
  nvinfer1::Dims getDimensions() const noexcept override;
  void setDimensionName(int32_t index, const char* name) noexcept override;
  const char* getDimensionName(int32_t index) const noexcept override;
  void setType(nvinfer1::DataType type) noexcept override;
  nvinfer1::DataType getType() const noexcept override;
  void setAllowedFormats(nvinfer1::TensorFormats allowed) noexcept override;
  nvinfer1::TensorFormats getAllowedFormats() const noexcept override { return formats; }
  void setLocation(nvinfer1::TensorLocation location) noexcept override;
  nvinfer1::TensorLocation getLocation() const noexcept override;
  void setBroadcastAcrossBatch(bool broadcast) noexcept override;
  bool getBroadcastAcrossBatch() const noexcept override { return is_broadcast; }
  bool setDynamicRange(float min, float max) noexcept override;
  bool dynamicRangeIsSet() const noexcept override { return range.has_value(); }
  void resetDynamicRange() noexcept override { range.reset(); }
  float getDynamicRangeMin() const noexcept override;
  float getDynamicRangeMax() const noexcept override;
  bool isNetworkInput() const noexcept override { return is_input; }
  bool isNetworkOutput() const noexcept override { return is_output; }
  bool isShapeTensor() const noexcept override;
  bool isExecutionTensor() const noexcept override;

  // As the program sees them. They throw if its layer, or one before that, is invalid.
  Dims shape() const;
  DType type() const;
  // What the caller holds, if it is a port and that was chosen.
  std::optional<DType> held_type() const;
  void set_shape(const nvinfer1::Dims& dimensions);
  // An input's axes in the graph.
  std::vector<network::Axis> axes(bool implicit_batch) const;
  // Once an Int8 input is to have a range, its bytes stand for floats, unless the network dequantises them itself.
  void settle_int8_input();

  Model& model;
  const TensorId id;
  network::Tensor record;     // Only an input or a parsed constant has a type and a shape here.
  std::string weight_name;    // Of a parsed constant: its name in the file, which refits go by
  Layer* producer = nullptr;  // None for an input, and for a tensor inside a parsed node's subgraph
  bool is_input = false, is_output = false;
  bool is_used = false;         // By the parsed model
  bool declares_batch = false;  // A parsed input's shape starts with the batch, even where that is implicit.
  bool is_broadcast = false;
  std::optional<DType> port_type;  // What the caller holds, if it is an input or an output
  std::optional<std::pair<float, float>> range;
  nvinfer1::TensorFormats formats = 1;

 private:
  // The position in record.shape of an input's dimension.
  size_t declared_axis(int32_t index) const;
};

// A loop or a conditional.
struct Structure {
  virtual ~Structure() = default;

  std::string name;
  bool is_loop = false;
  std::vector<Layer*> boundary;
};

class Layer final : public nvinfer1::detail::ILayerState {
 public:
  Layer(Model& owner, int position, const layers::LayerClass& typed);

  nvinfer1::LayerType type() const noexcept override { return type_; }
  void set_name(const char* name) noexcept override;
  const char* name() const noexcept override { return node.name.c_str(); }
  void set_metadata(const char* text) noexcept override;
  const char* metadata() const noexcept override { return metadata_.c_str(); }
  int32_t input_count() const noexcept override;
  int32_t output_count() const noexcept override { return static_cast<int32_t>(node.outputs.size()); }
  nvinfer1::ITensor* input(int32_t index) const noexcept override;
  nvinfer1::ITensor* output(int32_t index) const noexcept override;
  void set_input(int32_t index, nvinfer1::ITensor& tensor) noexcept override;
  void set_precision(const nvinfer1::DataType* type) noexcept override;
  nvinfer1::DataType precision() const noexcept override;
  bool has_precision() const noexcept override { return asked_precision.has_value(); }
  void set_output_type(int32_t index, const nvinfer1::DataType* type) noexcept override;
  nvinfer1::DataType output_type(int32_t index) const noexcept override;
  bool has_output_type(int32_t index) const noexcept override { return output_types.contains(index); }
  bool set(const char* setting, const Value& value) noexcept override;
  Value get(const char* setting) const noexcept override;
  void* companion() const noexcept override { return companion_object.get(); }

  // Like set(), but throws.
  void change(const std::string& setting, const Value& value);
  // Whether the layer itself converts its output, and has been told to.
  bool convert_output(std::optional<nvinfer1::DataType> type);
  // Whether Int8 for its output means floats in steps of their range, and not a conversion to whole numbers.
  bool has_ranged_int8() const;
  // Such as `layer "conv1"`.
  std::string describe() const;
  // Its inputs, and what its subgraphs take from outside.
  std::vector<TensorId> reads() const;

  Model& model;
  const int position;
  std::unique_ptr<nvinfer1::ILayer> object;
  const layers::Kind* kind = nullptr;  // Null for an ONNX node
  network::Node node;                  // A parsed constant has no expander: its output holds the data.
  std::map<std::string, nvinfer1::Weights, std::less<>> weights;
  std::optional<DType> asked_precision;
  std::map<int, DType> output_types;
  Structure* structure = nullptr;          // Whose boundary it is on
  std::shared_ptr<void> companion_object;  // See ILayerState::companion.

  // Of a parsed node.
  bool is_parsed = false;  // It stays so if it gets a kind. Its axes count the batch, even an implicit one.
  int first_setting_input = INT32_MAX;  // Constants from this input on are settings to the program, such as a kernel.
  // What its subgraphs name from outside, and what now stands for each. The program sees these as its last inputs.
  std::vector<TensorId> named_in_bodies, captured;
  mutable layers::Attributes worked_out;

 private:
  // Reports a failure under the layer's name.
  template <class Work>
  bool attempt(std::string_view call, Work work) const;
  bool shows_input(int index) const;
  Tensor& output_tensor(int index) const;

  nvinfer1::LayerType type_;
  std::string metadata_;
};

class Model {
 public:
  Model(const Reporter& maker, uint32_t creation_flags, std::function<bool()> has_implicit_batch);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  bool is_strongly_typed() const;
  // Whether the flags allow it, and whether the program has shown that it means it.
  bool may_have_implicit_batch() const { return flags == 0; }
  bool has_implicit_batch() const { return may_have_implicit_batch() && has_implicit_batch_ && has_implicit_batch_(); }
  // Old programs reveal it last of all. Until then, a plugin that does not see the batch gives other shapes each way.
  bool has_unsettled_shapes() const {
    return hides_batch_from_plugin && may_have_implicit_batch() && !has_implicit_batch();
  }
  // Whether they are unsettled, and the inputs look like images with no batch.
  bool seems_to_lack_batch() const;

  // Throws if it belongs to another network.
  Tensor& own(nvinfer1::ITensor& tensor);
  Tensor& add_tensor(network::Tensor record);
  // A null input is left out. `outputs` overrides the kind's count.
  Layer& add_layer(const layers::Kind& kind, std::span<nvinfer1::ITensor* const> given,
                   std::span<const nvinfer1::detail::Setting> settings = {}, std::optional<int> output_count = {});

  Shapes& shapes(bool implicit_batch);
  // To be called on each edit that may change a shape or a type.
  void changed(const Layer& layer);
  void changed(const Tensor& input);

  using WeightsKey = std::tuple<const void*, int64_t, DType>;

  Reporter reporter;
  const uint32_t flags;
  std::string name = "Unnamed Network 0";
  std::deque<Tensor> tensors;
  std::deque<Layer> layers;
  std::vector<std::shared_ptr<Structure>> structures;
  std::vector<TensorId> inputs, outputs;
  std::map<WeightsKey, std::string> weight_names;
  std::set<std::string> marked_refittable;
  // Of what was parsed: its source, bodies, constants and fingerprints. The bodies refer to `tensors`.
  network::Network parsed;
  std::vector<Bytes> replaced_constants;  // The program may still hold Weights that point into them.
  int64_t exported_batch = -1;            // Axis 0 of the first input in the file
  std::string parse_failure;              // The first, after which nothing is built
  bool hides_batch_from_plugin = false;

 private:
  std::function<bool()> has_implicit_batch_;
  std::array<std::unique_ptr<Shapes>, 2> shapes_;
};

const std::shared_ptr<Model>& model_of(const nvinfer1::INetworkDefinition& network);

// A list or a text points into the attribute.
Value value_of(const network::Attribute& attribute);
// For all but Weights and the empty Value.
network::Attribute attribute_of(const Value& value);
// Throws unless the count, the address and the type make sense.
nvinfer1::Weights checked_weights(const Value& value);
// The caller's own memory, which has no owner; or, for a type of 4 bits, a copy with a byte for each element.
Bytes bytes_of(const nvinfer1::Weights& weights);

nvinfer1::ILoop* add_loop(Model& model);
nvinfer1::IIfConditional* add_conditional(Model& model);

}  // namespace trivet::tensorrt
