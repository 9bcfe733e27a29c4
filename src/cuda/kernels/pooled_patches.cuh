// What pooled_stem.cuh does, on Hopper's wgmma: a first convolution, and a max pool of stride 2.
//
// As in patch_convolution.cuh, the filter stays in shared memory and each warpgroup has patches of its own. The 64 rows
// are 8 by 8 pooled pixels, and are multiplied four times: for the even and the odd lines and columns of their windows.
// A window of 3 adds the first line and column of its neighbours, so a patch then gives only 7 by 7.
//
// Config gives the sizes, the type of a Sum, and multiply(); see cuda/tactics/pooled_patches.cpp. Cells is one of
// stem_cells.cuh.
#pragma once

#include "register_epilogue.cuh"
#include "stem_cells.cuh"

struct PooledGeometry {
  int patches, patches_down, patches_across, column_tiles;
  int lines, width;  // Of the convolution's result
  Pixel ends;        // The sizes of the pool's
  int pad_top, pad_left;
};

// Eight results in 16 bits each, which one instruction compares in pairs. A byte is the upper half of its 16 bits.
template <class T>
struct Pairs {
  u32 words[4];

  // The least value if it is not `wanted`.
  static __forceinline__ Pairs of(const Vector<T, 8>& values, bool wanted) {
    Pairs pairs;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 word = sizeof(T) == 2 ? values.packed[i] : values.packed[i / 2] << i % 2 * 8;
      pairs.words[i] = wanted ? word : least(T());
    }
    return pairs;
  }

  __forceinline__ Vector<T, 8> values() const {
    Vector<T, 8> values;
#pragma unroll
    for (int i = 0; i < 2 * sizeof(T); ++i) {
      values.packed[i] = sizeof(T) == 2 ? words[i] : __byte_perm(words[2 * i % 4], words[(2 * i + 1) % 4], 0x3715);
    }
    return values;
  }

  __forceinline__ void raise_to(const Pairs& other) {
#pragma unroll
    for (int i = 0; i < 4; ++i) raise(T(), words[i], other.words[i]);
  }

  // Those of the next row.
  __forceinline__ Pairs to_the_right() const {
    Pairs pairs;
#pragma unroll
    for (int i = 0; i < 4; ++i) pairs.words[i] = __shfl_down_sync(~0u, words[i], 4);
    return pairs;
  }

#define TRIVET_PAIRS(Element, instruction, bits)                                                                    \
  static __forceinline__ void raise(Element, u32& a, u32 b) { asm(instruction " %0, %0, %1;" : "+r"(a) : "r"(b)); } \
  static __forceinline__ u32 least(Element) { return bits; }
  TRIVET_PAIRS(Half, "max.NaN.f16x2", 0xFC00FC00)
  TRIVET_PAIRS(BFloat16, "max.NaN.bf16x2", 0xFF80FF80)
  TRIVET_PAIRS(signed char, "max.s16x2", 0x80008000)
  TRIVET_PAIRS(u8, "max.u16x2", 0)
#undef TRIVET_PAIRS
};

template <class Config, class Cells, class Finisher>
class PooledPatches : Config {
  using Config::kBoxes, Config::kColumns, Config::kDepthBytes, Config::kGroups, Config::kRowBytes, Config::kTaps;
  using Config::kWindow;
  using Result = typename Finisher::Result;

  static constexpr int kSpans = kColumns / 32, kSide = kWindow == 3 ? 7 : 8;
  static constexpr int kBoxChannels = kRowBytes / Config::kElementBytes;
  static constexpr int kFilterBoxBytes = kColumns * kRowBytes;

  // Shared memory, after the filter. Through an edge, a warp hands its first line to the one above.
  static constexpr int kPatchesAt = kTaps * kBoxes * kFilterBoxBytes;
  static constexpr int kEdgesAt = kPatchesAt + kGroups * Cells::kBytes;
  static constexpr int kVectorsAt = kEdgesAt + 2 * kSpans * kGroups * 128 * 16;
  static constexpr int kBarriersAt = kVectorsAt + Finisher::kVectors * kColumns * 4;
  static_assert(kBarriersAt + 8 * (1 + kGroups) <= Config::kSharedBytes);

  using Largest = Pairs<Result>[kSpans][2];

 public:
  __forceinline__ PooledPatches(char* shared, const Cells& cells, const PooledGeometry& geometry)
      : shared_(shared), base_(u32(__cvta_generic_to_shared(shared))), cells_(cells), g_(geometry) {}

  __forceinline__ void run(const TensorMap& filter, const Finisher& finisher) const {
    if (threadIdx.x == 0) set_up(filter);
    let_next_kernel_start();
    cells_.prepare(patch_of(threadIdx.x / 128));
    finisher.template stage_vectors<kColumns>(vectors(), first_channel());
    __syncthreads();

    // The shuffle tells the compiler that a warp's threads agree.
    const int group = __shfl_sync(~0u, threadIdx.x / 128, 0);
    const int walkers = gridDim.x / g_.column_tiles, stride = walkers * kGroups;
    int patch = group * walkers + blockIdx.x / g_.column_tiles;
    wait_for_earlier_kernels();
    request_patch(group, patch);
    filter_full().wait(0);
#pragma unroll 1
    for (int lap = 0; patch < g_.patches; patch += stride, lap ^= 1) {
      const Pixel corner = corner_of(patch);
      const RowPair rows{{corner.image, corner.y + int(threadIdx.x / 32 % 4 * 2), corner.x + int(threadIdx.x % 32 / 4)},
                         {0, 1, 0},
                         {g_.ends.image, min(corner.y + kSide, g_.ends.y), min(corner.x + kSide, g_.ends.x)}};
      cells_.await(patch_of(group), before_pool(corner), patch_full()[group], lap);
      Largest first_line, second_line;
      pool_across(first_line, group, 0, rows, finisher, [] {});
#pragma unroll
      for (int span = 0; kWindow == 3 && span < kSpans; ++span)
        *edge(lap, span) = same_bits<uint4>(first_line[span][0]);
      pool_across(second_line, group, 1, rows, finisher, [&] {
        synchronize_warpgroup(group);
        request_patch(group, patch + stride);
      });
      store(first_line, second_line, lap, rows, finisher);
    }
  }

