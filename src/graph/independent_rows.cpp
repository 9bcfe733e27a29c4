#include "graph/independent_rows.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/overloaded.h"
#include "graph/element_formula.h"

namespace trivet::graph {
namespace {

// What a value has to do with the rows of the batch.
struct Role {
  enum class Kind : uint8_t {
    Shared,  // Nothing: it is the same whatever the rows hold, and however many they are.
    Rows,    // Its axis splits into [outer, rows, the rest], and each row has there what it would have alone.
    Mixed,   // Anything else
  };
  Kind kind = Kind::Mixed;
  int axis = 0;
  Dim outer = 1;
};
using Kind = Role::Kind;

constexpr int kNoAxis = -1;

bool lists(std::span<const int> axes, int axis) { return std::ranges::count(axes, axis) > 0; }

// The axis of an operand that the node passes straight to `axis` of its result. With none, each place on that axis may
// read any of the operand.
int source_axis(const Node& node, size_t operand, int axis) {
  const auto unless = [&](bool is_mixed) { return is_mixed ? kNoAxis : axis; };
  const int rank = node.rank();
  const Overloaded of_op{
      [&](const Map&) { return axis; },
      [&](const Broadcast&) { return axis; },
      [&](const Permute& op) { return op.order[axis]; },
      [&](const Slice& op) { return unless(op.starts[axis] != 0 || op.steps[axis] != 1); },
      [&](const Pad& op) { return unless(operand == 1 || op.before[axis] != 0); },
      [&](const Window& op) { return unless(axis >= rank - 2 * std::ssize(op.axes)); },
      [&](const Concat& op) { return unless(axis == op.axis); },
      [&](const Gather& op) { return unless(operand == 0 && lists(op.axes, axis)); },
      [&](const Reduce& op) { return unless(lists(op.axes, axis)); },
      [&](const Softmax& op) { return unless(axis == op.axis); },
      [&](const MatMul&) { return unless(axis == (operand == 0 ? rank - 1 : rank - 2)); },
      [&](const Conv&) { return unless(axis != 0 || operand % 2 == 1); },
      [&](const Pool&) { return unless(axis >= 2); },
      [&](const Irregular& op) {
        return unless(op.kind == Irregular::Kind::Scan ? axis == 1 : op.kind != Irregular::Kind::Sort || axis != 0);
      },
      [&](const auto&) { return kNoAxis; },
  };
  return std::visit(of_op, node.op);
}

// The sizes that say what a node computes, other than its shape.
std::vector<Dim> attributes_of(const Node& node) {
  std::vector<Dim> sizes;
  const auto add = [&](const std::vector<Dim>& more) { sizes.insert(sizes.end(), more.begin(), more.end()); };
  const auto add_pads = [&](const std::vector<WindowAxis>& axes) {
    for (const WindowAxis& axis : axes) add({axis.pad_before, axis.pad_after});
  };
  if (const auto* op = node.as<Sizes>()) add(op->values);
  if (const auto* op = node.as<Pad>()) add(op->before);
  if (const auto* op = node.as<Pool>()) add_pads(op->axes);
  if (const auto* op = node.as<Conv>()) std::ranges::for_each(op->windows, add_pads);
  if (const auto* op = node.as<Slice>()) {
    add(op->starts);
    add(op->steps);
  }
  return sizes;
}

class Proof {
 public:
  explicit Proof(const Graph& graph) : graph_(graph), roles_(graph.node_count()), meanings_(graph.symbols.size()) {
    // The inputs' first axes are taken for one size, and no axis is empty.
    int64_t most_rows = 2;
    for (const Value input : graph.inputs) most_rows = std::max(most_rows, input->shape[0].range().max);
    rows_ = Dim::symbol(rows_id(), "rows", {1, most_rows});
    for (const Value input : graph.inputs) {
      for (const Dim& size : input->shape) {
        const Atom* atom = size.as_atom();
        if (atom == nullptr) continue;
        meanings_[atom->id] =
            Dim::symbol(atom->id, atom->name, {std::max<int64_t>(atom->range.min, 1), atom->range.max});
      }
    }
    for (const Value input : graph.inputs) meanings_[input->shape[0].as_atom()->id] = rows_;
    for (const auto& event : graph.scopes[0].events) {
      const auto* definition = std::get_if<Definition>(&event);
      if (definition == nullptr) continue;
      // Long ones that do not matter keep their symbols, as they were meant to.
      const Dim value = spelled_out(definition->value);
      if (uses_rows(value) || value.is_constant() || is_plain_product(value)) meanings_[definition->symbol] = value;
    }
  }

