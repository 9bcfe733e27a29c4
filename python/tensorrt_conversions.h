// How the TensorRT interface's types and calls cross to Python. Methods keep their C++ names, and values cross in
// their plainest form; the classes in trivet/tensorrt/ make them TensorRT's.
//
//   enums, addresses, streams   int          Dims, Permutation   a tuple of ints; None for the Dims of a failure
//   char const*                 str or None  Weights             (type, address, count)
//   pointers to interfaces      a handle or None
#pragma once

#include <nanobind/nanobind.h>

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "gil.h"
#include "trivet/tensorrt/NvInferRuntimeBase.h"

namespace nb = nanobind;

namespace nvinfer1 {
struct Permutation;
}

namespace trivet::tensorrt {

// A name, which need not be UTF-8. As an argument it lasts for the call.
struct Text {
  Text(const char* text = nullptr) : text(text) {}  // NOLINT(google-explicit-constructor)
  operator const char*() const { return text; }     // NOLINT(google-explicit-constructor)
  const char* text;
};

// Any pointer that Python holds as an int. None is null.
struct Address {
  Address(const void* pointer = nullptr)
      : pointer(const_cast<void*>(pointer)) {}  // NOLINT(google-explicit-constructor)
  template <class T>
  operator T*() const {  // NOLINT(google-explicit-constructor)
    return static_cast<T*>(pointer);
  }
  void* pointer;
};

// The bytes of any contiguous Python buffer, for as long as this lives. Make it and drop it with the GIL held.
class Buffer {
 public:
  explicit Buffer(nb::handle object) {
    if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_SIMPLE) != 0) throw nb::python_error();
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(&view_); }

  const void* data() const { return view_.buf; }
  size_t size() const { return static_cast<size_t>(view_.len); }

 private:
  Py_buffer view_{};
};

// For the casters below. Readers return false, with no Python error set, if the object is of another kind.
bool read_integer(nb::handle object, int64_t& value) noexcept;
bool read_dims(nb::handle object, nvinfer1::Dims& dims) noexcept;
bool read_text(nb::handle object, Text& text, nb::object& storage) noexcept;
nb::handle write_dims(const nvinfer1::Dims& dims) noexcept;
nb::handle write_text(Text text) noexcept;

template <class T, class Target = std::remove_cv_t<std::remove_pointer_t<T>>>
concept PlainPointer = std::is_pointer_v<T> &&(std::is_void_v<Target> || std::is_arithmetic_v<Target> ||
                                               std::same_as<T, cudaStream_t> || std::same_as<T, cudaEvent_t>);

template <class T>
using Crossing =
    std::conditional_t<std::same_as<T, const char*>, Text, std::conditional_t<PlainPointer<T>, Address, T>>;

// Extras for Interface::def. A result is otherwise borrowed from whoever owns it.
inline constexpr auto kOwned = nb::rv_policy::take_ownership;
using WithoutGil = nb::call_guard<GilReleased>;

// Binds a class: Interface<ITensor>(module, "ITensor").TRIVET_METHOD(ITensor, getName).def("other", lambda)
template <class Class, class... Base>
class Interface {
 public:
  Interface(nb::module_& module, const char* name) : class_(module, name) {}

  template <class Lambda, class... Extra>
  Interface& def(const char* name, Lambda lambda, const Extra&... extra) {
    class_.def(name, std::move(lambda), nb::rv_policy::reference, extra...);
    return *this;
  }

  template <class Result, class Owner, class... Arguments, class... Extra>
  Interface& def(const char* name, Result (Owner::*method)(Arguments...) noexcept, const Extra&... extra) {
    return def_method<Result, Arguments...>(name, method, extra...);
  }

  template <class Result, class Owner, class... Arguments, class... Extra>
  Interface& def(const char* name, Result (Owner::*method)(Arguments...) const noexcept, const Extra&... extra) {
    return def_method<Result, Arguments...>(name, method, extra...);
  }

 private:
  template <class Result, class... Arguments, class Method, class... Extra>
  Interface& def_method(const char* name, Method method, const Extra&... extra) {
    const auto call = [method](Class& self, Crossing<Arguments>... arguments) -> Crossing<Result> {
      return (self.*method)(arguments...);
    };
    if constexpr ((std::is_pointer_v<Arguments> || ...)) {
      // A null reference is still refused.
      return def(name, call, (void(sizeof(Arguments)), nb::arg().none())..., extra...);
    } else {
      return def(name, call, extra...);
    }
  }

  nb::class_<Class, Base...> class_;
};

#define TRIVET_METHOD(Class, name, ...) def(#name, &Class::name __VA_OPT__(, ) __VA_ARGS__)

// The base of a C++ object that passes calls on to a Python one, from any thread. It refers to that object weakly, so
// that cycles through the library can be collected; `Owned._keep` keeps the object alive.
class Callback {
 public:
  explicit Callback(nb::handle target) : target_(target) {}

