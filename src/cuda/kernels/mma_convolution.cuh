// Convolution as a matrix product, for any GPU with tensor cores. Rows are output pixels, columns are the output
// channels of one group, and the depth runs over the filter's taps and that group's input channels.
//
// A block has one tile. All its threads fill a ring of stages, and work out the padding, strides and taps themselves.
// Each warp multiplies a part of the tile, and finishes it from its registers. Where tiles are few, kWarpsDeep warps
// share such a part, and each takes some of every step's depth.
//
// Config gives the sizes and types, and Epilogue the function of each sum; see cuda/tactics/mma_convolution.cpp.
#pragma once

#include "fragments.cuh"
#include "pixels.cuh"
#include "quick_math.cuh"

// A place in the depth, which is counted in pieces of 16 bytes.
struct Depth {
  int down, across, piece;
};

struct Slide {
  int taps, stride, dilation, pad, extent;
  int pitch;  // In pieces
};

// One image and filter.
struct MmaTerm {
  int steps, depth_pieces, tap_pieces;
  Depth step;
  int pixel_bytes, group_bytes;
  int is_plain;        // Row r reads pixel r, and pixels are evenly spaced.
  int prefetch_lines;  // Of 128 bytes of the filter
  int image_pitch;
  int image_pieces;  // Of the padded batch. It is here so that a size which 32 bits cannot index is refused.
  Slide down, across;
};

struct MmaGeometry {
  // In a batch of matrix products, each line of pixels is a matrix with a filter of its own. Else all are one.
  int matrix_rows, filter_rows_by_image, filter_rows_by_line;
  int height, width, channels;  // Of the result
  int groups, group_channels, group_filter_rows;
  int result_pitch, residual_pitch;
  int backwards;  // Starts with the last pixels, which an earlier kernel left in the cache.
  MmaTerm terms[2];
};

struct MmaTensors {
  const uint4* images[2];
  const uint4* filters[2];
  const void* residual;
  void* result;
  const char* vectors[4];  // The epilogue's per-channel operands, of 4 bytes each
};

template <class Config, class Epilogue>
class MmaConvolution : Config {
  using Config::kHasWindow, Config::kIsBatched, Config::kKeepsInL1, Config::kStages, Config::kStepBytes;
  using Config::kWarpColumns, Config::kWarpRows, Config::kWarpsAcross, Config::kWarpsDeep, Config::kWarpsDown;
  using Result = typename Epilogue::Result;
  using Residual = typename Epilogue::Residual;
  using Operand = Fragment<Config>;

  static constexpr int kRows = kWarpsDown * kWarpRows, kColumns = kWarpsAcross * kWarpColumns;
  static constexpr int kLayerWarps = kWarpsDown * kWarpsAcross, kThreads = 32 * kLayerWarps * kWarpsDeep;
  static constexpr int kFilterAt = kRows * kStepBytes, kStageBytes = kFilterAt + kColumns * kStepBytes;
  static constexpr int kSlices = kStepBytes / 32 / kWarpsDeep, kSlabs = kWarpRows / 16, kBands = kWarpColumns / 16;
  // Together the threads copy kPassRows rows at a time: first the image's, and then the filter's.
  static constexpr int kStepPieces = kStepBytes / 16, kPassRows = kThreads / kStepPieces;
  static constexpr int kImagePasses = kRows / kPassRows, kPasses = kImagePasses + kColumns / kPassRows;
  static_assert(kRows % kPassRows == 0 && kColumns % kPassRows == 0 && kPassRows % 8 == 0 && kSlices % 2 == 0);

  using Sums = typename Config::Sum[kSlabs][kWarpColumns / 2];

