#include "help.h"

#include "base/text.h"
#include "flag_table.h"
#include "subcommands.h"

namespace trivet::cli {
namespace {

constexpr std::string_view kGroupTitles[] = {"Model", "Building", "Precision", "Device", "Running", "Reporting"};

}  // namespace

std::string help_text() {
  std::string text = R"(Builds an ONNX model into a tuned engine, and times it. Flags and output follow trtexec's.

  trivet --onnx=model.onnx --fp16 --saveEngine=model.engine
  trivet --loadEngine=model.engine --loadInputs=image:cat.bin --exportOutput=out.json
)";
  for (const Subcommand& each : subcommands()) text += formatted("  trivet {} {}\n", each.name, each.usage);
  const auto add_line = [&](std::string_view usage, std::string_view help) {
    text += formatted("  {:<31}{}\n", usage, help);
  };
  const Flag* previous = nullptr;
  for (const Flag& flag : all_flags()) {
    if (!previous || previous->group != flag.group) {
      text += formatted("\n{}\n", kGroupTitles[static_cast<size_t>(flag.group)]);
    }
    add_line(formatted("--{}{}{}", flag.name, flag.value.empty() ? "" : "=", flag.value), flag.help);
    previous = &flag;
  }
  add_line("--help, -h, --version", "Print this, or the version");
  return text +
         "\nSHAPES is NAME:1x3x224x224,... A NAME may be 'quoted', and may hold one * that matches any text.\n"
         "For a shape tensor, an input whose values decide sizes, it gives those values.";
}

}  // namespace trivet::cli
