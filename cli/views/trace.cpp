#include <algorithm>
#include <cmath>

#include "../console.h"
#include "base/error.h"
#include "perfetto.h"
#include "table.h"
#include "views.h"

namespace trivet::cli::views {
namespace {

constexpr Option kOptions[] = {
    {"--metrics", "M,...", "The columns. Default: from startInMs to endToEndMs; startEnqMs and endEnqMs also exist"},
    {"--avg", "N", "A row for each N queries, with their mean durations"},
    {"--start", "MS", "Drop the queries before the first whose compute starts at this time or later"},
    kGnuplot,
    kNoHeader,
    kPerfetto,
};

// In the order of the columns: moments, and then durations. trtexec once wrote In and Out for H2d and D2h.
constexpr std::string_view kKeys[] = {"startEnqMs", "endEnqMs",       "startInMs",    "startH2dMs", "endInMs",
                                      "endH2dMs",   "startComputeMs", "endComputeMs", "startOutMs", "startD2hMs",
                                      "endOutMs",   "endD2hMs",       "inMs",         "h2dMs",      "computeMs",
                                      "outMs",      "d2hMs",          "latencyMs",    "endToEndMs"};
constexpr std::pair<std::string_view, std::string_view> kSynonyms[] = {
    {"startInMs", "startH2dMs"}, {"endInMs", "endH2dMs"}, {"startOutMs", "startD2hMs"},
    {"endOutMs", "endD2hMs"},    {"inMs", "h2dMs"},       {"outMs", "d2hMs"}};
constexpr std::string_view kDefaultMetrics[] = {"startInMs",  "endInMs",   "startComputeMs", "endComputeMs",
                                                "startOutMs", "endOutMs",  "inMs",           "computeMs",
                                                "outMs",      "latencyMs", "endToEndMs"};

struct Phase {
  std::string_view name, start, end;
};
constexpr Phase kPhases[] = {{"enqueue", "startEnqMs", "endEnqMs"},
                             {"copy in", "startInMs", "endInMs"},
                             {"compute", "startComputeMs", "endComputeMs"},
                             {"copy out", "startOutMs", "endOutMs"}};

constexpr size_t position_of(std::string_view key) { return std::ranges::find(kKeys, key) - std::begin(kKeys); }
bool is_moment(std::string_view key) { return position_of(key) < position_of("inMs"); }
auto& field(auto& query, std::string_view key) { return query.numbers[position_of(key)]; }

void complete(Record& query) {
  for (const auto& [earlier, later] : kSynonyms) {
    if (!field(query, earlier)) field(query, earlier) = field(query, later);
    if (!field(query, later)) field(query, later) = field(query, earlier);
  }
  const Number start = field(query, "startInMs");
  const Number end = field(query, "endOutMs");
  if (!field(query, "endToEndMs") && start && end) field(query, "endToEndMs") = *end - *start;
}

std::vector<Record> read_trace(const std::filesystem::path& file) {
  std::vector<Record> queries = read_records(file, kKeys);
  for (size_t index = 0; index < queries.size(); ++index) {
    if (!field(queries[index], "startComputeMs")) {
      fail(
          "{}: record {} has no startComputeMs, so this is not a trace from --exportTimes. For a profile, use trivet "
          "profile",
          file.string(), index + 1);
    }
    complete(queries[index]);
  }
  return queries;
}

// A moment is the first query's.
Number summary_of(std::span<const Record> queries, std::string_view key) {
  if (is_moment(key)) queries = queries.first(1);
  double sum = 0;
  for (const Record& query : queries) {
    const Number value = field(query, key);
    if (!value) return std::nullopt;
    sum += *value;
  }
  return sum / static_cast<double>(queries.size());
}

Table table_of(std::span<const Record> queries, const Arguments& arguments) {
  std::vector<std::string_view> metrics(std::begin(kDefaultMetrics), std::end(kDefaultMetrics));
  if (arguments.has("--metrics")) metrics = arguments.chosen("--metrics", kKeys);
  const double asked = arguments.number("--avg", 1);
  if (asked < 1 || asked != std::floor(asked)) fail("--avg needs a whole number from 1 up, not {}", asked);
  const auto group = static_cast<size_t>(std::min(asked, static_cast<double>(queries.size() + 1)));

  Table table{.header = {metrics.begin(), metrics.end()},
              .has_abscissa = metrics.size() > 1 && std::ranges::any_of(metrics, is_moment)};
  for (; queries.size() >= group; queries = queries.subspan(group)) {
    Record& row = table.rows.emplace_back();
    for (const std::string_view key : metrics) row.numbers.push_back(summary_of(queries.first(group), key));
  }
  return table;
}

std::vector<Track> tracks_of(std::span<const Record> queries, size_t first_number) {
  std::vector<Track> tracks;
  for (const Phase& phase : kPhases) {
    Track& track = tracks.emplace_back(Track{std::string(phase.name)});
    for (size_t index = 0; index < queries.size(); ++index) {
      const Number start = field(queries[index], phase.start);
      const Number end = field(queries[index], phase.end);
      if (start && end) track.slices.push_back({formatted("query {}", first_number + index), *start, *end});
    }
  }
  return tracks;
}

void show(const Arguments& arguments) {
  if (arguments.asks_for_help()) {
    return print_line(arguments.help("Prints the queries that --exportTimes wrote, here or in trtexec, as CSV."));
  }
  const double start = arguments.number("--start", 0);
  const std::vector<Record> all = read_trace(arguments.file());
  const auto is_late = [&](const Record& query) { return start <= 0 || field(query, "startComputeMs") >= start; };
  const std::span queries(std::ranges::find_if(all, is_late), all.end());
  if (arguments.has(kPerfetto.name)) {
    return write_perfetto(arguments, tracks_of(queries, all.size() - queries.size()));
  }
  print_table(table_of(queries, arguments), arguments);
}

}  // namespace
}  // namespace trivet::cli::views

void trivet::cli::show_trace(std::span<const std::string_view> arguments) {
  views::show(views::Arguments("trace", views::kOptions, arguments));
}
