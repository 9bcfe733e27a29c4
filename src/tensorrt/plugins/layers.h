// For the ONNX parser: how a node that is a plugin looks as a layer.
#pragma once

#include <memory>
#include <optional>

#include "layers/kinds.h"
#include "tensorrt/reporter.h"

namespace trivet::tensorrt {

struct PluginLayer {
  layers::LayerClass typed;
  std::shared_ptr<void> companion;
};

// Also warns of the fields that the node left unset.
std::optional<PluginLayer> plugin_layer(const network::Node& node, const Reporter& reporter);

}  // namespace trivet::tensorrt
