#include "base/folder.h"

#include <dirent.h>

#include <cerrno>
#include <memory>
#include <string_view>

namespace trivet {

std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder, std::error_code& error) {
  const auto close = [](DIR* opened) { ::closedir(opened); };
  const std::unique_ptr<DIR, decltype(close)> listing(::opendir(folder.c_str()));
  std::vector<std::filesystem::path> paths;
  while (listing) {
    errno = 0;  // It alone tells the end from a failure.
    const dirent* const entry = ::readdir(listing.get());
    if (entry == nullptr) break;
    if (const std::string_view name = entry->d_name; name != "." && name != "..") paths.push_back(folder / name);
  }
  error.assign(errno, std::generic_category());
  return paths;
}

}  // namespace trivet
