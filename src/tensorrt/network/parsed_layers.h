// How an ONNX node looks as a TensorRT layer. It stays an ONNX node: settings are translated as they are read and set.
#pragma once

#include <optional>
#include <string>

#include "tensorrt/network/model.h"

namespace trivet::tensorrt {

// Both throw if the node has nothing that the setting stands for. A list that is worked out is kept in `storage`.
Value get_parsed(const Layer& layer, const std::string& setting, network::Attribute& storage);
void set_parsed(Layer& layer, const std::string& setting, const Value& value);
// Throws unless the node's input means what that of the layer's class does.
void check_parsed_input(const Layer& layer, int index);
// Makes a Cast or an Identity convert to the type. False for other nodes.
bool convert_parsed_output(Layer& layer, DType type);
// If the constant at this input is the layer's own weights.
std::optional<nvinfer1::WeightsRole> parsed_role(const Layer& layer, int input);

}  // namespace trivet::tensorrt
