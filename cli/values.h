// trtexec's syntax for the values of flags.
#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "trivet/types.h"

namespace trivet::cli {

int parse_integer(std::string_view text, int least);
inline int parse_positive(std::string_view text) { return parse_integer(text, 1); }
// Finite.
double parse_real(std::string_view text);
// A number that may end in B, K, M or G, or in KiB, MiB or GiB.
void check_size(std::string_view text);

std::vector<std::string_view> split(std::string_view text, char separator);

void check_choice(std::string_view text, std::initializer_list<std::string_view> choices);

template <class T>
T choose(std::string_view text, std::initializer_list<std::pair<std::string_view, T>> choices) {
  for (const auto& [name, value] : choices) {
    if (name == text) return value;
  }
  fail("expected one of {}, but got \"{}\"", join(choices, ", ", [](const auto& each) { return each.first; }), text);
}

// "1x3x224x224"; "scalar" or nothing has no axes.
Dims parse_shape(std::string_view text);
std::string spell_shape(const Dims& shape);

// Values by a tensor's name, or by a pattern: a name in which one '*' stands for any text.
template <class T>
using ByName = std::map<std::string, T>;

// "name:value,...". A name ends at the last colon, unless it is in quotes.
ByName<std::string> parse_list(std::string_view text);

bool matches(std::string_view pattern, std::string_view name);

// The entry of exactly this name, or else the longest pattern that matches it, or else null.
template <class T>
const T* find_by_name(const ByName<T>& entries, const std::string& name) {
  if (const auto exact = entries.find(name); exact != entries.end()) return &exact->second;
  const typename ByName<T>::value_type* best = nullptr;
  for (const auto& entry : entries) {
    if (matches(entry.first, name) && (!best || entry.first.size() > best->first.size())) best = &entry;
  }
  return best ? &best->second : nullptr;
}

}  // namespace trivet::cli
