#include "graph/element_formula.h"

#include <algorithm>

#include "base/dtype.h"

namespace trivet::graph {
namespace {

class Tracer {
 public:
  using Index = std::vector<Dim>;

  explicit Tracer(const std::function<Dim(const Dim&)>& spell) : spell_(spell) {}

  std::optional<Dim> at(Value value, Index index) {
    if (--visits_left_ < 0 || (value->type != DType::Int64 && value->type != DType::Bool)) return std::nullopt;
    if (value->is<Iota>()) return index[0];
    if (value->is<Sizes, Literal, Weight>()) return listed(value, index);
    if (value->is<Broadcast>()) return operand(value, 0, std::move(index));
    if (value->is<Reshape>()) return reshaped(value, index);
    if (const auto* map = value->as<Map>()) return mapped(value, map->function, index);
    if (const auto* slice = value->as<Slice>()) {
      for (size_t axis = 0; axis < index.size(); ++axis) {
        index[axis] = spell_(slice->starts[axis]) + index[axis] * spell_(slice->steps[axis]);
      }
      return at(value->inputs[0], std::move(index));
    }
    if (const auto* concat = value->as<Concat>()) {
      Dim& place = index[concat->axis];
      for (const Value part : value->inputs) {
        const Dim size = spell_(part->shape[concat->axis]);
        if (provably_less(place, size)) return at(part, index);
        if (!provably_at_most(size, place)) break;
        place = place - size;
      }
    }
    return std::nullopt;
  }

 private:
  std::optional<Dim> listed(Value value, const Index& index) const {
    const Dim place = dot(index, row_major_strides(value->shape));
    if (!place.is_constant() || place.value() < 0 || place.value() >= element_count(value->shape).value()) {
      return std::nullopt;
    }
    if (const auto* sizes = value->as<Sizes>()) return spell_(sizes->values[place.value()]);
    if (const auto* literal = value->as<Literal>())
      return read_integer(value->type, literal->data.data(), place.value());
    const auto fixed = value->graph->fixed_weights.find(value->as<Weight>()->name);
    if (fixed == value->graph->fixed_weights.end()) return std::nullopt;
    return read_integer(value->type, fixed->second.data(), place.value());
  }

  // Of one that is broadcast to the value's shape.
  std::optional<Dim> operand(Value value, size_t number, Index index) {
    const Value input = value->inputs[number];
    for (size_t axis = 0; axis < index.size(); ++axis) {
      const Dim size = spell_(input->shape[axis]);
      if (size == 1) {
        index[axis] = 0;
      } else if (size != spell_(value->shape[axis])) {
        return std::nullopt;
      }
    }
    return at(input, std::move(index));
  }

  // Only where axes of size 1 come and go.
  std::optional<Dim> reshaped(Value value, const Index& index) {
    const Value input = value->inputs[0];
    Index source(input->rank());
    int axis = 0;
    for (int own = 0; own < input->rank(); ++own) {
      const Dim size = spell_(input->shape[own]);
      if (size == 1) continue;
      while (axis < value->rank() && spell_(value->shape[axis]) == 1) ++axis;
      if (axis == value->rank() || spell_(value->shape[axis]) != size) return std::nullopt;
      source[own] = index[axis++];
    }
    return at(input, std::move(source));
  }

  std::optional<Dim> mapped(Value value, loop::Op function, const Index& index) {
    const std::optional<Dim> a = operand(value, 0, index);
    if (!a || value->inputs.size() < 2) return std::nullopt;
    if (function == loop::Op::Select) return a->is_constant() ? operand(value, *a != 0 ? 1 : 2, index) : std::nullopt;
    const std::optional<Dim> b = operand(value, 1, index);
    if (!b) return std::nullopt;
    if (function == loop::Op::Less) return if_less(*a, *b);
    if (value->type != DType::Int64) return std::nullopt;
    if (function == loop::Op::Add) return *a + *b;
    if (function == loop::Op::Sub) return *a - *b;
    if (function == loop::Op::Mul) return *a * *b;
    return std::nullopt;
  }

  const std::function<Dim(const Dim&)>& spell_;
  int visits_left_ = 256;
};

}  // namespace

std::optional<Dim> element_formula(Value value, const std::vector<Dim>& index,
                                   const std::function<Dim(const Dim&)>& spell) {
  return Tracer(spell).at(value, index);
}

}  // namespace trivet::graph
