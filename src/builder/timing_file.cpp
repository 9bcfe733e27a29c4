#include "builder/timing_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/file.h"
#include "base/interrupt.h"
#include "base/log.h"

namespace trivet::builder {
namespace {

namespace fs = std::filesystem;

// Locks the file itself, which it creates empty if need be: that leaves no lock file behind, and holds on NFS, where
// a folder's lock does not. A save replaces the file, so a lock counts only if the name still leads to it.
class FileLock {
 public:
  explicit FileLock(const fs::path& file) : file_(file) {
    std::error_code ignored;
    is_new_ = fs::symlink_status(file, ignored).type() == fs::file_type::not_found;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    while (!try_lock(file)) {
      if (std::chrono::steady_clock::now() > deadline) fail("{}: another process keeps the file locked", file.native());
      stop_if_interrupted();
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() {
    if (descriptor_ < 0) return;
    // A save that failed leaves no file where there was none.
    struct stat locked {};
    struct stat named {};
    if (is_new_ && ::fstat(descriptor_, &locked) == 0 && ::stat(file_.c_str(), &named) == 0 &&
        locked.st_ino == named.st_ino && locked.st_size == 0) {
      ::unlink(file_.c_str());
    }
    ::flock(descriptor_, LOCK_UN);  // Closing is not enough if another thread has forked.
    ::close(descriptor_);
  }

 private:
  bool try_lock(const fs::path& file) {
    const int descriptor = ::open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);
    if (descriptor < 0) fail("{}: cannot write the file: {}", file.native(), std::generic_category().message(errno));
    // Any other failure is of a file system that has no locks.
    const bool busy = ::flock(descriptor, LOCK_EX | LOCK_NB) != 0 && (errno == EWOULDBLOCK || errno == EINTR);
    struct stat locked {};
    struct stat named {};
    if (busy || ::fstat(descriptor, &locked) != 0 || ::stat(file.c_str(), &named) != 0 ||
        locked.st_ino != named.st_ino) {
      ::close(descriptor);
      return false;
    }
    descriptor_ = descriptor;
    return true;
  }

  const fs::path& file_;
  bool is_new_ = false;
  int descriptor_ = -1;
};

void write_timing_file(const fs::path& file, const Timings& timings) {
  const std::string text = write_timings(timings);
  write_file(file, std::as_bytes(std::span(text)));
}

ParsedTimings read_to_replace(const fs::path& file) {
  ParsedTimings found = read_timing_file(file);
  if (!found.replaceable) fail("{}. It is left as it is: name another file", found.problem);
  return found;
}

}  // namespace

ParsedTimings read_timing_file(const fs::path& file) {
  std::error_code ignored;
  if (fs::status(file, ignored).type() == fs::file_type::not_found) return {};
  try {
    const Bytes bytes = map_file(file);
    ParsedTimings parsed = parse_timings({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    if (!parsed.problem.empty()) parsed.problem = formatted("{}: {}", file.native(), parsed.problem);
    return parsed;
  } catch (const Error& error) {
    return {.problem = error.what(), .replaceable = false};
  }
}

Timings accept(ParsedTimings parsed, const TimingCacheOptions& options) {
  if (!parsed.problem.empty()) {
    if (options.strict) fail("{}", parsed.problem);
    log(options.logger, Severity::Warning, "{}. It is ignored.", parsed.problem);
  }
  return std::move(parsed.timings);
}

Timings merge_into_file(const fs::path& file, const Timings& timings) {
  std::error_code ignored;
  if (fs::is_other(file, ignored)) {  // A pipe or a device holds nothing to merge with.
    write_timing_file(file, timings);
    return timings;
  }
  // So a complete cache may be read-only.
  if (Timings found = read_to_replace(file).timings; !found.empty() && !merge(found, timings)) return found;

  const FileLock lock(file);
  Timings merged = read_to_replace(file).timings;
  merge(merged, timings);
  write_timing_file(file, merged);
  return merged;
}

}  // namespace trivet::builder
