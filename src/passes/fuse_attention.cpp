// Brings a match into the one form that kernels see: [batch, heads, queries, keys], and a program for each score.
#include <algorithm>

#include "base/dtype.h"
#include "graph/build.h"
#include "graph/indexing.h"
#include "graph/known_values.h"
#include "loop/builder.h"
#include "ops/axes.h"
#include "passes/attention_match.h"
#include "passes/attention_operands.h"
#include "passes/biased_product.h"
#include "passes/compact_values.h"
#include "passes/passes.h"

namespace trivet::passes {
namespace {

using graph::Value;
using loop::Op;
using loop::ValueId;

// Each is an argument of a kernel, and a load for every score.
constexpr size_t kMostOperands = 12;
constexpr size_t kMostOperandsToSplit = 4;

Shape followed_by(Shape shape, std::span<const Dim> more) {
  shape.insert(shape.end(), more.begin(), more.end());
  return shape;
}

bool fits_score(Value node) {
  const auto is_plain = [](Value x) {
    constexpr std::array kTypes = {DType::Float32, DType::Float16, DType::BFloat16, DType::Bool,
                                   DType::Int32,   DType::Int64,   DType::Int8,     DType::UInt8};
    return std::ranges::count(kTypes, x->type) != 0;
  };
  return node->is<graph::Map>() && !is_function(node, Op::Reinterpret) && is_plain(node) &&
         std::ranges::all_of(node->inputs, is_plain);
}

// The axes before the keys', where a broadcast changes them. Reshapes lead from one such change to the next.
struct Stretch {
  Shape from, to;
  bool operator==(const Stretch&) const = default;
};
// From a node on to the result, the last first.
using Path = std::vector<Stretch>;

Path extended(Path path, const Shape& from, const Shape& to) {
  if (leading_axes(from) != leading_axes(to)) path.push_back({leading_axes(from), leading_axes(to)});
  return path;
}

// For keys or values, which all the rows of one matrix share. The shapes end in the rows' axis, which may lose some
// heads that were folded into it. Null if it changes in any other way.
Value with_batch_regrouped(Value x, Shape from, const Shape& to) {
  if (from == to) return x;
  const Dim heads = from.back() == to.back() ? 1 : floor_div(from.back(), to.back());
  if (!heads.is_constant() || heads * to.back() != from.back()) return nullptr;
  from.back() = heads;
  const std::span<const Dim> matrix = std::span(x->shape).last(2);
  if (heads == 1) {
    x = broadcast(x, followed_by(leading_axes(from), matrix));
  } else {
    x = broadcast(ops::unsqueeze(x, {x->rank() - 2}), followed_by(from, matrix));
  }
  return reshape(x, followed_by(leading_axes(to), matrix));
}

class Fuser {
 public:
  Fuser(const AttentionMatch& match, const FlatMap<Value, Value>& replacements, const Uses& uses, Compactor& compactor)
      : match_(match), replacements_(replacements), uses_(uses), compactor_(compactor) {}

  // Null if there is no such form.
  Value fuse() {
    const Value first = match_.first();
    const Value right = current(match_.second->inputs[match_.is_transposed ? 0 : 1]);
    const Unscaled queries = unscaled(current(first->inputs[0]), true, uses_);
    const Unscaled keys = unscaled(current(first->inputs[1]), true, uses_);
    Value values = unscaled(right, false, uses_).bare;
    if (match_.is_transposed) values = swap_last_axes(values);
    // With constants these are two ordinary layers, whose weights are packed.
    if (keys.bare->constant || values->constant) return nullptr;
    const Dim &depth = keys.bare->shape[first->rank() - 2], &features = values->shape.back();
    if (!depth.is_constant() || !features.is_constant() || depth == 0) return nullptr;

    choose_frame(queries.bare);
    if (!write_score(queries.factors, keys.factors)) return nullptr;
    std::vector<Value> inputs = {
        broadcast(in_frame(queries.bare, first->shape, paths_.at(first)), followed_by(rows_, {&depth, 1})),
        keys_in_frame(swap_last_axes(keys.bare)), with_batch_regrouped(values, leading_axes(match_.weights), rows_)};
    if (inputs[1] == nullptr || inputs[2] == nullptr) return nullptr;
    share_heads(inputs[1], inputs[2]);
    inputs.insert(inputs.end(), operands_.begin(), operands_.end());

    graph::Graph& graph = *first->graph;
    graph.current_origins.clear();
    for (const std::vector<Value>* nodes : {&match_.nodes, &queries.removed, &keys.removed}) add_origins(graph, *nodes);
    return graph.add(graph::Attention{builder_.program(), match_.zeros_for_nan, match_.only_if_masked}, inputs,
                     match_.nodes.back()->type, followed_by(rows_, {&features, 1}));
  }

