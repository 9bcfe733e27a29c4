// Interval arithmetic, which trusts none of the ranges that a Dim carries: those come from the engine's file.
#include "loop/index_ranges.h"

#include <algorithm>
#include <optional>

#include "shape/integer.h"

namespace trivet::loop {
namespace {

Range sum(Range a, Range b) { return {integer::add(a.min, b.min), integer::add(a.max, b.max)}; }

Range product(Range a, Range b) {
  const auto [least, most] = std::minmax({integer::multiply(a.min, b.min), integer::multiply(a.min, b.max),
                                          integer::multiply(a.max, b.min), integer::multiply(a.max, b.max)});
  return {least, most};
}

Range quotient(Range a, Range b) {
  return {integer::floor_div(a.min, a.min < 0 ? b.min : b.max), integer::floor_div(a.max, a.max < 0 ? b.max : b.min)};
}

Range remainder(Range a, Range b) {
  const Range whole = quotient(a, b);
  if (b.min != b.max || whole.min != whole.max) return {0, b.max - 1};
  return {integer::mod(a.min, b.min), integer::mod(a.max, b.min)};
}

bool is_inside(Range range, int64_t elements) { return range.min >= 0 && range.max < elements; }

// A range for each variable.
struct Box {
  std::span<const int64_t> symbols;
  std::span<const Range> variables;

  Range of(const Atom& atom) const {
    if (atom.kind == Atom::Kind::Symbol) return {symbols[atom.id], symbols[atom.id]};
    if (atom.kind == Atom::Kind::Variable) return variables[atom.id];
    const Range b = of(atom.b);
    const bool divides = atom.kind == Atom::Kind::FloorDiv || atom.kind == Atom::Kind::Mod;
    if (divides && b.min == 0 && b.max == 0) return {};  // As Dim::substitute has it
    if (divides && b.min <= 0) fail("an index is divided by {}", b.min);
    const Range a = of(atom.a);
    switch (atom.kind) {
      case Atom::Kind::FloorDiv: return quotient(a, b);
      case Atom::Kind::Mod: return remainder(a, b);
      case Atom::Kind::Min: return {std::min(a.min, b.min), std::min(a.max, b.max)};
      default: return {std::max(a.min, b.min), std::max(a.max, b.max)};
    }
  }

  Range of(const Term& term) const {
    Range range{term.coefficient, term.coefficient};
    for (const auto& atom : term.factors) range = product(range, of(*atom));
    return range;
  }

  Range of(const Dim& dim) const {
    Range range{dim.constant_term(), dim.constant_term()};
    for (const Term& term : dim.terms()) range = sum(range, of(term));
    return range;
  }
};

// A c for which index - c * part lacks one of the terms of `part`, or else 0.
int64_t multiple_in(const Dim& index, const Dim& part) {
  const auto same = [](const auto& x, const auto& y) {
    return x->kind == y->kind && x->id == y->id && x->a == y->a && x->b == y->b;
  };
  for (const Term& own : part.terms()) {
    for (const Term& term : index.terms()) {
      if (!std::ranges::equal(own.factors, term.factors, same) || term.coefficient == INT64_MIN) continue;
      if (term.coefficient % own.coefficient == 0) return term.coefficient / own.coefficient;
    }
  }
  return 0;
}

// Intervals are loose where a variable occurs twice, so this halves the variables' ranges until they are tight enough.
class Search {
 public:
  using Reach = IndexRanges::Reach;

  // No Dim uses a symbol.
  Search(const Dim& index, std::vector<Bound> bounds, int64_t elements, std::vector<Range> variables)
      : index_(index), rest_(index), bounds_(std::move(bounds)), elements_(elements), variables_(std::move(variables)) {
    for (const Bound& bound : bounds_) {
      multiples_.push_back(multiple_in(rest_, bound.index));
      rest_ = rest_ - multiples_.back() * bound.index;
    }
    for (int id = 0; id < std::ssize(variables_); ++id) {
      const std::optional<Dim> stride = index.stride_of(id);
      const auto uses = [id](const Bound& b) { return b.index.uses_variable(id) || b.extent.uses_variable(id); };
      if (!stride || !stride->is_constant() || std::ranges::any_of(bounds_, uses)) tangled_.push_back(id);
    }
  }

  Reach run() {
    if (is_proved()) return Reach::Inside;
    const auto width = [&](int id) { return variables_[id].max - variables_[id].min; };
    const auto widest = std::ranges::max_element(tangled_, {}, width);
    if (widest == tangled_.end() || width(*widest) == 0) return Reach::Outside;
    if (--halvings_left_ < 0) return Reach::Unknown;

    Range& range = variables_[*widest];
    const Range whole = range;
    range.max = whole.min + width(*widest) / 2;
    const int64_t next = range.max + 1;
    Reach reach = run();
    range = {next, whole.max};
    if (reach == Reach::Inside) reach = run();
    range = whole;
    return reach;
  }

 private:
  bool is_proved() const {
    const Box box{{}, variables_};
    Range guarded = box.of(rest_);
    for (size_t i = 0; i < bounds_.size(); ++i) {
      const Range index = box.of(bounds_[i].index);
      const Range allowed{std::max<int64_t>(index.min, 0),
                          std::min(index.max, std::max<int64_t>(box.of(bounds_[i].extent).max, 0) - 1)};
      if (allowed.min > allowed.max) return true;
      guarded = sum(guarded, product(allowed, {multiples_[i], multiples_[i]}));
    }
    return is_inside(guarded, elements_) || is_inside(box.of(index_), elements_);
  }

  Dim index_;
  Dim rest_;  // The index, less a multiple of that of each bound
  std::vector<Bound> bounds_;
  std::vector<int64_t> multiples_;
  int64_t elements_;
  std::vector<Range> variables_;
  std::vector<int> tangled_;  // The variables that do more than take equal steps
  int halvings_left_ = 1024;
};

}  // namespace

IndexRanges::IndexRanges(std::span<const int64_t> symbols, std::span<const int64_t> extents)
    : symbols_(symbols), extents_(extents) {
  variables_.reserve(extents.size());
  for (const int64_t extent : extents) variables_.push_back({0, std::max<int64_t>(extent, 1) - 1});
}

void IndexRanges::check_magnitude(const Dim& index, int64_t most) const {
  const Box box{symbols_, variables_};
  Range parts;
  const auto add = [&](Range part) {
    parts = sum(parts, {std::min<int64_t>(part.min, 0), std::max<int64_t>(part.max, 0)});
  };
  add({index.constant_term(), index.constant_term()});
  for (const Term& term : index.terms()) add(box.of(term));
  if (parts.min < -most || parts.max > most) fail("the index {} is too large", index.to_string());
}

IndexRanges::Reach IndexRanges::reach(const Dim& index, std::span<const Bound> bounds, int64_t elements) const {
  if (is_inside(Box{symbols_, variables_}.of(index), elements)) return Reach::Inside;
  std::vector<Bound> own;
  for (const Bound& each : bounds) own.push_back({bound(each.index), bound(each.extent)});
  return Search(bound(index), std::move(own), elements, variables_).run();
}

Dim IndexRanges::bound(const Dim& index) const {
  return index.substitute([&](const Atom& atom) -> std::optional<Dim> {
    if (atom.kind == Atom::Kind::Symbol) return symbols_[atom.id];
    return extents_[atom.id] <= 1 ? Dim(0) : Dim::variable(atom.id, extents_[atom.id]);
  });
}

}  // namespace trivet::loop
