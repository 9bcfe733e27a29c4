// Writes the plan's commands: each scope's events in order, and between them the steps that they need.
#include "lower/lower.h"

#include <algorithm>

#include "base/hash.h"
#include "base/text.h"
#include "graph/build.h"
#include "graph/indexing.h"
#include "lower/host_calls.h"
#include "lower/steps.h"

namespace trivet::lower {
namespace {

using graph::Value;
using Values = std::span<const Value>;

// A Loop's inputs, by their role.
struct LoopInputs {
  Values initial, parameters, next, stacked;
};

LoopInputs inputs_of(Value node, const graph::Loop& op) {
  const Values all = node->inputs;
  const size_t count = op.carried;
  return {all.first(count), all.subspan(count, count), all.subspan(2 * count, count), all.subspan(3 * count)};
}

// Gives each size of `own` that is not simply that of `from` its value.
void add_differing(plan::SetSizes& command, std::span<const Dim> own, std::span<const Dim> from) {
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (own[axis] == from[axis]) continue;
    command.symbols.push_back(own[axis].as_atom()->id);
    command.values.push_back(from[axis]);
  }
}

class ScriptWriter {
 public:
  ScriptWriter(graph::Graph& graph, Backend& backend, bool optimizes, Lowered& lowered)
      : graph_(graph),
        plan_(lowered.plan),
        steps_(graph, backend, optimizes, lowered),
        is_late_(graph.symbols.size()),
        set_by_(graph.symbols.size(), {-1, 0}) {}

  std::vector<StoredValue> write() {
    write_scope(0, graph_.output_values(), [&] { steps_.finish_outputs(); });
    run_pending_steps();
    return steps_.stored_values();
  }

 private:
  // An event of a scope, counted from 1.
  struct Moment {
    int scope;
    size_t event;
  };

  void run_pending_steps() {
    const int end = static_cast<int>(plan_.steps.size());
    if (end > first_pending_) plan_.script.emplace_back(plan::RunSteps{first_pending_, end});
    first_pending_ = end;
  }

  // Returns its position.
  int add(plan::Command command) {
    run_pending_steps();
    plan_.script.push_back(std::move(command));
    return static_cast<int>(plan_.script.size()) - 1;
  }

  int here() {
    run_pending_steps();
    return static_cast<int>(plan_.script.size());
  }

  void land(int jump) {
    const int target = here();
    std::get<plan::JumpUnless>(plan_.script[jump]).target = target;
  }

  // What follows from the inputs' sizes and shape tensors alone is done when those are set. Returns whether it is not.
  bool add_when_known(plan::Command command, std::span<const int> symbols) {
    const bool late = graph_.current_scope != 0 || std::ranges::any_of(symbols, [&](int id) { return is_late_[id]; });
    if (late) {
      add(std::move(command));
    } else {
      plan_.sizing.push_back(std::move(command));
    }
    return late;
  }

  static std::vector<int> symbols_of(const Requirement& requirement) {
    std::vector<int> ids;
    requirement.left.list_symbols(ids);
    requirement.right.list_symbols(ids);
    return ids;
  }

  // The symbols that have their values once the event is over.
  static std::vector<int> symbols_set_by(const std::variant<graph::Definition, Value>& event) {
    if (const auto* definition = std::get_if<graph::Definition>(&event)) return {definition->symbol};
    const Value node = std::get<Value>(event);
    plan::SetSizes own;
    if (const auto* read = node->as<graph::ReadSizes>()) {
      for (int i = 0; i < element_count(node->inputs[0]->shape).value(); ++i)
        own.symbols.push_back(read->first_symbol + i);
    } else if (const auto* branch = node->as<graph::If>()) {
      for (size_t i = 0; i < branch->shapes.size(); ++i) add_differing(own, branch->shapes[i], node->inputs[i]->shape);
    } else {
      own = at_start(node, std::get<graph::Loop>(node->op));
    }
    return own.symbols;
  }

