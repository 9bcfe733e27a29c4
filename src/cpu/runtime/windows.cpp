// Depthwise convolutions and pools of floats. A task makes a few lines of the result, in pieces that stay in cache.
#include "cpu/runtime/windows.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "cpu/runtime/epilogue.h"

namespace trivet::cpu {
namespace {

constexpr int64_t kPieceFloats = 4096;
constexpr int64_t kMostPieceChannels = 512;
constexpr int64_t kTaskFloats = 8192;
constexpr int64_t kPiecePixels = 7;  // A piece has a multiple of them, which is what the kernel's tiles like.

class WindowStep final : public LineStep {
 public:
  WindowStep(Problem problem, const loop::Program& epilogue, Processor& processor)
      : problem_(std::move(problem)), term_(problem_.terms[0]), processor_(processor) {
    const InstructionSet& instructions = processor.instructions;
    if (is_pool(problem_.kernel)) {
      kernel_ = problem_.kernel == Kernel::MaxPool ? instructions.max_pool : instructions.sum_pool;
    } else {
      kernel_ = instructions.depthwise_lines[term_.across.taps / 2 - 1][term_.across.stride - 1];
      epilogue_.emplace(epilogue, problem_, processor.isa);
    }
    const int64_t panels = divide_up(problem_.channels, kPanel);
    piece_channels_ = divide_up(panels, divide_up(problem_.channels, kMostPieceChannels)) * kPanel;
    piece_pixels_ = kPieceFloats / piece_channels_ / kPiecePixels * kPiecePixels;
    line_pieces_ = divide_up(problem_.width, piece_pixels_);
    pieces_ = problem_.batch * problem_.height * line_pieces_;
    tasks_ = std::clamp<int64_t>(problem_.pixels() * problem_.channels / kTaskFloats, 1,
                                 std::min<int64_t>(pieces_, 4L * processor.pool.threads()));
  }

  WorkspaceSize workspace_size() const override {
    return {.per_thread = epilogue_ ? kPieceFloats + epilogue_->scratch_size() : 0};
  }

  void run(std::span<std::byte* const> buffers, const Workspace& workspace) override {
    bind(buffers);
    processor_.pool.parallel_for(tasks_, [this, &workspace](int64_t task, int thread) {
      const int64_t end = part_start(pieces_, tasks_, task + 1);
      for (int64_t piece = part_start(pieces_, tasks_, task); piece < end; ++piece) {
        run_piece(piece / line_pieces_, piece % line_pieces_ * piece_pixels_, workspace.of_thread(thread));
      }
    });
  }

  void run_lines(std::span<std::byte* const> buffers, int64_t begin, int64_t end, std::optional<Upcoming> /*upcoming*/,
                 float* scratch) override {
    bind(buffers);
    for (int64_t line = begin; line < end; ++line) {
      for (int64_t x = 0; x < problem_.width; x += piece_pixels_) run_piece(line, x, scratch);
    }
  }

 private:
  void bind(std::span<std::byte* const> buffers) {
    if (epilogue_) epilogue_->bind(buffers);
    result_ = reinterpret_cast<float*>(problem_.address(kResultOperand, buffers));
    filter_ = epilogue_ ? problem_.floats(kFilterOperand, buffers) : nullptr;
    image_ = problem_.floats(problem_.first_image_operand(), buffers);
  }

  void run_piece(int64_t line, int64_t x, float* scratch) const {
    const Problem::Axis &down = term_.down, &across = term_.across;
    const Taps taps = taps_at(down, line % problem_.height);
    const float* first = image_ + line / problem_.height * term_.image_pitch + (taps.count > 0 ? taps.first : 0);
    WindowLine job{.lines = taps.count,
                   .line_pitch = taps.pitch,
                   .extent = across.extent,
                   .pitch = across.pitch,
                   .taps = across.taps,
                   .stride = across.stride,
                   .dilation = across.dilation,
                   .pad_before = across.pad_before - x * across.stride,
                   .panel_pitch = down.taps * across.taps * kPanel,
                   .width = std::min(piece_pixels_, problem_.width - x)};
    for (int64_t channel = 0; channel < problem_.channels; channel += piece_channels_) {
      job.first = first + channel;
      job.channels = std::min(piece_channels_, problem_.channels - channel);
      const Block block{line * problem_.width + x, job.width, channel, job.channels};
      if (!epilogue_) {
        job.output = moved(Output{result_, problem_.result_pitch}, block.row, channel);
        kernel_(job);
        continue;
      }
      job.weights = filter_ + channel / kPanel * job.panel_pitch + taps.skipped * across.taps * kPanel;
      job.output = epilogue_->output(block, scratch);
      kernel_(job);
      epilogue_->finish(job.output, block, scratch + kPieceFloats);
    }
  }

  Problem problem_;
  const Problem::Term& term_;
  Processor& processor_;
  WindowKernel kernel_;
  std::optional<Epilogue> epilogue_;
  int64_t piece_channels_, piece_pixels_, line_pieces_, pieces_, tasks_;

  float* result_ = nullptr;
  const float* filter_ = nullptr;
  const float* image_ = nullptr;
};

}  // namespace

bool suits_window_step(const Problem& problem) {
  if (problem.kernel == Kernel::MaxPool || problem.kernel == Kernel::SumPool) return true;
  const Problem::Axis& across = problem.terms[0].across;
  return problem.kernel == Kernel::Depthwise && problem.terms.size() == 1 && across.dilation == 1 &&
         across.stride <= 2 && (across.taps == 3 || across.taps == 5 || across.taps == 7);
}

std::unique_ptr<LineStep> window_step(Problem problem, const loop::Program& epilogue, Processor& processor) {
  return std::make_unique<WindowStep>(std::move(problem), epilogue, processor);
}

}  // namespace trivet::cpu
