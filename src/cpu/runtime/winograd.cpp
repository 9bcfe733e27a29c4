// A 3x3 convolution in three phases, over a batch of patches at a time: transform the patches, multiply each of their
// positions by that position's weights, and transform the products back.
#include "cpu/runtime/winograd.h"

#include <algorithm>
#include <vector>

#include "cpu/runtime/epilogue.h"
#include "cpu/runtime/strip.h"

namespace trivet::cpu {
namespace {

constexpr int64_t kLargestPatch = 6;
constexpr int64_t kMostPatches = 192;
// The channels of one task, when threads share the transforms of a batch.
constexpr int64_t kTaskChannels = 64;

class WinogradStep final : public Step {
 public:
  WinogradStep(Problem problem, const loop::Program& epilogue, Processor& processor)
      : problem_(std::move(problem)),
        term_(problem_.terms[0]),
        epilogue_(epilogue, problem_, processor.isa),
        processor_(processor),
        side_(winograd_side(problem_.kernel)),
        kernels_(side_ == 2 ? processor.instructions.winograd2 : processor.instructions.winograd4),
        positions_((side_ + 2) * (side_ + 2)),
        patches_down_(divide_up(problem_.height, side_)),
        patches_across_(divide_up(problem_.width, side_)),
        patches_(problem_.batch * patches_down_ * patches_across_),
        input_pitch_(divide_up(term_.channels, kPanel) * kPanel),
        product_pitch_(divide_up(problem_.channels, kPanel) * kPanel),
        strip_columns_(int64_t{processor.instructions.lanes} * processor.instructions.tile_vectors),
        strips_(divide_up(problem_.channels, strip_columns_)),
        zeros_(term_.channels) {
    // Each batch reads all the weights, so more of those call for larger batches, which fall out of cache.
    const int64_t balanced = term_.channels * problem_.channels / (term_.channels + problem_.channels) / 2;
    const int64_t ideal = divide_up(std::clamp<int64_t>(balanced, 12, 96), kTileRows) * kTileRows;
    const int64_t threads = processor.pool.threads();
    shares_batches_ = threads > 1 && 3 * patches_ < 2 * threads * ideal;
    batches_ = shares_batches_ ? divide_up(patches_, kMostPatches) : divide_up(patches_, threads * ideal) * threads;
    batch_patches_ = divide_up(patches_, batches_);
  }

  WorkspaceSize workspace_size() const override {
    const size_t own = epilogue_scratch_size();
    const size_t batch = batch_memory(nullptr).size;
    return shares_batches_ ? WorkspaceSize{batch, own} : WorkspaceSize{0, own + batch};
  }

  void run(std::span<std::byte* const> buffers, const Workspace& workspace) override {
    epilogue_.bind(buffers);
    filter_ = problem_.floats(kFilterOperand, buffers);
    image_ = problem_.floats(kFirstImageOperand, buffers);
    workspace_ = &workspace;
    if (shares_batches_) {
      for (int64_t index = 0; index < batches_; ++index) run_together(batch(index, workspace.shared()));
    } else {
      processor_.pool.parallel_for(batches_, [this](int64_t index, int thread) { run_alone(index, thread); });
    }
  }

 private:
  // Both are [position][patch][channel].
  struct BatchMemory {
    float* inputs;
    float* products;
    size_t size;
  };
  struct Batch : BatchMemory {
    int64_t first, patches;
  };
  struct Corner {
    int64_t image, y, x;
  };

  // The spare line keeps a patch's positions out of one cache set.
  int64_t position_pitch(int64_t patch_pitch) const { return (batch_patches_ * patch_pitch / kPanel | 1) * kPanel; }

  BatchMemory batch_memory(float* memory) const {
    Carver carver(memory);
    return {carver.take<float>(positions_ * position_pitch(input_pitch_)),
            carver.take<float>(positions_ * position_pitch(product_pitch_)), carver.used()};
  }
  size_t epilogue_scratch_size() const { return epilogue_.scratch_size() + side_ * side_ * product_pitch_; }

  Batch batch(int64_t index, float* memory) const {
    const int64_t first = part_start(patches_, batches_, index);
    return {batch_memory(memory), first, part_start(patches_, batches_, index + 1) - first};
  }

  Corner corner(int64_t patch) const {
    const int64_t line = patch / patches_across_;
    return {line / patches_down_, line % patches_down_ * side_, patch % patches_across_ * side_};
  }

  void transform_input(const Batch& batch, int64_t patch, int64_t begin, int64_t end) const {
    const auto [image, top, left] = corner(batch.first + patch);
    const float* pixels[kLargestPatch * kLargestPatch];
    const float** pixel = pixels;
    for (int64_t y = top - term_.down.pad_before; y < top - term_.down.pad_before + side_ + 2; ++y) {
      for (int64_t x = left - term_.across.pad_before; x < left - term_.across.pad_before + side_ + 2; ++x) {
        const bool inside = y >= 0 && y < term_.down.extent && x >= 0 && x < term_.across.extent;
        *pixel++ =
            inside ? image_ + image * term_.image_pitch + y * term_.down.pitch + x * term_.across.pitch : zeros_.data();
      }
    }
    kernels_.transform_input(pixels, begin, end, batch.inputs + patch * input_pitch_, position_pitch(input_pitch_));
  }

