// Plugins: the registry, those written in C++ as Python sees them, and those written in Python as the library does.
//
//   a field                   (name, address, type, length)
//   a tensor's description    (dims, type, format, scale), and for a dynamic one also min, max and opt
#include <deque>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "tensorrt_conversions.h"
#include "trivet/plugins.h"
#include "trivet/tensorrt/NvInferPlugin.h"

namespace trivet::tensorrt {
namespace {

using namespace nvinfer1;

std::string string_of(nb::handle text) {
  Text read;
  nb::object storage;
  if (!read_text(text, read, storage)) throw nb::type_error("expected a name");
  return read.text != nullptr ? read.text : "";
}

// The data stays Python's.
class Fields {
 public:
  const PluginFieldCollection* read(nb::handle fields) {
    names_.clear();
    fields_.clear();
    for (const nb::handle field : fields) {
      fields_.emplace_back(names_.emplace_back(string_of(field[0])).c_str(), nb::cast<Address>(field[1]).pointer,
                           nb::cast<PluginFieldType>(field[2]), nb::cast<int32_t>(field[3]));
    }
    collection = {static_cast<int32_t>(fields_.size()), fields_.data()};
    return &collection;
  }

  PluginFieldCollection collection;

 private:
  std::deque<std::string> names_;
  std::vector<PluginField> fields_;
};

// Some C++ values, which become a list once the GIL is held.
template <class T>
struct Several {
  const T* first;
  int32_t count;
};
template <class T>
Several(const T*, int32_t) -> Several<T>;

template <class T>
nb::object plain(const T& value) {
  return nb::cast(value, nb::rv_policy::reference);
}
nb::object plain(const void* address) { return nb::cast(Address(address)); }
nb::object plain(void* address) { return nb::cast(Address(address)); }
nb::object plain(const PluginField& field) {
  return nb::make_tuple(Text(field.name), Address(field.data), field.type, field.length);
}
nb::object plain(const PluginTensorDesc& desc) { return nb::make_tuple(desc.dims, desc.type, desc.format, desc.scale); }
nb::object plain(const DynamicPluginTensorDesc& desc) {
  return nb::make_tuple(plain(desc.desc), desc.min, desc.max, desc.opt);
}
nb::object plain(const DimsExprs& shape) {
  nb::list sizes;
  for (int32_t i = 0; i < shape.nbDims; ++i) sizes.append(plain(shape.d[i]));
  return std::move(sizes);
}
template <class T>
nb::object plain(const Several<T>& several) {
  nb::list items;
  for (int32_t i = 0; i < several.count; ++i) items.append(plain(several.first[i]));
  return std::move(items);
}
Several<PluginField> several(const PluginFieldCollection* fields) {
  return {fields != nullptr ? fields->fields : nullptr, fields != nullptr ? fields->nbFields : 0};
}

DimsExprs shape_of(nb::handle sizes) {
  if (nb::len(sizes) > Dims::MAX_DIMS) throw nb::value_error("a shape has 8 dimensions at most");
  DimsExprs shape{};
  for (const nb::handle size : sizes) shape.d[shape.nbDims++] = &nb::cast<const IDimensionExpr&>(size);
  return shape;
}

// Owns an object of trivet/tensorrt/_python_plugins.py, which speaks for the program's own.
class Bridge {
 public:
  explicit Bridge(nb::handle target)
      : name(string_of(target.attr("name"))),
        version(string_of(target.attr("version"))),
        name_space(string_of(target.attr("namespace"))),
        target_(nb::borrow(target)),
        callback_(std::make_unique<Callback>(target)) {}
  Bridge(const Bridge&) = delete;
  Bridge& operator=(const Bridge&) = delete;
  virtual ~Bridge() {
    if (!Py_IsInitialized()) {
      target_.release();
      static_cast<void>(callback_.release());
      return;
    }
    const GilHeld acquire;
    callback_.reset();
    target_.reset();
  }

  nb::object plugin() const { return target_.attr("target"); }

