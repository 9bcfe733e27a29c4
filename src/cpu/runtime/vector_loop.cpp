// A task is a block of the result: some rows by some columns, at one value of the other variables. A program with
// reductions has blocks of one row, and first makes each reduction's total for every column. In one without, FP32
// inputs that do not lie in rows are first copied into some.
#include "cpu/runtime/vector_loop.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/dtype.h"
#include "cpu/runtime/formula.h"
#include "cpu/runtime/problem.h"
#include "cpu/runtime/strided_copy.h"
#include "loop/nest.h"

namespace trivet::cpu {
namespace {

using loop::Op;
using loop::ValueId;

constexpr int64_t kTaskElements = 16 * 1024;
// The terms of a reduction are made this many at a time, summed in FP32, and then added to a total in FP64.
constexpr int64_t kPieceElements = 4096;
constexpr int64_t kMostPieceRows = 64;
constexpr int64_t kMostTotals = 1024;
constexpr int64_t kStagedColumns = 64;
constexpr int kNone = -1;

// An index that is affine in the variables.
struct Walk {
  int operand = kNone;  // Or else the totals of this reduction:
  int reduction = kNone;
  Storage storage = Storage::Float32;
  int64_t start = 0;
  std::vector<int64_t> strides;
  bool is_staged = false;  // Each block of it is copied into rows.

  int64_t stride(int variable) const { return variable == kNone ? 0 : strides[variable]; }
};

struct Part {
  Formula formula;
  std::vector<Walk> inputs;

  bool has_rows_along(int variable) const {
    return std::ranges::all_of(inputs, [&](const Walk& walk) {
      return walk.reduction != kNone || walk.is_staged || walk.stride(variable) == 0 || walk.stride(variable) == 1;
    });
  }
};

struct Result : Part {
  Walk stored;
};

struct Reduction : Part {
  ValueId node;
  Folding folding;
  int variable;
  bool is_along_rows = false;  // Or else it runs down the result's columns.
};

struct Plan {
  std::vector<int64_t> extents;
  int row_variable = kNone, column_variable = kNone;
  std::vector<int> others;  // Innermost first
  std::vector<Result> results;
  std::vector<Reduction> reductions;
  bool stages = false;

  int64_t extent(int variable) const { return variable == kNone ? 1 : extents[variable]; }
};

class Planner {
 public:
  explicit Planner(const loop::Nest& nest) : nest_(nest) { plan_.extents = nest.extents; }

  std::optional<Plan> plan() {
    const auto binds = [](const loop::Node& node) { return node.op == Op::Bind; };
    if (nest_.stores.empty() || std::ranges::any_of(nest_.nodes, binds)) return std::nullopt;
    for (const loop::Store& store : nest_.stores) {
      std::optional<Part> part = part_for(store.value, nest_.operands[store.operand], /*may_reduce=*/true);
      const std::optional<Walk> stored = walk_of(store.operand, store.index);
      if (!part || !stored) return std::nullopt;
      plan_.results.push_back({std::move(*part), *stored});
    }
    return choose_variables() ? std::optional(std::move(plan_)) : std::nullopt;
  }

 private:
  std::optional<Walk> walk_of(int operand, const Dim& index) const {
    const std::optional<Storage> storage = storage_of(nest_.operands[operand]);
    if (!storage) return std::nullopt;
    Walk walk{operand, kNone, *storage, index.constant_term(), std::vector<int64_t>(nest_.extents.size())};
    for (const Term& term : index.terms()) {
      if (term.factors.size() != 1 || term.factors[0]->kind != Atom::Kind::Variable) return std::nullopt;
      walk.strides[term.factors[0]->id] += term.coefficient;
    }
    return walk;
  }

