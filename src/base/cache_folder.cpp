#include "base/cache_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/interrupt.h"

namespace trivet {

namespace fs = std::filesystem;

fs::path cache_folder(std::string_view kind) {
  const std::pair<const char*, const char*> places[] = {
      {"TRIVET_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "trivet"}, {"HOME", ".cache/trivet"}};
  for (const auto& [variable, below] : places) {
    const char* root = std::getenv(variable);
    if (root != nullptr && *root != '\0') return fs::path(root) / below / kind;
  }
  return {};
}

void write_cache_file(const fs::path& file, std::span<const std::span<const std::byte>> pieces) {
  std::error_code error;
  fs::create_directories(file.parent_path(), error);
  if (error) fail("{}: cannot make the folder: {}", file.parent_path().native(), error.message());
  write_file(file, pieces);
}

CacheLock::CacheLock(const fs::path& file) {
  if (file.empty()) return;
  std::error_code ignored;
  fs::create_directories(file.parent_path(), ignored);
  descriptor_ = ::open((file.native() + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);
  // A process that was stopped keeps its lock.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(5);
  try {
    while (descriptor_ >= 0 && ::flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
           std::chrono::steady_clock::now() < deadline) {
      stop_if_interrupted();
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  } catch (...) {
    ::close(descriptor_);
    throw;
  }
}

CacheLock::~CacheLock() {
  if (descriptor_ < 0) return;
  ::flock(descriptor_, LOCK_UN);  // Closing is not enough if another thread has forked.
  ::close(descriptor_);
}

}  // namespace trivet
