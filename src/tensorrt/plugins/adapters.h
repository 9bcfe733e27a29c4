// One face for the five kinds of plugin. Each function throws if the plugin fails.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/plugin.h"
#include "tensorrt/plugins/expressions.h"
#include "tensorrt/plugins/fields.h"

namespace trivet::tensorrt {

// For plan::PluginCall::interface. Engines store these numbers.
enum PluginInterface : int {
  kPluginV2 = 2,  // Or one derived from it. The state is what it serialised.
  kPluginV3 = 3,  // The state is its fields, as save_fields wrote them.
};

// The inputs, and then the outputs. Each has the batch as axis 0.
struct Connections {
  std::vector<nvinfer1::DynamicPluginTensorDesc> all;
  int inputs = 0;

  int outputs() const { return static_cast<int>(all.size()) - inputs; }
  // With the sizes of `range`, such as &DynamicPluginTensorDesc::max.
  std::vector<nvinfer1::PluginTensorDesc> at(nvinfer1::Dims nvinfer1::DynamicPluginTensorDesc::*range) const;
};

// Owns one of a user's objects.
class Adapter : public runtime::Plugin {
 public:
  using Types = std::vector<nvinfer1::DataType>;
  using Shapes = std::vector<nvinfer1::DimsExprs>;

  virtual PluginInterface interface() const = 0;
  // The IPluginV2 or the IPluginV3.
  virtual void* object() const = 0;
  virtual std::unique_ptr<Adapter> clone() const = 0;

  // Whether axis 0 is kept from it, and so must be one size in all its inputs.
  virtual bool has_hidden_batch() const { return false; }
  virtual int output_count() const = 0;
  virtual Types output_types(const Types& inputs) const = 0;
  virtual Shapes output_shapes(const Shapes& inputs, const Shapes& shape_inputs, Expressions& builder) = 0;
  virtual bool supports(int position, const Connections& tensors) = 0;
  virtual void configure(const Connections& tensors) = 0;
  virtual size_t workspace_bytes(const Connections& tensors) const = 0;
  // All but the operands.
  virtual plan::PluginCall describe() = 0;

  std::shared_ptr<const Fields> fields;  // Those that it was made from, which it and its clones may point into

 protected:
  // For what a plugin is lent in attachToContext.
  nvinfer1::IPluginResourceContext& resources(const std::shared_ptr<runtime::Device>& device);

 private:
  std::unique_ptr<nvinfer1::IPluginResourceContext> resources_;
};

// They take it over. `maker` is the call that gave it, for the error if it is null.
std::unique_ptr<Adapter> adopt(nvinfer1::IPluginV2* plugin, std::string_view maker);
std::unique_ptr<Adapter> adopt(nvinfer1::IPluginV3* plugin, std::string_view maker, int tactic = 0);

nvinfer1::TensorFormat plugin_format(TensorFormat format);
// Of a run: each range is one shape.
Connections connections_of(std::span<const runtime::PluginTensor> inputs,
                           std::span<const runtime::PluginTensor> outputs);
void check_status(int32_t status, std::string_view call);
inline std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

}  // namespace trivet::tensorrt
