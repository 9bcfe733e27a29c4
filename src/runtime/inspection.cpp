#include "runtime/inspection.h"

#include <algorithm>
#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "plan/commands.h"
#include "plan/safe.h"
#include "runtime/arena.h"
#include "runtime/branches.h"
#include "runtime/infos.h"
#include "runtime/refit.h"
#include "runtime/script_layout.h"
#include "runtime/sizer.h"

namespace trivet::runtime {
namespace {

using plan::BufferId;
using plan::BufferKind;
using Kind = Link::End::Kind;

using Corner = Dims ShapeRange::*;

// An axis with no range is at its optimum. False if the profile leaves a shape tensor's values open.
bool set_inputs(const plan::Plan& plan, const Profile& profile, Corner corner, Sizer& sizer) {
  const std::vector<bool> is_shape_tensor = plan::shape_tensors(plan);
  for (const BufferId id : plan.inputs) {
    const plan::Buffer& input = plan.buffers[id];
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      if (input.shape[axis].is_constant()) continue;
      const ShapeRange& range = profile.shapes.at(input.name);
      const Dims& sizes = range.max[axis] < kLongestAxis ? range.*corner : range.opt;
      sizer.set_symbol(input.shape[axis].as_atom()->id, sizes[axis]);
    }
    if (!is_shape_tensor[id]) continue;
    const auto values = profile.values.find(input.name);
    if (values == profile.values.end()) return false;
    const Dims& elements = values->second.*corner;
    for (int64_t i = 0; i < std::ssize(elements); ++i) {
      write_real(input.type, sizer.host_memory(id).data(), i, static_cast<double>(elements[i]));
    }
  }
  return true;
}

size_t arena_bytes(const plan::Plan& plan, const ScriptLayout& layout, const Segment& segment,
                   std::span<const int64_t> symbols) {
  return schedule_of(plan, layout.write_limits, segment, actions_of(plan, segment, symbols), symbols).arena.bytes;
}

std::optional<size_t> activation_bytes(const plan::Plan& plan, const ScriptLayout& layout, const Profile& profile,
                                       Corner corner) {
  ThreadPool this_thread(1);
  Sizer sizer(plan, this_thread);
  try {
    if (!set_inputs(plan, profile, corner, sizer)) return std::nullopt;
    for (const plan::Command& command : plan.sizing) sizer.run(command);
    size_t bytes = 0;
    for (const Segment& segment : layout.segments) {
      bytes = std::max(bytes, arena_bytes(plan, layout, segment, sizer.symbols()));
    }
    return bytes;
  } catch (const Error&) {
    return std::nullopt;  // The model may refuse an optimum that was only guessed.
  }
}

MemoryInfo memory_of(const plan::Plan& plan, std::span<const Profile> profiles) {
  MemoryInfo memory;
  for (const plan::Buffer& buffer : plan.buffers) {
    if (buffer.kind == BufferKind::Packed) memory.weights += bytes_at(buffer, {});
    if (buffer.kind == BufferKind::Weight && plan.source) memory.source_weights += bytes_at(buffer, {});
  }
  for (const Bytes& kernel : plan.kernels) memory.kernels += kernel.size();
  const ScriptLayout layout = lay_out_script(plan);
  for (const Profile& profile : profiles) {
    memory.activations.push_back(
        plan::has_plain_script(plan) ? activation_bytes(plan, layout, profile, &ShapeRange::opt) : std::nullopt);
  }
  return memory;
}

// A plan does not say which operands a kernel writes, but the first step to name a buffer is the one that makes it.
std::vector<Link> links_of(const plan::Plan& plan) {
  std::vector<std::optional<Link::End>> makers(plan.buffers.size());
  for (size_t i = 0; i < plan.inputs.size(); ++i) makers[plan.inputs[i]] = {Kind::Input, i};
  // A buffer that is copied into holds what the copies' sources do: each branch's result, or each turn's.
  std::vector<std::vector<BufferId>> copied_from(plan.buffers.size());
  for (const plan::Command& command : plan.script) {
    if (const auto* copy = std::get_if<plan::Copy>(&command)) copied_from[copy->to].push_back(copy->from);
  }

  std::vector<std::vector<BufferId>> operands;
  for (const plan::Variant* variant : likely_variants(plan)) operands.push_back(buffers_of(variant->action));
  for (size_t step = 0; step < operands.size(); ++step) {
    for (const BufferId id : operands[step]) {
      const bool is_made =
          plan.buffers[id].kind == BufferKind::Activation || plan.buffers[id].kind == BufferKind::Output;
      if (is_made && !makers[id] && copied_from[id].empty()) makers[id] = {Kind::Step, step};
    }
  }

  std::vector<Link> links;
  const auto link_to = [&](Link::End to, std::vector<BufferId> pending) {
    std::set<BufferId> seen;
    std::set<std::pair<Kind, size_t>> sources;
    while (!pending.empty()) {
      const BufferId id = pending.back();
      pending.pop_back();
      if (!seen.insert(id).second) continue;
      pending.insert(pending.end(), copied_from[id].begin(), copied_from[id].end());
      if (const std::optional<Link::End>& maker = makers[id]) sources.emplace(maker->kind, maker->index);
    }
    sources.erase({to.kind, to.index});
    for (const auto& [kind, index] : sources) links.push_back({{kind, index}, to});
  };
  for (size_t step = 0; step < operands.size(); ++step) link_to({Kind::Step, step}, operands[step]);
  for (size_t i = 0; i < plan.outputs.size(); ++i) link_to({Kind::Output, i}, {plan.outputs[i]});
  return links;
}

}  // namespace

size_t most_activation_bytes(const plan::Plan& plan, const ScriptLayout& layout, const Profile& profile) {
  size_t most = 0;
  for (const Corner corner : {&ShapeRange::min, &ShapeRange::opt, &ShapeRange::max}) {
    most = std::max(most, activation_bytes(plan, layout, profile, corner).value_or(0));
  }
  return most;
}

EngineInfo inspect(const plan::Plan& plan) {
  const plan::Target& target = plan.target;
  EngineInfo info{.target = TargetInfo{target.kind, target.name, target.architecture, target.cuda_version},
                  .portable = plan.source.has_value(),
                  .safe = plan::is_safe(plan),
                  .has_weights = !plan.stripped,
                  .is_calibrated = plan.scales == plan::Scales::Calibrated,
                  .has_placeholder_scales = plan.scales == plan::Scales::Placeholders,
                  .inputs = infos_of(plan, plan.inputs),
                  .outputs = infos_of(plan, plan.outputs),
                  .profiles = plan::profiles_of(plan),
                  .steps = step_infos(plan),
                  .links = links_of(plan)};
  info.memory = memory_of(plan, info.profiles);
  for (const auto& weight : weights_of(plan)) info.weights.push_back({weight.name, weight.type, weight.shape});
  return info;
}

}  // namespace trivet::runtime
