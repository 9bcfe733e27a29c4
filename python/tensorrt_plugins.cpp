// The registry, its creators and their plugins, as Python sees them.
#include "tensorrt_plugins.h"

#include "trivet/plugins.h"

namespace trivet::tensorrt {
namespace {

using namespace nvinfer1;

nb::object owned(IPluginV2* plugin) {
  return plugin != nullptr ? nb::cast(Plugin{{plugin, [](IPluginV2* done) { done->destroy(); }}}) : nb::none();
}
nb::object owned(IPluginV3* plugin) {
  return plugin != nullptr ? nb::cast(Plugin{nullptr, std::shared_ptr<IPluginV3>(plugin)}) : nb::none();
}

// (is of version 3, name, version, namespace, outputs)
nb::tuple describe(const Plugin& plugin) {
  if (const IPluginV2* own = plugin.older.get()) {
    return nb::make_tuple(false, Text(own->getPluginType()), Text(own->getPluginVersion()),
                          Text(own->getPluginNamespace()), own->getNbOutputs());
  }
  auto* core = dynamic_cast<IPluginV3OneCore*>(plugin.newer->getCapabilityInterface(PluginCapabilityType::kCORE));
  auto* build = dynamic_cast<IPluginV3OneBuild*>(plugin.newer->getCapabilityInterface(PluginCapabilityType::kBUILD));
  if (core == nullptr) throw nb::value_error("the plugin has no IPluginV3OneCore");
  return nb::make_tuple(true, Text(core->getPluginName()), Text(core->getPluginVersion()),
                        Text(core->getPluginNamespace()), build != nullptr ? build->getNbOutputs() : 0);
}

// (is of version 3, name, version, namespace, fields)
nb::tuple describe_creator(IPluginCreatorInterface& creator) {
  const auto of = [](bool is_newer, auto& own) {
    return nb::make_tuple(is_newer, Text(own.getPluginName()), Text(own.getPluginVersion()),
                          Text(own.getPluginNamespace()), plain(several(own.getFieldNames())));
  };
  auto* const older = dynamic_cast<IPluginCreator*>(&creator);
  return older != nullptr ? of(false, *older) : of(true, dynamic_cast<IPluginCreatorV3One&>(creator));
}

std::vector<ITensor*> tensors_of(nb::handle handles) {
  std::vector<ITensor*> tensors;
  for (const nb::handle tensor : handles) tensors.push_back(&nb::cast<ITensor&>(tensor));
  return tensors;
}

void bind_plugin_objects(nb::module_& module) {
  Interface<IDimensionExpr>(module, "IDimensionExpr")
      .TRIVET_METHOD(IDimensionExpr, isConstant)
      .TRIVET_METHOD(IDimensionExpr, getConstantValue)
      .TRIVET_METHOD(IDimensionExpr, isSizeTensor);
  Interface<IExprBuilder>(module, "IExprBuilder")
      .TRIVET_METHOD(IExprBuilder, constant)
      .TRIVET_METHOD(IExprBuilder, operation)
      .TRIVET_METHOD(IExprBuilder, declareSizeTensor);
  Interface<Plugin>(module, "Plugin")
      .def("describe", &describe)
      .def("python_side", [](Plugin& self) { return python_side(self); })
      .def("clone", [](Plugin& self) { return self.older ? owned(self.older->clone()) : owned(self.newer->clone()); })
      .def("setPluginNamespace", [](Plugin& self, Text text) { self.older->setPluginNamespace(text); })
      .def("serialize", [](Plugin& self) {
        std::string state(self.older->getSerializationSize(), '\0');
        self.older->serialize(state.data());
        return nb::bytes(state.data(), state.size());
      });
  module.def("plugin_of", [](ILayer& layer) {
    const std::shared_ptr<void> unowned;
    if (layer.getType() == LayerType::kPLUGIN_V2)
      return Plugin{{unowned, &static_cast<IPluginV2Layer&>(layer).getPlugin()}};
    if (layer.getType() != LayerType::kPLUGIN_V3) throw nb::type_error("the layer is not a plugin");
    return Plugin{nullptr, {unowned, &static_cast<IPluginV3Layer&>(layer).getPlugin()}};
  });
  module.def(
      "add_plugin",
      [](INetworkDefinition& network, nb::handle inputs, nb::handle shape_inputs, Plugin& plugin) -> ILayer* {
        const std::vector<ITensor*> data = tensors_of(inputs), sizes = tensors_of(shape_inputs);
        const auto count = static_cast<int32_t>(data.size());
        if (plugin.older) return network.addPluginV2(data.data(), count, *plugin.older);
        return network.addPluginV3(data.data(), count, sizes.data(), static_cast<int32_t>(sizes.size()), *plugin.newer);
      },
      nb::rv_policy::reference);
}

}  // namespace

void bind_plugins(nb::module_& module) {
  using Creator = IPluginCreatorInterface;
  bind_plugin_objects(module);
  Interface<Creator>(module, "PluginCreator")
      .def("describe", &describe_creator)
      .def("python_side", [](Creator& self) { return python_side(self); })
      .def("setPluginNamespace",
           [](Creator& self, Text text) { dynamic_cast<IPluginCreator&>(self).setPluginNamespace(text); })
      .def("create",
           [](Creator& self, Text name, nb::handle given, TensorRTPhase phase) {
             Fields fields;
             auto* const older = dynamic_cast<IPluginCreator*>(&self);
             if (older != nullptr) return owned(older->createPlugin(name, fields.read(given)));
             return owned(dynamic_cast<IPluginCreatorV3One&>(self).createPlugin(name, fields.read(given), phase));
           })
      .def("deserialize", [](Creator& self, Text name, nb::handle state) {
        const Buffer bytes(state);
        return owned(dynamic_cast<IPluginCreator&>(self).deserializePlugin(name, bytes.data(), bytes.size()));
      });
  bind_python_plugins(module);

  Interface<IPluginRegistry>(module, "IPluginRegistry")
      .TRIVET_METHOD(IPluginRegistry, registerCreator)
      .TRIVET_METHOD(IPluginRegistry, deregisterCreator)
      .TRIVET_METHOD(IPluginRegistry, getCreator)
      .TRIVET_METHOD(IPluginRegistry, loadLibrary)
      .TRIVET_METHOD(IPluginRegistry, deregisterLibrary)
      .TRIVET_METHOD(IPluginRegistry, setErrorRecorder)
      .TRIVET_METHOD(IPluginRegistry, setParentSearchEnabled)
      .TRIVET_METHOD(IPluginRegistry, isParentSearchEnabled)
      .def("getAllCreators", [](IPluginRegistry& self) {
        int32_t count = 0;
        Creator* const* const creators = self.getAllCreators(&count);
        return plain(Several{creators, count});
      });
  module.def("getPluginRegistry", &::getPluginRegistry, nb::rv_policy::reference);
  module.def(
      "initLibNvInferPlugins", [](ILogger* logger, Text text) { return initLibNvInferPlugins(logger, text); },
      nb::arg().none(), nb::arg());
  // Returns why it failed, if it did.
  module.def("load_plugin_library",
             [](Text file) { return nb::cast(Text(load_plugin_library(file.text).message().c_str())); });
}

}  // namespace trivet::tensorrt
