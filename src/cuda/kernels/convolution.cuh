// Convolution as a matrix product, for Hopper: rows are output pixels, columns are output channels, and the depth runs
// over each filter's taps and input channels. Tensors are channels-last.
//
// A block walks over tiles, and its warps have three roles:
//   the loader      fills a ring of stages with the operands; the copy engine does the padding, strides and taps
//   the warpgroups  multiply, then run the epilogue in a result slot
//   the storer      fills that slot with the epilogue's operands beforehand, and writes it out afterwards
//
// The warpgroups share each tile's rows, or take turns at whole tiles, so that one's epilogue overlaps the other's
// multiplies. The cache cannot feed every block its own operands, so two may pair up, and each load half of the one
// that they have in common.
//
// A Tail is a second, 1x1 convolution of the result. A block then takes all the tiles of some pixels in turn, and
// multiplies each by the tail's filter while it is still in its slot. The tail's result is one more tile.
//
// Config gives the sizes, the type of a Sum, and multiply(): one wgmma of 64 rows by kColumns by 32 bytes of depth.
// Epilogue gives the function of each sum; see cuda/tactics/convolution_source.cpp for both.
#pragma once

#include "pixels.cuh"
#include "quick_math.cuh"
#include "tiles.cuh"

// One image and filter. A step of the depth is one tap of one block of channels.
struct Term {
  int steps;  // 0 for a second term that is absent
  int channel_blocks, taps_across;
  int stride_x, stride_y;  // 0 if the image is a plain matrix of pixels
  int pad_x, pad_y, dilation_x, dilation_y;
  int prefetch_bytes;  // Of the filter
};

struct Geometry {
  int pixels, channels, height, width;  // Of the result
  // In a batch of matrix products each line of pixels has a filter of its own, and the width counts whole tiles.
  int true_width, filter_rows_by_image, filter_rows_by_line;
  int constant_filters;  // They may then be read before earlier kernels end.
  int backwards;         // Starts with the last pixels, which an earlier kernel left in the cache.
  Term terms[2];
};

struct Tensors {
  const TensorMap* images[2];
  const TensorMap* filters[2];
  const TensorMap* residual;
  const TensorMap* result;
  const char* filter_bytes[2];
  const char* vectors[4];  // The epilogue's per-channel operands, of 4 bytes each
};

enum Pairing { kAlone, kSameImage, kSameFilter };

// Its Config gives kColumns, the type of a Sum, and multiply().
template <class TailConfig, class TailEpilogue>
struct Tail : TailConfig {
  using Epilogue = TailEpilogue;
  static constexpr int kVectors = Epilogue::kVectors;

  const TensorMap *filter, *result;
  const char* vectors[4];
  Epilogue epilogue;
};

struct NoTail {
  using Sum = float;
  static constexpr int kColumns = 0, kVectors = 0;
};

template <class Config, class Epilogue, class Tail = NoTail>
class Convolution : Config {
  using Config::kColumns, Config::kGroups, Config::kRowBytes, Config::kSlots, Config::kSplit, Config::kStages;
  using Config::kIsBatched, Config::kPairing, Config::kRegisters, Config::kTakesTurns;
  using Sum = typename Config::Sum;
  using Result = typename Epilogue::Result;
  using Residual = typename Epilogue::Residual;