  // NOLINTNEXTLINE(misc-no-recursion): a reduction's terms hold no other.
  std::optional<Part> part_for(ValueId value, DType type, bool may_reduce) {
    std::optional<Formula> formula = Formula::compile(nest_.nodes, value, type);
    if (!formula) return std::nullopt;
    Part part{std::move(*formula)};
    for (const ValueId id : part.formula.inputs()) {
      const loop::Node& node = nest_.nodes[id];
      if (node.op != Op::Load && !may_reduce) return std::nullopt;
      const std::optional<Walk> walk =
          node.op == Op::Load ? walk_of(static_cast<int>(node.integer), node.index) : totals_of(id);
      if (!walk) return std::nullopt;
      part.inputs.push_back(*walk);
    }
    return part;
  }

  // NOLINTNEXTLINE(misc-no-recursion)
  std::optional<Walk> totals_of(ValueId id) {
    const auto known = std::ranges::find(plan_.reductions, id, &Reduction::node);
    const Walk totals{.reduction = static_cast<int>(known - plan_.reductions.begin())};
    if (known != plan_.reductions.end()) return totals;

    const auto function = static_cast<Op>(nest_.nodes[id].integer);
    int variable = kNone;
    ValueId terms = id;
    // Axes that have been joined leave loops of one turn.
    for (; nest_.nodes[terms].op == Op::Reduce && nest_.nodes[terms].integer == nest_.nodes[id].integer;
         terms = nest_.nodes[terms].args[0]) {
      const auto own = static_cast<int>(nest_.nodes[nest_.nodes[terms].args[1]].integer);
      if (nest_.extents[own] == 1) continue;
      if (variable != kNone || nest_.extents[own] == 0) return std::nullopt;
      variable = own;
    }
    std::optional<Part> part = part_for(terms, DType::Float32, /*may_reduce=*/false);
    if (!part || function == Op::Mul || variable == kNone) return std::nullopt;
    const Folding folding = function == Op::Add ? Folding::Add : (function == Op::Min ? Folding::Min : Folding::Max);
    plan_.reductions.push_back({std::move(*part), id, folding, variable});
    return totals;
  }

  bool choose_variables() {
    plan_.others.assign(nest_.outer.rbegin(), nest_.outer.rend());
    const auto take = [&](auto place) {
      const int variable = *place;
      plan_.others.erase(place);
      return variable;
    };
    if (!plan_.others.empty()) plan_.column_variable = take(plan_.others.begin());
    const Walk* strided = plan_.reductions.empty() ? find_strided_input() : nullptr;
    if (!plan_.others.empty() && plan_.reductions.empty()) {
      // That of a strided input's nearest elements, or else the innermost that is worth a block.
      const auto rank = [&](int variable) {
        const int64_t stride = strided != nullptr ? std::abs(strided->stride(variable)) : 0;
        return std::pair(plan_.extents[variable] < kShortestRow, stride == 0 ? INT64_MAX : stride);
      };
      plan_.row_variable = take(std::ranges::min_element(plan_.others, {}, rank));
    }
    if (strided != nullptr && plan_.extent(plan_.row_variable) >= kShortestRow) stage_inputs();

    const int across = plan_.column_variable;
    const int64_t columns = plan_.extent(across);
    for (const Result& result : plan_.results) {
      if (!result.has_rows_along(across) || (across != kNone && result.stored.stride(across) != 1)) return false;
    }
    for (Reduction& reduction : plan_.reductions) {
      const bool may_go_down = reduction.has_rows_along(across),
                 may_go_along = reduction.has_rows_along(reduction.variable);
      reduction.is_along_rows = may_go_along && (!may_go_down || columns < plan_.extent(reduction.variable));
      const int64_t row = reduction.is_along_rows ? plan_.extent(reduction.variable) : columns;
      if ((!may_go_down && !may_go_along) || row < kShortestRow) return false;
    }
    return !plan_.reductions.empty() || columns >= kShortestRow || plan_.row_variable == kNone ||
           (plan_.stages && std::ranges::all_of(plan_.results, [&](const Result& result) {
              return result.formula.is_copy() || is_flat(result.stored);
            }));
  }

