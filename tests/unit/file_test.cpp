#include "base/file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "base/cache_folder.h"
#include "base/interrupt.h"
#include "trivet/interrupt.h"
#include "unit/engine_support.h"

namespace trivet::testing {
namespace {

namespace fs = std::filesystem;

void write_text(const fs::path& file, std::string_view text) { write_file(file, bytes_of(text).span()); }
std::string read_text(const fs::path& file) { return text_of(map_file(file)); }

TEST(File, HoldsWhatWasWritten) {
  const ScratchFolder folder;
  for (const std::string& name : {std::string("模型 1.engine"), std::string(255, 'n')}) {
    for (const char* text : {"first", "", "longer than the first"}) {
      write_text(folder / name, text);
      EXPECT_EQ(read_text(folder / name), text);
    }
  }
  EXPECT_EQ(folder.entries(), 2);
}

TEST(File, SavingOverOneKeepsItsMappingAndItsPermissions) {
  const ScratchFolder folder;
  write_text(folder / "f", "old contents");
  fs::permissions(folder / "f", fs::perms::owner_all);
  const Bytes mapped = map_file(folder / "f");
  write_text(folder / "f", "new");
  EXPECT_EQ(text_of(mapped), "old contents");
  EXPECT_EQ(fs::status(folder / "f").permissions(), fs::perms::owner_all);
}

TEST(File, WritesThroughLinks) {
  const ScratchFolder folder;
  fs::create_symlink("target", folder / "link");
  for (const char* text : {"while it dangles", "once it exists"}) {
    write_text(folder / "link", text);
    EXPECT_TRUE(fs::is_symlink(folder / "link"));
    EXPECT_EQ(read_text(folder / "target"), text);
  }
  fs::create_symlink("loop", folder / "loop");
  EXPECT_THAT(error_of([&] { write_text(folder / "loop", "x"); }), HasSubstr("loop"));
}

TEST(File, AddsToARedirectedDescriptor) {
  const ScratchFolder folder;
  write_text(folder / "log", "before, ");
  const int descriptor = ::open((folder / "log").c_str(), O_WRONLY | O_APPEND);
  write_text(formatted("/dev/fd/{}", descriptor), "after");
  ::close(descriptor);
  EXPECT_EQ(read_text(folder / "log"), "before, after");
}

TEST(File, PipesCarryDataAndNeverHang) {
  const ScratchFolder folder;
  const fs::path pipe = folder / "pipe";
  ASSERT_EQ(::mkfifo(pipe.c_str(), 0600), 0);
  EXPECT_EQ(read_text(pipe), "");
  EXPECT_THAT(error_of([&] { write_text(pipe, "x"); }), HasSubstr("nothing reads from it"));

  const int reader = ::open(pipe.c_str(), O_RDONLY | O_NONBLOCK);
  write_text(pipe, "piped");
  EXPECT_EQ(read_text(pipe), "piped");
  ::close(reader);
  EXPECT_TRUE(fs::is_fifo(pipe));
}

TEST(File, ErrorsNameTheFile) {
  const ScratchFolder folder;
  EXPECT_THAT(error_of([&] { map_file(folder / "absent"); }), AllOf(HasSubstr("absent"), HasSubstr("No such file")));
  EXPECT_THAT(error_of([&] { write_text(folder / "no/f", "x"); }), AllOf(HasSubstr("no/f"), HasSubstr("No such file")));
  EXPECT_THAT(error_of([&] { map_file(folder.path()); }), HasSubstr("is a folder"));
  EXPECT_THAT(error_of([&] { write_text(folder.path(), "x"); }), HasSubstr("is a folder"));
  EXPECT_THAT(error_of([] { map_file("/dev/zero"); }), HasSubstr("/dev/zero: this is a device"));
  EXPECT_THAT(error_of([] { map_file(""); }), HasSubstr("name is empty"));
  EXPECT_EQ(folder.entries(), 0);
}

TEST(File, AWriteThatFailsHalfWayLeavesOnlyTheOldFile) {
  const ScratchFolder folder;
  write_text(folder / "f", "old");
  rlimit before{};
  ::getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{.rlim_cur = 100, .rlim_max = before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &small);
  const std::string message = error_of([&] { write_text(folder / "f", std::string(1000, 'x')); });
  ::setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);

  EXPECT_THAT(message, HasSubstr("cannot write"));
  EXPECT_EQ(read_text(folder / "f"), "old");
  EXPECT_EQ(folder.entries(), 1);
}

TEST(File, TheWaitForACachesLockCanBeInterrupted) {
  const ScratchFolder folder;
  const CacheLock held(folder / "engine");
  const InterruptCheck check([] { return true; });
  EXPECT_THROW(CacheLock(folder / "engine"), Interrupted);
}

}  // namespace
}  // namespace trivet::testing
