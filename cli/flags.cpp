#include "flags.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "console.h"
#include "suggestion.h"

namespace trivet::cli {
namespace {

const Flag* find_flag(std::string_view name) {
  const auto flag = std::ranges::find(all_flags(), name, &Flag::name);
  return flag == all_flags().end() ? nullptr : &*flag;
}

std::string advice_on(std::string_view spelling) {
  const bool is_flag = spelling.starts_with('-');
  if (!is_flag && spelling.ends_with(".onnx")) return formatted("Did you mean --onnx={}?", spelling);
  std::vector<std::string_view> names;
  if (!is_flag) std::ranges::transform(subcommands(), std::back_inserter(names), &Subcommand::name);
  if (const std::string_view name = nearest_name(spelling, names); !name.empty()) {
    return formatted("Did you mean trivet {}?", name);
  }
  names = {"help", "version"};
  std::ranges::transform(all_flags(), std::back_inserter(names), &Flag::name);
  const std::string_view name = nearest_name(spelling, names);
  return name.empty() ? "trivet --help lists the options." : formatted("Did you mean --{}?", name);
}

const Flag& apply_flag(Options& options, std::string_view argument) {
  const size_t equals = argument.find('=');
  const std::string_view spelling = argument.substr(0, equals);
  const std::string_view value = equals == std::string_view::npos ? "" : argument.substr(equals + 1);
  const Flag* flag = spelling.starts_with("--") ? find_flag(spelling.substr(2)) : nullptr;
  if (!flag) fail("Unknown option: {}. {}", spelling, advice_on(spelling));
  if (flag->group == Group::Refused) fail("{} is not supported: {}", spelling, flag->help);
  if (!flag->value.empty() && value.empty()) fail("{0} needs a value, written as {0}={1}", spelling, flag->value);
  within(spelling, [&] { flag->apply(options, value); });
  return *flag;
}

void warn_if_idle(const Flag& flag, const Options& options) {
  const bool checks = options.command == Command::Check;
  const bool loads = !options.load_engine.empty() && !checks;
  const bool runs = options.runs_engine();
  const bool is_for_building = flag.group == Group::Build || flag.group == Group::Precisions;
  if (is_for_building && loads) warn("--{} has no effect: the engine is already built", flag.name);
  if (flag.name == "device" && !options.target.empty() && options.device != options.target) {
    warn("--device has no effect: --target takes its place");
  }
  constexpr std::string_view kNeedARun[] = {"loadInputs",  "dumpOutput",    "exportOutput", "exportTimes",
                                            "dumpProfile", "exportProfile", "report",       "dumpRawBindingsToFile"};
  if (!runs && std::ranges::count(kNeedARun, flag.name) > 0)
    warn("--{} has no effect: the engine is not run", flag.name);
  const bool tunes = options.command == Command::Tune;
  if (flag.group == Group::Tune && !tunes) warn("--{} has no effect: it is for trivet tune", flag.name);
  const bool is_searched = flag.name == "streams" || flag.name == "infStreams" || flag.name == "batch";
  if (tunes && (is_searched || (flag.group == Group::Report && flag.name != "percentile" && flag.name != "verbose"))) {
    warn("--{} has no effect on trivet tune", flag.name);
  }
  if (flag.group == Group::Check && !checks) warn("--{} has no effect: it is for trivet check", flag.name);
  if (checks && flag.group == Group::Report && flag.name != "verbose")
    warn("--{} has no effect on trivet check", flag.name);
  if (flag.group == Group::Hint) info("--{} is ignored: {}", flag.name, flag.help);
}

}  // namespace

const std::vector<Flag>& all_flags() {
  static const std::vector<Flag> flags = [] {
    std::vector<Flag> all;
    for (const auto part : {building_flags(), running_flags(), checking_flags(), compatible_flags()})
      all.insert(all.end(), part.begin(), part.end());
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