 private:
  Value current(Value original) const { return replacements_.find(original)->second; }
  bool is_inside(Value node) const { return std::ranges::count(match_.nodes, node) != 0; }
  const Shape& frame() const { return match_.is_broadcast ? match_.weights : match_.scores->shape; }
  const Dim& key_count() const { return match_.weights.back(); }

  static void add_origins(graph::Graph& graph, std::span<const Value> nodes) {
    for (const Value node : nodes) {
      for (const std::string& origin : node->origins) {
        if (std::ranges::count(graph.current_origins, origin) == 0) graph.current_origins.push_back(origin);
      }
    }
  }

  // Any split of the matrices into a batch and heads is right. The model's own lets strides reach each operand.
  void choose_frame(Value queries) {
    Shape rows = leading_axes(frame());
    if (rows.size() == 2) {
      const int64_t heads = heads_within(rows[0], queries);
      rows = {floor_div(rows[0], heads), heads, rows[1]};
    }
    const std::span<const Dim> matrices = std::span(rows).first(rows.size() - 1);
    size_t batch_axes = matrices.size();
    while (batch_axes > 1 && matrices[batch_axes - 1].is_constant()) --batch_axes;
    rows_ = {element_count(matrices.first(batch_axes)), element_count(matrices.subspan(batch_axes)), rows.back()};
  }

  // Of matrices that lie along one axis: as a mask divides them, or as the queries were cut from wider rows.
  int64_t heads_within(const Dim& matrices, Value queries) const {
    std::vector<Dim> hints;
    for (const Value node : match_.nodes) {
      if (node->rank() == 4) hints.push_back(node->shape[1]);
    }
    const Dim& depth = match_.first()->inputs[1]->shape[match_.first()->rank() - 2];
    for (Value view = queries; is_view(view); view = view->inputs[0]) {
      if (!view->is<graph::Reshape>() || view->rank() < 2 || view->shape.back() != depth) continue;
      const Shape& source = view->inputs[0]->shape;
      if (source.size() == 4 && source[3] == depth) hints.push_back(source[1]);
      if (!source.empty()) hints.push_back(floor_div(source.back(), depth));
    }
    const auto divides = [&](const Dim& heads) {
      return heads.is_constant() && heads.value() > 1 && provably_multiple(matrices, heads.value());
    };
    const auto found = std::ranges::find_if(hints, divides);
    return found != hints.end() ? found->value() : 1;
  }

  // `x` broadcasts to `shape` on all axes but the last, which stays as it is.
  Value in_frame(Value x, const Shape& shape, const Path& path) const {
    const std::array last = {x->shape.back()};
    Shape from = followed_by(leading_axes(shape), last);
    for (auto step = path.rbegin(); step != path.rend(); ++step) {
      const Shape to = followed_by(step->to, last);
      x = align(regrouped(x, from, followed_by(step->from, last)), to);
      from = to;
    }
    return regrouped(x, from, followed_by(rows_, last));
  }

  Value keys_in_frame(Value keys) const {
    const Path& path = paths_.at(match_.first());
    Shape from = leading_axes(match_.first()->shape);
    for (auto step = path.rbegin(); step != path.rend(); ++step) {
      keys = with_batch_regrouped(keys, from, step->from);
      if (keys == nullptr) return nullptr;
      keys = align(keys, followed_by(leading_axes(step->to), std::span(keys->shape).last(2)));
      from = step->to;
    }
    return with_batch_regrouped(keys, from, rows_);
  }

  void share_heads(Value& keys, Value& values) const {
    const auto spread = [&](Value x, const Dim& heads) {
      return broadcast(x, {rows_[0], heads, key_count(), x->shape[3]});
    };
    for (Value* x : {&keys, &values}) *x = broadcast(*x, {(*x)->shape[0], rows_[1], (*x)->shape[2], (*x)->shape[3]});
    const int64_t repeats = repeats_of_heads(keys) == repeats_of_heads(values) ? repeats_of_heads(keys) : 1;
    for (Value* x : {&keys, &values}) *x = spread(without_repeated_heads(*x, repeats), floor_div(rows_[1], repeats));
  }

  bool write_score(std::vector<Value> factors, std::span<const Value> more) {
    sum_ = builder_.load(builder_.add_operand(DType::Float32), 0);
    factors.insert(factors.end(), more.begin(), more.end());
    while (factors.size() > 1) {
      factors.front() = multiply(factors.front(), factors.back());
      factors.pop_back();
    }
    if (!factors.empty()) sum_ = builder_.apply(Op::Mul, sum_, operand(raise_rank(factors.front(), 4)));
    const std::optional<ValueId> score = score_of(match_.scores, extended({}, match_.scores->shape, frame()));
    if (!score || operands_.size() > kMostOperands) return false;
    builder_.store(builder_.add_operand(DType::Float32), 0, *score);
    return true;
  }