  // Hands the method's result to `take`. The status is 0 unless either raises.
  template <class Take, class... Arguments>
  int32_t ask(const char* method, Take take, const Arguments&... arguments) const {
    return callback_->call(-1, [&](nb::handle target) { return take(target.attr(method)(plain(arguments)...)), 0; });
  }

  template <class... Arguments>
  int32_t tell(const char* method, const Arguments&... arguments) const {
    return ask(
        method, [](nb::handle) {}, arguments...);
  }

  // For a call that has no way to fail. The library catches what it throws.
  template <class Result, class... Arguments>
  Result demand(const char* method, const Arguments&... arguments) const {
    Result result{};
    insist(ask(
        method, [&](nb::handle answer) { result = nb::cast<Result>(answer); }, arguments...));
    return result;
  }

  void insist(int32_t status) const {
    if (status != 0) throw std::runtime_error("the plugin " + name + " raised an exception");
  }

  template <class Plugin, class... Arguments>
  Plugin* make(const char* method, const Arguments&... arguments) const {
    Plugin* made = nullptr;
    ask(
        method, [&](nb::handle answer) { made = new Plugin(answer); }, arguments...);
    return made;
  }

  std::string name, version, name_space;

 private:
  nb::object target_;
  std::unique_ptr<Callback> callback_;
};

class PythonPlugin : public Bridge {
 public:
  explicit PythonPlugin(nb::handle target) : Bridge(target), outputs_(nb::cast<int32_t>(target.attr("num_outputs"))) {}

 protected:
  int32_t run(const PluginTensorDesc* in, const PluginTensorDesc* out, const void* const* inputs, void* const* outputs,
              void* workspace, cudaStream_t stream) const {
    return tell("enqueue", Several{in, inputs_}, Several{out, outputs_}, Several{inputs, inputs_},
                Several{outputs, outputs_}, workspace, static_cast<void*>(stream));
  }

  int32_t inputs_ = 0, outputs_;
};

class PythonV2 final : public IPluginV2DynamicExt, public PythonPlugin {
 public:
  using PythonPlugin::PythonPlugin;

  const char* getPluginType() const override { return name.c_str(); }
  const char* getPluginVersion() const override { return version.c_str(); }
  const char* getPluginNamespace() const override { return name_space.c_str(); }
  void setPluginNamespace(const char* text) override { tell("set_namespace", Text((name_space = text).c_str())); }
  int32_t getNbOutputs() const override { return outputs_; }
  int32_t initialize() override { return tell("initialize"); }
  void terminate() override { tell("terminate"); }
  PythonV2* clone() const override { return make<PythonV2>("clone"); }
  void destroy() override {
    tell("destroy");
    delete this;
  }

  size_t getSerializationSize() const override {
    insist(ask("serialize", [&](nb::handle answer) {
      const Buffer bytes(answer);
      state_.assign(static_cast<const char*>(bytes.data()), bytes.size());
    }));
    return state_.size();
  }
  void serialize(void* buffer) const override { state_.copy(static_cast<char*>(buffer), state_.size()); }

  DataType getOutputDataType(int32_t index, const DataType* types, int32_t count) const override {
    return demand<DataType>("output_type", index, Several{types, count});
  }
  DimsExprs getOutputDimensions(int32_t index, const DimsExprs* inputs, int32_t count, IExprBuilder& builder) override {
    DimsExprs shape{};
    insist(ask(
        "output_shape", [&](nb::handle sizes) { shape = shape_of(sizes); }, index, Several{inputs, count}, &builder));
    return shape;
  }
  bool supportsFormatCombination(int32_t position, const PluginTensorDesc* all, int32_t inputs,
                                 int32_t outputs) override {
    return demand<bool>("supports", position, Several{all, inputs + outputs}, inputs);
  }
  void configurePlugin(const DynamicPluginTensorDesc* in, int32_t inputs, const DynamicPluginTensorDesc* out,
                       int32_t outputs) override {
    insist(tell("configure", Several{in, inputs_ = inputs}, Several{out, outputs}));
  }
  size_t getWorkspaceSize(const PluginTensorDesc* in, int32_t inputs, const PluginTensorDesc* out,
                          int32_t outputs) const override {
    return demand<size_t>("workspace_size", Several{in, inputs}, Several{out, outputs});
  }
  int32_t enqueue(const PluginTensorDesc* in, const PluginTensorDesc* out, const void* const* inputs,
                  void* const* outputs, void* workspace, cudaStream_t stream) override {
    return run(in, out, inputs, outputs, workspace, stream);
  }

