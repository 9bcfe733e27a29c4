// Convolution in which each channel has a filter of its own, without the tensor cores. A thread has a few neighbouring
// channels of a patch of results, so that it loads and widens each input once for several taps. Tensors are
// channels-last, and a patch's results are one dilation apart, so that they share their inputs.
//
// Config gives the sizes and types, and Epilogue the function of each sum; see cuda/tactics/depthwise.cpp.
#pragma once

#include "pixels.cuh"
#include "quick_math.cuh"

struct DepthwiseAxis {
  int results, patches, pad, extent;
  int pitch;  // Of the image
};

struct DepthwiseGeometry {
  int threads, channels;
  int image_pitch, filter_pitch, result_pitch, residual_pitch;
  int backwards;  // Starts with the last pixels, which an earlier kernel left in the cache.
  DepthwiseAxis down, across;
};

template <class Config, class Epilogue>
struct Depthwise : Config {
  using Config::kColumns, Config::kLanes, Config::kRows;
  using Config::kDilationAcross, Config::kStrideAcross, Config::kTapsAcross;
  using Config::kDilationDown, Config::kStrideDown, Config::kTapsDown;
  using Element = typename Config::Element;
  using Weight = typename Config::Weight;
  using Sum = typename Config::Sum;
  using Result = typename Epilogue::Result;
  using Residual = typename Epilogue::Residual;
  using Sums = Sum[kRows][kColumns][kLanes];

  __forceinline__ void compute(const Epilogue& epilogue) const {
    let_next_kernel_start();
    const u32 thread = (g.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x) * Config::kThreads + threadIdx.x;
    const u32 per_pixel = (u32(g.channels) + kLanes - 1) / kLanes;
    const Pixel patch = pixel_at(thread / per_pixel, g.down.patches, g.across.patches);
    const Pixel first{patch.image, first_of_patch<kRows, kDilationDown>(patch.y),
                      first_of_patch<kColumns, kDilationAcross>(patch.x)};
    const int channel = thread % per_pixel * kLanes;

    // Constants are seldom in the cache, so they are asked for while the kernel before still runs.
    if (const u32 tap = thread / per_pixel; tap < kTapsDown * kTapsAcross)
      prefetch_to_cache(filter + channel + i64(tap) * g.filter_pitch);
    Vector<float, 8> per_channel[Epilogue::kVectors + 1];
#pragma unroll
    for (int i = 0; i < Epilogue::kVectors; ++i) {
      const auto values = Vector<float, kLanes>::load(reinterpret_cast<const float*>(vectors[i]) + channel);
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) per_channel[i].lanes[lane] = values.lanes[lane];
    }
    wait_for_earlier_kernels();
    if (thread >= u32(g.threads)) return;
    Sums sums = {};
    add_taps(sums, first, channel);
    finish(sums, first, channel, per_channel, epilogue);
  }

  template <int Size, int Dilation>
  static __forceinline__ int first_of_patch(u32 patch) {
    return patch / Dilation * Size * Dilation + patch % Dilation;
  }

  template <class T>
  static __forceinline__ void load(Sum (&to)[kLanes], const T* from, bool wanted = true) {
    const auto vector = Vector<T, kLanes>::load(from, wanted);
#pragma unroll
    for (int i = 0; i < kLanes; ++i) to[i] = Sum(widen(vector.lanes[i]));
  }

  // Once unrolled, each weight is loaded once, and kept for as long as the patch's rows need it.
  __forceinline__ void add_taps(Sums& sums, Pixel first, int channel) const {
    constexpr int kLines = (kRows - 1) * kStrideDown + kTapsDown,
                  kInputs = (kColumns - 1) * kStrideAcross + kTapsAcross;
    const int top = first.y * kStrideDown - g.down.pad, left = first.x * kStrideAcross - g.across.pad;
    const Element* const corner = image + i64(first.image) * g.image_pitch + i64(left) * g.across.pitch + channel;
#pragma unroll Config::kUnrolledLines
    for (int line = 0; line < kLines; ++line) {
      const int y = top + line * kDilationDown;
      const Element* const row_start = corner + i64(y) * g.down.pitch;
      Sum inputs[kInputs][kLanes];
#pragma unroll
      for (int i = 0; i < kInputs; ++i) {
        const bool inside = u32(y) < u32(g.down.extent) && u32(left + i * kDilationAcross) < u32(g.across.extent);
        load(inputs[i], row_start + i64(i * kDilationAcross) * g.across.pitch, inside);
      }
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const int down = line - row * kStrideDown;
        if (down < 0 || down >= kTapsDown) continue;
#pragma unroll
        for (int across = 0; across < kTapsAcross; ++across) {
          Sum weights[kLanes];
          load(weights, filter + channel + i64(down * kTapsAcross + across) * g.filter_pitch);
#pragma unroll
          for (int i = 0; i < kColumns * kLanes; ++i) {
            const int column = i / kLanes, lane = i % kLanes;
            sums[row][column][lane] += inputs[column * kStrideAcross + across][lane] * weights[lane];
          }
        }
      }
    }
  }

  __forceinline__ void finish(const Sums& sums, Pixel first, int channel, const Vector<float, 8>* per_channel,
                              const Epilogue& epilogue) const {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int y = first.y + row * kDilationDown;
      if (y >= g.down.results) break;
      const i64 pixel = (i64(first.image) * g.down.results + y) * g.across.results + first.x;
      // All before any store, which might be to the same memory.
      Vector<Residual, kLanes> residuals[kColumns];
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        const int right = column * kDilationAcross;
        residuals[column] = Vector<Residual, kLanes>::load(
            residual + pixel * g.residual_pitch + channel + i64(right) * g.residual_pitch,
            Epilogue::kHasResidual && first.x + right < g.across.results);
      }
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        const int right = column * kDilationAcross;
        const Pixel place{first.image, y, min(first.x + right, g.across.results - 1)};
        typename Epilogue::Register results[kLanes];
#pragma unroll
        for (int i = 0; i < kLanes; ++i) {
          results[i] = epilogue(sums[row][column][i], widen(residuals[column].lanes[i]), per_channel, i, place,
                                min(channel + i, g.channels - 1));
        }
        if (first.x + right < g.across.results)
          Epilogue::store(result + pixel * g.result_pitch + channel + i64(right) * g.result_pitch, results);
      }
    }
  }

  const Element* image;
  const Weight* filter;  // A row of channels for each tap
  const Residual* residual;
  Result* result;
  const DepthwiseGeometry& g;
  const char* vectors[4];  // The epilogue's per-channel operands, of 4 bytes each
};
