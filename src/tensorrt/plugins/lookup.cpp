// Makes plugins through their creators: for the nodes of a model, and for the steps of an engine.
#include "base/error.h"
#include "tensorrt/plugins/built_in_creators.h"
#include "tensorrt/plugins/nodes.h"

namespace trivet {
namespace {

using nvinfer1::IPluginCreator;
using nvinfer1::IPluginCreatorV3One;
using nvinfer1::TensorRTPhase;
using tensorrt::adopt;

std::string text_attribute(const network::Node& node, const std::string& name, const std::string& otherwise) {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) return otherwise;
  if (const auto* number = std::get_if<int64_t>(&found->second)) return std::to_string(*number);
  const auto* text = std::get_if<std::string>(&found->second);
  return text != nullptr ? *text : otherwise;
}

}  // namespace

void plugins::find_for(network::Node& node, const std::string& name) {
  const std::string version = text_attribute(node, "plugin_version", "1");
  const std::string name_space = text_attribute(node, "plugin_namespace", "");
  auto* const creator = getPluginRegistry()->getCreator(name.c_str(), version.c_str(), name_space.c_str());
  if (creator == nullptr) return;
  if (tensorrt::is_built_in(*creator)) {
    node.expander = find_built_in(name)->expander;
    return;
  }
  node.expander = expand_source;

  auto* const older = dynamic_cast<IPluginCreator*>(creator);
  auto* const newer = dynamic_cast<IPluginCreatorV3One*>(creator);
  const auto fields = std::make_shared<tensorrt::Fields>();
  std::vector<std::string> unset;
  for (const auto& field : tensorrt::list_of(older != nullptr ? older->getFieldNames() : newer->getFieldNames())) {
    const std::string field_name = tensorrt::text_or_empty(field.name);
    if (const auto given = node.attributes.find(field_name); given != node.attributes.end()) {
      fields->add(field, given->second);
    } else {
      unset.push_back(field_name);
    }
  }

  const char* const title = node.name.empty() ? name.c_str() : node.name.c_str();
  std::unique_ptr<tensorrt::Adapter> plugin;
  if (older != nullptr) {
    nvinfer1::IPluginV2* const made = older->createPlugin(title, &fields->collection());
    plugin = adopt(made, "createPlugin");
    // Its engine will look for the creator under the plugin's own namespace. The plugin may keep just the pointer.
    if (!name_space.empty()) made->setPluginNamespace(fields->keep(name_space));
  } else {
    plugin = adopt(newer->createPlugin(title, &fields->collection(), TensorRTPhase::kBUILD), "createPlugin");
  }
  plugin->fields = fields;
  auto source = std::make_shared<tensorrt::UserPlugin>(std::move(plugin));
  source->unset_fields = std::move(unset);
  node.plugin = std::move(source);
}

std::shared_ptr<runtime::Plugin> runtime::restore_plugin(const plan::PluginCall& call) {
  const char* const name = call.name.c_str();
  auto* const creator = getPluginRegistry()->getCreator(name, call.version.c_str(), call.name_space.c_str());
  if (creator == nullptr || tensorrt::is_built_in(*creator)) {
    fail(R"(no plugin "{}" of version "{}" is registered in the namespace "{}". Load its library, or register its )"
         "creator, before the engine: an engine never loads a library by itself.",
         call.name, call.version, call.name_space);
  }
  if (auto* older = dynamic_cast<IPluginCreator*>(creator); older != nullptr && call.interface == tensorrt::kPluginV2) {
    const void* const state = call.state.empty() ? static_cast<const void*>("") : call.state.data();
    return adopt(older->deserializePlugin(name, state, call.state.size()), "deserializePlugin");
  }
  auto* const newer = dynamic_cast<IPluginCreatorV3One*>(creator);
  if (newer == nullptr || call.interface != tensorrt::kPluginV3) {
    fail("the engine has an IPluginV{}, but the creator that is registered makes another kind", call.interface);
  }
  const auto fields = std::make_shared<tensorrt::Fields>();
  fields->add_saved(call.state.span());
  std::shared_ptr<tensorrt::Adapter> plugin =
      adopt(newer->createPlugin(name, &fields->collection(), TensorRTPhase::kRUNTIME), "createPlugin", call.tactic);
  plugin->fields = fields;
  return plugin;
}

}  // namespace trivet