 private:
  mutable std::string state_;
};

class PythonV3 final : public IPluginV3,
                       public IPluginV3OneCore,
                       public IPluginV3OneBuildV2,
                       public IPluginV3OneRuntime,
                       public PythonPlugin {
 public:
  // A program's own plugin is only lent, for the network to clone.
  explicit PythonV3(nb::handle target, bool is_owned = true) : PythonPlugin(target), is_owned_(is_owned) {}
  ~PythonV3() override {
    if (is_owned_) tell("destroy");
  }

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) override {
    if (type == PluginCapabilityType::kCORE) return static_cast<IPluginV3OneCore*>(this);
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    return static_cast<IPluginV3OneRuntime*>(this);
  }
  IPluginV3* clone() override { return make<PythonV3>("clone"); }
  const char* getPluginName() const override { return name.c_str(); }
  const char* getPluginVersion() const override { return version.c_str(); }
  const char* getPluginNamespace() const override { return name_space.c_str(); }

  int32_t getNbOutputs() const override { return outputs_; }
  int32_t getOutputDataTypes(DataType* types, int32_t outputs, const DataType* given, int32_t inputs) const override {
    const auto take = [&](nb::handle answer) {
      for (int32_t i = 0; i < outputs; ++i) types[i] = nb::cast<DataType>(answer[i]);
    };
    return ask("output_types", take, Several{given, inputs});
  }
  int32_t getOutputShapes(const DimsExprs* given, int32_t inputs, const DimsExprs* values, int32_t shape_inputs,
                          DimsExprs* shapes, int32_t outputs, IExprBuilder& builder) override {
    const auto take = [&](nb::handle answer) {
      for (int32_t i = 0; i < outputs; ++i) shapes[i] = shape_of(answer[i]);
    };
    return ask("output_shapes", take, Several{given, inputs}, Several{values, shape_inputs}, &builder);
  }
  bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* all, int32_t inputs,
                                 int32_t outputs) override {
    return demand<bool>("supports", position, Several{all, inputs + outputs}, inputs);
  }
  int32_t configurePlugin(const DynamicPluginTensorDesc* in, int32_t inputs, const DynamicPluginTensorDesc* out,
                          int32_t outputs) override {
    return tell("configure", Several{in, inputs}, Several{out, outputs});
  }
  size_t getWorkspaceSize(const DynamicPluginTensorDesc* in, int32_t inputs, const DynamicPluginTensorDesc* out,
                          int32_t outputs) const override {
    return demand<size_t>("workspace_size", Several{in, inputs}, Several{out, outputs});
  }
  int32_t getAliasedInput(int32_t output) override { return demand<int32_t>("aliased_input", output); }
  int32_t getNbTactics() override {
    tactics_.clear();
    const int32_t status = ask("tactics", [&](nb::handle answer) {
      for (const nb::handle tactic : answer) tactics_.push_back(nb::cast<int32_t>(tactic));
    });
    return status != 0 ? status : static_cast<int32_t>(tactics_.size());
  }
  int32_t getValidTactics(int32_t* tactics, int32_t /*count*/) override {
    for (const int32_t tactic : tactics_) *tactics++ = tactic;
    return 0;
  }

