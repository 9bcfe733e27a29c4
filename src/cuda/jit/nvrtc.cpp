#include "cuda/jit/nvrtc.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <memory>

#include "base/error.h"
#include "cuda/kernels/headers.h"
#include "cuda/runtime/driver.h"

namespace trivet::cuda {
namespace {

namespace fs = std::filesystem;

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Where pip may have put NVIDIA's wheels: beside this library, or in the environment that holds it or is active.
std::vector<fs::path> package_folders() {
  std::error_code ignored;
  std::vector<fs::path> prefixes{fs::read_symlink("/proc/self/exe", ignored).parent_path().parent_path(),
                                 environment("VIRTUAL_ENV"), environment("CONDA_PREFIX")};
  std::vector<fs::path> folders;
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&environment), &self) != 0 && self.dli_fname != nullptr) {
    for (fs::path up = fs::canonical(self.dli_fname, ignored); up.has_relative_path(); up = up.parent_path()) {
      if (up.filename() == "site-packages" || up.filename() == "dist-packages") folders.push_back(up);
    }
  }
  for (const fs::path& prefix : prefixes) {
    if (prefix.empty()) continue;
    for (const fs::directory_entry& entry : fs::directory_iterator(prefix / "lib", ignored)) {
      if (entry.path().filename().string().starts_with("python3")) folders.push_back(entry.path() / "site-packages");
    }
  }
  return folders;
}

void* open_file(const fs::path& file) {
  std::error_code ignored;
  if (!fs::exists(file, ignored)) return nullptr;
  // NVRTC asks the loader for its builtins by name, which finds them in such a folder only if they are loaded already.
  for (const fs::directory_entry& entry : fs::directory_iterator(file.parent_path(), ignored)) {
    if (entry.path().filename().string().starts_with("libnvrtc-builtins.so.")) dlopen(entry.path().c_str(), RTLD_NOW);
  }
  return dlopen(file.c_str(), RTLD_NOW);
}

void* open_major_version(int major) {
  const std::string name = formatted("libnvrtc.so.{}", major);
  if (void* library = dlopen(name.c_str(), RTLD_NOW)) return library;
  std::vector<fs::path> folders;
  for (const std::string& toolkit :
       {environment("CUDA_HOME"), environment("CUDA_PATH"), std::string("/usr/local/cuda")}) {
    if (!toolkit.empty()) folders.push_back(fs::path(toolkit) / "lib64");
  }
  for (const fs::path& packages : package_folders()) {
    folders.push_back(packages / "nvidia" / (major == 12 ? "cuda_nvrtc" : formatted("cu{}", major)) / "lib");
  }
  for (const fs::path& folder : folders) {
    if (void* library = open_file(folder / name)) return library;
  }
  return nullptr;
}

void* open_library() {
  if (const std::string chosen = environment("TRIVET_NVRTC"); !chosen.empty()) {
    void* const library = open_file(chosen);
    if (library == nullptr) fail("TRIVET_NVRTC names {}, which cannot be loaded. Set it to a libnvrtc.so", chosen);
    return library;
  }
  // A driver runs the code of its own major version and of older ones.
  const int newest = std::max(installed_driver_version().value_or(13000) / 1000, 12);
  for (int major = newest; major >= 12; --major) {
    if (void* library = open_major_version(major)) return library;
  }
  fail(
      "building for a GPU needs NVRTC (libnvrtc.so.{}), which was not found. Install it with `pip install {}` or with "
      "the CUDA toolkit, or set TRIVET_NVRTC to its path; or choose the CPU (--device=cpu)",
      newest, newest == 12 ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc");
}

// Each of NVRTC's functions returns 0 for success.
template <class... Args>
int call(void* library, const char* name, Args... args) {
  auto* const function = reinterpret_cast<int (*)(Args...)>(dlsym(library, name));
  if (function == nullptr) fail("the NVRTC library lacks {}; install NVRTC 12 or later", name);
  return function(args...);
}

}  // namespace

Nvrtc::Nvrtc() : library_(open_library()) {
  int major = 0;
  int minor = 0;
  call(library_, "nvrtcVersion", &major, &minor);
  version_ = 1000 * major + 10 * minor;
}

void Nvrtc::require(int architecture) const {
  int count = 0;
  call(library_, "nvrtcGetNumSupportedArchs", &count);
  std::vector<int> known(count);
  call(library_, "nvrtcGetSupportedArchs", known.data());
  if (std::ranges::count(known, architecture) > 0) return;
  fail("NVRTC {}.{} cannot compile for sm_{}. Install a newer one, or set TRIVET_NVRTC to its path", version_ / 1000,
       version_ % 1000 / 10, architecture);
}

Compiled Nvrtc::compile(const std::string& source, int architecture) const {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const KernelHeader& header : kernel_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  void* program = nullptr;
  if (call(library_, "nvrtcCreateProgram", &program, source.c_str(), "kernel.cu", static_cast<int>(names.size()),
           texts.data(), names.data()) != 0) {
    fail("NVRTC could not start a compilation");
  }
  const std::shared_ptr<void> owner(program, [this](void* owned) { call(library_, "nvrtcDestroyProgram", &owned); });

  // wgmma needs Hopper's own variant of the architecture.
  const std::string target = formatted("-arch=sm_{}{}", architecture, architecture == 90 ? "a" : "");
  std::vector<const char*> options{target.c_str(), "-std=c++17", "-default-device", "--ptxas-options=--warn-on-spills"};
  if (version_ >= 12090) options.push_back("--no-cache");  // Ours holds the same cubins.
  const int result = call(library_, "nvrtcCompileProgram", program, static_cast<int>(options.size()), options.data());

  size_t size = 0;
  call(library_, "nvrtcGetProgramLogSize", program, &size);
  std::string log(size + 1, '\0');
  call(library_, "nvrtcGetProgramLog", program, log.data());
  log.resize(log.find('\0'));
  if (result != 0 || call(library_, "nvrtcGetCUBINSize", program, &size) != 0) {
    fail("NVRTC {}.{} could not compile a kernel for sm_{}: {}", version_ / 1000, version_ % 1000 / 10, architecture,
         log);
  }
  std::vector<std::byte> cubin(size);
  if (call(library_, "nvrtcGetCUBIN", program, cubin.data()) != 0) fail("NVRTC gave no code for a kernel");
  return {Bytes(std::move(cubin)), std::move(log)};
}

}  // namespace trivet::cuda
