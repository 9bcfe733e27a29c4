// The kernel of pointwise.cuh for Hopper. The last warp has the copy engine fill a ring of stages, each with 64
// channels of depth, for one tile after another. Each warpgroup takes 64 rows through its registers, where the
// prologue is applied, to the tensor cores. With a Mean those rows are one image, and some that are not used.
#pragma once

#include "pointwise.cuh"
#include "tiles.cuh"

struct PointwiseMaps {
  const TensorMap &image, &filter, &gate;
};

template <class Config, class Prologue, class Epilogue, class Mean>
class WgmmaPointwise : Config {
  using Config::kColumns, Config::kGateRows, Config::kGroups, Config::kStages;
  using Element = typename Config::Element;
  using Piece = Vector<Element, 8>;
  using Results = EightResults<Epilogue>;

  static constexpr int kWorkers = 128 * kGroups, kStrips = kColumns / 32;
  static constexpr int kGateAt = 64 * 128, kGroupBytes = kGateAt + kGateRows * 128;
  static constexpr int kFilterAt = kGroups * kGroupBytes, kStageBytes = kFilterAt + kColumns * 128;
  // After the stages come the barriers, each warp's totals for a Mean, the epilogue's vectors and the prologue's.
  static constexpr int kBarriersAt = kStages * kStageBytes, kTotalsAt = kBarriersAt + 256;
  static constexpr int kVectorsAt = kTotalsAt + (Mean::kIsPresent ? 4 * kGroups * kColumns * 4 : 0);

 public:
  __forceinline__ WgmmaPointwise(char* shared, const PointwiseMaps& maps, const PointwiseTensors& tensors,
                                 const PointwiseSizes& sizes)
      : shared_(shared),
        start_(__cvta_generic_to_shared(shared)),
        maps_(maps),
        tensors_(tensors),
        s_(sizes),
        steps_((u32(s_.depth) + 63) / 64),
        across_((u32(s_.channels) + kColumns - 1) / kColumns),
        tiles_(across_ * ((u32(s_.rows) + kGroups * group_rows() - 1) / (kGroups * group_rows()))) {}

  __forceinline__ void compute(const Prologue& prologue, const Epilogue& epilogue, const Mean& mean) const {
    let_next_kernel_start();
    if (threadIdx.x == kWorkers) {
      prefetch(maps_.filter), prefetch(maps_.image);
      if (Prologue::kHasGate) prefetch(maps_.gate);
      for (int slot = 0; slot < kStages; ++slot) full(slot).init(1), empty(slot).init(4 * kGroups);
      publish_barriers();
    }
    __syncthreads();
    if (threadIdx.x >= kWorkers) {
      prefetch_filter();
      if (threadIdx.x == kWorkers) load_tiles();
      return;
    }
    stage_vectors();
    asm volatile("bar.sync 15, %0;" ::"n"(kWorkers) : "memory");
    wait_for_earlier_kernels();
    Ring<kStages> ring;
    for (u32 turn = blockIdx.x; turn < tiles_; turn += gridDim.x)
      compute_tile(tile_of(turn), ring, prologue, epilogue, mean);
  }

 private:
  struct Tile {
    int band, first_column;
  };

  static __forceinline__ int group() { return threadIdx.x / 128; }
  __forceinline__ Barrier full(int slot) const { return Barrier{start_ + kBarriersAt}[slot]; }
  __forceinline__ Barrier empty(int slot) const { return full(kStages + slot); }
  __forceinline__ u32 stage(int slot) const { return start_ + slot * kStageBytes; }
  __forceinline__ int group_rows() const { return Mean::kIsPresent ? s_.image_rows : 64; }
  __forceinline__ int first_row(Tile tile, int group) const { return (tile.band * kGroups + group) * group_rows(); }
  __forceinline__ int image_of(int row) const { return u32(min(row, s_.rows - 1)) / s_.image_rows; }
  __forceinline__ float* vector(int i) const {
    return reinterpret_cast<float*>(shared_ + kVectorsAt) + i * across_ * kColumns;
  }
  __forceinline__ float* input_vector(int i) const { return vector(Epilogue::kVectors) + i * steps_ * 64; }

  // The last pixels come first, since an earlier kernel left them in the cache.
  __forceinline__ Tile tile_of(u32 turn) const {
    const u32 tile = tiles_ - 1 - turn, band = tile / across_;
    return {int(band), int(tile - band * across_) * kColumns};
  }

