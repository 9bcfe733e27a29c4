#include "cuda/runtime/toolkit_library.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/error.h"
#include "base/folder.h"
#include "base/text.h"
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
    for (const fs::path& entry : list_folder(prefix / "lib", ignored)) {
      if (entry.filename().string().starts_with("python3")) folders.push_back(entry / "site-packages");
    }
  }
  return folders;
}

void* open_major_version(const ToolkitLibrary& wanted, int major) {
  const std::string name = formatted("{}.so.{}", wanted.stem, wanted.own_version != 0 ? wanted.own_version : major);
  const auto will_do = [&](void* library) {
    if (library == nullptr) return false;
    if (wanted.is_new_enough == nullptr || wanted.is_new_enough(library)) return true;
    dlclose(library);
    return false;
  };
  if (void* library = dlopen(name.c_str(), RTLD_NOW); will_do(library)) return library;
  std::vector<fs::path> folders;
  for (const std::string& toolkit :
       {environment("CUDA_HOME"), environment("CUDA_PATH"), std::string("/usr/local/cuda")}) {
    if (!toolkit.empty()) folders.push_back(fs::path(toolkit) / "lib64");
  }
  const bool has_own_folder = major == 12 || wanted.own_version != 0;
  for (const fs::path& packages : package_folders()) {
    folders.push_back(packages / "nvidia" /
                      (has_own_folder ? std::string(wanted.wheel_folder) : formatted("cu{}", major)) / "lib");
  }
  for (const fs::path& folder : folders) {
    if (void* library = open_library_file(wanted, folder / name); will_do(library)) return library;
  }
  return nullptr;
}

}  // namespace

void* open_library_file(const ToolkitLibrary& wanted, const fs::path& file) {
  std::error_code ignored;
  if (!fs::exists(file, ignored)) return nullptr;
  const std::string companion = formatted("{}.so.", wanted.companion);
  for (const fs::path& entry : list_folder(file.parent_path(), ignored)) {
    if (entry.filename().string().starts_with(companion)) dlopen(entry.c_str(), RTLD_NOW);
  }
  return dlopen(file.c_str(), RTLD_NOW);
}

int newest_usable_cuda() { return std::max(installed_driver_version().value_or(13000) / 1000, 12); }

void* open_toolkit_library(const ToolkitLibrary& wanted) {
  for (int major = newest_usable_cuda(); major >= 12; --major) {
    if (void* library = open_major_version(wanted, major)) return library;
  }
  return nullptr;
}

void* open_chosen_library(const ToolkitLibrary& wanted, const char* variable) {
  const std::string chosen = environment(variable);
  if (chosen.empty()) return open_toolkit_library(wanted);
  if (void* library = open_library_file(wanted, chosen)) return library;
  fail("{} names {}, which cannot be loaded; set it to a {}.so", variable, chosen, wanted.stem);
}

}  // namespace trivet::cuda
