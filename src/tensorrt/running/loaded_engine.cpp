#include "tensorrt/running/loaded_engine.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <unordered_set>

#include "api/runtime/internals.h"
#include "tensorrt/annotations.h"
#include "tensorrt/conversions.h"
#include "tensorrt/objects.h"
#include "trivet/tensorrt/NvInferBuilderConfig.h"

namespace trivet::tensorrt {
namespace {

std::string in_capitals(std::string_view text) {
  std::string result(text);
  for (char& letter : result) letter = static_cast<char>(std::toupper(letter));
  return result;
}

// A model may hand an input straight back. As in TensorRT, the output keeps the name, and the input gains a prefix.
void name_ports(std::vector<Port>& ports) {
  std::unordered_set<std::string_view> taken, kept;
  for (const Port& port : ports) taken.insert(port.info.name);
  for (auto port = ports.rbegin(); port != ports.rend(); ++port) {
    port->name = port->info.name;
    if (kept.insert(port->name).second) continue;
    while (taken.contains(port->name)) port->name.insert(0, "__");
    taken.insert(port->name);
  }
}

std::string quoted_names(const std::vector<Port>& ports, bool of_inputs) {
  std::vector<std::string> names;
  for (const Port& port : ports) {
    if (port.is_input == of_inputs) names.push_back(formatted("\"{}\"", port.name));
  }
  return names.empty() ? "none" : join(names, ", ");
}

}  // namespace

std::string describe_format(DType type, TensorFormat format) {
  std::string name = in_capitals(name_of(type));
  if (name.starts_with("FLOAT")) name.replace(0, 5, "FP");
  if (format == TensorFormat::Linear) return "Row major linear " + name;
  return formatted("{} {}", in_capitals(builder::arrangement_of(format).name), name);
}

LoadedEngine::LoadedEngine(Engine engine)
    : engine_(std::move(engine)),
      has_implicit_batch_(number(keys::kImplicitBatch, 0) != 0),
      max_batch_(static_cast<int>(number(keys::kMaxBatch, 1))) {
  for (const bool is_input : {true, false}) {
    size_t position = 0;
    for (const TensorInfo& info : is_input ? engine_.inputs() : engine_.outputs()) {
      Port& port =
          ports_.emplace_back(Port{info, is_input, position++, builder::layout_of(engine_.annotations(), info)});
      port.shown = shown(port, info.shape);
      port.description = describe_format(info.type, port.layout.format);
    }
  }
  name_ports(ports_);
  for (int profile = 0; profile < profiles(); ++profile) {
    for (const Port& port : ports_) {
      binding_names_.push_back(profile == 0 ? port.name : formatted("{} [profile {}]", port.name, profile));
    }
  }
  for (int binding = 0; binding < std::ssize(binding_names_); ++binding) {
    bindings_.emplace(binding_names_[binding], binding);
  }
  std::unordered_map<std::string_view, int> uses;
  for (const plan::Step& step : inner()->plan().steps) {
    const int use = ++uses[step.name];
    layer_names_.push_back(use == 1 ? step.name : formatted("{} (kernel {})", step.name, use));
  }
}

const std::shared_ptr<runtime::Engine>& LoadedEngine::inner() const { return Internals::state(engine_).engine; }

int LoadedEngine::find_binding(std::string_view name) const {
  const auto found = bindings_.find(name);
  return found != bindings_.end() ? found->second : -1;
}

const std::string& LoadedEngine::binding_name(int binding) const {
  if (binding < 0 || binding >= std::ssize(binding_names_)) {
    fail("there is no binding {}: the engine has {}, numbered from 0", binding, binding_names_.size());
  }
  return binding_names_[binding];
}

size_t LoadedEngine::port_of_binding(int binding) const {
  binding_name(binding);
  return binding % ports_.size();
}

size_t LoadedEngine::port_named(const char* name) const {
  const int binding = find_binding(text_of(name));
  if (binding < 0) {
    fail("there is no input or output \"{}\". The inputs are: {}. The outputs are: {}.", name,
         quoted_names(ports_, true), quoted_names(ports_, false));
  }
  return binding % ports_.size();
}

Dims LoadedEngine::shown(const Port& port, const Dims& in_memory) const {
  Dims shape = port.layout.logical(in_memory);
  if (has_implicit_batch_ && !shape.empty()) shape.erase(shape.begin());
  return shape;
}

size_t LoadedEngine::most_activation_bytes(std::optional<int> profile) const {
  if (profile) inner()->profile(*profile);
  const std::lock_guard lock(measuring_);
  while (std::ssize(activation_bytes_) < profiles()) {
    activation_bytes_.push_back(checked(engine_.most_activation_bytes(activation_bytes_.size())));
  }
  return profile ? activation_bytes_[*profile] : std::ranges::max(activation_bytes_);
}

void LoadedEngine::note_old_call(const Reporter& reporter) const {
  if (had_old_call_.exchange(true)) return;
  for (const Port& port : ports_) {
    if (port.info.type != DType::Int64 || port.info.is_shape_tensor) continue;
    reporter.log(Severity::Warning,
                 formatted("\"{}\" is int64, which TensorRT made int32 up to version 8. If the program counts on that, "
                           "build the engine again: with the tensor's type set, with --inputIOFormats and "
                           "--outputIOFormats, or in Python with TRIVET_TENSORRT_VERSION=8.6.1.",
                           port.name));
  }
}

const char* LoadedEngine::text(const std::string& key) const {
  const auto found = engine_.annotations().find(key);
  return found != engine_.annotations().end() ? found->second.c_str() : nullptr;
}

int64_t LoadedEngine::number(const char* key, int64_t otherwise) const {
  const char* const digits = text(key);
  return digits != nullptr ? std::strtoll(digits, nullptr, 10) : otherwise;
}

nvinfer1::ProfilingVerbosity LoadedEngine::verbosity() const {
  using nvinfer1::ProfilingVerbosity;
  return static_cast<ProfilingVerbosity>(number(keys::kVerbosity, static_cast<int>(ProfilingVerbosity::kDETAILED)));
}

bool LoadedEngine::is_refittable() const {
  using enum nvinfer1::BuilderFlag;
  if (text(keys::kFlags) == nullptr || !engine_.has_weights()) return true;
  const auto flags = static_cast<uint32_t>(number(keys::kFlags, 0));
  return std::ranges::any_of(std::array{kREFIT, kREFIT_IDENTICAL, kREFIT_INDIVIDUAL, kSTRIP_PLAN},
                             [&](auto flag) { return has_flag(flags, flag); });
}

}  // namespace trivet::tensorrt
