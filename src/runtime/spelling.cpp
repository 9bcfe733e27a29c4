#include "runtime/spelling.h"

#include "base/json.h"
#include "base/text.h"
#include "runtime/fit.h"
#include "shape/shape.h"

namespace trivet::runtime {
namespace {

using Ranges = std::map<std::string, ShapeRange>;

std::string type_and_shape(const TensorInfo& tensor) {
  return formatted("{} {}", name_of(tensor.type), to_string(tensor.shape));
}

std::string_view name_of_kind(Link::End::Kind kind) {
  if (kind == Link::End::Kind::Step) return "step";
  return kind == Link::End::Kind::Input ? "input" : "output";
}

std::string target_text(const EngineInfo& info) {
  const TargetInfo& target = info.target;
  std::string text = "Built for " + describe({target.kind, target.name, target.architecture});
  if (target.cuda_version != 0) text += " with CUDA " + spell_cuda_version(target.cuda_version);
  if (info.safe) text += "\nSafe: yes";
  if (info.is_calibrated) text += "\nScales: calibrated";
  if (info.has_placeholder_scales) text += "\nScales: placeholders, so its results mean nothing";
  return formatted("{}\nPortable: {}\nStripped: {}\n", text, info.portable ? "yes" : "no",
                   info.has_weights ? "no" : "yes");
}

std::string tensors_text(std::string_view title, std::span<const TensorInfo> tensors) {
  std::string text = formatted("\n{} ({})\n", title, tensors.size());
  for (const TensorInfo& tensor : tensors) {
    text +=
        formatted("  {} {}{}{}\n", quote(tensor.name), type_and_shape(tensor),
                  tensor.is_shape_tensor ? ", a shape tensor" : "", tensor.depends_on_data ? ", depends on data" : "");
  }
  return text;
}

std::string ranges_text(std::string_view what, const Ranges& ranges) {
  std::string text;
  for (const auto& [name, range] : ranges) {
    text += formatted("  {} {}: min {}, opt {}, max {}\n", quote(name), what, to_string(range.min),
                      to_string(range.opt), to_string(range.max));
  }
  return text;
}

std::string memory_text(const MemoryInfo& memory) {
  std::string text = formatted("\nMemory\n  Packed weights: {}\n", spell_bytes(memory.weights));
  if (memory.source_weights > 0) text += formatted("  Source weights: {}\n", spell_bytes(memory.source_weights));
  if (memory.kernels > 0) text += formatted("  Kernels: {}\n", spell_bytes(memory.kernels));
  for (size_t i = 0; i < memory.activations.size(); ++i) {
    const std::optional<size_t>& bytes = memory.activations[i];
    text += formatted("  Activations at the optimum of profile {}: {}\n", i,
                      bytes ? spell_bytes(*bytes) : "known only at run time");
  }
  return text;
}

std::string steps_text(std::span<const StepInfo> steps) {
  std::string text = formatted("\nSteps ({})\n", steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    const StepInfo& step = steps[i];
    text += formatted("  {}: {}, {}: {}\n", i, step.tactic, step.precision,
                      step.nodes.empty() ? "(" + quote(step.name) + ")" : join(step.nodes, ", ", quote));
  }
  return text;
}

template <class Items, class Spell>
std::string list_of(const Items& items, Spell spell) {
  std::vector<std::string> values;
  values.reserve(items.size());
  for (const auto& item : items) values.push_back(spell(item));
  return json_array(values);
}

// Of a number or a bool.
template <class T>
std::string plain(T value) {
  return formatted("{}", value);
}

std::string sizes_json(const Dims& sizes) { return list_of(sizes, plain<int64_t>); }

JsonMembers members_of(const TensorInfo& tensor) {
  return {
      {"name", quote(tensor.name)}, {"type", json_string(name_of(tensor.type))}, {"shape", sizes_json(tensor.shape)}};
}

std::string ports_json(std::span<const TensorInfo> ports, const char* key, bool TensorInfo::*flag) {
  return list_of(ports, [&](const TensorInfo& port) {
    JsonMembers members = members_of(port);
    members.emplace_back(key, plain(port.*flag));
    return json_object(members);
  });
}

std::string ranges_json(const Ranges& ranges) {
  return list_of(ranges, [](const auto& entry) {
    const auto& [name, range] = entry;
    return json_object({{"name", quote(name)},
                        {"min", sizes_json(range.min)},
                        {"opt", sizes_json(range.opt)},
                        {"max", sizes_json(range.max)}});
  });
}

std::string target_json(const TargetInfo& target) {
  if (target.kind == DeviceKind::Cpu) return json_object({{"device", quote("cpu")}});
  return json_object(
      {{"device", quote("cuda")},
       {"name", quote(target.name)},
       {"architecture", quote(formatted("sm_{}", target.architecture))},
       {"cuda_version", target.cuda_version != 0 ? quote(spell_cuda_version(target.cuda_version)) : "null"}});
}

std::string memory_json(const MemoryInfo& memory) {
  const auto or_null = [](const std::optional<size_t>& bytes) { return bytes ? plain(*bytes) : "null"; };
  return json_object({{"weights", plain(memory.weights)},
                      {"source_weights", plain(memory.source_weights)},
                      {"kernels", plain(memory.kernels)},
                      {"activations", list_of(memory.activations, or_null)}});
}

// Graphviz reads backslashes and entities in a label. Escaping a name as JSON does shows its control characters.
std::string dot_line(const std::string& text) {
  const std::string quoted = quote(text);
  std::string line;
  for (size_t i = 1; i + 1 < quoted.size(); ++i) {
    if (quoted[i] == '&') {
      line += "&amp;";
    } else if (quoted[i] != '\\') {
      line += quoted[i];
    } else {
      const char escaped = quoted[++i];
      line += formatted("{}{}", escaped == '"' || escaped == '\\' ? R"(\)" : R"(\\)", escaped);
    }
  }
  return line;
}

// Graphviz refuses a string of over 16 KiB.
std::string shortened(const std::string& name) {
  constexpr size_t kMostBytes = 100;
  return name.size() <= kMostBytes ? name : formatted("{}...", name.substr(0, kMostBytes));
}

std::string dot_node(Link::End node, std::vector<std::string> names, const std::string& details) {
  constexpr size_t kMostNames = 16;
  if (names.size() > kMostNames) {
    names[kMostNames - 1] = formatted("and {} more", names.size() - kMostNames + 1);
    names.resize(kMostNames);
  }
  names.push_back(details);
  return formatted("  {}{} [shape={}, label=\"{}\"];\n", name_of_kind(node.kind), node.index,
                   node.kind == Link::End::Kind::Step ? "box" : "ellipse",
                   join(names, R"(\n)", [](const std::string& name) { return dot_line(shortened(name)); }));
}

}  // namespace

std::string spell_bytes(size_t bytes) {
  constexpr size_t kKibi = 1024;
  if (bytes < kKibi) return formatted("{} B", bytes);
  const double kibibytes = static_cast<double>(bytes) / kKibi;
  return kibibytes < kKibi ? formatted("{:.1f} KiB", kibibytes) : formatted("{:.1f} MiB", kibibytes / kKibi);
}

std::string quote(const std::string& name) { return json_string(name); }

std::string as_text(const EngineInfo& info) {
  std::string text = target_text(info) + tensors_text("Inputs", info.inputs) + tensors_text("Outputs", info.outputs);
  for (size_t i = 0; i < info.profiles.size(); ++i) {
    const std::string ranges =
        ranges_text("shape", info.profiles[i].shapes) + ranges_text("values", info.profiles[i].values);
    text += formatted("\nProfile {}\n{}", i, ranges.empty() ? "  Fixed shapes\n" : ranges);
  }
  return text + memory_text(info.memory) + tensors_text("Weights", info.weights) + steps_text(info.steps);
}

std::string as_json(const EngineInfo& info) {
  const auto profile_json = [](const Profile& profile) {
    return json_object({{"shapes", ranges_json(profile.shapes)}, {"values", ranges_json(profile.values)}});
  };
  const auto weight_json = [](const TensorInfo& weight) { return json_object(members_of(weight)); };
  const auto step_json = [](const StepInfo& step) {
    return json_object({{"name", quote(step.name)},
                        {"tactic", quote(step.tactic)},
                        {"precision", quote(step.precision)},
                        {"nodes", list_of(step.nodes, quote)}});
  };
  const auto link_json = [](const Link& link) {
    const auto end = [](Link::End each) { return json_object({{name_of_kind(each.kind), plain(each.index)}}); };
    return json_object({{"from", end(link.from)}, {"to", end(link.to)}});
  };
  const std::string text =
      json_object({{"target", target_json(info.target)},
                   {"portable", plain(info.portable)},
                   {"safe", plain(info.safe)},
                   {"has_weights", plain(info.has_weights)},
                   {"is_calibrated", plain(info.is_calibrated)},
                   {"has_placeholder_scales", plain(info.has_placeholder_scales)},
                   {"inputs", ports_json(info.inputs, "is_shape_tensor", &TensorInfo::is_shape_tensor)},
                   {"outputs", ports_json(info.outputs, "depends_on_data", &TensorInfo::depends_on_data)},
                   {"profiles", list_of(info.profiles, profile_json)},
                   {"memory", memory_json(info.memory)},
                   {"weights", list_of(info.weights, weight_json)},
                   {"steps", list_of(info.steps, step_json)},
                   {"links", list_of(info.links, link_json)}});
  return text + "\n";
}

std::string as_dot(const EngineInfo& info) {
  using enum Link::End::Kind;
  std::string text = "digraph engine {\n";
  for (size_t i = 0; i < info.inputs.size(); ++i) {
    text += dot_node({Input, i}, {info.inputs[i].name}, type_and_shape(info.inputs[i]));
  }
  for (size_t i = 0; i < info.steps.size(); ++i) {
    const StepInfo& step = info.steps[i];
    text += dot_node({Step, i}, step.nodes.empty() ? std::vector{step.name} : step.nodes,
                     formatted("{}: {}, {}", i, step.tactic, step.precision));
  }
  for (size_t i = 0; i < info.outputs.size(); ++i) {
    text += dot_node({Output, i}, {info.outputs[i].name}, type_and_shape(info.outputs[i]));
  }
  for (const auto& [from, to] : info.links) {
    text += formatted("  {}{} -> {}{};\n", name_of_kind(from.kind), from.index, name_of_kind(to.kind), to.index);
  }
  return text + "}\n";
}

}  // namespace trivet::runtime
