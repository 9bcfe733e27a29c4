#include "lower/regions.h"

#include <algorithm>
#include <unordered_set>

#include "base/dtype.h"
#include "graph/build.h"
#include "graph/readers.h"
#include "lower/fusion.h"
#include "lower/loop_emitter.h"

namespace trivet::lower {
namespace {

using graph::Value;

constexpr size_t kMostEpilogueNodes = 24;

bool fits_epilogue(Value node) {
  const auto is_plain = [](Value value) {
    return is_plain_float(value->type) || is_narrow_operand(value->type) || !is_float(value->type);
  };
  const auto* map = node->as<graph::Map>();
  return map != nullptr && map->function != loop::Op::Reinterpret && is_plain(node) &&
         std::ranges::all_of(node->inputs, is_plain);
}

bool widens_input(Value node) {
  const auto* map = node->as<graph::Map>();
  return map != nullptr && map->function == loop::Op::Cast && node->type == DType::Float32 &&
         node->inputs[0]->is<graph::Input>() && is_plain_float(node->inputs[0]->type);
}

// Whether a kernel should store this node of its epilogue.
bool can_end_epilogue(Value node, Value anchor) {
  if (is_widened_level(node)) return false;
  return is_plain_float(node->type) || node->type == anchor->type ||
         std::get<graph::Map>(node->op).function == loop::Op::Saturate;
}

// A tensor with the axes of the anchor's result, as [N, H, W, C].
Value in_product_order(Value anchor, Value x) {
  if (anchor->is<graph::MatMul>()) return raise_rank(x, 4);
  if (x->rank() == 3) x = reshape(x, {x->shape[0], x->shape[1], 1, x->shape[2]});
  return permute(x, {0, 2, 3, 1});
}

bool is_batch(Value anchor) {
  if (!anchor->is<graph::MatMul>()) return false;
  const Shape& right = anchor->inputs[1]->shape;
  return !is_static(right) || element_count(std::span(right).first(right.size() - 2)) != 1;
}

std::vector<Product::Term> terms_of(Value anchor) {
  std::vector<Product::Term> terms;
  const std::vector<Value>& inputs = anchor->inputs;
  if (const auto* conv = anchor->as<graph::Conv>()) {
    for (size_t i = 0; i < conv->windows.size(); ++i) {
      const std::vector<graph::WindowAxis>& axes = conv->windows[i];
      terms.push_back({in_product_order(anchor, inputs[2 * i]),
                       in_product_order(anchor, inputs[2 * i + 1]),
                       {axes.size() == 2 ? axes[0] : graph::WindowAxis{}, axes.back()}});
    }
    return terms;
  }
  const Dim& depth = inputs[1]->shape[anchor->rank() - 2];
  if (is_batch(anchor)) {
    Shape left = anchor->shape;
    left.back() = depth;
    return {{raise_rank(broadcast(inputs[0], left), 4), permute(raise_rank(inputs[1], 4), {0, 1, 3, 2}), {}}};
  }
  const Dim& columns = inputs[1]->shape.back();
  const Value filter = reshape(permute(reshape(inputs[1], {depth, columns}), {1, 0}), {columns, 1, 1, depth});
  return {{in_product_order(anchor, inputs[0]), filter, {}}};
}

// The anchor alone, if it has the form of a Product.
std::optional<Product> as_product(Value anchor) {
  if (!anchor->is<graph::Conv, graph::MatMul>() || anchor->constant || anchor->rank() > 4) return std::nullopt;
  const DType image = anchor->inputs[0]->type;
  if (!is_narrow_operand(image) && (!is_plain_float(image) || image != anchor->type)) return std::nullopt;
  const auto* conv = anchor->as<graph::Conv>();
  Product product{.anchor = anchor,
                  .terms = terms_of(anchor),
                  .groups = conv != nullptr ? conv->groups : 1,
                  .is_batched = is_batch(anchor),
                  .shape = in_product_order(anchor, anchor)->shape};
  const auto regular = [&](const Product::Term& term) {
    const bool is_fixed = is_static(term.filter->shape) && term.image->shape[3].is_constant();
    return (is_fixed || product.is_batched) && term.image->type == image && term.filter->type == filter_type(image) &&
           element_count(term.filter->shape) != 0 && element_count(term.image->shape) != 0;
  };
  if (!std::all_of(product.terms.begin(), product.terms.end(), regular)) return std::nullopt;
  return product;
}

class EpilogueWriter {
 public:
  explicit EpilogueWriter(Region& region) : region_(region), anchor_(region.nodes.front()) {}

