// Where Trivet keeps what it can always make again.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

namespace trivet {

// The folder for one kind of thing, which need not exist yet. Empty if the user has no home, and has named no other.
std::filesystem::path cache_folder(std::string_view kind);

// Makes the file's folder if need be, and then writes as write_file does.
void write_cache_file(const std::filesystem::path& file, std::span<const std::span<const std::byte>> pieces);

// Waits until no other thread or process is making this file, and then keeps them waiting. That only spares work, so a
// file that cannot be locked is not an error. It makes the file's folder.
class CacheLock {
 public:
  explicit CacheLock(const std::filesystem::path& file);
  CacheLock(const CacheLock&) = delete;
  CacheLock& operator=(const CacheLock&) = delete;
  ~CacheLock();

 private:
  int descriptor_ = -1;
};

}  // namespace trivet
