#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/build.h"
#include "graph/readers.h"
#include "passes/passes.h"
#include "passes/side_by_side.h"

namespace trivet::passes {
namespace {

using graph::Value;

// A convolution, and then the functions of it and of constants, of which nothing else needs any but the last.
using Branch = std::vector<Value>;

bool is_scalar(Value constant) { return element_count(constant->shape) == 1; }

bool continues(const Branch& branch, Value node) {
  const auto fits = [&](Value input) {
    return input->constant ? element_count(input->shape) == input->shape[1] : std::ranges::count(branch, input) > 0;
  };
  return node->is<graph::Map>() && node->shape == branch.front()->shape && node->scope == branch.front()->scope &&
         std::ranges::all_of(node->inputs, fits);
}

Branch branch_from(Value conv, graph::Readers& readers) {
  constexpr size_t kMostNodes = 16;
  Branch branch{conv};
  size_t closed = 1;
  graph::Readers::Walk walk(readers);
  while (!readers.is_kept(branch.back()) && branch.size() < kMostNodes) {
    const Value next = walk.after(branch.back());
    if (!continues(branch, next)) break;
    branch.push_back(next);
    if (walk.is_closed()) closed = branch.size();
  }
  branch.resize(closed);
  return branch;
}

ptrdiff_t position_in(const Branch& branch, Value node) { return std::ranges::find(branch, node) - branch.begin(); }

bool have_one_window(Value a, Value b) {
  return std::ranges::equal(a->as<graph::Conv>()->windows[0], b->as<graph::Conv>()->windows[0],
                            [](const graph::WindowAxis& x, const graph::WindowAxis& y) {
                              return std::tie(x.size, x.stride, x.dilation, x.pad_before, x.pad_after) ==
                                     std::tie(y.size, y.stride, y.dilation, y.pad_before, y.pad_after);
                            });
}

// Whether they differ only in their filters and their constants for each channel.
bool are_alike(const Branch& a, const Branch& b) {
  if (a.size() != b.size() || a[0]->scope != b[0]->scope || a[0]->type != b[0]->type ||
      a[0]->inputs[1]->type != b[0]->inputs[1]->type || !have_one_window(a[0], b[0])) {
    return false;
  }
  const auto same_input = [&](Value x, Value y) {
    if (!x->constant || !y->constant) return position_in(a, x) == position_in(b, y);
    return is_scalar(x) || is_scalar(y) ? x == y : x->type == y->type;
  };
  return std::equal(a.begin() + 1, a.end(), b.begin() + 1, [&](Value x, Value y) {
    return x->as<graph::Map>()->function == y->as<graph::Map>()->function && x->type == y->type &&
           std::ranges::equal(x->inputs, y->inputs, same_input);
  });
}

Value merge(const std::vector<Branch>& branches, Value image) {
  graph::Graph& graph = *image->graph;
  const Branch& first = branches.front();
  const auto joined = [&](size_t node, size_t input, int axis) {
    std::vector<Value> parts;
    parts.reserve(branches.size());
    for (const Branch& branch : branches) parts.push_back(branch[node]->inputs[input]);
    return graph::concat(parts, axis);
  };
  Shape shape = first.front()->shape;
  for (const Branch& branch : std::span(branches).subspan(1)) shape[1] += branch.front()->shape[1];

  Branch merged;
  for (size_t i = 0; i < first.size(); ++i) {
    graph.current_origins.clear();
    for (const Branch& branch : branches)
      std::ranges::copy(branch[i]->origins, std::back_inserter(graph.current_origins));
    std::vector<Value> inputs = i == 0 ? std::vector{image, joined(0, 1, 0)} : first[i]->inputs;
    for (size_t j = 0; i > 0 && j < inputs.size(); ++j) {
      if (!inputs[j]->constant) {
        inputs[j] = merged[position_in(first, inputs[j])];
      } else if (!is_scalar(inputs[j])) {
        inputs[j] = joined(i, j, 1);
      }
    }
    merged.push_back(graph.add(first[i]->op, std::move(inputs), first[i]->type, shape));
  }
  return merged.back();
}

// Those whose result only convolutions read, as their image. A sum after one would have been its epilogue, and a Concat
// would have had it written in place.
std::vector<Branch> find_branches(const graph::Graph& graph) {
  graph::Readers readers(graph);
  std::unordered_set<Value> read_otherwise;
  for (const Value node : readers.nodes()) {
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (!node->is<graph::Conv>() || i % 2 != 0) read_otherwise.insert(node->inputs[i]);
    }
  }
  std::vector<Branch> branches;
  for (const Value node : readers.nodes()) {
    const auto* conv = node->as<graph::Conv>();
    if (conv == nullptr || conv->groups != 1 || conv->windows.size() != 1) continue;
    if (node->constant || !node->inputs[1]->constant) continue;
    Branch branch = branch_from(node, readers);
    const Value result = branch.back();
    if (!readers.is_kept(result) && !read_otherwise.contains(result) && keeps_parts_aligned(result, 1)) {
      branches.push_back(std::move(branch));
    }
  }
  return branches;
}

SideBySide side_by_side(const std::vector<Branch>& branches) {
  SideBySide result{.source = branches[0][0]->inputs[0], .axis = 1, .merge = std::bind_front(merge, branches)};
  for (const Branch& branch : branches) result.parts.push_back(branch.back());
  return result;
}

}  // namespace

void merge_sibling_convolutions(graph::Graph& graph, const Precisions& precisions) {
  using Siblings = std::vector<Branch>;
  std::unordered_map<Value, std::vector<Siblings>> by_image;
  for (Branch& branch : find_branches(graph)) {
    const Value conv = branch.front();
    std::vector<Siblings>& of_image = by_image[conv->inputs[0]];
    const auto alike = std::ranges::find_if(of_image, [&](const Siblings& others) {
      return are_alike(others[0], branch) &&
             layer_precision(others[0][0], precisions) == layer_precision(conv, precisions);
    });
    (alike != of_image.end() ? *alike : of_image.emplace_back()).push_back(std::move(branch));
  }

  // The groups' order does not matter: each is merged where its first part is in the graph.
  std::vector<SideBySide> groups;
  for (const auto& [image, of_image] : by_image) {
    for (const Siblings& siblings : of_image) {
      if (siblings.size() > 1) groups.push_back(side_by_side(siblings));
    }
  }
  replace_by_slices(graph, groups);
}

}  // namespace trivet::passes