  // Strips are numbered through all the positions.
  void multiply(const Batch& batch, int64_t begin, int64_t end) const {
    const float* rows[kMostPatches];
    for (int64_t patch = 0; patch < batch.patches; ++patch) rows[patch] = batch.inputs + patch * input_pitch_;
    const int64_t depth = term_.channels;
    const Segment segment{depth, position_pitch(input_pitch_)};
    const RowTiles tiles(batch.patches);
    const auto weights = [&](int64_t position, int64_t column) {
      return filter_ + column_offset(position * product_pitch_ + column, depth);
    };
    Tile tile{.rows = rows, .segments = &segment, .segment_count = 1, .panel_pitch = depth * kPanel};
    int64_t position = begin / strips_;
    int64_t column = begin % strips_ * strip_columns_;
    for (int64_t strip = begin; strip < end; ++strip) {
      tile.group = position;
      tile.weights = weights(position, column);
      tile.columns = static_cast<int>(std::min(strip_columns_, product_pitch_ - column));
      tile.output = {batch.products + position * position_pitch(product_pitch_) + column, product_pitch_};
      column += strip_columns_;
      if (column >= problem_.channels) column = 0, ++position;
      run_strip(processor_.instructions.product[tile.columns / processor_.instructions.lanes - 1], tile, tiles, depth,
                weights(position % positions_, column));
    }
  }

  void transform_output(const Batch& batch, int64_t patch, int64_t begin, int64_t end, int thread) const {
    const auto [image, top, left] = corner(batch.first + patch);
    const int64_t row = (image * problem_.height + top) * problem_.width + left;
    const auto height = static_cast<int>(std::min(side_, problem_.height - top));
    const auto width = static_cast<int>(std::min(side_, problem_.width - left));
    const float* products = batch.products + patch * product_pitch_ + begin;
    const int64_t pitch = position_pitch(product_pitch_);
    const int64_t columns = end - begin;
    float* scratch = workspace_->of_thread(thread);
    Output output = epilogue_.output({row, side_ * side_, begin, columns}, scratch + epilogue_.scratch_size());
    const int64_t row_pixels = epilogue_.works_in_place() ? problem_.width : side_;
    kernels_.transform_output(products, pitch, columns, output, height, width, row_pixels, problem_.width);
    for (int y = 0; y < height; ++y, output.values += row_pixels * output.pitch) {
      epilogue_.finish(output, {row + y * problem_.width, width, begin, columns}, scratch);
    }
  }

  void run_alone(int64_t index, int thread) const {
    const Batch own = batch(index, workspace_->of_thread(thread) + epilogue_scratch_size());
    for (int64_t patch = 0; patch < own.patches; ++patch) transform_input(own, patch, 0, term_.channels);
    multiply(own, 0, positions_ * strips_);
    for (int64_t patch = 0; patch < own.patches; ++patch) transform_output(own, patch, 0, problem_.channels, thread);
  }

  // Calls work(patch, first channel, end channel, thread) in parallel.
  template <class Work>
  void for_each_piece(const Batch& batch, int64_t channels, Work work) const {
    const int64_t pieces = divide_up(channels, kTaskChannels);
    const auto task = [&](int64_t index, int thread) {
      const int64_t begin = index % pieces * kTaskChannels;
      work(index / pieces, begin, std::min(begin + kTaskChannels, channels), thread);
    };
    processor_.pool.parallel_for(batch.patches * pieces, std::cref(task));
  }

  void run_together(const Batch& batch) const {
    for_each_piece(batch, term_.channels,
                   [&](int64_t patch, int64_t begin, int64_t end, int) { transform_input(batch, patch, begin, end); });
    const int64_t strips = positions_ * strips_;
    const int64_t tasks = std::min<int64_t>(strips, 16 * int64_t{processor_.pool.threads()});
    const auto task = [&](int64_t index, int /*thread*/) {
      multiply(batch, part_start(strips, tasks, index), part_start(strips, tasks, index + 1));
    };
    processor_.pool.parallel_for(tasks, std::cref(task));
    for_each_piece(batch, problem_.channels, [&](int64_t patch, int64_t begin, int64_t end, int thread) {
      transform_output(batch, patch, begin, end, thread);
    });
  }

  Problem problem_;
  const Problem::Term& term_;
  Epilogue epilogue_;
  Processor& processor_;
  int64_t side_;
  const WinogradKernels& kernels_;
  int64_t positions_, patches_down_, patches_across_, patches_;
  int64_t input_pitch_, product_pitch_, strip_columns_, strips_;
  std::vector<float> zeros_;
  // Whether all threads work on one batch at a time, because there are too few patches for each to have its own.
  bool shares_batches_ = false;
  int64_t batches_ = 1, batch_patches_ = 1;

  const float* filter_ = nullptr;
  const float* image_ = nullptr;
  const Workspace* workspace_ = nullptr;
};

}  // namespace

std::unique_ptr<Step> winograd_step(Problem problem, const loop::Program& epilogue, Processor& processor) {
  return std::make_unique<WinogradStep>(std::move(problem), epilogue, processor);
}

}  // namespace trivet::cpu
