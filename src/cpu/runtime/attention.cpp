// A task has some queries of the heads that share their keys, and walks over those a block at a time. It keeps each
// query's largest score, the sum of its weights and its weighted values, so only a few rows of scores exist at once.
#include "cpu/runtime/attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/dtype.h"
#include "cpu/runtime/formula.h"
#include "cpu/runtime/problem.h"
#include "cpu/runtime/score.h"
#include "cpu/runtime/strided_copy.h"

namespace trivet::cpu {
namespace {

constexpr int kResult = 0, kQueries = 1, kKeys = 2, kValues = 3, kFirstScoreOperand = 4;

constexpr int64_t kBlockKeys = 256;
// Rows a power of two apart would share a few of the cache's sets.
constexpr int64_t kScorePitch = kBlockKeys + kPanel;
// So many rows of scores, and one strip of packed keys or values, fit the first-level cache.
constexpr int64_t kBandRows = 4 * kTileRows;
// A task packs each block of keys once, so it wants many rows.
constexpr int64_t kMostTaskRows = 32 * kBandRows;

using Sizes = AttentionSizes<int64_t>;

// Where one row's work lies.
struct Place {
  int64_t batch, head, query;
};

Matrix matrix_at(const float* first, int64_t pitch, int64_t step) {
  return {reinterpret_cast<std::byte*>(const_cast<float*>(first)), pitch, step};
}

class AttentionStep final : public Step {
 public:
  AttentionStep(Sizes sizes, std::vector<Problem::Operand> operands, loop::Program score, DType type,
                Processor& processor)
      : sizes_(std::move(sizes)),
        operands_(std::move(operands)),
        score_(std::move(score)),
        type_(type),
        processor_(processor),
        store_(loop::store_function(type, processor.isa)),
        padded_features_(divide_up(sizes_.features, kPanel) * kPanel),
        rows_(sizes_.heads / sizes_.key_heads * sizes_.queries),
        formula_(compile_score()),
        data_(operands_.size()) {
    const int threads = processor.pool.threads();
    const int64_t groups = std::max<int64_t>(sizes_.batch * sizes_.key_heads, 1);
    const int64_t parts_for_threads =
        threads == 1 ? 1 : std::min(divide_up(4L * threads, groups), divide_up(rows_, 2 * kBandRows));
    parts_ = std::max(divide_up(rows_, kMostTaskRows), parts_for_threads);
    for (int thread = 0; thread < threads && !formula_; ++thread) {
      workers_.push_back(
          {Score(score_, kBlockKeys, processor.isa), std::vector<Score::Run>(operands_.size() - kFirstScoreOperand)});
    }
  }

  WorkspaceSize workspace_size() const override {
    Carver carver(nullptr);
    carve(carver);
    return {.per_thread = carver.used()};
  }

  void run(std::span<std::byte* const> buffers, const Workspace& workspace) override {
    for (size_t i = 0; i < operands_.size(); ++i) data_[i] = buffers[operands_[i].buffer] + operands_[i].byte_offset;
    processor_.pool.parallel_for(sizes_.batch * sizes_.key_heads * parts_,
                                 [this, &workspace](int64_t task, int thread) {
                                   Carver carver(workspace.of_thread(thread));
                                   run_task(task, carve(carver), thread);
                                 });
  }

 private:
  struct Worker {
    Score score;
    std::vector<Score::Run> runs;
  };
  struct Scratch {
    float *keys, *values;  // One block of each, as the filters of products
    float *scores, *sums;
    SoftmaxRow* softmax;
    Place* places;
    const float** queries;
  };

  std::optional<Formula> compile_score() const {
    const auto lies_in_rows = [](const std::array<int64_t, 4>& strides) { return strides[3] == 0 || strides[3] == 1; };
    if (!std::ranges::all_of(sizes_.strides, lies_in_rows)) return std::nullopt;
    return Formula::compile(score_.nodes, score_.stores[0].value, DType::Float32);
  }