  const PluginFieldCollection* getFieldsToSerialize() override {
    insist(ask("saved_fields", [&](nb::handle answer) { saved_.read(answer); }));
    return &saved_.collection;
  }
  IPluginV3* attachToContext(IPluginResourceContext* /*context*/) override { return make<PythonV3>("attach"); }
  int32_t setTactic(int32_t tactic) override { return tell("set_tactic", tactic); }
  int32_t onShapeChange(const PluginTensorDesc* in, int32_t inputs, const PluginTensorDesc* out,
                        int32_t outputs) override {
    inputs_ = inputs;
    return tell("on_shape_change", Several{in, inputs}, Several{out, outputs_ = outputs});
  }
  int32_t enqueue(const PluginTensorDesc* in, const PluginTensorDesc* out, const void* const* inputs,
                  void* const* outputs, void* workspace, cudaStream_t stream) override {
    return run(in, out, inputs, outputs, workspace, stream);
  }

 private:
  bool is_owned_;
  std::vector<int32_t> tactics_;
  Fields saved_;
};

template <class Base>
class PythonCreator : public Base, public Bridge {
 public:
  explicit PythonCreator(nb::handle target) : Bridge(target) { names_.read(target.attr("fields")); }
  ~PythonCreator() override { getPluginRegistry()->deregisterCreator(*this); }

  const char* getPluginName() const override { return name.c_str(); }
  const char* getPluginVersion() const override { return version.c_str(); }
  const char* getPluginNamespace() const override { return name_space.c_str(); }
  const PluginFieldCollection* getFieldNames() override { return &names_.collection; }

 private:
  Fields names_;
};

struct PythonCreatorV2 final : PythonCreator<IPluginCreator> {
  using PythonCreator::PythonCreator;
  void setPluginNamespace(const char* text) override { name_space = text; }
  IPluginV2* createPlugin(const char* title, const PluginFieldCollection* fields) override {
    return make<PythonV2>("create", Text(title), several(fields));
  }
  IPluginV2* deserializePlugin(const char* title, const void* data, size_t size) override {
    return make<PythonV2>("deserialize", Text(title), data, size);
  }
};

struct PythonCreatorV3 final : PythonCreator<IPluginCreatorV3One> {
  using PythonCreator::PythonCreator;
  IPluginV3* createPlugin(const char* title, const PluginFieldCollection* fields, TensorRTPhase phase) override {
    return make<PythonV3>("create", Text(title), several(fields), phase);
  }
};

// A plugin as Python holds it. One of the two is null.
struct Plugin {
  std::shared_ptr<IPluginV2> older;
  std::shared_ptr<IPluginV3> newer;
};

nb::object owned(IPluginV2* plugin) {
  return plugin != nullptr ? nb::cast(Plugin{{plugin, [](IPluginV2* done) { done->destroy(); }}}) : nb::none();
}
nb::object owned(IPluginV3* plugin) {
  return plugin != nullptr ? nb::cast(Plugin{nullptr, std::shared_ptr<IPluginV3>(plugin)}) : nb::none();
}

template <class T>
nb::object python_side(T* object) {
  const auto* bridge = dynamic_cast<const Bridge*>(object);
  return bridge != nullptr ? bridge->plugin() : nb::none();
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
      .def("python_side",
           [](Plugin& self) { return self.older ? python_side(self.older.get()) : python_side(self.newer.get()); })
      .def("clone", [](Plugin& self) { return self.older ? owned(self.older->clone()) : owned(self.newer->clone()); })
      .def("setPluginNamespace", [](Plugin& self, Text text) { self.older->setPluginNamespace(text); })
      .def("serialize", [](Plugin& self) {
        std::string state(self.older->getSerializationSize(), '\0');
        self.older->serialize(state.data());
        return nb::bytes(state.data(), state.size());
      });
  module.def("python_plugin", [](nb::handle bridge, bool is_newer) {
    return is_newer ? Plugin{nullptr, std::make_shared<PythonV3>(bridge, false)}
                    : Plugin{std::make_shared<PythonV2>(bridge)};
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
      .def("python_side", [](Creator& self) { return python_side(&self); })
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
  module.def(
      "python_creator",
      [](nb::handle bridge, bool is_newer) -> Creator* {
        if (is_newer) return new PythonCreatorV3(bridge);
        return new PythonCreatorV2(bridge);
      },
      kOwned);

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