  // For each event, the requirements that can be tested after it; those for the scope's start come first.
  std::vector<std::vector<Requirement>> requirements_by_event(int id) {
    const graph::Scope& scope = graph_.scopes[id];
    for (size_t event = 0; event < scope.events.size(); ++event) {
      for (const int symbol : symbols_set_by(scope.events[event])) set_by_[symbol] = {id, event + 1};
    }
    std::vector<std::vector<Requirement>> lists(scope.events.size() + 1);
    for (const Requirement& requirement : scope.requirements) {
      size_t last = 0;
      for (const int symbol : symbols_of(requirement)) {
        if (set_by_[symbol].scope == id) last = std::max(last, set_by_[symbol].event);
      }
      lists[last].push_back(requirement);
    }
    return lists;
  }

  // What an event reads itself, as opposed to what its scopes do.
  static std::vector<Value> own_inputs(Value event) {
    if (const auto* repeat = event->as<graph::Loop>()) {
      const Values initial = inputs_of(event, *repeat).initial;
      return {initial.begin(), initial.end()};
    }
    return event->is<graph::ReadSizes>() && !host_symbols(event->inputs[0]) ? event->inputs : std::vector<Value>();
  }

  // What an If or a Loop reads from outside. It is stored beforehand, and so computed once.
  std::vector<Value> captured_by(Value event) const {
    std::vector<Value> captured;
    if (event->is<graph::ReadSizes>()) return captured;
    // Scopes are numbered as they begin, so those inside the event come after its own.
    const auto is_outside = [&](Value node) { return node != event && node->scope <= event->scope; };
    graph::in_dependency_order(std::span(&event, 1), [&](Value node) {
      if (node->is<graph::ReadSizes>()) return own_inputs(node);
      if (!is_outside(node) || is_view(node)) return graph_.dependencies_of(node);
      captured.push_back(node);
      return std::vector<Value>();
    });
    std::erase_if(captured, [](Value node) { return node->is<graph::Sizes, graph::Iota>(); });
    return captured;
  }

  std::vector<Value> plan_values(const graph::Scope& scope, Values results) const {
    std::vector<Value> wanted;
    for (const auto& event : scope.events) {
      const auto* node = std::get_if<Value>(&event);
      if (node == nullptr) continue;
      std::ranges::copy(captured_by(*node), std::back_inserter(wanted));
      wanted.push_back(*node);
    }
    wanted.insert(wanted.end(), results.begin(), results.end());
    FusionRules rules = steps_.fusion_rules();
    rules.kernel_inputs = [of_steps = rules.kernel_inputs](Value value) -> std::optional<std::vector<Value>> {
      if (value->is<graph::ReadSizes, graph::If, graph::Loop>()) return own_inputs(value);
      return value->is<graph::Result>() ? value->inputs : of_steps(value);
    };
    std::vector<Value> values = values_to_store(wanted, rules);
    // Those are in memory as soon as their event is over.
    std::erase_if(values, [](Value value) { return value->is<graph::Result>(); });
    return values;
  }

  // `finish` hands the results on. The checks come after it, since a run may skip their steps.
  void write_scope(int id, Values results, const std::function<void()>& finish) {
    const graph::InScope inside(graph_, id);
    const graph::Scope& scope = graph_.scopes[id];
    const std::vector<std::vector<Requirement>> requirements = requirements_by_event(id);
    const auto require = [&](size_t event) {
      for (const Requirement& requirement : requirements[event]) add_when_known(requirement, symbols_of(requirement));
    };
    const std::vector<Value> values = plan_values(scope, results);
    auto next = values.begin();

    require(0);
    for (size_t event = 0; event < scope.events.size(); ++event) {
      bool late = true;
      if (const auto* definition = std::get_if<graph::Definition>(&scope.events[event])) {
        std::vector<int> used;
        definition->value.list_symbols(used);
        late = add_when_known(plan::SetSizes{{definition->symbol}, {definition->value}}, used);
      } else {
        const Value node = std::get<Value>(scope.events[event]);
        for (; *next != node; ++next) steps_.compute(*next);
        ++next;
        late = write_event(node);
      }
      for (const int symbol : symbols_set_by(scope.events[event])) is_late_[symbol] = late;
      require(event + 1);
    }
    for (; next != values.end(); ++next) steps_.compute(*next);
    finish();
    write_checks(scope.checks);
  }

