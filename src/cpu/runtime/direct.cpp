// Convolution as a matrix product whose left side is never formed: a table of pointers says where each output pixel
// finds each of its taps, and a tap in the padding points at zeros.
#include "cpu/runtime/direct.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "cpu/runtime/epilogue.h"
#include "cpu/runtime/grid.h"
#include "cpu/runtime/strip.h"

namespace trivet::cpu {
namespace {

// A task's rows by one pass's depth stay in the second-level cache, with its sums and two strips of weights.
constexpr int64_t kMostRows = 144;
constexpr int64_t kMostColumns = 512;
constexpr int64_t kMostDepth = 512;
// Weights of at most this many floats stay there whole.
constexpr int64_t kResidentWeights = 64 * 1024;
constexpr int64_t kShallowDepth = 256;
// With fewer channels than this, a tap alone is too short a segment.
constexpr int64_t kFewChannels = 16;

// What a Segment reads: some channels of one tap, or all channels of several taps that follow each other in memory.
struct Source {
  int term;
  int64_t tap_down, tap_across, taps, channel;
};

// Part of the depth. Sums go through memory between passes.
struct Pass {
  int64_t start = 0, depth = 0;
  std::vector<Segment> segments;
  std::vector<Source> sources;
};

std::vector<Pass> make_passes(const Problem& problem) {
  std::vector<Pass> passes(1);
  const auto add = [&](Source source, Segment segment) {
    if (const Pass& last = passes.back(); last.depth + segment.length > kMostDepth) {
      passes.push_back({.start = last.start + last.depth});
    }
    passes.back().depth += segment.length;
    passes.back().segments.push_back(segment);
    passes.back().sources.push_back(source);
  };
  const bool depthwise = problem.kernel == Kernel::Depthwise;
  for (int index = 0; index < std::ssize(problem.terms); ++index) {
    const Problem::Term& term = problem.terms[index];
    const int64_t channels = depthwise ? 1 : term.channels;
    const bool joins = !depthwise && problem.groups == 1 && channels < kFewChannels && term.across.dilation == 1 &&
                       term.across.pitch == channels;
    const int64_t most_taps = joins ? kMostDepth / channels : 1;
    const int64_t most_channels = divide_up(channels, divide_up(channels, kMostDepth));
    for (int64_t down = 0; down < term.down.taps; ++down) {
      for (int64_t across = 0; across < term.across.taps; across += most_taps) {
        const int64_t taps = std::min(most_taps, term.across.taps - across);
        for (int64_t channel = 0; channel < channels; channel += most_channels) {
          add({index, down, across, taps, channel}, {taps * std::min(most_channels, channels - channel), channels});
        }
      }
    }
  }
  return passes;
}

GridRules grid_rules(int64_t unit, int64_t depth) {
  constexpr double kFetchCost = 12;     // Of a float from beyond the core's own caches
  constexpr double kTaskCost = 20'000;  // Not for each step
  return {
      kMostRows / kTileRows, kMostColumns / unit, unit, kFetchCost, kFetchCost, kTaskCost / static_cast<double>(depth)};
}

struct Strip {
  int64_t column;  // Within its block
  int columns, vectors;
  int64_t group;
  int64_t weights;  // Where they start in the filter
  void (*shallow)(const Tile& first, int64_t height);
};

class DirectStep final : public LineStep {
 public:
  DirectStep(Problem problem, const loop::Program& epilogue, Processor& processor, int threads)
      : problem_(std::move(problem)),
        epilogue_(epilogue, problem_, processor.isa),
        processor_(processor),
        kernels_(problem_.kernel == Kernel::Depthwise ? processor.instructions.depthwise
                                                      : processor.instructions.product),
        passes_(make_passes(problem_)),
        depth_(passes_.back().start + passes_.back().depth),
        group_columns_(problem_.channels / problem_.groups),
        strip_columns_(int64_t{processor.instructions.lanes} * processor.instructions.tile_vectors),
        unit_(std::max<int64_t>(kPanel, strip_columns_ / 2)),
        group_units_(divide_up(group_columns_, unit_)),
        tiles_(problem_.is_batched ? problem_.width : problem_.pixels()),
        grid_(choose_grid(
            tiles_.count(), problem_.groups * group_units_, grid_rules(unit_, depth_),
            problem_.is_batched ? static_cast<int>(divide_up(threads, problem_.batch * problem_.height)) : threads)),
        shallow_(is_shallow()) {
    for (int64_t across = 0; across < grid_.column_blocks; ++across) {
      strips_.push_back(strips_between(first_column(across), first_column(across + 1)));
    }
    int64_t longest_row = kMostDepth;
    for (const Problem::Term& term : problem_.terms)
      longest_row = std::max(longest_row, term.channels * problem_.groups);
    zeros_.resize(longest_row);
    for (const Pass& pass : passes_) most_segments_ = std::max(most_segments_, std::ssize(pass.segments));
  }

