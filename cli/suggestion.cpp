#include "suggestion.h"

#include <algorithm>
#include <cctype>
#include <string>
#include <vector>

namespace trivet::cli {
namespace {

std::string plain(std::string_view name) {
  std::string letters;
  for (const unsigned char letter : name) {
    if (letter != '-' && letter != '_') letters += static_cast<char>(std::tolower(letter));
  }
  return letters;
}

// Letters inserted, deleted, changed, or swapped with a neighbour.
size_t edits_between(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> edits(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t& least = edits[i][j] = std::max(i, j);
      if (i == 0 || j == 0) continue;
      least =
          std::min({edits[i - 1][j] + 1, edits[i][j - 1] + 1, edits[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        least = std::min(least, edits[i - 2][j - 2] + 1);
      }
    }
  }
  return edits.back().back();
}

}  // namespace

std::string_view nearest_name(std::string_view typed, std::span<const std::string_view> names) {
  constexpr size_t kShortestPart = 4, kLongestName = 64;
  const std::string wanted = plain(typed.substr(0, kLongestName));
  std::string_view nearest;
  size_t fewest = kLongestName;
  for (const std::string_view name : names) {
    const std::string offered = plain(name);
    const size_t edits = edits_between(wanted, offered);
    const bool is_part = wanted.size() >= kShortestPart && offered.find(wanted) != std::string::npos;
    if (edits >= fewest || (!is_part && edits > wanted.size() / 3)) continue;
    nearest = name;
    fewest = edits;
  }
  return nearest;
}

}  // namespace trivet::cli
