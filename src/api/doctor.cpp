#include "trivet/doctor.h"

#include <link.h>
#include <unistd.h>

#include <filesystem>

#include "api/runtime/internals.h"
#include "base/cache_folder.h"
#include "base/file.h"
#include "base/folder.h"
#include "cuda/jit/nvrtc.h"
#include "cuda/runtime/cuda_device.h"
#include "cuda/runtime/driver.h"
#include "runtime/fit.h"

namespace trivet {
namespace {

namespace fs = std::filesystem;

using runtime::spell_cuda_version;

constexpr int kOldestArchitecture = 75;

// The library's own errors say how to fix things, so they are what a failure shows.
template <class Describe>
Finding examine(const std::string& subject, Health if_it_fails, Describe describe) {
  try {
    return {subject, Health::Fine, describe()};
  } catch (const Error& error) {
    return {subject, if_it_fails, error.what()};
  }
}

std::string describe_cpu() {
  const Result<Device> cpu = Device::open({.name = "cpu"});
  if (!cpu) throw Error(cpu.message());
  const std::string description = cpu->description();
  return description.substr(description.find(' ') + 1);
}

// Returns the architectures of those that work.
std::vector<int> examine_gpus(std::vector<Finding>& findings) {
  int count = 0;
  std::string why_none;
  findings.push_back(examine("Driver", Health::Broken, [&] {
    const std::optional<cuda::Driver> driver = cuda::load_driver(why_none);
    if (!driver) return formatted("{}. Engines run on the CPU; a GPU needs a driver for CUDA 12 or later", why_none);
    driver->check(driver->device_count(&count), "count the GPUs");
    return formatted("for CUDA {}, with {} GPU{}", spell_cuda_version(driver->version), count, count == 1 ? "" : "s");
  }));
  if (!why_none.empty()) findings.back().health = Health::Absent;

  std::vector<int> architectures;
  for (int index = 0; index < count; ++index) {
    findings.push_back(examine("GPU", Health::Broken, [&] {
      const plan::Target target = cuda::open_device(index, 1)->target();
      const std::string text = formatted("{}: {} (sm_{})", index, target.name, target.architecture);
      if (target.architecture < kOldestArchitecture) fail("{} is older than Turing. Choose --device=cpu", text);
      architectures.push_back(target.architecture);
      return formatted("{}, {} multiprocessors", text, target.multiprocessors);
    }));
  }
  return architectures;
}

std::string loaded_nvrtc_file() {
  const char* file = "a library of another name";
  const auto visit = [](dl_phdr_info* library, size_t /*size*/, void* result) {
    if (std::string_view(library->dlpi_name).find("libnvrtc.so") == std::string_view::npos) return 0;
    *static_cast<const char**>(result) = library->dlpi_name;
    return 1;
  };
  dl_iterate_phdr(visit, static_cast<void*>(&file));
  return file;
}

// A compilation also needs NVRTC's second library, of built-in functions.
std::string describe_nvrtc(const std::vector<int>& architectures) {
  const cuda::Nvrtc nvrtc;
  const int driver = cuda::installed_driver_version().value_or(0);
  std::string text = formatted("{} in {}", spell_cuda_version(nvrtc.version()), loaded_nvrtc_file());
  if (!architectures.empty() && nvrtc.version() / 1000 > driver / 1000) {
    fail("{} is too new for a driver for CUDA {}. Update the driver, or unset TRIVET_NVRTC", text,
         spell_cuda_version(driver));
  }
  for (const int architecture : architectures.empty() ? std::vector{kOldestArchitecture} : architectures) {
    nvrtc.compile(R"(extern "C" __global__ void run(float* x) { *x = sqrtf(*x); })", architecture);
  }
  return text;
}

std::string describe_cache() {
  constexpr std::string_view kAdvice = "Each build compiles its kernels again. Set TRIVET_CACHE_DIR to a folder";
  const fs::path kernels = cache_folder("kernels");
  if (kernels.empty()) fail("there is no home folder. {}", kAdvice);
  const fs::path root = kernels.parent_path(), trial = kernels / formatted("doctor-{}", ::getpid());
  std::error_code error;
  fs::create_directories(kernels, error);
  try {
    if (error) fail("{}: {}", kernels.native(), error.message());
    write_file(trial, std::as_bytes(std::span(kAdvice)));
  } catch (const Error& failure) {
    fail("{}. {} that you can write to", failure.what(), kAdvice);
  }
  fs::remove(trial, error);

  double bytes = 0;
  const auto count_files = [&](std::string_view kind) {
    int count = 0;
    for (const fs::path& file : list_folder(cache_folder(kind), error)) {
      const uintmax_t size = fs::file_size(file, error);
      if (error || size == 0) continue;  // A lock is empty.
      bytes += static_cast<double>(size);
      ++count;
    }
    return count;
  };
  const int compiled = count_files("kernels"), rebuilt = count_files("engines");
  return formatted("{} (kernels: {}, rebuilt engines: {}, {:.1f} MB)", root.native(), compiled, rebuilt, bytes / 1e6);
}

}  // namespace

Result<std::vector<Finding>> examine_machine() {
  return api::guarded([] {
    std::vector<Finding> findings{examine("CPU", Health::Broken, describe_cpu)};
    const std::vector<int> architectures = examine_gpus(findings);
    findings.push_back(examine("NVRTC", architectures.empty() ? Health::Absent : Health::Broken,
                               [&] { return describe_nvrtc(architectures); }));
    findings.push_back(examine("Cache", Health::Absent, describe_cache));
    return findings;
  });
}

}  // namespace trivet
