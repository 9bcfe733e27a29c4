// Every flag, with its help and what it does to the options.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "options.h"

namespace trivet::cli {

// The parts of the help, in order. Of the last three it gives only the names.
enum class Group : uint8_t { Model, Build, Precisions, Device, Run, Report, Tune, Check, Rare, Hint, Refused };

struct Flag {
  Group group;
  std::string_view name;
  std::string_view value;  // As the help shows it. A switch has none, and ignores one that it is given.
  std::string_view help;   // Or why it is ignored or refused
  void (*apply)(Options& options, std::string_view value);
};

std::span<const Flag> building_flags();
std::span<const Flag> running_flags();
std::span<const Flag> checking_flags();
std::span<const Flag> compatible_flags();
// Those, and any others.
const std::vector<Flag>& all_flags();

template <bool Options::*member>
void turn_on(Options& options, std::string_view /*value*/) {
  options.*member = true;
}

template <bool Options::*member>
void turn_off(Options& options, std::string_view /*value*/) {
  options.*member = false;
}

template <auto member>
void set_text(Options& options, std::string_view value) {
  options.*member = value;
}

template <int Options::*member>
void set_count(Options& options, std::string_view value) {
  options.*member = parse_integer(value, 0);
}

template <auto member, auto parse>
void set_parsed(Options& options, std::string_view value) {
  options.*member = parse(value);
}

template <auto member, auto parse>
void add_by_name(Options& options, std::string_view value) {
  for (const auto& [name, text] : parse_list(value)) (options.*member)[name] = parse(text);
}

inline void ignore(Options& /*options*/, std::string_view /*value*/) {}

}  // namespace trivet::cli
