// The pipeline from a network to a plan, for options that are settled: they are checked, their tensor_ranges are
// complete, and neither their calibration nor their max_error is looked at.
#pragma once

#include <functional>
#include <memory>

#include "builder/timings.h"
#include "lower/lower.h"
#include "network/network.h"
#include "passes/precision.h"
#include "plan/plan.h"
#include "runtime/device.h"
#include "trivet/builder.h"

namespace trivet::builder {

struct CompileExtras {
  // As in passes::Options.
  std::function<void(graph::Graph&)> before_precision;
  // The plan is only to be run on samples. Estimates choose its tactics and it has its weights; the options' timing
  // caches, progress, dump_kernels and portability are passed over.
  bool is_trial = false;
  // What lies behind that of the options.
  SharedTimings* timing_cache = nullptr;
  // As in passes::Options.
  std::function<void(graph::Graph&)> after_late_pass;
  // Sees the graph as it was lowered, and the options that led to it. It may add nodes.
  std::function<void(graph::Graph&, const lower::Lowered&, const BuildOptions&)> after_lowering;
};

// Unless the plan is stripped its recipes have run; only a portable one keeps its source weights.
plan::Plan compile(const network::Network& network, runtime::Device& device, const BuildOptions& options,
                   const Logger& logger, const CompileExtras& extras = {});

// The network as a graph that no pass has seen yet.
std::unique_ptr<graph::Graph> expanded(const network::Network& network, std::span<const Profile> profiles);

// The graph that compile() would show to before_precision, but for formats and layers' output types.
std::unique_ptr<graph::Graph> graph_before_precision(const network::Network& network, const BuildOptions& options);

// Those of the options, checked and completed.
std::vector<Profile> profiles_of(const network::Network& network, const BuildOptions& options);

// What the passes are given, with exact names in place of patterns.
passes::Precisions precisions_for(const network::Network& network, const plan::Target& target,
                                  const BuildOptions& options);

using trivet::name_of;
// Such as "FP16".
std::string_view name_of(Precision precision);

passes::NarrowKernels narrow_kernels(const plan::Target& target);

// Whether the target has kernels for products of such operands.
bool has_precision(const plan::Target& target, Precision precision);

}  // namespace trivet::builder
