#include "graph/known_values.h"

#include <algorithm>
#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "graph/build.h"
#include "graph/indexing.h"
#include "graph/size_arithmetic.h"

namespace trivet::graph {
namespace {

using Function = loop::Op;

constexpr int64_t kMostElements = 4096;
constexpr int kMostDepth = 64;
// What a number that is read at run time is tuned for.
constexpr int64_t kGuessedSize = 16;

bool is_small(Value value) { return is_static(value->shape) && element_count(value->shape).value() <= kMostElements; }

const Bytes* constant_data(Value value) {
  if (const auto* weight = value->as<Weight>()) return &weight->data;
  const auto* literal = value->as<Literal>();
  return literal != nullptr ? &literal->data : nullptr;
}

// The source of a tensor that has one element.
Value lone_element(Value value) {
  if (value->is<Reshape>()) value = value->inputs[0];
  return element_count(value->shape) == 1 && constant_data(value) != nullptr ? value : nullptr;
}

std::optional<Bytes> bytes_of(Value value) {
  if (const Bytes* data = constant_data(value)) return *data;
  if (!value->constant || !value->graph->evaluate_constant) return std::nullopt;
  return value->graph->evaluate_constant(value);
}

// The symbols that get the elements of an integer tensor at run time.
std::vector<Dim> read(Value value, Range range, const Dim& guess) {
  Graph& graph = *value->graph;
  const int next = static_cast<int>(graph.symbols.size());
  const int first = graph.remember(formatted("read {} {} {}", value->id, range.min, range.max), next);
  const std::string name = value->is<Input>() ? value->as<Input>()->name : "computed";
  std::vector<Dim> symbols;
  for (int id = first; id < first + element_count(value->shape).value(); ++id) {
    symbols.push_back(first == next ? graph.add_symbol(name, range, guess)
                                    : Dim::symbol(id, graph.symbols[id].name, range));
  }
  if (first == next) {
    graph.scopes[graph.current_scope].events.emplace_back(
        graph.add(ReadSizes{first}, {cast(value, DType::Int64)}, DType::Bool, {}));
  }
  return symbols;
}

struct Element {
  Value value;
  int64_t position;  // Row-major
  auto operator<=>(const Element&) const = default;
};

std::optional<Element> element_at(Value value, const Index& index) {
  if (!is_static(value->shape)) return std::nullopt;
  const Dim position = dot(index, row_major_strides(value->shape));
  return position.is_constant() ? std::optional(Element{value, position.value()}) : std::nullopt;
}

// Follows one element at a time, so that one unknown size leaves its neighbours in a shape known.
class Evaluator {
 public:
  std::optional<Fraction> known(const Element& element, int depth = 0) {
    if (const auto found = facts_.find(element); found != facts_.end()) return found->second.number;
    Fact fact;
    if (depth < kMostDepth && constant_data(element.value) == nullptr) {
      const auto find = [&](const Element& other) { return known(fact.sources.emplace_back(other), depth + 1); };
      fact.number = derive(element, find, fact.assumptions);
    }
    if (!fact.number) fact = {.number = fold(element), .is_folded = true};
    return facts_.emplace(element, std::move(fact)).first->second.number;
  }

  // A known element that is going to be used: fixes the weights and requires what it rests on.
  Dim use(const Element& element) {
    Fact& fact = facts_.at(element);
    if (!std::exchange(fact.is_used, true)) {
      if (fact.is_folded && fixed_.insert(element.value).second) fix_weights(element.value);
      for (const Element& source : fact.sources) use(source);
      for (const Requirement& needed : fact.assumptions) {
        element.value->graph->require_at_most(needed.left, needed.right, needed.message);
      }
    }
    return fact.number.value_or(Fraction{}).top;
  }

