// How an ONNX node looks as a TensorRT layer. It stays an ONNX node, whose settings are worked out as they are read,
// until a setter changes one. Then it becomes a layer of the layer API, if there is one that does just the same.
#pragma once

#include <optional>
#include <string>

#include "tensorrt/network/model.h"

namespace trivet::tensorrt {

// If a constant at this input is the layer's own weights.
std::optional<nvinfer1::WeightsRole> parsed_role(const Layer& layer, int input);

// Throws if the node has nothing that the setting stands for. The result lies in the layer's `worked_out`.
Value get_parsed(const Layer& layer, const std::string& setting);
// Returns false if the layer now has a kind, and is yet to be set as any other is. Throws if neither can be.
bool set_parsed(Layer& layer, const std::string& setting, const Value& value);
// Makes the input mean what it does for the layer's class. Throws if it cannot.
void prepare_parsed_input(Layer& layer, int index);

// The parsed constant that a layer shows as these weights, if any.
const Tensor* parsed_weights(const Layer& layer, std::string_view setting);
// Gives the layer other values in its place, under a name of their own. False if there is no such constant.
bool replace_parsed_weights(Layer& layer, std::string_view setting, const Value& value);
nvinfer1::Weights weights_of(const Tensor& constant);

}  // namespace trivet::tensorrt