  static constexpr int kTileGroups = kTakesTurns ? 1 : kGroups;
  static constexpr int kSlabs = Config::kGroupRows / 64, kRows = kTileGroups * Config::kGroupRows;
  // A slot's barriers. A warpgroup must see each phase of those that it waits on, so in turns each has its own.
  static constexpr int kTickets = kTakesTurns ? kGroups : kSlots;
  static_assert(kTickets % kSlots == 0 && (kSplit == 1 || (!kTakesTurns && kPairing == kAlone)));
  static_assert(!kIsBatched || kPairing != kSameImage);
  static constexpr int kStepElements = kRowBytes / Config::kElementBytes;
  static constexpr int kImageBytes = kRows * kRowBytes, kStageBytes = kImageBytes + kColumns * kRowBytes;
  using ResultTile = Tile<Result, kRows, kColumns>;
  using ResidualTile = Tile<Residual, kRows, kColumns>;
  // Within a slot. Each result overwrites its residual if they are of one size.
  static constexpr int kResidualAt = sizeof(Residual) == sizeof(Result) ? 0 : ResultTile::kBytes;
  static constexpr int kSlotBytes = kResidualAt + ResidualTile::kBytes;
  static constexpr bool kHasTail = Tail::kColumns > 0;
  static_assert(!kHasTail || (kSplit == 1 && kSlabs == 1 && !kTakesTurns && kPairing == kAlone && !kIsBatched));
  static constexpr int kTailBoxBytes = Tail::kColumns * ResultTile::kBoxRowBytes;
  static_assert(ResultTile::kBoxes * kTailBoxBytes <= kStageBytes);
  static constexpr int kSlotVectors = Epilogue::kVectors > Tail::kVectors ? Epilogue::kVectors : Tail::kVectors;
  static constexpr int kVectorBytes = kColumns * 4, kPartialBytes = kRows * kColumns * 4;

  // Shared memory, after the stages.
  static constexpr int kSlotsAt = kStages * kStageBytes;
  static constexpr int kPartialsAt = kSlotsAt + kSlots * kSlotBytes;
  static constexpr int kVectorsAt = kPartialsAt + (kSplit - 1) * kPartialBytes;
  static constexpr int kBarriersAt = kVectorsAt + kSlots * kSlotVectors * kVectorBytes;
  static_assert(kBarriersAt + 8 * (2 * kStages + 2 * kTickets + 1 + kGroups) <= Config::kSharedBytes);

  using Sums = Sum[kSlabs][kColumns / 2];
  using TailSums = typename Tail::Sum[1][kHasTail ? Tail::kColumns / 2 : 1];

 public:
  __forceinline__ Convolution(char* shared, const Tensors& tensors, const Geometry& geometry, const Tail& tail = {})
      : shared_(shared), base_(u32(__cvta_generic_to_shared(shared))), tensors_(tensors), g_(geometry), tail_(tail) {}

  __forceinline__ void run(const Epilogue& epilogue) const {
    if (threadIdx.x == 0) set_up();
    if constexpr (kSplit > 1 || kPairing != kAlone) {
      synchronize_cluster();
    } else {
      __syncthreads();
    }
    let_next_kernel_start();

    // The shuffle tells the compiler that a warp's threads agree.
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (warp >= 4 * kGroups) {
      if constexpr (kRegisters != 0) shrink_registers_to<Config::kHelperRegisters>();
      if (warp == 4 * kGroups) {
        if (lane() == 0) load_operands();
      } else if (warp == 4 * kGroups + 1) {
        if (lane() == 0) prefetch_filters();
        if (lane() == 0 && share() == 0) store_results();
      }
    } else {
      if constexpr (kRegisters != 0) grow_registers_to<kRegisters>();
      if constexpr (kHasTail) {
        compute_with_tail(warp, epilogue);
      } else {
        compute(warp, epilogue);
      }
    }
  }

 private:
  static __forceinline__ int lane() { return threadIdx.x % 32; }

  // With kSplit > 1, a cluster has one tile and each of its blocks a share of the depth.
  static __forceinline__ int share() { return blockIdx.x % kSplit; }
  __forceinline__ int step_of_share(int share) const {
    return (g_.terms[0].steps + g_.terms[1].steps) * share / kSplit;
  }

