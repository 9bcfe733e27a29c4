// Plugins as nodes of a network.
#pragma once

#include <memory>
#include <vector>

#include "plugins/source.h"
#include "tensorrt/plugins/adapters.h"

namespace trivet::tensorrt {

// The attribute that lists which of a node's inputs give an IPluginV3 sizes, and not data.
inline constexpr const char* kShapeInputs = "tensorrt_plugin_shape_input_indices";

// Each expansion works on a clone, which a build then configures and leaves to its engine.
class UserPlugin final : public plugins::Source {
 public:
  explicit UserPlugin(std::unique_ptr<Adapter> plugin);

  const Adapter& adapter() const { return *plugin_; }
  std::vector<graph::Value> expand(network::NodeContext& node) const override;

 private:
  std::unique_ptr<Adapter> plugin_;
};

}  // namespace trivet::tensorrt
