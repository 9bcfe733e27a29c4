#include "input_files.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/dtype.h"
#include "base/error.h"
#include "base/file.h"
#include "console.h"
#include "formats/arrays.h"
#include "values.h"

namespace trivet::cli {
namespace {

using formats::StoredArray;

std::optional<StoredArray> array_in(const TensorInfo& input, const std::string& file, const Bytes& bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const bool is_archive = file.ends_with(".npz");
  if (!is_archive && !text.starts_with("\x93NUMPY")) return std::nullopt;
  return within(file, [&] {
    const std::vector<StoredArray> arrays = formats::open_arrays(bytes);
    const auto found = arrays.size() == 1 && arrays.front().name.empty()
                           ? arrays.begin()
                           : std::ranges::find(arrays, input.name, &StoredArray::name);
    if (found == arrays.end()) {
      fail("it has no array for input \"{}\", but only: {}", input.name,
           join(arrays, ", ", [](const StoredArray& array) { return formatted("\"{}\"", array.name); }));
    }
    if (found->type == DType{}) fail("it holds values of the type '{}', which are not numbers", found->type_name);
    return *found;
  });
}

// Axes of size 1 do not change the order of the elements.
void check_shape(const TensorInfo& input, const std::string& file, Dims stored) {
  const std::string spelling = spell_shape(stored);
  Dims wanted = input.shape;
  std::erase(stored, 1);
  std::erase(wanted, 1);
  if (stored != wanted) {
    fail("{} holds an array of shape {}, but input \"{}\" is {}", file, spelling, input.name, spell_shape(input.shape));
  }
}

std::string describe_mismatch(const TensorInfo& input, const std::string& file, size_t file_bytes) {
  return formatted("{} holds {} bytes, but input \"{}\" ({} {}) takes {}", file, file_bytes, input.name,
                   name_of(input.type), spell_shape(input.shape), bytes_of(input));
}

void check_raw_size(const TensorInfo& input, const std::string& file, size_t bytes) {
  // trtexec lets twice the size through, and scripts rely on it.
  if (bytes != bytes_of(input) && bytes != 2 * bytes_of(input)) {
    fail("{}. The file must hold raw values, or be a .npy.", describe_mismatch(input, file, bytes));
  }
}

// Reals may be rounded, but must not overflow. Integers must stay the same.
void convert(const Binding& input, const std::string& file, DType type, const std::byte* elements) {
  constexpr double kMostExact = 0x1p53;
  for (int64_t index = 0; index < input.elements(); ++index) {
    const double value = read_real(type, elements, index);
    write_real(input.type, input.host.get(), index, value);
    const double kept = read_real(input.type, input.host.get(), index);
    if (is_float(input.type) ? std::isfinite(kept) == std::isfinite(value)
                             : kept == value && std::abs(value) < kMostExact) {
      continue;
    }
    fail("{} holds {} values, and element {}, {}, cannot be converted for input \"{}\", which is {}", file,
         name_of(type), index, value, input.name, name_of(input.type));
  }
  warn("{} holds {} values, which are converted to {} for input \"{}\"", file, name_of(type), name_of(input.type),
       input.name);
}

}  // namespace

std::optional<Dims> stored_shape(const TensorInfo& input, const std::string& file) {
  const std::optional<StoredArray> array = is_pipe(file) ? std::nullopt : array_in(input, file, map_file(file));
  return array ? std::optional(array->shape) : std::nullopt;
}

void check_input_file(const TensorInfo& input, const std::string& file) {
  if (is_pipe(file)) return;
  if (const std::optional<Dims> shape = stored_shape(input, file)) return check_shape(input, file, *shape);
  check_raw_size(input, file, map_file(file).size());
}

void fill_from_file(const Binding& input, const std::string& file) {
  Bytes bytes = map_file(file);
  if (const std::optional<StoredArray> array = array_in(input, file, bytes)) {
    check_shape(input, file, array->shape);
    bytes = within(file, [&] { return array->elements(input.elements() * size_of(array->type)); });
    if (array->type != input.type) return convert(input, file, array->type, bytes.data());
  }
  check_raw_size(input, file, bytes.size());
  if (bytes.size() != input.bytes) {
    warn("{}: using the first half. If the file's values are of a wider type, convert them first.",
         describe_mismatch(input, file, bytes.size()));
  }
  std::copy_n(bytes.data(), input.bytes, input.host.get());
}

}  // namespace trivet::cli
