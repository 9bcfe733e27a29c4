#include "loop/interpreter.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "loop/block_code.h"

namespace trivet::loop {
namespace {

using Kind = Instruction::Kind;

// In the units of BlockCode::block_cost: less is not worth handing to another thread.
constexpr double kTaskCost = 5'000;
constexpr int kTasksPerThread = 8;

alignas(64) constexpr std::byte kZeros[kMostLanes * sizeof(int64_t)] = {};

struct LaneRange {
  int begin = 0, end = 0;
};

// One thread's registers and loop counters.
class alignas(128) Machine {
 public:
  Machine(const BlockCode& code, size_t variables)
      : code_(code.instructions),
        lines_per_register_((code.widest + 7) / 8),
        storage_(code_.size() * lines_per_register_),
        // The spare elements keep different threads' counters out of one cache line.
        values_(code_.size() + 16),
        variables_(variables + 16) {
    for (size_t reg = 0; reg < code_.size(); ++reg) {
      const Instruction& instruction = code_[reg];
      values_[reg] = own<void>(reg);
      if (instruction.kind != Kind::Constant) continue;
      if (instruction.lane_bytes == 1) {
        std::memset(own<void>(reg), static_cast<uint8_t>(instruction.integer), code.widest);
      } else {
        fill_lanes(own<void>(reg), instruction.type, instruction.real, instruction.integer, code.widest);
      }
    }
  }

  int64_t& variable(int id) { return variables_[id]; }

  void run_block(std::byte* const* operands, int block_lanes) {
    int lanes = block_lanes;
    const size_t size = code_.size();
    for (size_t reg = 0; reg < size; ++reg) {
      const Instruction& op = code_[reg];
      const int count = op.varying ? lanes : 1;
      switch (op.kind) {
        case Kind::Constant: break;
        case Kind::Apply:
          op.function(own<void>(reg), values_[op.args[0]], values_[op.args[1]], values_[op.args[2]], count);
          break;
        case Kind::Reinterpret: reinterpret(op, own<void>(reg), count); break;
        case Kind::Choose: values_[reg] = values_[op.args[integers(op.args[0])[0] != 0 ? 1 : 2]]; break;
        case Kind::Splice: values_[reg] = splice(op, own<std::byte>(reg), count); break;
        case Kind::Index: evaluate(op.position, own<int64_t>(reg), count); break;
        case Kind::InBounds: test_bounds(op, own<int64_t>(reg), count); break;
        case Kind::Load: values_[reg] = load(op, operands[op.operand], own<std::byte>(reg), count); break;
        case Kind::Store: store(op, operands[op.operand], own<int64_t>(reg), count); break;
        case Kind::Begin:
          op.fold.start(own<void>(reg), op.own_lanes > 0 ? op.own_lanes : count);
          variables_[op.variable] = 0;
          if (op.own_lanes > 0) {
            lanes_outside_ = lanes;
            lanes = op.own_lanes;
          } else if (op.extent == 0) {
            op.fold.finish(own<void>(op.partner), own<void>(reg), count);
            reg = op.partner;
          }
          break;
        case Kind::End:
          if (end_turn(op, own<void>(reg), lanes)) reg = op.partner;
          break;
      }
    }
  }

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };

  template <class T>
  T* own(size_t reg) {
    return reinterpret_cast<T*>(&storage_[reg * lines_per_register_]);
  }
  const int64_t* integers(int reg) const { return static_cast<const int64_t*>(values_[reg]); }

  // Without its varying registers.
  int64_t at_first_lane(const Position& position) const {
    int64_t sum = position.constant;
    for (const auto& [id, by] : position.variables) sum += variables_[id] * by;
    for (const auto& [reg, by] : position.uniform_registers) sum += integers(reg)[0] * by;
    return sum;
  }

  void evaluate(const Position& position, int64_t* lanes, int count) const {
    const int64_t first = at_first_lane(position);
    const int64_t stride = position.stride;
    std::span<const Position::Scaled> registers = position.varying_registers;
    if (registers.empty()) {
      for (int i = 0; i < count; ++i) lanes[i] = first + i * stride;
      return;
    }
    // A gather usually has just one, and then takes one pass.
    const int64_t* leading = integers(registers[0].id);
    const int64_t scale = registers[0].by;
    for (int i = 0; i < count; ++i) lanes[i] = first + i * stride + leading[i] * scale;
    for (const auto [reg, by] : registers.subspan(1)) {
      const int64_t* terms = integers(reg);
      for (int i = 0; i < count; ++i) lanes[i] += terms[i] * by;
    }
  }

