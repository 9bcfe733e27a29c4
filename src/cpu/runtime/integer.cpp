// Products of 8-bit integers. A task copies the taps of its pixels into dense rows, in the form that the processor
// multiplies, and then makes and finishes their sums a strip at a time. A depthwise task points at its taps instead.
// Products of BF16 go the same way, with each value as two levels.
#include "cpu/runtime/integer.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "cpu/runtime/grid.h"
#include "cpu/runtime/integer_epilogue.h"
#include "cpu/runtime/integer_winograd.h"
#include "cpu/runtime/strip.h"

namespace trivet::cpu {
namespace {

constexpr int64_t kMostRows = 96;
// A task has fewer rows if they would take more than this.
constexpr int64_t kMostRowBytes = 512 * 1024;
// Weights of at most this size stay in the core's own caches.
constexpr int64_t kResidentBytes = 256 * 1024;

// The places of the result along an axis at which a tap is in the image.
struct Inside {
  int64_t begin, end;

  Inside within(int64_t low, int64_t high) const {
    const int64_t first = std::clamp(begin, low, high);
    return {first, std::clamp(end, first, high)};
  }
};

int64_t source_of(const Problem::Axis& axis, int64_t place, int64_t tap) {
  return place * axis.stride + tap * axis.dilation - axis.pad_before;
}

Inside inside(const Problem::Axis& axis, int64_t tap) {
  const int64_t first = source_of(axis, 0, tap);
  const auto places_before = [&](int64_t limit) { return limit <= first ? 0 : (limit - first - 1) / axis.stride + 1; };
  return {places_before(0), places_before(axis.extent)};
}

class IntegerStep final : public Step {
 public:
  IntegerStep(Problem problem, const loop::Program& epilogue, const IntegerInstructionSet& kernels,
              Processor& processor)
      : problem_(std::move(problem)),
        kernels_(kernels),
        epilogue_(epilogue, problem_, kernels_, processor.isa),
        pool_(processor.pool),
        depthwise_(is_depthwise(problem_.kernel)),
        signed_(problem_.image_type == DType::Int8),
        group_columns_(problem_.channels / problem_.groups),
        tiles_(problem_.pixels()) {
    int64_t most_channels = kQuad;
    for (const Problem::Term& term : problem_.terms) {
      levels_ += term.down.taps * term.across.taps * (depthwise_ ? 1 : term.channels);
      most_channels = std::max(most_channels, term.channels);
      std::vector<Inside>& taps = inside_.emplace_back();
      for (int64_t tap = 0; tap < term.across.taps; ++tap) taps.push_back(inside(term.across, tap));
    }
    depth_ = depthwise_ ? levels_ : divide_up(levels_, kQuad) * kQuad;
    row_bytes_ = depthwise_ ? depth_ * int64_t{sizeof(void*)} : odd_lines(depth_ * kernels_.level_bytes);
    zeros_.resize(std::max(most_channels, depth_));
    if (signed_ && !depthwise_ && kernels_.level_bytes == 1) zero_row_.resize(depth_, std::byte{0x80});
    skips_packing_ = needs_no_packing();
    cut_into_tasks();
  }

  WorkspaceSize workspace_size() const override { return {.per_thread = scratch(nullptr).size}; }

  void run(std::span<std::byte* const> buffers, const Workspace& workspace) override {
    epilogue_.bind(buffers);
    filter_ = problem_.address(kFilterOperand, buffers);
    for (int i = 0; i < std::ssize(problem_.terms); ++i) images_[i] = problem_.address(kFirstImageOperand + i, buffers);
    pool_.parallel_for(grid_.row_blocks * grid_.column_blocks, [this, &workspace](int64_t task, int thread) {
      run_task(task, scratch(workspace.of_thread(thread)));
    });
  }

 private:
  struct Scratch {
    float* epilogue;
    int32_t* sums;
    std::byte* widened;
    std::byte* rows;  // Packed levels, or a depthwise task's table
    size_t size;
  };

  Scratch scratch(float* memory) const {
    Carver carver(memory);
    return {carver.take<float>(epilogue_.scratch_size(most_rows_)),
            carver.take<int32_t>((most_rows_ + kSpareSumRows) * kStripColumns), carver.take<std::byte>(kWidenedBytes),
            carver.take<std::byte>(most_rows_ * row_bytes_), carver.used()};
  }

  // Whether the image is its own packed rows.
  bool needs_no_packing() const {
    const Problem::Term& term = problem_.terms[0];
    const auto is_plain = [](const Problem::Axis& axis, int64_t extent) {
      return axis.taps == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.extent == extent;
    };
    return !depthwise_ && !signed_ && kernels_.level_bytes == 1 && depth_ == term.channels &&
           is_plain(term.down, problem_.height) && is_plain(term.across, problem_.width) &&
           (problem_.height == 1 || term.down.pitch == problem_.width * term.across.pitch) &&
           (problem_.batch == 1 || term.image_pitch == problem_.height * problem_.width * term.across.pitch);
  }

