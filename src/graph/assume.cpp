#include "graph/assume.h"

#include <array>
#include <limits>

#include "base/dtype.h"
#include "base/text.h"

namespace trivet::graph {
namespace {

bool holds_exactly(DType type, double number) {
  std::array<std::byte, sizeof(double)> element{};
  write_real(type, element.data(), 0, number);
  return read_real(type, element.data(), 0) == number;
}

// Casts keep order, so one that keeps both ends keeps what lies between them there.
bool keeps_range(Value value, double least, double most) {
  if (value->is<Reshape, Permute, Broadcast, Slice>()) return true;
  const auto* map = value->as<Map>();
  return map != nullptr && map->function == loop::Op::Cast && holds_exactly(value->type, least) &&
         holds_exactly(value->type, most);
}

std::string name_of_narrowed(Value narrowed) {
  return formatted("the FP16 weights of \"{}\"", join(narrowed->origins, " + "));
}

}  // namespace

bool assume_within(Value value, double least, double most) {
  while (keeps_range(value, least, most)) value = value->inputs[0];
  if (const auto* literal = value->as<Literal>()) return all_within(value->type, literal->data.span(), least, most);
  const auto* weight = value->as<Weight>();
  if (weight == nullptr || !all_within(value->type, weight->data.span(), least, most)) return false;
  if (weight->data.empty()) return true;
  Interval& known = value->graph->assumptions.try_emplace(weight->name, Interval{least, most}).first->second;
  known = {std::max(known.least, least), std::min(known.most, most)};
  return true;
}

void assume_finite(Value narrowed) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  narrowed->graph->assumptions[name_of_narrowed(narrowed)] = {-kLargest, kLargest};
}

std::string assumption_about(Value narrowed) {
  const auto* map = narrowed->as<Map>();
  if (map == nullptr || map->function != loop::Op::Cast || narrowed->type != DType::Float16) return "";
  const std::string name = name_of_narrowed(narrowed);
  return narrowed->graph->assumptions.contains(name) ? name : "";
}

}  // namespace trivet::graph
