#pragma once

#include <string>
#include <vector>

#include "arguments.h"

namespace trivet::cli::views {

inline constexpr Option kPerfetto{"--perfetto", "FILE", "In place of the table, write a trace for ui.perfetto.dev"};

struct Slice {
  std::string name;
  double start_ms = 0, end_ms = 0;
};

struct Track {
  std::string name;
  std::vector<Slice> slices;
};

// To the file that kPerfetto names, in Chrome's JSON format. A track whose slices overlap becomes several.
void write_perfetto(const Arguments& arguments, std::vector<Track> tracks);

}  // namespace trivet::cli::views
