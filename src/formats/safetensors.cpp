#include <cstring>
#include <map>

#include "base/error.h"
#include "base/json.h"
#include "formats/weight_file.h"

namespace trivet::formats {
namespace {

constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit

DType type_named(const std::string& name) {
  using enum DType;
  static const std::map<std::string_view, DType> kTypes = {{"BOOL", Bool},
                                                           {"U8", UInt8},
                                                           {"I8", Int8},
                                                           {"U16", UInt16},
                                                           {"I16", Int16},
                                                           {"U32", UInt32},
                                                           {"I32", Int32},
                                                           {"U64", UInt64},
                                                           {"I64", Int64},
                                                           {"F16", Float16},
                                                           {"BF16", BFloat16},
                                                           {"F32", Float32},
                                                           {"F64", Float64},
                                                           {"F8_E5M2", Float8E5M2},
                                                           {"F8_E4M3", Float8E4M3FN},
                                                           {"F8_E8M0", Float8E8M0},
                                                           {"F8_E5M2FNUZ", Float8E5M2FNUZ},
                                                           {"F8_E4M3FNUZ", Float8E4M3FNUZ}};
  const auto found = kTypes.find(name);
  return found == kTypes.end() ? DType{} : found->second;
}

Dims sizes_in(const nlohmann::json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) fail("it has no \"{}\"", key);
  Dims sizes;
  for (const nlohmann::json& item : *list) {
    if (!item.is_number_unsigned() || item.get<int64_t>() < 0) fail("its \"{}\" is not a list of sizes", key);
    sizes.push_back(item.get<int64_t>());
  }
  return sizes;
}

StoredTensor read_entry(const std::string& name, const nlohmann::json& entry, const Bytes& data) {
  const auto type = entry.find("dtype");
  if (type == entry.end() || !type->is_string()) fail("it has no \"dtype\"");
  StoredTensor tensor{.name = name, .type_name = type->get<std::string>(), .shape = sizes_in(entry, "shape")};
  tensor.type = type_named(tensor.type_name);

  const Dims offsets = sizes_in(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) fail("its \"data_offsets\" are not a start and an end");
  if (static_cast<size_t>(offsets[1]) > data.size()) fail("the file is truncated. Copy or download it again.");
  const Bytes elements = data.slice(offsets[0], offsets[1] - offsets[0]);
  if (tensor.type != DType{} && elements.size() != tensor_bytes(tensor.type, tensor.shape)) {
    fail("it has {} bytes, but its shape takes {}", elements.size(), tensor_bytes(tensor.type, tensor.shape));
  }
  tensor.read = [elements] { return Bytes(elements); };
  return tensor;
}

}  // namespace

std::vector<StoredTensor> read_safetensors(const Bytes& file) {
  uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  if (length > kLongestHeader) fail("its header has {} bytes; the limit is {}", length, kLongestHeader);
  if (length > file.size() - sizeof length) fail("the file is truncated. Copy or download it again.");
  const auto* text = reinterpret_cast<const char*>(file.data()) + sizeof length;
  const JsonDocument document({text, length});
  const nlohmann::json& header = document.root();
  if (!header.is_object()) fail("the file is damaged: its header is not JSON");

  const Bytes data = file.slice(sizeof length + length, file.size() - sizeof length - length);
  std::vector<StoredTensor> tensors;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    within(formatted("tensor \"{}\"", item.key()),
           [&] { tensors.push_back(read_entry(item.key(), item.value(), data)); });
  }
  return tensors;
}

}  // namespace trivet::formats