  // Runs work(target) with the GIL. If that raises, or the target is gone, the result is `on_failure`.
  template <class Work, class Result = std::invoke_result_t<Work, nb::handle>>
  Result call(std::type_identity_t<Result> on_failure, Work work) const noexcept {
    if (!Py_IsInitialized()) return on_failure;
    const GilHeld acquire;
    const nb::error_scope unrelated;  // Destructors call back too, and may run while an exception is in flight.
    try {
      const nb::object target = target_();
      if (!target.is_none()) return work(target);
    } catch (...) {
      report_current_exception();
    }
    return on_failure;
  }

  // Calls a method whose result does not matter. Returns whether it succeeded.
  template <class... Arguments>
  bool tell(const char* method, Arguments... arguments) const noexcept {
    return call(false, [&](nb::handle target) { return target.attr(method)(arguments...).is_valid(); });
  }

  template <class Result, class... Arguments>
  Result ask(const char* method, Result on_failure, Arguments... arguments) const noexcept {
    return call(on_failure, [&](nb::handle target) { return nb::cast<Result>(target.attr(method)(arguments...)); });
  }

  // Prints it, except that KeyboardInterrupt and SystemExit are raised again once the library has returned.
  static void report_current_exception() noexcept;

 private:
  nb::weakref target_;
};

// Each is in the file tensorrt_<name>.cpp. tensorrt_core.cpp calls them in this order, so that bases come first.
void bind_callbacks(nb::module_& module);
void bind_network(nb::module_& module);
void bind_plugins(nb::module_& module);
void bind_engines(nb::module_& module);

}  // namespace trivet::tensorrt

namespace nanobind::detail {

// The native API's enums, which nanobind binds itself, are all narrower.
template <class Enum>
requires std::same_as<std::underlying_type_t<Enum>, int32_t>
struct type_caster<Enum, enable_if_t<std::is_enum_v<Enum>>> {
  NB_TYPE_CASTER(Enum, const_name("int"))
  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    int64_t number = 0;
    if (!trivet::tensorrt::read_integer(source, number) || !std::in_range<int32_t>(number)) return false;
    value = static_cast<Enum>(number);
    return true;
  }
  static handle from_cpp(Enum source, rv_policy, cleanup_list*) noexcept {
    return PyLong_FromLong(static_cast<int32_t>(source));
  }
};

template <std::derived_from<nvinfer1::Dims> AnyDims>
struct type_caster<AnyDims> {
  NB_TYPE_CASTER(AnyDims, const_name("Dims"))
  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    return trivet::tensorrt::read_dims(source, value);
  }
  static handle from_cpp(const AnyDims& source, rv_policy, cleanup_list*) noexcept {
    return trivet::tensorrt::write_dims(source);
  }
};

// Axes that are left out stay where they are.
template <std::same_as<nvinfer1::Permutation> Permutation>
struct type_caster<Permutation> {
  NB_TYPE_CASTER(Permutation, const_name("Permutation"))
  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    nvinfer1::Dims axes{};
    if (!trivet::tensorrt::read_dims(source, axes)) return false;
    for (int32_t i = 0; i < nvinfer1::Dims::MAX_DIMS; ++i) {
      if (!std::in_range<int32_t>(axes.d[i])) return false;
      value.order[i] = i < axes.nbDims ? static_cast<int32_t>(axes.d[i]) : i;
    }
    return true;
  }
  static handle from_cpp(const Permutation& source, rv_policy, cleanup_list*) noexcept {
    nvinfer1::Dims axes{nvinfer1::Dims::MAX_DIMS, {}};
    for (int32_t i = 0; i < axes.nbDims; ++i) axes.d[i] = source.order[i];
    return trivet::tensorrt::write_dims(axes);
  }
};

template <>
struct type_caster<nvinfer1::Weights> {
  NB_TYPE_CASTER(nvinfer1::Weights, const_name("Weights"))
  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    nvinfer1::Dims fields{};
    if (!trivet::tensorrt::read_dims(source, fields) || fields.nbDims != 3) return false;
    value = {static_cast<nvinfer1::DataType>(fields.d[0]), reinterpret_cast<const void*>(fields.d[1]), fields.d[2]};
    return true;
  }
  static handle from_cpp(const nvinfer1::Weights& source, rv_policy, cleanup_list*) noexcept {
    return trivet::tensorrt::write_dims(
        nvinfer1::Dims3(static_cast<int64_t>(source.type), reinterpret_cast<int64_t>(source.values), source.count));
  }
};

template <>
struct type_caster<trivet::tensorrt::Text> {
  NB_TYPE_CASTER(trivet::tensorrt::Text, const_name("str"))
  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    return trivet::tensorrt::read_text(source, value, storage);
  }
  static handle from_cpp(Value source, rv_policy, cleanup_list*) noexcept {
    return trivet::tensorrt::write_text(source);
  }
  object storage;
};

template <>
struct type_caster<trivet::tensorrt::Address> {
  NB_TYPE_CASTER(trivet::tensorrt::Address, const_name("int"))
  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    int64_t number = 0;
    if (!source.is_none() && !trivet::tensorrt::read_integer(source, number)) return false;
    value = reinterpret_cast<void*>(number);
    return true;
  }
  static handle from_cpp(Value source, rv_policy, cleanup_list*) noexcept { return PyLong_FromVoidPtr(source.pointer); }
};

}  // namespace nanobind::detail
