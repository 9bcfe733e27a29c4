// A PluginFieldCollection that owns its data, and its forms in a node and in an engine.
#pragma once

#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "network/network.h"
#include "trivet/tensorrt/NvInferRuntimePlugin.h"

namespace trivet::tensorrt {

using Attributes = std::map<std::string, network::Attribute>;

// Each function throws if a field is not valid.
class Fields {
 public:
  Fields() = default;
  Fields(const Fields&) = delete;
  Fields& operator=(const Fields&) = delete;

  // A zero follows each field's data, so text is a C string.
  void add(const nvinfer1::PluginField& field);
  // `wanted` is what the creator lists.
  void add(const nvinfer1::PluginField& wanted, const network::Attribute& attribute);
  void add_saved(std::span<const std::byte> saved);

  // A copy that lasts as long as the fields.
  const char* keep(const std::string& text) { return names_.emplace_back(text).c_str(); }

  const nvinfer1::PluginFieldCollection& collection() const { return collection_; }

 private:
  std::deque<std::string> names_;
  std::deque<std::vector<std::byte>> data_;
  std::vector<nvinfer1::PluginField> fields_;
  nvinfer1::PluginFieldCollection collection_;
};

// Null has none.
std::span<const nvinfer1::PluginField> list_of(const nvinfer1::PluginFieldCollection* fields);
std::span<const std::byte> data_of(const nvinfer1::PluginField& field);
Bytes save_fields(const nvinfer1::PluginFieldCollection* fields);
// Of a field of numbers.
network::Array as_array(const nvinfer1::PluginField& field);

}  // namespace trivet::tensorrt
