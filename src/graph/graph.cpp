#include "graph/graph.h"

#include <algorithm>

#include "base/error.h"
#include "base/interrupt.h"

namespace trivet::graph {
namespace {

bool is_constant(const Node& node) {
  return !node.is<Input, RunNumber, Irregular, Plugin, ReadSizes, If, Loop, Parameter, Result>() &&
         std::all_of(node.inputs.begin(), node.inputs.end(), [](Value input) { return input->constant; }) &&
         symbols_of(node).empty();
}

}  // namespace

Value Graph::add(Op op, std::vector<Value> operands, DType type, Shape shape) {
  stop_if_interrupted();
  if (shape.size() > kMaxRank) fail("a tensor has {} axes; the limit is {}", shape.size(), kMaxRank);
  Node node{std::move(op), std::move(operands), type, std::move(shape)};
  // Also refuses a tensor whose size overflows.
  (void)(element_count(node.shape) * size_of(type));
  node.constant = is_constant(node);
  node.scope = node.constant ? 0 : current_scope;
  node.id = static_cast<int>(nodes_.size());
  const InScope own(*this, node.scope);
  if (const int id = remember(to_string(node), node.id); id != node.id) return &nodes_[id];

  node.graph = this;
  node.origins = current_origins;
  return &nodes_.emplace_back(std::move(node));
}

int Graph::remember(const std::string& key, int number) {
  const auto in = [&](int scope) { return formatted("{} {}", scope, key); };
  if (current_scope != 0) {
    for (int scope = current_scope; scope >= 0; scope = scopes[scope].parent) {
      if (const auto found = remembered_.find(in(scope)); found != remembered_.end()) return found->second;
    }
  }
  return remembered_.try_emplace(in(current_scope), number).first->second;
}

Dim Graph::add_symbol(const Symbol& symbol) {
  if (symbol.min == symbol.max) return symbol.min;
  // Nodes are told apart by their text, so a name must read as neither another name nor an expression.
  const bool plain = !symbol.name.empty() && std::isdigit(static_cast<unsigned char>(symbol.name.front())) == 0 &&
                     symbol.name.find_first_of(" ,()-\"#") == std::string::npos;
  std::string name = plain ? symbol.name : '"' + symbol.name + '"';
  if (const int uses = ++symbol_names_[name]; uses > 1) name += formatted("#{}", uses);
  symbols.push_back({name, symbol.min, symbol.opt, symbol.max});
  optimum_.push_back(symbol.opt);
  return Dim::symbol(static_cast<int>(symbols.size()) - 1, name, {symbol.min, symbol.max});
}

Dim Graph::add_symbol(const std::string& name, Range range, const Dim& guess) {
  range.max = std::max(range.min, range.max);
  int64_t opt = 1;
  try {
    opt = guess.evaluate(optimum_);
  } catch (const Error&) {
    opt = 1;  // Guesses need not fit together, so one may overflow or divide by zero.
  }
  return add_symbol({name, range.min, std::clamp(opt, range.min, range.max), range.max});
}

Dim Graph::define(const std::string& name, const Dim& value, Range range) {
  const Range own = value.range();
  const Atom* atom = value.as_atom();
  const bool is_symbol = atom != nullptr && atom->kind == Atom::Kind::Symbol;
  if (value.is_constant() || (is_symbol && own.min >= range.min && own.max <= range.max)) return value;
  range = {std::max(range.min, own.min), std::min(range.max, own.max)};
  if (range.min >= range.max) return range.min;

  const int next = static_cast<int>(symbols.size());
  const int id = remember(formatted("define {} {} {}", range.min, range.max, value.to_string()), next);
  if (id != next) return Dim::symbol(id, symbols[id].name, range);
  scopes[current_scope].events.emplace_back(Definition{id, value});
  return add_symbol(name, range, value);
}

void Graph::require_equal(const Dim& left, const Dim& right, const std::string& message) {
  if (left == right) return;
  if (provably_less(left, right) || provably_less(right, left)) throw Error(message);
  require({left, right, true, message});
}

void Graph::require_at_most(const Dim& left, const Dim& right, const std::string& message) {
  if (provably_at_most(left, right)) return;
  if (provably_less(right, left)) throw Error(message);
  require({left, right, false, message});
}

void Graph::require(Requirement requirement) {
  const int fresh = static_cast<int>(remembered_.insertions());
  const std::string key = formatted("require {} {} {}", requirement.left.to_string(),
                                    requirement.exact ? "==" : "<=", requirement.right.to_string());
  if (remember(key, fresh) != fresh) return;
  requirement.message = with_origin(requirement.message);
  scopes[current_scope].requirements.push_back(std::move(requirement));
}

void Graph::check(Value holds, const std::string& message) {
  if (holds->type != DType::Bool) fail("a check is of {}, not bool", name_of(holds->type));
  const int fresh = static_cast<int>(remembered_.insertions());
  if (element_count(holds->shape) == 0 || remember(formatted("check {}", holds->id), fresh) != fresh) return;
  scopes[current_scope].checks.push_back({holds, with_origin(message)});
}

std::string Graph::with_origin(const std::string& message) const {
  return current_origins.empty() ? message : formatted("node \"{}\": {}", current_origins.front(), message);
}

std::vector<Value> Graph::output_values() const {
  std::vector<Value> values;
  values.reserve(outputs.size());
  for (const Output& output : outputs) values.push_back(output.value);
  return values;
}

std::vector<Value> Graph::roots_of(int scope) const {
  std::vector<Value> roots;
  for (const auto& event : scopes[scope].events) {
    if (const auto* node = std::get_if<Value>(&event)) roots.push_back(*node);
  }
  for (const Check& check : scopes[scope].checks) roots.push_back(check.holds);
  return roots;
}

std::vector<Value> Graph::dependencies_of(Value node) const {
  std::vector<Value> all;
  for (const int scope : scopes_of(*node)) std::ranges::copy(roots_of(scope), std::back_inserter(all));
  all.insert(all.end(), node->inputs.begin(), node->inputs.end());
  return all;
}

std::vector<Value> Graph::live_nodes() const {
  // The outputs come before the checks, so that a graph is in the same order with them and without.
  std::vector<Value> results = roots_of(0);
  const std::vector<Value> values = output_values();
  results.insert(results.end() - std::ssize(scopes[0].checks), values.begin(), values.end());
  return in_dependency_order(results, [this](Value value) { return dependencies_of(value); });
}

std::vector<Value> in_dependency_order(std::span<const Value> results,
                                       const std::function<std::vector<Value>(Value)>& inputs_of) {
  // Depth first, which computes a value close to its use; with a stack of our own, since chains can be very long.
  struct Visit {
    Value node;
    std::vector<Value> inputs;
    size_t visited = 0;
  };
  std::vector<Value> order;
  FlatSet<Value> seen;
  std::vector<Visit> stack{{nullptr, {results.begin(), results.end()}}};
  while (true) {
    Visit& top = stack.back();
    if (top.visited == top.inputs.size()) {
      if (top.node == nullptr) return order;
      order.push_back(top.node);
      stack.pop_back();
      continue;
    }
    const Value next = top.inputs[top.visited++];
    if (seen.insert(next)) stack.push_back({next, inputs_of(next)});
  }
}

std::vector<int> scopes_of(const Node& node) {
  if (const auto* branch = node.as<If>()) return {branch->scopes[0], branch->scopes[1]};
  if (const auto* repeat = node.as<Loop>()) return {repeat->scope};
  return {};
}

std::vector<int> symbols_of(const Node& node) {
  std::vector<int> ids;
  const auto list = [&](std::span<const Dim> dims) {
    for (const Dim& dim : dims) dim.list_symbols(ids);
  };
  list(node.shape);
  if (const auto* sizes = node.as<Sizes>()) list(sizes->values);
  if (const auto* pad = node.as<Pad>()) list(pad->before);
  if (const auto* slice = node.as<Slice>()) {
    list(slice->starts);
    list(slice->steps);
  }
  return ids;
}

}  // namespace trivet::graph