  // Returns whether its symbols are late.
  bool write_event(Value node) {
    if (const auto* read = node->as<graph::ReadSizes>()) return write_read(node->inputs[0], read->first_symbol);
    const std::vector<View> results = node->is<graph::If>() ? write_branches(node, *node->as<graph::If>())
                                                            : write_loop(node, *node->as<graph::Loop>());
    for (size_t i = 0; i < results.size(); ++i) {
      steps_.place(graph_.add(graph::Result{static_cast<int>(i)}, {node}, results[i].type, results[i].shape),
                   results[i]);
    }
    return true;
  }

  bool write_read(Value value, int first_symbol) {
    const std::optional<std::vector<int>> used = host_symbols(value);
    if (!used) {
      add(plan::ReadSizes{in_activation(value), first_symbol});
      return true;
    }
    plan::ComputeSizes command =
        compute_on_host(value, plan_.buffers, [&](Value input) { return steps_.view(input).buffer; });
    command.first_symbol = first_symbol;
    return add_when_known(std::move(command), *used);
  }

  // A buffer that is just the value, and that no Copy will change.
  plan::BufferId in_activation(Value value) {
    const plan::BufferId buffer = steps_.dense(value).buffer;
    const bool usable = plan_.buffers[buffer].kind == plan::BufferKind::Activation && !copy_targets_.contains(buffer);
    return usable ? buffer : steps_.copy_of(value).buffer;
  }

  // Every source is ready before the first is copied, so values may swap places.
  void copy(Values values, std::span<const View> to, const std::function<Dim(size_t)>& offset = {}) {
    std::vector<plan::BufferId> from;
    for (const Value value : values) from.push_back(in_activation(value));
    for (size_t i = 0; i < from.size(); ++i) add(plan::Copy{from[i], to[i].buffer, offset ? offset(i) : 0});
  }

  std::vector<View> allocate_results(Values like, std::span<const Shape> shapes) {
    std::vector<View> views;
    for (size_t i = 0; i < shapes.size(); ++i) {
      copy_targets_.insert(views.emplace_back(steps_.allocate(like[i]->type, shapes[i])).buffer);
    }
    return views;
  }

  void set_sizes(const plan::SetSizes& command) {
    if (!command.symbols.empty()) add(command);
  }

  std::vector<View> write_branches(Value node, const graph::If& op) {
    const size_t count = op.shapes.size();
    std::vector<View> results = allocate_results(node->inputs, op.shapes);
    const auto write_branch = [&](size_t side) {
      const Values values = Values(node->inputs).subspan(side * count, count);
      const size_t mark = steps_.mark();
      write_scope(op.scopes.at(side), values, [&] { copy(values, results); });
      plan::SetSizes sizes;
      for (size_t i = 0; i < count; ++i) add_differing(sizes, op.shapes[i], values[i]->shape);
      set_sizes(sizes);
      steps_.forget_since(mark);
    };
    const int to_second = add(plan::JumpUnless{op.condition});
    write_branch(0);
    const int to_end = add(plan::JumpUnless{0});
    land(to_second);
    write_branch(1);
    land(to_end);
    return results;
  }

  // The sizes that a loop sets, with their values before its first turn.
  static plan::SetSizes at_start(Value node, const graph::Loop& op) {
    const LoopInputs inputs = inputs_of(node, op);
    plan::SetSizes sizes;
    for (int i = 0; i < op.carried; ++i) add_differing(sizes, op.shapes[i], inputs.initial[i]->shape);
    const auto carried = std::ssize(sizes.values);
    add_stacked_sizes(sizes, op, inputs.stacked);
    sizes.symbols.push_back(op.turn.as_atom()->id);
    sizes.values.resize(sizes.symbols.size());
    std::fill(sizes.values.begin() + carried, sizes.values.end(), 0);
    return sizes;
  }

  static void add_stacked_sizes(plan::SetSizes& sizes, const graph::Loop& op, Values stacked) {
    for (size_t i = 0; i < stacked.size(); ++i) {
      add_differing(sizes, std::span(op.shapes[op.carried + i]).subspan(1), stacked[i]->shape);
    }
  }

