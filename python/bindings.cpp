// The native API, one call for one call. Names and paths cross as bytes; trivet/_model.py makes it pleasant.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <memory>
#include <tuple>
#include <utility>

#include "conversions.h"
#include "pool.h"
#include "trivet/trivet.h"

namespace trivet {
namespace {

using OutputBytes = nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>>;

nb::bytes to_python(const std::string& text) { return nb::bytes(text.data(), text.size()); }

void log_to_python(Severity severity, std::string_view message) {
  constexpr int kLevels[] = {40, 30, 20, 10};  // logging.ERROR to logging.DEBUG
  const GilHeld acquire;
  try {
    const nb::object logger = nb::module_::import_("logging").attr("getLogger")("trivet");
    logger.attr("log")(kLevels[static_cast<int>(severity)], readable(message));
  } catch (nb::python_error& error) {
    // Nothing may unwind through the library, so a Ctrl-C is delivered again once it has returned.
    if (error.matches(PyExc_KeyboardInterrupt)) {
      PyErr_SetInterrupt();
    } else {
      error.discard_as_unraisable("trivet's logger");
    }
  }
}

DeviceOptions device_options(const nb::bytes& name, int cpu_threads, const nb::bytes& target) {
  return {
      .name = from_python(name), .cpu_threads = cpu_threads, .logger = log_to_python, .target = from_python(target)};
}

Device open_device(const nb::bytes& name, int cpu_threads, const nb::bytes& target) {
  const DeviceOptions options = device_options(name, cpu_threads, target);
  return checked([&] { return Device::open(options); });
}

Network read_file(const nb::bytes& file) {
  return checked([path = from_python(file)] { return Network::from_onnx_file(path); });
}

Network read_bytes(const nb::bytes& bytes) {
  const std::span span(static_cast<const std::byte*>(bytes.data()), bytes.size());
  return checked([&] { return Network::from_onnx_bytes(span); });
}

Ranges to_python(const std::map<std::string, ShapeRange>& by_name) {
  Ranges ranges;
  for (const auto& [name, range] : by_name) ranges.emplace_back(to_python(name), range.min, range.opt, range.max);
  return ranges;
}

Engine load_engine(const nb::bytes& file, const Device& device, bool safe) {
  return checked([&, path = from_python(file)] { return Engine::load(path, device, {.safe = safe}); });
}

Device open_device_for(const nb::bytes& file, const nb::bytes& name, int cpu_threads, const nb::bytes& target) {
  const DeviceOptions options = device_options(name, cpu_threads, target);
  return checked([&, path = from_python(file)] { return Engine::open_device_for(path, options); });
}

std::vector<std::pair<OutputBytes, Dims>> run(Context& context,
                                              const std::vector<std::tuple<TensorInfo, Dims, InputBytes>>& inputs) {
  std::vector<TensorView> views;
  views.reserve(inputs.size());
  for (const auto& [info, shape, bytes] : inputs) views.push_back({info.name, info.type, shape, bytes.data()});

  std::vector<std::pair<OutputBytes, Dims>> outputs;
  for (Tensor& tensor : checked([&] { return context.run(views); })) {
    using Storage = std::vector<std::byte>;
    auto owned = std::make_unique<Storage>(std::move(tensor.data));
    owned->reserve(1);  // An empty array needs an address too.
    Storage& storage = *owned;
    const nb::capsule owner(owned.release(), [](void* pointer) noexcept { delete static_cast<Storage*>(pointer); });
    outputs.emplace_back(OutputBytes(storage.data(), {storage.size()}, owner), tensor.shape);
  }
  return outputs;
}

void* to_pointer(uintptr_t address) { return reinterpret_cast<void*>(address); }

void set_output_allocator(Context& context, const TensorInfo& output,
                          const std::function<uintptr_t(Dims, size_t)>& allocate) {
  const auto allocator = [allocate](const Dims& shape, size_t bytes) { return to_pointer(allocate(shape, bytes)); };
  checked([&] { return context.set_output_allocator(output.name, allocator); });
}

// Each weight's name, type, shape and address
using Weights = std::vector<std::tuple<nb::bytes, std::string, Dims, uintptr_t>>;

std::vector<TensorView> views_of(const Weights& weights) {
  std::vector<TensorView> views;
  for (const auto& [name, type, shape, address] : weights) {
    views.push_back({from_python(name), type_named(type), shape, to_pointer(address)});
  }
  return views;
}

void bind_refitter(nb::module_& module) {
  nb::class_<Refitter>(module, "Refitter")
      .def_static("create", [](const Engine& engine) { return checked([&] { return Refitter::create(engine); }); })
      .def("set",
           [](Refitter& refitter, const Weights& weights) {
             checked([&, views = views_of(weights)] { return refitter.set(views); });
           })
      .def("set_from_device",
           [](Refitter& refitter, const Weights& weights, uintptr_t stream) {
             checked([&, views = views_of(weights)] { return refitter.set_from_device(views, to_pointer(stream)); });
           })
      .def("set_from_file",
           [](Refitter& refitter, const nb::bytes& file) {
             checked([&, path = from_python(file)] { return refitter.set_from_file(path); });
           })
      .def("set_from_bytes",
           [](Refitter& refitter, const InputBytes& bytes) {
             checked([&] { return refitter.set_from_bytes(std::as_bytes(std::span(bytes.data(), bytes.size()))); });
           })
      .def("missing",
           [](const Refitter& refitter) {
             nb::list names;
             for (const std::string& name : checked([&] { return refitter.missing(); })) names.append(to_python(name));
             return names;
           })
      .def("commit", [](Refitter& refitter) { checked([&] { return refitter.commit(); }); });
}

void bind_timing_cache(nb::module_& module) {
  nb::class_<TimingCache>(module, "TimingCache")
      .def_static("deserialize",
                  [](const nb::bytes& bytes, bool strict) {
                    const std::span span(static_cast<const std::byte*>(bytes.data()), bytes.size());
                    return checked([&] { return TimingCache::deserialize(span, {strict, log_to_python}); });
                  })
      .def_static(
          "load",
          [](const nb::bytes& file, bool strict) {
            return checked([&, path = from_python(file)] { return TimingCache::load(path, {strict, log_to_python}); });
          })
      .def_prop_ro("size", &TimingCache::size)
      .def_prop_ro("gpus", &TimingCache::gpus)
      .def("serialize",
           [](const TimingCache& cache) {
             const std::vector<std::byte> bytes = checked([&] { return cache.serialize(); });
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("save", [](const TimingCache& cache,
                      const nb::bytes& file) { checked([&, path = from_python(file)] { return cache.save(path); }); })
      .def("merge", [](TimingCache& cache, const TimingCache& other) { checked([&] { return cache.merge(other); }); })
      .def("clear", [](TimingCache& cache) { checked([&] { return cache.clear(); }); });
}

void bind_engine(nb::module_& module) {
  nb::class_<Engine>(module, "Engine")
      .def_prop_ro("inputs", [](const Engine& engine) { return engine.inputs(); })
      .def_prop_ro("outputs", [](const Engine& engine) { return engine.outputs(); })
      .def_prop_ro("has_weights", &Engine::has_weights)
      .def_prop_ro("has_placeholder_scales", &Engine::has_placeholder_scales)
      .def("annotation",
           [](const Engine& engine, const std::string& key) {
             const auto found = engine.annotations().find(key);
             return found == engine.annotations().end() ? nb::none() : readable(found->second);
           })
      .def_prop_ro("steps",
                   [](const Engine& engine) {
                     nb::list steps;
                     for (const StepInfo& step : engine.steps()) {
                       steps.append(nb::make_tuple(readable(step.name), readable(step.tactic), step.precision));
                     }
                     return steps;
                   })
      .def_prop_ro("profiles",
                   [](const Engine& engine) {
                     std::vector<std::pair<Ranges, Ranges>> profiles;
                     for (const Profile& each : engine.profiles())
                       profiles.emplace_back(to_python(each.shapes), to_python(each.values));
                     return profiles;
                   })
      .def_prop_ro(
          "weights",
          [](const Engine& engine) {
            nb::list weights;
            for (const WeightInfo& info : engine.weights()) {
              weights.append(nb::make_tuple(to_python(info.name), name_of(info.type), info.shape, info.is_kept));
            }
            return weights;
          })
      .def("save",
           [](const Engine& engine, const nb::bytes& file, bool strip_weights) {
             checked([&, path = from_python(file)] { return engine.save(path, {.strip_weights = strip_weights}); });
           })
      .def("create_context", [](const Engine& engine) { return checked([&] { return engine.create_context(); }); });
}

void bind_inspection(nb::module_& module) {
  nb::enum_<InfoFormat>(module, "InfoFormat")
      .value("TEXT", InfoFormat::Text)
      .value("JSON", InfoFormat::Json)
      .value("DOT", InfoFormat::Dot);
  nb::class_<EngineInfo>(module, "EngineInfo")
      .def_static("of_engine", [](const Engine& engine) { return checked([&] { return inspect(engine); }); })
      .def_static(
          "of_file",
          [](const nb::bytes& file) { return checked([path = from_python(file)] { return inspect_file(path); }); })
      .def("spell",
           [](const EngineInfo& info, InfoFormat format) { return checked([&] { return spell(info, format); }); });
}

void bind_context(nb::module_& module) {
  nb::class_<Context>(module, "Context")
      .def("run", run)
      .def("set_input_shape",
           [](Context& context, const TensorInfo& input, const Dims& shape) {
             checked([&] { return context.set_input_shape(input.name, shape); });
           })
      .def(
          "select_profile",
          [](Context& context, std::optional<size_t> profile) {
            checked([&] { return context.select_profile(profile); });
          },
          nb::arg().none())
      .def("set_input_values",
           [](Context& context, const TensorInfo& input, const InputBytes& bytes) {
             checked([&] {
               return context.set_input_values(input.name, std::as_bytes(std::span(bytes.data(), bytes.size())));
             });
           })
      .def("set_output_allocator", set_output_allocator)
      .def("set_address",
           [](Context& context, const TensorInfo& tensor, uintptr_t address) {
             checked([&] { return context.set_address(tensor.name, to_pointer(address)); });
           })
      .def("enqueue",
           [](Context& context, uintptr_t stream) { checked([&] { return context.enqueue(to_pointer(stream)); }); })
      .def("activation_bytes", [](Context& context) { return checked([&] { return context.activation_bytes(); }); });
}

void bind(nb::module_& module) {
  // A daemon thread may rightly still hold a model at exit.
  nb::set_leak_warnings(false);
  module.attr("version") = kVersion;

  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_prop_ro("name", [](const TensorInfo& info) { return to_python(info.name); })
      .def_prop_ro("dtype", [](const TensorInfo& info) { return name_of(info.type); })
      .def_ro("shape", &TensorInfo::shape)
      .def_ro("is_shape_tensor", &TensorInfo::is_shape_tensor)
      .def_ro("depends_on_data", &TensorInfo::depends_on_data);
  nb::class_<Device>(module, "Device")
      .def_static("open", open_device)
      .def_prop_ro("is_gpu", [](const Device& device) { return device.kind() == DeviceKind::Cuda; })
      .def_prop_ro("description", [](const Device& device) { return readable(device.description()); });
  nb::class_<Network>(module, "Network")
      .def_static("from_file", read_file)
      .def_static("from_bytes", read_bytes)
      .def_prop_ro("inputs", &Network::inputs)
      .def("check_operators", [](const Network& network) { checked([&] { return network.check_operators(); }); });
  bind_timing_cache(module);
  bind_engine(module);
  bind_context(module);
  bind_inspection(module);
  bind_refitter(module);
  bind_pool(module);
  bind_building(module);
  tensorrt::bind(module);
  module.def("load", load_engine).def("open_device_for", open_device_for);
  module.def("onnx_operators", [] {
    std::vector<std::pair<std::string, std::string>> limits;
    for (const OperatorInfo& info : onnx_operators()) limits.emplace_back(info.name, info.limits);
    return limits;
  });
}

}  // namespace
}  // namespace trivet

NB_MODULE(_native, module) { trivet::bind(module); }
