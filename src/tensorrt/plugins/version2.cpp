// IPluginV2 and the three interfaces that extend it.
#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "tensorrt/conversions.h"
#include "tensorrt/plugins/adapters.h"

namespace trivet::tensorrt {
namespace {

using nvinfer1::DataType;
using nvinfer1::DynamicPluginTensorDesc;
using nvinfer1::IPluginV2;
using nvinfer1::PluginTensorDesc;

// A plugin, as each interface that it has.
struct Faces {
  Faces(IPluginV2* plugin, std::string_view maker)
      : base(plugin, [](IPluginV2* owned) { owned->destroy(); }),
        extended(dynamic_cast<nvinfer1::IPluginV2Ext*>(plugin)),
        with_formats(dynamic_cast<nvinfer1::IPluginV2IOExt*>(plugin)),
        dynamic(dynamic_cast<nvinfer1::IPluginV2DynamicExt*>(plugin)) {
    if (plugin == nullptr) fail("the plugin's {} returned null", maker);
  }

  std::unique_ptr<IPluginV2, void (*)(IPluginV2*)> base;
  nvinfer1::IPluginV2Ext* extended;
  nvinfer1::IPluginV2IOExt* with_formats;
  nvinfer1::IPluginV2DynamicExt* dynamic;
};

std::vector<PluginTensorDesc> without_batch(std::vector<PluginTensorDesc> tensors) {
  for (PluginTensorDesc& tensor : tensors) {
    std::shift_left(tensor.dims.d, tensor.dims.d + tensor.dims.nbDims, 1);
    tensor.dims.d[--tensor.dims.nbDims] = 0;
  }
  return tensors;
}

int32_t largest_batch(const Connections& tensors) {
  const nvinfer1::Dims& dims = tensors.all.front().max;
  if (dims.nbDims < 1 || dims.d[0] > INT32_MAX) fail("its batch is not valid");
  return static_cast<int32_t>(dims.d[0]);
}

bool is_float(const PluginTensorDesc& tensor) { return trivet::is_float(to_native(tensor.type)); }

// The two oldest interfaces have one type and one format for all floats.
const PluginTensorDesc& leader_of(const std::vector<PluginTensorDesc>& tensors) {
  const auto first = std::ranges::find_if(tensors, is_float);
  return first != tensors.end() ? *first : tensors.front();
}

class Runner final : public runtime::PluginRunner {
 public:
  Runner(IPluginV2* clone, nvinfer1::IGpuAllocator* allocator) : plugin_(clone, "clone") {
    if (plugin_.extended != nullptr) plugin_.extended->attachToContext(nullptr, nullptr, allocator);
  }
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() override {
    if (plugin_.extended != nullptr) plugin_.extended->detachFromContext();
  }

  void set_tensors(std::span<const runtime::PluginTensor> inputs,
                   std::span<const runtime::PluginTensor> outputs) override {
    const Connections tensors = connections_of(inputs, outputs);
    inputs_ = tensors.inputs;
    tensors_ = tensors.at(&DynamicPluginTensorDesc::max);
    if (plugin_.dynamic == nullptr) {
      batch_ = largest_batch(tensors);
    } else {
      plugin_.dynamic->configurePlugin(tensors.all.data(), inputs_, &tensors.all[inputs_], tensors.outputs());
    }
  }

  void run(std::span<void*> addresses, void* workspace, StreamHandle stream) override {
    auto* const queue = static_cast<cudaStream_t>(stream);
    void** const outputs = &addresses[inputs_];
    check_status(
        plugin_.dynamic != nullptr
            ? plugin_.dynamic->enqueue(tensors_.data(), &tensors_[inputs_], addresses.data(), outputs, workspace, queue)
            : plugin_.base->enqueue(batch_, addresses.data(), outputs, workspace, queue),
        "enqueue");
  }

 private:
  Faces plugin_;
  std::vector<PluginTensorDesc> tensors_;
  int inputs_ = 0, batch_ = 0;
};

class Version2 final : public Adapter {
 public:
  Version2(IPluginV2* plugin, std::string_view maker) : plugin_(plugin, maker) {}
  Version2(const Version2&) = delete;
  Version2& operator=(const Version2&) = delete;
  ~Version2() override {
    if (is_started_) plugin_.base->terminate();
  }

  PluginInterface interface() const override { return kPluginV2; }
  void* object() const override { return plugin_.base.get(); }
  bool has_hidden_batch() const override { return plugin_.dynamic == nullptr; }
  int output_count() const override { return plugin_.base->getNbOutputs(); }

  std::unique_ptr<Adapter> clone() const override {
    std::unique_ptr<Adapter> copy = adopt(plugin_.base->clone(), "clone");
    copy->fields = fields;
    return copy;
  }

  Types output_types(const Types& inputs) const override {
    Types types(output_count(), inputs.empty() ? DataType::kFLOAT : inputs.front());
    for (int i = 0; plugin_.extended != nullptr && i < std::ssize(types); ++i) {
      types[i] = plugin_.extended->getOutputDataType(i, inputs.data(), static_cast<int32_t>(inputs.size()));
    }
    return types;
  }

  Shapes output_shapes(const Shapes& inputs, const Shapes& /*shape_inputs*/, Expressions& builder) override {
    if (plugin_.dynamic == nullptr) return fixed_output_shapes(inputs, builder);
    Shapes shapes(output_count());
    for (int i = 0; i < std::ssize(shapes); ++i) {
      shapes[i] = plugin_.dynamic->getOutputDimensions(i, inputs.data(), static_cast<int32_t>(inputs.size()), builder);
    }
    return shapes;
  }

