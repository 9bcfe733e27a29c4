// How plugins and their values cross to Python:
//
//   a field                   (name, address, type, length)
//   a tensor's description    (dims, type, format, scale), and for a dynamic one also min, max and opt
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "tensorrt_conversions.h"
#include "trivet/tensorrt/NvInferPlugin.h"

namespace trivet::tensorrt {

inline std::string string_of(nb::handle text) {
  Text read;
  nb::object storage;
  if (!read_text(text, read, storage)) throw nb::type_error("expected a name");
  return read.text != nullptr ? read.text : "";
}

// The data stays Python's.
class Fields {
 public:
  const nvinfer1::PluginFieldCollection* read(nb::handle fields) {
    names_.clear();
    fields_.clear();
    for (const nb::handle field : fields) {
      fields_.emplace_back(names_.emplace_back(string_of(field[0])).c_str(), nb::cast<Address>(field[1]).pointer,
                           nb::cast<nvinfer1::PluginFieldType>(field[2]), nb::cast<int32_t>(field[3]));
    }
    collection = {static_cast<int32_t>(fields_.size()), fields_.data()};
    return &collection;
  }

  nvinfer1::PluginFieldCollection collection;

 private:
  std::deque<std::string> names_;
  std::vector<nvinfer1::PluginField> fields_;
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
inline nb::object plain(const void* address) { return nb::cast(Address(address)); }
inline nb::object plain(void* address) { return nb::cast(Address(address)); }
inline nb::object plain(const nvinfer1::PluginField& field) {
  return nb::make_tuple(Text(field.name), Address(field.data), field.type, field.length);
}
inline nb::object plain(const nvinfer1::PluginTensorDesc& desc) {
  return nb::make_tuple(desc.dims, desc.type, desc.format, desc.scale);
}
inline nb::object plain(const nvinfer1::DynamicPluginTensorDesc& desc) {
  return nb::make_tuple(plain(desc.desc), desc.min, desc.max, desc.opt);
}
inline nb::object plain(const nvinfer1::DimsExprs& shape) {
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
inline Several<nvinfer1::PluginField> several(const nvinfer1::PluginFieldCollection* fields) {
  return {fields != nullptr ? fields->fields : nullptr, fields != nullptr ? fields->nbFields : 0};
}

// A plugin as Python holds it. One of the two is null.
struct Plugin {
  std::shared_ptr<nvinfer1::IPluginV2> older;
  std::shared_ptr<nvinfer1::IPluginV3> newer;
};

// The program's own object if it was written in Python, and otherwise None.
nb::object python_side(const Plugin& plugin);
nb::object python_side(const nvinfer1::IPluginCreatorInterface& creator);

void bind_python_plugins(nb::module_& module);

}  // namespace trivet::tensorrt
