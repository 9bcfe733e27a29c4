#include "builder/builder.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "builder/constants.h"
#include "builder/portable.h"
#include "builder/tuner.h"
#include "cpu/tactics/cpu_backend.h"
#include "cuda/tactics/cuda_backend.h"
#include "lower/host_calls.h"
#include "network/expand.h"
#include "network/input_shapes.h"
#include "passes/passes.h"
#include "plan/check.h"
#include "runtime/recipes.h"

namespace trivet::builder {
namespace {

void report_precision(const plan::Target& target, Precision precision, const Logger& logger) {
  if (precision == Precision::FP32 || target.kind != DeviceKind::Cpu) return;
  const bool fp16 = precision == Precision::FP16;
  log(logger, fp16 ? Severity::Warning : Severity::Info,
      "A CPU has no {} arithmetic here: the engine computes in FP32.", fp16 ? "FP16" : "TF32");
}

passes::Precisions precisions_for(const plan::Target& target, const BuildOptions& options) {
  const bool gpu = target.kind == DeviceKind::Cuda;
  const auto on_device = [&](Precision wanted) { return gpu || wanted == Precision::INT8 ? wanted : Precision::FP32; };
  return {.products = on_device(options.precision),
          .fallback = on_device(options.fallback),
          .layers = options.layer_precisions,
          .layer_outputs = options.layer_output_types,
          .ranges = options.tensor_ranges,
          .kernels = gpu ? cuda::narrow_kernels(target) : cpu::kNarrowKernels};
}

std::vector<Profile> given_profiles(const BuildOptions& options) {
  if (options.profiles.empty()) return {Profile{options.shapes}};
  if (!options.shapes.empty()) fail("give either shapes or profiles: shapes is short for one profile");
  return options.profiles;
}

void dump_sources(const std::vector<lower::SourceFile>& files, const std::filesystem::path& folder,
                  const Logger& logger) {
  if (files.empty()) {
    log(logger, Severity::Warning, "The engine has no generated CUDA, so nothing is written to {}.", folder.native());
    return;
  }
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("{}: cannot make the folder for the kernels: {}", folder.native(), error.message());
  for (const lower::SourceFile& file : files) write_file(folder / file.name, std::as_bytes(std::span(file.text)));
  log(logger, Severity::Info, "Wrote the kernels' source to {}", folder.native());
}

// So that the build fails, and not each run. The checks stay, as a refit may break them.
void try_checks_of_constants(const graph::Graph& graph) {
  for (const graph::Check& check : graph.scopes[0].checks) {
    if (!check.holds->constant) continue;
    const Bytes flags = lower::evaluate_constant(check.holds);
    if (std::ranges::count(flags.span(), std::byte{0}) != 0) throw Error(check.message);
  }
}

// A GPU that loads the engine must have this much, and not all that the one it was built for has.
int most_shared_bytes(const plan::Plan& plan) {
  int most = 0;
  for (const plan::Step& step : plan.steps) {
    for (const plan::Variant& variant : step.variants) {
      if (const auto* call = std::get_if<plan::CudaCall>(&variant.action)) most = std::max(most, call->shared_bytes);
    }
  }
  return most;
}

}  // namespace

plan::Plan build_plan(const network::Network& network, runtime::Device& device, const BuildOptions& options,
                      const Logger& logger, SharedTimings* timing_cache) {
  if (options.optimization_level < 0 || options.optimization_level > 5) {
    fail("the optimization level is {}, but must be from 0 to 5", options.optimization_level);
  }
  const bool optimizes = options.optimization_level > 0;
  BuildTimings timings(device, options, timing_cache, logger);
  const plan::Target& target = timings.target();
  const bool gpu = target.kind == DeviceKind::Cuda;
  const auto graph = std::make_unique<graph::Graph>();
  graph->evaluate_constant = lower::evaluate_constant;
  const std::vector<Profile> profiles = network::complete_profiles(network, given_profiles(options));
  network::expand(network, profiles, *graph);
  // A stripped engine is not for these values, which may be mere stand-ins.
  if (!options.strip_weights) try_checks_of_constants(*graph);
  report_precision(target, options.precision, logger);
  passes::optimize(*graph, {.precisions = precisions_for(target, options), .rewrites = optimizes}, logger);

  const std::unique_ptr<lower::Backend> backend =
      gpu ? cuda::make_backend({target, graph->symbols, options.precision != Precision::FP32}, device.pool(), logger)
          : cpu::make_backend();
  lower::Lowered lowered = lower::lower(*graph, *backend, optimizes);
  plan::Plan& plan = lowered.plan;
  plan.target = target;
  plan.profiles = profiles;

  tune(lowered, *backend, device, timings, options.progress, logger);
  // Before linking, so that a kernel which does not compile can be looked at.
  if (!options.dump_kernels.empty()) dump_sources(backend->sources(plan), options.dump_kernels, logger);
  backend->link(plan, options.progress);
  plan.target.shared_bytes = most_shared_bytes(plan);

  sort_out_constants(network, plan);
  if (options.strip_weights) {
    for (plan::Buffer& buffer : plan.buffers) {
      if (buffer.kind == plan::BufferKind::Weight) buffer.data = {};
    }
  } else {
    if (options.progress) options.progress("Packing weights", 0, 1);
    runtime::run_recipes(plan, device.pool());
    if (options.progress) options.progress("Packing weights", 1, 1);
  }
  plan.fingerprints = network.fingerprints;
  if (options.portable) plan.source = source_of(plan, network, options);
  // So that no engine is built that could not be loaded again.
  within("the plan that was built is not valid", [&] { plan::check(plan); });
  return std::move(plan);
}

}  // namespace trivet::builder
