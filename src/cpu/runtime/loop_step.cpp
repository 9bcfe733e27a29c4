#include "cpu/runtime/loop_step.h"

#include <algorithm>
#include <vector>

#include "cpu/runtime/vector_loop.h"
#include "loop/boxes.h"
#include "loop/interpreter.h"

namespace trivet::cpu {
namespace {

constexpr size_t kMostBoxes = 16;
// A smaller program would take longer to split, at each new shape, than it could save.
constexpr double kFewestSplitPoints = 4096;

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

std::unique_ptr<Step> whole_step(const plan::LoopCall& call, std::span<const int64_t> symbols, Processor& processor) {
  if (std::unique_ptr<Step> step = vector_loop_step(call, symbols, processor)) return step;
  return std::make_unique<InterpretedStep>(call, symbols, processor);
}

double count_points(const loop::Program& program, std::span<const int64_t> symbols) {
  double points = 1;
  for (int i = 0; i < program.rank; ++i) points *= static_cast<double>(program.extents[i].evaluate(symbols));
  return points;
}

class BoxedStep final : public Step {
 public:
  BoxedStep(std::vector<loop::Program> boxes, const std::vector<plan::BufferId>& operands, Processor& processor) {
    for (loop::Program& box : boxes) {
      const double points = count_points(box, {});
      steps_.push_back(whole_step({std::move(box), operands}, {}, processor));
      interpreted_excess_ += steps_.back()->is_interpreted() ? points : -points;
    }
  }

  bool is_interpreted() const override { return interpreted_excess_ > 0; }

  WorkspaceSize workspace_size() const override { return largest_workspace(steps_); }

  void run(std::span<std::byte* const> buffers, const Workspace& workspace) override {
    for (const auto& step : steps_) step->run(buffers, workspace);
  }

 private:
  std::vector<std::unique_ptr<Step>> steps_;
  double interpreted_excess_ = 0;  // Of points, over the others
};

}  // namespace

std::unique_ptr<Step> loop_step(const plan::LoopCall& call, std::span<const int64_t> symbols, Processor& processor) {
  if (count_points(call.program, symbols) >= kFewestSplitPoints) {
    std::vector<loop::Program> boxes = loop::split_at_bounds(call.program, symbols, kMostBoxes);
    if (!boxes.empty()) return std::make_unique<BoxedStep>(std::move(boxes), call.operands, processor);
  }
  return whole_step(call, symbols, processor);
}

}  // namespace trivet::cpu
