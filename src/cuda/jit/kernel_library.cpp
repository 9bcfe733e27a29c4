#include "cuda/jit/kernel_library.h"

#include <atomic>
#include <cstring>
#include <mutex>
#include <thread>
#include <utility>

#include "base/cache_folder.h"
#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "cuda/kernels/headers.h"

namespace trivet::cuda {
namespace {

namespace fs = std::filesystem;

// A cache file is a cubin and its checksum. The cache only saves time, so one that is damaged or cannot be used is
// passed over.

Bytes read_cached(const fs::path& file) {
  try {
    const Bytes bytes = map_file(file);
    uint64_t stored = 0;
    if (bytes.size() <= sizeof stored) return {};
    const std::span<const std::byte> cubin = bytes.span().first(bytes.size() - sizeof stored);
    std::memcpy(&stored, bytes.data() + cubin.size(), sizeof stored);
    return stored == checksum(cubin) ? Bytes::copy_of(cubin) : Bytes();
  } catch (const Error&) {
    return {};
  }
}

// Any thread may fail to write, but only the caller's may log. A process tells of each folder once, not for each
// kernel.
class WriteFailures {
 public:
  void add(const fs::path& folder, const char* reason) {
    const std::lock_guard lock(mutex_);
    reasons_.try_emplace(folder, reason);
  }

  std::string take(const fs::path& folder) {
    const std::lock_guard lock(mutex_);
    const auto found = reasons_.find(folder);
    return found != reasons_.end() ? std::exchange(found->second, {}) : "";
  }

 private:
  std::mutex mutex_;
  std::map<fs::path, std::string> reasons_;  // Empty once told
};

// Never destroyed, since a build may go on while the process exits.
WriteFailures& write_failures() {
  static auto* const failures = new WriteFailures;
  return *failures;
}

void write_cached(const fs::path& file, const Bytes& cubin) {
  const uint64_t sum = checksum(cubin.span());
  const std::span<const std::byte> pieces[] = {cubin.span(), std::as_bytes(std::span(&sum, 1))};
  try {
    write_cache_file(file, pieces);
  } catch (const Error& error) {
    write_failures().add(file.parent_path(), error.what());
  }
}

}  // namespace

KernelLibrary::KernelLibrary(int architecture, ThreadPool& pool, Logger logger)
    : architecture_(architecture), pool_(pool), logger_(std::move(logger)), cache_folder_(cache_folder("kernels")) {
  if (const int known = nvrtc_.nearest_known(architecture); known != architecture) {
    log(logger_, Severity::Warning,
        "This NVRTC is older than sm_{}, so the engine holds PTX for sm_{}, and loads slowly the first time.",
        architecture, known);
  }
  headers_digest_ = digest(join(kernel_headers(), "\n", [](const KernelHeader& header) { return header.text; }));
}

int KernelLibrary::add(std::string source) {
  const auto [entry, is_new] = numbers_.try_emplace(std::move(source), static_cast<int>(kernels_.size()));
  if (is_new) kernels_.push_back({&entry->first, {}});
  return entry->second;
}

Compiled KernelLibrary::fetch_or_compile(const std::string& source, const std::function<bool()>& gives_up) const {
  if (cache_folder_.empty()) return nvrtc_.compile(source, architecture_, gives_up);
  const fs::path file =
      cache_folder_ / digest(formatted("{} {} {}\n{}", nvrtc_.version(), architecture_, headers_digest_, source));
  if (Bytes cubin = read_cached(file); !cubin.empty()) return {std::move(cubin), {}};
  Compiled compiled = nvrtc_.compile(source, architecture_, gives_up);
  write_cached(file, compiled.cubin);
  return compiled;
}

void KernelLibrary::link(plan::Plan& plan, const Progress& progress) {
  std::map<int, int> renumbered;
  std::vector<Kernel*> used;
  for (plan::Step& step : plan.steps) {
    for (plan::Variant& variant : step.variants) {
      if (!std::holds_alternative<plan::CudaCall>(variant.action)) continue;
      int& kernel = std::get<plan::CudaCall>(variant.action).kernel;
      const auto [entry, is_new] = renumbered.try_emplace(kernel, static_cast<int>(used.size()));
      if (is_new) used.push_back(&kernels_[kernel]);
      kernel = entry->second;
    }
  }

  std::vector<Kernel*> missing = used;
  std::erase_if(missing, [](const Kernel* kernel) { return !kernel->code.cubin.empty(); });
  std::atomic<size_t> done = 0;
  const std::thread::id caller = std::this_thread::get_id();
  // Only the caller's thread hears of an interrupt.
  std::atomic<bool> is_interrupted = false;
  const std::function<bool()> gives_up = [&] {
    try {
      stop_if_interrupted();
    } catch (...) {
      is_interrupted = true;
    }
    return is_interrupted.load();
  };
  pool_.parallel_for(std::ssize(missing), [&](int64_t i, int) {
    try {
      if (!gives_up()) missing[i]->code = fetch_or_compile(*missing[i]->source, gives_up);
    } catch (const Error&) {
      if (!is_interrupted) throw;
    }
    if (is_interrupted) throw Interrupted();
    const size_t count = ++done;
    if (progress && std::this_thread::get_id() == caller && count < missing.size()) {
      progress("Compiling kernels", count, missing.size());
    }
  });
  if (progress && !missing.empty()) progress("Compiling kernels", missing.size(), missing.size());
  for (const Kernel* kernel : missing) {
    if (!kernel->code.warnings.empty()) log(logger_, Severity::Verbose, "NVRTC: {}", kernel->code.warnings);
  }
  if (const std::string reason = write_failures().take(cache_folder_); !reason.empty()) {
    log(logger_, Severity::Warning,
        "Kernels cannot be cached, so each build will compile them again ({}). Set TRIVET_CACHE_DIR to a folder.",
        reason);
  }

  plan.target.cuda_version = used.empty() ? 0 : nvrtc_.version();
  plan.kernels.clear();
  for (const Kernel* kernel : used) plan.kernels.push_back(kernel->code.cubin);
}

}  // namespace trivet::cuda
