// A task transforms some patches of the image, each of which gives a square of the result, and then works by strips.
#include "cpu/runtime/integer_winograd.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "cpu/runtime/grid.h"
#include "cpu/runtime/integer_epilogue.h"
#include "cpu/runtime/strip.h"

namespace trivet::cpu {
namespace {

// Each task transforms the filter again, which costs more than its patches' falling out of the core's own caches.
constexpr int64_t kMostPatches = 72;
// A task has fewer if they would take more than this.
constexpr int64_t kMostPatchBytes = 1536 * 1024;
constexpr int64_t kFewestChannels = 32;
// Four times any sum must fit in 32 bits.
constexpr int64_t kMostChannels = INT32_MAX / (4 * 9 * 255 * 128);

const PatchKernels& kernels_for(int side, const IntegerInstructionSet& kernels) {
  return side == 2 ? kernels.winograd2 : kernels.winograd4;
}

int64_t count_positions(int64_t side) { return (side + 2) * (side + 2); }

int64_t count_patches(const Problem& problem, int64_t side) {
  return problem.batch * divide_up(problem.height, side) * divide_up(problem.width, side);
}

int64_t most_patches(const Problem& problem, int64_t side) {
  const int64_t bytes = count_positions(side) * odd_lines(2 * problem.terms[0].channels);
  return std::clamp<int64_t>(kMostPatchBytes / bytes / kTileRows * kTileRows, kTileRows, kMostPatches);
}

// In multiplications of 16 bits for each pair of channels. Where those take two instructions, the rest counts half.
double estimate(const Problem& problem, int64_t side, const IntegerInstructionSet& kernels) {
  constexpr double kFilterCost = 6;  // Of its transform, in patches
  constexpr double kPatchCost = 16;  // Of each of its two transforms, in channels
  const auto patches = static_cast<double>(count_patches(problem, side));
  const double filters = std::ceil(patches / static_cast<double>(most_patches(problem, side)));
  const double transforms =
      kPatchCost / static_cast<double>(problem.channels) + kPatchCost / static_cast<double>(problem.terms[0].channels);
  return static_cast<double>(count_positions(side)) * (patches + filters * kFilterCost / kernels.level_bytes) *
         (1 + transforms / kernels.level_bytes);
}

class IntegerWinogradStep final : public Step {
 public:
  IntegerWinogradStep(Problem problem, int side, const loop::Program& epilogue, const IntegerInstructionSet& kernels,
                      Processor& processor)
      : problem_(std::move(problem)),
        side_(side),
        kernels_(kernels_for(side, kernels)),
        epilogue_(epilogue, problem_, kernels, processor.isa),
        pool_(processor.pool),
        tiles_(count_patches(problem_, side)),
        units_(divide_up(problem_.channels, kUnit)),
        pitch_(odd_lines(2 * problem_.terms[0].channels)),
        most_patches_(most_patches(problem_, side)),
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
    return {carver.take<float>(epilogue_.scratch_size(side_ * most_patches_)),
            carver.take<int32_t>(count_positions(side_) * (most_patches_ + 1) * kStripColumns),
            carver.take<int32_t>((side_ * side_ * most_patches_ + kSpareSumRows) * kStripColumns),
            carver.take<std::byte>(kPatchFilterBytes),
            carver.take<std::byte>(count_positions(side_) * position_pitch(most_patches_)),
            carver.used()};
  }

  int64_t position_pitch(int64_t patches) const { return odd_lines(patches * pitch_); }
  int64_t first_patch(int64_t down) const { return tiles_.start(part_start(tiles_.count(), grid_.row_blocks, down)); }
  int64_t first_column(int64_t across) const {
    return std::min(part_start(units_, grid_.column_blocks, across) * kUnit, problem_.channels);
  }

