#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace trivet {
namespace {

namespace fs = std::filesystem;
using Pieces = std::span<const std::span<const std::byte>>;

[[noreturn]] void fail_with_errno(std::string_view action) {
  const int code = errno;
  fail("cannot {}: {}", action, std::generic_category().message(code));
}

class Descriptor {
 public:
  Descriptor(int number, std::string_view action) : number_(number) {
    if (number < 0) fail_with_errno(action);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  int get() const { return number_; }
  void make_blocking() const { ::fcntl(number_, F_SETFL, ::fcntl(number_, F_GETFL) & ~O_NONBLOCK); }
  // A network file system may report a full disk only now.
  void finish_writing() {
    if (::close(std::exchange(number_, -1)) != 0) fail_with_errno("write the file");
  }

 private:
  int number_;
};

void check_name(const fs::path& file) {
  if (file.empty()) fail("the file name is empty");
  if (file.native().find('\0') != std::string::npos) fail("the file name holds a NUL character");
}

Bytes read_to_end(const Descriptor& source) {
  constexpr size_t kChunkBytes = 1 << 16;
  std::vector<std::byte> bytes;
  size_t size = 0;
  while (true) {
    bytes.resize(size + kChunkBytes);
    const ssize_t count = ::read(source.get(), bytes.data() + size, kChunkBytes);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_with_errno("read the file");
    if (count > 0) size += count;
  }
  bytes.resize(size);
  return Bytes(std::move(bytes));
}

bool is_null_device(const struct stat& status) {
  struct stat null {};
  return S_ISCHR(status.st_mode) && ::stat("/dev/null", &null) == 0 && status.st_rdev == null.st_rdev;
}

struct Unmap {
  size_t size;
  void operator()(void* address) const { ::munmap(address, size); }
};

Bytes map_or_read(const fs::path& file) {
  // Without O_NONBLOCK, opening a pipe that nobody writes to would wait for ever.
  const Descriptor source(::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY), "open the file");
  source.make_blocking();
  struct stat status {};
  if (::fstat(source.get(), &status) != 0) fail_with_errno("read the file");
  if (S_ISDIR(status.st_mode)) fail("this is a folder, not a file");
  if (S_ISFIFO(status.st_mode) || is_null_device(status)) return read_to_end(source);
  if (!S_ISREG(status.st_mode)) fail("this is a device, not a file");

  const size_t size = status.st_size;
  if (size == 0) return {};
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, source.get(), 0);
  if (start == MAP_FAILED && errno == ENODEV) return read_to_end(source);  // A file system that cannot map.
  if (start == MAP_FAILED) fail_with_errno("map the file");
  const std::shared_ptr<void> mapping(start, Unmap{size});
  return {mapping, {static_cast<const std::byte*>(start), size}};
}

void write_all(const Descriptor& sink, Pieces pieces) {
  for (std::span<const std::byte> rest : pieces) {
    while (!rest.empty()) {
      const ssize_t count = ::write(sink.get(), rest.data(), rest.size());
      if (count < 0 && errno != EINTR) fail_with_errno("write the file");
      if (count > 0) rest = rest.subspan(count);
    }
  }
}

// /dev/stdout and its like lead to a descriptor in /proc, whose file must be added to rather than replaced.
bool names_a_descriptor(const fs::path& file) {
  std::error_code ignored;
  return fs::canonical(file.parent_path(), ignored).native().starts_with("/proc/");
}

// Unlike fs::canonical, this also follows a link to a file that does not exist yet.
fs::path follow_links(fs::path file) {
  constexpr int kMostLinks = 40;
  for (int links = 0; links < kMostLinks; ++links) {
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(file, not_a_link);
    if (not_a_link || names_a_descriptor(file)) return file;
    file = file.parent_path() / target;
  }
  fail("cannot write the file: its symbolic links form a loop");
}