 public:
  // Blocks that are neighbours read the same pixels.
  __forceinline__ MmaConvolution(const MmaTensors& tensors, const MmaGeometry& geometry)
      : tensors_(tensors), g_(geometry) {
    const u32 across = (u32(g_.group_channels) + kColumns - 1) / kColumns;
    const u32 tile = g_.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x, band = tile / (across * g_.groups);
    const u32 column = tile - band * across * g_.groups;
    group_ = Config::kIsGrouped ? column / across : 0, first_column_ = (column - group_ * across) * kColumns;
    const u32 down = (u32(g_.matrix_rows) + kRows - 1) / kRows, matrix = kIsBatched ? band / down : 0;
    const int row = (band - matrix * down) * kRows;
    first_row_ = matrix * g_.matrix_rows + row, rows_ = min(g_.matrix_rows - row, kRows);
  }

  __forceinline__ void compute(const Epilogue& epilogue) const {
    let_next_kernel_start();
    prefetch_constants();
    Sums sums = {};
#pragma unroll
    for (int term = 0; term < Config::kTerms; ++term) add_term(sums, term);
    Copy<Config>::drain();
    if constexpr (kWarpsDeep > 1) add_up_layers(sums);
    if (layer() == 0) finish(sums, epilogue);
  }

 private:
  static __forceinline__ int layer() { return kWarpsDeep > 1 ? threadIdx.x / 32 / kLayerWarps : 0; }
  static __forceinline__ int warp_row() { return (threadIdx.x / 32 / kWarpsAcross - layer() * kWarpsDown) * kWarpRows; }
  static __forceinline__ int warp_column() { return threadIdx.x / 32 % kWarpsAcross * kWarpColumns; }
  __forceinline__ Pixel pixel_of(int row) const { return pixel_at(first_row_ + row, g_.height, g_.width); }
  __forceinline__ int first_channel() const { return group_ * g_.group_channels + first_column_; }
  __forceinline__ int end_of_group() const { return min((group_ + 1) * g_.group_channels, g_.channels); }

  // Swizzled, so that the same piece of 8 rows lies in different banks.
  static __forceinline__ u32 place_in_stage(int row, int byte) {
    const u32 offset = row * kStepBytes + byte;
    return offset ^ (kStepBytes > 128 ? row % 8 * 16 : offset >> 3 & (kStepBytes - 16));
  }

  // A thread copies the same piece of every kPassRows-th row of each stage.
  class Loader {
   public:
    __forceinline__ Loader(const MmaConvolution& tile, int which)
        : term_(tile.g_.terms[which]), place_(settled(place_in_stage(row(), threadIdx.x % kStepPieces * 16))) {
      const MmaGeometry& g = tile.g_;
      const Pixel first = kIsBatched ? tile.pixel_of(0) : Pixel{};
      const i64 filter_row = first.image * g.filter_rows_by_image + first.y * g.filter_rows_by_line +
                             tile.group_ * g.group_filter_rows + tile.first_column_;
      filter_ = settled(tile.tensors_.filters[which] + (filter_row + row()) * term_.depth_pieces);
      filter_rows_ = settled(g.group_filter_rows - tile.first_column_ - row());
      image_ = settled(tile.tensors_.images[which] + tile.group_ * term_.group_bytes / 16);
      bytes_ = min(term_.pixel_bytes - tile.group_ * term_.group_bytes, term_.group_bytes);

      piece_ = threadIdx.x % kStepPieces;
      if constexpr (kHasWindow) {
        const u32 tap = u32(piece_) / term_.tap_pieces, down = tap / term_.across.taps;
        depth_ = {int(down), int(tap - down * term_.across.taps), int(piece_ - tap * term_.tap_pieces)};
      }
#pragma unroll
      for (int pass = 0; pass < kImagePasses; ++pass) {
        // Rows past the end repeat the last, and are not stored.
        const int own = min(row() + pass * kPassRows, tile.rows_ - 1);
        if (!kHasWindow && term_.is_plain) {
          corners_[pass].offset = settled((tile.first_row_ + own) * term_.across.pitch);
        } else {
          const Pixel pixel = tile.pixel_of(own);
          const int y = pixel.y * term_.down.stride - term_.down.pad,
                    x = pixel.x * term_.across.stride - term_.across.pad;
          corners_[pass] = {settled(pixel.image * term_.image_pitch + offset_of(y, x)), settled(y), settled(x)};
        }
      }
    }