  // Reads at the start of any plain arithmetic, so that sizes which come from one number stay comparable.
  Dim known_or_read(const Element& element, int depth = 0) {
    if (known(element)) return use(element);
    if (const auto found = read_.find(element); found != read_.end()) return found->second;
    const Value value = element.value;
    std::optional<Fraction> number;
    if (depth < kMostDepth && is_plain_arithmetic(value)) {
      std::vector<Requirement> none;
      number = derive(
          element, [&](const Element& other) { return Fraction{known_or_read(other, depth + 1)}; }, none);
    }
    if (number) return read_[element] = number->top;
    const auto [lowest, largest] = integer_limits(value->type == DType::UInt64 ? DType::Int64 : value->type);
    std::vector<Dim>& symbols = symbols_[value];
    if (symbols.empty()) symbols = read(value, {lowest, largest}, kGuessedSize);
    return symbols[element.position];
  }

 private:
  struct Fact {
    std::optional<Fraction> number;
    std::vector<Element> sources;
    std::vector<Requirement> assumptions;
    bool is_folded = false, is_used = false;
  };
  using Find = std::function<std::optional<Fraction>(const Element&)>;

  static bool is_plain_arithmetic(Value value) {
    const auto readable = [](Value input) { return !is_float(input->type) && is_small(input); };
    if (!std::ranges::all_of(value->inputs, readable)) return false;
    const auto* map = value->as<Map>();
    if (map == nullptr) return is_view(value) || value->is<Concat>();
    if (map->function == Function::Cast) return value->type == DType::Int64;
    constexpr std::array kPlain = {Function::Add, Function::Sub, Function::Mul,
                                   Function::Neg, Function::Min, Function::Max};
    return value->type == DType::Int64 && std::ranges::count(kPlain, map->function) != 0;
  }

  std::optional<Fraction> fold(const Element& element) {
    const Value value = element.value;
    if (!folded_.contains(value)) {
      std::optional<Bytes> data = is_small(value) || constant_data(value) != nullptr ? bytes_of(value) : std::nullopt;
      if (!data) return std::nullopt;
      folded_[value] = *data;
    }
    const std::byte* data = folded_[value].data();
    if (is_float(value->type)) return as_fraction(read_real(value->type, data, element.position));
    const int64_t integer = read_integer(value->type, data, element.position);
    return Fraction{value->type == DType::UInt64 && integer < 0 ? INT64_MAX : integer};
  }

  static std::optional<Fraction> derive(const Element& element, const Find& find,
                                        std::vector<Requirement>& assumptions) {
    const Value value = element.value;
    if (const auto* sizes = value->as<Sizes>()) return Fraction{sizes->values[element.position]};
    if (value->is<Iota>()) return Fraction{element.position};
    const auto at = [&](Value input, const Index& index) {
      const std::optional<Element> source = element_at(input, index);
      return source ? find(*source) : std::nullopt;
    };
    Index index = unflatten(element.position, value->shape);
    if (is_view(value)) return at(value->inputs[0], view_source(value, index));
    if (const auto* concat = value->as<Concat>()) {
      for (const Value part : value->inputs) {
        if (provably_less(index[concat->axis], part->shape[concat->axis])) return at(part, index);
        index[concat->axis] += -part->shape[concat->axis];
      }
    }
    if (const auto* gather = value->as<Gather>()) {
      const Value data = value->inputs[0];
      Index source = broadcast_source(data->shape, index);
      for (size_t i = 0; i < gather->axes.size(); ++i) {
        const std::optional<Fraction> position =
            at(value->inputs[i + 1], broadcast_source(value->inputs[i + 1]->shape, index));
        const Dim& extent = data->shape[gather->axes[i]];
        if (!position || extent == 0) return std::nullopt;
        source[gather->axes[i]] = min(max(position->top, 0), extent - 1);
      }
      return at(data, source);
    }
    if (const auto* reduce = value->as<Reduce>()) return derive_reduction(element, reduce->function, find, assumptions);
    const auto* map = value->as<Map>();
    if (map == nullptr) return std::nullopt;
    const auto argument = [&](Value input) { return at(input, broadcast_source(input->shape, index)); };
    std::vector<Fraction> arguments;
    for (const Value input : value->inputs) {
      const std::optional<Fraction> number = argument(input);
      if (!number) return std::nullopt;
      if (map->function == Function::Select && arguments.empty() && number->top.is_constant()) {
        return argument(value->inputs[number->top != 0 ? 1 : 2]);
      }
      arguments.push_back(*number);
    }
    return apply(map->function, value, arguments, assumptions);
  }

