#include "cpu/runtime/peak_rates.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <limits>

#include "base/aligned.h"
#include "cpu/runtime/problem.h"

namespace trivet::cpu {
namespace {

// Of `task` on every thread at once. Other programs only ever add to it.
double least_seconds(ThreadPool& pool, int trials, const std::function<void(int64_t part)>& task) {
  double least = std::numeric_limits<double>::infinity();
  for (int trial = 0; trial < trials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    pool.parallel_for(pool.threads(), [&](int64_t part, int /*thread*/) { task(part); });
    least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return least;
}

// The largest tile of a product, on operands that stay in the nearest cache.
double float_rate(Processor& processor) {
  constexpr int kDepth = 64, kRepeats = 2000, kMostColumns = kMostTileVectors * kPanel;
  const InstructionSet& instructions = processor.instructions;
  const int columns = instructions.tile_vectors * instructions.lanes;
  const double seconds = least_seconds(processor.pool, 40, [&](int64_t /*part*/) {
    alignas(64) const std::array<float, size_t{kDepth} * kMostColumns> zeros{};
    alignas(64) std::array<float, size_t{kTileRows} * kMostColumns> sums{};
    std::array<const float*, kTileRows> rows{};
    rows.fill(zeros.data());
    const Segment segment{.length = kDepth};
    const Tile tile{.rows = rows.data(),
                    .segments = &segment,
                    .segment_count = 1,
                    .weights = zeros.data(),
                    .panel_pitch = int64_t{kDepth} * kPanel,
                    .columns = columns,
                    .output = {.values = sums.data(), .pitch = kMostColumns},
                    .ahead = reinterpret_cast<uintptr_t>(zeros.data())};
    for (int i = 0; i < kRepeats; ++i) instructions.product[instructions.tile_vectors - 1][kTileRows - 1](tile);
  });
  return 2.0 * kTileRows * columns * kDepth * kRepeats * processor.pool.threads() / seconds;
}

// A copy between two blocks that are larger than most caches.
double memory_rate(ThreadPool& pool) {
  constexpr int64_t kBytes = 128 << 20;
  const std::shared_ptr<std::byte> memory = allocate_zeroed(2 * kBytes);
  const auto size_of_part = [&](int64_t part) {
    return part_start(kBytes, pool.threads(), part + 1) - part_start(kBytes, pool.threads(), part);
  };
  const auto source = [&](int64_t part) { return memory.get() + part_start(kBytes, pool.threads(), part); };
  // Until they are written, all the pages are one.
  least_seconds(pool, 1, [&](int64_t part) { std::memset(source(part), 1, size_of_part(part)); });
  const auto copy = [&](int64_t part) { std::memcpy(source(part) + kBytes, source(part), size_of_part(part)); };
  return 2.0 * kBytes / least_seconds(pool, 6, copy);
}

// How many bytes a cycle multiplies for each float.
double integer_speedup(IntegerIsa isa) {
  switch (isa) {
    case IntegerIsa::Amx: return 32;
    case IntegerIsa::AvxVnni:
    case IntegerIsa::Avx512Vnni: return 4;
    default: return 2;
  }
}

}  // namespace

PeakRates measure_peak_rates(Processor& processor) {
  const double floats = float_rate(processor);
  const double integers = floats * integer_speedup(processor.integer_isa);
  return {memory_rate(processor.pool), {{"float32", floats}, {"int8", integers}, {"uint8", integers}}};
}

}  // namespace trivet::cpu
