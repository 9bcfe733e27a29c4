#include "arguments.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"

namespace trivet::cli::views {

Arguments::Arguments(std::string_view command, std::span<const Option> options,
                     std::span<const std::string_view> arguments)
    : command_(command), options_(options) {
  std::vector<std::string_view> files;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string_view argument = *next++;
    if (argument == "--") {
      files.insert(files.end(), next, arguments.end());
      break;
    }
    if (argument == "--help" || argument == "-h") {
      asks_for_help_ = true;
      return;
    }
    if (!argument.starts_with('-')) {
      files.push_back(argument);
      continue;
    }
    const size_t equals = argument.find('=');
    const Option& option = option_for(argument.substr(0, equals));
    std::string_view& value = given_[option.name];
    if (option.value.empty()) {
      if (equals != std::string_view::npos) fail("{} takes no value", option.name);
      continue;
    }
    if (equals != std::string_view::npos) {
      value = argument.substr(equals + 1);
    } else {
      value = next != arguments.end() && !next->starts_with("--") ? *next++ : "";
    }
    if (value.empty()) fail("{0} needs a value: {0}={1}", option.name, option.value);
  }
  if (files.size() != 1) fail("trivet {0} needs one file, not {1}. See trivet {0} --help", command, files.size());
  file_ = files.front();
}

const Option& Arguments::option_for(std::string_view name) const {
  const auto fits = [&](const Option& option) { return option.name.starts_with(name); };
  if (std::ranges::count_if(options_, fits) != 1) {
    fail("Unknown option: {}. Those of trivet {} are: {}", name, command_,
         join(options_, ", ", [](const Option& option) { return option.name; }));
  }
  return *std::ranges::find_if(options_, fits);
}

std::string Arguments::help(std::string_view purpose) const {
  const auto line = [](const Option& option) {
    return formatted("  {:<20}{}", formatted("{}{}{}", option.name, option.value.empty() ? "" : "=", option.value),
                     option.help);
  };
  return formatted("trivet {} FILE [options]\n\n{}\n\n{}", command_, purpose, join(options_, "\n", line));
}

double Arguments::number(std::string_view name, double otherwise) const {
  if (!has(name)) return otherwise;
  const std::string_view digits = text(name);
  double value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size() || !std::isfinite(value)) {
    fail("{} needs a number, not \"{}\"", name, digits);
  }
  return value;
}

std::filesystem::path Arguments::output(std::string_view name) const {
  const auto is_output = [&](const std::filesystem::path& other) {
    std::error_code missing;
    return std::filesystem::equivalent(text(name), other, missing);
  };
  const auto is_read = [&](const Option& option) {
    return option.name != name && option.value == "FILE" && has(option.name) && is_output(text(option.name));
  };
  if (is_output(file_) || std::ranges::any_of(options_, is_read)) {
    fail("{}: writing this would destroy the timings in it", text(name));
  }
  return text(name);
}

std::vector<std::string_view> Arguments::chosen(std::string_view name,
                                                std::span<const std::string_view> choices) const {
  std::vector<std::string_view> named;
  for (std::string_view rest = text(name); !rest.empty();) {
    const std::string_view item = rest.substr(0, rest.find_first_of(", "));
    rest.remove_prefix(std::min(item.size() + 1, rest.size()));
    if (item.empty()) continue;
    if (std::ranges::count(choices, item) == 0) fail("{}: \"{}\" is not one of {}", name, item, join(choices, ", "));
    named.push_back(item);
  }
  if (named.empty()) fail("{} needs some of {}", name, join(choices, ", "));
  std::vector<std::string_view> result(choices.begin(), choices.end());
  std::erase_if(result, [&](std::string_view choice) { return std::ranges::count(named, choice) == 0; });
  return result;
}

}  // namespace trivet::cli::views