  __forceinline__ int first_tile() const { return kHasTail ? blockIdx.x * column_tiles() : blockIdx.x / kSplit; }
  static __forceinline__ int tile_stride() { return gridDim.x / kSplit; }
  __forceinline__ int column_tiles() const { return (u32(g_.channels) + kColumns - 1) / kColumns + kHasTail; }
  __forceinline__ bool is_tail(int tile) const { return kHasTail && u32(tile + 1) % column_tiles() == 0; }
  __forceinline__ int after(int tile) const {
    if constexpr (kHasTail) return tile + 1 + (is_tail(tile) ? (gridDim.x - 1) * column_tiles() : 0);
    return tile + tile_stride();
  }
  // Tiles go along the rows, but a pair with the same filter has one above the other. The last may be past the end.
  static constexpr int kStack = kPairing == kSameFilter ? 2 : 1;
  __forceinline__ int tiles() const {
    return (u32(g_.pixels) + kStack * kRows - 1) / (kStack * kRows) * kStack * column_tiles();
  }
  __forceinline__ int first_channel(int tile) const { return u32(tile) / kStack % column_tiles() * kColumns; }
  __forceinline__ int first_row(int tile) const {
    const u32 place = g_.backwards ? tiles() - 1 - tile : tile;
    return (place / kStack / column_tiles() * kStack + place % kStack) * kRows;
  }
  // Which half of the common operand this block loads.
  static __forceinline__ int half() { return blockIdx.x % 2; }
  __forceinline__ Pixel pixel_of(u32 row) const { return pixel_at(row, g_.height, g_.width); }

  __forceinline__ int first_filter_row(int tile) const {
    if constexpr (!kIsBatched) return first_channel(tile);
    const Pixel pixel = pixel_of(first_row(tile));
    return pixel.image * g_.filter_rows_by_image + pixel.y * g_.filter_rows_by_line + first_channel(tile);
  }
  // Calls a function of the copy engine with a row's coordinates.
  template <class Copy>
  __forceinline__ void at_row(int row, Copy copy) const {
    if constexpr (kIsBatched) {
      const Pixel pixel = pixel_of(row);
      copy(pixel.x, pixel.y, pixel.image);
    } else {
      copy(row);
    }
  }

  __forceinline__ Barrier stage_full() const { return {base_ + kBarriersAt}; }
  __forceinline__ Barrier stage_free() const { return stage_full()[kStages]; }
  __forceinline__ Barrier slot_ready() const { return stage_free()[kStages]; }
  // Every thread arrives, since racecheck does not credit one lane's arrival to its warp.
  __forceinline__ Barrier slot_done() const { return slot_ready()[kTickets]; }
  __forceinline__ Barrier partials_arrived() const { return slot_done()[kTickets]; }
  __forceinline__ Barrier turn_came() const { return partials_arrived()[1]; }

  __forceinline__ void set_up() const {
    constexpr int kReaders = 4 * kTileGroups * (kPairing == kAlone ? 1 : 2);
    for (int i = 0; i < kStages; ++i) stage_full()[i].init(1), stage_free()[i].init(kReaders);
    for (int i = 0; i < kTickets; ++i) slot_ready()[i].init(1), slot_done()[i].init(128 * kTileGroups);
    for (int i = 0; kTakesTurns && i < kGroups; ++i) turn_came()[i].init(4);
    if constexpr (kSplit > 1) {
      partials_arrived().init(1);
      partials_arrived().arrive_expecting((kSplit - 1) * kPartialBytes);
    }
    publish_barriers();
    prefetch(*tensors_.images[0]);
    prefetch(*tensors_.result);
    if (g_.terms[1].steps) prefetch(*tensors_.images[1]);
    if constexpr (Epilogue::kHasResidual) prefetch(*tensors_.residual);
  }

  // The loader.

  __forceinline__ void load_filter(int stage, const TensorMap& filter, int step, int channel) const {
    const u32 buffer = base_ + stage * kStageBytes + kImageBytes;
    const Barrier full = stage_full()[stage];
    full.arrive_expecting(kStageBytes);
    if constexpr (kPairing == kSameFilter) {
      const int first = half() * kColumns / 2;
      load_box_for_pair(buffer + first * kRowBytes, filter, step * kStepElements, channel + first, full);
    } else {
      load_box(buffer, filter, step * kStepElements, channel, full);
    }
  }

  // Starts the first stages' filters while the kernel before still runs. Returns how many.
  __forceinline__ int load_first_filters(int first, int end) const {
    const int count = g_.constant_filters ? min(kStages, end - first) : 0;
    const int channel = first_filter_row(first_tile());
    for (int stage = 0; stage < count; ++stage) {
      const int step = first + stage, beyond = step - g_.terms[0].steps;
      load_filter(stage, beyond < 0 ? *tensors_.filters[0] : *tensors_.filters[1], beyond < 0 ? step : beyond, channel);
    }
    return count;
  }