  WorkspaceSize workspace_size() const override { return {.per_thread = scratch(nullptr).size}; }

  void run(std::span<std::byte* const> buffers, const Workspace& workspace) override {
    bind(buffers);
    const int64_t matrices = problem_.is_batched ? problem_.batch * problem_.height : 1;
    processor_.pool.parallel_for(
        matrices * grid_.row_blocks * grid_.column_blocks, [this, &workspace](int64_t task, int thread) {
          const int64_t down = task / grid_.column_blocks % grid_.row_blocks;
          const int64_t line = task / grid_.column_blocks / grid_.row_blocks, first = line * problem_.width;
          const auto& [image_pitch, line_pitch] = problem_.filter_pitches;
          run_block(first + first_row(down), first + first_row(down + 1), task % grid_.column_blocks,
                    filter_ + line / problem_.height * image_pitch + line % problem_.height * line_pitch, std::nullopt,
                    scratch(workspace.of_thread(thread)));
        });
  }

  void run_lines(std::span<std::byte* const> buffers, int64_t begin, int64_t end, std::optional<Upcoming> upcoming,
                 float* memory) override {
    bind(buffers);
    const int64_t first = begin * problem_.width, rows = (end - begin) * problem_.width;
    for (int64_t row = 0, count = 0; row < rows; row += count) {
      count = rows - row > kMostRows && rows - row < kMostRows + kShallowRows ? kMostRows / 2
                                                                              : std::min(kMostRows, rows - row);
      for (int64_t across = 0; across < grid_.column_blocks; ++across) {
        std::optional<Upcoming> part = upcoming;
        if (part) part = {part->first + part->bytes * row / rows, across == 0 ? part->bytes * count / rows : 0};
        run_block(first + row, first + row + count, across, filter_, part, scratch(memory));
      }
    }
  }

 private:
  struct Scratch {
    float* epilogue;
    float* sums;   // For a result that cannot hold them
    float* edges;  // Joined taps that are partly in the padding
    const float** table;
    size_t size;
  };

  void bind(std::span<std::byte* const> buffers) {
    epilogue_.bind(buffers);
    filter_ = problem_.floats(kFilterOperand, buffers);
    for (int i = 0; i < std::ssize(problem_.terms); ++i) images_[i] = problem_.floats(kFirstImageOperand + i, buffers);
  }

  Scratch scratch(float* memory) const {
    Carver carver(memory);
    return {carver.take<float>(epilogue_.scratch_size()), carver.take<float>(kMostRows * kMostColumns),
            carver.take<float>(kMostRows * kMostDepth), carver.take<const float*>(kMostRows * most_segments_),
            carver.used()};
  }

  bool is_shallow() const {
    return problem_.kernel != Kernel::Depthwise && passes_.size() == 1 &&
           depth_ * problem_.channels <= kResidentWeights &&
           (depth_ <= kShallowDepth || group_columns_ <= 2 * kPanel) &&
           tiles_.count() / grid_.row_blocks * tiles_.height(tiles_.count() - 1) >= kShallowRows;
  }

  // The first column of a block of the grid.
  int64_t first_column(int64_t across) const {
    const int64_t unit = part_start(problem_.groups * group_units_, grid_.column_blocks, across);
    return unit / group_units_ * group_columns_ + unit % group_units_ * unit_;
  }
  int64_t first_row(int64_t down) const { return tiles_.start(part_start(tiles_.count(), grid_.row_blocks, down)); }

