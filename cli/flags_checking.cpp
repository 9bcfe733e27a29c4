// The flags of trivet check.
#include "base/error.h"
#include "flag_table.h"

namespace trivet::cli {
namespace {

void set_tolerance(Options& options, std::string_view value) {
  options.tolerance = parse_real(value);
  if (*options.tolerance < 0) fail("expected an error of 0 or more, but got {}", value);
}

constexpr Flag kFlags[] = {
    {Group::Check, "tolerance", "E", "The most relative error of a tensor (default: by the engine's precision)",
     set_tolerance},
    {Group::Check, "saveSubgraph", "FILE.onnx", "Save the smallest failing subgraph, with its inputs",
     set_text<&Options::save_subgraph>},
    {Group::Check, "cpuReference", "", "Run the reference on the CPU (default: on the engine's device)",
     turn_on<&Options::cpu_reference>},
};

}  // namespace

std::span<const Flag> checking_flags() { return kFlags; }

}  // namespace trivet::cli
