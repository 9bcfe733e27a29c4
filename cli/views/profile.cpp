#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>

#include "../console.h"
#include "base/error.h"
#include "perfetto.h"
#include "table.h"
#include "views.h"

namespace trivet::cli::views {
namespace {

constexpr Option kOptions[] = {
    {"--features", "F,...", "The columns. Default: name,timeMs,averageMs,percentage; medianMs also exists"},
    {"--total", "", "Add a row with the sums of the others"},
    {"--reference", "FILE", "Compare with this profile, step by step"},
    {"--threshold", "PERCENT", "Leave out the steps whose average differs from the reference's by less"},
    kGnuplot,
    kNoHeader,
    kPerfetto,
};

constexpr std::string_view kFeatures[] = {"name", "timeMs", "averageMs", "medianMs", "percentage"};
constexpr std::string_view kKeys[] = {"timeMs", "averageMs", "medianMs", "percentage", "count"};

constexpr size_t position_of(std::string_view key) { return std::ranges::find(kKeys, key) - std::begin(kKeys); }
Number field(const Record& step, std::string_view key) { return step.numbers[position_of(key)]; }

struct Profile {
  double runs = 0;
  std::vector<Record> steps;
};

Profile read_profile(const std::filesystem::path& file) {
  std::vector<Record> records = read_records(file, kKeys);
  if (records.empty() || !field(records.front(), "count")) {
    fail(
        "{}: it does not start with a count, so this is not a profile from --exportProfile. For a trace, use trivet "
        "trace",
        file.string());
  }
  for (size_t index = 1; index < records.size(); ++index) {
    if (!records[index].name || !field(records[index], "averageMs")) {
      fail("{}: record {} needs a name and an averageMs", file.string(), index + 1);
    }
  }
  return {*field(records.front(), "count"), {records.begin() + 1, records.end()}};
}

// A step in the reference and in the profile. One that lacks it has no numbers.
struct Pair {
  std::string name;
  Record reference{.numbers = std::vector<Number>(std::size(kKeys))};
  Record own = reference;

  Number percent_difference() const {
    const Number before = field(reference, "averageMs");
    const Number after = field(own, "averageMs");
    if (!before || !after) return std::nullopt;
    if (*before == 0) return *after == 0 ? Number(0) : std::nullopt;
    return (*after / *before - 1) * 100;
  }
};

// In the reference's order, and then the new steps. Steps of one name pair up in turn.
std::vector<Pair> pairs_of(std::span<const Record> reference, std::span<const Record> own) {
  std::vector<Pair> pairs;
  std::multimap<std::string_view, size_t> unpaired;
  for (const Record& step : reference) {
    unpaired.emplace(*step.name, pairs.size());
    pairs.push_back({.name = *step.name});
    pairs.back().reference = step;
  }
  for (const Record& step : own) {
    const auto partner = unpaired.lower_bound(*step.name);
    const bool is_new = partner == unpaired.end() || partner->first != *step.name;
    if (is_new) pairs.push_back({.name = *step.name});
    (is_new ? pairs.back() : pairs[unpaired.extract(partner).mapped()]).own = step;
  }
  return pairs;
}

Pair total_of(std::span<const Pair> pairs) {
  Pair total{.name = "total"};
  for (const Pair& pair : pairs) {
    for (const auto side : {&Pair::reference, &Pair::own}) {
      for (size_t key = 0; key < std::size(kKeys); ++key) {
        Number& sum = (total.*side).numbers[key];
        if (const Number part = (pair.*side).numbers[key]) sum = sum.value_or(0) + *part;
      }
    }
  }
  return total;
}

Table table_of(const Profile& own, const std::optional<Profile>& reference, const Arguments& arguments) {
  std::vector<std::string_view> features{"name", "timeMs", "averageMs", "percentage"};
  if (arguments.has("--features")) features = arguments.chosen("--features", kFeatures);
  const bool names = std::erase(features, "name") > 0;

  std::vector<Pair> pairs = pairs_of(reference ? reference->steps : std::span<const Record>(), own.steps);
  const double threshold = arguments.number("--threshold", 0);
  std::erase_if(pairs,
                [&](const Pair& pair) { return std::abs(pair.percent_difference().value_or(threshold)) < threshold; });
  if (arguments.has("--total")) pairs.push_back(total_of(pairs));

  Table table{.has_abscissa = names};
  if (names) table.header.emplace_back("name");
  if (reference) {
    table.title = formatted("reference count: {:.0f} - profile count: {:.0f}", reference->runs, own.runs);
    for (const std::string_view key : features) {
      table.header.push_back(formatted("ref{}{}", static_cast<char>(std::toupper(key.front())), key.substr(1)));
    }
  }
  table.header.insert(table.header.end(), features.begin(), features.end());
  if (reference) table.header.emplace_back("% difference");

  for (const Pair& pair : pairs) {
    Record& row = table.rows.emplace_back();
    const auto add_features = [&](const Record& step) {
      for (const std::string_view key : features) row.numbers.push_back(field(step, key));
    };
    if (names) row.name = pair.name;
    if (reference) add_features(pair.reference);
    add_features(pair.own);
    if (reference) row.numbers.push_back(pair.percent_difference());
  }
  return table;
}

// An average run: a profile keeps no moments, so the steps follow one another.
Track track_of(const std::string& name, const Profile& profile) {
  Track track{name};
  double now = 0;
  for (const Record& step : profile.steps) {
    track.slices.push_back({*step.name, now, now + *field(step, "averageMs")});
    now = track.slices.back().end_ms;
  }
  return track;
}

void show(const Arguments& arguments) {
  if (arguments.asks_for_help()) {
    return print_line(arguments.help("Prints the steps that --exportProfile wrote, here or in trtexec, as CSV."));
  }
  if (arguments.has("--threshold") && !arguments.has("--reference")) fail("--threshold needs --reference");
  const Profile own = read_profile(arguments.file());
  std::optional<Profile> reference;
  if (arguments.has("--reference")) reference = read_profile(arguments.text("--reference"));
  if (!arguments.has(kPerfetto.name)) return print_table(table_of(own, reference, arguments), arguments);

  std::vector<Track> tracks{track_of("profile", own)};
  if (reference) tracks.push_back(track_of("reference", *reference));
  write_perfetto(arguments, std::move(tracks));
}

}  // namespace
}  // namespace trivet::cli::views

void trivet::cli::show_profile(std::span<const std::string_view> arguments) {
  views::show(views::Arguments("profile", views::kOptions, arguments));
}