  Scratch carve(Carver& carver) const {
    const int64_t rows = std::min(rows_, kMostTaskRows);
    return {carver.take<float>(kBlockKeys * sizes_.depth),
            carver.take<float>(kBlockKeys * padded_features_),
            carver.take<float>(kBandRows * kScorePitch),
            carver.take<float>(rows * padded_features_),
            carver.take<SoftmaxRow>(rows),
            carver.take<Place>(rows),
            carver.take<const float*>(rows)};
  }

  int64_t offset_of(int operand, const Place& place) const {
    const std::array<int64_t, 4>& strides = sizes_.strides[operand];
    return place.batch * strides[0] + place.head * strides[1] + place.query * strides[2];
  }
  const float* row_of(int operand, const Place& place) const {
    return reinterpret_cast<const float*>(data_[operand]) + offset_of(operand, place);
  }

  void run_task(int64_t task, const Scratch& scratch, int thread) {
    const int64_t batch = task / parts_ / sizes_.key_heads, key_head = task / parts_ % sizes_.key_heads;
    const int64_t first = part_start(rows_, parts_, task % parts_);
    const int64_t rows = part_start(rows_, parts_, task % parts_ + 1) - first;
    Place place{batch, (key_head * rows_ + first) / sizes_.queries, first % sizes_.queries};
    for (int64_t row = 0; row < rows; ++row) {
      scratch.places[row] = place;
      scratch.queries[row] = row_of(kQueries, place);
      scratch.softmax[row] = {-INFINITY, 0};
      if (++place.query == sizes_.queries) place = {batch, place.head + 1, 0};
    }
    std::fill_n(scratch.sums, rows * padded_features_, 0.0F);

    for (int64_t key = 0; key < sizes_.keys; key += kBlockKeys) {
      const int64_t keys = std::min(kBlockKeys, sizes_.keys - key);
      pack_block({batch, key_head, key}, keys, scratch);
      if (!formula_) workers_[thread].score.forget();
      for (int64_t row = 0; row < rows; row += kBandRows) {
        attend(row, std::min(kBandRows, rows - row), key, keys, scratch, thread);
      }
    }
    for (int64_t row = 0; row < rows; ++row)
      finish(scratch.sums + row * padded_features_, scratch.softmax[row], scratch.places[row]);
  }

  // A panel's gaps are zeros: what lay there before might be denormal, and slow.
  void pack_block(const Place& first, int64_t keys, const Scratch& scratch) const {
    const int64_t depth = sizes_.depth, features = sizes_.features;
    if (keys % kPanel != 0) std::fill_n(scratch.keys + keys / kPanel * kPanel * depth, kPanel * depth, 0.0F);
    for (int64_t key = 0; key < keys; key += kPanel) {
      const float* from = row_of(kKeys, {first.batch, first.head, first.query + key});
      copy_into_rows(matrix_at(from, 1, sizes_.strides[kKeys][2]), matrix_at(scratch.keys + key * depth, kPanel, 1),
                     depth, std::min<int64_t>(kPanel, keys - key));
    }
    for (int64_t key = 0; key < keys; ++key) {
      const float* from = row_of(kValues, {first.batch, first.head, first.query + key});
      float* to = scratch.values + key * kPanel;
      int64_t i = 0;
      for (; i + kPanel <= features; i += kPanel) std::memcpy(to + i * keys, from + i, kPanel * sizeof(float));
      if (i < features) std::fill(std::copy(from + i, from + features, to + i * keys), to + i * keys + kPanel, 0.0F);
    }
  }

  // Where an operand of the score has a query's first key of the block.
  std::byte* score_operand(int operand, const Place& place, int64_t key) const {
    const int64_t offset = offset_of(operand, place) + key * sizes_.strides[operand][3];
    return data_[operand] + offset * size_of(score_.operands[operand - kFirstScoreOperand + 1]);
  }

