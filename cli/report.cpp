#include "report.h"

#include <algorithm>

#include "console.h"
#include "export.h"
#include "layouts.h"
#include "values.h"

namespace trivet::cli {
namespace {

void print_statistics(std::string_view title, const Statistics& times, std::span<const double> percentiles) {
  std::string line = formatted("{}: min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms", title, times.min(),
                               times.max(), times.mean(), times.median());
  for (const double percent : percentiles) {
    line += formatted(", percentile({:g}%) = {:g} ms", percent, times.percentile(percent));
  }
  info("{}", line);
}

// Only the first and the last groups, which is enough to show a drift.
void print_averages(std::span<const QueryTimes> queries, size_t runs) {
  constexpr size_t kShownAtEachEnd = 5;
  const size_t groups = queries.size() / runs;
  if (groups > 0) info("Trace averages of {} runs:", runs);
  for (size_t group = 0; group < groups; ++group) {
    if (group == kShownAtEachEnd && groups > 2 * kShownAtEachEnd) {
      info("... Omitting {} lines", groups - 2 * kShownAtEachEnd);
      group = groups - kShownAtEachEnd;
    }
    double compute = 0, latency = 0, enqueue = 0;
    for (const QueryTimes& query : queries.subspan(group * runs, runs)) {
      compute += query.compute.length;
      latency += query.latency();
      enqueue += query.enqueue.length;
    }
    const auto count = static_cast<double>(runs);
    info("Average on {} runs - GPU latency: {:g} ms - Host latency: {:g} ms (enqueue {:g} ms)", runs, compute / count,
         latency / count, enqueue / count);
  }
}

void print_binding(std::string_view role, const Engine& engine, const Binding& binding) {
  const Dims shape = shape_in_model(engine, binding, binding.shape);
  info("{} binding for {} with dimensions {} and type {} is created.", role, binding.name,
       binding.depends_on_data ? "that depend on data" : spell_shape(shape), name_of(binding.type));
}

}  // namespace

std::string spell_mebibytes(size_t bytes) { return formatted("{:g} MiB", static_cast<double>(bytes) / (1 << 20)); }

void print_steps(const Engine& engine) {
  size_t number = 0;
  for (const StepInfo& step : engine.steps()) {
    log(Severity::Verbose, formatted("Step {}: {} [{}]", number++, step.name, step.tactic));
  }
}

void print_bindings(const Engine& engine, const Bindings& bindings) {
  for (const Binding& input : bindings.inputs) print_binding("Input", engine, input);
  for (const Binding& output : bindings.outputs) print_binding("Output", engine, output);
}

void print_profiles(const Engine& engine) {
  for (size_t number = 0; number < engine.profiles().size(); ++number) {
    const Profile& profile = engine.profiles()[number];
    for (const TensorInfo& input : engine.inputs()) {
      const auto spell = [&](const Dims& shape) { return spell_shape(shape_in_model(engine, input, shape)); };
      for (const auto* ranges : {&profile.shapes, &profile.values}) {
        if (!ranges->contains(input.name)) continue;
        const ShapeRange& range = ranges->at(input.name);
        info("Model input {} (profile {}): min={}, opt={}, max={}", input.name, number, spell(range.min),
             spell(range.opt), spell(range.max));
      }
    }
  }
}

void print_summary(const Measurement& measurement, const Options& options) {
  const auto print = [&](std::string_view title, const Statistics& times) {
    print_statistics(title, times, options.percentiles);
  };
  const Statistics compute = statistics_of(measurement, &QueryTimes::compute);
  info("Warmup completed {} queries over {:g} ms", measurement.warm_up_queries, options.warm_up_ms);
  info("Timing trace has {} queries over {:g} s", measurement.queries.size(), measurement.wall_seconds);
  info("=== Trace details ===");
  print_averages(measurement.queries, options.averaged_runs);
  info("=== Performance summary ===");
  info("Throughput: {:g} qps", measurement.queries_per_second());
  print("Latency", latencies_of(measurement));
  print("Enqueue Time", statistics_of(measurement, &QueryTimes::enqueue));
  print("H2D Latency", statistics_of(measurement, &QueryTimes::copy_in));
  print("GPU Compute Time", compute);
  print("D2H Latency", statistics_of(measurement, &QueryTimes::copy_out));
  info("Total Host Walltime: {:g} s", measurement.wall_seconds);
  info("Total GPU Compute Time: {:g} s", compute.total() / 1000);
  print("End-to-End Time", end_to_end_times_of(measurement));
}

void print_outputs(std::span<const Binding> outputs) {
  info("Output Tensors:");
  for (const Binding& output : outputs) {
    info("{}: ({})", output.name, join(output.shape, "x"));
    std::string values;
    for (int64_t index = 0; index < output.elements(); ++index) {
      values += (index > 0 ? " " : "") + spell_element(output, index);
    }
    log(Severity::Info, values);
  }
}

void print_profile(const StepProfile& profile) {
  const double total = profile.total();
  const auto print = [&](const StepTimes& times) {
    info("{:>11.2f}{:>13.4f}{:>13.4f}{:>10.1f}   {}", times.total, times.mean, times.median,
         total > 0 ? 100 * times.total / total : 0, times.step.name);
  };
  info("=== Profile ({} iterations ) ===", profile.runs);
  info("   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer");
  StepTimes sum{.step = {.name = "Total"}, .total = total};
  for (const StepTimes& times : profile.steps) {
    print(times);
    sum.mean += times.mean;
    sum.median += times.median;
  }
  print(sum);
}

}  // namespace trivet::cli