  std::vector<View> write_loop(Value node, const graph::Loop& op) {
    const LoopInputs inputs = inputs_of(node, op);
    const Values turn_results = Values(node->inputs).subspan(2 * inputs.initial.size());
    std::vector<View> results = allocate_results(turn_results, op.shapes);
    copy(inputs.initial, results);
    add(at_start(node, op));
    const int past_all = add(plan::JumpUnless{min(op.starts, op.most_turns)});

    const int top = here();
    const size_t mark = steps_.mark();
    for (int i = 0; i < op.carried; ++i) steps_.place(inputs.parameters[i], results[i]);
    std::vector<plan::BufferId> next;
    write_scope(op.scope, turn_results, [&] {
      for (const Value value : inputs.next) next.push_back(in_activation(value));
      stack(node, op, inputs.stacked, std::span(results).subspan(op.carried));
    });
    for (int i = 0; i < op.carried; ++i) add(plan::Copy{next[i], results[i].buffer});
    steps_.forget_since(mark);

    // The condition may use the sizes of the turn that is ending, so it is taken as they change.
    const Dim ends = graph_.add_symbol("ends", {0, 1}, 0);
    plan::SetSizes sizes{{op.turn.as_atom()->id, ends.as_atom()->id},
                         {op.turn + 1, if_less(min(op.continues, max(op.most_turns, 0) - op.turn - 1), 1)}};
    for (int i = 0; i < op.carried; ++i) add_differing(sizes, op.shapes[i], inputs.next[i]->shape);
    add_stacked_sizes(sizes, op, inputs.stacked);
    add(sizes);
    add(plan::JumpUnless{ends, top});
    land(past_all);
    return results;
  }

  void stack(Value node, const graph::Loop& op, Values values, std::span<const View> stacks) {
    plan::SetSizes earlier;
    add_stacked_sizes(earlier, op, values);
    for (size_t i = 0; i < earlier.symbols.size(); ++i) {
      const int id = earlier.symbols[i];
      const Dim first = Dim::symbol(id, graph_.symbols[id].name, {0, kLongestAxis});
      add(Requirement{
          earlier.values[i], select(min(op.turn, 1), first, earlier.values[i]), true,
          formatted("node \"{}\": what it stacks must have one shape in every turn", join(node->origins, " + "))});
    }
    copy(values, stacks, [&](size_t i) { return op.turn * element_count(values[i]->shape); });
  }

  void write_checks(const std::vector<graph::Check>& checks) {
    if (checks.empty()) return;
    run_pending_steps();
    plan::CheckData command{.buffer = steps_.scratch(DType::Bool, std::ssize(checks))};
    for (const graph::Check& check : checks) {
      const Value all = reduce(loop::Op::Min, reshape(check.holds, {element_count(check.holds->shape)}), {0});
      steps_.store_element(all, command.buffer, std::ssize(command.messages));
      command.messages.push_back(check.message);
    }
    command.steps = {first_pending_, static_cast<int>(plan_.steps.size())};
    first_pending_ = command.steps.end;
    add(std::move(command));
  }

  graph::Graph& graph_;
  plan::Plan& plan_;
  Steps steps_;
  int first_pending_ = 0;      // The first step that no command runs yet
  std::vector<bool> is_late_;  // By symbol: whether only the script sets it
  std::vector<Moment> set_by_;
  std::unordered_set<plan::BufferId> copy_targets_;
};

}  // namespace

Lowered lower(graph::Graph& graph, Backend& backend, bool optimizes) {
  Lowered lowered;
  lowered.stored = ScriptWriter(graph, backend, optimizes, lowered).write();
  plan::Plan& plan = lowered.plan;
  plan.symbols = graph.symbols;
  for (const auto& [name, data] : graph.fixed_weights) plan.fixed_weights.push_back({name, checksum(data.span())});
  for (const auto& [name, range] : graph.assumptions) plan.assumptions.push_back({name, range.least, range.most});
  plan.stripped = true;
  return lowered;
}

}  // namespace trivet::lower
