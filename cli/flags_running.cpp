// The flags that say how to run an engine, and what to report.
#include "base/error.h"
#include "flag_table.h"

namespace trivet::cli {
namespace {

void add_input_files(Options& options, std::string_view value) {
  for (const auto& [name, file] : parse_list(value)) {
    if (file.empty()) fail("no file is given for \"{}\"", name);
    options.load_inputs[name] = file;
  }
}

void set_duration(Options& options, std::string_view value) {
  options.duration_seconds = parse_real(value);
  if (options.duration_seconds < 0 && options.duration_seconds != -1) fail("expected seconds, or -1 to run for ever");
}

void set_warm_up(Options& options, std::string_view value) {
  options.warm_up_ms = parse_real(value);
  if (options.warm_up_ms < 0) fail("expected milliseconds, but got {}", value);
}

using enum Group;

constexpr Flag kFlags[] = {
    {Run, "useProfile", "N", "The profile to run in (default: 0)", set_count<&Options::use_profile>},
    {Run, "shapes", "SHAPES", "The input shapes to run (default: optShapes); alone, to build for too",
     add_by_name<&Options::shapes, parse_shape>},
    {Run, "loadInputs", "NAME:FILE,...", "Read inputs from raw files (default: seeded random values)", add_input_files},
    {Run, "iterations", "N", "Time at least N runs (default: 10)", set_count<&Options::iterations>},
    {Run, "duration", "SECONDS", "Time for at least this long (default: 3; -1: for ever)", set_duration},
    {Run, "warmUp", "MS", "Run for this long before timing (default: 200)", set_warm_up},

    {Report, "exportOutput", "FILE", "Write the outputs as JSON", set_text<&Options::export_output>},
    {Report, "report", "FILE.html", "Write a page of the steps and the timings", set_text<&Options::report>},
    {Report, "dumpRefit", "", "List the weights, and those that a refit lacks", turn_on<&Options::dump_refit>},
    {Report, "verbose", "", "Say more, and list the engine's steps", turn_on<&Options::verbose>},
};

}  // namespace

std::span<const Flag> running_flags() { return kFlags; }

}  // namespace trivet::cli
