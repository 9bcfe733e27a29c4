// Plugins and creators that are written in Python, as the library sees them.
#include <stdexcept>

#include "tensorrt_plugins.h"

namespace trivet::tensorrt {
namespace {

using namespace nvinfer1;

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

template <class T>
nb::object bridged(const T* object) {
  const auto* bridge = dynamic_cast<const Bridge*>(object);
  return bridge != nullptr ? bridge->plugin() : nb::none();
}

}  // namespace

nb::object python_side(const Plugin& plugin) {
  return plugin.older ? bridged(plugin.older.get()) : bridged(plugin.newer.get());
}

nb::object python_side(const IPluginCreatorInterface& creator) { return bridged(&creator); }

void bind_python_plugins(nb::module_& module) {
  module.def("python_plugin", [](nb::handle bridge, bool is_newer) {
    return is_newer ? Plugin{nullptr, std::make_shared<PythonV3>(bridge, false)}
                    : Plugin{std::make_shared<PythonV2>(bridge)};
  });
  module.def(
      "python_creator",
      [](nb::handle bridge, bool is_newer) -> IPluginCreatorInterface* {
        if (is_newer) return new PythonCreatorV3(bridge);
        return new PythonCreatorV2(bridge);
      },
      kOwned);
}

}  // namespace trivet::tensorrt