    // Passes `first` up to `end` of the current step. Conditions are joined with &, for && would become branches.
    __forceinline__ void start(u32 stage, int first, int end) {
      const bool in_depth = piece_ < term_.depth_pieces;
      const int y = kHasWindow ? settled(depth_.down * term_.down.dilation) : 0;
      const int x = kHasWindow ? settled(depth_.across * term_.across.dilation) : 0;
      const int piece = kHasWindow ? depth_.piece : piece_, left = bytes_ - 16 * piece;
      const uint4 *image = settled(image_ + (offset_of(y, x) + piece)), *filter = settled(filter_ + piece_);
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (pass < first || pass >= end) continue;
        if (pass < kImagePasses) {
          const Corner& corner = corners_[pass];
          bool wanted = left > 0;
          if constexpr (kHasWindow) {
            wanted &= in_depth & (u32(corner.y + y) < u32(term_.down.extent)) &
                      (u32(corner.x + x) < u32(term_.across.extent));
          }
          copies_[pass].template start<kKeepsInL1>(target(stage, pass), image + corner.offset, wanted, left);
        } else {
          const int down = (pass - kImagePasses) * kPassRows;
          copies_[pass].start(target(stage, pass), filter + down * term_.depth_pieces, in_depth & (down < filter_rows_),
                              16);
        }
      }
    }

