#include "cuda/runtime/peak_rates.h"

#include <algorithm>

namespace trivet::cuda {
namespace {

// Operations in one cycle of one multiprocessor.
struct Generation {
  int first_architecture;
  double plain;   // FP32, without the tensor cores
  double tensor;  // FP16. TF32 has half of it, and 8-bit types twice.
};

constexpr Generation kGenerations[] = {{120, 256, 1024}, {100, 256, 8192}, {90, 256, 4096}, {89, 256, 1024},
                                       {87, 256, 2048},  {86, 256, 1024},  {80, 128, 2048}, {0, 128, 1024}};

}  // namespace

PeakRates peak_rates(const Gpu& gpu) {
  const plan::Target& target = gpu.target();
  const Generation& generation = *std::ranges::find_if(
      kGenerations, [&](const Generation& each) { return each.first_architecture <= target.architecture; });
  const double cycles = 1e3 * gpu.attribute(kClockKilohertz) * target.multiprocessors;
  const double half = cycles * generation.tensor;
  // Memory transfers on both edges of its clock.
  return {.bytes_per_second = 2e3 * gpu.attribute(kMemoryClockKilohertz) * gpu.attribute(kMemoryBusBits) / 8,
          .operations_per_second = {{"float32", cycles * generation.plain},
                                    {"tf32", half / 2},
                                    {"float16", half},
                                    {"bfloat16", half},
                                    {"int8", 2 * half},
                                    {"uint8", 2 * half},
                                    {"float8_e4m3fn", 2 * half}}};
}

}  // namespace trivet::cuda