  void cut_into_tasks() {
    most_rows_ = std::clamp<int64_t>(kMostRowBytes / row_bytes_ / kTileRows, 1, kMostRows / kTileRows) * kTileRows;
    // Threads that share a cache line of the result would take it from each other.
    const int64_t strips = divide_up(tiles_.count() * kTileRows, kMostRows / 2) * problem_.channels / kStripColumns;
    unit_ = strips >= pool_.threads() ? kStripColumns : kStripColumns / 2;
    group_units_ = divide_up(group_columns_, unit_);
    const int64_t units = problem_.groups * group_units_;
    const GridRules rules{.most_tiles = most_rows_ / kTileRows,
                          .most_units = units,
                          .unit = unit_,
                          .row_cost = 16,
                          .column_cost = depthwise_ ? 1.0 : 12.0,
                          .task_cost = (depthwise_ ? 10'000 : 80'000) / static_cast<double>(depth_)};
    grid_ = choose_grid(tiles_.count(), units, rules, pool_.threads());
  }

  int64_t first_column(int64_t across) const {
    const int64_t unit = part_start(problem_.groups * group_units_, grid_.column_blocks, across);
    return unit / group_units_ * group_columns_ + unit % group_units_ * unit_;
  }
  int64_t first_row(int64_t down) const { return tiles_.start(part_start(tiles_.count(), grid_.row_blocks, down)); }

  // The line of the image that a span's taps read. Null in the padding.
  const std::byte* line_of(size_t index, const Span& span, int64_t tap_down) const {
    const Problem::Term& term = problem_.terms[index];
    const int64_t top = source_of(term.down, span.y, tap_down);
    if (top < 0 || top >= term.down.extent) return nullptr;
    return images_[index] + span.image * term.image_pitch + top * term.down.pitch;
  }

  void pack(std::byte* to, const std::byte* from, int64_t from_pitch, int64_t count, int64_t length) const {
    if (count > 0 && length > 0) kernels_.pack[signed_ ? 1 : 0]({to, row_bytes_, from, from_pitch, count, length});
  }
  void pack_zeros(std::byte* to, int64_t count, int64_t length) const { pack(to, zeros_.data(), 0, count, length); }

  // Packs one line of the window for the places from `begin` to `end`, a tap at a time. `to` is in the first one's row.
  void pack_taps(size_t index, const std::byte* line, int64_t begin, int64_t end, std::byte* to) const {
    const Problem::Term& term = problem_.terms[index];
    const Problem::Axis& axis = term.across;
    for (int64_t tap = 0; tap < axis.taps && begin < end; ++tap, to += term.channels * kernels_.level_bytes) {
      const Inside part = inside_[index][tap].within(begin, end);
      pack_zeros(to, part.begin - begin, term.channels);
      if (part.begin < part.end) {
        pack(to + (part.begin - begin) * row_bytes_, line + source_of(axis, part.begin, tap) * axis.pitch,
             axis.stride * axis.pitch, part.end - part.begin, term.channels);
      }
      pack_zeros(to + (part.end - begin) * row_bytes_, end - part.end, term.channels);
    }
  }

  // Where all its taps are inside and follow each other in memory, a line of the window is one run.
  void pack_line(size_t index, const std::byte* line, const Span& span, std::byte* to) const {
    const Problem::Term& term = problem_.terms[index];
    const Problem::Axis& axis = term.across;
    const Inside whole = Inside{inside_[index].front().begin, inside_[index].back().end}.within(span.begin, span.end);
    if (axis.dilation != 1 || axis.pitch != term.channels || whole.begin == whole.end) {
      return pack_taps(index, line, span.begin, span.end, to);
    }
    pack_taps(index, line, span.begin, whole.begin, to);
    pack(to + (whole.begin - span.begin) * row_bytes_, line + source_of(axis, whole.begin, 0) * axis.pitch,
         axis.stride * axis.pitch, whole.end - whole.begin, axis.taps * term.channels);
    pack_taps(index, line, whole.end, span.end, to + (whole.end - span.begin) * row_bytes_);
  }

  void pack_rows(const Block& block, int64_t group, std::byte* rows) const {
    for_each_span(problem_.height, problem_.width, block.row, block.rows, [&](const Span& span) {
      std::byte* to = rows + span.row * row_bytes_;
      for (size_t index = 0; index < problem_.terms.size(); ++index) {
        const Problem::Term& term = problem_.terms[index];
        const int64_t length = term.across.taps * term.channels;
        for (int64_t down = 0; down < term.down.taps; ++down, to += length * kernels_.level_bytes) {
          if (const std::byte* line = line_of(index, span, down)) {
            pack_line(index, line + group * term.channels, span, to);
          } else {
            pack_zeros(to, span.end - span.begin, length);
          }
        }
      }
    });
    // A filter that is computed at run time may hold anything there.
    pack_zeros(rows + levels_ * kernels_.level_bytes, block.rows, depth_ - levels_);
  }