  bool holds() {
    for (const Value node : graph_.live_nodes()) {
      if (node->is<If, Loop>()) return false;
      if (node->is<ReadSizes>()) {
        if (roles_[node->inputs[0]->id].kind != Kind::Shared) return false;
      } else {
        roles_[node->id] = role_of(*node);
      }
    }
    return std::ranges::all_of(graph_.outputs, [&](const Output& output) {
      const Role& role = roles_[output.value->id];
      return role.kind == Kind::Rows && role.axis == 0 && spelled_out(output.value->shape[0]) == rows_;
    });
  }

 private:
  int rows_id() const { return static_cast<int>(graph_.symbols.size()); }

  static bool is_plain_product(const Dim& size) {
    const auto is_symbol = [](const auto& atom) { return atom->kind == Atom::Kind::Symbol; };
    return size.terms().size() == 1 && std::ranges::all_of(size.terms()[0].factors, is_symbol);
  }

  Dim spelled_out(const Dim& size) const {
    if (size.is_constant()) return size;
    return size.substitute([&](const Atom& atom) { return meanings_[atom.id]; });
  }

  bool uses_rows(const Dim& spelled) const {
    std::vector<int> ids;
    spelled.list_symbols(ids);
    return lists(ids, rows_id());
  }

  Dim for_one_row(const Dim& spelled) const {
    return spelled.substitute(
        [&](const Atom& atom) { return atom.id == rows_id() ? std::optional<Dim>(1) : std::nullopt; });
  }

  Dim count_before(const Node& node, int axis) const {
    return spelled_out(element_count(std::span(node.shape).first(axis)));
  }

  Role role_of(const Node& node) const {
    if (Role role = role_by_op(node); role.kind != Kind::Mixed) return role;
    if (const auto* gather = node.as<Gather>()) return gathered_by_row_number(node, *gather);
    return {is_other_sizes(node) ? Kind::Shared : Kind::Mixed};
  }

  std::optional<Dim> formula_of(Value value, const std::vector<Dim>& index) const {
    return element_formula(value, index, [this](const Dim& size) { return spelled_out(size); });
  }

  // Such as one size that is picked from a shape.
  bool is_other_sizes(const Node& node) const {
    constexpr int64_t kMostSizes = 8;
    if (node.type != DType::Int64 || !is_static(node.shape)) return false;
    const int64_t count = element_count(node.shape).value();
    for (int64_t place = 0; place < std::min(count, kMostSizes); ++place) {
      const std::optional<Dim> size = formula_of(&node, unflatten(place, node.shape));
      if (!size || uses_rows(*size)) return false;
    }
    return count <= kMostSizes;
  }

  // Such as mask[arange(batch), ...], which is how many exported transformers read their padding masks.
  Role gathered_by_row_number(const Node& node, const Gather& gather) const {
    const Value data = node.inputs[0];
    const Role& source = roles_[data->id];
    if (source.kind != Kind::Rows || source.outer != 1 || !lists(gather.axes, source.axis)) return {};
    std::vector<Dim> index;
    int axis = kNoAxis;
    for (int each = 0; each < node.rank(); ++each) {
      const Dim size = spelled_out(node.shape[each]);
      index.push_back(size == 1 ? Dim(0) : Dim::variable(each, size));
      if (!uses_rows(size)) continue;
      if (size != rows_ || axis != kNoAxis) return {};
      axis = each;
    }
    if (axis == kNoAxis || (!lists(gather.axes, axis) && data->shape[axis] != 1)) return {};

    for (size_t each = 0; each < gather.axes.size(); ++each) {
      const Value positions = node.inputs[each + 1];
      std::vector<Dim> own = index;
      for (int i = 0; i < node.rank(); ++i) own[i] = positions->shape[i] == 1 ? 0 : index[i];
      std::optional<Dim> position = formula_of(positions, own);
      if (!position) return {};
      if (gather.axes[each] == source.axis) {
        const Dim share = for_one_row(spelled_out(data->shape[source.axis]));
        position = *position - index[axis] * share;
        if (!provably_at_most(0, *position) || !provably_less(*position, share)) return {};
      }
      if (uses_rows(*position) || position->uses_variable(axis)) return {};
    }
    return {Kind::Rows, axis};
  }

