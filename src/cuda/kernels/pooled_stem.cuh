// A network's first convolution and the max pool after it, so that the large image between them is never stored.
//
// The image has been rearranged into cells, so a window is kTaps lines of kLineBytes in a row. A warp keeps the filter
// of 32 channels in registers, as mma's left operand, and walks down a strip of 16 pixels, two lines at a time. Its
// threads read the pixels straight from the cache: the order of the depth is free, so each takes 16 bytes in one piece.
// A thread's sums are 4 channels of 4 neighbouring pixels, so a pool of stride 2 needs just one pixel of another
// thread.
//
// Config gives the sizes and types, and Epilogue the function of each sum; see cuda/tactics/pooled_stem.cpp.
#pragma once

#include "ampere.cuh"
#include "pixels.cuh"
#include "quick_math.cuh"

struct StemGeometry {
  int tasks, spans, strips, bands, band_lines;  // A task is one warp's span of channels, strip and band of one image.
  int channels;
  int lines, width;                // Of the convolution's result
  int pooled_lines, pooled_width;  // Of the pool's
  int pad_top, pad_left;           // Likewise
  // In pieces of 16 bytes
  int image_pitch, line_pitch, cell_pitch, filter_pitch, filter_line_pitch;
  Strides result_strides;
};

struct StemTensors {
  const uint4 *cells, *filter;
  void* result;
  const char* vectors[4];
};

template <class Config, class Epilogue>
class PooledStem : Config {
  using Config::kLineBytes, Config::kTaps, Config::kWindow;
  using Piece = Vector<u32, 4>;
  using Values = float[2][4];  // By pooled pixel and channel

  static constexpr int kChunks = (kLineBytes + 63) / 64;
  static constexpr int kStripOutputs = kWindow == 3 ? 7 : 8;

 public:
  __forceinline__ PooledStem(const StemTensors& tensors, const StemGeometry& geometry)
      : tensors_(tensors), g_(geometry) {}

  __forceinline__ void compute(const Epilogue& epilogue) {
    let_next_kernel_start();
    u32 task = blockIdx.x * Config::kWarps + threadIdx.x / 32;
    const bool is_idle = task >= g_.tasks;
    const int first_channel = take_digit(task, g_.spans) * 32;
    const int first_x = take_digit(task, g_.strips) * kStripOutputs;
    const int first_line = take_digit(task, g_.bands) * g_.band_lines, image = task;
    load_constants(first_channel);
    wait_for_earlier_kernels();
    if (is_idle) return;

    // A pixel outside the image repeats the nearest, which is in every window that it is in.
    const auto start_of = [&](int x) {
      return min(max(2 * first_x - g_.pad_left + x, 0), g_.width - 1) * g_.cell_pitch;
    };
    const int pixel = row() / 2 * 4 + row() % 2;
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      columns_[pair] = tensors_.cells + i64(image) * g_.image_pitch + start_of(pixel + 2 * pair) + piece();
    }
    const int sector = min(start_of(0) + int(threadIdx.x % 32) * 2, start_of(15) + kLineBytes / 16 - 1);
    to_sector_ = sector - start_of(pixel) - piece();
    const int channel = first_channel + row() * 4, x = first_x + piece() * 2;
    const int end_x = channel < g_.channels ? min(first_x + kStripOutputs, g_.pooled_width) : 0;
    const int end_line = min(first_line + g_.band_lines, g_.pooled_lines);
    auto* const result =
        static_cast<typename Epilogue::Result*>(tensors_.result) + g_.result_strides.at({image, 0, x}, channel);

