// Options that go by a name which may hold one `*`.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace trivet::builder {

// For each name that some pattern matches, the one that applies: the name itself, or else the longest. Throws if a
// pattern matches nothing. `noun` says what the names are of, and `asked` what the patterns give.
std::map<std::string, std::string> match_names(std::span<const std::string> patterns,
                                               std::span<const std::string> names, std::string_view noun,
                                               std::string_view asked);

template <class T>
std::map<std::string, std::string> match_names(const std::map<std::string, T>& by_pattern,
                                               std::span<const std::string> names, std::string_view noun,
                                               std::string_view asked) {
  std::vector<std::string> patterns;
  patterns.reserve(by_pattern.size());
  for (const auto& [pattern, value] : by_pattern) patterns.push_back(pattern);
  return match_names(patterns, names, noun, asked);
}

}  // namespace trivet::builder
