#include "flags.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "console.h"

namespace trivet::cli {
namespace {

const Flag* find_flag(std::string_view name) {
  const auto flag = std::ranges::find(all_flags(), name, &Flag::name);
  return flag == all_flags().end() ? nullptr : &*flag;
}

const Flag& apply_flag(Options& options, std::string_view argument) {
  const size_t equals = argument.find('=');
  const std::string_view spelling = argument.substr(0, equals);
  const std::string_view value = equals == std::string_view::npos ? "" : argument.substr(equals + 1);
  const Flag* flag = spelling.starts_with("--") ? find_flag(spelling.substr(2)) : nullptr;
  if (!flag) fail("Unknown option: {}. trivet --help lists the options.", spelling);
  if (!flag->value.empty() && value.empty()) fail("{0} needs a value, written as {0}={1}", spelling, flag->value);
  within(spelling, [&] { flag->apply(options, value); });
  return *flag;
}

void warn_if_idle(const Flag& flag, const Options& options) {
  const bool loads = !options.load_engine.empty();
  const bool runs = options.runs_engine();
  const bool is_for_building = flag.group == Group::Build || flag.group == Group::Precisions;
  if (is_for_building && loads) warn("--{} has no effect: the engine is already built", flag.name);
  if (flag.name == "device" && !options.target.empty() && options.device != options.target) {
    warn("--device has no effect: --target takes its place");
  }
  if (!runs && (flag.name == "exportOutput" || flag.name == "loadInputs")) {
    warn("--{} has no effect: the engine is not run", flag.name);
  }
}

}  // namespace

const std::vector<Flag>& all_flags() {
  static const std::vector<Flag> flags = [] {
    std::vector<Flag> all;
    for (const auto part : {building_flags(), running_flags()}) all.insert(all.end(), part.begin(), part.end());
    std::ranges::stable_sort(all, {}, &Flag::group);
    return all;
  }();
  return flags;
}

Options parse_arguments(Arguments arguments, Options options, std::filesystem::path Options::*operand) {
  std::vector<const Flag*> given;
  for (const std::string_view argument : arguments) {
    if (operand && (options.*operand).empty() && !argument.starts_with('-')) {
      options.*operand = argument;
    } else {
      given.push_back(&apply_flag(options, argument));
    }
  }
  for (const Flag* flag : given) warn_if_idle(*flag, options);
  return options;
}

}  // namespace trivet::cli
