#include "builder/compile.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "builder/constants.h"
#include "builder/layer_types.h"
#include "builder/port_formats.h"
#include "builder/portable.h"
#include "builder/tuner.h"
#include "cpu/tactics/cpu_backend.h"
#include "cuda/runtime/cublas_lt.h"
#include "cuda/runtime/cudnn.h"
#include "cuda/tactics/cuda_backend.h"
#include "graph/independent_rows.h"
#include "lower/folded_size.h"
#include "lower/host_calls.h"
#include "network/expand.h"
#include "network/input_shapes.h"
#include "passes/passes.h"
#include "plan/check.h"
#include "plan/rows.h"
#include "plan/write_limits.h"
#include "runtime/recipes.h"

namespace trivet::builder {
namespace {

Precision fallback_on(const plan::Target& target, const BuildOptions& options) {
  return has_precision(target, options.fallback) ? options.fallback : Precision::FP32;
}

// One line, for the first of the two precisions that the target lacks.
void report_precision(const plan::Target& target, const BuildOptions& options, const Logger& logger) {
  const bool has_products = has_precision(target, options.precision);
  const Precision lacking = has_products ? options.fallback : options.precision;
  if (has_products && (options.precision < Precision::INT8 || lacking == Precision::TF32)) return;
  if (has_precision(target, lacking)) return;
  log(logger, lacking == Precision::TF32 ? Severity::Info : Severity::Warning,
      "{} has no {} arithmetic here: {} in {}.", target.kind == DeviceKind::Cpu ? "This CPU" : "This GPU",
      name_of(lacking), has_products ? "layers that are not quantised compute" : "the engine computes",
      name_of(fallback_on(target, options)));
}

passes::Precisions precisions_for(const LayerTypes& layers, const plan::Target& target, const BuildOptions& options) {
  const Precision fallback = fallback_on(target, options);
  return {.products = has_precision(target, options.precision) ? options.precision : fallback,
          .fallback = fallback,
          .layers = layers.precisions(),
          .layer_outputs = layers.outputs(),
          .ranges = options.tensor_ranges,
          .kernels = narrow_kernels(target)};
}

BuildOptions for_trial(BuildOptions options) {
  options.strip_weights = options.portable = options.error_on_timing_cache_miss = false;
  options.timing_cache_file = options.dump_kernels = "";
  options.progress = nullptr;
  return options;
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

void refuse_plugins(const graph::Graph& graph) {
  for (const graph::Value node : graph.live_nodes()) {
    if (!node->is<graph::Plugin>()) continue;
    fail("node \"{}\" is a plugin, whose code is for one kind of device, so the engine cannot be portable",
         join(node->origins, " + "));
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

bool can_try_library(std::string_view name, const std::function<void()>& load, const BuildOptions& options,
                     const runtime::Device& device, const Logger& logger) {
  try {
    if (options.safe) fail("a safe engine calls no library");
    if (!device.is_present()) fail("it must be timed on the GPU itself");
    load();
    return true;
  } catch (const Error& error) {
    log(logger, Severity::Warning, "{} does not compete: {}.", name, error.what());
    return false;
  }
}

plan::Plan run_pipeline(const network::Network& network, runtime::Device& device, const BuildOptions& options,
                        const Logger& logger, const CompileExtras& extras) {
  const bool optimizes = options.optimization_level > 0;
  BuildTimings timings(device, options, extras.is_trial ? nullptr : extras.timing_cache, logger);
  const plan::Target& target = timings.target();
  const bool gpu = target.kind == DeviceKind::Cuda;
  std::vector<Profile> profiles = profiles_of(network, options);
  const std::unique_ptr<graph::Graph> graph = expanded(network, profiles);
  if (options.portable) refuse_plugins(*graph);
  LayerTypes layers(network, options);
  layers.round_outputs(*graph);
  Annotations annotations = apply_formats(network, options, *graph, profiles);
  if (graph::has_independent_rows(*graph)) annotations.emplace(plan::kIndependentRowsKey, "");
  // A stripped engine is not for these values, which may be mere stand-ins.
  if (!options.strip_weights) try_checks_of_constants(*graph);
  report_precision(target, options, logger);
  const passes::Precisions precisions = precisions_for(layers, target, options);
  // A trial never chooses a library, but its buffers must be numbered as the engine's are.
  const auto can_try = [&](std::string_view name, const std::function<void()>& load) {
    return gpu && optimizes && can_try_library(name, load, options, device, extras.is_trial ? Logger() : logger);
  };
  const bool cublas_lt = options.cublas_lt && can_try("cuBLASLt", cuda::cublas_lt);
  const bool cudnn = options.cudnn && can_try("cuDNN", cuda::cudnn);
  const auto make_backend = [&](const Logger& own) {
    return gpu ? cuda::make_backend({target, graph->symbols, precisions, cublas_lt, cudnn}, device.pool(), own)
               : cpu::make_backend();
  };
  // Passes may still add symbols, so the back end that they ask is not the one that lowers.
  std::unique_ptr<lower::Backend> adviser;
  const auto has_attention_kernel = [&](graph::Value node) {
    if (!adviser) adviser = make_backend({});
    return adviser->has_tactic_for_attention(lower::as_attention(node));
  };
  passes::optimize(*graph,
                   {.precisions = precisions,
                    .rewrites = optimizes,
                    .has_many_threads = gpu,
                    .before_precision = extras.before_precision,
                    .after_precision = [&](const graph::Graph& typed) { layers.check(typed, logger); },
                    .has_attention_kernel = has_attention_kernel,
                    .after_late_pass = extras.after_late_pass},
                   logger);

  const std::unique_ptr<lower::Backend> backend = make_backend(logger);
  lower::Lowered lowered = lower::lower(*graph, *backend, optimizes);
  lower::check_folded_size(lowered.plan.buffers);
  if (extras.after_lowering) extras.after_lowering(*graph, lowered, options);
  plan::Plan& plan = lowered.plan;
  plan.target = target;
  plan.profiles = profiles;

  const Progress progress = [&](std::string_view phase, size_t done, size_t total) {
    stop_if_interrupted();
    if (options.progress) options.progress(phase, done, total);
  };
  if (extras.is_trial) {
    choose_by_estimates(lowered, *backend, device, timings);
  } else {
    tune(lowered, *backend, device, timings, progress, logger);
  }
  // Before linking, so that a kernel which does not compile can be looked at.
  if (!options.dump_kernels.empty()) dump_sources(backend->sources(plan), options.dump_kernels, logger);
  backend->link(plan, progress);
  plan.target.shared_bytes = most_shared_bytes(plan);

  annotations.insert(options.annotations.begin(), options.annotations.end());
  // A portable engine brings the limits of its old steps.
  annotations.erase(plan::kWriteLimitsKey);
  if (gpu && optimizes) annotations.merge(plan.annotations);
  plan.annotations = std::move(annotations);
  sort_out_constants(network, plan);
  if (options.strip_weights) {
    for (plan::Buffer& buffer : plan.buffers) {
      if (buffer.kind == plan::BufferKind::Weight) buffer.data = {};
    }
  } else {
    progress("Packing weights", 0, 1);
    runtime::run_recipes(plan, device.pool());
    progress("Packing weights", 1, 1);
  }
  plan.fingerprints = network.fingerprints;
  if (options.portable) plan.source = source_of(plan, network, options);
  // So that no engine is built that could not be loaded again.
  within("the plan that was built is not valid", [&] { plan::check(plan); });
  return std::move(plan);
}

}  // namespace

plan::Plan compile(const network::Network& network, runtime::Device& device, const BuildOptions& options,
                   const Logger& logger, const CompileExtras& extras) {
  if (extras.is_trial) return run_pipeline(network, device, for_trial(options), logger, extras);
  return run_pipeline(network, device, options, logger, extras);
}

std::unique_ptr<graph::Graph> expanded(const network::Network& network, std::span<const Profile> profiles) {
  auto graph = std::make_unique<graph::Graph>();
  graph->evaluate_constant = lower::evaluate_constant;
  network::expand(network, profiles, *graph);
  return graph;
}

std::unique_ptr<graph::Graph> graph_before_precision(const network::Network& network, const BuildOptions& options) {
  std::unique_ptr<graph::Graph> graph = expanded(network, profiles_of(network, options));
  passes::optimize(*graph,
                   {.precisions = {.products = options.precision, .layers = LayerTypes(network, options).precisions()},
                    .rewrites = options.optimization_level > 0,
                    .stops_before_precision = true},
                   {});
  return graph;
}

std::vector<Profile> profiles_of(const network::Network& network, const BuildOptions& options) {
  if (options.profiles.empty()) return network::complete_profiles(network, std::vector{Profile{options.shapes}});
  if (!options.shapes.empty()) fail("give either shapes or profiles: shapes is short for one profile");
  return network::complete_profiles(network, options.profiles);
}

passes::Precisions precisions_for(const network::Network& network, const plan::Target& target,
                                  const BuildOptions& options) {
  return precisions_for(LayerTypes(network, options), target, options);
}

std::string_view name_of(Precision precision) {
  constexpr std::string_view kNames[] = {"FP32", "TF32", "FP16", "BF16", "INT8", "FP8"};
  return kNames[static_cast<int>(precision)];
}

passes::NarrowKernels narrow_kernels(const plan::Target& target) {
  return target.kind == DeviceKind::Cuda ? cuda::narrow_kernels(target) : cpu::kNarrowKernels;
}

bool has_precision(const plan::Target& target, Precision precision) {
  if (precision == Precision::INT8) return narrow_kernels(target).int8;
  if (precision == Precision::FP8) return narrow_kernels(target).fp8;
  if (precision == Precision::BF16 && target.kind == DeviceKind::Cpu) return cpu::has_bfloat16_products();
  return precision == Precision::FP32 || target.kind == DeviceKind::Cuda;
}

}  // namespace trivet::builder