    // A window of 3 starts with the last line of the one above it.
    Values above = {};
#pragma unroll 1
    for (int y = first_line - (kWindow - 2); y < end_line; ++y) {
      Values upper, lower;
      convolve(upper, lower, 2 * y - g_.pad_top + kWindow - 2, epilogue);
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) {
        float pooled[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          pooled[i] = maximum(upper[pair][i], lower[pair][i]);
          if constexpr (kWindow == 3) pooled[i] = maximum(pooled[i], above[pair][i]);
          above[pair][i] = lower[pair][i];
        }
        if (x + pair < end_x && y >= first_line)
          Epilogue::store(result + g_.result_strides.at({0, y, pair}, 0), pooled);
      }
    }
    end_batch_of_copies();
    wait_for_copies<0>();
  }

 private:
  // By pair of channels, pair of pixels, channel and pixel.
  using Sums = typename Config::Sum[2][2][2][2];

  static __forceinline__ int row() { return threadIdx.x % 32 / 4; }
  static __forceinline__ int piece() { return threadIdx.x % 4; }
  static __forceinline__ Piece load(const uint4* from, int chunk) {
    const bool is_in_line = chunk * 64 + 64 <= kLineBytes || chunk * 64 + piece() * 16 < kLineBytes;
    return Piece::load(reinterpret_cast<const u32*>(from + chunk * 4), is_in_line);
  }
  static __forceinline__ int take_digit(u32& number, u32 base) {
    const u32 digit = number % base;
    number /= base;
    return digit;
  }

  __forceinline__ void load_constants(int first_channel) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // Where filters are packed for the other kernels' sake; see filter_row.
      const int channel = row() * 4 + i, packed = channel / 2 % 4 * 8 + channel / 8 * 2 + channel % 2;
      const uint4* const filter = tensors_.filter + (first_channel + packed) * g_.filter_pitch + piece();
#pragma unroll
      for (int part = 0; part < kTaps * kChunks; ++part) {
        const Piece words = load(filter + part / kChunks * g_.filter_line_pitch, part % kChunks);
#pragma unroll
        for (int word = 0; word < 4; ++word) {
          filter_[i / 2][part][word / 2][word % 2 * 2 + i % 2] = words.lanes[word];
        }
      }
    }
#pragma unroll
    for (int i = 0; i < Epilogue::kVectors; ++i) {
      vectors_[i].words[0] = reinterpret_cast<const uint4*>(tensors_.vectors[i])[first_channel / 4 + row()];
    }
  }

  // The largest across each window, on this line and the next.
  __forceinline__ void convolve(Values& upper, Values& lower, int line, const Epilogue& epilogue) const {
    const auto offset_of = [&](int cell_line) {
      return u32(min(max(cell_line, 0), g_.lines + kTaps - 2) * g_.line_pitch);
    };
    // A prefetch reaches only the second cache. These copies, which nothing reads, bring the next turn's lines to the
    // first.
#pragma unroll
    for (int ahead = 1; ahead <= 2; ++ahead) {
      start_copy<true>(start_of_shared_memory() + threadIdx.x * 16,
                       columns_[0] + (int(offset_of(line + kTaps + ahead)) + to_sector_), 16);
    }

    Sums sums[2] = {};
#pragma unroll
    for (int part = 0; part < (kTaps + 1) * kChunks; ++part) {
      const u32 offset = offset_of(line + part / kChunks);
      const Piece pixels[] = {load(columns_[0] + offset, part % kChunks), load(columns_[1] + offset, part % kChunks)};
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int half = i / 8, down = i / 4 % 2, channels = i / 2 % 2, pair = i % 2, own = part - down * kChunks;
        if (own < 0 || own >= kTaps * kChunks) continue;
        multiply_add(typename Config::Element(), sums[down][channels][pair][0], filter_[channels][own][half],
                     pixels[pair].lanes + 2 * half);
      }
    }
    pool_across(upper, sums[0], line, epilogue);
    pool_across(lower, sums[1], line + 1, epilogue);
  }

  // Rounding keeps order, so it may wait until the store. A line outside the image gives minus infinity.
  __forceinline__ void pool_across(Values& largest, const Sums& sums, int line, const Epilogue& epilogue) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float values[5];
#pragma unroll
      for (int x = 0; x < 4; ++x) values[x] = epilogue(sums[i / 2][x / 2][i % 2][x % 2], 0, vectors_, i, {}, 0);
      if constexpr (kWindow == 3) values[4] = __shfl_down_sync(~0u, values[0], 1);
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) {
        float value = maximum(values[2 * pair], values[2 * pair + 1]);
        if constexpr (kWindow == 3) value = maximum(value, values[2 * pair + 2]);
        largest[pair][i] = u32(line) < u32(g_.lines) ? value : same_bits<float>(0xFF800000);
      }
    }
  }

  const StemTensors& tensors_;
  const StemGeometry& g_;
  u32 filter_[2][kTaps * kChunks][2][4];  // By pair of channels, 64 bytes of depth, and half of that
  Vector<float, 8> vectors_[Epilogue::kVectors + 1];
  const uint4* columns_[2];
  int to_sector_;  // From the first of those to this thread's 32 bytes of the strip
};
