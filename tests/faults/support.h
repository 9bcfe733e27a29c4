#pragma once

#include <dlfcn.h>
#include <unistd.h>

#include <utility>

#include "trivet/trivet.h"
#include "unit/engine_support.h"

namespace trivet::testing {

template <class T>
T checked(Result<T> result) {
  if (!result) fail("{}", result.message());
  return *std::move(result);
}

inline std::filesystem::path stored(const char* name) {
  return std::filesystem::path(TRIVET_STORED_ENGINES) / "1" / name;
}

inline auto open_descriptors() { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); }

// Hundreds of folders come and go, which is several times as fast there.
inline void keep_scratch_folders_in_memory() {
  if (access("/dev/shm", W_OK) == 0) setenv("TMPDIR", "/dev/shm", 1);
}

// For one build in INT8.
inline BuildOptions calibrated_on(const std::vector<TensorView>& inputs) {
  BuildOptions options{.precision = Precision::INT8};
  options.calibration.method = CalibrationMethod::MinMax;
  options.calibration.batches = [batch =
                                     std::optional(Batch{"sample", inputs})]() mutable -> Result<std::optional<Batch>> {
    return std::exchange(batch, std::nullopt);
  };
  return options;
}

template <class Function>
Function* of_library(const char* file, const char* name) {
  void* const library = dlopen(file, RTLD_NOW);
  void* const function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) fail("{}", dlerror());
  return reinterpret_cast<Function*>(function);
}

template <class Function>
Function* of_fake_driver(const char* name) {
  return of_library<Function>(TRIVET_FAKE_DRIVER, name);
}

inline Device open_fake_gpu(Logger logger = {}) {
  setenv("TRIVET_CUDA_DRIVER", TRIVET_FAKE_DRIVER, 1);
  return checked(Device::open({.name = "cuda", .cpu_threads = 1, .logger = std::move(logger)}));
}

}  // namespace trivet::testing
