#include "cpu/runtime/loop_step.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/runtime/vector_loop.h"
#include "loop/boxes.h"
#include "loop/interpreter.h"

namespace trivet::cpu {
namespace {

constexpr size_t kMostBoxes = 16;
// A smaller program would take longer to split, at each new shape, than it could save.
constexpr double kFewestSplitPoints = 4096;
constexpr double kSlicePoints = 32 * 1024;

class InterpretedStep final : public Step {
 public:
  InterpretedStep(const plan::LoopCall& call, std::span<const int64_t> symbols, Processor& processor)
      : interpreter_(call.program, symbols, processor.pool, processor.isa),
        buffers_(call.operands),
        operands_(buffers_.size()) {}

  bool is_interpreted() const override { return true; }

  void run(std::span<std::byte* const> buffers, const Workspace& /*workspace*/) override {
    for (size_t i = 0; i < buffers_.size(); ++i) operands_[i] = buffers[buffers_[i]];
    interpreter_.run(operands_);
  }

 private:
  loop::Interpreter interpreter_;
  std::vector<plan::BufferId> buffers_;
  std::vector<std::byte*> operands_;
};

double count_points(const loop::Program& program, std::span<const int64_t> symbols) {
  double points = 1;
  for (int i = 0; i < program.rank; ++i) points *= static_cast<double>(program.extents[i].evaluate(symbols));
  return points;
}

// The boxes take turns by slices, since they may write parts of the same lines of the cache.
class BoxedStep final : public Step {
 public:
  BoxedStep(std::vector<loop::Program> boxes, const std::vector<plan::BufferId>& operands, Processor& processor)
      : pool_(processor.pool) {
    double sliced_points = 0, interpreted_points = 0;
    for (loop::Program& box : boxes) {
      const plan::LoopCall call{std::move(box), operands};
      std::unique_ptr<SlicedStep> step = vector_loop_step(call, {}, processor);
      (step ? sliced_points : interpreted_points) += count_points(call.program, {});
      if (step) {
        per_thread_ = std::max(per_thread_, step->workspace_size().per_thread);
        sliced_.push_back(std::move(step));
      } else {
        interpreted_.push_back(std::make_unique<InterpretedStep>(call, std::span<const int64_t>(), processor));
      }
    }
    slices_ = static_cast<int64_t>(std::ceil(std::min(sliced_points / kSlicePoints, 1e9)));
    is_interpreted_ = interpreted_points > sliced_points;
  }

  bool is_interpreted() const override { return is_interpreted_; }

  WorkspaceSize workspace_size() const override { return {.per_thread = per_thread_}; }

  void run(std::span<std::byte* const> buffers, const Workspace& workspace) override {
    for (const auto& step : sliced_) step->bind(buffers);
    pool_.parallel_for(slices_, [this, &workspace](int64_t slice, int thread) {
      for (const auto& step : sliced_) step->run_slice(slice, slices_, workspace.of_thread(thread));
    });
    for (const auto& step : interpreted_) step->run(buffers, workspace);
  }

 private:
  ThreadPool& pool_;
  std::vector<std::unique_ptr<SlicedStep>> sliced_;
  std::vector<std::unique_ptr<Step>> interpreted_;
  size_t per_thread_ = 0;
  int64_t slices_ = 0;
  bool is_interpreted_ = false;
};

}  // namespace

std::unique_ptr<Step> loop_step(const plan::LoopCall& call, std::span<const int64_t> symbols, Processor& processor) {
  if (count_points(call.program, symbols) >= kFewestSplitPoints) {
    std::vector<loop::Program> boxes = loop::split_at_bounds(call.program, symbols, kMostBoxes);
    if (!boxes.empty()) return std::make_unique<BoxedStep>(std::move(boxes), call.operands, processor);
  }
  if (std::unique_ptr<Step> step = vector_loop_step(call, symbols, processor)) return step;
  return std::make_unique<InterpretedStep>(call, symbols, processor);
}

}  // namespace trivet::cpu
