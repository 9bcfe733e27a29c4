#include "builder/port_formats.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "builder/arrangement.h"
#include "builder/layouts.h"
#include "builder/name_patterns.h"
#include "graph/build.h"
#include "passes/quantized_values.h"
#include "passes/rewrite.h"

namespace trivet::builder {
namespace {

using graph::Value;
using Formats = std::map<std::string, IoFormat>;

bool is_port_float(DType type) { return is_float(type) && bits_of(type) >= 16; }
bool is_port_integer(DType type) {
  return !is_float(type) && bits_of(type) >= 8 && type != DType::Bool && type != DType::UInt64;
}

// A number that the type cannot hold becomes its nearest, and does not wrap.
Value clamped_to(Value x, DType type) {
  const auto [least, most] = integer_limits(type);
  const auto [own_least, own_most] = integer_limits(x->type);
  if (own_least < least) x = maximum(x, scalar_like(x, static_cast<double>(least)));
  if (own_most > most) x = minimum(x, scalar_like(x, static_cast<double>(most)));
  return cast(x, type);
}

// One input or output, between the model's type and the caller's.
class Conversion {
 public:
  Conversion(const std::string& name, DType model, const IoFormat& format, const BuildOptions& options)
      : model_(model), port_(format.type.value_or(model)) {
    if (port_ == model_) return;
    if (options.strongly_typed) {
      fail("it is {} in the model, and a strongly typed build cannot make it {}", name_of(model_), name_of(port_));
    }
    if (is_port_float(model_) && port_ == DType::Int8) {
      const auto range = options.tensor_ranges.find(name);
      if (range == options.tensor_ranges.end()) {
        fail("int8 counts in steps of its range / 127, but it has no range. Give it one, or calibrate.");
      }
      range_ = range->second;
    } else if (is_port_float(model_) ? !is_port_float(port_) : !is_port_integer(model_) || !is_port_integer(port_)) {
      fail(
          "it is {} in the model, and cannot be {}. A float may be another of 16 bits or more, or int8; an integer may "
          "have another width.",
          name_of(model_), name_of(port_));
    }
  }

  DType port_type() const { return port_; }
  Value to_model(Value x) const { return range_ ? from_steps(x, *range_, model_) : converted(x, model_); }
  Value to_port(Value x) const { return range_ ? to_steps(x, *range_) : converted(x, port_); }

 private:
  static Value converted(Value x, DType type) {
    return x->type == type || is_float(type) ? cast(x, type) : clamped_to(x, type);
  }

  DType model_, port_;
  std::optional<float> range_;
};

void apply_to_inputs(const Formats& formats, const BuildOptions& options, graph::Graph& graph, Annotations& notes) {
  FlatMap<Value, Value> replacements;
  std::vector<graph::Output> named;
  for (Value& input : graph.inputs) {
    const std::string name = std::get<graph::Input>(input->op).name;
    const auto format = formats.find(name);
    if (format == formats.end()) continue;
    within(formatted("input \"{}\"", name), [&] {
      const Conversion conversion(name, input->type, format->second, options);
      const TensorFormat layout = format->second.format;
      graph.current_origins = {formatted("format of {}", name)};
      const Value port = graph.add(graph::Input{name}, {}, conversion.port_type(), layout_shape(input->shape, layout));
      note_layout(notes, name, layout, input->shape);
      const Value value = conversion.to_model(from_layout(port, layout, input->shape));
      replacements[std::exchange(input, port)] = value;
      named.push_back({name, value});
    });
  }
  if (named.empty()) return;
  passes::rewrite_knowing_originals(graph, [&](Value original, Value, const passes::Uses&) {
    const auto found = replacements.find(original);
    return found != replacements.end() ? found->second : nullptr;
  });
  graph.tensors.insert(graph.tensors.end(), named.begin(), named.end());
}

void apply_to_outputs(const Formats& formats, const BuildOptions& options, graph::Graph& graph, Annotations& notes) {
  for (graph::Output& output : graph.outputs) {
    const auto format = formats.find(output.name);
    if (format == formats.end()) continue;
    within(formatted("output \"{}\"", output.name), [&] {
      const Conversion conversion(output.name, output.value->type, format->second, options);
      graph.current_origins = {formatted("format of {}", output.name)};
      const Shape shape = output.value->shape;
      output.value = to_layout(conversion.to_port(output.value), format->second.format);
      note_layout(notes, output.name, format->second.format, shape);
    });
  }
  graph.current_origins.clear();
}

Formats by_exact_name(const Formats& formats, const network::Network& network, std::span<const network::TensorId> ports,
                      std::string_view noun) {
  std::vector<std::string> names;
  for (const network::TensorId id : ports) names.push_back(network.tensors[id].name);
  Formats exact;
  for (const auto& [name, pattern] : match_names(formats, names, noun, "a format")) exact[name] = formats.at(pattern);
  return exact;
}

// An input that the model hands straight back has one name and one address for both its ports.
void check_handed_back(const graph::Graph& graph, const Formats& inputs, const Formats& outputs) {
  for (const Value input : graph.inputs) {
    const std::string& name = std::get<graph::Input>(input->op).name;
    if (std::ranges::count(graph.outputs, name, &graph::Output::name) == 0) continue;
    const auto held = [&](const Formats& formats) {
      const IoFormat format = formats.contains(name) ? formats.at(name) : IoFormat();
      return std::pair(format.type.value_or(input->type), format.format);
    };
    if (held(inputs) != held(outputs)) {
      fail(R"("{}" is both an input and an output, so give it one type and one layout as both)", name);
    }
  }
}

// A quotient and not a Literal, which would be compiled in.
Value ratio(graph::Graph& graph, double a, double b) {
  return divide(scalar(graph, DType::Float32, a), scalar(graph, DType::Float32, b));
}

// Any scale serves a tensor that was all zeros.
double usable(float range) { return range > 0 ? std::clamp<double>(range, 0x1p-50, 0x1p50) : 1; }

}  // namespace

Annotations apply_formats(const network::Network& network, const BuildOptions& options, graph::Graph& graph,
                          std::vector<Profile>& profiles) {
  const Formats formats = by_exact_name(options.input_formats, network, network.inputs, "input");
  const Formats output_formats = by_exact_name(options.output_formats, network, network.outputs, "output");
  check_handed_back(graph, formats, output_formats);
  Annotations notes;
  apply_to_inputs(formats, options, graph, notes);
  apply_to_outputs(output_formats, options, graph, notes);
  for (Profile& profile : profiles) {
    for (const auto& [name, format] : formats) {
      if (format.format == TensorFormat::Linear) continue;
      if (profile.values.contains(name)) fail("input \"{}\" is a shape tensor, and must stay linear (chw)", name);
      const auto range = profile.shapes.find(name);
      if (range == profile.shapes.end()) continue;
      for (Dims* sizes : {&range->second.min, &range->second.opt, &range->second.max}) {
        *sizes = evaluate(layout_shape(to_shape(*sizes), format.format), {});
      }
    }
  }
  return notes;
}

float step_of(float range) { return static_cast<float>(usable(range)) / INT8_MAX; }

Value to_steps(Value x, float range) {
  return saturate(multiply(cast(x, DType::Float32), ratio(*x->graph, INT8_MAX, usable(range))), DType::Int8);
}

Value from_steps(Value levels, float range, DType type) {
  const Value scale = raise_rank(ratio(*levels->graph, usable(range), INT8_MAX), levels->rank());
  return passes::dequantized({{levels, nullptr}, scale}, type);
}

}  // namespace trivet::builder
