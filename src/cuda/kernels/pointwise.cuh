// What the two kernels share that make a 1x1 convolution of 16-bit floats along with a neighbouring loop. Before it
// that is a Prologue, a function of each input element. After it that is the Mean of each channel of a small image.
//
// cuda/tactics/pointwise_joints.cpp writes those, the Epilogue and the Config.
#pragma once

#include "ampere.cuh"
#include "pairs.cuh"
#include "pixels.cuh"
#include "quick_math.cuh"

// Pitches count elements. Depth and channels are multiples of 8.
struct PointwiseSizes {
  int rows, depth, channels, height, width;
  int image_rows;  // That share a row of gates, or have one mean
  int image_pitch, filter_pitch, gate_pitch, residual_pitch, result_pitch;
};

struct PointwiseTensors {
  const void *image, *filter, *gate, *residual;
  void* result;                  // Or the means
  const void* input_vectors[4];  // The prologue's constants for each channel
  const char* vectors[4];        // The epilogue's, of 4 bytes each
};

struct NoPrologue {
  using Constant = float;
  using Gate = float;
  static constexpr bool kIsPresent = false, kHasGate = false, kIsProduct = false, kRectifies = false;
  static constexpr int kVectors = 0;
  __forceinline__ float operator()(float x, const float*, float) const { return x; }
};

struct NoMean {
  static constexpr bool kIsPresent = false;
};

template <class T>
__forceinline__ const T* row_of(const void* matrix, int row, int pitch) {
  return static_cast<const T*>(matrix) + i64(row) * pitch;
}

// Two FP16 values times two others, rounded as their FP32 products would be.
__forceinline__ u32 multiply_halves(u32 left, u32 right) {
#ifdef __CUDA_ARCH__
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(left) : "r"(right));
  return left;
#else
  const auto product = [&](int shift) { return widen(Half{u16(left >> shift)}) * widen(Half{u16(right >> shift)}); };
  return pack_halves(product(0), product(16));
#endif
}

// With 0 for what is negative. A NaN stays one.
template <class Element>
__forceinline__ void store_rectified(Vector<Element, 8>& piece, float (&values)[8]) {
#if __CUDA_ARCH__ >= 800
#pragma unroll
  for (int i = 0; i < 4; ++i) piece.packed[i] = rectified_pair_of(Element(), values[2 * i], values[2 * i + 1]);
#else
#pragma unroll
  for (float& value : values) value = maximum(value, 0.f);
  store_vector(piece.lanes, values);
#endif
}

// `constant(i, lane)` gives a lane's element of vector i. The arithmetic is most of a small tile's time, so a Prologue
// says if it is just a product with an FP16 gate, or leaves a last ReLU to the conversion.
template <class Prologue, class Element, class Gate, class Constant>
__forceinline__ void apply_prologue(const Prologue& prologue, Vector<Element, 8>& piece, const Vector<Gate, 8>& gates,
                                    Constant constant) {
  if constexpr (Prologue::kIsProduct) {
#pragma unroll
    for (int i = 0; i < 4; ++i) piece.packed[i] = multiply_halves(piece.packed[i], gates.packed[i]);
  } else if constexpr (Prologue::kIsPresent) {
    float values[8];
#pragma unroll
    for (int lane = 0; lane < 8; ++lane) {
      float constants[Prologue::kVectors + 1];
#pragma unroll
      for (int i = 0; i < Prologue::kVectors; ++i) constants[i] = constant(i, lane);
      values[lane] = prologue(widen(piece.lanes[lane]), constants, widen(gates.lanes[lane]));
    }
    Prologue::kRectifies ? store_rectified(piece, values) : store_vector(piece.lanes, values);
  }
}

// Filters are packed so that, of each strip of 32 columns, a thread has the sums of 8 neighbouring channels.
template <class Epilogue>
struct EightResults {
  using Result = typename Epilogue::Result;
  using Residuals = Vector<typename Epilogue::Residual, 8>;

  static __forceinline__ Residuals load_residuals(const PointwiseTensors& tensors, const PointwiseSizes& sizes, int row,
                                                  int channel, bool wanted) {
    return Residuals::load(row_of<typename Epilogue::Residual>(tensors.residual, row, sizes.residual_pitch) + channel,
                           Epilogue::kHasResidual & wanted & (channel < sizes.channels));
  }

  __forceinline__ EightResults(const Epilogue& epilogue, const float (&sums)[8], const Residuals& residuals,
                               const Vector<float, 8>* per_channel, const PointwiseSizes& sizes, int row, int channel) {
    const Pixel pixel = pixel_at(min(row, sizes.rows - 1), sizes.height, sizes.width);
#pragma unroll
    for (int i = 0; i < 8; ++i)
      values[i] =
          epilogue(sums[i], widen(residuals.lanes[i]), per_channel, i, pixel, min(channel + i, sizes.channels - 1));
  }

  __forceinline__ void save(const PointwiseTensors& tensors, const PointwiseSizes& sizes, int row, int channel,
                            bool wanted) const {
    Result* const to = static_cast<Result*>(tensors.result) + i64(row) * sizes.result_pitch + channel;
    if (wanted & (channel < sizes.channels)) Epilogue::store(to, values);
  }

  // As they would read back from memory.
  __forceinline__ void add_to(float (&totals)[8], bool wanted) const {
    Vector<Result, 8> stored;
    Epilogue::store(stored.lanes, values);
#pragma unroll
    for (int i = 0; i < 8; ++i) totals[i] += wanted ? widen(stored.lanes[i]) : 0.f;
  }

  typename Epilogue::Register values[8];
};

// Adds up a warp's 8 rows of a strip. Each lane gets one channel: that of column_of_total().
__forceinline__ float total_of_rows(float (&values)[8]) {
#pragma unroll
  for (int kept = 4; kept > 0; kept /= 2) {
    const bool keeps_upper = threadIdx.x & 4 * kept;
#pragma unroll
    for (int i = 0; i < kept; ++i) {
      const float lower = values[i], upper = values[i + kept];
      values[i] = (keeps_upper ? upper : lower) + __shfl_xor_sync(~0u, keeps_upper ? lower : upper, 4 * kept);
    }
  }
  return values[0];
}
__forceinline__ int column_of_total() { return threadIdx.x % 4 * 8 + threadIdx.x % 32 / 4; }

// From the `Parts` totals of a column, which lie `Columns` floats apart in shared memory.
template <int Parts, int Columns, class Mean>
__forceinline__ void store_mean(const Mean& mean, const float* totals, const PointwiseTensors& tensors,
                                const PointwiseSizes& sizes, int image, int channel) {
  float sum = 0;
#pragma unroll
  for (int part = 0; part < Parts; ++part) sum += totals[part * Columns];
  if (channel < sizes.channels)
    store(static_cast<typename Mean::Result*>(tensors.result)[i64(image) * sizes.result_pitch + channel], mean(sum));
}
