#include "cpu/runtime/chain.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "cpu/runtime/direct.h"
#include "cpu/runtime/windows.h"

namespace trivet::cpu {
namespace {

// For the lines that a thread holds. An image that is smaller than this for each thread stays in cache by itself.
constexpr int64_t kBandFloats = 64 * 1024;
constexpr int64_t kLongestLine = 32 * 1024;
// A thread makes the lines that its first windows share with another's again, so it must have this many for each.
constexpr int64_t kLinesForEachShared = 8;

int64_t line_floats(const Problem& problem) { return problem.width * problem.channels; }

// The lines of the image that so many of the result read.
int64_t lines_read(const Problem& problem, int64_t lines) {
  const Problem::Axis& axis = problem.terms[0].down;
  return (lines - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
}

struct Lines {
  int64_t begin = 0, end = 0;
};

class ChainStep final : public Step {
 public:
  ChainStep(std::span<const ChainMember> members, Processor& processor)
      : pool_(processor.pool), workers_(pool_.threads()) {
    for (const ChainMember& member : members) {
      problems_.push_back(member.problem);
      Problem own = member.problem;
      for (size_t i = 0; i < own.operands.size(); ++i) own.operands[i] = {static_cast<plan::BufferId>(i), 0};
      for (std::vector<Stage>& stages : workers_) {
        stages.push_back({suits_window_step(own) ? window_step(own, *member.epilogue, processor)
                                                 : direct_lines(own, *member.epilogue, processor),
                          std::vector<std::byte*>(own.operands.size())});
      }
    }
    while (band_lines_ < problems_.back().height && band_starts(band_lines_ + 1).back() <= kBandFloats) ++band_lines_;
    band_starts_ = band_starts(band_lines_);
    const Problem& last = problems_.back();
    lines_ = last.batch * last.height;
    tasks_ = std::min(lines_, pool_.threads() * std::clamp<int64_t>(last.batch / pool_.threads(), 1, 4));
  }

  WorkspaceSize workspace_size() const override {
    size_t most = 0;
    for (const Stage& stage : workers_[0]) most = std::max(most, stage.step->workspace_size().per_thread);
    return {.per_thread = band_starts_.back() + most};
  }

  void run(std::span<std::byte* const> buffers, const Workspace& workspace) override {
    buffers_ = buffers;
    pool_.parallel_for(tasks_, [this, &workspace](int64_t task, int thread) {
      run_task(task, workers_[thread], workspace.of_thread(thread));
    });
  }

 private:
  // Each thread has its own steps, since each sees the images between them at other addresses.
  struct Stage {
    std::unique_ptr<LineStep> step;
    std::vector<std::byte*> operands;
    Lines held;  // Of its result
  };

  // Where each member's lines lie in a thread's memory, and then where they end.
  std::vector<int64_t> band_starts(int64_t lines) const {
    std::vector<int64_t> starts(problems_.size());
    for (size_t i = problems_.size() - 1; i > 0; --i) {
      lines = std::min(lines_read(problems_[i], lines), problems_[i - 1].height);
      starts[i] = divide_up(lines * line_floats(problems_[i - 1]), kPanel) * kPanel;
    }
    for (size_t i = 1; i < starts.size(); ++i) starts[i] += starts[i - 1];
    return starts;
  }

  void run_task(int64_t task, std::vector<Stage>& stages, float* memory) const {
    for (size_t i = 0; i < stages.size(); ++i) {
      for (int j = 0; j < std::ssize(stages[i].operands); ++j)
        stages[i].operands[j] = problems_[i].address(j, buffers_);
    }
    const int64_t height = problems_.back().height;
    const int64_t end = part_start(lines_, tasks_, task + 1);
    for (int64_t line = part_start(lines_, tasks_, task); line < end;) {
      const int64_t image = line / height, last = std::min(height, end - image * height);
      for (Stage& stage : stages) stage.held = {};
      for (int64_t y = line % height; y < last; y += band_lines_) {
        make(stages, stages.size() - 1, image, {y, std::min(last, y + band_lines_)}, memory);
      }
      line = image * height + last;
    }
  }

  // What the first member will read for the next band. It has too little to do to hide that itself.
  Upcoming next_lines(const Stage& first, int64_t image) const {
    const Problem& problem = problems_[0];
    const Problem::Axis& axis = problem.terms[0].down;
    const int64_t offset =
        image * problem.terms[0].image_pitch + (lines_read(problem, first.held.end) - axis.pad_before) * axis.pitch;
    return {reinterpret_cast<uintptr_t>(first.operands[problem.first_image_operand()]) + offset * sizeof(float),
            (first.held.end - first.held.begin) * axis.stride * axis.pitch * int64_t{sizeof(float)}};
  }

  // NOLINTNEXTLINE(misc-no-recursion): once for each member
  void make(std::vector<Stage>& stages, size_t index, int64_t image, Lines lines, float* memory) const {
    if (lines.begin >= lines.end) return;
    const Problem& problem = problems_[index];
    std::optional<Upcoming> upcoming;
    if (index > 0) {
      const Problem& source = problems_[index - 1];
      Stage& before = stages[index - 1];
      const int64_t top = lines.begin * problem.terms[0].down.stride - problem.terms[0].down.pad_before;
      const Lines needed{std::clamp<int64_t>(top, 0, source.height),
                         std::clamp<int64_t>(top + lines_read(problem, lines.end - lines.begin), 0, source.height)};
      float* band = memory + band_starts_[index - 1];
      const int64_t floats = line_floats(source), kept = std::max<int64_t>(before.held.end - needed.begin, 0);
      if (kept > 0)
        std::memmove(band, band + (needed.begin - before.held.begin) * floats, kept * floats * sizeof(float));
      before.held = needed;
      // Where the whole batch would start, if these lines were in their places.
      const uintptr_t skipped = (image * source.height + needed.begin) * floats * sizeof(float);
      before.operands[kResultOperand] = stages[index].operands[problem.first_image_operand()] =
          reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(band) - skipped);
      make(stages, index - 1, image, {needed.begin + kept, needed.end}, memory);
      upcoming = index == 1 ? next_lines(stages[0], image) : Upcoming{};
    }
    stages[index].step->run_lines(stages[index].operands, image * problem.height + lines.begin,
                                  image * problem.height + lines.end, upcoming, memory + band_starts_.back());
  }

  ThreadPool& pool_;
  std::vector<Problem> problems_;
  std::vector<std::vector<Stage>> workers_;
  std::vector<int64_t> band_starts_;
  int64_t band_lines_ = 1, lines_ = 0, tasks_ = 0;
  std::span<std::byte* const> buffers_;
};

}  // namespace

bool should_chain(const Problem& first, const Problem& second, int threads) {
  const auto is_product = [](const Problem& p) { return p.kernel == Kernel::Direct && p.width >= kShallowRows; };
  const Problem::Term& term = second.terms[0];
  const bool is_before = is_product(first) && suits_window_step(second);
  const bool is_after = suits_window_step(first) && is_product(second) && second.terms.size() == 1 &&
                        lines_read(second, 2) == 2 && term.down.pad_before == 0;
  if (!is_before && !is_after) return false;

  const Problem::Operand &made = first.operands[kResultOperand], &read = second.operands[second.first_image_operand()];
  const int64_t line = line_floats(first);
  const bool is_whole = made.buffer == read.buffer && made.byte_offset == read.byte_offset &&
                        first.image_type == DType::Float32 && first.result_pitch == first.channels &&
                        first.batch == second.batch && term.down.extent == first.height &&
                        term.across.extent == first.width && term.channels * second.groups == first.channels &&
                        term.across.pitch == first.channels && (first.height == 1 || term.down.pitch == line) &&
                        (first.batch == 1 || term.image_pitch == first.height * line);
  const int64_t lines = first.batch * first.height, shared = lines_read(second, 1) - term.down.stride;
  return is_whole && line <= kLongestLine && lines * line > kBandFloats * threads &&
         lines >= threads * kLinesForEachShared * std::max<int64_t>(shared, 1);
}

std::unique_ptr<Step> chain_step(std::span<const ChainMember> members, Processor& processor) {
  return std::make_unique<ChainStep>(members, processor);
}

}  // namespace trivet::cpu
