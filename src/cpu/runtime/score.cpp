#include "cpu/runtime/score.h"

#include <utility>

#include "cpu/runtime/problem.h"

namespace trivet::cpu {

using loop::Op;

Score::Score(const loop::Program& program, int most_keys, Isa isa) : program_(program) {
  for (const loop::Node& node : program.nodes) {
    Register& own = registers_.emplace_back(Register{.lanes = std::vector<int64_t>(most_keys)});
    if (node.op == Op::Constant) {
      loop::fill_lanes(own.lanes.data(), node.type, node.real, node.integer, most_keys);
    } else if (node.op == Op::Load) {
      own.load = loop::load_function(node.type, isa);
    } else {
      own.function = loop::lane_function(node.op, node.type, program.nodes[arguments(node).back()].type, isa);
    }
  }
}

void Score::forget() { is_fresh_ = true; }

float* Score::apply(float* sums, std::span<const Run> operands, int keys) {
  const auto lanes = [&](loop::ValueId id) -> void* {
    if (is_sum(program_.nodes[id])) return sums;
    return registers_[id].lanes.data();
  };
  const bool is_fresh = std::exchange(is_fresh_, false);
  for (size_t id = 0; id < registers_.size(); ++id) {
    const loop::Node& node = program_.nodes[id];
    Register& own = registers_[id];
    own.has_changed = is_fresh || is_sum(node);
    if (own.function != nullptr) {
      std::array<const void*, 3> args{};
      for (int i = 0; i < arity(node.op); ++i) {
        args[i] = lanes(node.args[i]);
        own.has_changed |= registers_[node.args[i]].has_changed;
      }
      if (own.has_changed) own.function(own.lanes.data(), args[0], args[1], args[2], keys);
    } else if (node.op == Op::Load && !is_sum(node)) {
      const Run& run = operands[node.integer - 1];
      own.has_changed |= std::exchange(own.loaded, run.first) != run.first;
      if (own.has_changed) own.load(own.lanes.data(), run.first, run.stride, keys);
    }
  }
  return static_cast<float*>(lanes(program_.stores[0].value));
}

}  // namespace trivet::cpu
