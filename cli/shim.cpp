#include "shim.h"

#include <dlfcn.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "console.h"
#include "trivet/tensorrt/NvInferVersion.h"

namespace trivet::cli {
namespace {

namespace fs = std::filesystem;

// Lists what was written, with fingerprints, so that it can be told from what others have put in its place.
constexpr const char* kManifest = ".trivet-shim";
constexpr const char* kLinkNames[] = {"nvinfer",          "nvinfer_plugin", "nvinfer_vc_plugin", "nvinfer_lean",
                                      "nvinfer_dispatch", "nvonnxparser",   "nvparsers",         "trivet"};

// A link to a file of the installation, or a copy of it.
struct Entry {
  fs::path source;
  bool is_link = true;
};

std::string fingerprint(const Entry& entry) {
  if (entry.is_link) return formatted("link:{:x}", checksum(std::as_bytes(std::span(entry.source.native()))));
  return formatted("file:{:x}", checksum(map_file(entry.source).span()));
}

// Empty if nothing is there.
std::string fingerprint_at(const fs::path& place) {
  const fs::file_status status = fs::symlink_status(place);
  if (fs::is_symlink(status)) return fingerprint({fs::read_symlink(place)});
  if (fs::is_regular_file(status)) return fingerprint({place, false});
  return fs::exists(status) ? "other" : "";
}

fs::path loaded_library() {
  Dl_info library{};
  if (dladdr(dlsym(RTLD_DEFAULT, "getInferLibVersion"), &library) == 0) fail("cannot tell where libtrivet is");
  return fs::canonical(library.dli_fname);
}

// By their paths within the shim. Libraries are links, so that a process loads one copy under all the names.
std::map<fs::path, Entry> entries_for(const fs::path& library) {
  const fs::path home = library.parent_path().parent_path();
  const fs::path packages = home / "share/trivet/shim";
  if (!fs::is_directory(packages) || !fs::is_directory(home / "include/trivet") || !fs::exists(home / "bin/trivet")) {
    fail("{} is not a whole installation: it needs bin/, include/ and share/ beside lib/", home.string());
  }
  const std::string runtime = "libtrivet_runtime" + library.filename().string().substr(sizeof("libtrivet") - 1);
  std::map<fs::path, Entry> entries{
      {"bin/trtexec", {home / "bin/trivet"}},
      {"bin/tracer.py", {home / "share/trivet/scripts/tracer.py"}},
      {"bin/profiler.py", {home / "share/trivet/scripts/profiler.py"}},
      {"include/trivet", {home / "include/trivet"}},
      {"lib/cmake/Trivet", {home / "lib/cmake/Trivet"}},
      {"lib" / library.filename(), {library}},
      {formatted("lib/libnvinfer_plugin.so.{}", NV_TENSORRT_MAJOR), {library}},
      {"lib/" + runtime, {home / "lib" / runtime}},
      {"lib/libtrivet_runtime.so", {home / "lib" / runtime}},
  };
  for (const char* name : kLinkNames) entries[formatted("lib/lib{}.so", name)] = {library};
  for (const fs::path& header : fs::directory_iterator(home / "include/trivet/tensorrt")) {
    entries["include" / header.filename()] = {header};
  }
  for (const char* name : {"trivet", "trivet-runtime", "trivet-nvinfer"}) {
    const std::string file = formatted("lib/pkgconfig/{}.pc", name);
    entries[file] = {home / file, false};
  }
  for (const fs::path& package : fs::directory_iterator(packages)) {
    for (const fs::path& file : fs::directory_iterator(package)) {
      if (fs::is_regular_file(file)) entries[file.lexically_relative(packages)] = {file, false};
    }
  }
  return entries;
}

// What an earlier call wrote, and is still as it was.
std::map<fs::path, std::string> written_before(const fs::path& folder) {
  std::map<fs::path, std::string> written;
  std::ifstream manifest(folder / kManifest);
  for (std::string mark, name; manifest >> mark >> name;) {
    const bool is_inside = fs::path(name).is_relative() && name.find("..") == std::string::npos;
    if (is_inside && fingerprint_at(folder / name) == mark) written[name] = mark;
  }
  return written;
}

// Refuses what is in the way. Returns false if the installation itself provides the entry, as in its own prefix.
bool is_to_write(const fs::path& folder, const fs::path& name, const Entry& entry) {
  for (fs::path parent = name.parent_path(); !parent.empty(); parent = parent.parent_path()) {
    if (fs::exists(fs::symlink_status(folder / parent)) && !fs::is_directory(folder / parent)) {
      fail("{} is not a folder. Nothing was changed", (folder / parent).string());
    }
  }
  const fs::path place = folder / name;
  const std::string found = fingerprint_at(place);
  std::error_code dangling;
  if (found.empty() || (entry.is_link && found == fingerprint(entry))) return true;
  if (fs::equivalent(place, entry.source, dangling)) return false;
  if (found == fingerprint(entry)) return true;
  fail("{} was not written by trivet shim, and is in the way. Nothing was changed: choose another folder",
       place.string());
}

void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("{}: cannot make the folder: {}", folder.string(), error.message());
}

// By rename, so that an older link stays if this fails.
void write_link(const fs::path& place, const fs::path& target) {
  const fs::path temporary = place.parent_path() / formatted(".trivet-{}.tmp", getpid());
  std::error_code error;
  fs::create_symlink(target, temporary, error);
  if (!error) fs::rename(temporary, place, error);
  if (!error) return;
  unlink(temporary.c_str());
  fail("{}: cannot make the link: {}", place.string(), error.message());
}

void write_entry(const fs::path& place, const Entry& entry) {
  if (fingerprint_at(place) == fingerprint(entry)) return;
  make_folder(place.parent_path());
  if (entry.is_link) return write_link(place, entry.source);
  if (fs::is_symlink(place)) fs::remove(place);  // Or the file that it leads to would be written.
  write_file(place, map_file(entry.source).span());
}

void write_shim(const fs::path& folder) {
  if (fs::exists(folder) && !fs::is_directory(folder)) fail("{} is not a folder", folder.string());
  const std::map<fs::path, std::string> before = written_before(folder);
  std::map<fs::path, Entry> entries = entries_for(loaded_library());
  std::erase_if(entries, [&](const auto& each) {
    return !before.contains(each.first) && !is_to_write(folder, each.first, each.second);
  });

  std::string listed, older;
  for (const auto& [name, entry] : entries) listed += formatted("{} {}\n", fingerprint(entry), name.string());
  for (const auto& [name, mark] : before) older += formatted("{} {}\n", mark, name.string());
  const auto write_manifest = [&](const std::string& text) {
    write_file(folder / kManifest, std::as_bytes(std::span(text)));
  };
  make_folder(folder);
  write_manifest(listed + older);  // With both, the next call can finish what this one fails to.

  for (const auto& [name, mark] : before) {
    if (entries.contains(name)) continue;
    fs::remove(folder / name);
    std::error_code holds_more;
    if (name.has_parent_path() && !fs::is_symlink(folder / name.parent_path())) {
      fs::remove(folder / name.parent_path(), holds_more);
    }
  }
  for (const auto& [name, entry] : entries) write_entry(folder / name, entry);
  if (!older.empty()) write_manifest(listed);
}

std::string shell_quoted(const std::string& text) {
  std::string quoted = "'";
  for (const char each : text) quoted += each == '\'' ? R"('\'')" : std::string(1, each);
  return quoted + "'";
}

// As commands, so that a shell can `eval` them.
void print_variables(const fs::path& folder) {
  if (folder.string().find_first_of(":;") != std::string::npos) {
    warn("Search paths cannot hold a ':' or a ';', so refer to {} through a link that has neither", folder.string());
  }
  print_result("# To have programs find Trivet under TensorRT's names:\n");
  const std::pair<const char*, const char*> variables[] = {{"PYTHONPATH", ""},
                                                           {"PATH", "/bin"},
                                                           {"CPATH", "/include"},
                                                           {"LIBRARY_PATH", "/lib"},
                                                           {"LD_LIBRARY_PATH", "/lib"},
                                                           {"CMAKE_PREFIX_PATH", ""},
                                                           {"PKG_CONFIG_PATH", "/lib/pkgconfig"}};
  for (const auto& [name, within] : variables) {
    print_result(formatted("export {0}={1}\"${{{0}:+:${0}}}\"\n", name, shell_quoted(folder.string() + within)));
  }
}

// Only Python knows its environment. That is the one that holds this installation, or else the active one.
[[noreturn]] void hand_over_to_python(const std::string& flag) {
  const fs::path version = loaded_library().parent_path().parent_path().parent_path().parent_path();
  const fs::path holder = version.parent_path().parent_path() / "bin" / version.filename();
  const bool is_held = version.filename().string().starts_with("python3") && fs::exists(holder);
  const std::string python = is_held ? holder.string() : "python3";
  execlp(python.c_str(), python.c_str(), "-m", "trivet", "shim", flag.c_str(), nullptr);
  fail("cannot run {}. With the Python that has Trivet, run: python -m trivet shim {}", python, flag);
}

}  // namespace

void shim(std::span<const std::string_view> arguments) {
  const bool is_escaped = arguments.size() == 2 && arguments.front() == "--";
  const std::string argument(arguments.size() == 1 || is_escaped ? arguments.back() : "");
  if (!is_escaped && (argument == "--install" || argument == "--uninstall")) hand_over_to_python(argument);
  if (argument.empty() || (!is_escaped && argument.starts_with('-'))) {
    fail("trivet shim takes one of: a folder to write to, --install, --uninstall");
  }
  try {
    write_shim(argument);
    print_variables(fs::canonical(argument));
  } catch (const fs::filesystem_error& error) {
    const fs::path& place = error.path2().empty() ? error.path1() : error.path2();
    fail("{}: {}", place.string(), error.code().message());
  }
}

}  // namespace trivet::cli
