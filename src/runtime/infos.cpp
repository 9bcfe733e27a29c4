#include "runtime/infos.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "plan/commands.h"
#include "shape/optimum.h"

namespace trivet::runtime {
namespace {

const plan::Variant& likely_variant(const plan::Step& step, std::span<const int64_t> guesses) {
  try {
    return plan::select_variant(step, guesses);
  } catch (const Error&) {
    return step.variants.back();  // Guesses need not fit one another.
  }
}

bool rounds_to_tf32(const plan::Action& action) {
  const auto* call = std::get_if<plan::CudaCall>(&action);
  return call != nullptr && std::ranges::any_of(call->arguments, [](const plan::CudaArgument& argument) {
           const auto* map = std::get_if<plan::TensorMap>(&argument);
           return map != nullptr && map->round_to_tf32;
         });
}

}  // namespace

std::string_view precision_of(const plan::Plan& plan, const plan::Step& step, const plan::Action& action) {
  if (rounds_to_tf32(action)) return "tf32";
  if (step.operand_type) return name_of(*step.operand_type);
  std::vector<DType> types;
  for (const plan::BufferId id : buffers_of(action)) types.push_back(plan.buffers[id].type);
  if (types.empty()) return "none";
  return name_of(std::ranges::min(types, {}, [](DType each) {
    return is_float(each) ? std::pair(0, bits_of(each)) : std::pair(1, -bits_of(each));
  }));
}

std::vector<TensorInfo> infos_of(const plan::Plan& plan, std::span<const plan::BufferId> ids) {
  const std::vector<bool> is_shape_tensor = plan::shape_tensors(plan);
  const std::vector<bool> is_late = plan::late_symbols(plan);
  std::vector<TensorInfo> infos;
  for (const plan::BufferId id : ids) {
    const plan::Buffer& buffer = plan.buffers[id];
    TensorInfo info{.name = buffer.name, .type = buffer.type, .is_shape_tensor = is_shape_tensor[id]};
    std::vector<int> symbols;
    for (const Dim& size : buffer.shape) {
      info.shape.push_back(size.is_constant() ? size.value() : -1);
      size.list_symbols(symbols);
    }
    info.depends_on_data = std::ranges::any_of(symbols, [&](int symbol) { return is_late[symbol]; });
    infos.push_back(std::move(info));
  }
  return infos;
}

std::vector<const plan::Variant*> likely_variants(const plan::Plan& plan) {
  const std::vector<int64_t> guesses = optimum_of(plan.symbols);
  std::vector<const plan::Variant*> variants;
  for (const plan::Step& step : plan.steps) variants.push_back(&likely_variant(step, guesses));
  return variants;
}

std::vector<StepInfo> step_infos(const plan::Plan& plan) {
  std::vector<StepInfo> infos;
  for (const plan::Variant* variant : likely_variants(plan)) {
    const plan::Step& step = plan.steps[infos.size()];
    infos.push_back({step.name, variant->tactic, std::string(precision_of(plan, step, variant->action)), step.nodes});
  }
  return infos;
}

}  // namespace trivet::runtime
