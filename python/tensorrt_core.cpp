// The submodule `_native.tensorrt`, and what its other files build on.
#include <cstring>
#include <exception>
#include <memory>

#include "tensorrt_conversions.h"

namespace trivet::tensorrt {

using namespace nvinfer1;

bool read_integer(nb::handle object, int64_t& value) noexcept {
  // Not only __index__: the pointers and streams of CUDA's Python packages have __int__ alone.
  const PyNumberMethods* methods = Py_TYPE(object.ptr())->tp_as_number;
  if (!methods || !(methods->nb_index || methods->nb_int) || PyFloat_Check(object.ptr())) return false;
  const nb::object number = nb::steal(PyNumber_Long(object.ptr()));
  value = number.is_valid() ? PyLong_AsLongLong(number.ptr()) : -1;
  if (value != -1 || !PyErr_Occurred()) return true;
  PyErr_Clear();
  return false;
}

bool read_dims(nb::handle object, Dims& dims) noexcept {
  const nb::object sizes = nb::steal(PySequence_Tuple(object.ptr()));
  if (!sizes.is_valid()) PyErr_Clear();
  if (!sizes.is_valid() || PyTuple_GET_SIZE(sizes.ptr()) > Dims::MAX_DIMS) return false;
  dims = {static_cast<int32_t>(PyTuple_GET_SIZE(sizes.ptr())), {}};
  for (int32_t i = 0; i < dims.nbDims; ++i) {
    if (!read_integer(PyTuple_GET_ITEM(sizes.ptr(), i), dims.d[i])) return false;
  }
  return true;
}

nb::handle write_dims(const Dims& dims) noexcept {
  if (dims.nbDims < 0 || dims.nbDims > Dims::MAX_DIMS) return nb::none().release();
  PyObject* sizes = PyTuple_New(dims.nbDims);
  for (int32_t i = 0; sizes && i < dims.nbDims; ++i) PyTuple_SET_ITEM(sizes, i, PyLong_FromLongLong(dims.d[i]));
  return sizes;
}

bool read_text(nb::handle object, Text& text, nb::object& storage) noexcept {
  text = nullptr;
  if (object.is_none()) return true;
  storage = PyBytes_Check(object.ptr())
                ? nb::borrow(object)
                : nb::steal(PyUnicode_AsEncodedString(object.ptr(), "utf-8", "surrogateescape"));
  char* characters = nullptr;
  if (!storage.is_valid() || PyBytes_AsStringAndSize(storage.ptr(), &characters, nullptr) != 0) PyErr_Clear();
  text = characters;
  return storage.is_valid() && characters && std::strlen(characters) == nb::len(storage);
}

nb::handle write_text(Text text) noexcept {
  if (!text.text) return nb::none().release();
  return PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "surrogateescape");
}

void Callback::report_current_exception() noexcept {
  if (!Py_IsInitialized()) sleep_until_exit();  // What was caught is the end of a daemon thread.
  try {
    throw;
  } catch (nb::python_error& error) {
    const auto raise_again = [](void* pointer) {
      const nb::object exception = nb::steal(static_cast<PyObject*>(pointer));
      PyErr_SetObject(exception.type().ptr(), exception.ptr());
      return -1;
    };
    if (!error.matches(PyExc_Exception) && Py_AddPendingCall(raise_again, error.value().inc_ref().ptr()) == 0) return;
    error.restore();
  } catch (const nb::cast_error&) {
    PyErr_SetString(PyExc_TypeError, "a method that Trivet called returned a value of the wrong type");
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  PyErr_PrintEx(0);
}

namespace {

class PythonLogger final : public ILogger, Callback {
 public:
  using Callback::Callback;
  void log(Severity severity, const char* message) override { tell("_trivet_log", severity, Text(message)); }
};

// A base for Python classes, which before 3.12 cannot offer the buffer protocol themselves.
struct Bytes {
  Address data;
  Py_ssize_t size;

  static int get_buffer(PyObject* self, Py_buffer* view, int flags) {
    const Bytes bytes = nb::inst_ready(self) ? *nb::inst_ptr<Bytes>(self) : Bytes{};
    return PyBuffer_FillInfo(view, self, bytes.data, bytes.size, /*readonly=*/0, flags);
  }
};

}  // namespace

void bind(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("tensorrt");
  module.attr("version") =
      nb::str("{}.{}.{}.{}").format(NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR, NV_TENSORRT_PATCH, NV_TENSORRT_BUILD);
  module.def(
      "keep_alive", [](nb::handle, nb::handle) {}, nb::keep_alive<1, 2>());

  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(Bytes::get_buffer)}, {0, nullptr}};
  nb::class_<Bytes>(module, "Bytes", nb::type_slots(slots)).def(nb::init<Address, Py_ssize_t>());
  Interface<IHostMemory>(module, "IHostMemory")
      .TRIVET_METHOD(IHostMemory, data)
      .TRIVET_METHOD(IHostMemory, size)
      .TRIVET_METHOD(IHostMemory, type);
  Interface<ILogger>(module, "ILogger");
  nb::class_<PythonLogger, ILogger>(module, "Logger").def(nb::init<nb::handle>());

  bind_callbacks(module);
  bind_network(module);
  bind_plugins(module);
  bind_engines(module);
}

}  // namespace trivet::tensorrt