  // `edges` moves past what it uses.
  void fill_table(const Source& source, const Block& block, const float** table, float*& edges) const {
    const Problem::Term& term = problem_.terms[source.term];
    const Problem::Axis down = term.down;
    const Problem::Axis across = term.across;
    int64_t x = block.row % problem_.width;
    int64_t y = block.row / problem_.width % problem_.height;
    int64_t image = block.row / problem_.width / problem_.height;
    for (const float** const end = table + block.rows; table != end;) {
      const int64_t count = std::min(end - table, problem_.width - x);
      const int64_t top = y * down.stride + source.tap_down * down.dilation - down.pad_before;
      if (top < 0 || top >= down.extent) {
        std::fill_n(table, count, zeros_.data());
      } else {
        const float* line = images_[source.term] + image * term.image_pitch + top * down.pitch + source.channel;
        int64_t left = x * across.stride + source.tap_across * across.dilation - across.pad_before;
        const int64_t last = across.extent - source.taps;
        int64_t i = 0;
        for (; i < count && left < 0; ++i, left += across.stride) table[i] = edge(term, line, left, source.taps, edges);
        int64_t inside = count;
        while (inside > i && left + (inside - 1 - i) * across.stride > last) --inside;
        const int64_t step = across.stride * across.pitch;
        int64_t offset = left * across.pitch;
        left += (inside - i) * across.stride;
#pragma GCC unroll 4
        for (; i < inside; ++i, offset += step) table[i] = line + offset;
        for (; i < count; ++i, left += across.stride) table[i] = edge(term, line, left, source.taps, edges);
      }
      table += count;
      x = 0;
      if (++y == problem_.height) y = 0, ++image;
    }
  }

  const float* edge(const Problem::Term& term, const float* line, int64_t left, int64_t taps, float*& edges) const {
    const int64_t begin = std::max<int64_t>(left, 0);
    const int64_t end = std::min(left + taps, term.across.extent);
    if (begin >= end) return zeros_.data();
    float* copy = std::exchange(edges, edges + taps * term.channels);
    std::fill(copy, edges, 0.0F);
    std::copy(line + begin * term.channels, line + end * term.channels, copy + (begin - left) * term.channels);
    return copy;
  }

  // Where the weights of a result's column start in the filter.
  int64_t weights_of(int64_t column) const {
    const int64_t group_start = column / group_columns_ * divide_up(group_columns_, kPanel) * kPanel;
    return column_offset(group_start + column % group_columns_, depth_);
  }

  std::vector<Strip> strips_between(int64_t begin, int64_t end) const {
    std::vector<Strip> strips;
    for (int64_t column = begin; column < end; column += strips.back().columns) {
      int64_t columns = std::min({strip_columns_, group_columns_ - column % group_columns_, end - column});
      const InstructionSet* instructions = &processor_.instructions;
      if (shallow_) {
        const int lanes = instructions->lanes;
        columns = std::min<int64_t>(columns, 2 * lanes);
        // Some processors take half as long over half a vector of AVX-512.
        if (lanes == kPanel && columns > lanes && columns <= lanes + lanes / 2) columns = lanes;
        if (lanes == kPanel && columns <= lanes / 2) instructions = &instructions_of(Isa::Avx2);
      }
      const auto vectors = static_cast<int>(divide_up(columns, instructions->lanes));
      strips.push_back({.column = column - begin,
                        .columns = static_cast<int>(columns),
                        .vectors = vectors,
                        .group = problem_.kernel == Kernel::Depthwise ? column : column / group_columns_,
                        .weights = weights_of(column),
                        .shallow = shallow_ ? instructions->shallow[vectors - 1] : nullptr});
    }
    return strips;
  }

  static void aim(Tile& tile, const float* filter, const Strip& strip, const Pass& pass, const Output& output) {
    tile.group = strip.group;
    tile.weights = filter + strip.weights + pass.start * kPanel;
    tile.columns = strip.columns;
    tile.output = moved(output, 0, strip.column);
  }

