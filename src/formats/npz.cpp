// An .npz file is a zip archive of .npy files, each of which is a Python dict that describes an array, and its bytes.
#include <algorithm>
#include <charconv>
#include <cstring>
#include <map>

#include "base/aligned.h"
#include "base/error.h"
#include "formats/arrays.h"
#include "formats/onnx_tensor.h"
#include "formats/weight_file.h"
#include "formats/zip.h"

namespace trivet::formats {
namespace {

constexpr std::string_view kSuffix = ".npy";
constexpr size_t kLongestHeader = 10'000;  // As in numpy.load

struct Header {
  size_t bytes = 0;  // Before the elements
  std::string description;
  DType type{};
  Dims shape;
  bool is_column_major = false, is_big_endian = false;
};

[[noreturn]] void fail_as_damaged() { fail("it is not an array as NumPy saves it, or it is damaged"); }

// NumPy writes ml_dtypes' types as opaque bytes. Only bfloat16 has two.
DType type_described(std::string_view description) {
  using enum DType;
  static const std::map<std::string_view, DType> kTypes = {
      {"b1", Bool},   {"u1", UInt8}, {"i1", Int8},    {"u2", UInt16},  {"i2", Int16},   {"u4", UInt32},  {"i4", Int32},
      {"u8", UInt64}, {"i8", Int64}, {"f2", Float16}, {"f4", Float32}, {"f8", Float64}, {"V2", BFloat16}};
  const auto found = description.empty() ? kTypes.end() : kTypes.find(description.substr(1));
  return found == kTypes.end() ? DType{} : found->second;
}

// All that follows the key's colon.
std::string_view value_of(std::string_view dict, std::string_view key) {
  const size_t start = dict.find_first_not_of("'\": ", std::min(dict.find(key), dict.size()) + key.size());
  if (start == std::string_view::npos) fail_as_damaged();
  return dict.substr(start);
}

Dims parse_shape(std::string_view text) {
  if (!text.starts_with('(')) fail_as_damaged();
  Dims shape;
  for (text.remove_prefix(1);;) {
    text.remove_prefix(std::min(text.find_first_not_of(", L"), text.size()));
    if (text.starts_with(')')) return shape;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    if (error != std::errc()) fail_as_damaged();
    text.remove_prefix(end - text.data());
  }
}

Header read_header(const ZipEntry& entry) {
  constexpr size_t kVersionAt = 6, kLengthAt = 8;
  const Bytes start = extract_start(entry, kLengthAt + 4 + kLongestHeader);
  if (!starts_with(start, "\x93NUMPY") || start.size() < kLengthAt + 4) fail_as_damaged();
  const size_t length_bytes = start.data()[kVersionAt] == std::byte{1} ? 2 : 4;
  size_t length = 0;
  std::memcpy(&length, start.data() + kLengthAt, length_bytes);
  Header header{.bytes = kLengthAt + length_bytes + length};
  if (header.bytes > start.size()) fail_as_damaged();

  const std::string_view dict(reinterpret_cast<const char*>(start.data()) + kLengthAt + length_bytes, length);
  const std::string_view description = value_of(dict, "descr");
  header.description = description.substr(0, description.find_first_of("'\""));
  header.type = type_described(header.description);
  header.is_big_endian = description.starts_with('>');
  header.is_column_major = value_of(dict, "fortran_order").starts_with("True");
  header.shape = parse_shape(value_of(dict, "shape"));
  if (header.type != DType{} && tensor_bytes(header.type, header.shape) != entry.size - header.bytes) fail_as_damaged();
  return header;
}

// Row-major and little-endian.
Bytes rearranged(const Bytes& elements, const Header& header) {
  const size_t width = size_of(header.type);
  const Dims shape = header.is_column_major ? header.shape : Dims{static_cast<int64_t>(elements.size() / width)};
  Dims strides{1};
  for (const int64_t size : shape) strides.push_back(strides.back() * size);

  const std::shared_ptr<std::byte> memory = allocate_zeroed(elements.size());
  Dims index(shape.size());
  int64_t source = 0;
  for (std::byte* to = memory.get(); to != memory.get() + elements.size(); to += width) {
    std::memcpy(to, elements.data() + source * width, width);
    if (header.is_big_endian) std::reverse(to, to + width);
    for (size_t axis = shape.size(); axis-- > 0;) {
      source += strides[axis];
      if (++index[axis] < shape[axis]) break;
      source -= strides[axis + 1];
      index[axis] = 0;
    }
  }
  return {memory, {memory.get(), elements.size()}};
}

Bytes read_elements(const ZipEntry& entry, const Header& header) {
  const Bytes elements = extract(entry).slice(header.bytes, entry.size - header.bytes);
  return !elements.empty() && (header.is_column_major || header.is_big_endian) ? rearranged(elements, header)
                                                                               : elements;
}

StoredArray open_array(std::string name, const ZipEntry& entry, const Header& header, ByteStream content) {
  content(header.bytes);
  const auto column_major = std::make_shared<ByteStream>();
  const auto next = [=, bytes = entry.size - header.bytes](size_t count) {
    if (count == 0) return Bytes();
    if (!header.is_column_major) return header.is_big_endian ? rearranged(content(count), header) : content(count);
    if (!*column_major) *column_major = stream_of(rearranged(content(bytes), header));
    return (*column_major)(count);
  };
  return {std::move(name), header.type, header.description, header.shape, next};
}

template <class Visit>
void for_each_array(const Bytes& file, Visit visit) {
  for (const ZipEntry& entry : list_zip(file)) {
    if (!entry.name.ends_with(kSuffix)) {
      fail(
          "this zip archive holds \"{}\", so it is not an .npz file. If it is a PyTorch checkpoint, save its tensors "
          "as .safetensors.",
          entry.name);
    }
    const std::string name = entry.name.substr(0, entry.name.size() - kSuffix.size());
    const Header header = within(formatted("tensor \"{}\"", name), [&] { return read_header(entry); });
    visit(name, entry, header);
  }
}

}  // namespace

std::vector<StoredTensor> read_npz(const Bytes& file) {
  std::vector<StoredTensor> tensors;
  for_each_array(file, [&](const std::string& name, const ZipEntry& entry, const Header& header) {
    tensors.push_back(
        {name, header.type, header.description, header.shape, [=] { return read_elements(entry, header); }});
  });
  return tensors;
}

std::vector<StoredArray> open_arrays(const Bytes& file) {
  if (file.empty()) fail("the file is empty");
  if (!is_zip(file)) {
    const ZipEntry whole{.stored = file, .size = file.size()};
    return {open_array("", whole, read_header(whole), stream_of(file))};
  }
  std::vector<StoredArray> arrays;
  for_each_array(file, [&](const std::string& name, const ZipEntry& entry, const Header& header) {
    arrays.push_back(open_array(name, entry, header, extract_in_pieces(entry)));
  });
  return arrays;
}

}  // namespace trivet::formats