  // The lanes where conditions without varying registers hold.
  LaneRange range_of(const std::vector<Position>& conditions, int count) const {
    int64_t begin = 0;
    int64_t end = count;
    for (const Position& condition : conditions) {
      const int64_t first = at_first_lane(condition);
      const int64_t last = first + (count - 1) * condition.stride;
      if (first < 0 && last < 0) return {};
      if (first < 0) begin = std::max(begin, (-first - 1) / condition.stride + 1);
      if (last < 0) end = std::min(end, first / -condition.stride + 1);
    }
    return begin < end ? LaneRange{static_cast<int>(begin), static_cast<int>(end)} : LaneRange{};
  }

  void test_bounds(const Instruction& op, int64_t* holds, int count) const {
    if (!op.irregular) {
      const auto [begin, end] = range_of(op.conditions, count);
      for (int i = 0; i < count; ++i) holds[i] = i >= begin && i < end ? 1 : 0;
      return;
    }
    std::fill_n(holds, count, 1);
    int64_t margins[kMostLanes];
    for (const Position& condition : op.conditions) {
      evaluate(condition, margins, count);
      for (int i = 0; i < count; ++i) holds[i] = margins[i] < 0 ? 0 : holds[i];
    }
  }

  void reinterpret(const Instruction& op, void* lanes, int count) const {
    std::byte elements[kMostLanes * sizeof(int64_t)];
    op.store(elements, 1, values_[op.args[0]], count);
    op.load(lanes, elements, 1, count);
  }

  const void* gather(const Instruction& op, const std::byte* operand, std::byte* lanes, int count) const {
    int64_t indices[kMostLanes];
    int64_t margins[kMostLanes];
    evaluate(op.position, indices, count);
    for (const Position& condition : op.conditions) {
      evaluate(condition, margins, count);
      for (int i = 0; i < count; ++i) indices[i] |= margins[i] >> 63;
    }
    op.gather(lanes, operand, indices, count);
    return lanes;
  }

  const void* splice(const Instruction& op, std::byte* lanes, int count) const {
    const auto [begin, end] = range_of(op.conditions, count);
    const auto* inside = static_cast<const std::byte*>(values_[op.args[0]]);
    const auto* outside = static_cast<const std::byte*>(values_[op.args[1]]);
    if (begin == end) return outside;
    if (end - begin == count) return inside;
    const size_t bytes = op.lane_bytes;
    std::memcpy(lanes, outside, begin * bytes);
    std::memcpy(lanes + begin * bytes, inside + begin * bytes, (end - begin) * bytes);
    std::memcpy(lanes + end * bytes, outside + end * bytes, (count - end) * bytes);
    return lanes;
  }

  // Returns the values: in the operand itself if it holds them as a register would, else in `lanes`.
  const void* load(const Instruction& op, const std::byte* operand, std::byte* lanes, int count) const {
    const size_t bytes = op.lane_bytes;
    if (op.irregular) return gather(op, operand, lanes, count);
    const auto [begin, end] = range_of(op.conditions, count);
    if (begin == end) return kZeros;
    if (end - begin < count) std::memset(lanes, 0, count * bytes);
    const int64_t stride = op.position.stride;
    const std::byte* first = operand + (at_first_lane(op.position) + begin * stride) * op.element_bytes;
    const bool dense = op.element_bytes == bytes && end - begin == count && (stride == 1 || count == 1);
    if (dense && (reinterpret_cast<uintptr_t>(first) & (bytes - 1)) == 0) return first;
    op.load(lanes + begin * bytes, first, stride, end - begin);
    return lanes;
  }

  void store(const Instruction& op, std::byte* operand, int64_t* indices, int count) const {
    const auto* lanes = static_cast<const std::byte*>(values_[op.args[0]]);
    if (!op.irregular) {
      op.store(operand + at_first_lane(op.position) * op.element_bytes, op.position.stride, lanes, count);
      return;
    }
    const size_t bytes = op.lane_bytes;
    evaluate(op.position, indices, count);
    for (int i = 0; i < count; ++i) op.store(operand + indices[i] * op.element_bytes, 0, lanes + i * bytes, 1);
  }