  __forceinline__ void load_operands() const {
    const int first = step_of_share(share()), end = step_of_share(share() + 1);
    int filters_ahead = load_first_filters(first, end);
    Ring<kStages> stage;
    for (int tile = first_tile(); tile < tiles(); tile = after(tile)) {
      if (is_tail(tile)) continue;
      const int row = first_row(tile), channel = first_filter_row(tile);
      const Pixel pixel = pixel_of(kStack == 1 ? row : min(row, g_.pixels - 1));
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        const Term& term = g_.terms[which];
        const int before = which * g_.terms[0].steps;
        const int from = kSplit > 1 ? max(first - before, 0) : 0, to = min(end - before, term.steps);
        const int tap = kSplit > 1 ? from / term.channel_blocks : 0;
        int block = from - tap * term.channel_blocks;
        int across = kSplit > 1 ? tap % term.taps_across : 0, down = kSplit > 1 ? tap / term.taps_across : 0;
        const int x = pixel.x * term.stride_x - term.pad_x, y = pixel.y * term.stride_y - term.pad_y;
        // As late as can be, so that the divisions above are done by then.
        if (tile == first_tile() && which == 0) wait_for_earlier_kernels();

        for (int step = from; step < to; ++step, stage.advance()) {
          if (filters_ahead > 0) {
            --filters_ahead;
          } else {
            stage_free()[stage.index].wait(stage.lap ^ 1);
            load_filter(stage.index, *tensors_.filters[which], step, channel);
          }
          const u32 buffer = base_ + stage.index * kStageBytes;
          const Barrier full = stage_full()[stage.index];
          if constexpr (kPairing == kSameImage) {
            const int first = half() * kRows / 2;
            load_box_for_pair(buffer + first * kRowBytes, *tensors_.images[which], block * kStepElements, row + first,
                              full);
          } else if constexpr (kIsBatched) {
            load_box(buffer, *tensors_.images[which], block * kStepElements, pixel.x, pixel.y, pixel.image, full);
          } else if (term.stride_x == 0) {
            load_box(buffer, *tensors_.images[which], block * kStepElements, row, full);
          } else {
            load_im2col(buffer, *tensors_.images[which], block * kStepElements, x, y, pixel.image,
                        across * term.dilation_x, down * term.dilation_y, full);
          }
          if (++block == term.channel_blocks) {
            block = 0;
            if (++across == term.taps_across) across = 0, ++down;
          }
        }
      }
      if constexpr (kHasTail) load_tail_filter(stage, channel);
    }
    // The block must last until its partner has arrived at its barriers for the last time.
    for (int i = 0; kPairing != kAlone && i < kStages; ++i, stage.advance()) {
      stage_free()[stage.index].wait(stage.lap ^ 1);
    }
  }

  // The part of it that meets this tile's channels takes a stage.
  __forceinline__ void load_tail_filter(Ring<kStages>& stage, int channel) const {
    stage_free()[stage.index].wait(stage.lap ^ 1);
    stage_full()[stage.index].arrive_expecting(ResultTile::kBoxes * kTailBoxBytes);
    for (int box = 0; box < ResultTile::kBoxes; ++box) {
      load_box(base_ + stage.index * kStageBytes + box * kTailBoxBytes, *tail_.filter,
               channel + box * ResultTile::kBoxColumns, 0, stage_full()[stage.index]);
    }
    stage.advance();
  }

  // The storer.

  template <int Count>
  __forceinline__ void load_vectors(int slot, const char* const* vectors, int channel, Barrier ready) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      load_bytes(base_ + kVectorsAt + (slot * kSlotVectors + i) * kVectorBytes, vectors[i] + channel * 4, kVectorBytes,
                 ready);
    }
  }

  __forceinline__ void fill_slot(int ticket, int tile) const {
    const int slot = ticket % kSlots;
    const Barrier ready = slot_ready()[ticket];
    const int row = first_row(tile), channel = first_channel(tile);
    if constexpr (kHasTail) {
      if (is_tail(tile)) {
        ready.arrive_expecting(Tail::kVectors * kVectorBytes);
        return load_vectors<Tail::kVectors>(slot, tail_.vectors, 0, ready);
      }
    }
    ready.arrive_expecting(Epilogue::kVectors * kVectorBytes + (Epilogue::kHasResidual ? ResidualTile::kBytes : 0));
    load_vectors<Epilogue::kVectors>(slot, tensors_.vectors, channel, ready);
    if (tile == first_tile()) wait_for_earlier_kernels();
    for (int box = 0; Epilogue::kHasResidual && box < ResidualTile::kBoxes; ++box) {
      at_row(row, [&](auto... place) {
        load_box(base_ + kSlotsAt + slot * kSlotBytes + kResidualAt + box * ResidualTile::kBoxBytes, *tensors_.residual,
                 channel + box * ResidualTile::kBoxColumns, place..., ready);
      });
    }
  }

  // Filters are seldom in the cache, and a few stages cannot hide a trip to memory at every step. So each block asks
  // for its share of them at once.
  __forceinline__ void prefetch_filters() const {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const u32 bytes = g_.terms[which].prefetch_bytes, share = (bytes / gridDim.x + 128) & ~127u;
      const u32 first = blockIdx.x * share;
      if (first < bytes) prefetch(tensors_.filter_bytes[which] + first, min(share, bytes - first));
    }
  }

  template <class Stored>
  __forceinline__ void store_slot(int slot, const TensorMap& to, int row, int channel) const {
    for (int box = 0; box < Stored::kBoxes; ++box) {
      at_row(row, [&](auto... place) {
        store_box(to, channel + box * Stored::kBoxColumns, place...,
                  base_ + kSlotsAt + slot * kSlotBytes + box * Stored::kBoxBytes);
      });
    }
  }

  __forceinline__ void store_results() const {
    int next = first_tile();
    for (int slot = 0; slot < kSlots && next < tiles(); ++slot, next = after(next)) fill_slot(slot, next);
    Ring<kTickets> ticket;
    for (int tile = first_tile(); tile < tiles(); tile = after(tile), ticket.advance()) {
      const int row = first_row(tile), channel = first_channel(tile), slot = ticket.index % kSlots;
      slot_done()[ticket.index].wait(ticket.lap);
      if (!is_tail(tile)) {
        store_slot<ResultTile>(slot, *tensors_.result, row, channel);
      } else if constexpr (kHasTail) {
        using TailTile = Tile<typename Tail::Epilogue::Result, kRows, Tail::kColumns>;
        static_assert(TailTile::kBytes <= kSlotBytes && Tail::kColumns <= kColumns);
        store_slot<TailTile>(slot, *tail_.result, row, 0);
      }
      wait_for_stores();
      if (next < tiles()) fill_slot((ticket.index + kSlots) % kTickets, next), next = after(next);
    }
  }

  // The warpgroups.

  __forceinline__ void compute(int warp, const Epilogue& epilogue) const {
    const int steps = step_of_share(share() + 1) - step_of_share(share());
    const int tile_count = tiles();
    const int group = warp / 4, turn = kTakesTurns ? group : 0;
    constexpr int kTurns = kGroups / kTileGroups;
    Ring<kStages> stage;
    Ring<kTickets> ticket{turn};
    Sums sums;
    if constexpr (kTakesTurns) stage.skip(turn * steps);
    wait_for_earlier_kernels();
    for (int tile = first_tile() + turn * tile_stride(); tile < tile_count; tile += kTurns * tile_stride()) {
      if constexpr (kTakesTurns) turn_came()[group].wait(ticket.lap ^ (group == 0));
      multiply_tile(sums, group, steps, stage);
      if constexpr (kSplit > 1) {
        if (share() != 0) return send_partial_sums(sums);
        add_partial_sums(sums);
      }
      slot_ready()[ticket.index].wait(ticket.lap);
      finish_tile(sums, warp, tile, ticket.index % kSlots, epilogue);
      show_to_copy_engine();
      slot_done()[ticket.index].arrive();
      if constexpr (kTakesTurns) {
        stage.skip((kTurns - 1) * steps);
        ticket.lap ^= 1;
      } else {
        ticket.advance();
      }
      if constexpr (kSplit > 1) return;
    }
  }

  __forceinline__ void compute_with_tail(int warp, const Epilogue& epilogue) const {
    Ring<kStages> stage;
    Ring<kTickets> ticket;
    const auto hand_over = [&] {
      slot_done()[ticket.index].arrive();
      ticket.advance();
    };
    wait_for_earlier_kernels();
    for (int first = first_tile(); first < tiles(); first += gridDim.x * column_tiles()) {
      const int last = first + column_tiles() - 1;
      TailSums tail_sums = {};
#pragma unroll 1
      for (int tile = first; tile < last; ++tile) {
        Sums sums;
        multiply_tile(sums, warp / 4, step_of_share(1), stage);
        slot_ready()[ticket.index].wait(ticket.lap);
        finish_tile(sums, warp, tile, ticket.index, epilogue);
        show_to_copy_engine();
        synchronize_warpgroup(warp / 4);
        multiply_slot(tail_sums, warp / 4, ticket.index, stage);
        hand_over();
      }
      slot_ready()[ticket.index].wait(ticket.lap);
      finish_tile(tail_sums, warp, last, ticket.index, tail_.epilogue);
      show_to_copy_engine();
      hand_over();
    }
  }

  __forceinline__ void multiply_slot(TailSums& sums, int group, int slot, Ring<kStages>& stage) const {
    constexpr int kBytes = ResultTile::kBoxRowBytes;
    const u64 image = matrix_descriptor<kBytes>(base_ + kSlotsAt + slot * kSlotBytes + group * 64 * kBytes);
    const u64 filter = matrix_descriptor<kBytes>(base_ + stage.index * kStageBytes);
    stage_full()[stage.index].wait(stage.lap);
#pragma unroll
    for (auto& sum : sums[0]) pin(sum);
    begin_multiplies();
#pragma unroll
    for (int byte = 0; byte < ResultTile::kRowBytes; byte += 32) {
      Tail::multiply(sums[0], image + (byte / kBytes * ResultTile::kBoxBytes + byte % kBytes) / 16,
                     filter + (byte / kBytes * kTailBoxBytes + byte % kBytes) / 16, 1);
    }
    end_multiplies();
    wait_for_multiplies<0>();
#pragma unroll
    for (auto& sum : sums[0]) pin(sum);
    give_back(stage.index);
    stage.advance();
  }

  __forceinline__ void multiply_tile(Sums& sums, int group, int steps, Ring<kStages>& stage) const {
    int previous = 0;
    // If this loop is unrolled, ptxas serialises the wgmma instructions.
#pragma unroll 1
    for (int step = 0; step < steps; ++step, stage.advance()) {
      stage_full()[stage.index].wait(stage.lap);
      const u32 buffer = base_ + stage.index * kStageBytes;
      const u64 image = matrix_descriptor<kRowBytes>(buffer + group % kTileGroups * Config::kGroupRows * kRowBytes);
      const u64 filter = matrix_descriptor<kRowBytes>(buffer + kImageBytes);
      begin_multiplies();
#pragma unroll
      for (int byte = 0; byte < kRowBytes; byte += 32) {
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) {
          Config::multiply(sums[slab], image + (slab * 64 * kRowBytes + byte) / 16, filter + byte / 16, byte || step);
        }
      }
      end_multiplies();
      // This step's multiplies run on while the one before gives its stage back.
      wait_for_multiplies<1>();
      if (step != 0) give_back(previous);
      previous = stage.index;
    }
    if (kTakesTurns && lane() == 0) turn_came()[(group + 1) % kGroups].arrive();
    wait_for_multiplies<0>();