  std::optional<ValueId> score_of(Value node, const Path& path) {
    const auto [known, is_new] = paths_.emplace(node, path);
    if (!is_new) return known->second == path ? scores_[node] : std::nullopt;
    std::optional<ValueId> score;
    if (node == match_.first()) {
      score = sum_;
    } else if (keeps_rows(node)) {
      score = score_of(node->inputs[0], path);
    } else if (node->is<graph::Broadcast>()) {
      score = score_of(node->inputs[0], extended(path, node->inputs[0]->shape, node->shape));
    } else if (fits_score(node)) {
      score = function_of(node, path);
    }
    return scores_[node] = score;
  }

  std::optional<ValueId> function_of(Value node, const Path& path) {
    Op function = std::get<graph::Map>(node->op).function;
    std::vector<ValueId> args;
    for (const Value input : node->inputs) {
      if (is_inside(input)) {
        const std::optional<ValueId> score = score_of(input, extended(path, input->shape, node->shape));
        if (!score) return std::nullopt;
        args.push_back(*score);
        continue;
      }
      Value x = in_frame(compactor_.compact(current(input)), node->shape, path);
      x = compactor_.compact(align(x, followed_by(rows_, {&key_count(), 1})));
      // A division costs about as much as the rest of a score's softmax.
      if (function == Op::Div && args.size() == 1 && is_float(x->type) && x->constant && element_count(x->shape) == 1) {
        function = Op::Mul;
        x = divide(scalar_like(x, 1), cast(x, DType::Float32));
      }
      args.push_back(operand(x));
    }
    return builder_.apply(function, node->type, args);
  }

  ValueId operand(Value x) {
    if (const std::optional<double> number = is_float(x->type) ? literal_scalar(x) : std::nullopt)
      return builder_.real(*number);
    if (const auto found = loads_.find(x); found != loads_.end()) return found->second;
    if (const Value whole = outer_function(x); whole != nullptr && operands_.size() < kMostOperandsToSplit) {
      std::vector<ValueId> args;
      for (const Value input : whole->inputs) args.push_back(operand(raise_rank(input, 4)));
      return loads_[x] = builder_.apply(std::get<graph::Map>(whole->op).function, whole->type, args);
    }
    operands_.push_back(x);
    return loads_[x] = builder_.load(builder_.add_operand(x->type), 0);
  }

  // One that is larger than any of its inputs, as a causal mask or the sum of a bias and a mask is, is not worth
  // storing.
  static Value outer_function(Value x) {
    const Value own =
        x->is<graph::Reshape>() && x->inputs[0]->rank() < 4 && raise_rank(x->inputs[0], 4) == x ? x->inputs[0] : x;
    const auto is_smaller = [&](Value input) {
      return std::ranges::count(input->shape, 1) > std::ranges::count(own->shape, 1);
    };
    return fits_score(own) && std::ranges::all_of(own->inputs, is_smaller) ? own : nullptr;
  }

  const AttentionMatch& match_;
  const FlatMap<Value, Value>& replacements_;
  const Uses& uses_;
  Compactor& compactor_;
  Shape rows_;  // Batch, heads, queries
  loop::Builder builder_{Shape()};
  ValueId sum_ = 0;
  std::vector<Value> operands_;
  std::unordered_map<Value, Path> paths_;
  std::unordered_map<Value, std::optional<ValueId>> scores_;
  std::unordered_map<Value, ValueId> loads_;
};

// As the match's last node has it.
Value in_own_shape(Value attention, const AttentionMatch& match) {
  Shape shape = match.second->shape;
  if (!match.is_transposed) return reshape(attention, shape);
  std::swap(shape[shape.size() - 2], shape.back());
  return swap_last_axes(reshape(attention, shape));
}

}  // namespace

void fuse_attention(graph::Graph& graph, const Precisions& precisions, const HasKernel& has_kernel) {
  const std::unordered_map<Value, AttentionMatch> matches = find_attention(graph);
  if (matches.empty()) return;
  FlatMap<Value, Value> replacements;
  Compactor compactor;
  const auto fused = [&](const AttentionMatch& match, const Uses& uses) -> Value {
    const Value attention = Fuser(match, replacements, uses, compactor).fuse();
    if (attention == nullptr || !has_kernel(attention)) return nullptr;
    // What is asked for one of its layers must not lower the precision of another.
    const bool rounds = match.second->type == DType::Float32 && allows_tf32(attention, precisions);
    if (rounds && (!allows_tf32(match.first(), precisions) || !allows_tf32(match.second, precisions))) return nullptr;
    return in_own_shape(attention, match);
  };
  rewrite_knowing_originals(graph, [&](Value original, Value node, const Uses& uses) {
    const auto match = matches.find(original);
    const Value replacement = match != matches.end() ? fused(match->second, uses) : nullptr;
    return replacements[original] = replacement != nullptr ? replacement : node;
  });
}

}  // namespace trivet::passes
