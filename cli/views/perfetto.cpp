#include "perfetto.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/text.h"

namespace trivet::cli::views {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kProcess = 1;

// Perfetto counts whole nanoseconds. Rounding both ends alike keeps neighbours from overlapping there.
double nanoseconds(double milliseconds) { return std::round(milliseconds * 1e6); }

}  // namespace

void write_perfetto(const Arguments& arguments, std::vector<Track> tracks) {
  const std::filesystem::path file = arguments.output(kPerfetto.name);
  std::string events;
  const auto add = [&](const Json& event) { events += (events.empty() ? "" : ",\n") + event.dump(); };
  int threads = kProcess;  // A thread with that number would be named after the process.
  for (Track& track : tracks) {
    std::ranges::stable_sort(track.slices, {}, &Slice::start_ms);
    std::multimap<double, int> thread_free_from;
    for (const Slice& slice : track.slices) {
      const double start = nanoseconds(slice.start_ms);
      const double end = std::max(start, nanoseconds(slice.end_ms));
      int thread = 0;
      if (const auto busy = thread_free_from.upper_bound(start); busy != thread_free_from.begin()) {
        thread = thread_free_from.extract(std::prev(busy)).mapped();
      } else {
        thread = ++threads;
        const size_t lane = thread_free_from.size() + 1;
        const std::string name = lane == 1 ? track.name : formatted("{} ({})", track.name, lane);
        add({{"ph", "M"}, {"pid", kProcess}, {"tid", thread}, {"name", "thread_name"}, {"args", {{"name", name}}}});
      }
      thread_free_from.emplace(end, thread);
      add({{"ph", "X"},
           {"pid", kProcess},
           {"tid", thread},
           {"name", slice.name},
           {"ts", start / 1e3},
           {"dur", (end - start) / 1e3}});
    }
  }
  const std::string text = formatted("{{\"displayTimeUnit\": \"ms\", \"traceEvents\": [\n{}\n]}}\n", events);
  write_file(file, std::as_bytes(std::span(text)));
}

}  // namespace trivet::cli::views