  void write() {
    values_[anchor_] = builder_.load(builder_.add_operand(is_float(anchor_->type) ? DType::Float32 : DType::Int32), 0);
    for (const Value node : std::span(region_.nodes).subspan(1)) compute(node);
    const Value last = region_.nodes.back();
    builder_.store(builder_.add_operand(last->type), 0, values_.at(last));
    region_.product.epilogue = builder_.program();
    region_.product.type = last->type;
    region_.result = in_product_order(anchor_, last);
  }

 private:
  loop::ValueId compute(Value node) {
    std::vector<loop::ValueId> args;
    for (const Value input : node->inputs) args.push_back(value_of(input));
    return values_[node] = builder_.apply(std::get<graph::Map>(node->op).function, node->type, args);
  }

  loop::ValueId value_of(Value input) {
    if (const auto found = values_.find(input); found != values_.end()) return found->second;
    if (const std::optional<loop::ValueId> literal = emit_literal(builder_, input)) return *literal;
    if ((is_widened_level(input) || widens_input(input)) && fits_epilogue(input)) return compute(input);
    region_.inputs.push_back(input);
    region_.product.operands.push_back(in_product_order(anchor_, input));
    return values_[input] = builder_.load(builder_.add_operand(input->type), 0);
  }

  Region& region_;
  Value anchor_;
  loop::Builder builder_{Shape()};
  std::unordered_map<Value, loop::ValueId> values_;
};

class RegionFinder {
 public:
  explicit RegionFinder(const graph::Graph& graph) : readers_(graph) {}

  std::unordered_map<Value, Region> find(const Backend& backend) {
    std::unordered_map<Value, Region> regions;
    // From the end: where two anchors meet in a sum, the later one takes it, and finds the other's result ready.
    for (auto anchor = readers_.nodes().rbegin(); anchor != readers_.nodes().rend(); ++anchor) {
      (*anchor)->graph->current_origins.clear();
      const graph::InScope own(*(*anchor)->graph, (*anchor)->scope);
      std::optional<Product> product = as_product(*anchor);
      if (!product) continue;
      Region region{.product = std::move(*product), .nodes = grow(*anchor), .inputs = (*anchor)->inputs};
      EpilogueWriter(region).write();
      if (!backend.has_tactic_for(region.product)) continue;
      taken_.insert(region.nodes.begin(), region.nodes.end());
      const Value last = region.nodes.back();
      regions.emplace(last, std::move(region));
    }
    return regions;
  }

 private:
  // The longest run of element-wise nodes after the anchor in which only the last is needed by anything else.
  std::vector<Value> grow(Value anchor) {
    std::vector<Value> nodes{anchor};
    size_t closed = 1;
    graph::Readers::Walk walk(readers_);
    while (!readers_.is_kept(nodes.back()) && nodes.size() <= kMostEpilogueNodes) {
      const Value next = walk.after(nodes.back());
      if (!fits_epilogue(next) || next->shape != anchor->shape || next->scope != anchor->scope || taken_.contains(next))
        break;
      nodes.push_back(next);
      if (walk.is_closed() && can_end_epilogue(next, anchor)) closed = nodes.size();
    }
    nodes.resize(closed);
    return nodes;
  }

  graph::Readers readers_;
  std::unordered_set<Value> taken_;
};

}  // namespace

std::unordered_map<Value, Region> find_regions(const graph::Graph& graph, const Backend& backend) {
  return RegionFinder(graph).find(backend);
}

std::unordered_map<Value, Value> narrow_copies(const std::unordered_map<Value, Region>& regions) {
  constexpr int kMostSteps = 4;
  const auto converts = [](Value node) {
    const auto is_like_node = [&](Value input) { return input->shape == node->shape && input->scope == node->scope; };
    return node->is<graph::Map>() && is_like_node(node->inputs[0]) &&
           std::ranges::all_of(std::span(node->inputs).subspan(1), &graph::Node::constant);
  };
  std::unordered_map<Value, Value> copies;
  for (const auto& [last, region] : regions) {
    Value image = region.product.anchor->inputs[0];
    while (region.product.anchor->is<graph::MatMul>() && image->is<graph::Reshape>()) image = image->inputs[0];
    Value source = image;
    for (int step = 0; step < kMostSteps && !source->constant && converts(source) && !regions.contains(source);
         ++step) {
      source = source->inputs[0];
      if (size_of(source->type) <= size_of(image->type)) continue;
      // Of several the oldest, so that builds repeat.
      Value& copy = copies[source];
      if (copy == nullptr || image->id < copy->id) copy = image;
    }
  }
  return copies;
}

}  // namespace trivet::lower
