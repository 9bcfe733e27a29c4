#include "inspect.h"

#include "check.h"
#include "console.h"
#include "trivet/inspect.h"

namespace trivet::cli {

void inspect(std::span<const std::string_view> arguments) {
  constexpr std::string_view kUsage = "trivet inspect ENGINE [--json | --dot]";
  constexpr std::string_view kLoadEngine = "--loadEngine=";
  std::vector<std::string_view> files;
  InfoFormat format = InfoFormat::Text;
  for (const std::string_view argument : arguments) {
    if (argument == "--json" || argument == "--dot") {
      if (format != InfoFormat::Text) fail("inspect prints one format: {}", kUsage);
      format = argument == "--json" ? InfoFormat::Json : InfoFormat::Dot;
    } else if (argument.starts_with(kLoadEngine)) {
      files.push_back(argument.substr(kLoadEngine.size()));
    } else if (argument.starts_with('-')) {
      fail("Unknown option: {}. Write {}", argument, kUsage);
    } else {
      files.push_back(argument);
    }
  }
  if (files.size() != 1) fail("inspect needs one engine: {}", kUsage);

  print_result(check(spell(check(inspect_file(files.front())), format)));
}

}  // namespace trivet::cli