  void transform(const Span& span, int64_t patches, std::byte* rows) const {
    const auto& [channels, image_pitch, down, across] = problem_.terms[0];
    const auto transform_patch = kernels_.transform[problem_.image_type == DType::Int8 ? 1 : 0];
    const std::byte* image = image_ + span.image * image_pitch;
    const int64_t top = side_ * span.y - down.pad_before;
    for (int64_t patch = span.begin; patch < span.end; ++patch) {
      const int64_t left = side_ * patch - across.pad_before;
      std::array<const std::byte*, (kLargestPatchSide + 2) * (kLargestPatchSide + 2)> pixels;
      auto* pixel = pixels.begin();
      for (int64_t y = top; y < top + side_ + 2; ++y) {
        const int64_t extent = y >= 0 && y < down.extent ? across.extent : 0;
        for (int64_t x = left; x < left + side_ + 2; ++x) {
          *pixel++ = x >= 0 && x < extent ? image + y * down.pitch + x * across.pitch : zeros_.data();
        }
      }
      transform_patch(pixels.data(), channels, rows + (span.row + patch - span.begin) * pitch_,
                      position_pitch(patches));
    }
  }

  void finish(const Span& span, int64_t patches, Block strip, const Scratch& scratch) const {
    strip.rows = std::min(side_ * span.end, problem_.width) - side_ * span.begin;
    for (int64_t line = 0; line < side_ && side_ * span.y + line < problem_.height; ++line) {
      strip.row = (span.image * problem_.height + side_ * span.y + line) * problem_.width + side_ * span.begin;
      epilogue_.apply(scratch.sums + side_ * (line * patches + span.row) * kStripColumns, strip, scratch.epilogue);
    }
  }

  void run_task(int64_t task, const Scratch& scratch) const {
    const int64_t down = task / grid_.column_blocks;
    const int64_t across = task % grid_.column_blocks;
    const int64_t first = first_patch(down);
    const int64_t patches = first_patch(down + 1) - first;
    const auto each_span = [&](auto visit) {
      for_each_span(divide_up(problem_.height, side_), divide_up(problem_.width, side_), first, patches, visit);
    };
    each_span([&](const Span& span) { transform(span, patches, scratch.rows); });

    const int64_t channels = problem_.terms[0].channels;
    const int64_t end = first_column(across + 1);
    for (int64_t column = first_column(across); column < end; column += kStripColumns) {
      const Block strip{.column = column, .columns = std::min<int64_t>(kStripColumns, end - column)};
      kernels_.multiply({.rows = scratch.rows,
                         .pitch = pitch_,
                         .position_pitch = position_pitch(patches),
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
  int64_t side_;
  const PatchKernels& kernels_;
  IntegerEpilogue epilogue_;
  ThreadPool& pool_;
  RowTiles tiles_;
  int64_t units_, pitch_, most_patches_;
  std::vector<std::byte> zeros_;
  Grid grid_;

  const std::byte* filter_ = nullptr;
  const std::byte* image_ = nullptr;
};

}  // namespace

bool has_exact_winograd(const Problem& problem) {
  const Problem::Term& term = problem.terms[0];
  const auto is_dense = [](const Problem::Axis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  return problem.kernel == Kernel::IntegerDirect && problem.terms.size() == 1 && problem.groups == 1 &&
         is_dense(term.down) && is_dense(term.across) && term.channels % kQuad == 0 && term.channels <= kMostChannels;
}

int integer_winograd_side(const Problem& problem, const IntegerInstructionSet& kernels) {
  if (!has_exact_winograd(problem) || problem.terms[0].channels < kFewestChannels) return 0;
  int best = 0;
  double least = 4.5 * kernels.level_bytes * static_cast<double>(problem.pixels());
  for (const int side : {2, 4}) {
    if (kernels_for(side, kernels).multiply == nullptr || estimate(problem, side, kernels) >= least) continue;
    best = side;
    least = estimate(problem, side, kernels);
  }
  return best;
}

std::unique_ptr<Step> integer_winograd_step(Problem problem, int side, const loop::Program& epilogue,
                                            const IntegerInstructionSet& kernels, Processor& processor) {
  return std::make_unique<IntegerWinogradStep>(std::move(problem), side, epilogue, kernels, processor);
}

}  // namespace trivet::cpu
