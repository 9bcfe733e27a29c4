#include "builder/name_patterns.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"

namespace trivet::builder {
namespace {

bool matches(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  return star != std::string_view::npos && name.size() + 1 >= pattern.size() &&
         name.starts_with(pattern.substr(0, star)) && name.ends_with(pattern.substr(star + 1));
}

// The fewest edits that turn `text` into some part of `name`: people leave out an exporter's prefixes and suffixes.
size_t distance_within(std::string_view text, std::string_view name) {
  constexpr size_t kMostCompared = 128;
  text = text.substr(0, kMostCompared);
  std::vector<size_t> edits(text.size() + 1);
  std::iota(edits.begin(), edits.end(), 0);
  size_t fewest = edits.back();
  for (const char letter : name.substr(0, 2 * kMostCompared)) {
    size_t diagonal = 0;
    for (size_t i = 1; i < edits.size(); ++i) {
      const size_t replaced = diagonal + (text[i - 1] == letter ? 0 : 1);
      diagonal = edits[i];
      edits[i] = std::min({replaced, edits[i] + 1, edits[i - 1] + 1});
    }
    fewest = std::min(fewest, edits.back());
  }
  return fewest;
}

std::string suggestion(std::string pattern, std::span<const std::string> names) {
  if (names.empty()) return "";
  std::erase(pattern, '*');
  const auto remoteness = [&](const std::string& name) {
    return std::pair(distance_within(pattern, name), name.size());
  };
  return formatted(" The nearest is \"{}\".", *std::ranges::min_element(names, {}, remoteness));
}

}  // namespace

std::map<std::string, std::string> match_names(std::span<const std::string> patterns,
                                               std::span<const std::string> names, std::string_view noun,
                                               std::string_view asked) {
  const std::set<std::string_view> known(names.begin(), names.end());
  std::map<std::string, std::string> chosen;
  for (const std::string& pattern : patterns) {
    if (known.contains(pattern)) continue;
    if (std::ranges::count(pattern, '*') > 1)
      fail("{} is given for \"{}\", but a name may hold only one *", asked, pattern);
    bool is_used = pattern == "*";
    for (const std::string& name : names) {
      if (!matches(pattern, name)) continue;
      is_used = true;
      if (std::string& best = chosen[name]; best.size() < pattern.size()) best = pattern;
    }
    if (!is_used) {
      fail("{} is given for \"{}\", but the model has no such {}.{}", asked, pattern, noun, suggestion(pattern, names));
    }
  }
  for (const std::string& pattern : patterns) {
    if (known.contains(pattern)) chosen[pattern] = pattern;
  }
  return chosen;
}

}  // namespace trivet::builder
