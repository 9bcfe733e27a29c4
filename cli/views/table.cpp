#include "table.h"

#include <cmath>

#include "../console.h"

namespace trivet::cli::views {
namespace {

// As Python's format ".6", which shows a point in whole numbers and so turns to exponents one digit before C does.
std::string number_cell(const Number& number) {
  if (!number) return "";
  std::string text = formatted("{:.6g}", *number);
  if (!std::isfinite(*number) || text.find_first_of(".e") != std::string::npos) return text;
  if (std::abs(*number) < 99'999.95) return text + ".0";
  text = formatted("{:.5e}", *number);
  const size_t exponent = text.find('e');
  const size_t kept = text.find_last_not_of(".0", exponent - 1) + 1;
  return text.erase(kept, exponent - kept);
}

// A spreadsheet runs a cell that starts like a formula, even within quotes, but not after an apostrophe. Some split
// cells at semicolons or tabs, and gnuplot takes # for a comment.
std::string text_cell(std::string text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first != std::string::npos && std::string_view("=+-@").find(text[first]) != std::string_view::npos) {
    text = formatted("'{}", text);
  }
  if (text.find_first_of(",;#\"\t\r\n") == std::string::npos && !text.starts_with(' ')) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

}  // namespace

void print_table(const Table& table, const Arguments& arguments) {
  const bool plots = arguments.has(kGnuplot.name);
  const bool counts = plots && !table.has_abscissa;
  const std::string_view comment = plots ? "#" : "";
  std::string text;
  if (!arguments.has(kNoHeader.name)) {
    if (!table.title.empty()) text += formatted("{}{}\n", comment, table.title);
    text += formatted("{}{}{}\n", comment, counts ? "count, " : "", join(table.header, ", "));
  }
  for (size_t index = 0; index < table.rows.size(); ++index) {
    const Record& row = table.rows[index];
    std::vector<std::string> cells;
    if (counts) cells.push_back(std::to_string(index));
    if (row.name) cells.push_back(text_cell(*row.name));
    for (const Number& number : row.numbers) cells.push_back(number_cell(number));
    text += join(cells, ", ") + '\n';
  }
  print_result(text);
}

}  // namespace trivet::cli::views