  const Walk* find_strided_input() const {
    for (const Result& result : plan_.results) {
      for (const Walk& walk : result.inputs) {
        if (const int64_t step = walk.stride(plan_.column_variable); step != 0 && step != 1) return &walk;
      }
    }
    return nullptr;
  }

  bool is_flat(const Walk& walk) const {
    return walk.stride(plan_.row_variable) == plan_.extent(plan_.column_variable) * walk.stride(plan_.column_variable);
  }

  // A formula joins short rows if all its inputs allow.
  void stage_inputs() {
    plan_.stages = true;
    for (Result& result : plan_.results) {
      const bool joins = plan_.extent(plan_.column_variable) < kPanel && is_flat(result.stored);
      for (Walk& walk : result.inputs) {
        const int64_t step = walk.stride(plan_.column_variable);
        walk.is_staged = walk.storage == Storage::Float32 && ((step != 0 && step != 1) || (joins && !is_flat(walk)));
      }
    }
  }

  // The interpreter would put its lanes across such rows.
  static constexpr int64_t kShortestRow = 4;

  const loop::Nest& nest_;
  Plan plan_;
};

class VectorLoopStep final : public SlicedStep {
 public:
  VectorLoopStep(Plan plan, std::vector<plan::BufferId> buffers, Processor& processor)
      : plan_(std::move(plan)),
        buffers_(std::move(buffers)),
        processor_(processor),
        rows_(plan_.extent(plan_.row_variable)),
        columns_(plan_.extent(plan_.column_variable)),
        operands_(buffers_.size()) {
    int64_t turns = 1;
    for (const Reduction& reduction : plan_.reductions) turns = std::max(turns, plan_.extent(reduction.variable));
    const bool goes_down = !std::ranges::all_of(plan_.reductions, &Reduction::is_along_rows);
    const int64_t widest = plan_.reductions.empty()
                               ? kTaskElements
                               : std::clamp<int64_t>(kTaskElements / turns, goes_down ? 128 : 1, kMostTotals);
    block_columns_ = std::min(columns_, widest >= 64 ? widest / 64 * 64 : widest);
    block_rows_ = std::min(rows_, divide_up(kTaskElements / block_columns_, 8) * 8);
    if (plan_.stages) {
      block_columns_ = std::min(columns_, kStagedColumns);
      block_rows_ = std::min(rows_, kPieceElements / block_columns_ / kStagedColumns * kStagedColumns);
    }
    blocks_ = divide_up(rows_, block_rows_) * divide_up(columns_, block_columns_);
    for (const int variable : plan_.others) blocks_ *= plan_.extents[variable];
    const int64_t block_elements = block_rows_ * block_columns_ * std::min(turns, kTaskElements);
    tasks_ = std::clamp<int64_t>(blocks_ / divide_up(kTaskElements, block_elements), 1, 8L * processor.pool.threads());
    if (blocks_ == 1 && columns_ == 1 && plan_.reductions.size() == 1 && turns > kTaskElements) {
      shared_pieces_.resize(divide_up(turns, kPieceElements));
    }
  }

  WorkspaceSize workspace_size() const override { return {.per_thread = scratch(nullptr).size}; }

  void bind(std::span<std::byte* const> buffers) override {
    for (size_t i = 0; i < buffers_.size(); ++i) operands_[i] = buffers[buffers_[i]];
  }

  void run_slice(int64_t slice, int64_t slices, float* memory) const override {
    const Scratch own = scratch(memory);
    const int64_t end = part_start(blocks_, slices, slice + 1);
    for (int64_t block = part_start(blocks_, slices, slice); block < end; ++block) run_block(block, own);
  }

