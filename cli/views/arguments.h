#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace trivet::cli::views {

struct Option {
  std::string_view name;
  std::string_view value;  // What the help calls it; empty for a switch
  std::string_view help;
};

// One file and some options, written as trtexec's Python scripts take them: `--name value` or `--name=value`, where any
// unambiguous start of a name will do.
class Arguments {
 public:
  Arguments(std::string_view command, std::span<const Option> options, std::span<const std::string_view> arguments);

  bool asks_for_help() const { return asks_for_help_; }
  std::string help(std::string_view purpose) const;

  const std::filesystem::path& file() const { return file_; }
  bool has(std::string_view name) const { return given_.contains(name); }
  std::string_view text(std::string_view name) const { return given_.at(name); }
  double number(std::string_view name, double otherwise) const;
  // A file to write. It may not be one that another argument names.
  std::filesystem::path output(std::string_view name) const;
  // Of a list with commas: those of `choices` that it names, in their order.
  std::vector<std::string_view> chosen(std::string_view name, std::span<const std::string_view> choices) const;

 private:
  const Option& option_for(std::string_view name) const;

  std::string_view command_;
  std::span<const Option> options_;
  std::map<std::string_view, std::string_view> given_;
  std::filesystem::path file_;
  bool asks_for_help_ = false;
};

}  // namespace trivet::cli::views
