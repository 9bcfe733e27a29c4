#include <algorithm>
#include <set>

#include "runtime/engine.h"
#include "runtime/infos.h"
#include "runtime/spelling.h"
#include "tensorrt/annotations.h"
#include "tensorrt/objects.h"
#include "tensorrt/running/loaded_engine.h"

namespace trivet::tensorrt {
namespace {

namespace nv = nvinfer1;
using runtime::quote;

struct Operands {
  std::vector<plan::BufferId> inputs, outputs;
};

// A plan does not say which operands a kernel writes, but the first step to name a buffer is the one that makes it.
std::vector<Operands> operands_of(const plan::Plan& plan) {
  using enum plan::BufferKind;
  std::vector<Operands> steps;
  std::set<plan::BufferId> made;
  for (const plan::Variant* variant : runtime::likely_variants(plan)) {
    Operands& step = steps.emplace_back();
    std::set<plan::BufferId> listed;
    for (const plan::BufferId id : buffers_of(variant->action)) {
      const plan::BufferKind kind = plan.buffers[id].kind;
      if ((kind != Input && kind != Output && kind != Activation) || !listed.insert(id).second) continue;
      (kind != Input && made.insert(id).second ? step.outputs : step.inputs).push_back(id);
    }
  }
  return steps;
}

class EngineInspector final : public Reporting<nv::IEngineInspector> {
 public:
  EngineInspector(const Reporter& reporter, std::shared_ptr<LoadedEngine> engine)
      : Reporting(reporter),
        engine_(std::move(engine)),
        plan_(engine_->inner()->plan()),
        steps_(engine_->native().steps()),
        operands_(operands_of(plan_)) {}

  bool setExecutionContext(const nv::IExecutionContext* context) noexcept override {
    return reporter_.attempt("IEngineInspector::setExecutionContext", [&] {
      if (context != nullptr && loaded_engine_of(context->getEngine()) != engine_) fail("it is of another engine");
      context_ = context;
    });
  }
  const nv::IExecutionContext* getExecutionContext() const noexcept override { return context_; }

  const char* getLayerInformation(int32_t index, nv::LayerInformationFormat format) const noexcept override {
    return reporter_.attempt("IEngineInspector::getLayerInformation", nullptr, [&] {
      if (index < 0 || index >= std::ssize(steps_)) {
        fail("there is no layer {}: the engine has {}, numbered from 0", index, steps_.size());
      }
      return (text_ = layer(index, format) + "\n").c_str();
    });
  }

  const char* getEngineInformation(nv::LayerInformationFormat format) const noexcept override {
    return reporter_.attempt("IEngineInspector::getEngineInformation", nullptr, [&] {
      const bool json = format == nv::LayerInformationFormat::kJSON;
      std::vector<std::string> layers;
      for (size_t i = 0; i < steps_.size(); ++i) layers.push_back(layer(i, format));
      const std::string bindings = join(engine_->ports(), json ? ", " : "\n",
                                        [&](const Port& port) { return json ? quote(port.name) : port.name; });
      text_ = json ? formatted("{{\"Layers\": [{}],\n\"Bindings\": [{}]}}\n", join(layers, ",\n"), bindings)
                   : formatted("Layers:\n{}\n\nBindings:\n{}\n", join(layers, "\n"), bindings);
      return text_.c_str();
    });
  }

 private:
  std::string tensors(std::span<const plan::BufferId> ids, bool json) const {
    const std::string list = join(ids, ", ", [&](plan::BufferId id) {
      const plan::Buffer& buffer = plan_.buffers[id];
      const std::string name = buffer.name.empty() ? formatted("(Activation {})", id) : buffer.name;
      const std::string sizes = join(
          buffer.shape, ",", [](const Dim& size) { return std::to_string(size.is_constant() ? size.value() : -1); });
      const std::string type = describe_format(buffer.type, TensorFormat::Linear);
      return json ? formatted(R"({{"Name": {}, "Location": "Device", "Dimensions": [{}], "Format/Datatype": "{}"}})",
                              quote(name), sizes, type)
                  : formatted("{{ Name: {}, Dimensions: [{}], Format/Datatype: {} }}", name, sizes, type);
    });
    return "[" + list + "]";
  }

  std::string metadata_of(const StepInfo& step) const {
    return join(step.nodes, "\x1f", [&](const std::string& node) {
      const char* const given = engine_->text(keys::kMetadata + node);
      return given != nullptr ? given : formatted("[ONNX Layer: {}]", node);
    });
  }

  std::string layer(size_t index, nv::LayerInformationFormat format) const {
    const bool json = index_of(format) == index_of(nv::LayerInformationFormat::kJSON);
    const auto spell = [&](const std::string& text) { return json ? quote(text) : text; };
    const StepInfo& step = steps_[index];
    if (engine_->verbosity() == nv::ProfilingVerbosity::kNONE) return spell("");
    if (engine_->verbosity() != nv::ProfilingVerbosity::kDETAILED) return spell(engine_->layer_names()[index]);
    const std::pair<std::string, std::string> fields[] = {
        {"Name", spell(engine_->layer_names()[index])},
        {"LayerType", spell(plan_.steps[index].operand_type ? "Product" : "Kernel")},
        {"Inputs", tensors(operands_[index].inputs, json)},
        {"Outputs", tensors(operands_[index].outputs, json)},
        {"Precision", spell(step.precision)},
        {"TacticName", spell(step.tactic)},
        {"Metadata", spell(metadata_of(step))}};
    const std::string text =
        join(fields, ", ", [&](const auto& field) { return spell(field.first) + ": " + field.second; });
    return json ? "{" + text + "}" : text;
  }

  std::shared_ptr<LoadedEngine> engine_;
  const plan::Plan& plan_;
  std::vector<StepInfo> steps_;
  std::vector<Operands> operands_;
  const nv::IExecutionContext* context_ = nullptr;
  mutable std::string text_;
};

}  // namespace

nv::IEngineInspector* make_inspector(const Reporter& reporter, std::shared_ptr<LoadedEngine> engine) {
  return new EngineInspector(reporter, std::move(engine));
}

}  // namespace trivet::tensorrt
