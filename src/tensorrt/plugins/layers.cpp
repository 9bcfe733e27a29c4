#include "tensorrt/plugins/layers.h"

#include <algorithm>

#include "tensorrt/network/model.h"
#include "tensorrt/plugins/built_in_creators.h"
#include "tensorrt/plugins/nodes.h"
#include "trivet/tensorrt/NvInferNetwork.h"

namespace trivet::tensorrt {
namespace {

using nvinfer1::ITensor;
using nvinfer1::LayerType;

const layers::Kind& kind_of(const Adapter& plugin) {
  static const layers::Kind kV2{"PluginV2", layers::typed<nvinfer1::IPluginV2Layer>(LayerType::kPLUGIN_V2)};
  static const layers::Kind kV3{"PluginV3", layers::typed<nvinfer1::IPluginV3Layer>(LayerType::kPLUGIN_V3)};
  return plugin.interface() == kPluginV2 ? kV2 : kV3;
}

std::shared_ptr<void> companion_of(const std::shared_ptr<const UserPlugin>& source) {
  return {source, source->adapter().object()};
}

std::vector<ITensor*> listed(ITensor* const* tensors, int32_t count) {
  if (count < 0 || (count > 0 && tensors == nullptr)) fail("the list of inputs is null, or its length is negative");
  if (std::count(tensors, tensors + count, nullptr) > 0) fail("an input is null");
  return {tensors, tensors + count};
}

Layer& add_plugin(Model& model, const std::vector<ITensor*>& inputs, std::unique_ptr<Adapter> clone) {
  const auto source = std::make_shared<const UserPlugin>(std::move(clone));
  const Adapter& plugin = source->adapter();
  Layer& layer = model.add_layer(kind_of(plugin), inputs, {}, plugin.output_count());
  layer.companion_object = companion_of(source);
  if (plugin.interface() == kPluginV2 &&
      describe_built_in(*static_cast<const nvinfer1::IPluginV2*>(plugin.object()), layer.node)) {
    return layer;
  }
  model.hides_batch_from_plugin = model.hides_batch_from_plugin || plugin.has_hidden_batch();
  layer.node.plugin = source;
  layer.node.expander = plugins::expand_source;
  return layer;
}

}  // namespace

std::optional<PluginLayer> plugin_layer(const network::Node& node, const Reporter& reporter) {
  auto source = std::dynamic_pointer_cast<const UserPlugin>(node.plugin);
  if (source && !source->unset_fields.empty()) {
    reporter.log(Severity::Warning, formatted(R"(node "{}" ({}) has no attribute for these fields of its plugin: {})",
                                              node.name, node.kind, join(source->unset_fields, ", ")));
  }
  const plugins::BuiltIn* const built_in = source ? nullptr : plugins::find_built_in(node.kind);
  if (built_in != nullptr && built_in->expander == node.expander) {
    source = std::make_shared<const UserPlugin>(
        adopt(make_creator(*built_in, 1, "")->createPlugin(built_in->name, nullptr), "createPlugin"));
  }
  if (!source) return std::nullopt;
  return PluginLayer{kind_of(source->adapter()).object, companion_of(source)};
}

}  // namespace trivet::tensorrt

namespace nvinfer1 {

using namespace trivet::tensorrt;

IPluginV2Layer* INetworkDefinition::addPluginV2(ITensor* const* inputs, int32_t nbInputs, IPluginV2& plugin) noexcept {
  Model& model = *model_of(*this);
  return model.reporter.attempt("INetworkDefinition::addPluginV2", nullptr, [&] {
    const Layer& layer = add_plugin(model, listed(inputs, nbInputs), adopt(plugin.clone(), "clone"));
    return static_cast<IPluginV2Layer*>(layer.object.get());
  });
}

IPluginV3Layer* INetworkDefinition::addPluginV3(ITensor* const* inputs, int32_t nbInputs, ITensor* const* shapeInputs,
                                                int32_t nbShapeInputs, IPluginV3& plugin) noexcept {
  Model& model = *model_of(*this);
  return model.reporter.attempt("INetworkDefinition::addPluginV3", nullptr, [&] {
    std::vector<ITensor*> all = listed(inputs, nbInputs);
    std::vector<int64_t> positions;
    for (ITensor* sizes : listed(shapeInputs, nbShapeInputs)) {
      positions.push_back(std::ssize(all));
      all.push_back(sizes);
    }
    IPluginV3* const clone = plugin.clone();
    if (clone == &plugin) trivet::fail("the plugin's clone did not return a new plugin");
    Layer& layer = add_plugin(model, all, adopt(clone, "clone"));
    layer.node.attributes[kShapeInputs] = positions;
    return static_cast<IPluginV3Layer*>(layer.object.get());
  });
}

}  // namespace nvinfer1