    // Moves on to the next step. It has no branch, so that the compiler may mix it with the multiplies.
    __forceinline__ void finish(u32 stage) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) copies_[pass].finish(target(stage, pass));
      Copy<Config>::end_batch();
      piece_ += kStepPieces;
      if constexpr (kHasWindow) {
        const int carry = add_digit(depth_.piece, term_.step.piece, term_.tap_pieces);
        depth_.down += term_.step.down + add_digit(depth_.across, term_.step.across + carry, term_.across.taps);
      }
    }

   private:
    // Of a row's window. It may lie in the padding.
    struct Corner {
      int offset, y, x;
    };

    static __forceinline__ int row() { return threadIdx.x / kStepPieces; }
    static __forceinline__ int add_digit(int& digit, int addend, int base) {
      const bool carries = digit + addend >= base;
      digit += carries ? addend - base : addend;
      return carries;
    }
    __forceinline__ int offset_of(int y, int x) const { return y * term_.down.pitch + x * term_.across.pitch; }
    __forceinline__ u32 target(u32 stage, int pass) const { return stage + place_ + pass * kPassRows * kStepBytes; }

    const MmaTerm& term_;
    const u32 place_;
    const uint4 *image_, *filter_;
    int bytes_, filter_rows_, piece_;
    Depth depth_;
    Corner corners_[kImagePasses];
    Copy<Config> copies_[kPasses];
  };

  // A warp's operands for 32 bytes of depth.
  struct Slice {
    __forceinline__ void load(u32 stage, int own_slice) {
      const int slice = layer() * kSlices + own_slice;
      const u32 image = stage + (place_in_stage(warp_row() + Operand::left_row(), Operand::left_byte()) ^ slice * 32);
      const u32 filter = stage + kFilterAt +
                         (place_in_stage(warp_column() + Operand::right_row(), Operand::right_byte()) ^ slice * 32);
#pragma unroll
      for (int i = 0; i < kSlabs; ++i) left[i].load(image + i * 16 * kStepBytes);
#pragma unroll
      for (int i = 0; i < kBands; ++i) right[i].load(filter + i * 16 * kStepBytes);
    }

    __forceinline__ void add_to(Sums& sums) {
#pragma unroll
      for (Operand& each : right) each.round();
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        left[slab].round();
#pragma unroll
        for (int band = 0; band < kBands; ++band) multiply_add(sums[slab] + 8 * band, left[slab], right[band]);
      }
    }

    Operand left[kSlabs], right[kBands];
  };

  // Each slice is read from shared memory while the one before it is multiplied. So a step's barrier comes before its
  // last multiplies, when no warp needs its stage any more. Steps past the end load zeros, so there is no tail.
  __forceinline__ void add_term(Sums& sums, int term) const {
    const u32 first = start_of_shared_memory(), last = first + (kStages - 1) * kStageBytes;
    Loader loader(*this, term);
    wait_for_earlier_kernels();
#pragma unroll 1
    for (u32 stage = first; stage < last; stage += kStageBytes) loader.start(stage, 0, kPasses), loader.finish(stage);
    if (Epilogue::kHasResidual && term == 0) prefetch_residual();
    Copy<Config>::template wait_for_block<kStages - 2>();

    u32 read = first, written = last;
    Slice slices[2];
    slices[0].load(read, 0);
#pragma unroll 1
    for (int step = g_.terms[term].steps; step > 0; --step) {
      // Copies are spread over the slices, unless this step must wait for them.
      constexpr int kShare = kStages == 2 ? kPasses : (kPasses + kSlices - 2) / (kSlices - 1);
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        if (slice == kSlices - 1) {
          loader.finish(written);
          Copy<Config>::template wait_for_block<kStages - 2>();
          written = read, read = read == last ? first : read + kStageBytes;
        }
        slices[(slice + 1) % 2].load(read, (slice + 1) % kSlices);
        loader.start(written, slice * kShare, (slice + 1) * kShare);
        slices[slice % 2].add_to(sums);
      }
    }
    if (term + 1 < Config::kTerms) Copy<Config>::template wait_for_block<0>();
  }

  // Into the first, through the stages, and in a fixed order so that results repeat.
  static __forceinline__ void add_up_layers(Sums& sums) {
    using Part = Vector<typename Config::Sum, 4>;
    constexpr int kLayerThreads = 32 * kLayerWarps, kSlabParts = kWarpColumns / 8, kParts = kSlabs * kSlabParts;
    static_assert((kWarpsDeep - 1) * kRows * kColumns * 4 <= kStages * kStageBytes);
    const auto place = [](int layer, int part) {
      return start_of_shared_memory() +
             (((layer - 1) * kParts + part) * kLayerThreads + threadIdx.x % kLayerThreads) * 16;
    };
    __syncthreads();
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      Part own;
#pragma unroll
      for (int i = 0; i < 4; ++i) own.lanes[i] = sums[part / kSlabParts][part % kSlabParts * 4 + i];
      if (layer() > 0) store_shared(place(layer(), part), own.words[0]);
    }
    __syncthreads();
    if (layer() > 0) return;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
