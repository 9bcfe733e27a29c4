// TensorRT's layers, as a table for each topic. A layer is a network::Node whose attributes are its settings, under
// their Python names: an integer for a number, a flag or an enum; a float; a text; or a list of integers or floats.
// A double is an Array, and so must its default be.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "network/network.h"
#include "trivet/tensorrt/NvInferLayerBase.h"

namespace trivet::layers {

using Attributes = std::map<std::string, network::Attribute>;

network::Array double_setting(double value);

// A setting of type Weights. The expander finds it as a constant vector at `input`, unless it is empty; its DataType is
// the attribute "<setting>.type". A layer that has both those weights and a tensor at that input is refused.
struct WeightsSlot {
  std::string_view setting;
  int input;
  nvinfer1::WeightsRole role;
};

// The typed class of a layer's object.
struct LayerClass {
  nvinfer1::LayerType type;
  nvinfer1::ILayer* (*make)();
};

template <class Typed>
LayerClass typed(nvinfer1::LayerType type) {
  return {type, []() -> nvinfer1::ILayer* { return new Typed; }};
}

struct Kind {
  std::string_view name;  // As in "(Unnamed Layer* 0) [Convolution]". The node's kind has kPrefix before it.
  LayerClass object;
  // It need not read every setting. Under an implicit batch, see layers/batch.h.
  network::Expander expander;
  Attributes defaults;
  std::vector<WeightsSlot> weights;
  int most_inputs = 0;  // That setInput may reach, if more than the layer is added with
  int outputs = 1;
  // It works on elements alone or counts axes from the end, so an implicit batch needs nothing of the expander.
  bool ignores_batch = false;
  // The setting, a DataType, that setOutputType(0, ...) changes. Without one, that is a request to the builder.
  std::string_view output_type;
  // Runs once, after the add call's settings, for defaults that depend on those or on the rank of input 0. That is as
  // the program sees it, and -1 if it is not known.
  void (*complete)(Attributes& settings, const std::function<int()>& rank) = nullptr;
  // Runs after each change of a setting, for those that stand for others.
  void (*changed)(Attributes& settings, std::string_view setting) = nullptr;
};
using Kinds = std::vector<Kind>;

Kinds arithmetic_kinds();
Kinds attention_kinds();
Kinds basic_kinds();
Kinds boundary_kinds();
Kinds indexing_kinds();
Kinds movement_kinds();
Kinds product_kinds();
Kinds quantization_kinds();
Kinds statistics_kinds();

inline constexpr std::string_view kPrefix = "tensorrt.";

// By its name. Null if there is none.
const Kind* find_kind(std::string_view name);
// For a node's kind, prefix and all. Null if there is none.
network::Expander find_expander(std::string_view kind);

}  // namespace trivet::layers
