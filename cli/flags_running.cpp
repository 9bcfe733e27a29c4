// The flags that say how to run an engine, and what to report.
#include <algorithm>

#include "base/error.h"
#include "flag_table.h"
#include "precision.h"

namespace trivet::cli {
namespace {

void add_input_files(Options& options, std::string_view value) {
  for (const auto& [name, file] : parse_list(value)) {
    if (file.empty()) fail("no file is given for \"{}\"", name);
    options.load_inputs[name] = file;
  }
}

void set_duration(Options& options, std::string_view value) {
  options.duration_seconds = parse_real(value);
  if (options.duration_seconds < 0 && options.duration_seconds != -1) fail("expected seconds, or -1 to run for ever");
}

double parse_milliseconds(std::string_view text) {
  const double milliseconds = parse_real(text);
  if (milliseconds < 0) fail("expected milliseconds, but got {}", text);
  return milliseconds;
}

double parse_latency(std::string_view text) {
  for (const auto& [unit, scale] : {std::pair<std::string_view, double>{"ms", 1}, {"us", 1e-3}, {"s", 1e3}}) {
    if (text.ends_with(unit)) return scale * parse_milliseconds(text.substr(0, text.size() - unit.size()));
  }
  return parse_milliseconds(text);
}

int parse_streams(std::string_view text) {
  constexpr int kMostStreams = 256;
  const int streams = parse_positive(text);
  if (streams > kMostStreams) fail("at most {} streams can be used, but got {}", kMostStreams, streams);
  return streams;
}

double parse_percentage(std::string_view text) {
  const double percent = parse_real(text);
  if (percent < 0 || percent > 100) fail("expected a number from 0 to 100, but got {}", text);
  return percent;
}

template <auto member, auto parse>
void set_list(Options& options, std::string_view value) {
  (options.*member).clear();
  for (const std::string_view item : split(value, ',')) (options.*member).push_back(parse(item));
}

template <auto member, auto parse>
void set_sorted(Options& options, std::string_view value) {
  set_list<member, parse>(options, value);
  auto& list = options.*member;
  std::ranges::sort(list);
  list.erase(std::unique(list.begin(), list.end()), list.end());
}

void set_verbosity(Options& options, std::string_view value) {
  using enum LayerDetail;
  options.layer_detail = choose<LayerDetail>(
      value, {{"layer_names_only", Names}, {"detailed", All}, {"none", None}, {"default", Names}, {"verbose", All}});
}

using enum Group;

constexpr Flag kFlags[] = {
    {Run, "useProfile", "N", "The profile to run in (default: 0)", set_count<&Options::use_profile>},
    {Run, "shapes", "SHAPES", "The input shapes to run (default: optShapes); alone, to build for too",
     add_by_name<&Options::shapes, parse_shape>},
    {Run, "loadInputs", "NAME:FILE,...", "Read inputs from raw, .npy or .npz files (default: seeded random values)",
     add_input_files},
    {Run, "iterations", "N", "Time at least N runs on each stream (default: 10)", set_count<&Options::iterations>},
    {Run, "duration", "SECONDS", "Time for at least this long (default: 3; -1: for ever)", set_duration},
    {Run, "warmUp", "MS", "Run for this long before timing (default: 200)",
     set_parsed<&Options::warm_up_ms, parse_milliseconds>},
    {Run, "infStreams", "N", "Run N contexts at once, each on its own stream (default: 1)",
     set_parsed<&Options::streams, parse_streams>},
    {Run, "threads", "", "Give each stream a host thread", turn_on<&Options::threads>},
    {Run, "noDataTransfers", "", "Leave out the copies to and from the device", turn_on<&Options::no_data_transfers>},
    {Run, "useCudaGraph", "", "Capture each run whole, plugins too", turn_on<&Options::cuda_graph>},
    {Run, "useSpinWait", "", "Never let the host sleep while it waits", turn_on<&Options::spin_wait>},

    {Tune, "latency", "TIME", "The limit on the highest --percentile, such as 2ms or 500us",
     set_parsed<&Options::latency_limit_ms, parse_latency>},
    {Tune, "precisions", "LIST", "Default: tf32,fp16,int8, or on a CPU fp32,int8",
     set_sorted<&Options::tried_precisions, parse_precision>},
    {Tune, "batches", "LIST", "Default: 1,2,4,... while that pays",
     set_sorted<&Options::tried_batches, parse_positive>},
    {Tune, "streamCounts", "LIST", "Default: 1,2,4", set_sorted<&Options::tried_streams, parse_streams>},

    {Report, "percentile", "P,...", "Those of the summary (default: 90,95,99)",
     set_list<&Options::percentiles, parse_percentage>},
    {Report, "dumpOutput", "", "Print the outputs", turn_on<&Options::dump_output>},
    {Report, "exportOutput", "FILE", "Write them as JSON", set_text<&Options::export_output>},
    {Report, "exportTimes", "FILE", "Write each query's times as JSON", set_text<&Options::export_times>},
    {Report, "dumpProfile", "", "Print each step's time, in place of the summary", turn_on<&Options::dump_profile>},
    {Report, "exportProfile", "FILE", "Write those as JSON", set_text<&Options::export_profile>},
    {Report, "separateProfileRun", "", "With those two, measure for the summary as well",
     turn_on<&Options::separate_profile_run>},
    {Report, "dumpLayerInfo", "", "Print the engine's steps", turn_on<&Options::dump_layer_info>},
    {Report, "exportLayerInfo", "FILE", "Write them as JSON", set_text<&Options::export_layer_info>},
    {Report, "profilingVerbosity", "LEVEL", "For those two: layer_names_only (default), detailed or none",
     set_verbosity},
    {Report, "report", "FILE.html", "Write a page of the steps and the timings", set_text<&Options::report>},
    {Report, "dumpRefit", "", "List the weights, and those that a refit lacks", turn_on<&Options::dump_refit>},
    {Report, "verbose", "", "Say more, and list the engine's steps", turn_on<&Options::verbose>},

    {Rare, "streams", "N", "", set_parsed<&Options::streams, parse_streams>},
    {Rare, "batch", "N", "", set_parsed<&Options::batch, parse_positive>},
    {Rare, "exposeDMA", "", "", turn_on<&Options::expose_dma>},
    {Rare, "sleepTime", "MS", "", set_parsed<&Options::sleep_ms, parse_milliseconds>},
    {Rare, "idleTime", "MS", "", set_parsed<&Options::idle_ms, parse_milliseconds>},
    {Rare, "avgRuns", "N", "", set_parsed<&Options::averaged_runs, parse_positive>},
    {Rare, "noCudaGraph", "", "", turn_off<&Options::cuda_graph>},
    {Rare, "noSpinWait", "", "", turn_off<&Options::spin_wait>},
    {Rare, "includeDataTransfers", "", "", turn_off<&Options::no_data_transfers>},
    {Rare, "nvtxMode", "LEVEL", "", set_verbosity},
    {Rare, "dumpOptimizationProfile", "", "", turn_on<&Options::dump_profiles>},
    {Rare, "dumpRawBindingsToFile", "", "", turn_on<&Options::dump_raw_bindings>},
    {Rare, "timeDeserialize", "", "", turn_on<&Options::time_deserialize>},
    {Rare, "timeRefit", "", "", turn_on<&Options::time_refit>},
};

}  // namespace

std::span<const Flag> running_flags() { return kFlags; }

}  // namespace trivet::cli
