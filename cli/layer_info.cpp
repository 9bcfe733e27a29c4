#include "layer_info.h"

#include "check.h"
#include "console.h"
#include "export.h"
#include "runtime/spelling.h"
#include "tensorrt/annotations.h"
#include "trivet/layers.h"

namespace trivet::cli {
namespace {

std::string describe(const Engine& engine, const Options& options, bool json) {
  // With no flag, the engine's own setting holds, if it has one.
  const bool has_setting = engine.annotations().contains(tensorrt::keys::kVerbosity);
  if (options.layer_detail ? options.layer_detail == LayerDetail::All : has_setting) {
    return check(layer_information(engine, json));
  }

  std::vector<std::string> layers = check(layer_names(engine)), bindings;
  if (options.layer_detail == LayerDetail::None) layers.assign(layers.size(), "");
  for (const auto* side : {&engine.inputs(), &engine.outputs()}) {
    for (const TensorInfo& tensor : *side) bindings.push_back(tensor.name);
  }
  if (!json) return formatted("Layers:\n{}\n\nBindings:\n{}\n", join(layers, "\n"), join(bindings, "\n"));
  return formatted("{{\"Layers\": [{}],\n\"Bindings\": [{}]}}\n", join(layers, ",\n", runtime::quote),
                   join(bindings, ", ", runtime::quote));
}

}  // namespace

Annotations layer_annotations(const Options& options) {
  if (!options.layer_detail) return {};
  return {{tensorrt::keys::kVerbosity, std::to_string(static_cast<int>(*options.layer_detail))}};
}

void report_layers(const Engine& engine, const Options& options) {
  if (options.dump_layer_info) info("Layer Information:\n{}", describe(engine, options, /*json=*/false));
  if (!options.export_layer_info.empty()) {
    write_text(options.export_layer_info, describe(engine, options, /*json=*/true));
  }
}

}  // namespace trivet::cli