  // One head's rows at a time, which are evenly spaced in every operand.
  void score_by_formula(std::span<const Place> places, int64_t key, int64_t keys, float* scores) const {
    for (int64_t row = 0, count = 0; row < std::ssize(places); row += count) {
      count = std::min(std::ssize(places) - row, sizes_.queries - places[row].query);
      const Matrix own = matrix_at(scores + row * kScorePitch, kScorePitch, 1);
      Formula::Inputs inputs;
      for (size_t i = 0; i < formula_->inputs().size(); ++i) {
        const loop::Node& load = score_.nodes[formula_->inputs()[i]];
        const int operand = kFirstScoreOperand + static_cast<int>(load.integer) - 1;
        inputs[i] = load.integer == 0 ? own
                                      : Matrix{score_operand(operand, places[row], key), sizes_.strides[operand][2],
                                               sizes_.strides[operand][3], storage_of(load.type).value_or(Storage{})};
      }
      formula_->run(processor_.instructions, inputs, own, count, keys);
    }
  }

  void interpret_score(std::span<const Place> places, int64_t key, int64_t keys, float* scores, Worker& worker) const {
    for (const Place& place : places) {
      for (size_t i = 0; i < worker.runs.size(); ++i) {
        const int operand = kFirstScoreOperand + static_cast<int>(i);
        worker.runs[i] = {score_operand(operand, place, key), sizes_.strides[operand][3]};
      }
      std::memmove(scores, worker.score.apply(scores, worker.runs, static_cast<int>(keys)), keys * sizeof(float));
      scores += kScorePitch;
    }
  }

  void attend(int64_t first, int64_t rows, int64_t key, int64_t keys, const Scratch& scratch, int thread) {
    const int64_t padded_keys = divide_up(keys, kPanel) * kPanel;
    multiply({scratch.queries + first, static_cast<size_t>(rows)}, sizes_.depth, scratch.keys, padded_keys,
             {.values = scratch.scores, .pitch = kScorePitch}, false);
    const std::span<const Place> places(scratch.places + first, rows);
    if (formula_) {
      score_by_formula(places, key, keys, scratch.scores);
    } else {
      interpret_score(places, key, keys, scratch.scores, workers_[thread]);
    }
    std::array<const float*, kBandRows> weights{};
    for (int64_t row = 0; row < rows; ++row) {
      float* own = scratch.scores + row * kScorePitch;
      std::fill(own + keys, own + padded_keys, -INFINITY);
      weights[row] = own;
    }
    float* sums = scratch.sums + first * padded_features_;
    processor_.instructions.weigh_scores(
        {scratch.scores, kScorePitch, rows, padded_keys, scratch.softmax + first, sums, padded_features_});
    multiply(std::span(weights).first(rows), keys, scratch.values, padded_features_,
             {.values = sums, .pitch = padded_features_}, true);
  }

  // `columns` fills whole panels.
  void multiply(std::span<const float* const> rows, int64_t depth, const float* panels, int64_t columns,
                const Output& output, bool accumulates) const {
    const InstructionSet& instructions = processor_.instructions;
    const bool is_shallow = !accumulates && std::ssize(rows) >= kShallowRows;
    const int64_t width = int64_t{instructions.lanes} * (is_shallow ? 2 : instructions.tile_vectors);
    const Segment segment{depth, 0};
    Tile tile{.segments = &segment,
              .segment_count = 1,
              .panel_pitch = depth * kPanel,
              .accumulates = accumulates,
              .output = output};
    for (int64_t column = 0; column < columns; column += width) {
      tile.weights = panels + column / kPanel * tile.panel_pitch + column % kPanel;
      tile.ahead = reinterpret_cast<uintptr_t>(tile.weights);
      tile.columns = static_cast<int>(std::min(width, columns - column));
      if (is_shallow) {
        tile.rows = rows.data();
        tile.output.values = output.values + column;
        instructions.shallow[tile.columns / instructions.lanes - 1](tile, std::ssize(rows));
        continue;
      }
      for (int64_t row = 0; row < std::ssize(rows); row += kTileRows) {
        tile.rows = &rows[row];
        tile.output.values = output.values + row * output.pitch + column;
        instructions.product[tile.columns / instructions.lanes - 1]
                            [std::min<int64_t>(kTileRows, std::ssize(rows) - row) - 1](tile);
      }
    }
  }