  // Returns whether the loop has another turn.
  bool end_turn(const Instruction& op, void* result, int& lanes) {
    void* totals = own<void>(op.partner);
    int64_t& counter = variables_[op.variable];
    if (op.own_lanes == 0) {
      const int count = op.varying ? lanes : 1;
      op.fold.step(totals, values_[op.args[0]], count);
      if (++counter < op.extent) return true;
      op.fold.finish(result, totals, count);
      return false;
    }
    op.fold.step(totals, values_[op.args[0]], lanes);
    counter += lanes;
    lanes = static_cast<int>(std::min<int64_t>(op.own_lanes, op.extent - counter));
    if (lanes > 0) return true;
    op.fold.collapse(totals, op.own_lanes);
    op.fold.finish(result, totals, 1);
    lanes = lanes_outside_;
    return false;
  }

  std::span<const Instruction> code_;
  size_t lines_per_register_;
  std::vector<Line> storage_;
  std::vector<const void*> values_;  // Where each register's lanes are: its storage, another's, or an operand
  std::vector<int64_t> variables_;
  int lanes_outside_ = 1;  // The loop with lanes of its own. Those never nest.
};

}  // namespace

struct Interpreter::State {
  // An outer variable, counted in blocks.
  struct Axis {
    int variable;
    int64_t extent, step, steps;
  };

  ThreadPool* pool = nullptr;
  size_t operand_count = 0;
  BlockCode code;
  std::vector<Axis> axes;  // Innermost first
  int64_t lane_extent = 1;
  int64_t blocks = 1, blocks_per_task = 1, tasks = 0;
  std::vector<Machine> machines;

  void run_task(int64_t task, Machine& machine, std::byte* const* operands) const {
    const int64_t first = task * blocks_per_task;
    int64_t rest = first;
    for (const Axis& axis : axes) {
      machine.variable(axis.variable) = rest % axis.steps * axis.step;
      rest /= axis.steps;
    }
    for (int64_t left = std::min(blocks_per_task, blocks - first); left > 0; --left) {
      const int64_t ahead = code.lane_variable < 0 ? 1 : lane_extent - machine.variable(code.lane_variable);
      machine.run_block(operands, static_cast<int>(std::min<int64_t>(code.lanes, ahead)));
      for (const Axis& axis : axes) {
        int64_t& value = machine.variable(axis.variable);
        value += axis.step;
        if (value < axis.extent) break;
        value = 0;
      }
    }
  }
};

Interpreter::Interpreter(const Program& program, std::span<const int64_t> symbols, ThreadPool& pool, Isa isa)
    : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.pool = &pool;
  state.operand_count = program.operands.size();
  const Nest nest = make_nest(program, symbols);
  if (nest.stores.empty()) return;
  state.code = compile(nest, isa);

  for (auto variable = nest.outer.rbegin(); variable != nest.outer.rend(); ++variable) {
    const int64_t extent = nest.extents[*variable];
    const int64_t step = *variable == state.code.lane_variable ? state.code.lanes : 1;
    state.axes.push_back({*variable, extent, step, (extent - 1) / step + 1});
    state.blocks = (Dim(state.blocks) * state.axes.back().steps).value();
  }
  if (state.code.lane_variable >= 0) state.lane_extent = nest.extents[state.code.lane_variable];

  const double worthwhile = static_cast<double>(state.blocks) * state.code.block_cost / kTaskCost;
  const auto tasks = static_cast<int64_t>(std::clamp<double>(worthwhile, 1, pool.threads() * kTasksPerThread));
  state.blocks_per_task = (state.blocks - 1) / tasks + 1;
  state.tasks = (state.blocks - 1) / state.blocks_per_task + 1;

  const int machines = state.tasks == 1 ? 1 : pool.threads();
  state.machines.reserve(machines);
  for (int i = 0; i < machines; ++i) state.machines.emplace_back(state.code, nest.extents.size());
}

Interpreter::Interpreter(Interpreter&&) noexcept = default;
Interpreter::~Interpreter() = default;

void Interpreter::run(std::span<std::byte* const> operands) {
  State& state = *state_;
  if (operands.size() != state.operand_count) {
    fail("a loop program with {} operands was given {}", state.operand_count, operands.size());
  }
  if (state.tasks == 1) {
    state.run_task(0, state.machines[0], operands.data());
    return;
  }
  state.pool->parallel_for(state.tasks, [&state, pointers = operands.data()](int64_t task, int thread) {
    state.run_task(task, state.machines[thread], pointers);
  });
}

}  // namespace trivet::loop
