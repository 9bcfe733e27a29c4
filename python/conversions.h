// What the files of the native module share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "gil.h"
#include "trivet/status.h"
#include "trivet/types.h"

namespace nb = nanobind;

namespace trivet {

using InputBytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
// Each input's name, min, opt and max
using Ranges = std::vector<std::tuple<nb::bytes, Dims, Dims, Dims>>;

inline std::string from_python(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

// Messages quote names from the model, which need not be UTF-8.
inline nb::object readable(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
}

[[noreturn]] inline void raise_error(std::string_view message) {
  PyErr_SetObject(nb::module_::import_("trivet").attr("Error").ptr(), readable(message).ptr());
  throw nb::python_error();
}

// Runs a call of the API while other Python threads go on, and raises trivet.Error if it fails.
template <class Call>
auto checked(Call call) {
  auto result = [&] {
    const GilReleased release;
    return call();
  }();
  if (!result) raise_error(result.message());
  if constexpr (!std::is_same_v<decltype(result), Status>) return *std::move(result);
}

// No type at all, which the library refuses, unless Trivet has one of this name.
inline DType type_named(std::string_view name) {
  for (int number = 1; number <= UINT8_MAX; ++number) {
    const auto type = static_cast<DType>(number);
    if (size_of(type) > 0 && name_of(type) == name) return type;
  }
  return {};
}

void bind_building(nb::module_& module);

namespace tensorrt {
void bind(nb::module_& parent);
}

}  // namespace trivet
