#include "weights.h"

#include "check.h"
#include "console.h"
#include "shape/shape.h"
#include "stopwatch.h"
#include "trivet/refitter.h"

namespace trivet::cli {

void refit_engine(const Engine& engine, const Options& options, bool reads_onnx) {
  std::vector<std::filesystem::path> files = options.weights;
  if (!options.refit_onnx.empty()) {
    files.insert(files.begin(), options.refit_onnx);
  } else if (reads_onnx && !options.onnx.empty()) {
    files.insert(files.begin(), options.onnx);
  }
  const std::string names = join(files, ", ", [](const std::filesystem::path& file) { return file.string(); });

  const Stopwatch stopwatch;
  Refitter refitter = check(Refitter::create(engine));
  for (const std::filesystem::path& file : files) check(refitter.set_from_file(file));
  if (options.dump_refit) {
    for (const std::string& name : check(refitter.missing())) info("Missing weight: \"{}\"", name);
  }
  within(names, [&] { check(refitter.commit()); });
  info("Engine refitted from {} in {:g} sec.", names, stopwatch.seconds());
}

void print_weights(const Engine& engine) {
  for (const WeightInfo& weight : engine.weights()) {
    info("Refittable weight: \"{}\" {} {}{}", weight.name, name_of(weight.type), to_string(weight.shape),
         weight.is_kept ? " (kept in the engine)" : "");
  }
}

}  // namespace trivet::cli
