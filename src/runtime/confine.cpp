#include "runtime/confine.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "loop/index_ranges.h"
#include "runtime/arena.h"

namespace trivet::runtime {
namespace {

using loop::Op;
using Reach = loop::IndexRanges::Reach;

// So that an offset in bytes, and the difference of two bounds, fit 64 bits.
constexpr int64_t kLargestPosition = int64_t{1} << 56, kLargestBound = int64_t{1} << 61;

class Confiner {
 public:
  Confiner(const plan::LoopCall& call, std::span<const plan::Buffer> buffers, std::span<const int64_t> symbols)
      : call_(call),
        buffers_(buffers),
        symbols_(symbols),
        extents_(evaluate(call.program.extents, symbols)),
        ranges_(symbols, extents_) {}

  std::optional<plan::LoopCall> run() && {
    const loop::Program& program = call_.program;
    const auto is_empty = [](int64_t extent) { return extent <= 0; };
    if (std::ranges::any_of(std::span(extents_).first(program.rank), is_empty)) return std::nullopt;
    loop::ValueId idle_loop = -1;  // The outermost one round this node that has no turns
    for (loop::ValueId id = 0; id < std::ssize(program.nodes); ++id) {
      const loop::Node& node = program.nodes[id];
      if (idle_loop >= 0 && (node.op != Op::Reduce || node.args[1] != idle_loop)) continue;
      idle_loop = node.op == Op::Loop && is_empty(extents_[node.integer]) ? id : -1;
      confine_node(id);
    }
    for (size_t i = 0; i < program.stores.size(); ++i) confine_store(i);
    return std::move(changed_);
  }

 private:
  int64_t elements_of(int64_t operand) const {
    const plan::Buffer& buffer = buffers_[call_.operands[operand]];
    return static_cast<int64_t>(bytes_at(buffer, symbols_)) / size_of(buffer.type);
  }

  loop::Program& changed_program() {
    if (!changed_) changed_ = call_;
    return changed_->program;
  }

  void confine_node(loop::ValueId id) {
    const loop::Node& node = call_.program.nodes[id];
    ranges_.check_magnitude(node.index, node.op == Op::Load ? kLargestPosition : INT64_MAX);
    for (const loop::Bound& bound : node.bounds) {
      ranges_.check_magnitude(bound.index, kLargestBound);
      ranges_.check_magnitude(bound.extent, kLargestBound);
    }
    if (node.op != Op::Load) return;
    // Even one that is surely outside may be right: a gather from an empty tensor fails in a later check of its data.
    const int64_t elements = elements_of(node.integer);
    if (ranges_.reach(node.index, node.bounds, elements) == Reach::Inside) return;
    changed_program().nodes[id].bounds.push_back({node.index, elements});
  }

  void confine_store(size_t position) {
    const loop::Store& store = call_.program.stores[position];
    ranges_.check_magnitude(store.index, kLargestPosition);
    const int64_t elements = elements_of(store.operand);
    const Reach reach = ranges_.reach(store.index, {}, elements);
    if (reach == Reach::Inside) return;
    if (reach == Reach::Outside || elements == 0) {
      fail("a loop program stores outside buffer {}; build the engine again", call_.operands[store.operand]);
    }
    changed_program().stores[position].index = min(max(ranges_.bound(store.index), 0), elements - 1);
  }

  const plan::LoopCall& call_;
  std::span<const plan::Buffer> buffers_;
  std::span<const int64_t> symbols_;
  Dims extents_;
  loop::IndexRanges ranges_;
  std::optional<plan::LoopCall> changed_;
};

}  // namespace

std::optional<plan::LoopCall> confined(const plan::LoopCall& call, std::span<const plan::Buffer> buffers,
                                       std::span<const int64_t> symbols) {
  return Confiner(call, buffers, symbols).run();
}

}  // namespace trivet::runtime
