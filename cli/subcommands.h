#pragma once

#include <span>
#include <string_view>

namespace trivet::cli {

// What follows the program's name and the subcommand's.
using Arguments = std::span<const std::string_view>;

struct Subcommand {
  std::string_view name;
  std::string_view usage;            // What follows the name, for the help
  void (*run)(Arguments arguments);  // Throws to fail.
  bool has_banner = false;           // Whether trtexec's first and last lines are printed round it
  bool has_help = false;             // Whether it answers --help itself
};

std::span<const Subcommand> subcommands();

// What the command does with no subcommand: trtexec's job.
void build_and_run(Arguments arguments);

}  // namespace trivet::cli