#pragma unroll
    for (int i = 0; i < kSlabs * kColumns / 2; ++i) pin(sums[i / (kColumns / 2)][i % (kColumns / 2)]);
    give_back(previous);
  }

  __forceinline__ void give_back(int stage) const {
    if constexpr (kPairing == kAlone) {
      if (lane() == 0) stage_free()[stage].arrive();
    } else {
      if (lane() < 2) stage_free()[stage].arrive_in_block(lane());
    }
  }

  static __forceinline__ int partial_at(int share, int i) {
    static_assert(kSplit == 1 || kSlabs == 1);
    return kPartialsAt + (share - 1) * kPartialBytes + (i / 4 * kGroups * 128 + threadIdx.x) * 16;
  }

  __forceinline__ void send_partial_sums(const Sums& sums) const {
#pragma unroll
    for (int i = 0; i < kColumns / 2; i += 4) {
      send_to_first_block(base_ + partial_at(share(), i), &sums[0][i], partials_arrived());
    }
  }

  // In a fixed order, so that results repeat.
  __forceinline__ void add_partial_sums(Sums& sums) const {
    partials_arrived().wait(0);
#pragma unroll
    for (int from = 1; from < kSplit; ++from) {
#pragma unroll
      for (int i = 0; i < kColumns / 2; i += 4) {
        const auto part = Vector<Sum, 4>::load(reinterpret_cast<const Sum*>(shared_ + partial_at(from, i)));
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[0][i + j] += part.lanes[j];
      }
    }
  }

  // Of each 32 columns, wgmma gives a thread 4 pairs, 8 apart, in two rows. Filters are packed in the order that makes
  // those 8 neighbouring channels, so the slot is read and written up to 16 bytes at a time.
  template <class Own, class OwnSum, int Count>
  __forceinline__ void finish_tile(const OwnSum (&sums)[kSlabs][Count], int warp, int tile, int slot,
                                   const Own& epilogue) const {
    using Results = Tile<typename Own::Result, kRows, 2 * Count>;
    using Residuals = Tile<typename Own::Residual, kRows, 2 * Count>;
    constexpr int kLanes = sizeof(typename Own::Result) == 4 || sizeof(typename Own::Residual) == 4 ? 4 : 8;
    const int top_row = warp / 4 % kTileGroups * Config::kGroupRows + warp % 4 * 16 + lane() / 4;
    char* const results_at = shared_ + kSlotsAt + slot * kSlotBytes;
    const float* vectors = reinterpret_cast<const float*>(shared_ + kVectorsAt) + slot * kSlotVectors * kColumns;
#pragma unroll
    for (int span = 0; span < Count / 16; ++span) {
      const int first_column = span * 32 + lane() % 4 * 8;
      Vector<float, 8> per_channel[Own::kVectors + 1];
#pragma unroll
      for (int i = 0; i < Own::kVectors; ++i) {
        per_channel[i] = Vector<float, 8>::load(vectors + i * kColumns + first_column);
      }
#pragma unroll
      for (int part = 0; part < 2 * kSlabs; ++part) {
        const int slab = part / 2, half = part % 2;
        // The swizzle repeats every 8 rows, so these add constants to a few addresses.
        const int down = slab * 64 + half * 8, row = top_row + down;
        // Rows and columns past the edge are not stored, but must not read past their operands.
        Pixel pixel = pixel_of(min(u32(first_row(tile) + row), u32(g_.pixels - 1)));
        if constexpr (kIsBatched) pixel.x = min(pixel.x, g_.true_width - 1);
#pragma unroll
        for (int first = 0; first < 8; first += kLanes) {
          const int column = lane() % 4 * 8 + first;
          const auto residual = Vector<typename Own::Residual, kLanes>::load(
              Residuals::at(results_at + kResidualAt + down * Residuals::kBoxRowBytes, top_row, span, column),
              Own::kHasResidual);
          typename Own::Register results[kLanes];
#pragma unroll
          for (int i = first; i < first + kLanes; ++i) {
            const int channel = min(first_channel(tile) + first_column + i, g_.channels - 1);
            results[i - first] = epilogue(sums[slab][span * 16 + i / 2 * 4 + half * 2 + i % 2],
                                          widen(residual.lanes[i - first]), per_channel, i, pixel, channel);
          }
          Own::store(Results::at(results_at + down * Results::kBoxRowBytes, top_row, span, column), results);
        }
      }
    }
  }

  char* const shared_;
  const u32 base_;
  const Tensors& tensors_;
  const Geometry& g_;
  const Tail tail_;
};
