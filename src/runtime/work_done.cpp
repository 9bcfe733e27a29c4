#include "runtime/work_done.h"

#include <set>

#include "plan/joined_steps.h"
#include "runtime/infos.h"

namespace trivet::runtime {

void WorkDone::add_turn(const plan::Plan& plan, const plan::Step& step, std::span<const int64_t> symbols) {
  last_ = &plan::select_variant(step, symbols);
  ++turns_;
  product_ = &step;
  if (last_->tactic == plan::kJoinedTactic) return;
  operations_ += plan::total(step.work.operations, symbols);
  const plan::Step* const joined = plan::joined_step(plan, step, symbols);
  for (const plan::Step* next = joined; next != nullptr; next = plan::joined_step(plan, *next, symbols)) {
    operations_ += plan::total(next->work.operations, symbols);
    if (!product_->operand_type) product_ = next;
  }
  if (joined == nullptr && !step.work.bytes.empty()) {
    bytes_ += plan::total(step.work.bytes, symbols);
    return;
  }
  const std::vector<plan::BufferId> named = buffers_of(last_->action);
  for (const plan::BufferId id : std::set(named.begin(), named.end())) {
    bytes_ += plan::total({plan.buffers[id].shape}, symbols) * size_of(plan.buffers[id].type);
  }
}

StepWork WorkDone::described(const plan::Plan& plan, const plan::Step& step) const {
  const plan::Variant& variant = last_ != nullptr ? *last_ : step.variants.back();
  const plan::Step& product = product_ != nullptr ? *product_ : step;
  return {.turns = turns_,
          .tactic = variant.tactic,
          .precision = std::string(product.operand_type ? precision_of(plan, product, variant.action) : ""),
          .operations = operations_,
          .bytes = bytes_};
}

}  // namespace trivet::runtime