#pragma unroll
      for (int from = 1; from < kWarpsDeep; ++from) {
        Part other;
        other.words[0] = load_shared(place(from, part));
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[part / kSlabParts][part % kSlabParts * 4 + i] += other.lanes[i];
      }
    }
  }

  __forceinline__ const Residual* residual_at(int row, int channel) const {
    return static_cast<const Residual*>(tensors_.residual) + i64(first_row_ + row) * g_.residual_pitch + channel;
  }

  // They are seldom in the cache, and a few stages cannot hide a trip to memory at every step. So the first blocks ask
  // for all of the filters at once.
  __forceinline__ void prefetch_constants() const {
    constexpr u32 kBlocks = 64;
    if (blockIdx.x >= kBlocks) return;
    const int first = blockIdx.x * kThreads + threadIdx.x, stride = min(gridDim.x, kBlocks) * kThreads;
#pragma unroll
    for (int term = 0; term < Config::kTerms; ++term) {
#pragma unroll 1
      for (int line = first; line < g_.terms[term].prefetch_lines; line += stride)
        prefetch_to_cache(tensors_.filters[term] + 8 * line);
    }
#pragma unroll
    for (int i = 0; i < Epilogue::kVectors; ++i) {
      if (32 * first < g_.channels) prefetch_to_cache(tensors_.vectors[i] + 128 * first);
    }
  }

  __forceinline__ void prefetch_residual() const {
    constexpr int kLineColumns = 128 / sizeof(Residual), kLines = (kColumns + kLineColumns - 1) / kLineColumns;
    for (int line = threadIdx.x; line < rows_ * kLines; line += kThreads) {
      const int channel = first_channel() + line % kLines * kLineColumns;
      if (channel < end_of_group()) prefetch_to_cache(residual_at(line / kLines, channel));
    }
  }

  // Of each 32 columns, mma gives a thread 4 pairs, 8 apart, in two rows. Filters are packed in the order that makes
  // those 8 neighbouring channels, so memory is read and written up to 16 bytes at a time. A Strip is such channels of
  // all the thread's rows.
  static constexpr int kLanes = sizeof(Result) == 4 || sizeof(Residual) == 4 ? 4 : 8;
  struct Strip {
    Vector<float, 8> per_channel[Epilogue::kVectors + 1];
    Vector<Residual, kLanes> residuals[2 * kSlabs];
  };

  static __forceinline__ int row_of_line(int line) { return warp_row() + threadIdx.x % 32 / 4 + 8 * line; }
  // `own` counts this thread's channels.
  __forceinline__ int channel_of(int own) const {
    return first_channel() + warp_column() + own / 8 * 32 + threadIdx.x % 4 * 8 + own % 8;
  }

  __forceinline__ void load_strip(Strip& strip, int own) const {
    const int channel = channel_of(own);
    const bool exists = channel < end_of_group();
#pragma unroll
    for (int i = 0; i < Epilogue::kVectors; ++i) {
      strip.per_channel[i] =
          Vector<float, 8>::load(reinterpret_cast<const float*>(tensors_.vectors[i]) + channel - own % 8, exists);
    }
#pragma unroll
    for (int line = 0; line < 2 * kSlabs; ++line) {
      const int row = row_of_line(line);
      strip.residuals[line] =
          Vector<Residual, kLanes>::load(residual_at(row, channel), Epilogue::kHasResidual & exists & (row < rows_));
    }
  }

  __forceinline__ void store_strip(const Sums& sums, const Strip& strip, int own, const Epilogue& epilogue) const {
    const int channel = channel_of(own);
    if (channel >= end_of_group()) return;
#pragma unroll
    for (int line = 0; line < 2 * kSlabs; ++line) {
      const int row = row_of_line(line);
      const Pixel pixel = pixel_of(min(row, rows_ - 1));
      typename Epilogue::Register results[kLanes];
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        const int i = own + lane;
        results[lane] =
            epilogue(sums[line / 2][i / 2 * 4 + line % 2 * 2 + i % 2], widen(strip.residuals[line].lanes[lane]),
                     strip.per_channel, i % 8, pixel, min(channel + lane, g_.channels - 1));
      }
      Result* const to = static_cast<Result*>(tensors_.result) + i64(first_row_ + row) * g_.result_pitch + channel;
      if (row < rows_) Epilogue::store(to, results);
    }
  }

  // The compiler cannot move a load above a store, which might be to the same memory. So they are a strip ahead, where
  // there are registers for that.
  __forceinline__ void finish(const Sums& sums, const Epilogue& epilogue) const {
    constexpr int kStrips = kWarpColumns / 4 / kLanes, kAhead = Epilogue::kHasResidual && kSlabs > 3 ? 0 : 1;
    Strip strips[2];
#pragma unroll
    for (int i = -kAhead; i < kStrips; ++i) {
      if (i + kAhead < kStrips) load_strip(strips[(i + kAhead) % 2], (i + kAhead) * kLanes);
      if (i >= 0) store_strip(sums, strips[i % 2], i * kLanes, epilogue);
    }
  }

  const MmaTensors& tensors_;
  const MmaGeometry& g_;
  int first_row_, rows_, group_, first_column_;
};
