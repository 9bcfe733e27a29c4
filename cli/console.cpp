#include "console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <mutex>
#include <string>

#include "base/error.h"

namespace trivet::cli {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

std::mutex console_mutex;
bool bar_is_showing = false;

void write(std::FILE* file, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), file);
  std::fflush(file);
}

void write_line(std::FILE* file, std::string_view line) {
  const std::scoped_lock lock(console_mutex);
  if (std::exchange(bar_is_showing, false)) write(stderr, kEraseLine);
  write(file, formatted("{}\n", line));
}

std::string timestamp() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  char text[32];
  return {text, std::strftime(text, sizeof text, "%m/%d/%Y-%H:%M:%S", &local)};
}

bool can_redraw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// In place of a bar: a line now and then, so that a long phase does not look like a hang.
void log_progress(std::string_view phase, size_t done, size_t total) {
  constexpr std::time_t kSecondsApart = 10;
  static std::atomic<std::time_t> last = std::time(nullptr);
  const std::time_t now = std::time(nullptr);
  if (now - last < kSecondsApart) return;
  last = now;
  log(Severity::Info, formatted("{}: {} of {}", phase, done, total));
}

}  // namespace

void log(Severity severity, std::string_view message) {
  constexpr std::string_view kLetters = "EWIV";
  write_line(severity <= Severity::Warning ? stderr : stdout,
             formatted("[{}] [{}] {}", timestamp(), kLetters[static_cast<size_t>(severity)], message));
}

void print_line(std::string_view line) { write_line(stdout, line); }

void print_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write the output: {}", std::strerror(errno));
  }
}

void show_progress(std::string_view phase, size_t done, size_t total) {
  if (!can_redraw()) return log_progress(phase, done, total);
  constexpr size_t kWidth = 30;
  const size_t filled = done >= total ? kWidth : kWidth * done / total;
  std::string line = formatted("[{:{}}] {}/{} {}", std::string(filled, '#'), kWidth, done, total, phase);
  line.resize(std::min(line.size(), terminal_columns() - 1));  // A line that wraps cannot be erased.

  const std::scoped_lock lock(console_mutex);
  write(stderr, formatted("{}{}", kEraseLine, line));
  bar_is_showing = true;
}

}  // namespace trivet::cli
