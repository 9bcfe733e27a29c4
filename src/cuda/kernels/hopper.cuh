// Names for Hopper's barrier, copy-engine (TMA) and tensor-core (wgmma) instructions. A u32 is a shared-memory address.
#pragma once

#include "narrow.cuh"

struct alignas(64) TensorMap {
  u64 opaque[16];
};

// An mbarrier: 8 aligned bytes. A phase ends when its arrivals, and the bytes that it expects, have all come.
struct Barrier {
  u32 address;

  __forceinline__ Barrier operator[](int i) const { return {address + 8 * i}; }

  __forceinline__ void init(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }
  __forceinline__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  // At the same barrier of a block of this cluster.
  __forceinline__ void arrive_in_block(u32 block) const {
    asm volatile(
        "{ .reg .u32 there; mapa.shared::cluster.u32 there, %0, %1;"
        "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(address),
        "r"(block)
        : "memory");
  }
  __forceinline__ void arrive_expecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  // Until the phase of this parity has ended. It traps rather than hangs, since a lost arrival would hold the GPU
  // until the process is killed; so call it only after wait_for_earlier_kernels, which may take any time.
  __forceinline__ void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred done, again; .reg .u32 tries; mov.u32 tries, 0;\n"
        "RETRY: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @done bra DONE;\n"
        "add.u32 tries, tries, 1; setp.lt.u32 again, tries, 40000000; @again bra RETRY; trap;\n"
        "DONE: }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// After Barrier::init, before the block or the cluster synchronises.
__forceinline__ void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

__forceinline__ void synchronize_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Writes 16 bytes to the shared memory of the cluster's first block, and counts them on that block's barrier.
template <class Sum>
__forceinline__ void send_to_first_block(u32 to, const Sum* values, Barrier barrier) {
  asm("mapa.shared::cluster.u32 %0, %0, 0;" : "+r"(to));
  asm("mapa.shared::cluster.u32 %0, %0, 0;" : "+r"(barrier.address));
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(to),
      "r"(same_bits<u32>(values[0])), "r"(same_bits<u32>(values[1])), "r"(same_bits<u32>(values[2])),
      "r"(same_bits<u32>(values[3])), "r"(barrier.address)
      : "memory");
}

__forceinline__ void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// Into the L2 cache. The address and the size are multiples of 16.
__forceinline__ void prefetch(const void* from, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

// Loads count their bytes on the barrier. What lies outside the tensor reads as zero, and is not stored.

__forceinline__ void load_box(u32 to, const TensorMap& map, int column, int row, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          to),
      "l"(&map), "r"(column), "r"(row), "r"(barrier.address)
      : "memory");
}

// To the same place in both blocks of a cluster of two. Each counts the bytes on its own barrier.
__forceinline__ void load_box_for_pair(u32 to, const TensorMap& map, int column, int row, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(barrier.address), "h"(u16(3))
      : "memory");
}

__forceinline__ void load_box(u32 to, const TensorMap& map, int column, int row, int head, int batch, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(head), "r"(batch), "r"(barrier.address)
      : "memory");
}

// One filter tap of consecutive output pixels, the first of whose windows has its corner at (x, y) of an image.
__forceinline__ void load_im2col(u32 to, const TensorMap& map, int channel, int x, int y, int image, u16 tap_x,
                                 u16 tap_y, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(barrier.address), "h"(tap_x), "h"(tap_y)
      : "memory");
}

// Both addresses and the size are multiples of 16.
__forceinline__ void load_bytes(u32 to, const void* from, u32 bytes, Barrier barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier.address)
               : "memory");
}

// Each thread that wrote shared memory calls this before the copy engine is told to read it.
__forceinline__ void show_to_copy_engine() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__forceinline__ void store_box(const TensorMap& map, int column, int row, u32 from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map), "r"(column),
               "r"(row), "r"(from)
               : "memory");
}

__forceinline__ void store_box(const TensorMap& map, int column, int row, int head, int batch, u32 from) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];" ::"l"(&map),
               "r"(column), "r"(row), "r"(head), "r"(batch), "r"(from)
               : "memory");
}

// Until this thread's stores have left shared memory.
__forceinline__ void wait_for_stores() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// Where a byte of a box lies when its rows are RowBytes long and swizzled over that length.
template <int RowBytes>
__forceinline__ u32 swizzled(u32 offset) {
  return offset ^ (offset >> 3 & (RowBytes - 16));
}

// Describes such a box to wgmma. Adding 1 moves it by 16 bytes. Each 8 rows start EightRowsBytes after the last.
template <int RowBytes, int EightRowsBytes = 8 * RowBytes>
__forceinline__ u64 matrix_descriptor(u32 address) {
  constexpr u64 kSwizzle = RowBytes == 128 ? 1 : RowBytes == 64 ? 2 : 3;
  constexpr u64 kEightRows = EightRowsBytes >> 4;
  return (address & 0x3FFFF) >> 4 | 1ull << 16 | kEightRows << 32 | kSwizzle << 62;
}

// The same for an operand whose depth runs down the rows, of 128 bytes, of boxes that lie side by side.
template <int BoxBytes>
__forceinline__ u64 transposed_descriptor(u32 address) {
  return matrix_descriptor<128>(address) + (u64(BoxBytes / 16 - 1) << 16);
}

// The same with no swizzle, where 8 rows' pieces of 16 bytes are neighbours. The way to their second pieces is added.
__forceinline__ u64 unswizzled_descriptor(u32 address, int eight_rows_bytes) {
  return (address & 0x3FFFF) >> 4 | u64(eight_rows_bytes >> 4) << 32;
}
__forceinline__ u64 second_piece_after(int bytes) { return u64(bytes >> 4) << 16; }

// A whole warpgroup calls one of these, to leave registers to the others or to take them.
template <int Count>
__forceinline__ void shrink_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
__forceinline__ void grow_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

__forceinline__ void synchronize_warpgroup(int group) { asm volatile("bar.sync %0, 128;" ::"r"(group + 1) : "memory"); }

// All four warps of a warpgroup call these together, round a batch of wgmma instructions.
__forceinline__ void begin_multiplies() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__forceinline__ void end_multiplies() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Until at most `Pending` batches are unfinished.
template <int Pending>
__forceinline__ void wait_for_multiplies() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from reading an accumulator before the wait above.
__forceinline__ void pin(float& accumulator) { asm volatile("" : "+f"(accumulator)::"memory"); }
__forceinline__ void pin(int& accumulator) { asm volatile("" : "+r"(accumulator)::"memory"); }
