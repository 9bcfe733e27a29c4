#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

#include "base/text.h"
#include "trivet/types.h"

namespace trivet::cli {

// Prints a timestamped line: errors and warnings to stderr, the rest to stdout.
void log(Severity severity, std::string_view message);

// Prints a line to stdout as it is.
void print_line(std::string_view line);

// Prints a subcommand's result to stdout. Unlike a log, it must arrive whole, so a failed write is an error.
void print_result(std::string_view text);

// Draws a progress bar if stderr is a terminal. The next line printed replaces it.
void show_progress(std::string_view phase, size_t done, size_t total);

template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  log(Severity::Info, formatted(format, std::forward<Args>(args)...));
}

template <class... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  log(Severity::Warning, formatted(format, std::forward<Args>(args)...));
}

}  // namespace trivet::cli
