#include "tensorrt/plugins/fields.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "plan/wire.h"
#include "tensorrt/conversions.h"

namespace trivet::tensorrt {
namespace {

using nvinfer1::PluginField;
using Type = nvinfer1::PluginFieldType;

constexpr std::pair<Type, DType> kNumberTypes[] = {
    {Type::kFLOAT16, DType::Float16}, {Type::kFLOAT32, DType::Float32}, {Type::kFLOAT64, DType::Float64},
    {Type::kINT8, DType::Int8},       {Type::kINT16, DType::Int16},     {Type::kINT32, DType::Int32},
    {Type::kBF16, DType::BFloat16},   {Type::kINT64, DType::Int64},     {Type::kFP8, DType::Float8E4M3FN},
    {Type::kINT8, DType::UInt8},      {Type::kINT8, DType::Bool}};

std::optional<DType> number_type(Type type) {
  const auto* found = std::ranges::find(kNumberTypes, type, &std::pair<Type, DType>::first);
  return found != std::end(kNumberTypes) ? std::optional(found->second) : std::nullopt;
}

size_t bytes_of(const PluginField& field) {
  if (field.length < 0) fail(R"(the field "{}" has the length {})", field.name, field.length);
  const size_t length = field.length;
  if (const std::optional<DType> type = number_type(field.type)) return length * size_of(*type);
  if (field.type == Type::kINT4 || field.type == Type::kFP4) return (length + 1) / 2;
  if (field.type == Type::kDIMS) return length * sizeof(nvinfer1::Dims);
  if (field.type != Type::kCHAR && field.type != Type::kUNKNOWN) fail(R"(the field "{}" has no type)", field.name);
  return length;
}

}  // namespace

void Fields::add(const PluginField& field) {
  const std::span<const std::byte> given = data_of(field);
  std::vector<std::byte>& data = data_.emplace_back(given.size() + 1);
  std::ranges::copy(given, data.begin());
  fields_.emplace_back(names_.emplace_back(field.name).c_str(), field.data != nullptr ? data.data() : nullptr,
                       field.type, field.length);
  collection_ = {static_cast<int32_t>(fields_.size()), fields_.data()};
}

void Fields::add(const PluginField& wanted, const network::Attribute& attribute) {
  const auto add_data = [&](Type type, const void* data, size_t count) {
    if (count > INT32_MAX) fail(R"(the attribute "{}" is too long for a field)", wanted.name);
    add({wanted.name, data, type, static_cast<int32_t>(count)});
  };
  const auto add_integers = [&](const std::vector<int64_t>& wide) {
    if (wanted.type == Type::kINT64) return add_data(Type::kINT64, wide.data(), wide.size());
    const std::vector<int32_t> narrow(wide.begin(), wide.end());
    if (!std::ranges::equal(narrow, wide)) fail(R"(the attribute "{}" does not fit in 32 bits)", wanted.name);
    add_data(Type::kINT32, narrow.data(), narrow.size());
  };
  const Overloaded convert{
      [&](int64_t value) { add_integers({value}); },
      add_integers,
      [&](float value) { add_data(Type::kFLOAT32, &value, 1); },
      [&](const std::vector<float>& values) { add_data(Type::kFLOAT32, values.data(), values.size()); },
      [&](const std::string& text) { add_data(Type::kCHAR, text.data(), text.size()); },
      [&](const std::vector<std::string>& texts) {
        const std::string all = join(texts, "", [](const std::string& text) { return text + '\0'; });
        add_data(Type::kCHAR, all.data(), all.size());
      },
      [&](const network::Array& array) {
        const auto* type = std::ranges::find(kNumberTypes, array.type, &std::pair<Type, DType>::second);
        if (type == std::end(kNumberTypes)) fail(R"(the field "{}" cannot be {})", wanted.name, name_of(array.type));
        add_data(type->first, array.data.data(), array.data.size() / size_of(array.type));
      },
      [&](const auto&) { fail(R"(the attribute "{}" cannot be a plugin's field)", wanted.name); }};
  std::visit(convert, attribute);
}

void Fields::add_saved(std::span<const std::byte> saved) {
  for (plan::WireReader in(saved); !in.at_end();) {
    const std::span<const std::byte> letters = in.counted();
    const std::string name(reinterpret_cast<const char*>(letters.data()), letters.size());
    const auto type = static_cast<Type>(in.fixed<int32_t>());
    const auto length = in.fixed<int32_t>();
    const std::span<const std::byte> data = in.counted();
    const PluginField field(name.c_str(), data.empty() ? nullptr : data.data(), type, length);
    if (data_of(field).size() != data.size()) fail(R"(the saved field "{}" is damaged)", name);
    add(field);
  }
}

std::span<const PluginField> list_of(const nvinfer1::PluginFieldCollection* fields) {
  if (fields == nullptr || fields->nbFields == 0) return {};
  if (fields->nbFields < 0 || fields->fields == nullptr) fail("a PluginFieldCollection is not valid");
  return {fields->fields, static_cast<size_t>(fields->nbFields)};
}

std::span<const std::byte> data_of(const PluginField& field) {
  text_of(field.name, "a field's name");
  return {static_cast<const std::byte*>(field.data), field.data != nullptr ? bytes_of(field) : 0};
}

Bytes save_fields(const nvinfer1::PluginFieldCollection* fields) {
  plan::WireWriter out;
  for (const PluginField& field : list_of(fields)) {
    out.counted(std::as_bytes(std::span(text_of(field.name, "a field's name"))));
    out.fixed(static_cast<int32_t>(field.type));
    out.fixed(field.length);
    out.counted(data_of(field));
  }
  return Bytes(out.bytes());
}

network::Array as_array(const PluginField& field) {
  const std::optional<DType> type = number_type(field.type);
  if (!type) fail(R"(the field "{}" must hold numbers)", field.name);
  const Bytes data = Bytes::copy_of(data_of(field));
  return {*type, {std::ssize(data) / size_of(*type)}, data};
}

}  // namespace trivet::tensorrt