  void run(std::span<std::byte* const> buffers, const Workspace& workspace) override {
    bind(buffers);
    processor_.pool.parallel_for(std::ssize(shared_pieces_), [this, &workspace](int64_t piece, int thread) {
      const Scratch own = scratch(workspace.of_thread(thread));
      const Reduction& reduction = plan_.reductions[0];
      std::fill_n(own.point, plan_.extents.size(), 0);
      const int64_t turn = own.point[reduction.variable] = piece * kPieceElements;
      fold_piece(reduction, 1, std::min(kPieceElements, plan_.extents[reduction.variable] - turn),
                 &shared_pieces_[piece], own);
    });
    processor_.pool.parallel_for(
        tasks_, [this, &workspace](int64_t task, int thread) { run_slice(task, tasks_, workspace.of_thread(thread)); });
  }

 private:
  struct Scratch {
    int64_t* point;  // Each variable's value at the block's corner
    float* totals;
    float* terms;  // Or a piece for each staged input
    float* piece_totals;
    double* wide_totals;
    size_t size;
  };

  Scratch scratch(float* memory) const {
    Carver carver(memory);
    return {carver.take<int64_t>(plan_.extents.size()),
            carver.take<float>(plan_.reductions.size() * kMostTotals),
            carver.take<float>(kPieceElements * (plan_.stages ? Formula::kMostInputs : 1)),
            carver.take<float>(kMostTotals),
            carver.take<double>(kMostTotals),
            carver.used()};
  }

  Matrix matrix_of(const Walk& walk, int down, int across, const Scratch& scratch) const {
    if (walk.reduction != kNone)
      return {reinterpret_cast<std::byte*>(scratch.totals + walk.reduction * kMostTotals), 0, 1};
    int64_t first = walk.start;
    for (size_t i = 0; i < walk.strides.size(); ++i) first += walk.strides[i] * scratch.point[i];
    Matrix matrix = moved({operands_[walk.operand], 0, 1, walk.storage}, 0, first);
    matrix.pitch = walk.stride(down);
    matrix.step = walk.stride(across);
    return matrix;
  }

  Formula::Inputs inputs_of(const Part& part, int down, int across, const Scratch& scratch) const {
    Formula::Inputs inputs;
    for (size_t i = 0; i < part.inputs.size(); ++i) inputs[i] = matrix_of(part.inputs[i], down, across, scratch);
    return inputs;
  }

  // Folds `turns` terms, from the scratch's point on, for each of `count` columns of the result.
  void fold_piece(const Reduction& reduction, int64_t count, int64_t turns, float* totals,
                  const Scratch& scratch) const {
    const InstructionSet& instructions = processor_.instructions;
    const bool along = reduction.is_along_rows;
    const auto [down, across] = along ? std::pair(plan_.column_variable, reduction.variable)
                                      : std::pair(reduction.variable, plan_.column_variable);
    const int64_t rows = along ? count : turns, columns = along ? turns : count;
    const FoldKernel fold =
        (along ? instructions.fold_rows : instructions.fold_columns)[static_cast<int>(reduction.folding)];
    Formula::Inputs inputs = inputs_of(reduction, down, across, scratch);
    if (reduction.formula.is_copy() && inputs[0].step == 1) {
      return fold(reinterpret_cast<const float*>(inputs[0].first), inputs[0].pitch, rows, columns, totals);
    }
    const int64_t most = kPieceElements / turns;
    for (int64_t done = 0; done < count; done += most) {
      const int64_t now = std::min(most, count - done);
      const int64_t own_rows = along ? now : rows, own_columns = along ? columns : now;
      reduction.formula.run(instructions, inputs, {reinterpret_cast<std::byte*>(scratch.terms), own_columns, 1},
                            own_rows, own_columns);
      fold(scratch.terms, own_columns, own_rows, own_columns, totals + done);
      for (size_t i = 0; i < reduction.inputs.size(); ++i)
        inputs[i] = moved(inputs[i], along ? now : 0, along ? 0 : now);
    }
  }

