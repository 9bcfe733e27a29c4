#include "help.h"

#include "base/text.h"
#include "flag_table.h"
#include "subcommands.h"

namespace trivet::cli {
namespace {

constexpr std::string_view kGroupTitles[] = {"Model",
                                             "Building",
                                             "Precision",
                                             "Device",
                                             "Running",
                                             "Reporting",
                                             "trivet tune",
                                             "trivet check",
                                             "Other flags of trtexec that work (see docs/cli.md)",
                                             "Accepted and ignored",
                                             "Refused, with the reason"};

void add_wrapped(std::string& text, std::string_view word) {
  constexpr size_t kColumns = 110;
  if (text.size() - text.rfind('\n') + word.size() > kColumns) text += '\n';
  text += formatted("{}{}", text.ends_with('\n') ? "  " : " ", word);
}

}  // namespace

std::string help_text() {
  std::string text = R"(Builds an ONNX model into a tuned engine, and times it. Flags and output follow trtexec's.

  trivet --onnx=model.onnx --fp16 --shapes=image:8x3x224x224 --saveEngine=model.engine
  trivet --loadEngine=model.engine --loadInputs=image:cat.npy --exportOutput=out.json
  trivet --loadEngine=model.engine --streams=4 --exportTimes=trace.json
)";
  for (const Subcommand& each : subcommands()) {
    text += formatted("  trivet {}{}{}\n", each.name, each.usage.empty() ? "" : " ", each.usage);
  }
  text += R"(  trivet --help, -h or --version

SHAPES is NAME:1x3x224x224,... A NAME may be 'quoted', and may hold one * that matches any text.
For a shape tensor, an input whose values decide sizes, it gives those values.)";
  const Flag* previous = nullptr;
  for (const Flag& flag : all_flags()) {
    const bool is_described = flag.group < Group::Rare;
    if (!previous || previous->group != flag.group) {
      text += formatted("\n\n{}{}", kGroupTitles[static_cast<size_t>(flag.group)], is_described ? "" : "\n");
    }
    if (is_described) {
      text += formatted("\n  {:<31}{}", formatted("--{}{}{}", flag.name, flag.value.empty() ? "" : "=", flag.value),
                        flag.help);
    } else {
      add_wrapped(text, formatted("--{}", flag.name));
    }
    previous = &flag;
  }
  return text;
}

}  // namespace trivet::cli