  void finish(float* sums, const SoftmaxRow& row, const Place& place) const {
    const bool has_no_softmax = row.total == 0 || (sizes_.only_if_masked == 0 && std::isnan(row.total));
    if (sizes_.keys == 0 || (sizes_.zeros_for_nan != 0 && has_no_softmax)) {
      std::fill_n(sums, sizes_.features, 0.0F);
    } else {
      const float scale = 1 / row.total;
      for (int64_t panel = 0; panel < padded_features_; panel += kPanel) {
        for (int i = 0; i < kPanel; ++i) sums[panel + i] *= scale;
      }
    }
    store_(data_[kResult] + offset_of(kResult, place) * size_of(type_), 1, sums, static_cast<int>(sizes_.features));
  }

  Sizes sizes_;
  std::vector<Problem::Operand> operands_;
  loop::Program score_;
  DType type_;  // Of the result
  Processor& processor_;
  loop::StoreFunction store_;
  int64_t padded_features_;
  int64_t rows_;                    // That share their keys
  int64_t parts_ = 1;               // Tasks that share those rows
  std::optional<Formula> formula_;  // Of the score
  std::vector<Worker> workers_;     // If there is none
  std::vector<std::byte*> data_;    // Of each operand, in this run
};

Sizes empty_sizes(const plan::CpuCall& call) { return {.strides = decltype(Sizes::strides)(call.operands.size())}; }

}  // namespace

void check_attention_call(const plan::CpuCall& call) {
  check_well_formed(
      call.operands.size() >= kFirstScoreOperand && call.operands.size() == call.epilogue.operands.size() + 2,
      "it has the wrong number of operands");
  check_well_formed(empty_sizes(call).fields().size() == call.parameters.size(),
                    "it has the wrong number of parameters");
  check_function_of_sum(call.epilogue, DType::Float32);
  check_well_formed(call.epilogue.operands.back() == DType::Float32, "its scores are not FP32");
}

std::unique_ptr<Step> attention_step(const plan::CpuCall& call, std::span<const plan::Buffer> buffers,
                                     std::span<const int64_t> symbols, Processor& processor) {
  Sizes s = empty_sizes(call);
  const std::vector<int64_t*> fields = s.fields();
  for (size_t i = 0; i < fields.size(); ++i) *fields[i] = call.parameters[i].evaluate(symbols);
  check_well_formed(std::min({s.batch, s.queries, s.keys}) >= 0 &&
                        std::min({s.heads, s.key_heads, s.depth, s.features}) > 0 && s.heads % s.key_heads == 0 &&
                        std::max(s.depth, s.features) <= INT32_MAX,
                    "a size is wrong");
  if (element_count(Shape{s.batch, s.heads, s.queries}) == 0) return nullptr;

  const plan::BufferId result = call.operands[kResult].buffer;
  const DType type = result >= 0 && result < std::ssize(buffers) ? buffers[result].type : DType::Float32;
  check_well_formed(widened(type) == DType::Float32 && size_of(type) > 1, "its result has the wrong type");
  std::vector<Access> accesses = {{type, {s.batch, s.heads, s.queries, s.features}},
                                  {DType::Float32, {s.batch, s.heads, s.queries, s.depth}},
                                  {DType::Float32, {s.batch, s.key_heads, s.keys, s.depth}},
                                  {DType::Float32, {s.batch, s.key_heads, s.keys, s.features}}};
  for (size_t i = 1; i + 1 < call.epilogue.operands.size(); ++i) {
    accesses.push_back({call.epilogue.operands[i], {s.batch, s.heads, s.queries, s.keys}});
  }
  for (size_t i = 0; i < accesses.size(); ++i) {
    check_well_formed(i >= kFirstScoreOperand || s.strides[i][3] == 1, "its rows are not contiguous");
    accesses[i].strides.assign(s.strides[i].begin(), s.strides[i].end());
  }
  return std::make_unique<AttentionStep>(std::move(s), locate_operands(call, accesses, buffers, symbols), call.epilogue,
                                         type, processor);
}

}  // namespace trivet::cpu