  void fill_table(const Block& block, const std::byte** table) const {
    for_each_span(problem_.height, problem_.width, block.row, block.rows, [&](const Span& span) {
      const std::byte** entries = table + span.row;
      for (size_t index = 0; index < problem_.terms.size(); ++index) {
        const Problem::Axis axis = problem_.terms[index].across;
        for (int64_t down = 0; down < problem_.terms[index].down.taps; ++down) {
          const std::byte* line = line_of(index, span, down);
          for (int64_t tap = 0; tap < axis.taps; ++tap, entries += block.rows) {
            const Inside part = (line != nullptr ? inside_[index][tap] : Inside{}).within(span.begin, span.end);
            const std::byte** entry = std::fill_n(entries, part.begin - span.begin, zeros_.data());
            for (int64_t x = part.begin; x < part.end; ++x) *entry++ = line + source_of(axis, x, tap) * axis.pitch;
            std::fill_n(entry, span.end - part.end, zeros_.data());
          }
        }
      }
    });
  }

  void multiply(const Block& strip, const std::byte* weights, int64_t group, const Scratch& scratch) const {
    const auto columns = static_cast<int>(strip.columns);
    if (depthwise_) {
      const auto* table = reinterpret_cast<const std::byte* const*>(scratch.rows);
      kernels_.depthwise[signed_ ? 1 : 0]({table, depth_, strip.rows, strip.column, weights, columns, scratch.sums});
      return;
    }
    const int64_t pitch = skips_packing_ ? problem_.terms[0].across.pitch : row_bytes_;
    const std::byte* rows = skips_packing_ ? images_[0] + strip.row * pitch + group * depth_ : scratch.rows;
    // Where the weights stay in cache, the strips share the fetching of the next task's rows.
    const int64_t task_bytes = skips_packing_ && depth_ * problem_.channels <= kResidentBytes ? strip.rows * pitch : 0;
    kernels_.multiply(
        {.rows = rows,
         .pitch = pitch,
         .height = strip.rows,
         .weights = weights,
         .depth = depth_,
         .columns = columns,
         .zero_row = zero_row_.empty() ? nullptr : zero_row_.data(),
         .widened = scratch.widened,
         .sums = scratch.sums,
         .ahead = reinterpret_cast<uintptr_t>(rows) + task_bytes + task_bytes * strip.column / problem_.channels,
         .ahead_bytes = task_bytes * strip.columns / problem_.channels});
  }

  void run_task(int64_t task, const Scratch& scratch) const {
    const int64_t down = task / grid_.column_blocks;
    const int64_t across = task % grid_.column_blocks;
    const int64_t begin = first_column(across);
    const int64_t end = first_column(across + 1);
    Block strip{first_row(down), first_row(down + 1) - first_row(down), begin};
    if (depthwise_) fill_table(strip, reinterpret_cast<const std::byte**>(scratch.rows));
    for (; strip.column < end; strip.column += strip.columns) {
      const int64_t group = strip.column / group_columns_;
      const int64_t in_group = strip.column % group_columns_;
      strip.columns = std::min({int64_t{kStripColumns}, group_columns_ - in_group, end - strip.column});
      if (!depthwise_ && !skips_packing_ && (strip.column == begin || in_group == 0))
        pack_rows(strip, group, scratch.rows);
      const int64_t filter_column = group * divide_up(group_columns_, kPanel) * kPanel + in_group;
      multiply(strip, filter_ + filter_column * depth_, group, scratch);
      epilogue_.apply(scratch.sums, strip, scratch.epilogue);
    }
  }

  Problem problem_;
  const IntegerInstructionSet& kernels_;
  IntegerEpilogue epilogue_;
  ThreadPool& pool_;
  bool depthwise_, signed_, skips_packing_ = false;
  int64_t group_columns_;
  RowTiles tiles_;
  int64_t levels_ = 0, depth_ = 0;  // That a sum has, and the same with the filter's padding
  int64_t row_bytes_ = 0, most_rows_ = 0, unit_ = 0, group_units_ = 0;
  Grid grid_;
  std::vector<std::vector<Inside>> inside_;  // For each term's taps across
  std::vector<std::byte> zeros_, zero_row_;

  const std::byte* filter_ = nullptr;
  std::array<const std::byte*, 2> images_{};
};

}  // namespace

std::unique_ptr<Step> integer_step(Problem problem, const loop::Program& epilogue, const IntegerInstructionSet& kernels,
                                   Processor& processor) {
  if (problem.kernel == Kernel::BFloat16Direct) {
    for (Problem::Term& term : problem.terms) {
      for (int64_t* size : {&term.channels, &term.image_pitch, &term.down.pitch, &term.across.pitch}) *size *= 2;
    }
  }
  if (const int side = integer_winograd_side(problem, kernels)) {
    return integer_winograd_step(std::move(problem), side, epilogue, kernels, processor);
  }
  return std::make_unique<IntegerStep>(std::move(problem), epilogue, kernels, processor);
}

}  // namespace trivet::cpu
