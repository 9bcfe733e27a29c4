// The built-in plugins, behind ordinary creators.
#pragma once

#include <memory>
#include <string>

#include "plugins/built_in.h"
#include "tensorrt/plugins/fields.h"

namespace trivet::tensorrt {

std::unique_ptr<nvinfer1::IPluginCreator> make_creator(const plugins::BuiltIn& plugin, int version,
                                                       const std::string& name_space);
bool is_built_in(const nvinfer1::IPluginCreatorInterface& creator);

// If the plugin is from such a creator, gives the node its kind, attributes and expander.
bool describe_built_in(const nvinfer1::IPluginV2& plugin, network::Node& node);

}  // namespace trivet::tensorrt
