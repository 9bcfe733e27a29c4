#include "ops/einsum.h"

#include <algorithm>
#include <map>
#include <string>

#include "base/dtype.h"
#include "base/error.h"
#include "ops/axes.h"

namespace trivet::ops {
namespace {

// A label is a letter's code. The axes of an ellipsis are -1, -2 and so on from its end, so they sort first.
using Labels = std::vector<int>;

bool contains(const Labels& labels, int label) { return std::ranges::find(labels, label) != labels.end(); }

template <class Test>
Labels those(const Labels& labels, Test test) {
  Labels chosen;
  std::ranges::copy_if(labels, std::back_inserter(chosen), test);
  return chosen;
}

Labels operator+(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

struct Subscripts {
  Labels letters;
  std::optional<size_t> ellipsis;  // How many letters come before it

  explicit Subscripts(std::string_view text) {
    for (size_t i = 0; i < text.size(); ++i) {
      if (text.substr(i).starts_with("...") && !ellipsis) {
        ellipsis = letters.size();
        i += 2;
      } else if ((text[i] >= 'a' && text[i] <= 'z') || (text[i] >= 'A' && text[i] <= 'Z')) {
        letters.push_back(text[i]);
      } else {
        fail(R"(the term "{}" may hold only letters and one "...")", text);
      }
    }
  }

  Labels labels(int ellipsis_axes) const {
    Labels all = letters;
    const Labels unnamed = axis_range(-ellipsis_axes, 0);
    if (ellipsis) all.insert(all.begin() + static_cast<ptrdiff_t>(*ellipsis), unnamed.begin(), unnamed.end());
    return all;
  }
};

struct Factor {
  Value value;
  Labels labels;  // One for each axis

  int axis_of(int label) const { return static_cast<int>(std::ranges::find(labels, label) - labels.begin()); }

  // With an axis for each of `wanted`, which include its own: of size 1 where it has none.
  Value arranged(const Labels& wanted) const {
    std::vector<int> order;
    Shape shape;
    for (const int label : wanted) {
      if (contains(labels, label)) order.push_back(axis_of(label));
      shape.push_back(contains(labels, label) ? value->shape[order.back()] : 1);
    }
    return reshape(permute(value, order), shape);
  }

  // Sums over all but these.
  Factor keeping(const Labels& kept) const {
    std::vector<int> axes;
    for (int axis = 0; axis < value->rank(); ++axis) {
      if (!contains(kept, labels[axis])) axes.push_back(axis);
    }
    return {squeeze(reduce(loop::Op::Add, value, axes), axes), those(labels, [&](int l) { return contains(kept, l); })};
  }
};

// Where a label repeats, only the diagonal is kept.
Factor without_repeats(Factor factor) {
  for (int axis = factor.value->rank() - 1; axis > 0; --axis) {
    const Value x = factor.value;
    const int first = factor.axis_of(factor.labels[axis]);
    if (first == axis) continue;
    x->graph->require_equal(x->shape[first], x->shape[axis],
                            formatted("the axes of {} that are both called {:c} must be equally long",
                                      to_string(x->shape), factor.labels[axis]));
    const Value diagonal = iota(*x->graph, x->shape[first], first, x->rank());
    factor.value = squeeze(gather(x, {first, axis}, {diagonal, diagonal}), {axis});
    factor.labels.erase(factor.labels.begin() + axis);
  }
  return factor;
}

class Contraction {
 public:
  Contraction(std::string_view terms, const std::vector<Value>& operands) : graph_(*operands.front()->graph) {
    if (std::ranges::count(terms, ',') + 1 != std::ssize(operands)) {
      fail("it must have one term for each of the {} inputs", operands.size());
    }
    for (const Value operand : operands) {
      const std::string_view term = terms.substr(0, terms.find(','));
      terms.remove_prefix(std::min(term.size() + 1, terms.size()));
      add_factor(term, operand);
    }
    // From here on a factor has only the labels along which it varies, at their full sizes.
    for (Factor& factor : factors_) {
      const Value aligned = align(factor.value, shape_of(factor.labels));
      factor.labels = those(factor.labels, [&](int label) { return aligned->shape[factor.axis_of(label)] != 1; });
      factor.value = reshape(aligned, shape_of(factor.labels));
    }
  }

  // The ellipsis, and the letters that appear once.
  Labels implicit_output() const {
    Labels output;
    for (const auto& [label, count] : mentions_) {
      if (label < 0 || count == 1) output.push_back(label);
    }
    return output;
  }

  Labels explicit_output(std::string_view term) const {
    Labels output = Subscripts(term).labels(ellipsis_axes_);
    for (const int label : output) {
      if (!sizes_.contains(label)) fail("the output's {:c} is in no input", label);
      if (std::ranges::count(output, label) > 1) fail("the output has {:c} twice", label);
    }
    return output;
  }

  Value result(const Labels& output) {
    std::map<int, int> uses;  // By the output, and by the factors that are left
    for (const int label : output) ++uses[label];
    for (const Factor& factor : factors_) {
      for (const int label : factor.labels) ++uses[label];
    }
    const auto remove = [&](std::vector<Factor>::iterator place) {
      Factor factor = *place;
      factors_.erase(place);
      for (const int label : factor.labels) --uses[label];
      return factor;
    };

    Factor total = remove(factors_.begin());
    while (!factors_.empty()) {
      const auto labels_after = [&](const Factor& next) {
        const Labels added = those(next.labels, [&](int label) { return !contains(total.labels, label); });
        return those(total.labels + added, [&](int l) { return uses[l] > (contains(next.labels, l) ? 1 : 0); });
      };
      // Taking them as written could make an outer product that a later factor undoes.
      const auto next = std::ranges::min_element(factors_, {}, [&](const Factor& f) { return cost(labels_after(f)); });
      const Labels kept = labels_after(*next);
      const Factor other = remove(next);
      total = product(total.keeping(kept + other.labels), other.keeping(kept + total.labels), kept);
    }
    return broadcast(total.keeping(output).arranged(output), shape_of(output));
  }

 private:
  void add_factor(std::string_view term, Value operand) {
    const Subscripts subscripts(term);
    const int unnamed = operand->rank() - static_cast<int>(subscripts.letters.size());
    if (unnamed < 0 || (unnamed > 0 && !subscripts.ellipsis)) {
      fail(R"(the term "{}" does not fit an input of shape {})", term, to_string(operand->shape));
    }
    ellipsis_axes_ = std::max(ellipsis_axes_, unnamed);
    const Labels labels = subscripts.labels(unnamed);
    for (const int label : labels) ++mentions_[label];

    const Factor& factor = factors_.emplace_back(without_repeats({operand, labels}));
    for (const int label : factor.labels) {
      Dim& size = sizes_.try_emplace(label, 1).first->second;
      size = within(label < 0 ? "the ellipsis" : formatted("the axis {:c}", label),
                    [&] { return broadcast_shapes(graph_, {size}, {factor.value->shape[factor.axis_of(label)]})[0]; });
    }
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  double cost(const Labels& labels) const {
    constexpr int64_t kGuessedSize = 128;
    double elements = 1;
    for (const Dim& size : shape_of(labels)) {
      elements *= static_cast<double>(std::clamp(kGuessedSize, size.range().min, size.range().max));
    }
    return elements;
  }

  Factor product(const Factor& a, const Factor& b, const Labels& kept) const {
    const Labels summed = those(a.labels, [&](int label) { return !contains(kept, label); });
    if (summed.empty()) return {multiply(a.arranged(kept), b.arranged(kept)), kept};
    const Labels batch = those(kept, [&](int label) { return contains(a.labels, label) && contains(b.labels, label); });
    const Labels rows = those(a.labels, [&](int label) { return !contains(b.labels, label); });
    const Labels columns = those(b.labels, [&](int label) { return !contains(a.labels, label); });
    const auto matrices = [&](const Factor& factor, const Labels& down, const Labels& across) {
      Shape shape = shape_of(batch);
      shape.insert(shape.end(), {element_count(shape_of(down)), element_count(shape_of(across))});
      return reshape(factor.arranged(batch + down + across), shape);
    };
    const Labels labels = batch + rows + columns;
    const Value product = matmul(matrices(a, rows, summed), matrices(b, summed, columns));
    return {reshape(is_narrow_operand(a.value->type) ? cast(product, a.value->type) : product, shape_of(labels)),
            labels};
  }

  graph::Graph& graph_;
  std::vector<Factor> factors_;
  std::map<int, Dim> sizes_;
  std::map<int, int> mentions_;
  int ellipsis_axes_ = 0;
};

}  // namespace

Value einsum(std::string_view equation, const std::vector<Value>& operands) {
  return within(formatted(R"(the equation "{}")", equation), [&] {
    std::string text(equation);
    std::erase(text, ' ');
    const size_t arrow = text.find("->");
    Contraction contraction(text.substr(0, arrow), operands);
    const Labels output = arrow == std::string::npos ? contraction.implicit_output()
                                                     : contraction.explicit_output(text.substr(arrow + 2));
    return cast(contraction.result(output), operands.front()->type);
  });
}

}  // namespace trivet::ops