  void reduce(const Reduction& reduction, int64_t count, float* totals, const Scratch& scratch) const {
    const int64_t turns = plan_.extents[reduction.variable];
    const int64_t piece = reduction.is_along_rows ? kPieceElements : kMostPieceRows;
    int64_t& turn = scratch.point[reduction.variable];
    const auto fold_next = [&](float* to) {
      if (shared_pieces_.empty()) return fold_piece(reduction, count, std::min(piece, turns - turn), to, scratch);
      *to = shared_pieces_[turn / piece];
    };
    fold_next(totals);
    if (turns <= piece) return;
    double* wide = scratch.wide_totals;
    std::copy_n(totals, count, wide);
    for (turn = piece; turn < turns; turn += piece) {
      fold_next(scratch.piece_totals);
      for (int64_t i = 0; i < count; ++i) {
        const double next = scratch.piece_totals[i];
        if (reduction.folding == Folding::Add) {
          wide[i] += next;
        } else if (std::isnan(next) || (reduction.folding == Folding::Min ? next < wide[i] : next > wide[i])) {
          wide[i] = next;
        }
      }
    }
    turn = 0;
    std::transform(wide, wide + count, totals, [](double total) { return static_cast<float>(total); });
  }

  void run_block(int64_t block, const Scratch& scratch) const {
    std::fill_n(scratch.point, plan_.extents.size(), 0);
    // Returns how many of the variable's values the block has.
    const auto place = [&](int variable, int64_t step) {
      const int64_t extent = plan_.extent(variable), steps = divide_up(extent, step), first = block % steps * step;
      block /= steps;
      if (variable != kNone) scratch.point[variable] = first;
      return std::min(step, extent - first);
    };
    const int64_t columns = place(plan_.column_variable, block_columns_);
    const int64_t rows = place(plan_.row_variable, block_rows_);
    for (const int variable : plan_.others) place(variable, 1);

    for (size_t i = 0; i < plan_.reductions.size(); ++i) {
      reduce(plan_.reductions[i], columns, scratch.totals + i * kMostTotals, scratch);
    }
    for (const Result& result : plan_.results) make(result, rows, columns, scratch);
  }

  void make(const Result& result, int64_t rows, int64_t columns, const Scratch& scratch) const {
    Formula::Inputs inputs = inputs_of(result, plan_.row_variable, plan_.column_variable, scratch);
    const Matrix stored = matrix_of(result.stored, plan_.row_variable, plan_.column_variable, scratch);
    for (size_t i = 0; i < result.inputs.size(); ++i) {
      if (!result.inputs[i].is_staged) continue;
      if (result.formula.is_copy() && stored.storage == Storage::Float32) {
        return copy_into_rows(inputs[i], stored, rows, columns);
      }
      const Matrix staged{reinterpret_cast<std::byte*>(scratch.terms + i * kPieceElements), columns, 1};
      copy_into_rows(std::exchange(inputs[i], staged), staged, rows, columns);
    }
    result.formula.run(processor_.instructions, inputs, stored, rows, columns);
  }

  Plan plan_;
  std::vector<plan::BufferId> buffers_;
  Processor& processor_;
  int64_t rows_, columns_;
  int64_t block_rows_ = 1, block_columns_ = 1, blocks_ = 1, tasks_ = 1;
  std::vector<std::byte*> operands_;
  std::vector<float> shared_pieces_;  // If the result is one long reduction: its pieces' totals, from all the threads
};

}  // namespace

std::unique_ptr<SlicedStep> vector_loop_step(const plan::LoopCall& call, std::span<const int64_t> symbols,
                                             Processor& processor) {
  const loop::Nest nest = loop::make_nest(call.program, symbols);
  std::optional<Plan> plan = Planner(nest).plan();
  return plan ? std::make_unique<VectorLoopStep>(std::move(*plan), call.operands, processor) : nullptr;
}

}  // namespace trivet::cpu