  // Each strip's weights are read once, and the rows once for each strip.
  void run_by_strips(Tile tile, const float* filter, const RowTiles& tiles, int64_t across, const Pass& pass,
                     const Output& output) const {
    const std::vector<Strip>& strips = strips_[across];
    const int64_t afterwards = &pass == &passes_.back() ? strips_[(across + 1) % strips_.size()][0].weights
                                                        : strips[0].weights + (pass.start + pass.depth) * kPanel;
    for (size_t i = 0; i < strips.size(); ++i) {
      aim(tile, filter, strips[i], pass, output);
      const int64_t next = i + 1 < strips.size() ? strips[i + 1].weights + pass.start * kPanel : afterwards;
      run_strip(kernels_[strips[i].vectors - 1], tile, tiles, pass.depth, filter + next);
    }
  }

  // For weights that stay in cache. The strips share the fetching of the next block's image, guessed to follow this
  // one's.
  void run_shallow(Tile tile, const float* filter, int64_t rows, int64_t across, const Output& output,
                   std::optional<Upcoming> upcoming) const {
    if (!upcoming) {
      const Problem::Term& term = problem_.terms[0];
      const float* last = tile.rows[(tile.segment_count - 1) * tile.table_pitch + rows - 1];
      const int64_t pixel = std::min(term.across.pitch * term.across.stride, 2 * depth_) * int64_t{sizeof(float)};
      upcoming = {reinterpret_cast<uintptr_t>(last) + pixel, rows * pixel};
    }
    tile.ahead = upcoming->first;
    tile.ahead_pitch = std::min(upcoming->bytes / (rows * std::ssize(strips_[across])), 8 * depth_);
    tile.ahead_step = rows * output.pitch;
    for (const Strip& strip : strips_[across]) {
      aim(tile, filter, strip, passes_[0], output);
      strip.shallow(tile, rows);
      tile.ahead += rows * tile.ahead_pitch;
    }
  }

  void run_block(int64_t begin, int64_t end, int64_t across, const float* filter, std::optional<Upcoming> upcoming,
                 const Scratch& scratch) const {
    const Block block{begin, end - begin, first_column(across), first_column(across + 1) - first_column(across)};
    const RowTiles tiles(block.rows);
    const Output whole = epilogue_.output(block, scratch.sums);
    for (const Pass& pass : passes_) {
      float* edges = scratch.edges;
      for (size_t i = 0; i < pass.sources.size(); ++i) {
        fill_table(pass.sources[i], block, scratch.table + i * block.rows, edges);
      }
      const Tile tile{.rows = scratch.table,
                      .table_pitch = block.rows,
                      .segments = pass.segments.data(),
                      .segment_count = std::ssize(pass.segments),
                      .panel_pitch = depth_ * kPanel,
                      .accumulates = pass.start > 0};
      const Output output = &pass == &passes_.back() ? whole : Output{whole.values, whole.pitch};
      shallow_ ? run_shallow(tile, filter, block.rows, across, output, upcoming)
               : run_by_strips(tile, filter, tiles, across, pass, output);
    }
    epilogue_.finish(whole, block, scratch.epilogue);
  }

  Problem problem_;
  Epilogue epilogue_;
  Processor& processor_;
  const TileKernels& kernels_;
  std::vector<Pass> passes_;
  int64_t depth_, group_columns_, strip_columns_, unit_, group_units_;
  RowTiles tiles_;
  Grid grid_;
  bool shallow_;
  std::vector<std::vector<Strip>> strips_;  // For each column of the grid
  std::ptrdiff_t most_segments_ = 0;
  std::vector<float> zeros_;

  const float* filter_ = nullptr;
  std::array<const float*, 2> images_{};
};

}  // namespace

std::unique_ptr<Step> direct_step(Problem problem, const loop::Program& epilogue, Processor& processor) {
  return std::make_unique<DirectStep>(std::move(problem), epilogue, processor, processor.pool.threads());
}

std::unique_ptr<LineStep> direct_lines(Problem problem, const loop::Program& epilogue, Processor& processor) {
  return std::make_unique<DirectStep>(std::move(problem), epilogue, processor, 1);
}

}  // namespace trivet::cpu
