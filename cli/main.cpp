#include <algorithm>
#include <csignal>
#include <exception>
#include <new>
#include <vector>

#include "console.h"
#include "help.h"
#include "subcommands.h"
#include "trivet/version.h"

namespace trivet::cli {
namespace {

bool succeeds(void (*command)(Arguments), Arguments arguments) {
  try {
    command(arguments);
    return true;
  } catch (const std::bad_alloc&) {
    log(Severity::Error, "Out of memory");
  } catch (const std::exception& error) {
    log(Severity::Error, error.what());
  }
  return false;
}

int run(Arguments command_line) {
  const auto arguments = command_line.subspan(1);
  const auto has = [&](std::string_view flag) { return std::ranges::count(arguments, flag) > 0; };
  const auto named = std::ranges::find(subcommands(), arguments.empty() ? "" : arguments.front(), &Subcommand::name);
  const bool is_named = named != subcommands().end();
  if (arguments.empty() || ((has("--help") || has("-h")) && !(is_named && named->has_help))) {
    print_line(help_text());
    return 0;
  }
  if (has("--version")) {
    print_line(formatted("Trivet {}", kVersion));
    return 0;
  }
  if (is_named && !named->has_banner) return succeeds(named->run, arguments.subspan(1)) ? 0 : 1;

  // Scripts written for trtexec look for exactly these first and last lines.
  const auto banner = [&](std::string_view state) {
    print_line(formatted("&&&& {} TensorRT.trtexec [TensorRT v101600] [b72] # {}", state, join(command_line, " ")));
  };
  banner("RUNNING");
  info("Trivet {}", kVersion);
  const bool passed = is_named ? succeeds(named->run, arguments.subspan(1)) : succeeds(build_and_run, arguments);
  banner(passed ? "PASSED" : "FAILED");
  return passed ? 0 : 1;
}

}  // namespace
}  // namespace trivet::cli

int main(int argc, char** argv) {
  // A write past `ulimit -f` then fails as on a full disk, and its temporary file is removed.
  std::signal(SIGXFSZ, SIG_IGN);
  return trivet::cli::run(std::vector<std::string_view>(argv, argv + argc));
}
