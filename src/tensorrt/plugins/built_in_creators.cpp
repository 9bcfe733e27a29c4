#include "tensorrt/plugins/built_in_creators.h"

#include <algorithm>

#include "tensorrt/plugins/adapters.h"
#include "tensorrt/plugins/registry.h"

namespace trivet::tensorrt {
namespace {

using nvinfer1::DataType;
using nvinfer1::DynamicPluginTensorDesc;
using nvinfer1::PluginField;
using nvinfer1::PluginTensorDesc;

// It only carries its fields to a network. A program that calls it itself is told so.
class Plugin final : public nvinfer1::IPluginV2DynamicExt {
 public:
  Plugin(const plugins::BuiltIn& kind, std::string version, std::string name_space)
      : kind_(kind), version_(std::move(version)), name_space_(std::move(name_space)) {}

  // A length that is left out means one element. The types are the creator's if they are left out too.
  void take(const nvinfer1::PluginFieldCollection* fields) {
    Fields known;
    for (PluginField field : list_of(fields)) {
      const auto info = std::ranges::find(kind_.fields, text_or_empty(field.name), &plugins::FieldInfo::name);
      if (info == kind_.fields.end()) continue;
      if (field.type == nvinfer1::PluginFieldType::kUNKNOWN) field.type = type_of(*info);
      field.length = std::max(field.length, 1);
      attributes_[field.name] = as_array(field);
      known.add(field);
    }
    state_ = save_fields(&known.collection());
  }

  void describe(network::Node& node) const {
    node.kind = kind_.name;
    node.expander = kind_.expander;
    node.attributes.insert(attributes_.begin(), attributes_.end());
  }

  static nvinfer1::PluginFieldType type_of(const plugins::FieldInfo& field) {
    return field.is_float ? nvinfer1::PluginFieldType::kFLOAT32 : nvinfer1::PluginFieldType::kINT32;
  }

  const char* getPluginType() const override { return kind_.name; }
  const char* getPluginVersion() const override { return version_.c_str(); }
  const char* getPluginNamespace() const override { return name_space_.c_str(); }
  void setPluginNamespace(const char* name_space) override { name_space_ = text_or_empty(name_space); }
  int32_t getNbOutputs() const override { return kind_.outputs; }
  size_t getSerializationSize() const override { return state_.size(); }
  void serialize(void* buffer) const override { std::ranges::copy(state_.span(), static_cast<std::byte*>(buffer)); }
  int32_t initialize() override { return 0; }
  void terminate() override {}
  Plugin* clone() const override { return new Plugin(*this); }
  void destroy() override { delete this; }

  DataType getOutputDataType(int32_t, const DataType*, int32_t) const override { return refuse(DataType::kFLOAT); }
  nvinfer1::DimsExprs getOutputDimensions(int32_t, const nvinfer1::DimsExprs*, int32_t,
                                          nvinfer1::IExprBuilder&) override {
    return refuse(nvinfer1::DimsExprs{-1, {}});
  }
  bool supportsFormatCombination(int32_t, const PluginTensorDesc*, int32_t, int32_t) override { return refuse(false); }
  void configurePlugin(const DynamicPluginTensorDesc*, int32_t, const DynamicPluginTensorDesc*, int32_t) override {}
  size_t getWorkspaceSize(const PluginTensorDesc*, int32_t, const PluginTensorDesc*, int32_t) const override {
    return 0;
  }
  int32_t enqueue(const PluginTensorDesc*, const PluginTensorDesc*, const void* const*, void* const*, void*,
                  cudaStream_t) override {
    return refuse(-1);
  }

 private:
  template <class T>
  T refuse(T answer) const {
    registry_reporter().log(Severity::Error, formatted("{} is built in, and works only as a layer", kind_.name));
    return answer;
  }

  const plugins::BuiltIn& kind_;
  std::string version_, name_space_;
  Attributes attributes_;
  Bytes state_;
};

class Creator final : public nvinfer1::IPluginCreator {
 public:
  Creator(const plugins::BuiltIn& kind, int version, std::string name_space)
      : kind_(kind), version_(std::to_string(version)), name_space_(std::move(name_space)) {
    for (const plugins::FieldInfo& field : kind.fields) names_.add({field.name, nullptr, Plugin::type_of(field), 1});
  }

  const char* getPluginName() const override { return kind_.name; }
  const char* getPluginVersion() const override { return version_.c_str(); }
  const char* getPluginNamespace() const override { return name_space_.c_str(); }
  void setPluginNamespace(const char* name_space) override { name_space_ = text_or_empty(name_space); }
  const nvinfer1::PluginFieldCollection* getFieldNames() override { return &names_.collection(); }

  Plugin* createPlugin(const char* /*name*/, const nvinfer1::PluginFieldCollection* fields) override {
    return registry_reporter().attempt("IPluginCreator::createPlugin", nullptr, [&] {
      auto plugin = std::make_unique<Plugin>(kind_, version_, name_space_);
      plugin->take(fields);
      return plugin.release();
    });
  }

  Plugin* deserializePlugin(const char* name, const void* data, size_t size) override {
    return registry_reporter().attempt("IPluginCreator::deserializePlugin", nullptr, [&] {
      Fields fields;
      fields.add_saved({static_cast<const std::byte*>(data), data != nullptr ? size : 0});
      return createPlugin(name, &fields.collection());
    });
  }

 private:
  const plugins::BuiltIn& kind_;
  std::string version_, name_space_;
  Fields names_;
};

}  // namespace

std::unique_ptr<nvinfer1::IPluginCreator> make_creator(const plugins::BuiltIn& plugin, int version,
                                                       const std::string& name_space) {
  return std::make_unique<Creator>(plugin, version, name_space);
}

bool is_built_in(const nvinfer1::IPluginCreatorInterface& creator) {
  return dynamic_cast<const Creator*>(&creator) != nullptr;
}

bool describe_built_in(const nvinfer1::IPluginV2& plugin, network::Node& node) {
  const auto* own = dynamic_cast<const Plugin*>(&plugin);
  if (own != nullptr) own->describe(node);
  return own != nullptr;
}

}  // namespace trivet::tensorrt