  // It is seldom in the cache, and the stages may not hold it all.
  __forceinline__ void prefetch_filter() const {
    const int lines = s_.channels * s_.filter_pitch / 64;
    for (int line = blockIdx.x * 32 + threadIdx.x % 32; line < lines; line += gridDim.x * 32)
      prefetch_to_cache(row_of<Element>(tensors_.filter, line, 64));
  }

  __forceinline__ void start_stage(int slot, Tile tile, int step) const {
    full(slot).arrive_expecting(kStageBytes);
    load_box(stage(slot) + kFilterAt, maps_.filter, 64 * step, tile.first_column, full(slot));
  }

  __forceinline__ void load_tiles() const {
    int started = min(steps_, kStages);
    for (int step = 0; step < started; ++step) start_stage(step, tile_of(blockIdx.x), step);
    wait_for_earlier_kernels();
    Ring<kStages> ring{0, 1};
    for (u32 turn = blockIdx.x; turn < tiles_; turn += gridDim.x, started = 0) {
      const Tile tile = tile_of(turn);
      for (int step = 0; step < steps_; ++step, ring.advance()) {
        if (step >= started) empty(ring.index).wait(ring.lap), start_stage(ring.index, tile, step);
#pragma unroll
        for (int group = 0; group < kGroups; ++group) {
          const u32 to = stage(ring.index) + group * kGroupBytes;
          const int row = first_row(tile, group);
          load_box(to, maps_.image, 64 * step, row, full(ring.index));
          if (Prologue::kHasGate) load_box(to + kGateAt, maps_.gate, 64 * step, image_of(row), full(ring.index));
        }
      }
    }
  }

  // Of each 16 of the prologue's constants, the 4 that a thread needs become neighbours.
  __forceinline__ void stage_vectors() const {
    for (int channel = 8 * threadIdx.x; Prologue::kVectors > 0 && channel < 64 * steps_; channel += 8 * kWorkers) {
      using Constant = typename Prologue::Constant;
      Vector<Constant, 8> constants[Prologue::kVectors + 1];
#pragma unroll
      for (int i = 0; i < Prologue::kVectors; ++i) {
        constants[i] = Vector<Constant, 8>::load(static_cast<const Constant*>(tensors_.input_vectors[i]) + channel,
                                                 channel < s_.depth);
      }
#pragma unroll
      for (int i = 0; i < 8 * Prologue::kVectors; ++i)
        input_vector(i / 8)[channel / 16 * 16 + channel / 8 % 2 * 2 + i % 8 / 2 * 4 + i % 2] =
            widen(constants[i / 8].lanes[i % 8]);
    }
    for (int channel = 4 * threadIdx.x; channel < across_ * kColumns; channel += 4 * kWorkers) {
#pragma unroll
      for (int i = 0; i < Epilogue::kVectors; ++i) {
        Vector<float, 4>::load(reinterpret_cast<const float*>(tensors_.vectors[i]) + channel, channel < s_.channels)
            .save(vector(i) + channel);
      }
    }
  }

  // A thread's part of a step's 4 slices, after the prologue. `image` and `gate` are its rows' places in a stage.
  __forceinline__ void read_step(Piece (&pieces)[4], int step, Ring<kStages> ring, u32 image, u32 gate,
                                 const Prologue& prologue) const {
    Vector<float, 4> vectors[4][Prologue::kVectors + 1];
#pragma unroll
    for (int i = 0; i < 4 * Prologue::kVectors; ++i)
      vectors[i % 4][i / 4] =
          Vector<float, 4>::load(input_vector(i / 4) + 64 * step + i % 4 * 16 + threadIdx.x % 4 * 4);
    full(ring.index).wait(ring.lap);
    Piece gates[4] = {};
#pragma unroll
    for (int slice = 0; slice < 4; ++slice) {
      load_matrices(pieces[slice].packed, stage(ring.index) + (image ^ 32 * slice));
      if (Prologue::kHasGate) load_matrices(gates[slice].packed, stage(ring.index) + (gate ^ 32 * slice));
    }
#pragma unroll
    for (int slice = 0; slice < 4; ++slice) {
      apply_prologue(prologue, pieces[slice], gates[slice],
                     [&](int i, int lane) { return vectors[slice][i].lanes[lane / 4 * 2 + lane % 2]; });
    }
  }