void write_in_place(const fs::path& file, Pieces pieces) {
  const int number = ::open(file.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (number < 0 && errno == ENXIO) fail("cannot write the file: nothing reads from it");
  Descriptor sink(number, "write the file");
  sink.make_blocking();
  write_all(sink, pieces);
  sink.finish_writing();
}

// Calls `create` with names beside the file until one is not taken, and returns what it does. The name is short
// whatever the file's is, so that a name of the greatest length still works.
template <class Create>
int create_temporary_beside(const fs::path& file, fs::path& temporary, Create create) {
  static std::atomic<uint64_t> counter = 0;
  while (true) {
    temporary = file.parent_path() / formatted(".trivet-{}-{}.tmp", ::getpid(), counter++);
    const int result = create(temporary.c_str());
    if (result >= 0 || errno != EEXIST) return result;
  }
}

// Some file systems refuse, since all their files have one mode. That is an error only if a private file would open up.
void copy_permissions(const Descriptor& sink, const struct stat& replaced) {
  struct stat own {};
  const bool is_wider = ::fstat(sink.get(), &own) != 0 || (own.st_mode & ~replaced.st_mode & 0777) != 0;
  if (::fchmod(sink.get(), replaced.st_mode & 0777) != 0 && is_wider) fail_with_errno("keep the file's permissions");
}

void fill(const Descriptor& sink, Pieces pieces, const struct stat* replaced) {
  if (replaced) copy_permissions(sink, *replaced);
  write_all(sink, pieces);
  // The old contents go only once the new ones are on the disk.
  if (replaced && ::fdatasync(sink.get()) != 0 && errno != EINVAL) fail_with_errno("write the file");
}

// The file gets its temporary name only once it is whole, so that a process which is killed leaves nothing behind.
// Returns false if the system cannot do that.
bool write_then_name(const fs::path& file, fs::path& temporary, Pieces pieces, const struct stat* replaced) {
  const int number = ::open((file.parent_path() / ".").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  if (number < 0) return false;
  Descriptor sink(number, "create a file in its folder");
  fill(sink, pieces, replaced);
  const std::string unnamed = formatted("/proc/self/fd/{}", number);
  const auto link = [&](const char* name) {
    return ::linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW);
  };
  if (create_temporary_beside(file, temporary, link) != 0) return false;
  sink.finish_writing();
  return true;
}

void write_by_rename(const fs::path& file, Pieces pieces, const struct stat* replaced) {
  if (replaced && ::access(file.c_str(), W_OK) != 0) fail_with_errno("write the file");
  fs::path temporary;
  try {
    if (!write_then_name(file, temporary, pieces, replaced)) {
      const auto create = [](const char* name) { return ::open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666); };
      Descriptor sink(create_temporary_beside(file, temporary, create), "create a file in its folder");
      fill(sink, pieces, replaced);
      sink.finish_writing();
    }
    if (::rename(temporary.c_str(), file.c_str()) != 0) fail_with_errno("write the file");
  } catch (...) {
    ::unlink(temporary.c_str());
    throw;
  }
}

}  // namespace

Bytes map_file(const fs::path& file) {
  check_name(file);
  return within(file.native(), [&] { return map_or_read(file); });
}

void release_pages(const Bytes& bytes) {
  if (std::get_deleter<Unmap>(bytes.owner()) == nullptr) return;
  const size_t into_page = reinterpret_cast<uintptr_t>(bytes.data()) % ::sysconf(_SC_PAGESIZE);
  ::madvise(const_cast<std::byte*>(bytes.data()) - into_page, bytes.size() + into_page, MADV_DONTNEED);
}

bool is_pipe(const fs::path& file) {
  std::error_code ignored;
  return fs::is_fifo(file, ignored);
}

void write_file(const fs::path& file, Pieces pieces) {
  check_name(file);
  within(file.native(), [&] {
    const fs::path target = follow_links(file);
    struct stat status {};
    if (::stat(target.c_str(), &status) != 0) {
      write_by_rename(target, pieces, nullptr);
    } else if (S_ISDIR(status.st_mode)) {
      fail("this is a folder, not a file");
    } else if (S_ISREG(status.st_mode) && !names_a_descriptor(target)) {
      write_by_rename(target, pieces, &status);
    } else {
      write_in_place(target, pieces);
    }
  });
}

void write_file(const fs::path& file, std::span<const std::byte> bytes) { write_file(file, Pieces(&bytes, 1)); }

}  // namespace trivet