  // Of a whole tensor, as when sizes are multiplied into a count.
  static std::optional<Fraction> derive_reduction(const Element& element, Function function, const Find& find,
                                                  std::vector<Requirement>& assumptions) {
    const Value input = element.value->inputs[0];
    if (is_float(input->type) || !is_small(input) || element_count(element.value->shape) != 1) return std::nullopt;
    std::optional<Fraction> total;
    for (int64_t position = 0; position < element_count(input->shape).value(); ++position) {
      const std::optional<Fraction> next = find({input, position});
      total = next && total ? apply(function, element.value, std::array{*total, *next}, assumptions) : next;
      if (!total) break;
    }
    return total;
  }

  static std::optional<Fraction> apply(Function function, Value value, std::span<const Fraction> arguments,
                                       std::vector<Requirement>& assumptions) {
    // Beyond int64, the interpreter's arithmetic is the only right one.
    if (value->inputs.back()->type == DType::UInt64) return std::nullopt;
    try {
      return apply_to_fractions(function, value->inputs.back()->type, value->type, arguments, assumptions);
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  std::map<Element, Fact> facts_;
  std::map<Element, Dim> read_;
  std::map<Value, std::vector<Dim>> symbols_;  // Of each tensor that is read whole
  std::map<Value, Bytes> folded_;
  std::set<Value> fixed_;
};

}  // namespace

void fix_weights(Value value) {
  for (const Value source : in_dependency_order(std::span(&value, 1), [](Value node) { return node->inputs; })) {
    if (const auto* weight = source->as<Weight>()) value->graph->fixed_weights.emplace(weight->name, weight->data);
  }
}

std::optional<std::vector<Dim>> known_sizes(Value value) {
  if (is_float(value->type) || !is_small(value)) return std::nullopt;
  Evaluator evaluator;
  const int64_t count = element_count(value->shape).value();
  for (int64_t position = 0; position < count; ++position) {
    if (!evaluator.known({value, position})) return std::nullopt;
  }
  std::vector<Dim> sizes(count);
  for (int64_t position = 0; position < count; ++position) sizes[position] = evaluator.use({value, position});
  return sizes;
}

std::vector<Dim> sizes_of(Value value) {
  if (is_float(value->type)) fail("sizes must be integers, not {}", name_of(value->type));
  if (!is_small(value)) {
    fail("a tensor of shape {} decides sizes or axes, so its own shape must be fixed, with at most {} elements",
         to_string(value->shape), kMostElements);
  }
  Evaluator evaluator;
  std::vector<Dim> sizes;
  for (int64_t position = 0; position < element_count(value->shape).value(); ++position) {
    sizes.push_back(evaluator.known_or_read({value, position}));
  }
  return sizes;
}

Dim read_count(Value count, const Dim& most) {
  const int64_t largest = std::min(most.range().max, kLongestAxis);
  if (largest <= 0) return 0;
  return read(reshape(count, {}), {0, largest}, ceil_div(most, 2)).front();
}

std::optional<std::vector<double>> known_reals(Value value) {
  const std::optional<Bytes> data = is_small(value) ? bytes_of(value) : std::nullopt;
  if (!data) return std::nullopt;
  fix_weights(value);
  std::vector<double> reals(element_count(value->shape).value());
  for (int64_t i = 0; i < std::ssize(reals); ++i) reals[i] = read_real(value->type, data->data(), i);
  return reals;
}

std::optional<double> known_scalar(Value value) {
  const Value source = lone_element(value);
  if (source == nullptr) return std::nullopt;
  fix_weights(source);
  return read_real(source->type, constant_data(source)->data(), 0);
}

std::optional<double> literal_scalar(Value value) {
  const Value source = lone_element(value);
  return source != nullptr && source->is<Literal>() ? known_scalar(source) : std::nullopt;
}

}  // namespace trivet::graph