  bool supports(int position, const Connections& tensors) override {
    std::vector<PluginTensorDesc> all;
    for (const DynamicPluginTensorDesc& tensor : tensors.all) all.push_back(tensor.desc);
    if (plugin_.dynamic != nullptr) {
      return plugin_.dynamic->supportsFormatCombination(position, all.data(), tensors.inputs, tensors.outputs());
    }
    all = without_batch(all);
    const PluginTensorDesc& own = all[position];
    const bool is_linear = own.format == nvinfer1::TensorFormat::kLINEAR;
    if (!is_linear && own.dims.nbDims < 3) return false;
    if (plugin_.with_formats != nullptr) {
      return plugin_.with_formats->supportsFormatCombination(position, all.data(), tensors.inputs, tensors.outputs());
    }
    const PluginTensorDesc& leader = leader_of(all);
    if (is_float(own) ? own.format != leader.format : !is_linear) return false;
    if (position < tensors.inputs) {
      if (&own == &leader) return plugin_.base->supportsFormat(own.type, own.format);
      return !is_float(own) || own.type == leader.type;
    }
    Types inputs;
    for (int i = 0; i < tensors.inputs; ++i) inputs.push_back(all[i].type);
    return own.type == output_types(inputs)[position - tensors.inputs];
  }

  void configure(const Connections& tensors) override {
    const int inputs = tensors.inputs, outputs = tensors.outputs();
    if (plugin_.dynamic != nullptr) {
      return plugin_.dynamic->configurePlugin(tensors.all.data(), inputs, &tensors.all[inputs], outputs);
    }
    const std::vector<PluginTensorDesc> all = without_batch(tensors.at(&DynamicPluginTensorDesc::max));
    if (plugin_.with_formats != nullptr) {
      return plugin_.with_formats->configurePlugin(all.data(), inputs, &all[inputs], outputs);
    }
    std::vector<nvinfer1::Dims> dims;
    Types types;
    for (const PluginTensorDesc& tensor : all) {
      dims.push_back(tensor.dims);
      types.push_back(tensor.type);
    }
    const PluginTensorDesc& leader = leader_of(all);
    if (plugin_.extended == nullptr) {
      return plugin_.base->configureWithFormat(dims.data(), inputs, &dims[inputs], outputs, leader.type, leader.format,
                                               largest_batch(tensors));
    }
    const auto is_broadcast = std::make_unique<bool[]>(all.size());
    plugin_.extended->configurePlugin(dims.data(), inputs, &dims[inputs], outputs, types.data(), &types[inputs],
                                      is_broadcast.get(), is_broadcast.get(), leader.format, largest_batch(tensors));
  }

  size_t workspace_bytes(const Connections& tensors) const override {
    if (plugin_.dynamic == nullptr) return plugin_.base->getWorkspaceSize(largest_batch(tensors));
    const std::vector<PluginTensorDesc> all = tensors.at(&DynamicPluginTensorDesc::max);
    return plugin_.dynamic->getWorkspaceSize(all.data(), tensors.inputs, &all[tensors.inputs], tensors.outputs());
  }

  plan::PluginCall describe() override {
    const IPluginV2& plugin = *plugin_.base;
    const size_t size = plugin.getSerializationSize();
    std::vector<std::byte> state(size + 1);  // Never null
    plugin.serialize(state.data());
    state.resize(size);
    return {text_or_empty(plugin.getPluginType()), text_or_empty(plugin.getPluginVersion()),
            text_or_empty(plugin.getPluginNamespace()), kPluginV2, Bytes(std::move(state))};
  }

  void start() override {
    if (!is_started_) check_status(plugin_.base->initialize(), "initialize");
    is_started_ = true;
  }

  std::unique_ptr<runtime::PluginRunner> make_runner(const std::shared_ptr<runtime::Device>& device) override {
    return std::make_unique<Runner>(plugin_.base->clone(), resources(device).getGpuAllocator());
  }

 private:
  Shapes fixed_output_shapes(const Shapes& inputs, Expressions& builder) const {
    if (inputs.empty()) fail("a plugin with no inputs must be an IPluginV2DynamicExt or an IPluginV3");
    std::vector<nvinfer1::Dims> members;
    Dim batch;
    for (const nvinfer1::DimsExprs& input : inputs) {
      const Shape shape = builder.shape_of(input, {});
      if (shape.empty() || !is_static(std::span(shape).subspan(1))) {
        fail(
            "an input has the shape {}, but only an IPluginV2DynamicExt or an IPluginV3 takes anything other than a "
            "batch of tensors of one fixed shape",
            to_string(shape));
      }
      if (members.empty()) batch = shape.front();
      members.push_back(from_native(evaluate(std::span(shape).subspan(1), {})));
    }
    Shapes shapes(output_count());
    for (int i = 0; i < std::ssize(shapes); ++i) {
      Shape shape = to_shape(within("the plugin's getOutputDimensions", [&] {
        return to_native(plugin_.base->getOutputDimensions(i, members.data(), static_cast<int32_t>(members.size())));
      }));
      shape.insert(shape.begin(), batch);
      shapes[i] = builder.of(shape);
    }
    return shapes;
  }

  Faces plugin_;
  bool is_started_ = false;
};

}  // namespace

std::unique_ptr<Adapter> adopt(IPluginV2* plugin, std::string_view maker) {
  return std::make_unique<Version2>(plugin, maker);
}

}  // namespace trivet::tensorrt