  Role role_by_op(const Node& node) const {
    if (node.constant) return {Kind::Shared};
    const auto varies = [&](const Dim& size) { return uses_rows(spelled_out(size)); };
    const auto has_kind = [&](Kind kind) {
      return [this, kind](Value input) { return roles_[input->id].kind == kind; };
    };
    if (node.is<RunNumber, Plugin>() || std::ranges::any_of(attributes_of(node), varies) ||
        std::ranges::any_of(node.inputs, has_kind(Kind::Mixed))) {
      return {};
    }
    const bool reads_no_row = !node.is<Input>() && std::ranges::all_of(node.inputs, has_kind(Kind::Shared));
    const auto growing = std::ranges::find_if(node.shape, varies);
    if (growing == node.shape.end()) return {reads_no_row ? Kind::Shared : Kind::Mixed};

    const int axis = static_cast<int>(growing - node.shape.begin());
    const Dim size = spelled_out(*growing);
    if (std::any_of(growing + 1, node.shape.end(), varies) || size != for_one_row(size) * rows_) return {};
    if (node.is<Input>()) return {Kind::Rows, axis};
    if (reads_no_row) {
      const bool repeats = node.is<Broadcast>() && node.inputs[0]->shape[axis] == 1;
      return repeats ? Role{Kind::Rows, axis} : Role{};
    }
    return node.is<Reshape>() ? reshaped(node, axis, for_one_row(size)) : passed_on(node, axis, size);
  }

  // The rows keep their places if as many elements lie outside them as before.
  Role reshaped(const Node& node, int axis, const Dim& share) const {
    const Role& source = roles_[node.inputs[0]->id];
    const Dim outside = count_before(*node.inputs[0], source.axis) * source.outer;
    const Dim before = count_before(node, axis);
    if (outside == before) return {Kind::Rows, axis};
    if (!provably_less(0, before)) return {};
    const Dim outer = outside == before * share ? share : floor_div(outside, before);
    const bool splits = outer == share || (provably_less(0, outer) && floor_div(share, outer) * outer == share);
    return splits && outer * before == outside ? Role{Kind::Rows, axis, outer} : Role{};
  }

  Role passed_on(const Node& node, int axis, const Dim& size) const {
    std::optional<Dim> outer;
    for (size_t operand = 0; operand < node.inputs.size(); ++operand) {
      const Value input = node.inputs[operand];
      const Role& role = roles_[input->id];
      const int source = source_axis(node, operand, axis);
      if (role.kind == Kind::Shared) {
        if (source != kNoAxis && input->shape[source] != 1) return {};
        continue;
      }
      if (role.axis != source || spelled_out(input->shape[source]) != size ||
          role.outer != outer.value_or(role.outer)) {
        return {};
      }
      outer = role.outer;
    }
    return {Kind::Rows, axis, outer.value()};
  }

  const Graph& graph_;
  std::vector<Role> roles_;                   // By node
  std::vector<std::optional<Dim>> meanings_;  // By symbol
  Dim rows_;
};

}  // namespace

bool has_independent_rows(const Graph& graph) {
  const auto has_rows = [](Value input) { return input->rank() > 0 && input->shape[0].as_atom() != nullptr; };
  if (graph.inputs.empty() || !std::ranges::all_of(graph.inputs, has_rows)) return false;
  try {
    return Proof(graph).holds();
  } catch (const Error&) {
    return false;  // A size has grown too long to work with.
  }
}

}  // namespace trivet::graph
