// IPluginV3 and its capabilities.
#include <algorithm>

#include "base/error.h"
#include "tensorrt/plugins/adapters.h"

namespace trivet::tensorrt {
namespace {

using nvinfer1::IPluginV3;
using Capability = nvinfer1::PluginCapabilityType;

template <class Interface>
Interface& capability(IPluginV3& plugin, Capability type, std::string_view name) {
  auto* found = dynamic_cast<Interface*>(plugin.getCapabilityInterface(type));
  if (found == nullptr) fail("the plugin's getCapabilityInterface gives no IPluginV3One{}", name);
  return *found;
}

nvinfer1::IPluginV3OneRuntime& runtime_of(IPluginV3& plugin) {
  return capability<nvinfer1::IPluginV3OneRuntime>(plugin, Capability::kRUNTIME, "Runtime");
}

class Runner final : public runtime::PluginRunner {
 public:
  Runner(std::unique_ptr<IPluginV3> clone, int tactic)
      : clone_(std::move(clone)), plugin_(runtime_of(*clone_)), tactic_(tactic) {}

  void set_tensors(std::span<const runtime::PluginTensor> inputs,
                   std::span<const runtime::PluginTensor> outputs) override {
    tensors_ = connections_of(inputs, outputs).at(&nvinfer1::DynamicPluginTensorDesc::max);
    inputs_ = static_cast<int>(inputs.size());
    known_addresses_.clear();
  }

  void run(std::span<void*> addresses, void* workspace, StreamHandle stream) override {
    if (!std::ranges::equal(addresses, known_addresses_)) {
      known_addresses_.clear();
      check_status(plugin_.setTactic(tactic_), "setTactic");
      const int outputs = static_cast<int>(tensors_.size()) - inputs_;
      check_status(plugin_.onShapeChange(tensors_.data(), inputs_, &tensors_[inputs_], outputs), "onShapeChange");
      known_addresses_.assign(addresses.begin(), addresses.end());
    }
    check_status(plugin_.enqueue(tensors_.data(), &tensors_[inputs_], addresses.data(), &addresses[inputs_], workspace,
                                 static_cast<cudaStream_t>(stream)),
                 "enqueue");
  }

 private:
  std::unique_ptr<IPluginV3> clone_;
  nvinfer1::IPluginV3OneRuntime& plugin_;
  int tactic_;
  std::vector<nvinfer1::PluginTensorDesc> tensors_;
  int inputs_ = 0;
  std::vector<void*> known_addresses_;
};

class Version3 final : public Adapter {
 public:
  Version3(IPluginV3* plugin, int tactic) : plugin_(plugin), tactic_(tactic) {}

  PluginInterface interface() const override { return kPluginV3; }
  void* object() const override { return plugin_.get(); }
  int output_count() const override { return build().getNbOutputs(); }

  std::unique_ptr<Adapter> clone() const override {
    std::unique_ptr<Adapter> copy = adopt(another(plugin_->clone(), "clone"), "clone");
    copy->fields = fields;
    return copy;
  }

  Types output_types(const Types& inputs) const override {
    Types types(output_count());
    check_status(build().getOutputDataTypes(types.data(), output_count(), inputs.data(), count_of(inputs)),
                 "getOutputDataTypes");
    return types;
  }

  Shapes output_shapes(const Shapes& inputs, const Shapes& shape_inputs, Expressions& builder) override {
    Shapes shapes(output_count());
    check_status(build().getOutputShapes(inputs.data(), count_of(inputs), shape_inputs.data(), count_of(shape_inputs),
                                         shapes.data(), count_of(shapes), builder),
                 "getOutputShapes");
    return shapes;
  }

  bool supports(int position, const Connections& tensors) override {
    return build().supportsFormatCombination(position, tensors.all.data(), tensors.inputs, tensors.outputs());
  }

  void configure(const Connections& tensors) override {
    auto* const aliasing = dynamic_cast<nvinfer1::IPluginV3OneBuildV2*>(&build());
    for (int i = 0; aliasing != nullptr && i < tensors.outputs(); ++i) {
      if (aliasing->getAliasedInput(i) >= 0) fail("output {} shares an input's memory, which is not supported", i);
    }
    check_status(
        build().configurePlugin(tensors.all.data(), tensors.inputs, &tensors.all[tensors.inputs], tensors.outputs()),
        "configurePlugin");
    const int32_t count = build().getNbTactics();
    if (count == 0) return;
    check_status(std::min(count, 0), "getNbTactics");
    std::vector<int32_t> tactics(count);
    check_status(build().getValidTactics(tactics.data(), count), "getValidTactics");
    tactic_ = tactics.front();
  }

  size_t workspace_bytes(const Connections& tensors) const override {
    return build().getWorkspaceSize(tensors.all.data(), tensors.inputs, &tensors.all[tensors.inputs],
                                    tensors.outputs());
  }

  plan::PluginCall describe() override {
    const auto& core = capability<nvinfer1::IPluginV3OneCore>(*plugin_, Capability::kCORE, "Core");
    return {text_or_empty(core.getPluginName()),
            text_or_empty(core.getPluginVersion()),
            text_or_empty(core.getPluginNamespace()),
            kPluginV3,
            save_fields(runtime_of(*plugin_).getFieldsToSerialize()),
            tactic_};
  }

  void start() override { runtime_of(*plugin_); }

  std::unique_ptr<runtime::PluginRunner> make_runner(const std::shared_ptr<runtime::Device>& device) override {
    IPluginV3* const clone = another(runtime_of(*plugin_).attachToContext(&resources(device)), "attachToContext");
    return std::make_unique<Runner>(std::unique_ptr<IPluginV3>(clone), tactic_);
  }

 private:
  static int32_t count_of(const auto& items) { return static_cast<int32_t>(items.size()); }

  nvinfer1::IPluginV3OneBuild& build() const {
    return capability<nvinfer1::IPluginV3OneBuild>(*plugin_, Capability::kBUILD, "Build");
  }

  IPluginV3* another(IPluginV3* plugin, std::string_view maker) const {
    if (plugin == nullptr || plugin == plugin_.get()) fail("the plugin's {} did not return a new plugin", maker);
    return plugin;
  }

  std::unique_ptr<IPluginV3> plugin_;
  int tactic_;
};

}  // namespace

std::unique_ptr<Adapter> adopt(IPluginV3* plugin, std::string_view maker, int tactic) {
  if (plugin == nullptr) fail("the plugin's {} returned null", maker);
  return std::make_unique<Version3>(plugin, tactic);
}

}  // namespace trivet::tensorrt
