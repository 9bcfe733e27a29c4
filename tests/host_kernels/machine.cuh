// Stands in for the kernels' machine.cuh, so that a host compiler can build and run generated loop kernels.
#pragma once

#include <barrier>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#define __forceinline__ inline
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

// As on the GPU, these must be aligned; the tests compile with -fsanitize=alignment.
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

struct Coordinate {
  unsigned x;
};
inline thread_local Coordinate blockIdx, threadIdx;

// The test sets these to the library's conversions.
extern "C" {
float (*half_bits_to_float)(unsigned short);
unsigned short (*float_to_half_bits)(float);
}

inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned pack_halves(float first, float second) {
  return float_to_half_bits(first) | unsigned(float_to_half_bits(second)) << 16;
}
inline float maximum(float a, float b) { return a != a || a > b ? a : b; }
inline float minimum(float a, float b) { return a != a || a < b ? a : b; }
inline void wait_for_earlier_kernels() {}
inline void let_next_kernel_start() {}
inline void prefetch_to_cache(const void* /*address*/) {}

inline std::barrier<>* team_barrier;

template <int Size, int Spacing, class T>
T from_teammate(T value, int distance) {
  static T values[Size];
  values[threadIdx.x / Spacing % Size] = value;
  team_barrier->arrive_and_wait();
  value = values[(threadIdx.x / Spacing ^ distance) % Size];
  team_barrier->arrive_and_wait();
  return value;
}

template <int Size, class T, class Fold>
T across_team(T value, Fold fold) {
  static T values[Size];
  values[threadIdx.x % Size] = value;
  team_barrier->arrive_and_wait();
  value = std::accumulate(values + 1, values + Size, values[0], fold);
  team_barrier->arrive_and_wait();
  return value;
}

// Each member of a team is a host thread. Every argument is 8 bytes.
template <class... Args>
void launch(void (*kernel)(Args...), const uint64_t* arguments, unsigned blocks, unsigned threads, unsigned team,
            unsigned spacing) {
  std::barrier<> barrier(team);
  team_barrier = &barrier;
  const auto run_member = [&]<size_t... I>(unsigned member, std::index_sequence<I...>) {
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
      for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
        if (threadIdx.x / spacing % team == member) kernel(std::bit_cast<Args>(arguments[I])...);
      }
    }
  };
  std::vector<std::jthread> members;
  for (unsigned member = 0; member < team; ++member) {
    members.emplace_back([&, member] { run_member(member, std::index_sequence_for<Args...>()); });
  }
}
