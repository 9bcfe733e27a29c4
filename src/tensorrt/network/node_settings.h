// Which of TensorRT's layers each ONNX operator is like, and the settings that such a layer would have.
#pragma once

#include "tensorrt/network/model.h"

namespace trivet::tensorrt {

// The nearest there is. A node that is like no layer is a plain ILayer of the type kPLUGIN.
layers::LayerClass class_of(const network::Node& node);
// For Layer::first_setting_input.
int first_setting_input(const network::Node& node);

struct NodeSettings {
  layers::Attributes settings;  // Weights are Arrays of floats.
  // If a layer with those settings and the node's first `inputs` inputs does just what the node does.
  const layers::Kind* kind;
  size_t inputs;
};
NodeSettings settings_of(const Layer& parsed);

}  // namespace trivet::tensorrt
