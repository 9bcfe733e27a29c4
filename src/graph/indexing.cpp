#include "graph/indexing.h"

namespace trivet::graph {
namespace {

// Works on the shortest runs of axes that hold as many elements, so that an axis which the reshape leaves alone keeps
// its index, with no division for the simplifier to undo.
Index reshape_source(std::span<const Dim> from, std::span<const Dim> to, std::span<const Dim> index) {
  Index source;
  while (!from.empty()) {
    size_t from_axes = from.size();
    size_t to_axes = to.size();
    for (size_t i = 1; i < from.size() && from_axes == from.size(); ++i) {
      for (size_t j = 0; j <= to.size(); ++j) {
        if (element_count(from.first(i)) != element_count(to.first(j))) continue;
        from_axes = i;
        to_axes = j;
        break;
      }
    }
    const Dim position = dot(index.first(to_axes), row_major_strides(to.first(to_axes)));
    for (Dim& coordinate : unflatten(position, from.first(from_axes))) source.push_back(std::move(coordinate));
    from = from.subspan(from_axes);
    to = to.subspan(to_axes);
    index = index.subspan(to_axes);
  }
  return source;
}

// Whether `a` is min(b, c) for a constant c above 1, as a slice of a long table is. Then both are 1, or neither.
bool is_capped(const Dim& a, const Dim& b) {
  const Atom* atom = a.as_atom();
  if (atom == nullptr || atom->kind != Atom::Kind::Min) return false;
  return (atom->a == b && atom->b.range().min > 1) || (atom->b == b && atom->a.range().min > 1);
}

Index stretched_source(const Shape& from, const Shape& to, std::span<const Dim> index) {
  Index source = broadcast_source(from, index);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (may_stretch(from[axis], to[axis])) source[axis] *= if_less(1, from[axis]);
  }
  return source;
}

}  // namespace

bool may_stretch(const Dim& from, const Dim& to) {
  const Range range = from.range();
  return !from.is_constant() && range.min <= 1 && range.max >= 1 && from != to && to != 1 && !is_capped(from, to) &&
         !is_capped(to, from);
}

Index broadcast_source(const Shape& operand, std::span<const Dim> index) {
  Index source(operand.size());
  for (size_t axis = 0; axis < operand.size(); ++axis) {
    if (operand[axis] != 1) source[axis] = index[axis];
  }
  return source;
}

Index any_index(Value value) {
  Index index;
  for (int axis = 0; axis < value->rank(); ++axis) index.push_back(Dim::variable(axis, value->shape[axis]));
  return index;
}

Index view_source(Value view, std::span<const Dim> index) {
  const Shape& from = view->inputs[0]->shape;
  if (view->is<Reshape>()) return reshape_source(from, view->shape, index);
  if (view->is<Broadcast>()) return stretched_source(from, view->shape, index);

  Index source(index.begin(), index.begin() + std::ssize(from));
  if (const auto* permute = view->as<Permute>()) {
    for (size_t axis = 0; axis < from.size(); ++axis) source[permute->order[axis]] = index[axis];
  } else if (const auto* slice = view->as<Slice>()) {
    for (size_t axis = 0; axis < from.size(); ++axis) {
      source[axis] = slice->starts[axis] + index[axis] * slice->steps[axis];
    }
  } else {
    const std::vector<WindowAxis>& axes = std::get<Window>(view->op).axes;
    for (size_t i = 0; i < axes.size(); ++i) {
      Dim& position = source[from.size() - axes.size() + i];
      position = position * axes[i].stride + index[from.size() + i] * axes[i].dilation;
    }
  }
  return source;
}

}  // namespace trivet::graph
