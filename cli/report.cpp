#include "report.h"

#include "console.h"
#include "values.h"

namespace trivet::cli {
namespace {

void print_statistics(std::string_view title, const Statistics& times) {
  std::string line = formatted("{}: min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms", title, times.min(),
                               times.max(), times.mean(), times.median());
  for (const double percent : {90, 95, 99}) {
    line += formatted(", percentile({:g}%) = {:g} ms", percent, times.percentile(percent));
  }
  info("{}", line);
}

void print_binding(std::string_view role, const Binding& binding) {
  info("{} binding for {} with dimensions {} and type {} is created.", role, binding.name,
       binding.depends_on_data ? "that depend on data" : spell_shape(binding.shape), name_of(binding.type));
}

}  // namespace

std::string spell_mebibytes(size_t bytes) { return formatted("{:g} MiB", static_cast<double>(bytes) / (1 << 20)); }

void print_steps(const Engine& engine) {
  size_t number = 0;
  for (const StepInfo& step : engine.steps()) {
    log(Severity::Verbose, formatted("Step {}: {} [{}]", ++number, step.name, step.tactic));
  }
}

void print_bindings(const Bindings& bindings) {
  for (const Binding& input : bindings.inputs) print_binding("Input", input);
  for (const Binding& output : bindings.outputs) print_binding("Output", output);
}

void print_summary(const Measurement& measurement) {
  const size_t count = measurement.queries.size();
  const Statistics compute = statistics_of(measurement, &QueryTimes::compute);
  info("Warmup completed {} queries", measurement.warm_up_queries);
  info("Timing trace has {} queries over {:g} s", count, measurement.wall_seconds);
  info("=== Performance summary ===");
  info("Throughput: {:g} qps", measurement.queries_per_second());
  print_statistics("Latency", latencies_of(measurement));
  print_statistics("Enqueue Time", statistics_of(measurement, &QueryTimes::enqueue));
  print_statistics("H2D Latency", statistics_of(measurement, &QueryTimes::copy_in));
  print_statistics("GPU Compute Time", compute);
  print_statistics("D2H Latency", statistics_of(measurement, &QueryTimes::copy_out));
  info("Total Host Walltime: {:g} s", measurement.wall_seconds);
  info("Total GPU Compute Time: {:g} s", compute.total() / 1000);
}

}  // namespace trivet::cli
