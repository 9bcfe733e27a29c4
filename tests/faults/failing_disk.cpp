#include "faults/failing_disk.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bitset>
#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

namespace trivet::testing {
namespace {

// Needs no constructor to run, since other libraries' constructors may write first.
constinit struct Disk {
  char folder[PATH_MAX] = {};  // Empty while the disk is sound
  DiskFault fault;
  const char* failed_call = nullptr;
  std::bitset<1024> descriptors;  // Open for writing in the folder
  int writes = 0;
} disk;

bool is_watched(std::string_view path) {
  return disk.folder[0] != '\0' && (!path.starts_with('/') || path.starts_with(disk.folder));
}

bool is_watched(int descriptor) {
  return descriptor >= 0 && descriptor < disk.descriptors.size() && disk.descriptors[descriptor];
}

bool fails(const char* call) {
  if (--disk.fault.turn == 0) {
    disk.failed_call = call;
  } else if (disk.failed_call == nullptr || !disk.fault.stays_broken) {
    return false;
  }
  errno = ENOSPC;
  return true;
}

int refuse(int code) {
  errno = code;
  return -1;
}

template <class Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

[[gnu::constructor]] void start_from_environment() {
  const char* setting = std::getenv("FAILING_DISK");
  int turn = 0, stays_broken = 0, has_unnamed_files = 0;
  char folder[PATH_MAX];
  if (setting == nullptr || std::sscanf(setting, "%d %d %d", &turn, &stays_broken, &has_unnamed_files) != 3) return;
  if (getcwd(folder, sizeof folder) == nullptr) return;
  break_disk(folder, {turn, stays_broken != 0, has_unnamed_files != 0});
  std::atexit([] {
    if (const char* call = mend_disk()) std::fprintf(stderr, "failed call: %s\n", call);
  });
}

}  // namespace

void break_disk(const char* folder, DiskFault fault) {
  disk = {.fault = fault};
  std::snprintf(disk.folder, sizeof disk.folder, "%s", folder);
}

const char* mend_disk() { return std::exchange(disk, {}).failed_call; }

extern "C" {

int open(const char* path, int flags, ...) {
  const bool is_unnamed = (flags & O_TMPFILE) == O_TMPFILE;
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = is_unnamed || (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  const bool counts = (flags & O_ACCMODE) != O_RDONLY && is_watched(path);
  if (counts && is_unnamed && !disk.fault.has_unnamed_files) return refuse(EOPNOTSUPP);
  if (counts && fails(__func__)) return -1;
  const int descriptor = next<int(const char*, int, ...)>(__func__)(path, flags, mode);
  if (counts && descriptor >= 0) disk.descriptors.set(descriptor);
  return descriptor;
}

// Of each three calls, one is interrupted, one writes half, and one writes all.
ssize_t write(int descriptor, const void* bytes, size_t count) {
  if (is_watched(descriptor)) {
    const int step = disk.writes++ % 3;
    if (step == 0) return refuse(EINTR);
    if (fails(__func__)) return -1;
    if (step == 1) count = (count + 1) / 2;
  }
  return next<ssize_t(int, const void*, size_t)>(__func__)(descriptor, bytes, count);
}

// Waiting for the real disk would take most of a test's time.
int fdatasync(int descriptor) {
  if (is_watched(descriptor)) return fails(__func__) ? -1 : 0;
  return next<int(int)>(__func__)(descriptor);
}

int fchmod(int descriptor, mode_t mode) noexcept {
  return is_watched(descriptor) && fails(__func__) ? -1 : next<int(int, mode_t)>(__func__)(descriptor, mode);
}

// As in Linux, the descriptor goes even if this fails. So do the contents, as on a network file system that is full.
int close(int descriptor) {
  auto* const real = next<int(int)>(__func__);
  if (!is_watched(descriptor)) return real(descriptor);
  disk.descriptors.reset(descriptor);
  if (!fails(__func__)) return real(descriptor);
  const bool was_written = lseek(descriptor, 0, SEEK_CUR) > 0;
  if (was_written && ftruncate(descriptor, 0) != 0) std::abort();
  real(descriptor);
  return refuse(ENOSPC);
}

int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) noexcept {
  if (is_watched(to) && fails(__func__)) return -1;
  return next<int(int, const char*, int, const char*, int)>(__func__)(from_folder, from, to_folder, to, flags);
}

int symlink(const char* from, const char* to) noexcept {
  return is_watched(to) && fails(__func__) ? -1 : next<int(const char*, const char*)>(__func__)(from, to);
}

int rename(const char* from, const char* to) noexcept {
  return is_watched(to) && fails(__func__) ? -1 : next<int(const char*, const char*)>(__func__)(from, to);
}

int mkdir(const char* path, mode_t mode) noexcept {
  return is_watched(path) && fails(__func__) ? -1 : next<int(const char*, mode_t)>(__func__)(path, mode);
}

}  // extern "C"

}  // namespace trivet::testing