 private:
  __forceinline__ float* vectors() const { return reinterpret_cast<float*>(shared_ + kVectorsAt); }
  __forceinline__ int first_channel() const { return blockIdx.x % g_.column_tiles * kColumns; }
  __forceinline__ Barrier filter_full() const { return {base_ + kBarriersAt}; }
  __forceinline__ Barrier patch_full() const { return filter_full()[1]; }
  __forceinline__ char* patch_of(int group) const { return shared_ + kPatchesAt + group * Cells::kBytes; }
  // Laps take turns, since a warpgroup synchronises just once in each.
  __forceinline__ uint4* edge(int lap, int span) const {
    return reinterpret_cast<uint4*>(shared_ + kEdgesAt) + (lap * kSpans + span) * kGroups * 128 + threadIdx.x;
  }

  __forceinline__ Pixel corner_of(int patch) const {
    const Pixel place = pixel_at(patch, g_.patches_down, g_.patches_across);
    return {place.image, place.y * kSide, place.x * kSide};
  }

  __forceinline__ void set_up(const TensorMap& filter) const {
    for (int i = 0; i <= kGroups; ++i) filter_full()[i].init(1);
    publish_barriers();
    show_to_copy_engine();
    filter_full().arrive_expecting(kPatchesAt);
#pragma unroll 1
    for (int i = 0; i < kTaps * kBoxes; ++i) {
      load_box(base_ + i * kFilterBoxBytes, filter, i * kBoxChannels, first_channel(), filter_full());
    }
  }

  __forceinline__ Pixel before_pool(const Pixel& corner) const {
    return {corner.image, 2 * corner.y - g_.pad_top, 2 * corner.x - g_.pad_left};
  }

  __forceinline__ void request_patch(int group, int patch) const {
    if (patch < g_.patches) cells_.request(patch_of(group), before_pool(corner_of(patch)), patch_full()[group]);
  }

  // The largest in one line of each window. `after_multiplies` is called once this thread's warp has done all of them.
  template <class Then>
  __forceinline__ void pool_across(Largest& largest, int group, int line, const RowPair& rows, const Finisher& finisher,
                                   Then after_multiplies) const {
#pragma unroll
    for (int column = 0; column < 2; ++column) {
      typename Config::Sum sums[kColumns / 2];
      multiply_patch(sums, group, column, line);
      if (column == 1) after_multiplies();
      const bool is_within_width = u32(2 * rows.upper.x + column - g_.pad_left) < u32(g_.width);
#pragma unroll
      for (int span = 0; span < kSpans; ++span) {
        const auto results = finisher.template apply<kColumns>(sums + span * 16, {}, vectors() + span * 32, rows, 0);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const bool is_within_height = u32(2 * (rows.upper.y + half) + line - g_.pad_top) < u32(g_.lines);
          const auto own = Pairs<Result>::of(results.rows[half], is_within_width && is_within_height);
          if (column == 0) largest[span][half] = own;
          if (column == 1 || kWindow == 3) largest[span][half].raise_to(column == 1 ? own : own.to_the_right());
        }
      }
    }
  }

  __forceinline__ void multiply_patch(typename Config::Sum (&sums)[kColumns / 2], int group, int column,
                                      int line) const {
    u64 image = Cells::descriptor(base_ + kPatchesAt + group * Cells::kBytes),
        filter = matrix_descriptor<kRowBytes>(base_);
    // Or the compiler would keep every step's descriptors from one call to the next.
    asm volatile("" : "+l"(image), "+l"(filter));
    begin_multiplies();
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
#pragma unroll
      for (int byte = 0; byte < kDepthBytes; byte += 32) {
        const int box = byte / kRowBytes, in_row = byte % kRowBytes;
        Config::multiply(sums, image + Cells::step(column, line + tap, byte),
                         filter + ((tap * kBoxes + box) * kFilterBoxBytes + in_row) / 16, tap || byte);
      }
    }
    end_multiplies();
    wait_for_multiplies<0>();
#pragma unroll
    for (auto& sum : sums) pin(sum);
  }

  __forceinline__ void store(const Largest& first_line, Largest& largest, int lap, const RowPair& rows,
                             const Finisher& finisher) const {
    const auto result_rows = finisher.results_of(rows, finisher.g.channels);
#pragma unroll
    for (int span = 0; span < kSpans; ++span) {
      auto& [upper, lower] = largest[span];
      upper.raise_to(first_line[span][0]);
      lower.raise_to(first_line[span][1]);
      if constexpr (kWindow == 3) {
        upper.raise_to(first_line[span][1]);
        if (threadIdx.x % 128 < 96) lower.raise_to(same_bits<Pairs<Result>>(edge(lap, span)[32]));
      }
      result_rows.template store<false>({{upper.values(), lower.values()}}, first_channel() + span * 32);
    }
  }

  char* const shared_;
  const u32 base_;
  const Cells cells_;
  const PooledGeometry& g_;
};
