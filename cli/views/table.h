#pragma once

#include <string>
#include <vector>

#include "arguments.h"
#include "records.h"

namespace trivet::cli::views {

inline constexpr Option kGnuplot{"--gp", "", "For gnuplot: the header is a comment, and rows with no x are numbered"};
inline constexpr Option kNoHeader{"--no-header", "", "Leave out the header"};

struct Table {
  std::string title;  // A line above the header, if it is not empty
  std::vector<std::string> header;
  std::vector<Record> rows;  // A name is the first cell.
  bool has_abscissa = true;  // If not, gnuplot needs the rows' numbers.
};

// To stdout, as trtexec's scripts do: six digits, and a comma and a space between cells.
void print_table(const Table& table, const Arguments& arguments);

}  // namespace trivet::cli::views