  // Each step's prologue overlaps the multiplies of the one before it.
  __forceinline__ void multiply(float (&sums)[kColumns / 2], int first_row, Ring<kStages>& ring,
                                const Prologue& prologue) const {
    const int own_row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 16, byte = threadIdx.x % 32 / 16 * 16;
    const int gate_row = Prologue::kHasGate ? image_of(first_row + own_row) - image_of(first_row) : 0;
    const u32 image = group() * kGroupBytes + swizzled<128>(128 * own_row + byte);
    const u32 gate = group() * kGroupBytes + kGateAt + swizzled<128>(128 * gate_row + byte);
    Piece pieces[4];
    read_step(pieces, 0, ring, image, gate, prologue);
#pragma unroll 1
    for (int step = 0; step < steps_; ++step) {
      // Past the depth the prologue might give anything, even a NaN.
      int left[4][4];
#pragma unroll
      for (int i = 0; i < 16; ++i)
        pin(left[i / 4][i % 4] = 64 * step + i / 2 * 8 < s_.depth ? pieces[i / 4].packed[i % 4] : 0);
      const int slot = ring.index;
      const u64 filter = matrix_descriptor<128>(stage(slot) + kFilterAt);
      begin_multiplies();
#pragma unroll
      for (int slice = 0; slice < 4; ++slice) Config::multiply(sums, left[slice], filter + 2 * slice, 1);
      end_multiplies();
      ring.advance();
      if (step + 1 < steps_) read_step(pieces, step + 1, ring, image, gate, prologue);
      wait_for_multiplies<0>();
#pragma unroll
      for (float& sum : sums) pin(sum);
      if (threadIdx.x % 32 == 0) empty(slot).arrive();
    }
  }

  __forceinline__ void compute_tile(Tile tile, Ring<kStages>& ring, const Prologue& prologue, const Epilogue& epilogue,
                                    const Mean& mean) const {
    const int first = first_row(tile, group()), end = first + min(group_rows(), s_.rows - first);
    const int top = first + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4,
              left = tile.first_column + threadIdx.x % 4 * 8;
    typename Results::Residuals residuals[2 * kStrips];
#pragma unroll
    for (int i = 0; i < 2 * kStrips; ++i)
      residuals[i] = Results::load_residuals(tensors_, s_, top + i % 2 * 8, left + i / 2 * 32, top + i % 2 * 8 < end);
    float sums[kColumns / 2] = {};
#pragma unroll
    for (float& sum : sums) pin(sum);
    multiply(sums, first, ring, prologue);

    float* const totals = reinterpret_cast<float*>(shared_ + kTotalsAt) + group() * 4 * kColumns;
    if (Mean::kIsPresent) synchronize_warpgroup(group());  // The last tile's totals have been read.
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      const int channel = left + 32 * strip;
      Vector<float, 8> per_channel[Epilogue::kVectors + 1];
#pragma unroll
      for (int i = 0; i < Epilogue::kVectors; ++i) per_channel[i] = Vector<float, 8>::load(vector(i) + channel);
      float values[8] = {};
#pragma unroll
      for (int line = 0; line < 2; ++line) {
        const int row = top + 8 * line;
        float own[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) own[i] = sums[16 * strip + i / 2 * 4 + 2 * line + i % 2];
        const Results results(epilogue, own, residuals[2 * strip + line], per_channel, s_, row, channel);
        if constexpr (Mean::kIsPresent) {
          results.add_to(values, row < end);
        } else {
          results.save(tensors_, s_, row, channel, row < end);
        }
      }
      if constexpr (Mean::kIsPresent)
        totals[threadIdx.x % 128 / 32 * kColumns + 32 * strip + column_of_total()] = total_of_rows(values);
    }
    if constexpr (Mean::kIsPresent) {
      synchronize_warpgroup(group());
      for (int column = threadIdx.x % 128; column < kColumns && first < end; column += 128)
        store_mean<4, kColumns>(mean, totals + column, tensors_, s_, tile.band * kGroups + group(),
                                tile.first_column + column);
    }
  }

  char* const shared_;
  const u32 start_;
  const PointwiseMaps maps_;
  const PointwiseTensors& tensors_;
  const PointwiseSizes& s_;
  const int steps_;
  const u32 across_, tiles_;
};
