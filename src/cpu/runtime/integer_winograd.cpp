// A task transforms some patches of 4x4 pixels, each of which gives 2x2 of the result, and then works by strips.
#include "cpu/runtime/integer_winograd.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "cpu/runtime/grid.h"
#include "cpu/runtime/integer_epilogue.h"
#include "cpu/runtime/strip.h"

namespace trivet::cpu {
namespace {

constexpr int64_t kMostPatches = 54;
// A task has fewer if they would take more than this.
constexpr int64_t kMostPatchBytes = 512 * 1024;
// Four times any sum must fit in 32 bits.
constexpr int64_t kMostChannels = INT32_MAX / (4 * 9 * 255 * 128);

int64_t count_patches(const Problem& problem) {
  return problem.batch * divide_up(problem.height, 2) * divide_up(problem.width, 2);
}

class IntegerWinogradStep final : public Step {
 public:
  IntegerWinogradStep(Problem problem, const loop::Program& epilogue, const IntegerInstructionSet& kernels,
                      Processor& processor)
      : problem_(std::move(problem)),
        kernels_(kernels),
        epilogue_(epilogue, problem_, kernels, processor.isa),
        pool_(processor.pool),
        tiles_(count_patches(problem_)),
        units_(divide_up(problem_.channels, kUnit)),
        pitch_(odd_lines(2 * problem_.terms[0].channels)),
        most_patches_(std::clamp<int64_t>(kMostPatchBytes / (kPatchPositions * pitch_), kTileRows, kMostPatches)),
        position_pitch_(odd_lines(most_patches_ * pitch_)),
        zeros_(problem_.terms[0].channels) {
    const GridRules rules{.most_tiles = most_patches_ / kTileRows,
                          .most_units = units_,
                          .unit = kUnit,
                          .row_cost = 6,
                          .column_cost = 4,
                          .task_cost = 2'000 / static_cast<double>(zeros_.size())};
    grid_ = choose_grid(tiles_.count(), units_, rules, pool_.threads());
  }

  WorkspaceSize workspace_size() const override { return {.per_thread = scratch(nullptr).size}; }

  void run(std::span<std::byte* const> buffers, const Workspace& workspace) override {
    epilogue_.bind(buffers);
    filter_ = problem_.address(kFilterOperand, buffers);
    image_ = problem_.address(kFirstImageOperand, buffers);
    pool_.parallel_for(grid_.row_blocks * grid_.column_blocks, [this, &workspace](int64_t task, int thread) {
      run_task(task, scratch(workspace.of_thread(thread)));
    });
  }

 private:
  static constexpr int64_t kUnit = kStripColumns / 2;

  struct Scratch {
    float* epilogue;
    int32_t *products, *sums;
    std::byte *filter, *rows;
    size_t size;
  };

  Scratch scratch(float* memory) const {
    Carver carver(memory);
    return {carver.take<float>(epilogue_.scratch_size(2 * most_patches_)),
            carver.take<int32_t>(kPatchPositions * (most_patches_ + 1) * kStripColumns),
            carver.take<int32_t>((4 * most_patches_ + kSpareSumRows) * kStripColumns),
            carver.take<std::byte>(kPatchFilterBytes),
            carver.take<std::byte>(kPatchPositions * position_pitch_),
            carver.used()};
  }

  int64_t first_patch(int64_t down) const { return tiles_.start(part_start(tiles_.count(), grid_.row_blocks, down)); }
  int64_t first_column(int64_t across) const {
    return std::min(part_start(units_, grid_.column_blocks, across) * kUnit, problem_.channels);
  }

  void transform(const Span& span, std::byte* rows) const {
    const auto& [channels, image_pitch, down, across] = problem_.terms[0];
    for (int64_t patch = span.begin; patch < span.end; ++patch) {
      std::array<const std::byte*, kPatchPositions> pixels;
      for (int i = 0; i < kPatchPositions; ++i) {
        const int64_t y = 2 * span.y + i / 4 - down.pad_before;
        const int64_t x = 2 * patch + i % 4 - across.pad_before;
        const bool inside = y >= 0 && y < down.extent && x >= 0 && x < across.extent;
        pixels[i] = inside ? image_ + span.image * image_pitch + y * down.pitch + x * across.pitch : zeros_.data();
      }
      kernels_.transform_patch[problem_.image_type == DType::Int8 ? 1 : 0](
          pixels.data(), channels, rows + (span.row + patch - span.begin) * pitch_, position_pitch_);
    }
  }

  void finish(const Span& span, int64_t patches, Block strip, const Scratch& scratch) const {
    strip.rows = std::min(2 * span.end, problem_.width) - 2 * span.begin;
    for (int64_t line = 0; line < 2 && 2 * span.y + line < problem_.height; ++line) {
      strip.row = (span.image * problem_.height + 2 * span.y + line) * problem_.width + 2 * span.begin;
      epilogue_.apply(scratch.sums + 2 * (line * patches + span.row) * kStripColumns, strip, scratch.epilogue);
    }
  }

  void run_task(int64_t task, const Scratch& scratch) const {
    const int64_t down = task / grid_.column_blocks;
    const int64_t across = task % grid_.column_blocks;
    const int64_t first = first_patch(down);
    const int64_t patches = first_patch(down + 1) - first;
    const auto each_span = [&](auto visit) {
      for_each_span(divide_up(problem_.height, 2), divide_up(problem_.width, 2), first, patches, visit);
    };
    each_span([&](const Span& span) { transform(span, scratch.rows); });

    const int64_t channels = problem_.terms[0].channels;
    const int64_t end = first_column(across + 1);
    for (int64_t column = first_column(across); column < end; column += kStripColumns) {
      const Block strip{.column = column, .columns = std::min<int64_t>(kStripColumns, end - column)};
      kernels_.multiply_patches({.rows = scratch.rows,
                                 .pitch = pitch_,
                                 .position_pitch = position_pitch_,
                                 .patches = patches,
                                 .weights = filter_ + 9 * column * channels,
                                 .channels = channels,
                                 .columns = static_cast<int>(strip.columns),
                                 .filter = scratch.filter,
                                 .products = scratch.products,
                                 .sums = scratch.sums});
      each_span([&](const Span& span) { finish(span, patches, strip, scratch); });
    }
  }

  Problem problem_;
  const IntegerInstructionSet& kernels_;
  IntegerEpilogue epilogue_;
  ThreadPool& pool_;
  RowTiles tiles_;
  int64_t units_, pitch_, most_patches_, position_pitch_;
  std::vector<std::byte> zeros_;
  Grid grid_;

  const std::byte* filter_ = nullptr;
  const std::byte* image_ = nullptr;
};

}  // namespace

bool suits_integer_winograd(const Problem& problem, const IntegerInstructionSet& kernels) {
  constexpr int64_t kFilterCost = 4;  // Of transforming it, in patches
  const Problem::Term& term = problem.terms[0];
  const auto is_dense = [](const Problem::Axis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  return kernels.multiply_patches != nullptr && problem.kernel == Kernel::IntegerDirect && problem.terms.size() == 1 &&
         problem.groups == 1 && is_dense(term.down) && is_dense(term.across) && term.channels % kQuad == 0 &&
         term.channels >= kFewestPatchChannels && term.channels <= kMostChannels &&
         kPatchPositions * (count_patches(problem) + kFilterCost) < 8 * problem.pixels();
}

std::unique_ptr<Step> integer_winograd_step(Problem problem, const loop::Program& epilogue,
                                            const IntegerInstructionSet& kernels, Processor& processor) {
  return std::make_unique<IntegerWinogradStep>(std::move(problem), epilogue, kernels, processor);
}

}  // namespace trivet::cpu
