// Gathers the figures that the scripts in page/ draw. A page grows with the steps, but not with the queries.
#include "page.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "../check.h"
#include "../console.h"
#include "base/dtype.h"
#include "base/file.h"
#include "trivet/inspect.h"
#include "trivet/roofline.h"
#include "trivet/version.h"

namespace trivet::cli {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kPage =
#include "page.inc"
    ;
constexpr std::string_view kPlaceOfFigures = "FIGURES";

constexpr size_t kBins = 60, kMostPeriods = 120, kMostQueriesShown = 400;

Json tensors_of(std::span<const TensorInfo> tensors, Context& context) {
  Json list = Json::array();
  for (const TensorInfo& tensor : tensors) {
    list.push_back(
        {{"name", tensor.name}, {"type", name_of(tensor.type)}, {"shape", check(context.shape(tensor.name))}});
  }
  return list;
}

Json steps_of(const StepProfile& profile, std::span<const StepWork> works, const PeakRates& peaks) {
  Json list = Json::array();
  for (size_t index = 0; index < works.size(); ++index) {
    const StepTimes& times = profile.steps[index];
    const StepWork& work = works[index];
    const std::string roof = peaks.operations_per_second.contains(work.precision) ? work.precision : "float32";
    list.push_back({{"name", times.step.name},
                    {"nodes", times.step.nodes},
                    {"tactic", work.tactic},
                    {"precision", work.precision.empty() ? times.step.precision : work.precision},
                    {"turns", work.turns},
                    {"ms", times.median},
                    {"operations", work.operations},
                    {"bytes", work.bytes},
                    {"roof", roof},
                    {"computeMs", 1000 * work.operations / peaks.operations_per_second.at(roof)},
                    {"memoryMs", 1000 * work.bytes / peaks.bytes_per_second}});
  }
  return list;
}

// As pairs of positions in one list of the inputs, the steps and the outputs.
Json links_of(const EngineInfo& engine) {
  const auto position = [&](Link::End end) {
    using enum Link::End::Kind;
    return end.index + (end.kind == Input ? 0 : engine.inputs.size()) + (end.kind == Output ? engine.steps.size() : 0);
  };
  Json list = Json::array();
  for (const Link& link : engine.links) list.push_back({position(link.from), position(link.to)});
  return list;
}

// The slowest are only counted, since one stall would leave all the rest in a single bin.
Json histogram_of(std::span<const double> times, const Statistics& statistics) {
  const double low = statistics.min();
  const double high = std::min(statistics.max(), low + 1.25 * (statistics.percentile(99) - low));
  std::vector<size_t> counts(kBins);
  size_t beyond = 0;
  for (const double time : times) {
    const double part = high > low ? (time - low) / (high - low) : 0;
    ++(time > high ? beyond : counts[static_cast<size_t>(std::min(part * kBins, kBins - 1.0))]);
  }
  return {{"low", low}, {"high", high}, {"counts", counts}, {"beyond", beyond}};
}

// Equal shares of the queries, in order.
Json periods_of(std::span<const double> times) {
  const size_t count = std::min(times.size(), kMostPeriods);
  Json list = Json::array();
  for (size_t period = 0; period < count; ++period) {
    const auto start = [&](size_t which) { return times.begin() + std::ptrdiff_t(which * times.size() / count); };
    const Statistics statistics({start(period), start(period + 1)});
    list.push_back({{"min", statistics.min()}, {"median", statistics.median()}, {"max", statistics.max()}});
  }
  return list;
}

Json series_of(std::string_view name, std::span<const QueryTimes> queries, double (*time_of)(const QueryTimes&)) {
  std::vector<double> times(queries.size());
  std::ranges::transform(queries, times.begin(), time_of);
  const Statistics statistics(times);
  return {{"name", name},
          {"min", statistics.min()},
          {"median", statistics.median()},
          {"mean", statistics.mean()},
          {"p90", statistics.percentile(90)},
          {"p99", statistics.percentile(99)},
          {"max", statistics.max()},
          {"histogram", histogram_of(times, statistics)},
          {"periods", periods_of(times)}};
}

Json all_series(std::span<const QueryTimes> queries) {
  return {series_of("Latency", queries, [](const QueryTimes& query) { return query.latency(); }),
          series_of("Compute", queries, [](const QueryTimes& query) { return query.compute.length; }),
          series_of("Copy in", queries, [](const QueryTimes& query) { return query.copy_in.length; }),
          series_of("Copy out", queries, [](const QueryTimes& query) { return query.copy_out.length; }),
          series_of("Enqueue", queries, [](const QueryTimes& query) { return query.enqueue.length; })};
}

// From the middle of the run, where every stream is busy.
Json timeline_of(std::span<const QueryTimes> queries) {
  const size_t count = std::min(queries.size(), kMostQueriesShown);
  const size_t first = (queries.size() - count) / 2;
  Json list = Json::array();
  for (size_t number = first; number < first + count; ++number) {
    const QueryTimes& query = queries[number];
    Json phases;
    for (const Interval& phase : {query.enqueue, query.copy_in, query.compute, query.copy_out}) {
      phases.push_back({phase.start, phase.end()});
    }
    list.push_back({{"number", number}, {"stream", query.stream}, {"phases", phases}});
  }
  return list;
}

// Only a "<" can end a script element or start a comment in one, and JSON has that only within strings.
std::string as_script_text(const Json& figures) {
  std::string text;
  for (const char letter : figures.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    text += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  }
  return text;
}

}  // namespace

void write_page(const LoadedEngine& loaded, Context& context, const Measurement& measurement,
                const StepProfile& profile, const Options& options) {
  const EngineInfo engine = check(trivet::inspect(loaded.engine));
  const PeakRates peaks = check(peak_rates(loaded.device));
  const Json figures = {
      {"title", (options.load_engine.empty() ? options.onnx : options.load_engine).filename().string()},
      {"version", kVersion},
      {"device", loaded.device.description()},
      {"hasPlaceholderScales", engine.has_placeholder_scales},
      {"inputs", tensors_of(engine.inputs, context)},
      {"outputs", tensors_of(engine.outputs, context)},
      {"weightBytes", engine.memory.weights},
      {"activationBytes", check(context.activation_bytes())},
      {"bytesPerSecond", peaks.bytes_per_second},
      {"operationsPerSecond", peaks.operations_per_second},
      {"profiledRuns", profile.runs},
      {"steps", steps_of(profile, check(step_work(context)), peaks)},
      {"links", links_of(engine)},
      {"queries", measurement.queries.size()},
      {"queriesPerSecond", measurement.queries_per_second()},
      {"series", all_series(measurement.queries)},
      {"timeline", timeline_of(measurement.queries)}};
  std::string page(kPage);
  page.replace(page.find(kPlaceOfFigures), kPlaceOfFigures.size(), as_script_text(figures));
  write_file(options.report, std::as_bytes(std::span(page)));
  info("Wrote the report to {}", options.report.string());
}

}  // namespace trivet::cli
