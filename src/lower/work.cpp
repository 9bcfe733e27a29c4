#include "lower/work.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "loop/row_reductions.h"
#include "shape/optimum.h"

namespace trivet::lower {
namespace {

Shape times(Shape factors, const Dim& count) {
  factors.emplace_back(count);
  return factors;
}

bool is_arithmetic(const loop::Node& node) {
  return node.op == loop::Op::Reduce || (loop::is_scalar_function(node.op) && !loop::is_conversion(node.op));
}

// A tensor costs the fewer of its elements and the step's accesses to them.
void add_bytes(plan::Work& work, const Shape& tensor, const plan::Count& accesses, DType type,
               std::span<const Symbol> symbols) {
  const std::vector<int64_t> optimum = optimum_of(symbols);
  plan::Count elements{tensor};
  try {
    if (plan::total(accesses, optimum) < plan::total(elements, optimum)) elements = accesses;
  } catch (const Error&) {
    elements = {tensor};  // Guesses need not fit one another.
  }
  for (const Shape& term : elements) work.bytes.push_back(times(term, size_of(type)));
}

// Equal terms become one, so that an engine stores few.
class Tally {
 public:
  void add(const Shape& turns) {
    const auto found = std::ranges::find(terms_, turns, &Term::turns);
    ++(found != terms_.end() ? *found : terms_.emplace_back(Term{turns})).count;
  }

  plan::Count count() const {
    plan::Count count;
    for (const Term& term : terms_) count.push_back(times(term.turns, term.count));
    return count;
  }

 private:
  struct Term {
    Shape turns;
    int64_t count = 0;
  };
  std::vector<Term> terms_;
};

}  // namespace

plan::Work work_of(const plan::LoopCall& call, std::span<const plan::Buffer> buffers, std::span<const Symbol> symbols) {
  const loop::Program& program = call.program;
  Shape turns(program.extents.begin(), program.extents.begin() + program.rank);
  Tally operations;
  std::vector<Tally> accesses(call.operands.size());
  const std::set<loop::ValueId> once_for_a_row = row_reductions(program);
  for (loop::ValueId id = 0; id < std::ssize(program.nodes); ++id) {
    const loop::Node& node = program.nodes[id];
    if (node.op == loop::Op::Loop) turns.push_back(once_for_a_row.contains(id) ? 1 : program.extents[node.integer]);
    if (node.op == loop::Op::Load) accesses[node.integer].add(turns);
    if (is_arithmetic(node)) operations.add(turns);
    if (node.op == loop::Op::Reduce) turns.pop_back();
  }
  for (const loop::Store& store : program.stores) accesses[store.operand].add(turns);

  plan::Work work{.operations = operations.count()};
  for (size_t i = 0; i < accesses.size(); ++i) {
    const plan::Buffer& buffer = buffers[call.operands[i]];
    add_bytes(work, buffer.shape, accesses[i].count(), buffer.type, symbols);
  }
  return work;
}

plan::Work work_of(const Product& product, std::span<const Symbol> symbols) {
  plan::Work work;
  Dim per_result = std::ranges::count_if(product.epilogue.nodes, is_arithmetic);
  for (const Product::Term& term : product.terms) {
    const Shape& filter = term.filter->shape;
    const int64_t taps = term.window[0].size * term.window[1].size;
    per_result += 2 * taps * filter[3];
    Shape read = product.shape;
    read[3] = term.image->shape[3];
    add_bytes(work, term.image->shape, {times(read, taps)}, term.image->type, symbols);
    work.bytes.push_back(times(filter, size_of(term.filter->type)));
  }
  for (const graph::Value operand : product.operands)
    work.bytes.push_back(times(operand->shape, size_of(operand->type)));
  work.bytes.push_back(times(product.shape, size_of(product.type)));
  work.operations = {times(product.shape, per_result)};
  return work;
}

plan::Work work_of(const Attention& attention) {
  constexpr int64_t kSoftmaxOperations = 4;  // A maximum, a difference, an exponential and a sum
  plan::Work work;
  for (const graph::Value input : attention.anchor->inputs)
    work.bytes.push_back(times(input->shape, size_of(input->type)));
  work.bytes.push_back(times(attention.anchor->shape, size_of(attention.type)));
  Shape scores = attention.queries->shape;
  scores[3] = attention.keys->shape[2];
  const int64_t features = attention.keys->shape[3].value() + attention.values->shape[3].value();
  work.operations = {
      times(scores, 2 * features + std::ranges::count_if(attention.score.nodes, is_arithmetic) + kSoftmaxOperations)};
  return work;
}

}  // namespace trivet::lower
